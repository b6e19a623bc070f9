"""Calibration files, and the assignment of their cameras to views.

Each format is a module whose `read(document)` returns the cameras, or an empty list for another format.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from labeltool_datasets.calibration import anipose, azure_kinect, kalibr, open3d, opencv, ros
from labeltool_datasets.calibration.camera_parameters import CameraParameters, parse_depth_scale
from labeltool_datasets.calibration.color_pairing import (
    attach_color_camera,
    is_color_camera_of,
    pair_color_cameras,
)
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.skeleton import normalize_name
from labeltool_datasets.structured_files import read_document
from labeltool_datasets.units import get_mm_per_unit

# OpenCV is last because it has no fixed keys, and ROS uses some of its usual ones.
FORMATS = (anipose, azure_kinect, kalibr, open3d, ros, opencv)

# Plausible distances between two depth cameras that observe the same hand.
_BASELINE_RANGE_MM = (15.0, 50_000.0)
_MIN_COLOR_BASELINE_MM = 1.0


def read_calibration(path: Path) -> list[CameraParameters]:
    """Return the cameras in the file `path`, which may have any format in FORMATS."""
    with translate_read_errors(path, "a calibration"):
        document = read_document(path)
        for module in FORMATS:
            if entries := module.read(document):
                depth_scale = parse_depth_scale(document)
                return [replace(entry, depth_scale=entry.depth_scale or depth_scale) for entry in entries]
    raise InputError(
        f"{path} holds no calibration in a known format. Use Anipose, OpenCV, ROS camera_info, Open3D, "
        "Azure Kinect or Kalibr, or pass --intrinsics FX,FY,CX,CY."
    )


def load_view_calibrations(
    paths: Sequence[Path],
    view_aliases: Sequence[Sequence[str]],
    unit: str | None,
    color_topics: Sequence[str | None] = (),
) -> list[CameraParameters]:
    """Return one camera per view from the files `paths`, with translations converted from `unit` to mm.

    `view_aliases` lists the names that identify each view, and `color_topics` its color images' ROS topic.
    """
    origin = ", ".join(map(str, paths))
    entries_by_file = [read_calibration(path) for path in paths]
    entries = [
        replace(entry, names=(*entry.names, path.stem)) if len(file_entries) == 1 else entry
        for path, file_entries in zip(paths, entries_by_file, strict=True)
        for entry in file_entries
    ]
    entries = _join_stereo_poses(entries, origin)
    depth_entries = pair_color_cameras(entries)
    # Depth that is aligned to the color has the color camera's calibration, so a view may select that.
    if len(depth_entries) >= len(view_aliases) and all(
        _has_named_entry(depth_entries, aliases) == _has_named_entry(entries, aliases)
        for aliases in view_aliases
    ):
        entries = depth_entries
    entries = _convert_poses_to_mm(entries, unit, origin)
    matches_by_view = [
        [i for i, entry in enumerate(entries) if _has_common_name(entry.names, aliases)]
        for aliases in view_aliases
    ]
    if all(len(matches) == 1 for matches in matches_by_view) and len(
        {matches[0] for matches in matches_by_view}
    ) == len(view_aliases):
        return [
            _attach_color_topic(entries[matches[0]], entries, topic)
            for matches, topic in zip_longest(matches_by_view, color_topics)
        ]
    # A file with several named cameras must match by name. Otherwise, match by order.
    has_named_rig = any(len(file_entries) > 1 and file_entries[0].names for file_entries in entries_by_file)
    if len(entries) == len(view_aliases) and (not has_named_rig or len(entries) == 1):
        return entries
    names = ", ".join(next(filter(None, entry.names), "unnamed") for entry in entries)
    raise InputError(
        f"{origin} does not match the cameras: it calibrates {len(entries)} ({names}), but the sources are "
        f"{', '.join(aliases[0] for aliases in view_aliases)}. Use a calibration that has each of them, "
        "or pass --cameras with the calibration's name for each source, in order."
    )


def _attach_color_topic(
    entry: CameraParameters, entries: Sequence[CameraParameters], topic: str | None
) -> CameraParameters:
    """Return `entry` with the other one of `entries` that calibrates the color `topic`, if there is one."""
    colors = [other for other in entries if other is not entry and topic and topic in other.names]
    return attach_color_camera(entry, colors[0]) if colors else entry


def _has_named_entry(entries: Sequence[CameraParameters], aliases: Sequence[str]) -> bool:
    return any(_has_common_name(entry.names, aliases) for entry in entries)


def _has_common_name(first: Sequence[str], second: Sequence[str]) -> bool:
    return not set(map(normalize_name, first)).isdisjoint(map(normalize_name, second))


def _join_stereo_poses(entries: list[CameraParameters], origin: str) -> list[CameraParameters]:
    """Assign the `entries` without intrinsics as poses of the later cameras, relative to the first.

    A pose between a depth camera and its color camera is relative to the depth camera, whatever their order.
    """
    intrinsic_entries = [entry for entry in entries if entry.intrinsics]
    poses = [entry.pose for entry in entries if not entry.intrinsics]
    if not poses:
        return intrinsic_entries
    if len(poses) != len(intrinsic_entries) - 1:
        raise InputError(
            f"{origin} gives a pose between two cameras, but not the camera matrix of both. "
            "Repeat --calibration with each camera's intrinsics file."
        )
    is_color_first = len(poses) == 1 and is_color_camera_of(*intrinsic_entries)
    poses.insert(is_color_first, np.eye(4))
    return [
        replace(entry, pose=pose, is_in_mm=False)
        for entry, pose in zip(intrinsic_entries, poses, strict=True)
    ]


def _convert_poses_to_mm(
    entries: list[CameraParameters], unit: str | None, origin: str
) -> list[CameraParameters]:
    """Return `entries` with translations converted from `unit` to mm; `origin` prefixes the error."""
    mm_per_unit = get_mm_per_unit(unit, "--calibration-unit")
    scaled, centers = [], []
    color_baseline = 0.0
    for entry in entries:
        color = entry.color
        if isinstance(color, CameraParameters) and color.pose is not None and not color.is_in_mm:
            color_baseline = max(color_baseline, float(np.linalg.norm(color.pose[:3, 3])))
            entry = replace(
                entry, color=replace(color, pose=_scale_translation(color.pose, mm_per_unit), is_in_mm=True)
            )
        if entry.pose is None or entry.is_in_mm:
            scaled.append(entry)
            continue
        pose = _scale_translation(entry.pose, mm_per_unit)
        centers.append(pose[:3, :3].T @ pose[:3, 3])
        scaled.append(replace(entry, pose=pose, is_in_mm=True))
    if len(centers) > 1:
        baseline = np.linalg.norm(np.array(centers) - centers[0], axis=1).max()
        if baseline == 0:
            # Identical positions are placeholders for extrinsics that have not been calibrated.
            return [replace(entry, pose=None) for entry in scaled]
        if (unit is None and baseline < _BASELINE_RANGE_MM[0]) or baseline > _BASELINE_RANGE_MM[1]:
            raise InputError(
                f"{origin} puts the cameras {baseline:.3g} mm apart, so its unit is probably different, such "
                "as meters. Specify it with --calibration-unit m, cm or mm."
            )
    elif unit is None and 0 < color_baseline < _MIN_COLOR_BASELINE_MM:
        raise InputError(
            f"{origin} puts the color camera {color_baseline:.3g} mm from the depth camera, so its unit is "
            "probably different, such as meters. Specify it with --calibration-unit m, cm or mm."
        )
    return scaled


def _scale_translation(pose: FloatArray, factor: float) -> FloatArray:
    scaled = pose.copy()
    scaled[:3, 3] *= factor
    return scaled
