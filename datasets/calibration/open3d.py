"""Open3D's pinhole camera JSON. Its matrices are column-major."""

from typing import Any

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    parse_image_size,
    parse_intrinsics,
)
from labeltool_datasets.structured_files import parse_float_array


def read(document: dict[str, Any]) -> list[CameraParameters]:
    cameras = document.get("parameters", [document])
    return [
        _parse_camera(camera) for camera in cameras if "intrinsic_matrix" in camera.get("intrinsic", camera)
    ]


def _parse_camera(camera: dict[str, Any]) -> CameraParameters:
    intrinsics = camera.get("intrinsic", camera)
    matrix = parse_float_array(intrinsics["intrinsic_matrix"], 9).reshape(3, 3).T.tolist()
    pose = parse_float_array(camera["extrinsic"], 16).reshape(4, 4).T if "extrinsic" in camera else None
    size = parse_image_size(intrinsics["width"], intrinsics["height"])
    return CameraParameters({size: parse_intrinsics(matrix)}, pose=pose, is_in_mm=False)
