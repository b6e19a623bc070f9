"""Forward kinematics: the world positions of bones, spheres and joints for a pose."""

import numpy as np

from labeltool_model.hand.anatomy import (
    ANGLE_AXIS,
    ANGLE_BONE,
    ANGLE_COUNT,
    BONE_COUNT,
    JOINT_COUNT,
    PARENT,
    RIGID_DIM,
    SPHERE_BONE,
)
from labeltool_model.hand.shape import HandGeometry, Shape
from labeltool_model.jit import kernel


@kernel
def _rotate_axes(axes: np.ndarray, x: float, y: float, z: float, angle: float) -> None:
    """Rotate `axes` (3, 3) in place by `angle` radians about the local unit vector (`x`, `y`, `z`)."""
    cos, sin = np.cos(angle), np.sin(angle)
    for row in range(3):
        a, b, c = axes[row, 0], axes[row, 1], axes[row, 2]
        axial = (a * x + b * y + c * z) * (1 - cos)
        axes[row, 0] = a * cos + (b * z - c * y) * sin + x * axial
        axes[row, 1] = b * cos + (c * x - a * z) * sin + y * axial
        axes[row, 2] = c * cos + (a * y - b * x) * sin + z * axial


@kernel
def compute_bone_transforms(
    pose: np.ndarray, geometry: HandGeometry
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return bone origins (22, 3) in mm, bone rotations (22, 3, 3) and joint angle axes (A, 3) for `pose`.

    All are in world coordinates. A left hand's rotations include a reflection; for either hand, increasing
    an angle is a right-handed rotation about its axis.
    """
    origins = np.empty((BONE_COUNT, 3))
    rotations = np.zeros((BONE_COUNT, 3, 3))
    angle_axes = np.empty((ANGLE_COUNT, 3))
    root_angle = np.sqrt(pose[3] ** 2 + pose[4] ** 2 + pose[5] ** 2) + 1e-12
    for i in range(3):
        origins[0, i] = pose[i]
        rotations[0, i, i] = 1
    _rotate_axes(rotations[0], pose[3] / root_angle, pose[4] / root_angle, pose[5] / root_angle, root_angle)
    for i in range(3):
        rotations[0, i, 0] *= geometry.mirror
    angle_index = 0
    for bone in range(1, BONE_COUNT):
        parent_axes, axes = rotations[PARENT[bone]], rotations[bone]
        for i in range(3):
            origins[bone, i] = origins[PARENT[bone], i]
            for k in range(3):
                origins[bone, i] += parent_axes[i, k] * geometry.origins[bone, k]
                for j in range(3):
                    axes[i, j] += parent_axes[i, k] * geometry.rest_rotations[bone, k, j]
        while angle_index < ANGLE_COUNT and ANGLE_BONE[angle_index] == bone:
            x, y, z = ANGLE_AXIS[angle_index, 0], ANGLE_AXIS[angle_index, 1], ANGLE_AXIS[angle_index, 2]
            for i in range(3):
                angle_axes[angle_index, i] = geometry.mirror * (
                    axes[i, 0] * x + axes[i, 1] * y + axes[i, 2] * z
                )
            _rotate_axes(axes, x, y, z, pose[RIGID_DIM + angle_index])
            angle_index += 1
    return origins, rotations, angle_axes


@kernel
def transform_bone_points(
    origins: np.ndarray, rotations: np.ndarray, bones: np.ndarray, local_points: np.ndarray, out: np.ndarray
) -> None:
    """Write the world positions of `local_points[:, :3]`, attached to `bones`, into `out[:, :3]`."""
    for n, bone in enumerate(bones):
        for i in range(3):
            out[n, i] = origins[bone, i]
            for k in range(3):
                out[n, i] += rotations[bone, i, k] * local_points[n, k]


@kernel
def _fill_world_points(
    poses: np.ndarray, geometry: HandGeometry, bones: np.ndarray, local_points: np.ndarray, out: np.ndarray
) -> None:
    for n in range(len(poses)):
        origins, rotations, _ = compute_bone_transforms(poses[n], geometry)
        transform_bone_points(origins, rotations, bones, local_points, out[n])


def compute_world_points(
    poses: np.ndarray, shape: Shape, bones: np.ndarray, local_points: np.ndarray
) -> np.ndarray:
    """Return `local_points` (N, 3) on `bones` (N,) as (..., N, 3) world mm, for `poses` (..., POSE_DIM).

    Additional columns of `local_points`, such as a radius, are copied unchanged.
    """
    flat_poses = np.array(poses, float).reshape(-1, poses.shape[-1])
    world_points = np.tile(local_points, (len(flat_poses), 1, 1))
    _fill_world_points(flat_poses, shape.geometry, bones, local_points, world_points)
    return world_points.reshape(*poses.shape[:-1], *local_points.shape)


def compute_joints(poses: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the model joints (..., 21, 3) in world mm for `poses` (..., POSE_DIM)."""
    return compute_world_points(poses, shape, np.arange(JOINT_COUNT), np.zeros((JOINT_COUNT, 3)))


def compute_spheres(poses: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the sphere centers and radii (..., S, 4) in world mm for `poses` (..., POSE_DIM)."""
    return compute_world_points(poses, shape, SPHERE_BONE, shape.geometry.spheres)
