"""Kalibr's camchain YAML. Each camera's pose is relative to the previous camera, in meters."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    normalize_key,
    parse_distortion_model,
    parse_image_size,
    parse_pose_in_meters,
)
from labeltool_datasets.structured_files import parse_float_array


def read(document: dict[str, Any]) -> list[CameraParameters]:
    entries: list[CameraParameters] = []
    pose = np.eye(4)
    for name in takewhile(document.__contains__, (f"cam{index}" for index in count())):
        camera = document[name]
        if "camera_model" not in camera:
            return []
        if normalize_key(camera["camera_model"]) != "pinhole":
            raise ValueError(
                f"the {camera['camera_model']} camera model is not supported; "
                "calibrate with pinhole-radtan or pinhole-equi"
            )
        model = parse_distortion_model(camera["distortion_model"])
        if entries:
            pose = parse_pose_in_meters(camera["T_cn_cnm1"]) @ pose
        fx, fy, cx, cy = parse_float_array(camera["intrinsics"], 4)
        size = parse_image_size(*camera["resolution"])
        distortion = parse_float_array(camera["distortion_coeffs"])
        names = (name, camera.get("rostopic", name))
        entries.append(
            CameraParameters({size: (fx, fy, cx, cy)}, distortion, pose, names=names, distortion_model=model)
        )
    return entries
