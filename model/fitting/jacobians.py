"""Jacobians of spheres and markers with respect to pose and shape, and the normal equations.

*Sites* are the spheres followed by the markers. Each has four rows in a Jacobian: x, y, z and radius.
A pose step consists of a translation, a small rotation about the wrist in world axes, and angle increments.
"""

import numpy as np

from labeltool_model.hand.anatomy import (
    ANGLE_BONE,
    ANGLE_COUNT,
    BONE_COUNT,
    CAPSULES,
    IS_ANCESTOR,
    PARENT,
    RIGID_DIM,
    SPHERE_COUNT,
)
from labeltool_model.jit import kernel


@kernel
def _set_rotation_derivative(
    jacobian: np.ndarray,
    site: int,
    column: int,
    axis: tuple[float, float, float],
    offset: tuple[float, float, float],
) -> None:
    """Write the cross product of `axis` and `offset` into the rows of `site` in `column` of `jacobian`."""
    jacobian[4 * site, column] = axis[1] * offset[2] - axis[2] * offset[1]
    jacobian[4 * site + 1, column] = axis[2] * offset[0] - axis[0] * offset[2]
    jacobian[4 * site + 2, column] = axis[0] * offset[1] - axis[1] * offset[0]


@kernel
def _get_offset(sites: np.ndarray, site: int, origins: np.ndarray, bone: int) -> tuple[float, float, float]:
    """Return the vector from the origin of `bone` to `site`."""
    return (
        sites[site, 0] - origins[bone, 0],
        sites[site, 1] - origins[bone, 1],
        sites[site, 2] - origins[bone, 2],
    )


@kernel
def fill_pose_jacobian(
    sites: np.ndarray, bones: np.ndarray, origins: np.ndarray, angle_axes: np.ndarray, jacobian: np.ndarray
) -> None:
    """Fill the first POSE_DIM columns of a zeroed `jacobian`, for `sites` (N, 4) in world mm on `bones`."""
    for site in range(len(sites)):
        for i in range(3):
            jacobian[4 * site + i, i] = 1
            axis = (1.0 * (i == 0), 1.0 * (i == 1), 1.0 * (i == 2))
            _set_rotation_derivative(jacobian, site, 3 + i, axis, _get_offset(sites, site, origins, 0))
        for i in range(ANGLE_COUNT):
            if IS_ANCESTOR[ANGLE_BONE[i], bones[site]]:
                axis = (angle_axes[i, 0], angle_axes[i, 1], angle_axes[i, 2])
                offset = _get_offset(sites, site, origins, ANGLE_BONE[i])
                _set_rotation_derivative(jacobian, site, RIGID_DIM + i, axis, offset)


@kernel
def fill_shape_jacobian(
    sites: np.ndarray,
    bones: np.ndarray,
    origins: np.ndarray,
    rotations: np.ndarray,
    mirror: float,
    jacobian: np.ndarray,
    first_column: int,
) -> None:
    """Fill SHAPE_DIM columns of a zeroed `jacobian` from `first_column`, for `sites` (N, 4) on `bones`."""
    for site in range(len(sites)):
        for bone in range(1, BONE_COUNT):
            if IS_ANCESTOR[bone, bones[site]]:
                parent_axes = rotations[PARENT[bone]]
                bone_column = first_column + 6 * bone
                for k in range(3):
                    for i in range(3):
                        jacobian[4 * site + i, bone_column + k] = parent_axes[i, k]
                    axis = (
                        mirror * parent_axes[0, k],
                        mirror * parent_axes[1, k],
                        mirror * parent_axes[2, k],
                    )
                    offset = _get_offset(sites, site, origins, bone)
                    _set_rotation_derivative(jacobian, site, bone_column + 3 + k, axis, offset)
        if site < SPHERE_COUNT:
            sphere_column = first_column + 6 * BONE_COUNT + 4 * site
            jacobian[4 * site + 3, sphere_column + 3] = 1
            for i in range(3):
                for k in range(3):
                    jacobian[4 * site + i, sphere_column + k] = rotations[bones[site], i, k]


@kernel
def assemble_normal_equations(blocks: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hessian (D, D) and gradient (D,) of the energy terms' `blocks` for `jacobian` (4 N, D)."""
    column_count = jacobian.shape[1]
    hessian = np.zeros((column_count, column_count))
    gradient = np.zeros(column_count)
    product_row = np.empty(column_count)  # One row of block @ jacobian.
    rows = np.empty(8, np.int64)
    for block in range(len(blocks)):
        if blocks[block, 0, 0] + blocks[block, 1, 1] + blocks[block, 4, 4] + blocks[block, 5, 5] == 0:
            continue
        is_capsule = block < len(CAPSULES)
        block_size = 8 if is_capsule else 3
        for i in range(block_size):
            site = CAPSULES[block, i // 4] if is_capsule else SPHERE_COUNT + block - len(CAPSULES)
            rows[i] = 4 * site + i % 4
        for i in range(block_size):
            product_row[:] = 0
            for j in range(block_size):
                factor, jacobian_row = blocks[block, i, j], jacobian[rows[j]]
                for column in range(column_count):
                    product_row[column] += factor * jacobian_row[column]
            for k in range(column_count):
                factor = jacobian[rows[i], k]
                if factor != 0:
                    gradient[k] += factor * blocks[block, i, 8]
                    hessian_row = hessian[k]
                    for column in range(column_count):
                        hessian_row[column] += factor * product_row[column]
    return hessian, gradient
