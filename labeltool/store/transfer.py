"""Copying rows between project databases, for merging, project subsets and recovery."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import NamedTuple

from labeltool.store import heads
from labeltool.store.database import SELECT_EDITS, SELECT_QUEUE, SELECT_VERSIONS, Database, DatabaseRow
from labeltool.store.validation import DatabaseValidator

_UPSERT_QUEUE_ROW = """
INSERT INTO queue VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    position = min(position, excluded.position),
    assignment = max(assignment, excluded.assignment),
    assignees = CASE WHEN excluded.assignment > assignment THEN excluded.assignees ELSE assignees END
"""


class DatabaseRows(NamedTuple):
    """Rows of the three tables that are not caches."""

    edits: Iterable[DatabaseRow]
    versions: Iterable[DatabaseRow]
    queue: Iterable[DatabaseRow]


def read_all_rows(connection: sqlite3.Connection) -> DatabaseRows:
    """Return lazy cursors over all rows of `connection`."""
    return DatabaseRows(*map(connection.execute, (SELECT_EDITS, SELECT_VERSIONS, SELECT_QUEUE)))


def merge_rows(
    database: Database,
    rows: DatabaseRows,
    validator: DatabaseValidator,
    before_commit: Callable[[], None] | None = None,
) -> int:
    """Insert the `rows` that `database` lacks in one transaction; return the number of new edits.

    Every step is a union, a minimum or a maximum, so merging is commutative and idempotent.
    `before_commit` is called once all rows are known to be valid.
    """
    # Validation is slow, so it runs before the write lock is taken.
    with database.connect() as connection:
        edits = _find_new_rows(connection, rows.edits, "edits WHERE id = ?")
        versions = _find_new_rows(
            connection, rows.versions, f"versions WHERE {heads.MATCHES_KEY_SQL} AND edit = ?"
        )
    queue = list(rows.queue)
    for new_rows, validate in (
        (edits, validator.validate_edit),
        (versions, validator.validate_version),
        (queue, validator.validate_queue_row),
    ):
        for row in new_rows:
            validate(row)
    with database.open_transaction() as connection:
        connection.executemany("INSERT OR IGNORE INTO edits VALUES (?, ?, ?, ?, ?)", edits)
        connection.executemany("INSERT OR IGNORE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", versions)
        connection.executemany(_UPSERT_QUEUE_ROW, queue)
        validator.validate_skeleton(connection)
        undone_or_redone_keys = {key for edit in edits for key in heads.get_edited_keys(connection, edit[3])}
        heads.refresh_heads(connection, undone_or_redone_keys | {version[:4] for version in versions})
        if before_commit:
            before_commit()
    return len(edits)


def _find_new_rows(
    connection: sqlite3.Connection, rows: Iterable[DatabaseRow], lookup_clause: str
) -> list[DatabaseRow]:
    sql, key_columns = f"SELECT 1 FROM {lookup_clause}", slice(lookup_clause.count("?"))
    return [row for row in rows if not connection.execute(sql, row[key_columns]).fetchall()]
