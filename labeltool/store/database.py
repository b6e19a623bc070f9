"""The SQLite database of user labels, edit history and the labeling queue."""

import errno
import os
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from labeltool.store.atomic_io import LOCK_TIMEOUT_SECONDS, lock_project
from labeltool_datasets.errors import InputError

DATABASE_FILENAME = "labels.sqlite"
SCHEMA = """
CREATE TABLE edits (
    id TEXT PRIMARY KEY, author TEXT NOT NULL, kind TEXT NOT NULL, target TEXT, detail TEXT
);
CREATE INDEX edits_by_author ON edits (author, kind, id);
CREATE INDEX edits_by_kind ON edits (kind, id);
CREATE INDEX edits_by_target ON edits (target, id);

CREATE TABLE versions (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, track INTEGER NOT NULL, annotator TEXT NOT NULL,
    edit TEXT NOT NULL, parents TEXT NOT NULL, state TEXT, seconds REAL, body TEXT,
    PRIMARY KEY (recording, frame, track, annotator, edit)
);
CREATE INDEX versions_by_edit ON versions (edit);

CREATE TABLE heads (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, track INTEGER NOT NULL, annotator TEXT NOT NULL,
    edit TEXT NOT NULL, state TEXT NOT NULL, seconds REAL NOT NULL, forked INTEGER NOT NULL,
    PRIMARY KEY (recording, frame, track, annotator)
) WITHOUT ROWID;

CREATE TABLE queue (
    recording TEXT NOT NULL, frame INTEGER NOT NULL, position INTEGER NOT NULL,
    assignment TEXT NOT NULL DEFAULT '', assignees TEXT NOT NULL DEFAULT '[]',
    PRIMARY KEY (recording, frame)
) WITHOUT ROWID;
"""

DatabaseRow = tuple[Any, ...]
SELECT_EDITS = "SELECT id, author, kind, target, detail FROM edits"
SELECT_VERSIONS = (
    "SELECT recording, frame, track, annotator, edit, parents, state, seconds, body FROM versions"
)
SELECT_QUEUE = "SELECT recording, frame, position, assignment, assignees FROM queue"

CORRUPTION_MESSAGE = (
    "The file is damaged. Run `labeltool restore` on the project to recover it from a backup."
)
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_ADVICE_BY_ERROR_CODE = {
    sqlite3.SQLITE_BUSY: "Another program is writing to it. Try again when that has finished.",
    sqlite3.SQLITE_FULL: "Free some space and try again; earlier labels are safe.",
    sqlite3.SQLITE_IOERR: "Check that the disk is connected and has space; earlier labels are safe.",
    sqlite3.SQLITE_READONLY: "Copy the project to a writable directory.",
    sqlite3.SQLITE_CANTOPEN: "Check its permissions. If it is missing, run `labeltool restore`.",
}


class DatabaseUnavailableError(InputError):
    """The database may be intact, but a disk error or another process prevents access."""


