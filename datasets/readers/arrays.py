"""One view as a single array of shape (frames, height, width): .npy, a TIFF stack or zarr."""

import logging
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_CHUNK_BYTES, check_chunk_size, check_image_size
from labeltool_datasets.readers.images import make_file_stream
from labeltool_datasets.stream import ImageArray, Stream


def open_streams(path: Path) -> list[Stream]:
    suffix = path.suffix.lower()
    if any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup")):
        return [_build_chunked_stream(path, _open_zarr(path))]
    if path.is_dir():
        return []
    if suffix == ".npy":
        # Map the file for each frame: a persistent mapping counts every page read as resident memory.
        return [
            _build_stream(path, _open_memmap(path).shape, lambda index: np.array(_open_memmap(path)[index]))
        ]
    if suffix in (".tif", ".tiff"):
        return [_build_chunked_stream(path, _open_tiff(path))]
    return [make_file_stream(path.stem, path.parent, [path.name])] if suffix == ".png" else []


def _open_memmap(path: Path) -> Any:
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _open_tiff(path: Path) -> Any:
    import tifffile
    import zarr

    def raise_on_error(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise ValueError(f"it is truncated or corrupt ({record.getMessage()})")
        return False

    # tifffile only logs missing pages, and returns the pages before them.
    tifffile.logger().addFilter(raise_on_error)
    try:
        return zarr.open(tifffile.imread(path, aszarr=True, level=0), mode="r")
    finally:
        tifffile.logger().removeFilter(raise_on_error)


def _open_zarr(path: Path) -> Any:
    import zarr

    array: Any = zarr.open(path, mode="r")
    if isinstance(array, zarr.Group):
        arrays = {name: member for name, member in sorted(array.arrays()) if member.ndim == 3}
        if (array := arrays.get("depth")) is None:
            raise InputError(
                f"{path} is a zarr group. Pass each camera's array in it: {', '.join(arrays) or 'none'}."
            )
    return array


def _build_chunked_stream(path: Path, array: Any) -> Stream:
    """Return a stream of the chunked `array`. Each thread caches the frames of its last decoded chunk."""
    check_chunk_size(math.prod(array.chunks) * array.dtype.itemsize, "each of its chunks")
    frame_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    cache = threading.local()
    cached_frame_count = int(np.clip(MAX_CHUNK_BYTES // 8 // max(frame_bytes, 1), 1, array.chunks[0]))

    def read(index: Any) -> ImageArray:
        if index is ...:
            return np.asarray(array[...])
        start = index - index % cached_frame_count
        if getattr(cache, "start", None) != start:
            cache.frames, cache.start = array[start : start + cached_frame_count], start
        return np.asarray(cache.frames[index - start])

    return _build_stream(path, array.shape, read)


def _build_stream(path: Path, full_shape: tuple[int, ...], read_index: Callable[[Any], ImageArray]) -> Stream:
    """Return a stream of an array of `full_shape`, which `read_index` indexes along its first axis."""
    shape = full_shape[:-1] if full_shape[-1:] == (1,) else full_shape
    if len(shape) not in (2, 3) or min(shape[-2:]) <= 4:
        raise InputError(f"{path} has shape {full_shape}. Save depth as (frames, height, width).")

    def read(item: int) -> ImageArray:
        check_image_size(*shape[-2:])
        return read_index(item if len(shape) == 3 else ...)

    return Stream(path.stem, path, range(shape[0] if len(shape) == 3 else 1), read)
