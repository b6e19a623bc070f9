"""Rotating backups of the label database."""

import atexit
import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from labeltool.store.atomic_io import create_staging_directory, rename_durably, require_inside_project
from labeltool.store.database import Database, verify_integrity
from labeltool.store.manifest import MANIFEST_FILENAME, read_manifest, write_manifest
from labeltool_datasets.errors import InputError

INTERVAL = timedelta(minutes=10)
KEEP_LATEST = 6
KEEP_DAYS = 14
MAX_SYNCHRONOUS_BYTES = 2 << 20
"""Larger databases are backed up in a thread, so that the editor is not blocked."""
MAX_AT_EXIT_BYTES = 128 << 20
"""Larger databases are not backed up at exit, because that would delay it noticeably."""
_FILENAME_FORMAT = "labels-%Y%m%d-%H%M%S-%f.sqlite"

_pending_backups: list[Backups] = []


class Backups:
    def __init__(self, database: Database) -> None:
        self._database, self._root = database, database.path.parent
        self.directory = self._root / "backups"
        self._last_attempt_time = -float("inf")
        self._has_new_edits = False
        self._thread: threading.Thread | None = None

    def list_files(self) -> list[Path]:
        """Return the paths of the backups, newest first."""
        return list(self._get_backup_times())

    def make(self) -> Path:
        """Back up the labels now and delete old backups.

        The latest six backups are kept, and the last one of each of the latest 14 days that have one.

        Returns
        -------
        Path
            The new backup file.
        """
        require_inside_project(self._root, self.directory).mkdir(exist_ok=True)
        self._has_new_edits = False
        with create_staging_directory(self._root) as staging_directory:
            copy = Database(staging_directory / self._database.path.name)
            with self._database.connect() as source, copy.connect("rwc") as target:
                source.backup(target)
            # A corrupt backup must never evict a valid one.
            with copy.connect() as target:
                verify_integrity(target)
            write_manifest(staging_directory, read_manifest(self._root))
            rename_durably(staging_directory / MANIFEST_FILENAME, self.directory / MANIFEST_FILENAME)
            # The project may have been on a computer whose clock was ahead.
            lower_bounds = [
                timestamp + timedelta(microseconds=1) for timestamp in self._get_backup_times().values()
            ]
            path = self.directory / max([datetime.now(UTC), *lower_bounds]).strftime(_FILENAME_FORMAT)
            rename_durably(copy.path, path)
        times = self._get_backup_times()
        last_of_day = {timestamp.date(): file for file, timestamp in reversed(times.items())}
        latest = set(list(times)[:KEEP_LATEST])
        daily = set(list(last_of_day.values())[-KEEP_DAYS:])
        for file in times.keys() - latest - daily:
            file.unlink(missing_ok=True)
        return path

    def record_edit(self) -> None:
        """Back up now if the last backup is older than INTERVAL, and otherwise when the process exits."""
        self._has_new_edits = True
        _pending_backups[:] = [self]
        if time.monotonic() - self._last_attempt_time < INTERVAL.total_seconds():
            return
        self._last_attempt_time, now = time.monotonic(), datetime.now(UTC)
        if any(now - INTERVAL <= timestamp <= now for timestamp in self._get_backup_times().values()):
            return
        if self._database.path.stat().st_size < MAX_SYNCHRONOUS_BYTES:
            self._make_or_warn()
        else:
            self._thread = threading.Thread(target=self._make_or_warn, name="labeltool-backup")
            self._thread.start()

    def finish(self) -> None:
        """Wait for a running backup, then back up later edits if the database is under MAX_AT_EXIT_BYTES."""
        if self._thread:
            self._thread.join()
        path = self._database.path
        if self._has_new_edits and path.exists() and path.stat().st_size < MAX_AT_EXIT_BYTES:
            self._make_or_warn()

    def _get_backup_times(self) -> dict[Path, datetime]:
        times = {}
        for file in sorted(self.directory.glob("labels-2*.sqlite"), reverse=True):
            with suppress(ValueError):
                times[file] = datetime.strptime(file.name, _FILENAME_FORMAT).replace(tzinfo=UTC)
        return times

    def _make_or_warn(self) -> None:
        try:
            self.make()
        except (InputError, OSError) as error:
            logging.getLogger(__name__).warning("The labels were saved, but not backed up: %s", error)


@atexit.register
def _finish_pending_backups() -> None:
    for backups in _pending_backups:
        backups.finish()
