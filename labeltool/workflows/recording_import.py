"""Import of depth recordings, and of a dataset's own labels, into a project."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from labeltool import distributed, progress
from labeltool.io.arguments import PathArgument, PathsArgument, parse_numbers
from labeltool.io.recording_sources import open_sources
from labeltool.store import Project, ProjectLike, Recording, as_project, is_project
from labeltool.store.source_matching import SourceMatch
from labeltool.workflows.color_check import check_color_cameras
from labeltool.workflows.dataset_labels import add_dataset_labels, add_dataset_tracks
from labeltool.workflows.handedness import request_both_hands
from labeltool.workflows.import_plausibility import check_hand_size, check_principal_points
from labeltool.workflows.import_summary import describe_dropped_frames, describe_source
from labeltool.workflows.recording_update import find_earlier_import, update_recording
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import HAND21, Skeleton, load_skeleton
from labeltool_datasets.source import RecordingSource

_MAX_NOTES_SHOWN = 20


def import_recording(
    project: ProjectLike,
    sources: PathsArgument,
    *,
    skeleton: PathArgument | Skeleton | None = None,
    find_hands: bool = True,
    check_rig: bool = False,
    labels: bool = True,
    plausibility_check: bool = True,
    scheduler: str | None = None,
    **options: Any,
) -> list[Recording]:
    """Copy recordings into a project, detect the hands and check the rig.

    Each recording is imported atomically and existing ones are skipped, so repeating the call resumes an
    interrupted import. An existing recording takes corrected options and repaired files, keeping its labels.

    Parameters
    ----------
    project
        The project or its directory, which is created if needed.
    sources
        One recording's cameras, their parent directory, or a dataset's root.
    skeleton
        A new project's joints: a built-in name, a file or a Skeleton.
    find_hands
        Detect the hands and check the rig after the import.
    check_rig
        Estimate missing extrinsics and check the rig even without `find_hands`.
    labels
        Import the labels that come with a dataset.
    plausibility_check
        Refuse a principal point far from the image center, and a scale that the hand contradicts.
    scheduler
        The address of a Dask cluster to run on.
    **options
        `calibration`, `intrinsics`, `depth_scale`, `hand`, `name` and the other options of `open_sources`.

    Returns
    -------
    list[Recording]
        The recordings of `sources`, including those that were already in the project.
    """
    requested_skeleton = None
    if skeleton is not None:
        requested_skeleton = skeleton if isinstance(skeleton, Skeleton) else load_skeleton(Path(skeleton))
    recordings: list[Recording] = []
    hand_lengths: dict[str, float | None] = {}
    names: list[str] = []

    def validate_source(source: RecordingSource) -> None:
        is_existing = isinstance(project, Project) or is_project(project)
        earlier = find_earlier_import(as_project(project), source) if is_existing else None
        names.append(source.name)
        if plausibility_check and not (earlier and _has_same_geometry(*earlier)):
            check_principal_points(source)
            # The recordings of a dataset share a depth unit, and there may be thousands.
            if source.skeleton is None or not hand_lengths:
                hand_lengths[source.name] = check_hand_size(source)

    with distributed.use_scheduler(scheduler):
        if not isinstance(project, Project) and is_project(project):
            project = Project(project)
        for source in open_sources(sources, validate=validate_source, **options):
            with _open_or_create_project(project, requested_skeleton, source) as project:
                source = check_color_cameras(source)
                if len(recordings) < _MAX_NOTES_SHOWN or source.skeleton is None:
                    _show_summary(source, hand_lengths)
                recording, has_new_geometry = _add_recording(
                    project, source, compare_all_frames=len(names) == 1
                )
                if str(options.get("hand")).lower() == "both" and not source.further_tracks:
                    request_both_hands(project, recording)
                recordings.append(recording)
                tracks = add_dataset_tracks(project, recording, source)
                if labels:
                    add_dataset_labels(project, source, tracks, overwrite=has_new_geometry)
        if find_hands or (check_rig and any(len(recording.cameras) > 1 for recording in recordings)):
            from labeltool.workflows.post_import import PostImportProcessor

            estimate_lags = not parse_numbers(options.get("time_offsets"), "--time-offsets")
            PostImportProcessor(as_project(project), find_hands, estimate_lags).process_recordings(recordings)
        elif uncalibrated_names := [
            recording.name
            for recording in recordings
            if not all(camera.posed for camera in recording.cameras)
        ]:
            progress.show_warning(
                f"Some cameras of {', '.join(uncalibrated_names)} have no pose. "
                "Run `labeltool calibrate` to use them."
            )
    return recordings


@contextmanager
def _open_or_create_project(
    project: ProjectLike, requested_skeleton: Skeleton | None, source: RecordingSource
) -> Iterator[Project]:
    """Yield the project. A project created here is deleted again if its first recording fails."""
    if isinstance(project, Project) or is_project(project):
        project = as_project(project)
        if requested_skeleton and requested_skeleton.joints != project.skeleton.joints:
            raise InputError(
                f"{project.path} already uses the skeleton {project.skeleton.name!r}. "
                "Omit --skeleton, or import into a new project."
            )
        yield project
        return
    directory = Path(project).expanduser()
    existed = directory.exists()
    existing_paths = set(directory.glob("*"))
    created = Project.create(directory, requested_skeleton or source.skeleton or HAND21)
    try:
        yield created
    except BaseException:
        created.recordings.rescan()
        if not created.recordings:
            new_paths = set(directory.glob("*")) - existing_paths if existed else {directory}
            for path in new_paths:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        raise


def _has_same_geometry(recording: Recording, match: SourceMatch) -> bool:
    """Return whether `match.source` repeats the depth units and calibration of `recording`."""
    return (
        match.keeps_indices
        and recording.was_imported_with(match.source.rig)
        and all(match.get_depth_ratio(view) == 1 for view in match.views)
    )


def _show_summary(source: RecordingSource, hand_lengths: dict[str, float | None]) -> None:
    lines = describe_source(source)
    if length_mm := hand_lengths.get(source.name):
        lines.append(f"The hand is about {round(length_mm, -1):.0f} mm long.")
    elif source.name in hand_lengths:
        lines.append("No sampled frame shows a hand clearly enough to confirm the depth unit.")
    progress.show_info("\n  ".join([f"{source.name}:", *lines]))


def _add_recording(
    project: Project, source: RecordingSource, compare_all_frames: bool
) -> tuple[Recording, bool]:
    """Add or update `source`; return the recording, and whether an earlier import had another geometry."""
    if earlier := find_earlier_import(project, source):
        has_new_geometry = not _has_same_geometry(*earlier)
        recording, is_written = update_recording(project, *earlier, compare_all_frames)
    else:
        recording, is_written, has_new_geometry = project.add_recording(source), True, False
    if is_written:
        _report_missing_images(recording, source)
    return recording, has_new_geometry


def _report_missing_images(recording: Recording, source: RecordingSource) -> None:
    for note in source.notes[:_MAX_NOTES_SHOWN]:
        progress.show_warning(note)
    if len(source.notes) > _MAX_NOTES_SHOWN:
        progress.show_warning(f"... and {len(source.notes) - _MAX_NOTES_SHOWN} more like these.")
    for camera, present in zip(recording.cameras, recording.is_present.T, strict=True):
        gaps = np.flatnonzero(~present)
        if len(gaps):
            gap_list = ", ".join(map(str, gaps[:10])) + (", ..." if len(gaps) > 10 else "")
            progress.show_warning(
                f"{source.name}: {camera.name} has a gap in {len(gaps)} of {source.frame_count} "
                f"frames: {gap_list}"
            )
    if message := describe_dropped_frames(source):
        progress.show_warning(message)
