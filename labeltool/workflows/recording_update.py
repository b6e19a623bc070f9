"""Importing a recording that the project has or had, with corrected options or repaired files."""

from collections.abc import Sequence
from dataclasses import replace

from labeltool import progress
from labeltool.artifacts.track_names import get_handedness
from labeltool.calibration.joint_changes import count_joint_changes, format_joint_changes
from labeltool.store import Label, Project, Recording
from labeltool.store.color_alignment import choose_registration, get_color_alignment, set_color_registration
from labeltool.store.color_registration import ColorRegistration
from labeltool.store.recording_edits import edit_manifest
from labeltool.store.recording_removal import find_removed_recording, restore_recording
from labeltool.store.recording_replacement import find_label_conflict, open_label_log, replace_recording
from labeltool.store.source_matching import SourceMatch, match_source
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import RecordingSource


def find_earlier_import(project: Project, source: RecordingSource) -> tuple[Recording, SourceMatch] | None:
    """Return the current or removed recording that `source` updates, or None if `source` is a new one.

    Raise InputError if a current recording has its name and cannot be updated.
    """
    project.recordings.rescan()
    current = project.recordings.get(source.name)
    recording = current or find_removed_recording(project, source.name)
    if recording is None:
        return None
    recording.reload()
    match = match_source(recording, source)
    conflict = find_label_conflict(project, recording, match) if match else "its images are different"
    if conflict and current:
        raise InputError(
            f"{project.path} already has a recording {source.name!r}, and {conflict}. Pass another name with "
            "--name, or first remove it with `labeltool remove`."
        )
    return None if conflict or match is None else (recording, match)


def update_recording(
    project: Project, recording: Recording, match: SourceMatch, compare_all_frames: bool
) -> tuple[Recording, bool]:
    """Apply `match.source` to `recording`; return the result, and whether its depth was written again."""
    source, old_rig = match.source, recording.rig
    old_registrations = recording.color_registrations
    is_replaced = not match.is_unchanged(compare_all_frames)
    is_recalibrated = not recording.was_imported_with(source.rig)
    labels = open_label_log(project, recording).all() if is_replaced or is_recalibrated else []
    message = f"{source.name} is already in the project."
    if is_replaced:
        recording = replace_recording(project, recording, match)
        message = f"{source.name} was imported again, and keeps its labels."
    elif source.name not in project.recordings:
        recording = restore_recording(project, source.name)
        message = f"{source.name} was restored with its labels."
    if is_recalibrated and not is_replaced:
        project.set_cameras(recording, replace(source.rig, lags=old_rig.lags))
        message += " It now has this calibration"
        message += (
            "; `labeltool calibrate --revert` restores the previous one." if recording.previous_rig else "."
        )
    progress.show_warning(" ".join([message, *_describe_label_changes(project, labels, match)]))
    _update_color_registrations(recording, match, old_registrations)
    _update_handedness(project, recording, source)
    return recording, is_replaced


def _describe_label_changes(project: Project, old_labels: Sequence[Label], match: SourceMatch) -> list[str]:
    if not old_labels:
        return []
    reindexed = [replace(label, frame=int(match.frames[label.frame])) for label in old_labels]
    lines = format_joint_changes(count_joint_changes(reindexed, project.labels.all(match.source.name)))
    if count := sum(old.frame != new.frame for old, new in zip(old_labels, reindexed, strict=True)):
        lines.append(f"{count} labels moved with their images to other frame indices.")
    return lines


def _update_color_registrations(
    recording: Recording, match: SourceMatch, old_registrations: Sequence[ColorRegistration]
) -> None:
    """Apply the color cameras of `match.source`. `old_registrations` are those before this import."""
    for old_view, view in match.views.items():
        source_view, old = match.source.views[view], old_registrations[old_view]
        new = choose_registration(recording, view, match.source, view)
        if new != recording.color_registrations[view]:
            set_color_registration(recording, view, new)
        name = f"The color of {source_view.camera.name} in {recording.name}"
        if new.imported_camera and new.imported_camera != old.imported_camera:
            progress.show_info(f"{name} now has this calibration.")
        elif source_view.read_image and new.camera != ColorRegistration.from_source(source_view).camera:
            progress.show_info(
                f"{name} stays {get_color_alignment(recording, view)}. `labeltool set-color` changes that."
            )


def _update_handedness(project: Project, recording: Recording, source: RecordingSource) -> None:
    """Give the first track the handedness of `source`.

    Nothing changes if one of several tracks has it, or if it repeats the earlier import's and was changed.
    """
    if source.hand is None:
        return
    tracks = recording.tracks
    if len(tracks) > 1 and source.hand in (get_handedness(project, track) for track in tracks):
        return
    if source.hand != recording.imported_hand:
        with edit_manifest(recording) as stored:
            stored["imported_hand"] = source.hand
            next(item for item in stored["tracks"] if item["id"] == tracks[0].id)["hand"] = source.hand
        recording.reload()
        progress.show_info(f"{source.name} now has the handedness {source.hand}.")
    elif source.hand != recording.hand:
        progress.show_warning(
            f"{source.name} keeps its handedness, {recording.hand or 'auto'}, which was set after the import "
            f"with {source.hand}. Change it with `labeltool set-hand`."
        )
