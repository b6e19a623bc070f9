"""Validation of database rows from untrusted sources, before they enter the append-only log."""

import json
import math
import re
import sqlite3
from collections.abc import Mapping
from pathlib import Path

from labeltool.store import codec, evaluation_log, heads, skeleton_history
from labeltool.store.database import SELECT_EDITS, SELECT_QUEUE, SELECT_VERSIONS, Database, DatabaseRow
from labeltool.store.label import Label
from labeltool.store.limits import check_name, check_skeleton
from labeltool.store.recording import Recordings
from labeltool.store.track import check_track_id
from labeltool.store.track_log import TRACK_EDIT_KIND, decode_track_edit
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.skeleton import Skeleton

_EDIT_ID_PATTERN = re.compile(r"0\d{16}-[0-9a-f]{12}")


class DatabaseValidator:
    """Each method raises an InputError that names `origin` if its argument is invalid.

    `track_ids` has the valid track IDs by recording key. Other recordings may have labels of any track,
    because a recording that is imported again lacks the tracks that were added to it.
    """

    def __init__(
        self,
        first_skeleton: Skeleton,
        recordings: Recordings,
        origin: Path,
        track_ids: Mapping[str, set[int]] | None = None,
    ) -> None:
        self._track_ids = track_ids or {}
        self._first_skeleton, self._origin = first_skeleton, origin
        self._recordings = {recording.key: recording for recording in recordings.values()}

    def validate_database(self, database: Database) -> None:
        with database.open_snapshot() as connection:
            try:
                for select, validate in (
                    (SELECT_EDITS, self.validate_edit),
                    (SELECT_VERSIONS, self.validate_version),
                    (SELECT_QUEUE, self.validate_queue_row),
                ):
                    for row in connection.execute(select):
                        validate(row)
                self.validate_skeleton(connection)
            except InputError as error:
                raise sqlite3.DatabaseError(f"a row is invalid ({error.__cause__ or error})") from error
            if not heads.are_heads_current(connection):
                raise sqlite3.DatabaseError("its current labels do not match its history")

    def validate_edit(self, row: DatabaseRow) -> None:
        edit, author, kind, target, detail = row
        with translate_read_errors(self._origin, "a log of edits"):
            if kind not in (
                "put",
                "undo",
                "redo",
                "skeleton",
                evaluation_log.RESERVE_EDIT_KIND,
                TRACK_EDIT_KIND,
            ):
                raise ValueError(f"an edit is of the unknown kind {kind!r}")
            _check_ids(edit)
            if kind in ("undo", "redo"):
                _check_ids(target)
            if author:
                check_name(author, "an annotator")
            if kind == "skeleton":
                check_skeleton(skeleton_history.replay_changes(self._first_skeleton, [json.loads(detail)])[0])
            if kind == TRACK_EDIT_KIND:
                decode_track_edit(detail)
            evaluation_log.check_detail(kind, detail)

    def validate_version(self, row: DatabaseRow) -> None:
        key, frame, track, annotator, edit, parents, state, seconds, body = row
        with translate_read_errors(self._origin, "a log of edits"):
            _check_ids(edit, *json.loads(parents))
            self._check_frame(key, frame)
            self._check_track(key, track)
            check_name(annotator, "an annotator")
            if state is None:
                return
            if not math.isfinite(seconds):
                raise ValueError(f"a label's seconds value {seconds} is not finite")
            ids = {joint: joint for joint in json.loads(body)["joints"]}
            joints, hint = codec.decode_label(body, ids)
            if not all(
                type(coordinate) is float for joint in joints.values() for coordinate in joint.position or ()
            ):
                raise ValueError("a position is not a number")
            # A merge may bring labels of a recording that is not imported yet.
            if recording := self._recordings.get(key):
                codec.encode_label(
                    Label(recording.name, frame, annotator, joints, state, hint), recording, ids
                )

    def validate_queue_row(self, row: DatabaseRow) -> None:
        key, frame, position, assignment, assignees = row
        with translate_read_errors(self._origin, "a queue"):
            self._check_frame(key, frame)
            if assignment:
                _check_ids(assignment)
            if not isinstance(position, int) or not 0 <= position < 10**17:
                raise ValueError(f"frame {frame} has an invalid queue position")
            for name in json.loads(assignees):
                check_name(name, "an annotator")

    def validate_skeleton(self, connection: sqlite3.Connection) -> None:
        """Validate the skeleton that results from all joint changes in `connection`."""
        with translate_read_errors(self._origin, "a log of edits"):
            changes = skeleton_history.read_changes(connection)
            skeleton, _ = skeleton_history.replay_changes(self._first_skeleton, changes)
            check_skeleton(skeleton)

    def _check_frame(self, key: str, frame: int) -> None:
        check_name(key, "a recording")
        if not isinstance(frame, int):
            raise ValueError(f"{frame!r} is not a frame number")
        if recording := self._recordings.get(key):
            recording.check_frame(frame)

    def _check_track(self, key: str, track_id: int) -> None:
        check_track_id(track_id)
        if key in self._track_ids and track_id not in self._track_ids[key]:
            raise InputError(
                f"{self._origin} has a label of the track {track_id} of {key!r}, and neither copy has that "
                "track. First merge the copy in which the track was added."
            )


def _check_ids(*ids: str) -> None:
    if not all(map(_EDIT_ID_PATTERN.fullmatch, ids)):
        raise ValueError("an edit has no valid id")