class Database:
    """Opens one connection per transaction, so that any thread may use it and no file stays open.

    With `copy_path`, that file is read in place of `path`, and writes fail.
    """

    def __init__(self, path: Path, copy_path: Path | None = None) -> None:
        self.path, self._copy_path = path, copy_path
        self.journal_path = Path(f"{os.path.realpath(path)}-journal")
        self._connected = False

    def create(self) -> None:
        with self.connect("rwc") as connection:
            connection.executescript(f"BEGIN; {SCHEMA} COMMIT;")

    @contextmanager
    def connect(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        path, mode = (self._copy_path, "ro") if self._copy_path else (self.path, mode)
        # An empty authority keeps a Windows network path (//server/share) valid as an SQLite URI.
        uri = "file://" + path.absolute().as_uri().removeprefix("file:").replace("///", "/", 1)
        if not self._connected:
            self._check_journal()
            self._connected = True
        with (
            self._translate_errors(),
            closing(
                sqlite3.connect(
                    f"{uri}?mode={mode}", uri=True, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None
                )
            ) as connection,
        ):
            # The default rollback journal works on network drives, where WAL mode does not.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA cell_size_check = ON")
            yield connection

    @contextmanager
    def open_snapshot(self, schema: str = SCHEMA) -> Iterator[sqlite3.Connection]:
        """Yield a private copy that passed `verify_integrity`, so that long reads do not block writers."""
        with self._translate_errors(), closing(sqlite3.connect("", isolation_level=None)) as copy:
            with self.connect() as connection:
                check_schema(connection, schema)
                connection.backup(copy)
            verify_integrity(copy, schema)
            yield copy

    @contextmanager
    def lock_writes(self) -> Iterator[None]:
        """Block writes by other processes. SQLite's own lock would be lost when the file is replaced."""
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_project(self.path.parent, "labels"))
            except OSError as error:
                is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                advice = _ADVICE_BY_ERROR_CODE[
                    sqlite3.SQLITE_FULL if is_disk_full else sqlite3.SQLITE_READONLY
                ]
                raise DatabaseUnavailableError(
                    f"{self.path} cannot be changed: {error.strerror}. {advice}"
                ) from error
            yield

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a transaction that commits on success and rolls back on an exception."""
        with self.lock_writes(), self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        # SQLite's own message may quote garbled bytes from the file.
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0)
            is_corrupt = (
                code & 0xFF not in _ADVICE_BY_ERROR_CODE
                or code == sqlite3.SQLITE_IOERR_READ
                or not self.path.exists()
            )
            cause = "".join(filter(str.isprintable, str(error)[:300]))
            message = f"{self.path}: {cause}. {_ADVICE_BY_ERROR_CODE.get(code & 0xFF, CORRUPTION_MESSAGE)}"
            raise (InputError if is_corrupt else DatabaseUnavailableError)(message) from error

    def _check_journal(self) -> None:
        """Reject a journal that names a super-journal: SQLite would delete that file. We never write one."""
        with suppress(OSError), self.journal_path.open("rb") as file:
            file.seek(-len(_JOURNAL_MAGIC), os.SEEK_END)
            if file.read() == _JOURNAL_MAGIC:
                raise InputError(f"{self.journal_path} was not written by labeltool. Delete it.")


def verify_integrity(connection: sqlite3.Connection, schema: str = SCHEMA) -> None:
    """Raise DatabaseError if the schema or SQLite's integrity check of `connection` fails."""
    check_schema(connection, schema)
    (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if result != "ok":
        raise sqlite3.DatabaseError(" ".join(result.split()))


def check_schema(connection: sqlite3.Connection, schema: str = SCHEMA) -> None:
    """Raise DatabaseError unless `connection` has `schema`. Triggers, views and indexes can run SQL."""
    if not has_schema(connection, schema):
        raise sqlite3.DatabaseError("it does not have the tables of a project")


def has_schema(connection: sqlite3.Connection, schema: str) -> bool:
    sql = "SELECT sql FROM sqlite_master WHERE sql NOT NULL AND sql NOT GLOB 'CREATE TABLE sqlite_stat?(*'"
    statements = {tuple(str(statement).split()) for (statement,) in connection.execute(sql)}
    return statements == {tuple(statement.split()) for statement in schema.split(";")[:-1]}


def generate_edit_id(after: str | None) -> str:
    """Return a globally unique id that sorts by time, and after the id `after` even if clocks differ."""
    microseconds = max(time.time_ns() // 1000, get_edit_microseconds(after) + 1 if after else 0)
    return f"{microseconds:017d}-{uuid.uuid4().hex[:12]}"


def get_edit_microseconds(edit: str) -> int:
    """Return the time of the edit id `edit`, in microseconds since 1970 UTC."""
    return int(edit.partition("-")[0])


def append_edit(
    connection: sqlite3.Connection,
    author: str,
    kind: str,
    target: str | None = None,
    detail: str | None = None,
) -> str:
    edit = generate_edit_id(connection.execute("SELECT max(id) FROM edits").fetchone()[0])
    connection.execute("INSERT INTO edits VALUES (?, ?, ?, ?, ?)", (edit, author, kind, target, detail))
    return edit
