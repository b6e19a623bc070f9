"""Changes to the tracks, color cameras and merged calibrations in a recording's manifest."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labeltool.store.atomic_io import lock_project, require_inside_project, write_json
from labeltool.store.limits import MAX_TRACK_ID, MIN_RANDOM_TRACK_ID
from labeltool.store.recalibration import convert_rigs
from labeltool.store.recording import RECORDING_MANIFEST_FILENAME, Recording, parse_recording_manifest
from labeltool.store.track import REMOVED_KEY, Track, parse_tracks, serialize_track
from labeltool_datasets.errors import translate_read_errors
from labeltool_datasets.source import Handedness


@contextmanager
def edit_manifest(recording: Recording) -> Iterator[dict[str, Any]]:
    """Yield the manifest of `recording` under the project's lock, and replace it if the block changes it."""
    root, path = recording.path.parents[1], recording.path / RECORDING_MANIFEST_FILENAME
    with lock_project(root):
        with translate_read_errors(path, "a recording's description"):
            content = path.read_bytes()
            stored = parse_recording_manifest(content)
        yield stored
        if stored != parse_recording_manifest(content):
            with translate_read_errors(path, "a recording's description after this change"):
                parse_tracks(stored["tracks"])
            write_json(require_inside_project(root, path), stored)


def add_track(
    recording: Recording,
    hand: Handedness | None = None,
    subject: str | None = None,
    track_id: int | None = None,
) -> Track:
    """Add a track to a recording.

    Parameters
    ----------
    recording
        The recording that shows the hand.
    hand
        "left" or "right". None means that the handedness is detected.
    subject
        The name of the person whose hand it is.
    track_id
        An ID below 100, for a track that every import of the same files has. The default is random, so that
        a merge keeps apart the tracks that were added in different copies of the project.

    Returns
    -------
    Track
        The new track.
    """
    with edit_manifest(recording) as stored:
        if track_id is None:
            used_ids = {item["id"] for item in stored["tracks"]}
            track_id = secrets.choice(list(set(range(MIN_RANDOM_TRACK_ID, MAX_TRACK_ID + 1)) - used_ids))
        stored["tracks"].append(serialize_track(track_id, hand, subject))
    return Track(recording, track_id)


def set_track_handedness(track: Track, hand: Handedness | None) -> None:
    """Store the handedness of `track`; None means that it is detected."""
    with edit_manifest(track.recording) as stored:
        next(item for item in stored["tracks"] if item["id"] == track.id)["hand"] = hand


def copy_missing_properties(
    source: Recording, target: Recording, track_ids: Mapping[int, int | None] | None = None
) -> None:
    """Give `target` the tracks, removals, subjects, color cameras and calibrations that only `source` has.

    `track_ids` has the ID in `target` of each track of `source` whose ID differs, or None to omit it.
    """
    source_tracks = {
        target_id: properties
        for source_id, properties in source.read_track_properties().items()
        if (target_id := (track_ids or {}).get(source_id, source_id)) is not None
    }
    removed_ids = {(track_ids or {}).get(each, each) for each in source.read_removed_track_ids()}
    with edit_manifest(target) as stored:
        for digest, rig in convert_rigs(source, target).items():
            if digest not in target.rigs_by_digest:
                stored.setdefault("merged_rigs", {}).setdefault(digest, rig.to_dict())
        items_by_id = {item["id"]: item for item in stored["tracks"]}
        for track_id, (hand, subject) in source_tracks.items():
            item = items_by_id.setdefault(track_id, serialize_track(track_id, hand))
            item["subject"] = item["subject"] or subject
            if track_id in removed_ids:
                item[REMOVED_KEY] = True
        stored["tracks"] = list(items_by_id.values())
        for view, registration, source_camera, target_camera in zip(
            stored["views"], source.color_registrations, source.cameras, target.cameras, strict=False
        ):
            if view["color_camera"] is None and not view.get("is_color_unaligned") and registration.is_known:
                registration.follow_lens(source_camera, target_camera).write_to_manifest(view)
    target.reload()
