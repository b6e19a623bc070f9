"""Size limits of a project. Each is well above what sensors and labs produce."""

import math
import unicodedata
from collections.abc import Sequence

from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_COORDINATE_MM, MAX_FRAMES, MAX_IMAGE_SIDE, MAX_JOINTS, MAX_VIEWS
from labeltool_datasets.skeleton import FINGERS, HAND21, Skeleton

MAX_BLOCK_FRAMES = 64
"""Frames per file."""
MAX_NAME_LENGTH = 200
MAX_PIXELS = 1e5
MAX_TRACKS = 64
"""Tracks per recording."""
MIN_RANDOM_TRACK_ID = 100
"""Lower IDs are for the tracks that every import of the same files has."""
MAX_TRACK_ID = 9999
"""Track IDs are part of paths, whose length is limited."""


def check_name(name: str, description: str) -> None:
    # `isprintable` would also reject the special spaces that macOS and Japanese keyboards put in names.
    if not name.strip() or len(name) > MAX_NAME_LENGTH or {"Cc", "Cs"} & set(map(unicodedata.category, name)):
        raise InputError(
            f"{name[:MAX_NAME_LENGTH]!r} cannot name {description}. "
            f"Use 1 to {MAX_NAME_LENGTH} printable characters."
        )


def check_joints(joints: Sequence[str]) -> None:
    if not 1 <= len(joints) <= MAX_JOINTS:
        raise InputError(f"The skeleton would have {len(joints)} keypoints. Give it 1 to {MAX_JOINTS}.")
    for joint in joints:
        check_name(joint, "a keypoint")


def check_skeleton(skeleton: Skeleton) -> None:
    """Raise ValueError unless the joints, fingers, edges and anchors of `skeleton` are consistent."""
    check_name(skeleton.name, "a skeleton")
    check_joints(skeleton.joints)
    joint_count = len(set(skeleton.joints))
    if (
        {len(skeleton.joints), len(skeleton.fingers)} != {joint_count}
        or skeleton.anchors.shape != (joint_count, len(HAND21.joints))
        or (abs(skeleton.anchors) > MAX_COORDINATE_MM).any()
        or not set(skeleton.fingers) <= {*FINGERS, "palm"}
        or not all(0 <= end < joint_count for edge in skeleton.edges for end in edge)
    ):
        raise ValueError("the skeleton's keypoints, bones and anchors are inconsistent")


def check_recording(
    name: str, frame_count: int, cameras: Sequence[Camera], depth_scales: Sequence[float]
) -> None:
    check_name(name, "a recording")
    if not 1 <= frame_count <= MAX_FRAMES:
        raise InputError(f"{name!r} has {frame_count:,} frames. Import 1 to {MAX_FRAMES:,} as one recording.")
    if not 1 <= len(cameras) <= MAX_VIEWS:
        raise InputError(f"{name!r} has {len(cameras)} views. Import 1 to {MAX_VIEWS} as one recording.")
    if len({camera.name for camera in cameras}) < len(cameras):
        raise InputError(f"Two cameras of {name!r} have the same name. Give each a unique name.")
    for camera, scale in zip(cameras, depth_scales, strict=True):
        _check_camera(name, camera)
        if not (math.isfinite(scale) and scale > 0):
            raise InputError(
                f"Camera {camera.name!r} of {name!r} has the depth scale {scale}. "
                "Pass a positive --depth-scale, in millimeters per stored value."
            )


def check_color_cameras(recording_name: str, cameras: Sequence[Camera | None]) -> None:
    for camera in filter(None, cameras):
        _check_camera(recording_name, camera)
        if not camera.posed:
            raise InputError(
                f"The color camera {camera.name!r} of {recording_name!r} has no pose. Give its pose relative "
                "to the depth camera, or no color camera if the registration is unknown."
            )


def _check_camera(recording_name: str, camera: Camera) -> None:
    check_name(camera.name, "a camera")
    if not (1 <= camera.width <= MAX_IMAGE_SIDE and 1 <= camera.height <= MAX_IMAGE_SIDE):
        raise InputError(
            f"Camera {camera.name!r} of {recording_name!r} has images of {camera.width}x{camera.height} "
            f"pixels. Crop them to at most {MAX_IMAGE_SIDE}x{MAX_IMAGE_SIDE}."
        )
