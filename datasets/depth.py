"""Conversion of a stream's depth images to 16-bit counts with a single scale."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from labeltool_datasets.calibration.camera_parameters import ImageSize
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_FRAMES, check_image_size
from labeltool_datasets.source import RawDepth
from labeltool_datasets.stream import ImageArray, Stream

# Quantization step for floating-point depth, which gives 16-bit counts a range of 16 m.
FLOAT_STEP_MM = 0.25

_PLAUSIBLE_DEPTH_RANGE_MM = (20.0, 20_000.0)
# TUM's sensors measure from 400 mm. Much nearer depth means the same layout with another unit.
_MIN_CONVENTIONAL_DEPTH_MM = 150.0
_MAX_SAMPLE_ATTEMPTS = 24
_SAMPLE_IMAGE_COUNT = 3


@dataclass(frozen=True)
class DepthReader:
    """A stream with a known image size and depth unit."""

    stream: Stream
    size: ImageSize
    mm_per_value: float
    mm_per_count: float
    unit_origin: str
    """The source of `mm_per_value`, for messages."""

    def read(self, item: int) -> RawDepth:
        """Return image `item` as (height, width) counts; raise an exception if it is not valid depth."""
        image = _read_depth_image(self.stream, item)
        if image.shape[::-1] != self.size:
            width, height = self.size
            raise ValueError(f"it is {image.shape[1]}x{image.shape[0]}, but the others are {width}x{height}")
        if image.dtype == np.uint16 and self.mm_per_value == self.mm_per_count:
            return image
        with np.errstate(over="ignore"):
            counts = np.rint(image.astype(np.float32) * (self.mm_per_value / self.mm_per_count))
        return np.where((counts > 0) & (counts <= 65535), counts, 0).astype(np.uint16)


def sample_depth_images(stream: Stream) -> list[ImageArray]:
    """Return a few valid depth images from across `stream`; raise InputError if none is found."""
    images: list[ImageArray] = []
    first_error = f"{stream.path} is empty"
    item_count = len(stream.item_numbers)
    items = np.unique(np.linspace(0, item_count - 1, min(_MAX_SAMPLE_ATTEMPTS, item_count)).round())
    for item in items.astype(int).tolist():
        try:
            images.append(_read_depth_image(stream, item))
        except Exception as error:  # decoders have no more specific common exception type
            if item == 0:
                first_error = f"{stream.describe_item(item)}: {error}"
        if len(images) == _SAMPLE_IMAGE_COUNT:
            break
    if not images:
        raise InputError(
            f"{stream.path} holds no usable depth. {first_error}. "
            "Import the sensor's raw depth, saved as 16-bit or floating-point images with one channel."
        )
    return images


def contains_depth(stream: Stream) -> bool:
    """Return whether a sample of `stream` contains a valid depth image."""
    with suppress(InputError):
        return bool(sample_depth_images(stream))
    return False


def open_depth(
    stream: Stream, depth_scale: float | None, calibration_scale: float | None = None
) -> DepthReader:
    """Determine the image size and unit of `stream`.

    The unit is the first that is set of `depth_scale`, the stream's own, `calibration_scale` and the format's
    default, each in mm per stored value.
    """
    if len(stream.item_numbers) > MAX_FRAMES:
        raise InputError(f"{stream.path} has over {MAX_FRAMES:,} frames. Split it into several recordings.")
    images = sample_depth_images(stream)
    (height, width), _ = Counter(image.shape for image in images).most_common(1)[0]
    is_float = images[0].dtype.kind == "f"
    scale_by_origin = {
        "from --depth-scale": depth_scale,
        "from the format": stream.depth_scale,
        "from the calibration": calibration_scale,
        "the format's default": stream.default_depth_scale,
        "the default for integers": None if is_float else 1.0,
    }
    unit_origin, mm_per_value = next((item for item in scale_by_origin.items() if item[1]), ("", None))
    if mm_per_value is None:
        raise InputError(
            f"{stream.path} holds floating-point depth, whose unit is not stated. "
            "Pass --depth-scale 1000 if it is in meters, or --depth-scale 1 if in millimeters."
        )
    values = np.concatenate([image[np.isfinite(image) & (image > 0)] for image in images]).astype(float)
    if len(values):
        near, far = np.percentile(values, [0.5, 99.5]) * mm_per_value
        if far < _PLAUSIBLE_DEPTH_RANGE_MM[0] or near > _PLAUSIBLE_DEPTH_RANGE_MM[1]:
            raise InputError(
                f"{stream.path}: at {mm_per_value:g} mm per unit, the scene lies {near:.3g} to "
                f"{far:.3g} mm from the camera. Pass --depth-scale with the millimeters per stored value."
            )
        is_stated = depth_scale or stream.depth_scale or calibration_scale
        if not is_stated and mm_per_value < 1 and near < _MIN_CONVENTIONAL_DEPTH_MM:
            raise InputError(
                f"{stream.path} does not state its depth unit. At this layout's usual {mm_per_value:g} mm, "
                f"the scene starts only {near:.0f} mm from the camera. Pass --depth-scale 1 if the images "
                f"are in millimeters, or --depth-scale {mm_per_value:g} to confirm."
            )
    preserve_counts = not is_float and (images[0].dtype.itemsize == 2 or mm_per_value >= FLOAT_STEP_MM)
    return DepthReader(
        stream, (width, height), mm_per_value, mm_per_value if preserve_counts else FLOAT_STEP_MM, unit_origin
    )


def _read_depth_image(stream: Stream, item: int) -> ImageArray:
    """Return image `item` of `stream` as (height, width); raise an exception if it cannot be depth."""
    image = stream.read(item)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.dtype.itemsize == 1:
        raise ValueError(
            f"it is an 8-bit{' color' if image.ndim == 3 else ''} image, and depth needs 16 bits"
        )
    if image.ndim != 2 or image.dtype.kind not in "uif":
        raise ValueError(f"it is a {image.dtype} array of shape {image.shape}, not one depth image")
    check_image_size(*image.shape)
    return image
