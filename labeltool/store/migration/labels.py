"""Conversion of a version 1 label database, which has no track columns: all labels get the first track."""

import sqlite3
from contextlib import closing
from pathlib import Path

from labeltool.store.database import (
    SCHEMA,
    SELECT_EDITS,
    SELECT_QUEUE,
    SELECT_VERSIONS,
    Database,
    has_schema,
)
from labeltool.store.track import FIRST_TRACK_ID

SCHEMA_V1 = """
CREATE TABLE edits (
    id TEXT PRIMARY KEY, author TEXT NOT NULL, kind TEXT NOT NULL, target TEXT, detail TEXT
);
CREATE INDEX edits_by_author ON edits (author, kind, id);
CREATE INDEX edits_by_kind ON edits (kind, id);
CREATE INDEX edits_by_target ON edits (target, id);

CREATE TABLE versions (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, annotator TEXT NOT NULL, edit TEXT NOT NULL,
    parents TEXT NOT NULL, state TEXT, seconds REAL, body TEXT,
    PRIMARY KEY (recording, frame, annotator, edit)
);
CREATE INDEX versions_by_edit ON versions (edit);

CREATE TABLE heads (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, annotator TEXT NOT NULL, edit TEXT NOT NULL,
    state TEXT NOT NULL, seconds REAL NOT NULL, forked INTEGER NOT NULL,
    PRIMARY KEY (recording, frame, annotator)
) WITHOUT ROWID;

CREATE TABLE queue (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, position INTEGER NOT NULL,
    assignment TEXT NOT NULL DEFAULT '', assignees TEXT NOT NULL DEFAULT '[]',
    PRIMARY KEY (recording, frame)
) WITHOUT ROWID;
"""
# The order of rows is kept: rowids give the log's revision and the order of the frames in an edit.
_SELECT_BY_TABLE = {
    "edits": f"{SELECT_EDITS} ORDER BY rowid",
    "versions": f"{SELECT_VERSIONS} ORDER BY rowid",
    "heads": "SELECT recording, frame, track, annotator, edit, state, seconds, forked FROM heads",
    "queue": SELECT_QUEUE,
}


def is_version_1(database: Database) -> bool:
    with database.connect() as connection:
        return has_schema(connection, SCHEMA_V1)


def adapt_select(connection: sqlite3.Connection, select: str) -> str:
    """Return `select`, with a constant for its track column if the database has none. It may be corrupt."""
    # Counted, since a corrupt column name must not assign all labels to one track.
    column_count = len(connection.execute("PRAGMA table_info(versions)").fetchall())
    return select.replace(" track,", f" {FIRST_TRACK_ID},") if column_count == 8 else select


def copy_database(source: Database, path: Path) -> None:
    """Write `source`, of either version, to the new file `path` in the current schema. It is not synced."""
    with (
        source.open_snapshot(SCHEMA_V1 if is_version_1(source) else SCHEMA) as snapshot,
        closing(sqlite3.connect(path, isolation_level=None)) as target,
    ):
        target.executescript(f"PRAGMA synchronous = OFF; BEGIN; {SCHEMA}")
        for table, select in _SELECT_BY_TABLE.items():
            rows = snapshot.execute(adapt_select(snapshot, select))
            target.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)
        target.execute("COMMIT")
