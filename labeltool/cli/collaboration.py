"""Commands for several annotators."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json, print_table

if TYPE_CHECKING:
    from labeltool.collaboration.conflicts import Conflict


@app.command()
def split(
    project: ProjectArgument,
    annotators: Annotated[list[str], typer.Argument(metavar="NAME...", help="The annotators.")],
    overlap: Annotated[float, typer.Option(help="The fraction of frames assigned to two annotators.")] = 0.1,
) -> None:
    """Assign the queued frames to annotators."""
    assignments = labeltool.split(project, annotators, overlap)
    print_table(["Annotator", "Frames"], [[name, len(frames)] for name, frames in assignments.items()])


@app.command("take-away")
def take_away(
    project: ProjectArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new directory for the copy.")],
    annotator: Annotated[str, typer.Option(metavar="NAME", help="The annotator whose frames to copy.")],
) -> None:
    """Create a project subset that contains one annotator's frames."""
    subset = labeltool.take_away(project, annotator, out)
    frame_count = len(subset.queue.get_pending_frames(subset.annotator))
    typer.echo(f"Copied {frame_count:,} frames for {subset.annotator} to {out}.")


@app.command()
def merge(
    project: ProjectArgument,
    other: Annotated[Path, typer.Argument(metavar="OTHER", help="Another copy; it is only read.")],
) -> None:
    """Merge the labels of another copy of the project."""
    result = labeltool.merge(project, other)
    typer.echo("\n".join([f"New edits from {other}: {result.edits:,}.", *result.notes]))
    _print_conflicts(result.conflicts)


@app.command()
def conflicts(
    project: ProjectArgument,
    tolerance: Annotated[float, typer.Option(metavar="MM", help="Maximum distance between labels.")] = 20.0,
    as_json: JsonOption = False,
) -> None:
    """List the frames whose labels contradict each other."""
    conflict_list = labeltool.conflicts(project, tolerance)
    if not as_json:
        _print_conflicts(conflict_list)
        return
    print_json(
        [
            {key: getattr(conflict, key) for key in ("recording", "frame", "reason", "joints")}
            | {"track": conflict.track_name, "annotators": [label.annotator for label in conflict.labels]}
            for conflict in conflict_list
        ]
    )


@app.command()
def settle(
    project: ProjectArgument,
    recording: Annotated[str, typer.Argument(metavar="RECORDING")],
    frame: Annotated[int, typer.Argument(metavar="FRAME")],
    keep: Annotated[str, typer.Option(metavar="NAME", help="The annotator whose label to keep.")],
    older: Annotated[bool, typer.Option("--older", help="Of their two versions, keep the older.")] = False,
    track: Annotated[
        str | None, typer.Option(metavar="NAME", help="The track, if several have a conflict.")
    ] = None,
) -> None:
    """Resolve a conflict by keeping one annotator's label."""
    labeltool.settle(project, recording, frame, keep, older=older, track=track)
    typer.echo(f"Frame {frame} of {recording} now has only the label of {keep}.")


def _print_conflicts(conflict_list: Sequence[Conflict]) -> None:
    advice = "Correct the labels in the editor, or choose one with `labeltool settle`."
    typer.echo(f"Conflicts: {len(conflict_list):,}. {advice}" if conflict_list else "No conflicts.")
    print_table(
        ["Recording", "Frame", "Track", "Conflict", "Keypoints"],
        [
            [
                conflict.recording,
                str(conflict.frame),
                conflict.track_name,
                conflict.reason,
                ", ".join(conflict.joints),
            ]
            for conflict in conflict_list
        ],
    )
