"""Replacing a recording by another import of the same images, keeping its labels."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from labeltool.store.atomic_io import create_staging_directory, lock_project, read_json, write_json
from labeltool.store.color_alignment import choose_registration
from labeltool.store.ingest import write_recording
from labeltool.store.label import Label
from labeltool.store.label_log import LabelLog
from labeltool.store.project import Project
from labeltool.store.recording import (
    RECORDING_MANIFEST_FILENAME,
    Recording,
    Recordings,
    parse_recording_manifest,
)
from labeltool.store.recording_removal import delete_artifacts, move_to_recordings, move_to_removed
from labeltool.store.source_matching import SourceMatch
from labeltool_datasets.errors import InputError
from labeltool_datasets.rig import Rig

_AUTHOR = "import"
"""The author of the edit that copies labels, which an annotator's undo must not revert."""


def replace_recording(project: Project, recording: Recording, match: SourceMatch) -> Recording:
    """Replace `recording`, which may be a removed one, by `match.source`.

    If frame indices and views are unchanged, so is the key. Otherwise the current labels are copied to a new
    key, and `recording` is kept as a removed recording with their history.
    """
    source, is_in_place = match.source, match.keeps_indices
    rigs = list(recording.rigs) if is_in_place else [_reindex_rig(recording.rig, match)]
    label_rig = rigs[-1]
    gains = [1.0] * len(source.views)
    for view, source_view in match.views.items():
        gains[source_view] = recording.rig.get_depth_gain(view) * match.get_depth_ratio(view)
    rig = replace(source.rig, lags=label_rig.lags).with_depth_gains(gains)
    # Estimated extrinsics stay valid unless the depth unit or the imported calibration has changed.
    if (
        not match.keeps_views
        or rig.depth_gains != recording.rig.depth_gains
        or not recording.was_imported_with(rig)
    ):
        rigs.append(rig)
    elif not is_in_place:
        rigs.insert(0, rig)
    with create_staging_directory(project.path) as staging_directory:
        (directory := staging_directory / "new").mkdir()
        key = write_recording(directory, source, rigs)
        key = recording.key if is_in_place else project.recordings.make_unused_key(key)
        directory = directory.rename(staging_directory / key)
        _check_no_image_is_lost(match, np.load(directory / "present.npy"))
        if not is_in_place:
            labels = _reindex_labels(project, recording, match)
            _copy_properties(recording, directory, match)
            staged = Recordings(staging_directory)
            staged[source.name] = staged[source.name].copy_with_rig(label_rig)
            LabelLog(project.database, staged, project.joint_ids, project.backups).put(labels, _AUTHOR)
        queued = [frame for name, frame in project.queue.get_pending_frames() if name == source.name]
        with lock_project(project.path):
            current = Recording(recording.path)
            if (current.rigs, current.merged_rigs) != (recording.rigs, recording.merged_rigs):
                raise InputError(f"Another program changed {source.name!r} meanwhile. Import it again.")
            _copy_properties(recording, directory, match)
            removed_path = move_to_removed(project, recording)
            move_to_recordings(project, directory)
    delete_artifacts(project, recording.key)
    if is_in_place:
        shutil.rmtree(removed_path, ignore_errors=True)
    elif frames := [frame for frame in match.frames[queued].tolist() if frame >= 0]:
        project.queue.extend([(source.name, frame) for frame in frames])
    return project.recordings[source.name]


def find_label_conflict(project: Project, recording: Recording, match: SourceMatch) -> str | None:
    """Return why the labels of `recording` cannot be kept with `match.source`, or None if they can."""
    if match.keeps_indices:
        return None
    unmatched = {camera.name for view, camera in enumerate(recording.cameras) if view not in match.views}
    log = open_label_log(project, recording)
    if clicked := unmatched & log.get_clicked_cameras(recording.name):
        return f"its labels have clicks in {', '.join(sorted(clicked))}, whose images this import changes"
    if frames := [each.frame for each in log.list_summaries() if match.frames[each.frame] < 0]:
        return f"its frame {frames[0]} is labeled, and this import lacks it"
    assignments = project.queue.get_assignments()
    if any(
        each[0] == recording.name and assignments.get(each) for each in project.queue.get_pending_frames()
    ):
        return "this import changes its frames or views, and assigned frames are unfinished"
    return None


