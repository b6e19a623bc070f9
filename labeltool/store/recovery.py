"""Recovery of the readable rows of a corrupt database."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress

from labeltool.store.database import SELECT_EDITS, SELECT_QUEUE, SELECT_VERSIONS, Database, DatabaseRow
from labeltool.store.migration.labels import adapt_select
from labeltool.store.transfer import DatabaseRows
from labeltool.store.validation import DatabaseValidator
from labeltool_datasets.errors import InputError

_MIN_ROW_BYTES = 60


def recover_rows(database: Database, validator: DatabaseValidator) -> DatabaseRows:
    """Return all valid, readable rows of `database`. No index is used, so only corrupt rows are lost."""
    edits: dict[str, DatabaseRow] = {}
    versions, queue = [], []
    with suppress(InputError), database.connect() as connection:
        # Otherwise SQLite rejects a file that is shorter than its header states.
        connection.execute("PRAGMA writable_schema = ON")
        if connection.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchall():
            raise sqlite3.DatabaseError("a view could keep a query running forever")
        max_row_count = database.path.stat().st_size // _MIN_ROW_BYTES
        edits = {
            row[0]: row
            for row in _iterate_valid_rows(connection, SELECT_EDITS, max_row_count, validator.validate_edit)
        }
        select_versions = adapt_select(connection, SELECT_VERSIONS)
        versions = list(
            _iterate_valid_rows(connection, select_versions, max_row_count, validator.validate_version)
        )
        for row in connection.execute(SELECT_QUEUE):
            with suppress(InputError):
                validator.validate_queue_row(row)
                queue.append(row)
    for _, _, _, annotator, edit, *_ in versions:
        edits.setdefault(edit, (edit, annotator, "put", None, None))
    return DatabaseRows(edits.values(), versions, queue)


def _iterate_valid_rows(
    connection: sqlite3.Connection, select: str, max_row_count: int, validate: Callable[[DatabaseRow], None]
) -> Iterator[DatabaseRow]:
    """Yield valid rows by rowid, since a scan stops at the first corrupt page. Rowids have no gaps."""
    with suppress(sqlite3.DatabaseError, TypeError):
        table = select.rpartition(" ")[2]
        max_row_count = min(
            max_row_count, connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0
        )
    for row_id in range(1, max_row_count + 1):
        with suppress(sqlite3.DatabaseError, InputError):
            if row := connection.execute(f"{select} WHERE rowid = ?", [row_id]).fetchone():
                validate(row)
                yield row
