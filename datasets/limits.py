"""Input size limits. Each is well above what real sensors and recordings need."""

from labeltool_datasets.errors import InputError

MAX_IMAGE_SIDE = 4096
MAX_VIEWS = 8
MAX_FRAMES = 10_000_000
MAX_RIG_SEGMENTS = 100
"""Frame ranges with constant extrinsics in one recording."""
MAX_JOINTS = 256
MAX_COORDINATE_MM = 1e6
"""Absolute value of a coordinate."""
MAX_NESTING = 32
"""Nesting depth of a YAML, JSON, TOML or XML file."""
MAX_COLUMNS = 16_384
"""Columns of a table; the same limit as Excel's."""
MAX_CHUNK_BYTES = 512 << 20
"""Size of data that is decompressed in one step, such as an array chunk."""


def check_image_size(height: int, width: int) -> None:
    """Raise InputError if `height` or `width` exceeds MAX_IMAGE_SIDE. Call this before decoding."""
    if max(height, width) > MAX_IMAGE_SIDE:
        raise InputError(f"it is {width}x{height}, over the limit of {MAX_IMAGE_SIDE} pixels a side")


def check_chunk_size(byte_count: float, content_name: str) -> None:
    """Raise a ValueError that names `content_name` if `byte_count` exceeds MAX_CHUNK_BYTES."""
    if byte_count > MAX_CHUNK_BYTES:
        raise ValueError(
            f"{content_name} would take {byte_count / 2**20:,.0f} MB, "
            f"over the limit of {MAX_CHUNK_BYTES >> 20} MB"
        )
