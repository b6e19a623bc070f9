"""Azure Kinect's calibration.json. The image size determines a camera's mode, and so its intrinsics."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    ImageSize,
    Intrinsics,
    make_pose,
)
from labeltool_datasets.structured_files import parse_float_array

type _Modes = Mapping[ImageSize, tuple[float, float, float, float]]
"""By image size: the width and height of the full binned sensor, and the left and top offsets of the crop."""

_DEPTH_MODES: _Modes = {
    (640, 576): (1024, 1024, 192, 180),
    (320, 288): (512, 512, 96, 90),
    (1024, 1024): (1024, 1024, 0, 0),
    (512, 512): (512, 512, 0, 0),
}
_COLOR_SIZES = ((1280, 720), (1920, 1080), (2560, 1440), (2048, 1536), (3840, 2160), (4096, 3072))


def read(document: dict[str, Any]) -> list[CameraParameters]:
    cameras = document.get("CalibrationInformation", {}).get("Cameras", [])
    color = None
    with suppress(LookupError, ValueError):  # The depth does not need the color camera.
        (color,) = (_parse_color_camera(each) for each in cameras if each["Purpose"].endswith("PhotoVideo"))
    return [
        replace(_parse_camera(camera, _DEPTH_MODES), color=color)
        for camera in cameras
        if camera["Purpose"].endswith("Depth")
    ]


def _parse_color_camera(camera: dict[str, Any]) -> CameraParameters:
    # Each mode has the full width and is centered. The calibrated area is 4:3, or 16:9 in early devices.
    aspect = float(camera["SensorHeight"]) / float(camera["SensorWidth"] or "nan")
    modes = {
        (width, height): (width, width * aspect, 0, (width * aspect - height) / 2)
        for width, height in _COLOR_SIZES
    }
    pose = make_pose(
        camera["Rt"]["Rotation"], (1000 * parse_float_array(camera["Rt"]["Translation"])).tolist()
    )
    return replace(_parse_camera(camera, modes), pose=pose)


def _parse_camera(camera: dict[str, Any], modes: _Modes) -> CameraParameters:
    model_parameters = parse_float_array(camera["Intrinsics"]["ModelParameters"])
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = model_parameters[:14]
    # Rational6KT differs from OpenCV's model by about 0.1 px, far below the sensor's noise.
    intrinsics: dict[ImageSize | None, Intrinsics] = {
        size: (fx * width, fy * height, cx * width - left - 0.5, cy * height - top - 0.5)
        for size, (width, height, left, top) in modes.items()
    }
    return CameraParameters(intrinsics, [k1, k2, p1, p2, k3, k4, k5, k6])
