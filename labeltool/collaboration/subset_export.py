"""Export of a project subset that contains one annotator's frames."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.inheritance import copy_learned_parameters, copy_track_parameters
from labeltool.artifacts.track_names import get_handedness
from labeltool.store import Project, ProjectLike, Recording, Track, as_project, evaluation_log, transfer
from labeltool.store.atomic_io import rename_durably
from labeltool.store.label import FrameId
from labeltool.store.recording_edits import copy_missing_properties, edit_manifest
from labeltool.store.validation import DatabaseValidator
from labeltool_datasets.errors import InputError
from labeltool_datasets.rig import Rig
from labeltool_datasets.source import RecordingSource, ViewSource


def take_away(project: ProjectLike, annotator: str, out: str | PathLike[str]) -> Project:
    """Create a project subset with one annotator's pending frames, the model and learned parameters.

    Frames keep their indices; the others are gaps. Other annotators' labels are not copied, so that
    overlapping frames are labeled independently.

    Parameters
    ----------
    project
        The project or its directory.
    annotator
        The annotator whose frames to copy.
    out
        The directory to create.

    Returns
    -------
    Project
        The subset, which `merge` can merge back.
    """
    project, out = as_project(project), Path(out).expanduser()
    annotator = project.resolve_annotator(annotator)
    frames = set(project.queue.get_pending_frames(annotator))
    if not frames:
        raise InputError(
            f"No frames in {project.path} are pending for {annotator!r}. "
            "Run `labeltool select`, then `labeltool split` with that name."
        )
    if out.exists():
        raise InputError(f"{out} already exists. Choose a new directory for the copy.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".labeltool-", dir=out.parent) as temporary_directory:
        subset = Project.create(Path(temporary_directory) / "copy", project.first_skeleton, annotator)
        for name, recording in project.recordings.items():
            if recording_frames := {frame for recording_name, frame in frames if recording_name == name}:
                _copy_frames(project, subset, recording, recording_frames)
        validator = DatabaseValidator(subset.first_skeleton, subset.recordings, project.database.path)
        transfer.merge_rows(subset.database, _select_annotator_rows(project, annotator, frames), validator)
        subset.reload_skeleton()
        copy_learned_parameters(project, subset)
        rename_durably(subset.path, out)
    return Project(out)


def _copy_frames(project: Project, subset: Project, recording: Recording, frames: Collection[int]) -> None:
    """Copy `frames` with their detections, since a few frames do not suffice to detect the hand again."""
    subset_recording = subset.add_recording(_create_subset_source(recording, frames), part_of=recording)
    copy_missing_properties(recording, subset_recording)
    hands = {track.id: get_handedness(project, track) for track in recording.tracks}
    with edit_manifest(subset_recording) as stored:
        for item in stored["tracks"]:
            item["hand"] = hands.get(item["id"], item["hand"])
    for track in recording.tracks:
        if detections := load_detections(project, track):
            copy_track_parameters(project, subset, detections, frames)


def _create_subset_source(recording: Recording, frames: Collection[int]) -> RecordingSource:
    """Return a source with the images of `frames` at their storage indices, so that lags still apply."""
    unshifted = recording.copy_with_rig(Rig.from_cameras(recording.cameras))

    def create_view_source(view: int) -> ViewSource:
        storage_indices = recording.get_storage_indices(0, recording.frame_count, view)
        kept_indices = {int(storage_indices[frame]) for frame in frames if recording.is_present[frame, view]}
        return ViewSource(
            recording.cameras[view],
            recording.depth_scales[view],
            lambda index: (
                unshifted.read_raw_depths(index, index + 1, view)[0] if index in kept_indices else None
            ),
            (lambda index: unshifted.read_image(index, view) if index in kept_indices else None)
            if recording.has_images[view]
            else None,
        )

    views = tuple(map(create_view_source, range(len(recording.cameras))))
    return RecordingSource(
        recording.name,
        recording.frame_count,
        views,
        Track(recording).hand,
        recording.timestamps,
        file_numbering=recording.file_numbering,
    )


def _select_annotator_rows(
    project: Project, annotator: str, frames: Collection[FrameId]
) -> transfer.DatabaseRows:
    keys = {(project.recordings[name].key, frame) for name, frame in frames}
    with project.database.open_snapshot() as connection:
        rows = transfer.read_all_rows(connection)
        versions = [row for row in rows.versions if row[:2] in keys and row[3] == annotator]
        edit_ids = {row[4] for row in versions}
        shared_kinds = ("skeleton", evaluation_log.RESERVE_EDIT_KIND)
        edits = [
            row for row in rows.edits if row[0] in edit_ids or row[3] in edit_ids or row[2] in shared_kinds
        ]
        return transfer.DatabaseRows(edits, versions, [row for row in rows.queue if row[:2] in keys])
