"""Memory-mapped .npy files that hold no file descriptor, so that hundreds can be open at once."""

import math
import mmap
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def map_array(path: Path, copy_on_write: bool = False) -> NDArray[Any]:
    """Memory-map the .npy file at `path`, read-only or `copy_on_write`. It stays valid after deletion."""
    array = np.load(path, mmap_mode="c" if copy_on_write else "r", allow_pickle=False)
    if sys.platform == "win32":  # `trackfd` requires Python 3.15 there, and handles are not scarce
        return np.asarray(array)
    # numpy's mapping keeps a duplicate descriptor open, so only the parsed header is used from it.
    access = mmap.ACCESS_COPY if copy_on_write else mmap.ACCESS_READ
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), array.offset + array.nbytes, access=access, trackfd=False)
    flat = np.frombuffer(memoryview(mapping), array.dtype, math.prod(array.shape), array.offset)
    return flat.reshape(array.shape, order="F" if np.isfortran(array) else "C")


def release_pages(array: NDArray[Any]) -> None:
    """Drop the resident pages of the memory-mapped `array`. They are read again on the next access."""
    if sys.platform == "win32":  # Windows trims the working set itself
        return
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    # A writable memoryview is a copy-on-write mapping, whose changes MADV_DONTNEED would discard.
    if isinstance(owner, memoryview) and owner.readonly:
        owner = owner.obj
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)
