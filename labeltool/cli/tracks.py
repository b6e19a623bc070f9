"""Commands that list and edit a recording's tracks."""

from typing import Annotated

import typer

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json, print_table

track_app = typer.Typer(help="List, add, remove or swap tracks; each hand has one.", no_args_is_help=True)
app.add_typer(track_app, name="track")
TrackArgument = Annotated[str, typer.Argument(metavar="TRACK", help="A name, such as left, or an ID.")]
RecordingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The recording, if the project has several.")
]
AnnotatorOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The edit's author. Default: your login name.")
]


@track_app.command("list")
def list_tracks(
    project: ProjectArgument, recording: RecordingOption = None, as_json: JsonOption = False
) -> None:
    """List the tracks, including removed ones."""
    rows = labeltool.list_tracks(project, recording)
    if as_json:
        print_json(rows)
        return
    print_table(
        ["Recording", "Track", "ID", "Hand", "Labeled"],
        [
            [row["recording"], row["name"] or "(removed)", str(row["id"]), row["hand"], row["labelled"]]
            for row in rows
        ],
    )


@track_app.command("add")
def add_track(
    project: ProjectArgument,
    hand: Annotated[str, typer.Option(metavar="left|right|auto", help="The handedness.")] = "auto",
    recording: RecordingOption = None,
    annotator: AnnotatorOption = None,
) -> None:
    """Add a track for a further hand."""
    track = labeltool.add_track(project, hand, recording, annotator)
    typer.echo(f"Added track {track.id} to {track.recording.name}. Click on its hand in the editor.")


@track_app.command("remove")
def remove_track(
    project: ProjectArgument,
    track: TrackArgument,
    recording: RecordingOption = None,
    annotator: AnnotatorOption = None,
) -> None:
    """Remove a track. Its labels stay in the history."""
    removed = labeltool.remove_track(project, track, recording, annotator)
    typer.echo(f"Removed {track}. `labeltool track restore` with the ID {removed.id} restores it.")


@track_app.command("restore")
def restore_track(
    project: ProjectArgument,
    track_id: Annotated[int, typer.Argument(metavar="ID", help="As `track list` shows it.")],
    recording: RecordingOption = None,
    annotator: AnnotatorOption = None,
) -> None:
    """Restore a removed track with its labels."""
    labeltool.restore_track(project, track_id, recording, annotator)
    typer.echo(f"Restored track {track_id} with its labels.")


@track_app.command("swap")
def swap_tracks(
    project: ProjectArgument,
    first: TrackArgument,
    second: Annotated[str, typer.Argument(metavar="OTHER_TRACK")],
    frames: Annotated[
        str | None, typer.Option(metavar="START:STOP", help="Only these frames, excluding STOP.")
    ] = None,
    recording: RecordingOption = None,
    annotator: AnnotatorOption = None,
) -> None:
    """Exchange the hands of two tracks, with their labels and poses."""
    swapped = labeltool.swap_tracks(project, first, second, frames, recording, annotator)
    typer.echo(f"Swapped {first} and {second} in frames {swapped[0]} to {swapped[-1]}.")


@track_app.command("undo")
def undo_track_edit(project: ProjectArgument, annotator: AnnotatorOption = None) -> None:
    """Undo your latest edit of tracks."""
    typer.echo(f"Undid the latest edit of the tracks of {labeltool.undo_track_edit(project, annotator)}.")
