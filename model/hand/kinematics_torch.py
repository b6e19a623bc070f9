"""Differentiable forward kinematics in torch, equivalent to `kinematics`."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import POSE_ANGLES, POSE_ROTATION, POSE_TRANSLATION
from labeltool_model.hand.shape import Shape


def _build_gaussians() -> tuple[np.ndarray, np.ndarray]:
    """Return each Gaussian's weights over the spheres (G, S) and its part (G,): a digit (0-4) or palm (5).

    Overlapping Gaussians add up, so their spacing is about equal to their width.
    """
    # Each position is a capsule index and a parameter t (0-1) along that capsule.
    positions = [
        (capsule, t)
        for capsule in range(anatomy.DIGIT_CAPSULE_COUNT)
        for t in ((0.45, 0.95) if capsule % 3 else (0.3, 0.65, 1))
    ]
    positions += [
        (anatomy.DIGIT_CAPSULE_COUNT + 4 * chain + segment, t)
        for chain in range(4)
        for segment, t in ((0, 0.1), (0, 0.75), (1, 0.35), (1, 0.95))
    ]
    # Without Gaussians on the forearm, the arm's points would bias the hand toward the elbow.
    positions += [
        (anatomy.HAND_CAPSULE_COUNT + side + k, t) for side in (0, 2) for k, t in ((0, 0.5), (1, 0.05))
    ]
    weights = np.zeros((len(positions), anatomy.SPHERE_COUNT))
    for row, (capsule, t) in enumerate(positions):
        weights[row, anatomy.CAPSULES[capsule]] = 1 - t, t
    return weights, np.array([min(capsule // 3, 5) for capsule, _ in positions])


GAUSSIAN_BLEND_WEIGHTS, GAUSSIAN_PARTS = _build_gaussians()


class PoseTensors(NamedTuple):
    """The pose parameters of N hands."""

    wrist: Tensor
    """(N, 3) mm."""
    axes: Tensor
    """(N, 3, 3) the hand's axes as columns; mirrored for a left hand."""
    angles: Tensor
    """(N, ANGLE_COUNT) radians."""
    bone_scales: Tensor
    """(N, 22) each bone's length divided by its length in the shape."""

    @classmethod
    def from_parameters(cls, poses: np.ndarray, shape: Shape) -> "PoseTensors":
        """Convert the pose vectors `poses` (N, POSE_DIM) of a hand of `shape`."""
        axes = Rotation.from_rotvec(poses[:, POSE_ROTATION]).as_matrix() * [shape.geometry.mirror, 1, 1]
        bone_scales = np.ones((len(poses), anatomy.BONE_COUNT))
        arrays = poses[:, POSE_TRANSLATION], axes, poses[:, POSE_ANGLES], bone_scales
        return cls(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


class PosedHand(NamedTuple):
    """The result of forward kinematics for N hands, in the coordinate frame of their poses."""

    origins: Tensor
    """(N, 22, 3) bone origins in mm; the first 21 are the model joints."""
    rotations: Tensor
    """(N, 22, 3, 3) bone axes as columns."""
    gaussians: Tensor
    """(N, G, 4) centers and standard deviations in mm."""
    bone_length_changes: Tensor
    """(N, 22) each bone's length minus its length in the shape, in mm."""

    def transform_points(self, bones: np.ndarray, local_points: Tensor) -> Tensor:
        """Return the positions (N, J, 3) of `local_points` (J, 3) attached to `bones` (J,), in mm."""
        return self.origins[:, bones] + (self.rotations[:, bones] @ local_points[..., None])[..., 0]


def compute_forward_kinematics(pose: PoseTensors, shape: Shape) -> PosedHand:
    """Return the bone transforms and Gaussians of a hand of `shape` in `pose`."""
    to_tensor = pose.angles.new_tensor
    offsets = to_tensor(shape.geometry.origins)
    rest_rotations = to_tensor(shape.geometry.rest_rotations)
    spheres = to_tensor(shape.geometry.spheres)
    # Rodrigues' formula.
    skew = to_tensor(np.cross(np.eye(3), anatomy.ANGLE_AXIS[:, None]))
    sin, cos = pose.angles.sin()[..., None, None], pose.angles.cos()[..., None, None]
    angle_rotations = (to_tensor(np.eye(3)) + sin * skew + (1 - cos) * (skew @ skew)).unbind(1)
    scaled_offsets = (offsets * pose.bone_scales[..., None]).unbind(1)
    origins, rotations = [pose.wrist], [pose.axes]
    for bone in range(1, anatomy.BONE_COUNT):
        parent = anatomy.PARENT[bone]
        origins.append(origins[parent] + (rotations[parent] @ scaled_offsets[bone][..., None])[..., 0])
        rotations.append(rotations[parent] @ rest_rotations[bone])
        for angle_index in np.flatnonzero(bone == anatomy.ANGLE_BONE):
            rotations[-1] = rotations[-1] @ angle_rotations[angle_index]
    hand = PosedHand(
        torch.stack(origins, 1),
        torch.stack(rotations, 1),
        spheres,  # Replaced below.
        offsets.norm(dim=-1) * (pose.bone_scales - 1),
    )
    centers = hand.transform_points(anatomy.SPHERE_BONE, spheres[:, :3])
    radii = spheres[:, 3:].expand(len(centers), -1, 1)
    return hand._replace(gaussians=to_tensor(GAUSSIAN_BLEND_WEIGHTS) @ torch.cat([centers, radii], -1))
