"""The NYU Hand Pose Dataset: three views, with depth packed into the green and blue channels."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.benchmarks.common import get_recording_name, glob_to_depth
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.geometry import fit_rigid_transform
from labeltool_datasets.limits import MAX_RIG_SEGMENTS, check_chunk_size
from labeltool_datasets.readers.images import find_matching_stream, read_image
from labeltool_datasets.skeleton import NYU14
from labeltool_datasets.stream import Capture, Captures, ImageArray

_CAMERA_PARAMETERS = CameraParameters({(640, 480): (588.03, 587.07, 320.0, 240.0)})
_EVALUATED_JOINT_INDICES = [0, 3, 6, 9, 12, 15, 18, 21, 24, 25, 27, 30, 31, 32]
_MOTION_THRESHOLD_MM = 3.0


def find_captures(path: Path) -> Captures:
    first_images = {
        image.parent: image for image in reversed(glob_to_depth(path, f"depth_[123]_{'[0-9]' * 7}.png", 1))
    }
    # Other data sets use the same names for 16-bit images.
    directories = sorted(
        directory
        for directory, image in first_images.items()
        if (directory / "joint_data.mat").is_file() or read_image(image).ndim == 3
    )
    return {
        get_recording_name(directory, path): partial(_open_capture, directory) for directory in directories
    }


def _decode_depth(path: Path) -> ImageArray:
    image = read_image(path)
    return image[..., 1].astype(np.uint16) << 8 | image[..., 2]


def _open_capture(directory: Path) -> Capture:
    optional_streams = {
        view: find_matching_stream(directory, f"depth_{view + 1}_*[0-9].png", _decode_depth)
        for view in range(3)
    }
    streams = {
        view: replace(
            stream,
            name=f"view{view + 1}",
            calibration=_CAMERA_PARAMETERS,
            color_stream=find_matching_stream(directory, f"rgb_{view + 1}_*.png"),
        )
        for view, stream in optional_streams.items()
        if stream
    }
    path = directory / "joint_data.mat"
    if not path.is_file():
        return Capture(list(streams.values()), skeleton=NYU14)
    from scipy.io import loadmat, whosmat

    first_view = min(streams)
    with translate_read_errors(path, "NYU's labels"):
        shapes = {name: shape for name, shape, _ in whosmat(path)}
        check_chunk_size(8 * math.prod(shapes["joint_xyz"]), "its keypoints")
        joints = loadmat(path, variable_names=["joint_xyz"])["joint_xyz"] * [1, -1, 1]  # NYU's y points up
        if (
            not 1
            <= min(streams[first_view].item_numbers)
            <= max(streams[first_view].item_numbers)
            <= joints.shape[1]
        ):
            raise InputError(
                f"{path} labels frames 1 to {joints.shape[1]}, but there are images of others. Restore it."
            )
        frame_indices = np.array(streams[first_view].item_numbers) - 1
        joints = joints[list(streams)][:, frame_indices][:, :, _EVALUATED_JOINT_INDICES]
        segment_poses = _estimate_segment_poses(joints)
    poses = segment_poses.pop(0, [np.eye(4)] + [None] * (len(streams) - 1))
    notes = [
        f"{directory}: a camera moved at frame {item}, and has a new pose from that frame on."
        for item in segment_poses
    ]
    if poses[-1] is None:
        notes.append(
            f"{directory}: the views' labels differ by no rigid transform, so the poses are unknown."
        )
    posed_streams = [
        replace(stream, calibration=replace(_CAMERA_PARAMETERS, pose=pose))
        for stream, pose in zip(streams.values(), poses, strict=True)
    ]
    return Capture(posed_streams, skeleton=NYU14, labels=joints[0], notes=notes, segment_poses=segment_poses)


def _estimate_segment_poses(joints: FloatArray) -> dict[int, list[Any]]:
    """Return each view's pose by the start frame of each rig segment; empty if no rigid rig fits.

    NYU publishes no extrinsics, but `joints` (views, frames, 14, 3) has the same points in mm in each view's
    camera frame.
    """
    from scipy.ndimage import median_filter

    segment_poses: dict[int, list[Any]] = {}
    start, frame_count = 0, joints.shape[1]
    while start < frame_count and len(segment_poses) < MAX_RIG_SEGMENTS:
        residuals = _fit_view_poses(joints[:, start:], 1)[1]
        # The median filter ignores isolated label errors. Iterate twice, because the initial pose is fitted
        # to one frame.
        for _ in range(2):
            moved = median_filter(residuals, 3, mode="mirror") > _MOTION_THRESHOLD_MM
            length = max(int(moved.argmax()), 1) if moved.any() else frame_count - start
            segment_poses[start], residuals = _fit_view_poses(joints[:, start:], length)
        if np.median(residuals[:length]) > _MOTION_THRESHOLD_MM:
            return {}
        start += length
    return segment_poses if start == frame_count else {}


def _fit_view_poses(joints: FloatArray, frame_count: int) -> tuple[list[FloatArray], FloatArray]:
    """Fit each view's pose to the first `frame_count` frames of `joints` (views, frames, 14, 3).

    Also return each frame's residual in mm: the mean over the joints, in the view where that is largest.
    """
    poses, residuals = [np.eye(4)], np.zeros(joints.shape[1])
    for view_joints in joints[1:]:
        rotation, translation = fit_rigid_transform(
            joints[0, :frame_count].reshape(-1, 3), view_joints[:frame_count].reshape(-1, 3)
        )
        poses.append(np.column_stack([rotation, translation]))
        distances = np.linalg.norm(joints[0] @ rotation.T + translation - view_joints, axis=-1)
        residuals = np.maximum(residuals, distances.mean(1))
    return poses, residuals
