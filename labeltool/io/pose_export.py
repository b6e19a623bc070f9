"""Export of a project's poses to other tools' file formats."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from labeltool import progress
from labeltool.io.arguments import PathArgument
from labeltool.io.color_export import check_color_format, convert_to_color
from labeltool.io.export_snapshots import SnapshotRecorder
from labeltool.io.output_files import check_replaceable, open_output, prepare_output_path
from labeltool.io.pose_assembly import (
    load_pose_sequence,
    select_recordings,
    select_tracks,
    update_stale_poses,
)
from labeltool.store import ProjectLike, as_project
from labeltool_datasets.annotations import find_writer
from labeltool_datasets.annotations.pose_sequence import PoseSequence


def export(
    project: ProjectLike,
    out: PathArgument,
    *,
    format: str | None = None,
    refined: bool = False,
    recording: str | None = None,
    track: str | None = None,
    camera: str | None = None,
    people_only: bool = False,
    max_error: float | None = None,
    images: bool = False,
    color: bool = False,
    drafts: bool = False,
    overwrite: bool = False,
) -> Path:
    """Export user labels where they exist and predictions elsewhere.

    Poses that predate the labels or the model are updated first.

    Parameters
    ----------
    project
        The project or its directory.
    out
        The file to write. It is replaced only on success.
    format
        The format's name. Default: inferred from the extension of `out`.
    refined
        Use the fitted pose on labeled frames too, except on test frames.
    recording
        Export only this recording.
    track
        Export only the track of this name, such as "left".
    camera
        Export only this camera, in 2D formats.
    people_only
        Omit predictions. Only frames with at least one joint are then listed.
    max_error
        Omit predictions whose expected error in mm is greater. Only frames with at least one joint are then
        listed.
    images
        Write the images that a 2D format refers to next to `out`.
    color
        In 2D formats, refer to the color images instead of the depth images.
    drafts
        Include unconfirmed labels, on frames without a finished label.
    overwrite
        Replace `out` even if it is not an unmodified earlier output.

    Returns
    -------
    Path
        The written file.
    """
    project = as_project(project)
    write = find_writer(Path(out), format)
    if color:
        check_color_format(write)
    recordings = select_recordings(project, recording)
    path = prepare_output_path(out, overwrite)
    if refined or not people_only:
        project = update_stale_poses(project, recordings)
    tracks = select_tracks(project, recordings, track)
    has_several_hands = any(len(source.recording.tracks) > 1 for _, source in tracks)
    track_names = tuple(sorted({name for name, _ in tracks})) if has_several_hands else ()
    texts_by_name: dict[str, str] = {}

    def iterate_sequences() -> Iterator[PoseSequence]:
        for name, source in progress.track(tracks, "Exporting") if len(recordings) > 1 else tracks:
            sequence = load_pose_sequence(
                project,
                name,
                source,
                refined=refined,
                people_only=people_only,
                max_error=max_error,
                drafts=drafts,
            )
            yield replace(
                sequence,
                views=sequence.views
                if camera is None
                else (source.recording.get_calibrated_view_index(camera),),
                track_names=track_names,
                save_image=partial(_save_image, sequence, path.parent) if images else None,
                save_text=texts_by_name.__setitem__ if images else None,
            )

    sequences = iterate_sequences()
    if color:
        sequences = (convert_to_color(project, each, path.parent if images else None) for each in sequences)
    recorder = SnapshotRecorder(project, write)
    with open_output(path) as temporary:
        write(temporary, recorder.record_sequences(sequences))
        for name in texts_by_name:
            check_replaceable(
                path.parent / name,
                "Keep its corrections with `labeltool import-labels` and then delete it, or export to "
                "another directory.",
            )
        for name, text in texts_by_name.items():
            with open_output(path.parent / name) as text_path:
                text_path.write_text(text, encoding="utf-8", newline="")
        recorder.save_snapshot(path)
    return path


def _save_image(sequence: PoseSequence, directory: Path, frame: int, view: int, name: str) -> None:
    from labeltool.visualization.depth_rendering import render_grayscale

    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    render_grayscale(sequence.depth(frame, view)).save(directory / name, compress_level=1)
