"""One version of an entry: a directory of .npy files and an index with their sizes and checksums.

Small arrays are checksummed on every read. Large arrays get a modification time that the index records (as
"seal"), and are checksummed only if it has changed, that is, after a write or a copy.
"""

import errno
import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from labeltool.store.atomic_io import sync_file
from labeltool.store.memmap import map_array

CHECKSUM_LIMIT_BYTES = 1 << 20
"""Larger arrays are checksummed only if their modification time has changed."""
INDEX_FILENAME = "entry.json"


@dataclass(frozen=True)
class Entry:
    arrays: Mapping[str, NDArray[Any]]
    """Read-only and memory-mapped."""
    meta: dict[str, Any]
    version: str

    def has_shapes(self, **shapes: tuple[int, ...]) -> bool:
        """Return whether each array named in `shapes` exists, is numeric and has the given shape.

        Checksums do not validate an untrusted project, and compiled kernels do no bounds checking.
        """
        actual_shapes = {key: array.shape for key, array in self.arrays.items() if array.dtype.kind in "fiu"}
        return shapes.items() <= actual_shapes.items()


class EntryBuilder:
    """Writer for a new entry, whose arrays may be larger than memory."""

    def __init__(self, directory: Path) -> None:
        self.meta: dict[str, Any] = {}
        self._directory = directory
        self._files: dict[str, Path] = {}

    def allocate_array(
        self, key: str, shape: int | tuple[int, ...], dtype: DTypeLike, used: NDArray[np.bool_] | None = None
    ) -> NDArray[Any]:
        """Return a writable, zero-filled array that is memory-mapped to the entry's file for `key`.

        `used` masks the rows that may be written. Other rows take no space if sparse files are supported.
        """
        path = self._get_array_path(key)
        dimensions = tuple(np.atleast_1d(shape).astype(int).tolist())
        array: NDArray[Any] = np.lib.format.open_memmap(path, "w+", dtype, dimensions)
        if hasattr(os, "posix_fallocate"):
            # Writing to a mapped file on a full disk kills the process, so allocate the blocks now.
            with path.open("r+b") as file:
                size = path.stat().st_size
                spans = [[0, size]]
                if used is not None:
                    edges = np.flatnonzero(np.diff(used, prepend=False, append=False))
                    spans = (size - array.nbytes + edges * array.strides[0]).reshape(-1, 2).tolist()
                for start, stop in spans:
                    try:
                        os.posix_fallocate(file.fileno(), start, stop - start)
                    except OSError as error:
                        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                            raise
                        # musl and ZFS lack it. Writing zeros after the header allocates the blocks too.
                        file.seek(max(start, size - array.nbytes))
                        while (remaining_bytes := stop - file.tell()) > 0:
                            file.write(bytes(min(remaining_bytes, 1 << 20)))
        return array

    def write_array(self, key: str, array: ArrayLike) -> None:
        # Given a real file object, numpy would report a full disk without the errno.
        with self._get_array_path(key).open("wb") as file:
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)

    def write_index(self) -> str:
        """Write the index and return its checksum, which `load_entry` requires."""
        # In the past, so that any write changes it, and even, because FAT has 2 s resolution.
        verified_mtime = int(time.time()) // 2 * 2 - 2
        arrays = {}
        for key, path in self._files.items():
            size = path.stat().st_size
            arrays[key] = (size, _compute_checksum(path))
            if size > CHECKSUM_LIMIT_BYTES:
                sync_file(path)
                _set_mtime(path, verified_mtime)
        index = {"arrays": arrays, "seal": verified_mtime, "meta": self.meta}
        (self._directory / INDEX_FILENAME).write_text(json.dumps(index, default=lambda value: value.tolist()))
        return _compute_checksum(self._directory / INDEX_FILENAME)

    def _get_array_path(self, key: str) -> Path:
        return self._files.setdefault(key, self._directory / f"{len(self._files)}.npy")


def load_entry(
    directory: Path,
    checksum: str,
    array_names: Collection[str] | None,
    verify_checksums: bool,
    copy_on_write: bool,
) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return the arrays and metadata in `directory`; raise ValueError or FileNotFoundError if modified."""
    if _compute_checksum(directory / INDEX_FILENAME) != checksum:
        raise ValueError(f"{directory / INDEX_FILENAME} has changed")
    index = json.loads((directory / INDEX_FILENAME).read_bytes())
    arrays = {}
    for file_index, (key, (size, expected_checksum)) in enumerate(index["arrays"].items()):
        if array_names is not None and key not in array_names:
            continue
        path = directory / f"{file_index}.npy"
        file_status = path.lstat()
        is_verified = size > CHECKSUM_LIMIT_BYTES and file_status.st_mtime == index["seal"]
        if file_status.st_size != size or path.is_symlink():
            raise ValueError(f"{path} has changed")
        if verify_checksums or not is_verified:
            is_valid = _compute_checksum(path) == expected_checksum
            if size > CHECKSUM_LIMIT_BYTES and is_valid != is_verified:
                _set_mtime(path, index["seal"] if is_valid else time.time())
            if not is_valid:
                raise ValueError(f"{path} has changed")
        arrays[key] = map_array(path, copy_on_write)
    return arrays, dict(index["meta"])


def _compute_checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            value = google_crc32c.extend(value, chunk)
    return f"{value:08x}"


def _set_mtime(path: Path, mtime: float) -> None:
    # If the time cannot be set, as in a read-only project, every read checksums the file.
    with suppress(OSError):
        os.utime(path, (time.time(), mtime))
