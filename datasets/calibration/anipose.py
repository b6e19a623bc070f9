"""Anipose's calibration.toml: one table per camera, with world-to-camera poses in the board's unit.

labeltool adds two keys that Anipose ignores: a camera's `color`, and the `unit` in `metadata`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    ColorCalibration,
    make_pose,
    parse_boolean,
    parse_depth_scale,
    parse_image_size,
    parse_intrinsics,
)
from labeltool_datasets.camera import Camera
from labeltool_datasets.structured_files import parse_float_array
from labeltool_datasets.units import get_mm_per_unit


def read(document: dict[str, Any]) -> list[CameraParameters]:
    return [
        _parse_camera(key, table, document.get("metadata", {}).get("unit"))
        for key, table in document.items()
        if isinstance(table, dict) and key != "metadata" and table.keys() & {"matrix", "distortions"}
    ]


def format_calibration(cameras: Sequence[Camera], colors: Sequence[Camera | str | None]) -> str:
    """Return the TOML for `cameras`. `colors` has each one's color camera, "aligned", "unaligned" or None."""
    import tomli_w

    document: dict[str, Any] = {}
    for index, (camera, color) in enumerate(zip(cameras, colors, strict=True)):
        table = document[f"cam_{index}"] = {"name": camera.name, **_format_camera(camera)}
        if color:
            table["color"] = color if isinstance(color, str) else _format_camera(color)
    return tomli_w.dumps(document | {"metadata": {"unit": "mm"}})


def _format_camera(camera: Camera) -> dict[str, Any]:
    from scipy.spatial.transform import Rotation

    is_fisheye, rotation = camera.distortion_model == "fisheye", Rotation.from_matrix(camera.rotation)
    coefficient_count = 4 if is_fisheye else 8 if camera.distortion[5:].any() else 5
    # A Rodrigues vector cannot hold the scale errors of MV-hands' matrices.
    is_orthonormal = np.allclose(rotation.as_matrix(), camera.rotation, atol=1e-5)
    return {
        "size": camera.size,
        "matrix": [[camera.fx, 0.0, camera.cx], [0.0, camera.fy, camera.cy], [0.0, 0.0, 1.0]],
        "distortions": camera.distortion[:coefficient_count].tolist(),
        "rotation": (rotation.as_rotvec() if is_orthonormal else camera.rotation).tolist(),
        "translation": camera.translation.tolist(),
    } | ({"fisheye": True} if is_fisheye else {})


def _parse_camera(key: str, table: dict[str, Any], unit: str | None) -> CameraParameters:
    pose = make_pose(table["rotation"], table["translation"])
    pose[:3, 3] *= get_mm_per_unit(unit, "The unit in the calibration's metadata")
    return CameraParameters(
        {parse_image_size(*table["size"]) if table.get("size") else None: parse_intrinsics(table["matrix"])},
        parse_float_array(table["distortions"]),
        pose,
        is_in_mm=unit is not None,
        names=(str(table.get("name", key)),),
        distortion_model="fisheye" if parse_boolean(table.get("fisheye")) else "rational",
        depth_scale=parse_depth_scale(table),
        color=_parse_color(key, table.get("color"), unit),
    )


def _parse_color(key: str, value: Any, unit: str | None) -> ColorCalibration:
    if isinstance(value, dict):
        return _parse_camera(f"{key}.color", {"distortions": [], **value}, unit)
    if value not in (None, "aligned", "unaligned"):
        raise ValueError(f'the color of {key} is {value!r}; give "aligned", "unaligned" or a table')
    return value
