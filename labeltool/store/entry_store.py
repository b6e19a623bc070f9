"""A directory of named entries of arrays and metadata, each of which is replaced atomically."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from labeltool import progress
from labeltool.store.array_store import Entry, EntryBuilder, load_entry
from labeltool.store.atomic_io import (
    create_staging_directory,
    lock_project,
    require_inside_project,
    retry_on_permission_error,
    sync_file,
)
from labeltool_datasets.errors import InputError

_NAME_PATTERN = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
VERSION_PATTERN = re.compile(r"[0-9a-f]{12}-[0-9a-f]{8}")
"""The name of the version's directory, and the checksum of its index."""


class EntryStore:
    """Entries have names like "poses/<track.key>". A missing or corrupt entry reads as None.

    Each version is built in its own directory and the file "current" names the current one, so a reader never
    sees a partial update, and no mapped file is renamed or replaced, which Windows forbids.
    """

    def __init__(self, root: Path, directory_name: str, is_durable: bool = False) -> None:
        """With `is_durable`, an entry is on disk before it replaces the previous one."""
        self._root, self._is_durable = root, is_durable
        self.directory = root / directory_name
        self._warned_names: set[str] = set()

    def write(
        self, name: str, arrays: Mapping[str, ArrayLike], meta: Mapping[str, Any] | None = None
    ) -> None:
        with self.build(name) as entry:
            entry.meta.update(meta or {})
            for key, array in arrays.items():
                entry.write_array(key, array)

    def append(
        self, series: str, arrays: Mapping[str, ArrayLike], meta: Mapping[str, Any], after: int = 0
    ) -> int:
        """Write the entry "<series>/<index>" with the next unused index above `after`; return the index."""
        with lock_project(self._root, "numbers"):
            index = max([after, *self.list_series_indices(series)]) + 1
            self.write(f"{series}/{index}", arrays, meta)
        return index

    @contextmanager
    def build(self, name: str) -> Iterator[EntryBuilder]:
        """Yield a builder for the entry `name`, which is published only if the block succeeds."""
        directory = require_inside_project(self._root, self._get_directory(name))
        with create_staging_directory(self._root) as staging_directory:
            version_directory = directory / f"@{staging_directory.name}"
            try:
                with lock_project(self._root):
                    self._delete_stale_versions(name)
                    version_directory.mkdir(parents=True)
                builder = EntryBuilder(version_directory)
                yield builder
                (staging_directory / "current").write_text(
                    f"{staging_directory.name}-{builder.write_index()}", encoding="ascii"
                )
                if self._is_durable:
                    for path in (*version_directory.iterdir(), staging_directory / "current"):
                        sync_file(path)
                with lock_project(self._root):
                    retry_on_permission_error(
                        lambda: (staging_directory / "current").replace(directory / "current")
                    )
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
                with lock_project(self._root):
                    self._delete_stale_versions(name)

    def read(
        self,
        name: str,
        array_names: Collection[str] | None = None,
        *,
        verify_checksums: bool = False,
        copy_on_write: bool = False,
    ) -> Entry | None:
        """Return the entry `name` with the arrays in `array_names` (default: all), or None.

        `verify_checksums` also checksums large arrays whose modification time is unchanged. With
        `copy_on_write` the arrays are writable, and writes affect only this process.
        """
        version = self.get_version(name)
        while version is not None:
            version_id, _, checksum = version.partition("-")
            try:
                directory = require_inside_project(self._root, self._get_directory(name) / f"@{version_id}")
                arrays, meta = load_entry(directory, checksum, array_names, verify_checksums, copy_on_write)
                return Entry(arrays, meta, version)
            except FileNotFoundError, EOFError, ValueError, LookupError, TypeError, AttributeError:
                # Either the entry is corrupt, or a newer version replaced it during the read.
                latest_version = self.get_version(name)
                if latest_version == version:
                    break
                version = latest_version
        self._warn_if_model_corrupt(name)
        return None

    def get_version(self, name: str) -> str | None:
        """Return a string that changes whenever the entry `name` does, or None if it does not exist."""
        try:
            version = retry_on_permission_error((self._get_directory(name) / "current").read_bytes).decode(
                "ascii"
            )
        except FileNotFoundError, NotADirectoryError, UnicodeDecodeError:
            return None
        return version if VERSION_PATTERN.fullmatch(version) else None

    def list_names(self, prefix: str = "") -> list[str]:
        """Return the sorted names of the entries that start with `prefix`."""
        names = []
        # Unlike `rglob`, `os.walk` skips a directory that another process removes concurrently.
        for directory, subdirectories, files in os.walk(self.directory / prefix.rpartition("/")[0]):
            subdirectories[:] = [name for name in subdirectories if not name.startswith("@")]
            if "current" in files:
                names.append(Path(directory).relative_to(self.directory).as_posix())
        return sorted(name for name in names if name.startswith(prefix) and _NAME_PATTERN.fullmatch(name))

    def list_series_indices(self, series: str) -> list[int]:
        """Return the indices of the existing entries of `series`, in ascending order."""
        suffixes = (name.removeprefix(f"{series}/") for name in self.list_names(f"{series}/"))
        return sorted(int(suffix) for suffix in suffixes if re.fullmatch("[1-9][0-9]{0,8}", suffix))

    def remove(self, name: str) -> None:
        with lock_project(self._root):
            current_file = require_inside_project(self._root, self._get_directory(name)) / "current"
            retry_on_permission_error(lambda: current_file.unlink(missing_ok=True))
            self._delete_stale_versions(name)

    def copy_to(self, root: Path) -> EntryStore:
        """Return a writable copy of this store in `root`, without symbolic links."""
        other = EntryStore(root, self.directory.name)
        for directory, _, filenames in self.directory.walk():
            (destination := other.directory / directory.relative_to(self.directory)).mkdir()
            for name in filenames:
                if (directory / name).is_file(follow_symlinks=False):
                    shutil.copyfile(directory / name, destination / name)
        return other

    def _warn_if_model_corrupt(self, name: str) -> None:
        # Other entries are recomputed identically, but a lost model changes the results.
        if name.startswith("networks/") and name not in self._warned_names and name in self.list_names(name):
            self._warned_names.add(name)
            progress.show_warning(
                f"{self._get_directory(name)} is damaged or of an unsupported version, and cannot be used."
            )

    def _delete_stale_versions(self, name: str) -> None:
        """Delete the versions that are neither current nor being built. The caller holds the lock."""
        directory, current = self._get_directory(name), (self.get_version(name) or "").partition("-")[0]
        for version_directory in directory.glob("@*"):
            if (
                version_directory.name[1:] != current
                and not (self._root / "scratch" / version_directory.name[1:]).exists()
            ):
                # Windows refuses while a reader maps a file; the next update deletes it.
                shutil.rmtree(version_directory, ignore_errors=True)
        with suppress(OSError):
            os.removedirs(directory)

    def _get_directory(self, name: str) -> Path:
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{self._root} cannot hold an entry named {name!r}. "
                "If a directory in recordings/ was renamed, restore its name."
            )
        return self.directory / name
