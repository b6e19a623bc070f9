"""Changes to a recording's tracks that are part of a label import, and are undone and redone with it.

Labels are in the database and tracks in the recordings' manifests, so no transaction covers both. The edit's
`detail` lists the changes, and a journal file names the edit until the manifests agree with it. If the
process is killed in between, the next one that opens the project completes the changes.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from labeltool.store import heads
from labeltool.store.atomic_io import read_json, require_inside_project, write_json
from labeltool.store.database import Database, DatabaseUnavailableError
from labeltool.store.recording import Recording, Recordings
from labeltool.store.recording_edits import edit_manifest
from labeltool.store.track import HANDEDNESS_VALUES, check_track_id, serialize_track
from labeltool_datasets.errors import translate_read_errors
from labeltool_datasets.source import Handedness

JOURNAL_FILENAME = "pending-tracks.json"
IS_IMPORT_SQL = "(detail = '' OR detail GLOB '[[]*')"
"""SQL condition for an edit that is a label import. Any other `detail` of a "put" is a JSON object."""


class TrackChange(NamedTuple):
    """Adds a track with the handedness `hand`, or stores `hand` for a track that has none."""

    recording_key: str
    track: int
    hand: Handedness | None
    is_added: bool


def is_import(detail: str) -> bool:
    """Return whether the `detail` of a "put" edit meets IS_IMPORT_SQL."""
    return detail[:1] in ("", "[")


def encode_changes(changes: Sequence[TrackChange]) -> str:
    """Return the `detail` of a label import."""
    return json.dumps(changes) if changes else ""


def decode_changes(detail: str | None) -> list[TrackChange]:
    """Return the changes in the `detail` of a "put" edit; raise ValueError or TypeError if one is invalid."""
    changes = [TrackChange(*item) for item in json.loads(detail)] if detail and is_import(detail) else []
    for change in changes:
        check_track_id(change.track)
        if change.hand not in HANDEDNESS_VALUES or not isinstance(change.recording_key, str):
            raise ValueError(f"{change} is not a valid change of a track")
    return changes


class TrackJournal:
    """Keeps the tracks of `recordings` in agreement with the edits in `database`."""

    def __init__(self, database: Database, recordings: Recordings) -> None:
        self._database, self._recordings = database, recordings

    @property
    def _path(self) -> Path:
        return self._database.path.with_name(JOURNAL_FILENAME)

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction, and apply the changes of the import that it adds, undoes or redoes."""
        with self._database.lock_writes(), self._database.connect() as connection:
            self._apply_pending_edit(connection)
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield connection
                if connection.total_changes:
                    self._write_journal(connection)
                connection.execute("COMMIT")
            finally:
                connection.rollback()
                self._apply_pending_edit(connection)

    def recover(self) -> None:
        """Complete the changes of a killed process, unless the project is read-only."""
        if self._path.exists():
            with suppress(DatabaseUnavailableError), self.open_transaction():
                pass

    def _write_journal(self, connection: sqlite3.Connection) -> None:
        sql = "SELECT coalesce(target, id), id FROM edits ORDER BY id DESC LIMIT 1"
        edit, last_edit = connection.execute(sql).fetchone()
        if self._read_changes(connection, edit):
            write_json(require_inside_project(self._path.parent, self._path), [edit, last_edit])

    def _read_changes(self, connection: sqlite3.Connection, edit: str) -> list[TrackChange]:
        row = connection.execute("SELECT detail FROM edits WHERE id = ?", [edit]).fetchone()
        with translate_read_errors(self._database.path, "a log of edits"):
            return decode_changes(row[0]) if row else []

    def _apply_pending_edit(self, connection: sqlite3.Connection) -> None:
        if not self._path.exists():
            return
        with translate_read_errors(self._path, "a journal of track changes"):
            edit, last_edit = map(str, read_json(self._path))
        # There is no row if the transaction was rolled back.
        sql = f"SELECT {heads.IS_ACTIVE_SQL.format(edit='?')} FROM edits WHERE id = ?"
        if row := connection.execute(sql, [edit, last_edit]).fetchone():
            names = self._recordings.get_names_by_key()
            for change in self._read_changes(connection, edit):
                if name := names.get(change.recording_key):
                    _apply_change(connection, self._recordings[name], change, is_active=bool(row[0]))
        self._path.unlink()


def _apply_change(
    connection: sqlite3.Connection, recording: Recording, change: TrackChange, is_active: bool
) -> None:
    """Apply `change`, or revert it unless `is_active`. An added track stays while it has labels."""
    sql = "SELECT 1 FROM heads WHERE recording = ? AND track = ? LIMIT 1"
    has_labels = connection.execute(sql, [recording.key, change.track]).fetchone()
    with edit_manifest(recording) as stored:
        item = next((item for item in stored["tracks"] if item["id"] == change.track), None)
        if not change.is_added:
            old, new = (None, change.hand) if is_active else (change.hand, None)
            if item and item["hand"] == old:
                item["hand"] = new
        elif has_labels and not item:
            stored["tracks"].append(serialize_track(change.track, change.hand))
        elif item and not has_labels and not is_active:
            stored["tracks"].remove(item)
    recording.read_track_properties()  # `check_track` relies on the cache that this refreshes.
