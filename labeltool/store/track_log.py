"""The edits of the label log that add, remove or swap tracks.

They share the undo history with the edits of labels. A recording's manifest caches which tracks are removed.
"""

import json
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from labeltool.store import heads
from labeltool.store.label import Point
from labeltool.store.recording import Recordings
from labeltool.store.recording_edits import edit_manifest
from labeltool.store.track import HANDEDNESS_VALUES, REMOVED_KEY, check_track_id
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness

TRACK_EDIT_KIND = "track"


class TrackPresence(NamedTuple):
    """An edit that removes a track, or that adds or restores one."""

    recording_key: str
    track: int
    is_removed: bool

    @property
    def tracks(self) -> tuple[int]:
        return (self.track,)


class TrackPosition(NamedTuple):
    track: int
    frame: int
    center: Point


class TrackSwap(NamedTuple):
    """An edit that exchanges the hands of two tracks in the frames `start` to `stop` - 1."""

    recording_key: str
    tracks: tuple[int, int]
    start: int
    stop: int
    reference: TrackPosition | None = None
    """A detection as it is after the swap, which tells whether stored detections are swapped already."""
    stored_hands: tuple[Handedness | None, Handedness | None] = (None, None)
    """The detected handedness that the swap stores for each track, so that the names cannot swap too."""

    @property
    def frames(self) -> range:
        return range(self.start, self.stop)

    def get_other_track(self, track_id: int) -> int:
        return self.tracks[track_id == self.tracks[0]]


TrackEdit = TrackPresence | TrackSwap


def replace_track_ids(edit: TrackEdit, get_track_id: Callable[[int], int]) -> TrackEdit:
    """Return `edit` with `get_track_id` applied to each of its track IDs."""
    if isinstance(edit, TrackPresence):
        return edit._replace(track=get_track_id(edit.track))
    (first, second), reference = edit.tracks, edit.reference
    return edit._replace(
        tracks=(get_track_id(first), get_track_id(second)),
        reference=reference and reference._replace(track=get_track_id(reference.track)),
    )


def encode_track_edit(edit: TrackEdit) -> str:
    return json.dumps(edit._asdict(), separators=(",", ":"))


def decode_track_edit(detail: str) -> TrackEdit:
    """Return the edit that the JSON `detail` encodes; raise ValueError, KeyError or TypeError if invalid."""
    fields = json.loads(detail)
    key = str(fields["recording_key"])
    if "is_removed" in fields:
        check_track_id(fields["track"])
        return TrackPresence(key, fields["track"], bool(fields["is_removed"]))
    first, second = fields["tracks"]
    check_track_id(first)
    check_track_id(second)
    first_hand, second_hand = fields["stored_hands"]
    if first_hand not in HANDEDNESS_VALUES or second_hand not in HANDEDNESS_VALUES:
        raise ValueError(f"the handedness {fields['stored_hands']} of a swap is invalid")
    swap = TrackSwap(
        key, (first, second), int(fields["start"]), int(fields["stop"]), None, (first_hand, second_hand)
    )
    if fields["reference"] is None:
        return swap
    track_id, frame, (x, y, z) = fields["reference"]
    if track_id not in swap.tracks or not 0 <= swap.start <= frame < swap.stop:
        raise ValueError(f"the reference {fields['reference']} of a swap is outside its tracks or frames")
    return swap._replace(reference=TrackPosition(track_id, int(frame), (float(x), float(y), float(z))))


class LoggedTrackEdit(NamedTuple):
    edit_id: str
    edit: TrackEdit
    is_active: bool
    """False if the edit is undone."""


def read_track_edits(connection: sqlite3.Connection) -> list[LoggedTrackEdit]:
    """Return all track edits, oldest first."""
    is_active = heads.IS_ACTIVE_SQL.format(edit="edits.id")
    sql = f"SELECT id, detail, {is_active} FROM edits WHERE kind = ? ORDER BY id"
    rows = connection.execute(sql, [TRACK_EDIT_KIND]).fetchall()
    try:
        return [LoggedTrackEdit(row[0], decode_track_edit(row[1]), bool(row[2])) for row in rows]
    except (ValueError, KeyError, TypeError) as error:
        raise sqlite3.DatabaseError("an edit of a track cannot be read") from error


def check_swap_is_reversible(
    connection: sqlite3.Connection, edit_id: str, swap: TrackSwap, operation_name: str
) -> None:
    """Raise InputError if an active edit after `edit_id` changed a label in the frames and tracks of `swap`.

    An undo or redo does not move that label, so it would hide the label of the other hand.
    """
    sql = f"""SELECT frame, annotator FROM versions
              WHERE recording = ? AND frame BETWEEN ? AND ? AND track IN (?, ?) AND edit > ?
              AND {heads.IS_ACTIVE_SQL.format(edit="versions.edit")} LIMIT 1"""
    parameters = swap.recording_key, swap.start, swap.stop - 1, *swap.tracks, edit_id
    if row := connection.execute(sql, parameters).fetchone():
        raise InputError(
            f"Cannot {operation_name} the swap: {row[1]!r} has since edited frame {row[0]}, and that label "
            f"would be on the wrong track. Swap frames {swap.start} to {swap.stop - 1} again instead."
        )


def update_manifest(
    connection: sqlite3.Connection, recordings: Recordings, edit: TrackEdit, is_active: bool
) -> None:
    """Apply to its recording's manifest `edit`, which the open transaction has added, undone or redone."""
    if isinstance(edit, TrackPresence):
        update_removed_tracks(connection, recordings)
    elif name := recordings.get_names_by_key().get(edit.recording_key):
        hands = dict(zip(edit.tracks, edit.stored_hands, strict=True))
        with edit_manifest(recordings[name]) as stored:
            for item in stored["tracks"]:
                old, new = (None, hands.get(item["id"])) if is_active else (hands.get(item["id"]), None)
                if item["hand"] == old:
                    item["hand"] = new


def update_removed_tracks(
    connection: sqlite3.Connection, recordings: Recordings, keep_one_track: bool = True
) -> None:
    """Write to the manifests which tracks the log has removed. Tracks without an edit are left as they are.

    With `keep_one_track`, raise InputError instead of removing a recording's last track.
    """
    states_by_key: dict[str, dict[int, bool]] = {}
    for _, edit, is_active in read_track_edits(connection):
        if isinstance(edit, TrackPresence):
            states = states_by_key.setdefault(edit.recording_key, {})
            # If all its edits are undone, a track is in the state that its first edit changed.
            previous_state = states.get(edit.track, not edit.is_removed)
            states[edit.track] = edit.is_removed if is_active else previous_state
    for recording in recordings.values():
        states, removed_ids = states_by_key.get(recording.key, {}), recording.read_removed_track_ids()
        if all(is_removed == (track_id in removed_ids) for track_id, is_removed in states.items()):
            continue
        with edit_manifest(recording) as stored:
            for item in stored["tracks"]:
                if states.get(item["id"], item.pop(REMOVED_KEY, False)):
                    item[REMOVED_KEY] = True
            if keep_one_track and all(REMOVED_KEY in item for item in stored["tracks"]):
                raise InputError(
                    f"This would remove the last track of {recording.name!r}, so nothing was changed. "
                    "Add or restore another track first."
                )