def open_label_log(project: Project, recording: Recording) -> LabelLog:
    """Return the log with only `recording`, which may be a removed one."""
    recordings = Recordings(recording.path)
    recordings[recording.name] = recording
    return LabelLog(project.database, recordings, project.joint_ids, project.backups)


def _check_no_image_is_lost(match: SourceMatch, is_present: np.ndarray) -> None:
    """Raise InputError if the new `is_present` (frames, views) lacks a stored image of a matched view."""
    for view, source_view in match.views.items():
        is_kept = is_present[match.frames, source_view] & (match.frames >= 0)
        if len(lost := np.flatnonzero(match.recording.is_present[:, view] & ~is_kept)):
            raise InputError(
                f"{match.source.name}: the source lacks {len(lost)} images of "
                f"{match.recording.cameras[view].name} that the project has, first that of frame {lost[0]}. "
                "Restore these files, or pass another name with --name."
            )


def _reindex_rig(rig: Rig, match: SourceMatch) -> Rig:
    """Return the stored `rig` for the frames and views of `match.source`. New views have no extrinsics."""
    stored_views = {source_view: view for view, source_view in match.views.items()}
    new_cameras = [view.camera for view in match.source.views]
    segments = {
        0 if start == 0 else int(match.frames[: start + 1].max().clip(0)): [
            replace(cameras[stored_views[index]], name=camera.name)
            if index in stored_views
            else replace(camera, posed=False)
            for index, camera in enumerate(new_cameras)
        ]
        for start, cameras in zip(rig.segment_starts, rig.segment_cameras, strict=True)
    }
    views = [stored_views.get(index) for index in range(len(new_cameras))]
    lags = [0 if view is None else rig.lags[view] for view in views]
    gains = [1.0 if view is None else rig.get_depth_gain(view) for view in views]
    return Rig.from_cameras(segments[0], segments, lags).with_depth_gains(gains)


def _reindex_labels(project: Project, recording: Recording, match: SourceMatch) -> list[Label]:
    """Return the labels of `recording` with the frame indices and camera names of `match.source`."""
    if conflict := find_label_conflict(project, recording, match):
        raise InputError(f"{recording.name!r} was not imported again: {conflict}. Pass another --name.")
    names = {
        recording.cameras[view].name: match.source.views[source_view].camera.name
        for view, source_view in match.views.items()
    }
    return [
        replace(
            label,
            frame=int(match.frames[label.frame]),
            joints={
                name: replace(joint, clicks=tuple(replace(c, camera=names[c.camera]) for c in joint.clicks))
                for name, joint in label.joints.items()
            },
        )
        for label in open_label_log(project, recording).all()
    ]


def _copy_properties(recording: Recording, directory: Path, match: SourceMatch) -> None:
    """Copy the tracks, color cameras and import properties of `recording` to `directory`'s manifest."""
    path = directory / RECORDING_MANIFEST_FILENAME
    stored = read_json(path) | {"added": recording.import_time, "imported_hand": recording.imported_hand}
    previous = parse_recording_manifest((recording.path / RECORDING_MANIFEST_FILENAME).read_bytes())
    stored["tracks"], old_views = previous["tracks"], previous["views"]
    if match.keeps_indices and recording.merged_rigs:
        stored["merged_rigs"] = {digest: rig.to_dict() for digest, rig in recording.merged_rigs.items()}
    for view, source_view in match.views.items():
        stored["views"][source_view] = old_views[view] | stored["views"][source_view]
        registration = choose_registration(Recording(recording.path), view, match.source, source_view)
        registration.write_to_manifest(stored["views"][source_view])
    write_json(path, stored)
