"""ROS camera_info, as YAML or a message: one camera's intrinsics, without a pose."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    ImageSize,
    Intrinsics,
    parse_boolean,
    parse_distortion_model,
    parse_image_size,
    parse_intrinsics,
)
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.structured_files import parse_float_array

_REQUIRED_KEYS = {"camera_matrix", "distortion_coefficients", "image_width", "image_height"}


def read(document: dict[str, Any]) -> list[CameraParameters]:
    if not document.keys() >= _REQUIRED_KEYS or not document.keys() & {"camera_name", "distortion_model"}:
        return []
    size = parse_image_size(document["image_width"], document["image_height"])
    binning = parse_image_size(document.get("binning_x", 0), document.get("binning_y", 0))
    default_model = "fisheye" if parse_boolean(document.get("fisheye_model")) else "plumb_bob"
    return [
        CameraParameters(
            _apply_binning(
                parse_intrinsics(document["camera_matrix"]), size, binning, document.get("roi", {})
            ),
            parse_float_array(document["distortion_coefficients"]),
            names=(document.get("camera_name", ""),),
            distortion_model=parse_distortion_model(document.get("distortion_model", default_model)),
        )
    ]


def parse_camera_info(info: Any, is_rectified: bool = False) -> CameraParameters | None:
    """Return the intrinsics in the CameraInfo message `info`, or None if the camera is uncalibrated."""
    matrix, distortion, projection = (_get_array(info, name) for name in "kdp")
    model = info.distortion_model
    if is_rectified and projection.any():
        matrix, distortion, model = projection.reshape(3, 4)[:, :3], distortion[:0], "none"
    if not matrix.any():
        return None
    size, binning = (info.width, info.height), (info.binning_x, info.binning_y)
    try:
        distortion_model = parse_distortion_model(model)
    except ValueError:
        if distortion.any():
            raise
        distortion_model = "rational"
    return CameraParameters(
        _apply_binning(parse_intrinsics(matrix.tolist()), size, binning, vars(info.roi)),
        distortion,
        distortion_model=distortion_model,
    )


def parse_stereo_pose(info: Any, is_rectified: bool) -> FloatArray:
    """Return the (4, 4) transform in mm from the frame of the CameraInfo `info` to that of its images.

    That frame is the first camera's of a rectified stereo pair, so this is the identity for a single camera.
    """
    rotation, projection, pose = (
        _get_array(info, "r").reshape(3, 3),
        _get_array(info, "p").reshape(3, 4),
        np.eye(4),
    )
    if projection[0, 0] and projection[1, 1]:
        pose[:2, 3] = 1000 * projection[:2, 3] / projection.diagonal()[:2]
    if rotation.any() and not is_rectified:
        pose[:3] = rotation.T @ pose[:3]
    return pose


def _get_array(info: Any, name: str) -> Any:
    """Return the field `name` of `info`. The names are uppercase in ROS 1 and lowercase in ROS 2."""
    return getattr(info, name if hasattr(info, name) else name.upper())


def _apply_binning(
    intrinsics: Intrinsics, size: ImageSize, binning: tuple[int, int], roi: Mapping[str, Any]
) -> dict[ImageSize | None, Intrinsics]:
    """Return `intrinsics` for the calibrated `size`, and for the image after `roi` and `binning`.

    The arithmetic is that of ROS's image_geometry. Zeros mean no binning and the whole image.
    """
    fx, fy, cx, cy = intrinsics
    left, top, width, height = (int(roi.get(key, 0)) for key in ("x_offset", "y_offset", "width", "height"))
    step_x, step_y = (max(step, 1) for step in binning)
    binned_size = (width or size[0]) // step_x, (height or size[1]) // step_y
    return {
        size: intrinsics,
        binned_size: (fx / step_x, fy / step_y, (cx - left) / step_x, (cy - top) / step_y),
    }
