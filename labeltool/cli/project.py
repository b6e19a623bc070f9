"""Commands that inspect and maintain a project."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json, print_table

joint_app = typer.Typer(
    help="Add, rename or remove a keypoint; the history keeps all labels.", no_args_is_help=True
)
app.add_typer(joint_app, name="joint")
JointArgument = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def status(project: ProjectArgument, as_json: JsonOption = False) -> None:
    """Summarize the project and each annotator's progress."""
    report = labeltool.status(project)
    if as_json:
        print_json(report)
        return
    model = f"model {report['model_version']}" if report["model_version"] else "no model trained yet"
    typer.echo(
        f"{report['frames']:,} frames, {report['with_hand']:,} with a hand, {report['labelled']:,} labeled, "
        f"{report['queued']:,} queued; {len(report['joints'])} keypoints ({report['skeleton']}); {model}."
    )
    if report["poses_stale"]:
        typer.echo("The poses are out of date; `labeltool propagate` or `export` updates them.")
    print_table(
        ["Recording", "Frames", "With a hand", "Labeled", "Hand", "Views"],
        [
            [
                *(row[key] for key in ("name", "frames", "with_hand", "labelled")),
                _format_tracks(row),
                _format_views(row),
            ]
            for row in report["recordings"]
        ],
    )
    columns = {
        "Annotator": "name",
        "Confirmed": "confirmed",
        "Drafts": "draft",
        "Assigned": "assigned",
        "Left": "remaining",
        "s/frame": "seconds_per_frame",
        "mm to others": "agreement_mm",
    }
    print_table(list(columns), [[row[key] for key in columns.values()] for row in report["annotators"]])


def _format_tracks(recording: dict[str, Any]) -> str | None:
    tracks = recording["tracks"]
    return (
        recording["hand"]
        if len(tracks) == 1
        else ", ".join(f"{t['name']} ({t['with_hand']:,})" for t in tracks)
    )


def _format_views(recording: dict[str, Any]) -> str:
    gaps = {view["name"]: recording["frames"] - view["frames"] for view in recording["views"]}
    return ", ".join(f"{name} ({count:,} missing)" if count else name for name, count in gaps.items())


@app.command("set-hand")
def set_handedness(
    project: ProjectArgument,
    hand: Annotated[str, typer.Argument(metavar="left|right|auto", help="auto detects the handedness.")],
    recording: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this recording, instead of all.")
    ] = None,
    track: Annotated[
        str | None, typer.Option(metavar="NAME", help="This track, instead of the first.")
    ] = None,
) -> None:
    """Set which hand a track shows."""
    for name in labeltool.set_handedness(project, hand, recording, track):
        typer.echo(f"{name}: handedness is {hand.lower()}.")
    typer.echo("Run `labeltool propagate` to update the poses.")


@app.command("set-color")
def set_color_alignment(
    project: ProjectArgument,
    alignment: Annotated[
        str,
        typer.Argument(
            metavar="aligned|unaligned|calibrated",
            help="The color has the depth's view, is only displayed, or has its imported calibration.",
        ),
    ],
    recording: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this recording, instead of all.")
    ] = None,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this camera, instead of all.")
    ] = None,
) -> None:
    """Set how the color images relate to the depth, and so whether they accept clicks."""
    view_count = labeltool.set_color_alignment(project, alignment, recording, camera)
    typer.echo(f"The color images of {view_count} view{'s' * (view_count != 1)} are {alignment}.")


@app.command("remove")
def remove_recording(
    project: ProjectArgument,
    recording: Annotated[str, typer.Argument(metavar="RECORDING", help="The recording's name.")],
    undo: Annotated[bool, typer.Option("--undo", help="Restore the removed recording instead.")] = False,
) -> None:
    """Remove a recording from the project. It can be restored with its labels."""
    if undo:
        labeltool.restore_recording(project, recording)
        typer.echo(f"Restored {recording} with its labels.")
        return
    path = labeltool.remove_recording(project, recording)
    typer.echo(
        f"Moved {recording} to {path}. Pass --undo to restore it, or delete that directory to free space."
    )


@app.command()
def doctor() -> None:
    """Check Qt, OpenGL, torch and FAISS, and suggest fixes."""
    results = labeltool.doctor()
    for result in results:
        typer.echo(f"{'ok' if result.ok else 'PROBLEM':<8}{result.name}: {result.detail}")
        if not result.ok:
            typer.echo(f"{'':<8}{result.fix}")
    raise typer.Exit(int(not all(result.ok for result in results)))


@app.command()
def check(
    project: ProjectArgument,
    depth: Annotated[bool, typer.Option(help="Read every depth frame too.")] = True,
) -> None:
    """Look for damaged files in the project."""
    problems = labeltool.check(project, depth)
    typer.echo("\n".join(problems) or "Nothing is damaged.")
    raise typer.Exit(int(bool(problems)))


@app.command()
def backup(project: ProjectArgument) -> None:
    """Back up the labels now, in addition to the automatic backups."""
    typer.echo(labeltool.Project.open(project).backups.make())


@app.command()
def restore(
    project: ProjectArgument,
    backup: Annotated[Path | None, typer.Option(metavar="FILE", help="Restore exactly this backup.")] = None,
) -> None:
    """Restore damaged labels from the newest valid backup."""
    result = labeltool.restore(project, backup)
    typer.echo(f"Restored {result.backup}." if result.backup else "There was no valid backup.")
    if result.recovered_edit_count:
        typer.echo(f"Edits recovered from the damaged file: {result.recovered_edit_count:,}.")
    if result.replaced_path:
        typer.echo(f"The file that was replaced is kept as {result.replaced_path}.")


@joint_app.command("add")
def add_joint(
    project: ProjectArgument,
    name: JointArgument,
    link: Annotated[
        list[str] | None, typer.Option(metavar="KEYPOINT", help="Draw a bone to this keypoint.")
    ] = None,
) -> None:
    """Add a keypoint, or restore a removed one with its labels."""
    labeltool.add_joint(project, name, link or ())
    typer.echo(f"Added {name}. Label it on a few frames, then run `labeltool propagate`.")


@joint_app.command("rename")
def rename_joint(
    project: ProjectArgument, old: JointArgument, new: Annotated[str, typer.Argument(metavar="NEW_NAME")]
) -> None:
    """Rename a keypoint in all labels."""
    labeltool.rename_joint(project, old, new)
    typer.echo(f"Renamed {old} to {new}.")


@joint_app.command("remove")
def remove_joint(project: ProjectArgument, name: JointArgument) -> None:
    """Remove a keypoint. Its labels stay in the history."""
    labeltool.remove_joint(project, name)
    typer.echo(f"Removed {name}. Adding it again restores its labels.")
