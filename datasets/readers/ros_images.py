"""Decoding of ROS Image and CompressedImage messages. Integer depth is in mm, and float depth in meters."""

import io
import re
import struct
from typing import Any

import numpy as np

from labeltool_datasets.limits import check_image_size
from labeltool_datasets.readers.images import decode_image
from labeltool_datasets.stream import ImageArray

_ENCODINGS = {
    "16UC1": ("u2", 1),
    "mono16": ("u2", 1),
    "z16": ("u2", 1),
    "32FC1": ("f4", 1),
    "8UC1": ("u1", 1),
    "mono8": ("u1", 1),
    "rgb8": ("u1", 3),
    "bgr8": ("u1", 3),
    "rgba8": ("u1", 4),
    "bgra8": ("u1", 4),
}
_JPEG_ENCODING = "mjpg"  # the Orbbec SDK stores JPEG data in an Image
_GRAY_16_BIT_PNG = re.compile(rb"\x89PNG.{20}\x10\x00", re.DOTALL)
_DEPTH_HEADER = struct.Struct("<iff")


def get_encoding(message: Any) -> str:
    """Return the pixel encoding of `message` before any compression, such as 16UC1 or rgb8."""
    if hasattr(message, "encoding"):
        return str(message.encoding)
    encoding = str(message.format).partition(";")[0].strip()
    # The format may name only the codec, or nothing. A PNG's header then gives the bit depth and color type.
    if encoding not in _ENCODINGS and _GRAY_16_BIT_PNG.match(message.data[:26].tobytes()):
        return "mono16"
    return encoding


def can_decode(message: Any) -> bool:
    return not hasattr(message, "encoding") or message.encoding in (*_ENCODINGS, _JPEG_ENCODING)


def decode_message(message: Any) -> ImageArray:
    """Return the image in `message` as (height, width), or as (height, width, 3) in RGB order."""
    if getattr(message, "encoding", _JPEG_ENCODING) != _JPEG_ENCODING:
        return _decode_uncompressed(message)
    data = message.data.tobytes()
    if "compressedDepth" not in getattr(message, "format", ""):
        return decode_image(io.BytesIO(data))
    _, quantization_scale, quantization_offset = _DEPTH_HEADER.unpack_from(data)
    data = data[_DEPTH_HEADER.size :]
    values = _decode_rvl(data) if "rvl" in message.format else decode_image(io.BytesIO(data))
    if get_encoding(message) != "32FC1":
        return values
    # Float depth is stored as quantized inverse depth.
    depth = np.zeros(values.shape, np.float32)
    return np.divide(
        quantization_scale, values - np.float32(quantization_offset), out=depth, where=values > 0
    )


def _decode_uncompressed(message: Any) -> ImageArray:
    check_image_size(message.height, message.width)
    dtype, channels = _ENCODINGS[message.encoding]
    stored_dtype = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    row_bytes = message.width * channels * stored_dtype.itemsize
    step = message.step or row_bytes
    rows = message.data[: message.height * step].reshape(message.height, step)[:, :row_bytes]
    image: ImageArray = np.ascontiguousarray(rows).view(stored_dtype).astype(dtype, copy=False)
    if channels == 1:
        return image
    color = image.reshape(message.height, message.width, channels)[..., :3]
    return color[..., ::-1] if message.encoding.startswith("bgr") else color


def _decode_rvl(data: bytes) -> ImageArray:
    """Decode `data`: the width and height, then Wilson's run-length, variable-length (RVL) code (2017)."""
    width, height = struct.unpack_from("<II", data)
    check_image_size(height, width)
    words = np.frombuffer(data, "<u4", (len(data) - 8) // 4, offset=8).astype(np.int64)
    nibbles = (words[:, None] >> np.arange(28, -4, -4) & 15).ravel()
    # Each nibble holds three bits of a number, least significant first, and a continuation bit.
    is_first_nibble = np.concatenate([[True], nibbles[:-1] < 8])
    starts = np.flatnonzero(is_first_nibble)
    digit_indices = np.arange(len(nibbles)) - starts[np.cumsum(is_first_nibble) - 1]
    numbers = np.add.reduceat((nibbles & 7) << 3 * digit_indices, starts)
    # Each run is a count of zeros, a count of readings, then each reading's zigzag-encoded difference.
    valid, is_difference = np.zeros(width * height, bool), np.zeros(len(numbers), bool)
    pixel_index = offset = 0
    while pixel_index < len(valid):
        pixel_index, count = pixel_index + int(numbers[offset]), int(numbers[offset + 1])
        valid[pixel_index : pixel_index + count] = is_difference[offset + 2 : offset + 2 + count] = True
        pixel_index, offset = pixel_index + count, offset + 2 + count
    differences = numbers[is_difference]
    image = np.zeros(len(valid), np.uint16)
    image[valid] = np.cumsum(differences >> 1 ^ -(differences & 1))
    return image.reshape(height, width)
