"""Depth storage of one view: a sharded zarr array, written by zarr and read directly from its files.

Reading directly is several times faster than zarr's asynchronous pipeline, and reports a missing file where
zarr would return zeros. The layout is that of zarr's `sharding_indexed` codec; a test compares the two.
"""

from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.errors import InputError
from labeltool_datasets.source import RawDepth, ViewSource

_CHECKSUM_BYTES = 4


def get_array_path(recording: Path, view: int) -> Path:
    return recording / f"depth-{view}.zarr"


def create_array(path: Path, frame_count: int, view: ViewSource, block_size: int) -> Any:
    """Create an empty zarr array for `view` at `path`, with `block_size` frames per file."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    size = (view.camera.height, view.camera.width)
    return zarr.create_array(
        path,
        shape=(frame_count, *size),
        dtype="<u2",
        # One frame per chunk, so that the editor decodes no more than it shows.
        chunks=(1, *size),
        shards=(block_size, *size),
        compressors=(BloscCodec(cname="zstd", clevel=3, shuffle="shuffle"), Crc32cCodec()),
        dimension_names=("frame", "y", "x"),
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes={"millimetres_per_count": float(view.depth_scale)},
        # Otherwise zarr compares every pixel with the fill value, which costs as much as compressing it.
        config={"write_empty_chunks": True},
    )


def read_frames(path: Path, block_size: int, frames: NDArray[np.int64], out: RawDepth) -> None:
    """Decode each of `frames` (n,) into its row of `out` (n, H, W), skipping negative indices."""
    from numcodecs import blosc

    index_bytes = 16 * block_size + _CHECKSUM_BYTES
    for shard_index in np.unique(frames[frames >= 0] // block_size):
        shard = path / f"c.{shard_index}.0.0"
        try:
            with shard.open("rb") as file:
                size = file.seek(0, 2)
                file.seek(max(size - index_bytes, 0))
                index = np.frombuffer(_verify_checksum(file.read()), "<u8").reshape(block_size, 2).tolist()
                for row in np.flatnonzero(frames // block_size == shard_index):
                    offset, length = index[frames[row] % block_size]
                    file.seek(min(offset, size))
                    chunk = _verify_checksum(file.read(min(length, size)))
                    # blosc trusts the sizes in its header, and would read past the end of the chunk.
                    if np.frombuffer(chunk, "<u4", 4)[1::2].tolist() != [out[row].nbytes, len(chunk)]:
                        raise ValueError("wrong size")
                    blosc.decompress(chunk, out[row])
        except (FileNotFoundError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{shard} is missing or damaged. Copy it from another copy of the project, "
                "or move its recording's directory away and import the recording again under the same name."
            ) from error


def _verify_checksum(stored: bytes) -> bytes:
    data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if not data or google_crc32c.value(data) != int.from_bytes(checksum, "little"):
        raise ValueError("wrong checksum")
    return data
