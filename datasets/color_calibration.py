"""Selection of a view's color camera from its calibration file and from its source's own calibration."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from labeltool_datasets.calibration.camera_parameters import CameraParameters, ColorCalibration, ImageSize
from labeltool_datasets.camera import Camera
from labeltool_datasets.color_camera import (
    COLOR_NAME_SUFFIX,
    can_be_aligned,
    make_aligned_color_camera,
)
from labeltool_datasets.errors import InputError
from labeltool_datasets.stream import ImageArray, Stream

_SAMPLE_COUNT = 3
_MAX_ALIGNED_ERROR_PIXELS = 0.05
_NEAR_DEPTH_MM = 200.0


class ColorChoice(NamedTuple):
    """The values of `ViewSource.color_camera`, `is_color_unaligned` and `color_error`."""

    camera: Camera | None = None
    is_unaligned: bool = False
    error: str | None = None


def find_image_shape(stream: Stream) -> tuple[int, ...] | None:
    """Return the most common shape among the first readable images of `stream`, or None if there is none."""
    shapes: Counter[tuple[int, ...]] = Counter()
    for item in range(len(stream.item_numbers)):
        with suppress(Exception):  # Reading the frame reports an invalid image.
            shapes[stream.read(item).shape] += 1
        if shapes.total() == _SAMPLE_COUNT or 2 in shapes.values():
            break
    return next((shape for shape, _ in shapes.most_common() if len(shape) > 1), None)


def read_image_of_shape(stream: Stream, shape: tuple[int, ...], item: int) -> ImageArray:
    """Return image `item` of `stream`; raise ValueError unless it has the height and width in `shape`."""
    image = stream.read(item)
    if image.shape[:2] != shape[:2]:
        size = "x".join(map(str, image.shape[1::-1]))
        raise ValueError(f"it is {size} pixels, and the other images are {shape[1]}x{shape[0]}")
    return image


def choose_color_camera(
    stream: Stream, camera: Camera, shape: tuple[int, ...], file_calibration: ColorCalibration
) -> ColorChoice:
    """Return the first usable one of `file_calibration` and the color calibration that `stream` stores.

    `camera` is the view's depth camera, and `shape` that of its color images.
    """
    assert stream.color_stream is not None
    size = shape[1], shape[0]
    errors: list[str] = []
    if (
        isinstance(file_calibration, CameraParameters)
        and None in file_calibration.intrinsics
        and len(shape) == 2
    ):
        file_calibration = None  # Nothing shows that it belongs to these images, which are probably infrared.
    for calibration in (
        file_calibration,
        "aligned" if stream.is_color_aligned else stream.color_stream.calibration,
    ):
        if calibration == "unaligned":
            return ColorChoice(is_unaligned=True)
        try:
            if isinstance(calibration, CameraParameters):
                color_camera = _make_color_camera(calibration, camera.name, size)
                if calibration is file_calibration or not _is_stored_depth_camera(
                    color_camera, stream, camera
                ):
                    return ColorChoice(color_camera, error=next(iter(errors), None))
            if calibration:
                return ColorChoice(_make_aligned_camera(camera, size), error=next(iter(errors), None))
        except InputError as error:
            errors.append(str(error))
    if stream.color_stream.calibration_error:
        errors.append(
            f"Its calibration in {stream.path} is unusable: {stream.color_stream.calibration_error}."
        )
    return ColorChoice(error=next(iter(errors), None))


def _make_color_camera(parameters: CameraParameters, view_name: str, size: ImageSize) -> Camera:
    if parameters.pose is None:
        raise InputError("Its calibration has no pose relative to the depth camera.")
    if not parameters.intrinsics.keys() & {size, None}:
        raise InputError(f"Its calibration is not for images of {size[0]}x{size[1]}.")
    return parameters.make_camera(view_name + COLOR_NAME_SUFFIX, size, "Its calibration")


def _make_aligned_camera(camera: Camera, size: ImageSize) -> Camera:
    if not can_be_aligned(camera, size):
        raise InputError(
            f"Images of {size[0]}x{size[1]} cannot be aligned with depth of {camera.width}x{camera.height}."
        )
    return make_aligned_color_camera(camera, size)


def _is_stored_depth_camera(color_camera: Camera, stream: Stream, camera: Camera) -> bool:
    """Return whether `color_camera` equals the depth camera that `stream` stores, up to rounding.

    The images are then aligned, also if an option has replaced that camera's intrinsics by those of `camera`.
    """
    if stream.calibration is None or color_camera.size != camera.size:
        return False
    try:
        stored = make_aligned_color_camera(stream.calibration.make_camera(camera.name, camera.size, ""))
    except InputError:
        return False
    pixels = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 3) for side in camera.size)), axis=-1)
    errors = color_camera.project(stored.unproject(pixels, _NEAR_DEPTH_MM)) - pixels
    return bool((np.abs(errors) < _MAX_ALIGNED_ERROR_PIXELS).all())
