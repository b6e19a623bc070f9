"""Recognition of a depth camera's color camera among the separate cameras of a calibration."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labeltool_datasets.calibration.camera_parameters import CameraParameters

_COLOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb)(?![a-z])")
_SENSOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb|depth|ir|infrared)(?![a-z])|[\W_]")


def is_color_camera_of(color: CameraParameters, depth: CameraParameters) -> bool:
    """Return whether the names differ only in the sensor, as cam0_color and cam0 or a_rgb and a_ir."""
    color_names = [name for name in map(str.lower, color.names) if _COLOR_WORD.search(name)]
    depth_names = [name for name in map(str.lower, depth.names) if name]
    return not any(map(_COLOR_WORD.search, depth_names)) and any(
        _SENSOR_WORD.sub("", first) == _SENSOR_WORD.sub("", second)
        for first in color_names
        for second in depth_names
    )


def attach_color_camera(depth: CameraParameters, color: CameraParameters) -> CameraParameters:
    """Return `depth` with `color` as its color camera, unless it has one. Both poses are world-to-camera."""
    pose = None
    if depth.pose is not None and color.pose is not None and not np.array_equal(depth.pose, color.pose):
        # Equal poses are placeholders for extrinsics that have not been calibrated.
        pose = color.pose @ np.linalg.pinv(depth.pose)
    return replace(depth, color=depth.color or replace(color, pose=pose))


def pair_color_cameras(entries: Sequence[CameraParameters]) -> list[CameraParameters]:
    """Return the `entries` that are no other entry's color camera, each with its own attached."""
    paired = []
    for entry in entries:
        if not any(is_color_camera_of(entry, other) for other in entries):
            colors = [other for other in entries if is_color_camera_of(other, entry)]
            paired.append(attach_color_camera(entry, colors[0]) if len(colors) == 1 else entry)
    return paired
