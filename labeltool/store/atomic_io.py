"""Atomic file writes and project locks: a crash leaves either the old state or the new state."""

import errno
import json
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from labeltool_datasets.errors import InputError

LOCK_TIMEOUT_SECONDS = 30.0
"""How long a process waits for another process to finish a write."""
FILE_IN_USE_TIMEOUT_SECONDS = 5.0 if sys.platform == "win32" else 0.0
"""How long to retry a PermissionError, which may mean that a virus scanner or the like has the file open."""
_STAGING_NAME_PATTERN = re.compile(r"[0-9a-f]{12}")
READ_ONLY_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)
"""The `OSError.errno` values of a write to a read-only project."""
read_only_views: dict[Path, Path] = {}
"""The project that each temporary view shows. A view refuses locks, and thus writes, which would be lost."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        yield temporary
        sync_file(temporary)
        rename_durably(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def rename_durably(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, replacing an existing file, and sync the parent directory."""
    retry_on_permission_error(lambda: source.replace(target))
    # Windows and some network drives cannot sync a directory.
    with suppress(OSError):
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def retry_on_permission_error[T](operation: Callable[[], T]) -> T:
    """Call `operation`, retrying on PermissionError for up to FILE_IN_USE_TIMEOUT_SECONDS."""
    # Windows raises PermissionError when a read overlaps os.replace.
    deadline = time.monotonic() + FILE_IN_USE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return operation()
        time.sleep(0.01)
    return operation()


def sync_file(path: Path) -> None:
    """Flush the file at `path` to disk."""
    with path.open("r+b") as file:
        _sync_descriptor(file.fileno())


def write_json(path: Path, value: Any) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(retry_on_permission_error(path.read_bytes))


@contextmanager
def lock_project(root: Path, name: str = "lock") -> Iterator[None]:
    """Hold the interprocess lock `name` of the project at `root`. The default lock guards publishing."""
    lock = FileLock(
        require_inside_project(root, _ensure_scratch_directory(root) / name), timeout=LOCK_TIMEOUT_SECONDS
    )
    try:
        lock.acquire(poll_interval=0.005)
    except Timeout as error:
        raise InputError(f"Another program is writing to {root}. Try again when it has finished.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def create_staging_directory(root: Path) -> Iterator[Path]:
    """Yield an empty directory on the file system of the project at `root`, to fill and then rename.

    The owner holds a lock file next to it, so a directory whose lock is free was left by a killed process and
    is deleted here.
    """
    directory = _ensure_scratch_directory(root) / uuid.uuid4().hex[:12]
    lock = FileLock(directory.with_suffix(".lock"))
    with lock_project(root):
        for lock_path in directory.parent.glob("*.lock"):
            # Skip foreign names: "...lock" would resolve to the project directory itself.
            if _STAGING_NAME_PATTERN.fullmatch(lock_path.stem) and not lock_path.is_symlink():
                with suppress(Timeout, PermissionError):
                    _remove_staging_directory(lock_path.with_suffix(""), FileLock(lock_path, timeout=0))
        lock.acquire()
    try:
        directory.mkdir()
        yield directory
    finally:
        lock.release()
        _remove_staging_directory(directory, lock)


def require_inside_project(root: Path, path: Path) -> Path:
    """Return `path`; raise InputError if a symbolic link makes it resolve outside `root`."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        raise InputError(f"{path} links to a path outside the project. Replace the link with a copy.")
    return path


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync leaves the data in the drive's cache. Network drives do not support this call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _ensure_scratch_directory(root: Path) -> Path:
    if root in read_only_views:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(read_only_views[root]))
    directory = require_inside_project(root, root / "scratch")
    directory.mkdir(exist_ok=True)
    return directory


def _remove_staging_directory(directory: Path, lock: FileLock) -> None:
    with lock:
        shutil.rmtree(directory, ignore_errors=True)
    # Windows refuses while another program has the file open; the next cleanup deletes it.
    with suppress(PermissionError):
        directory.with_suffix(".lock").unlink(missing_ok=True)
