"""Markers, which attach a project's keypoints to the hand model's bones for any skeleton."""

from typing import NamedTuple

import numpy as np

from labeltool_datasets.skeleton import Skeleton
from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import JOINT_COUNT, POSE_DIM
from labeltool_model.hand.kinematics import (
    compute_bone_transforms,
    compute_joints,
    compute_spheres,
    compute_world_points,
)
from labeltool_model.hand.shape import Shape


class Markers(NamedTuple):
    """J points that are rigidly attached to bones."""

    bones: np.ndarray
    """(J,) int64 bone indices."""
    local_positions: np.ndarray
    """(J, 3) mm in each bone's frame; NaN for a marker that has not been estimated yet."""

    def compute_positions(self, poses: np.ndarray, shape: Shape) -> np.ndarray:
        """Return the marker positions (..., J, 3) in world mm for `poses` (..., POSE_DIM)."""
        return compute_world_points(poses, shape, self.bones, self.local_positions)

    def is_usable(self, positions: np.ndarray) -> np.ndarray:
        """Return (..., J) whether both `positions` (..., J, 3) and the local positions are finite."""
        return np.isfinite(positions[..., 0] + self.local_positions[:, 0])

    def compute_axes(self, poses: np.ndarray, shape: Shape) -> np.ndarray:
        """Return (N, J, 3, 3) the world axes of each marker's bone, as columns, for `poses` (N, POSE_DIM)."""
        return np.reshape(
            [compute_bone_transforms(pose, shape.geometry)[1][self.bones] for pose in poses],
            (-1, len(self.bones), 3, 3),
        )


MODEL_JOINTS = Markers(np.arange(JOINT_COUNT), np.zeros((JOINT_COUNT, 3)))
"""The 21 model joints, which the network predicts."""


def make_default_markers(skeleton: Skeleton, shape: Shape | None = None) -> Markers:
    """Return markers at `skeleton.anchors` on a hand of `shape`, by default the mean hand."""
    shape = Shape() if shape is None else shape
    origins, rotations, _ = compute_bone_transforms(np.zeros(POSE_DIM), shape.geometry)
    weights = np.nan_to_num(skeleton.anchors)
    # A point between two joints lies on the bone that starts at the first of them.
    bones = np.array([np.flatnonzero(row > 0)[0] if row.any() else 0 for row in weights])
    offsets = skeleton.anchors @ origins[:JOINT_COUNT] - origins[bones]
    return Markers(bones, np.einsum("jik,ji->jk", rotations[bones], offsets))


def get_joint_weights(markers: Markers) -> np.ndarray:
    """Return (J, 21) normalized weights of the model joints that each of `markers` lies between."""
    rest_pose = np.zeros(POSE_DIM)
    positions = np.nan_to_num(markers.compute_positions(rest_pose, Shape()))
    distances = np.linalg.norm(positions[:, None] - compute_joints(rest_pose, Shape()), axis=-1)
    # A marker can lie far from its own joint, and close to one of another finger that does not move with it.
    bones = markers.bones[:, None]
    is_adjacent = (bones == np.arange(JOINT_COUNT)) | (bones == anatomy.PARENT[:JOINT_COUNT])
    weights = (distances + 1) ** -3 * is_adjacent + 1e-12
    return np.asarray(weights / weights.sum(1, keepdims=True))


def find_marker(poses: np.ndarray, shape: Shape, positions: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the bone index and local position (3,) of the marker that best explains `positions`.

    `positions` (N, 3) are observations of one keypoint in world mm, for `poses` (N, POSE_DIM).
    """
    transforms = [compute_bone_transforms(pose, shape.geometry) for pose in poses]
    origins = np.array([transform[0] for transform in transforms])
    rotations = np.array([transform[1] for transform in transforms])
    local_positions = np.einsum("nbik,nbi->nbk", rotations, positions[:, None] - origins)
    medians = np.median(local_positions, 0)
    deviations = np.linalg.norm(local_positions - medians, axis=-1).mean(0)
    # With few labels all bones have a similar deviation, so the second term prefers the nearest bone.
    bone = np.argmin(deviations + 0.1 * np.linalg.norm(medians, axis=-1))
    return int(bone), medians[bone]


def compute_surface_offsets(skeleton: Skeleton) -> np.ndarray:
    """Return (J,) the mm from the mean hand's surface to each keypoint of `skeleton` along a camera ray."""
    spheres = compute_spheres(np.zeros(POSE_DIM), Shape())
    joints = compute_joints(np.zeros(POSE_DIM), Shape())
    distances = np.linalg.norm(joints[:, None] - spheres[:, :3], axis=-1)
    # Half of the shortest chord through the joint, maximized over the spheres.
    joint_offsets = np.sqrt((spheres[:, 3] ** 2 - distances**2).clip(anatomy.TIP_DEPTH_MM**2).max(1))
    weights = skeleton.anchors.clip(0)
    return np.nan_to_num(weights @ joint_offsets / weights.sum(1), nan=float(np.median(joint_offsets)))
