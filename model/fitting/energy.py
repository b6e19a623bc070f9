"""The total energy of one frame, and its linearization at a pose."""

from typing import NamedTuple

import numpy as np

from labeltool_model.fitting import energy_terms
from labeltool_model.fitting.jacobians import (
    assemble_normal_equations,
    fill_pose_jacobian,
    fill_shape_jacobian,
)
from labeltool_model.fitting.types import (
    DEPTH_ENERGY,
    FREE_SPACE,
    INLIER_FRACTION,
    SURFACE_DISTANCE,
    HandArrays,
    Targets,
)
from labeltool_model.hand.anatomy import (
    ANGLE_COUNT,
    CAPSULES,
    MAX_ANGLES,
    MIN_ANGLES,
    POSE_DIM,
    RIGID_DIM,
    SPHERE_BONE,
    SPHERE_COUNT,
)
from labeltool_model.hand.kinematics import compute_bone_transforms, transform_bone_points
from labeltool_model.hand.shape import SHAPE_DIM
from labeltool_model.jit import kernel

LIMIT_WEIGHT = 1500.0
PRIOR_WEIGHT = 1.0
POSE_COLUMNS = 32
"""POSE_DIM, padded for SIMD instructions."""


class FitStage(NamedTuple):
    """The energy's parameters at one stage of a coarse-to-fine schedule."""

    point_count: int
    """The number of depth points to use; 0 fits the targets only."""
    kernel_scale: float
    """The scale of the depth term's robust loss, in multiples of `Subject.noise`."""
    target_scale: float = energy_terms.TARGET_SCALE
    """The scale of the target term's robust loss, in standard deviations."""


@kernel
def evaluate_energy(
    hand: HandArrays,
    scan: energy_terms.Scan,
    targets: Targets,
    row: int,
    pose: np.ndarray,
    stage: FitStage,
    statistics: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the energy of `pose` for `scan` and `row` of `targets`, the blocks, and the sites (N, 4).

    Write one row of `FitResults.depth_statistics` into `statistics` (4,).
    """
    origins, rotations, _ = compute_bone_transforms(pose, hand.geometry)
    sites = np.zeros((SPHERE_COUNT + len(targets.markers.bones), 4))
    transform_bone_points(origins, rotations, SPHERE_BONE, hand.geometry.spheres, sites)
    transform_bone_points(
        origins, rotations, targets.markers.bones, targets.markers.local_positions, sites[SPHERE_COUNT:]
    )
    for sphere in range(SPHERE_COUNT):
        sites[sphere, 3] = hand.geometry.spheres[sphere, 3]
    blocks = np.zeros((len(CAPSULES) + len(sites) - SPHERE_COUNT, 8, 9))
    energy = energy_terms.add_target_term(
        targets, row, sites[SPHERE_COUNT:], stage.target_scale, blocks[len(CAPSULES) :]
    )
    energy += energy_terms.add_collision_term(sites, blocks)
    point_count = min(stage.point_count, len(scan.view_indices))
    if point_count > 0:
        depth_energy, mean_loss, median_distance, inlier_fraction = energy_terms.add_depth_term(
            scan, point_count, sites, hand, stage.kernel_scale, blocks
        )
        statistics[DEPTH_ENERGY] = mean_loss
        statistics[SURFACE_DISTANCE] = median_distance
        statistics[INLIER_FRACTION] = inlier_fraction
        statistics[FREE_SPACE] = energy_terms.add_free_space_term(scan, point_count, sites, hand, blocks)
        energy += depth_energy + statistics[FREE_SPACE]
    for i in range(ANGLE_COUNT):
        limit_energy = LIMIT_WEIGHT * _compute_limit_violation(pose, i) ** 2
        prior_energy = _compute_prior_gradient(hand, pose, i) * (pose[RIGID_DIM + i] - hand.prior.mean[i])
        energy += limit_energy + prior_energy
    return energy, blocks, sites


@kernel
def linearize_energy(
    hand: HandArrays,
    targets: Targets,
    pose: np.ndarray,
    blocks: np.ndarray,
    sites: np.ndarray,
    jacobian: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return half the energy's Gauss-Newton Hessian (D, D) and half its gradient (D,) at `pose`.

    `blocks` and `sites` come from `evaluate_energy`. Fill the first POSE_DIM columns of `jacobian` (4 N, D)
    with the pose derivatives and, if D allows, the next SHAPE_DIM with the shape derivatives. The caller
    fills any other columns.
    """
    origins, rotations, angle_axes = compute_bone_transforms(pose, hand.geometry)
    bones = np.concatenate((SPHERE_BONE, targets.markers.bones))
    fill_pose_jacobian(sites, bones, origins, angle_axes, jacobian)
    if jacobian.shape[1] >= POSE_DIM + SHAPE_DIM:
        fill_shape_jacobian(sites, bones, origins, rotations, hand.geometry.mirror, jacobian, POSE_DIM)
    hessian, gradient = assemble_normal_equations(blocks, jacobian)
    for i in range(ANGLE_COUNT):
        violation = _compute_limit_violation(pose, i)
        gradient[RIGID_DIM + i] += LIMIT_WEIGHT * violation + _compute_prior_gradient(hand, pose, i)
        hessian[RIGID_DIM + i, RIGID_DIM + i] += LIMIT_WEIGHT * (violation != 0)
        for j in range(ANGLE_COUNT):
            hessian[RIGID_DIM + i, RIGID_DIM + j] += PRIOR_WEIGHT * hand.prior.precision[i, j]
    return hessian, gradient


@kernel
def _compute_limit_violation(pose: np.ndarray, angle_index: int) -> float:
    """Return the signed radians by which angle `angle_index` of `pose` exceeds its limits."""
    angle = pose[RIGID_DIM + angle_index]
    return angle - min(max(angle, MIN_ANGLES[angle_index]), MAX_ANGLES[angle_index])


@kernel
def _compute_prior_gradient(hand: HandArrays, pose: np.ndarray, angle_index: int) -> float:
    """Return half the derivative of the prior energy with respect to angle `angle_index` of `pose`."""
    gradient = 0.0
    for j in range(ANGLE_COUNT):
        gradient += hand.prior.precision[angle_index, j] * (pose[RIGID_DIM + j] - hand.prior.mean[j])
    return PRIOR_WEIGHT * gradient
