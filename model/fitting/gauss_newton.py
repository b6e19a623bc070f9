"""Damped Gauss-Newton minimization of each frame's energy, and selection among candidate poses."""

import numpy as np

from labeltool_model.fitting.energy import POSE_COLUMNS, FitStage, evaluate_energy, linearize_energy
from labeltool_model.fitting.energy_terms import Scan, unpack_scan
from labeltool_model.fitting.types import FitResults, HandArrays, Targets
from labeltool_model.hand.anatomy import (
    ANGLE_BONE,
    ANGLE_COUNT,
    DIGITS,
    FOREARM,
    JOINT_COUNT,
    POSE_DIM,
    RIGID_DIM,
    SPHERE_COUNT,
)
from labeltool_model.jit import kernel
from labeltool_model.point_cloud import MAX_POINTS, PointClouds

FINAL_STAGE = FitStage(MAX_POINTS, 3.5)
_SCORING_STAGE = FitStage(1024, 3.5)
"""The stage at which `FitResults.energy` is evaluated and candidates are compared."""

# Each row of a schedule is an iteration count followed by the fields of a `FitStage`.
TARGETS_ONLY_SCHEDULE = np.array([[5, 0, 1, 50], [5, 0, 1, 4]], float)
SEARCH_SCHEDULE = np.array([[4, 256, 9, 2], [3, 512, 5, 2], [2, *_SCORING_STAGE]], float)
REFINEMENT_SCHEDULE = np.array([[3, *FINAL_STAGE]], float)
EVALUATION_SCHEDULE = np.empty((0, 4))

_DAMPING = np.array([0.01] * 3 + [30.0] * 3 + [8.0] * ANGLE_COUNT)
OVERRELAXATION_FACTOR = 1.3
"""Lengthens the steps, because iterative reweighting overestimates the curvature."""
_PART_ANGLE_MASKS = np.array([(bone <= ANGLE_BONE) & (bone + 4 > ANGLE_BONE) for bone in (*DIGITS, FOREARM)])
"""(6, ANGLE_COUNT) the angles of each digit and of the forearm."""


@kernel
def _compute_cholesky(hessian: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor of the damped pose block of `hessian`.

    At this size, the overhead of a LAPACK call exceeds the cost of the factorization.
    """
    lower = np.zeros((POSE_DIM, POSE_DIM))
    for i in range(POSE_DIM):
        for j in range(i + 1):
            remainder = hessian[i, j] + _DAMPING[i] * (i == j)
            for k in range(j):
                remainder -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(max(remainder, 1e-9)) if i == j else remainder / lower[j, j]
    return lower


@kernel
def _solve_lower_triangular(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return x with `lower @ x = vector[:POSE_DIM]`."""
    solution = np.empty(POSE_DIM)
    for i in range(POSE_DIM):
        remainder = vector[i]
        for k in range(i):
            remainder -= lower[i, k] * solution[k]
        solution[i] = remainder / lower[i, i]
    return solution


@kernel
def apply_step(pose: np.ndarray, step: np.ndarray) -> None:
    """Update `pose` in place by `step` (POSE_DIM,), whose rotation vector is in world coordinates."""
    angle = np.sqrt(pose[3] ** 2 + pose[4] ** 2 + pose[5] ** 2) + 1e-12
    w, to_quaternion = np.cos(angle / 2), np.sin(angle / 2) / angle
    x, y, z = pose[3] * to_quaternion, pose[4] * to_quaternion, pose[5] * to_quaternion
    # Multiply by the step's unnormalized quaternion (1, a, b, c) from the left.
    a, b, c = step[3] / 2, step[4] / 2, step[5] / 2
    w, x, y, z = (
        w - a * x - b * y - c * z,
        x + a * w + b * z - c * y,
        y + b * w + c * x - a * z,
        z + c * w + a * y - b * x,
    )
    norm = np.sqrt(x * x + y * y + z * z) + 1e-12
    to_rotation_vector = 2 * np.arctan(norm / w) / norm
    for i in range(POSE_DIM):
        pose[i] += step[i]
    pose[3], pose[4], pose[5] = x * to_rotation_vector, y * to_rotation_vector, z * to_rotation_vector


@kernel
def _optimize_pose(
    hand: HandArrays, scan: Scan, targets: Targets, row: int, pose: np.ndarray, schedule: np.ndarray
) -> None:
    """Run the iterations of `schedule` on `pose` in place."""
    statistics = np.zeros(4)
    jacobian = np.zeros((4 * (SPHERE_COUNT + len(targets.markers.bones)), POSE_COLUMNS))
    for stage_index in range(len(schedule)):
        stage = FitStage(int(schedule[stage_index, 1]), schedule[stage_index, 2], schedule[stage_index, 3])
        for _ in range(int(schedule[stage_index, 0])):
            _, blocks, sites = evaluate_energy(hand, scan, targets, row, pose, stage, statistics)
            hessian, gradient = linearize_energy(hand, targets, pose, blocks, sites, jacobian)
            lower = _compute_cholesky(hessian)
            step = _solve_lower_triangular(lower, gradient)
            for i in range(POSE_DIM - 1, -1, -1):  # Back substitution.
                for k in range(i + 1, POSE_DIM):
                    step[i] -= lower[k, i] * step[k]
                step[i] /= lower[i, i]
            for i in range(POSE_DIM):
                step[i] *= -OVERRELAXATION_FACTOR if stage.point_count else -1.0
                step[i] = step[i] if i < 3 else min(max(step[i], -0.5), 0.5)
            apply_step(pose, step)


@kernel
def _update_statistics(hand: HandArrays, scan: Scan, targets: Targets, row: int, fits: FitResults) -> None:
    """Recompute the energy, depth statistics and variance in `row` of `fits` from its pose.

    The first 21 `targets` must be the model joints.
    """
    pose = fits.pose_parameters[row]
    jacobian = np.zeros((4 * (SPHERE_COUNT + len(targets.markers.bones)), POSE_COLUMNS))
    fits.energy[row], blocks, sites = evaluate_energy(
        hand, scan, targets, row, pose, _SCORING_STAGE, fits.depth_statistics[row]
    )
    lower = _compute_cholesky(linearize_energy(hand, targets, pose, blocks, sites, jacobian)[0])
    for joint in range(JOINT_COUNT):
        fits.variance[row, joint] = 0
        for i in range(3):
            for value in _solve_lower_triangular(lower, jacobian[4 * (SPHERE_COUNT + joint) + i]):
                fits.variance[row, joint] += value * value


@kernel
def minimize_energy(
    hand: HandArrays, clouds: PointClouds, targets: Targets, fits: FitResults, schedule: np.ndarray
) -> None:
    """Optimize each row of `fits` in place with `schedule`, starting from its current pose."""
    for row in range(len(fits.pose_parameters)):
        scan = unpack_scan(clouds, row)
        _optimize_pose(hand, scan, targets, row, fits.pose_parameters[row], schedule)
        _update_statistics(hand, scan, targets, row, fits)


@kernel
def refit_from_candidates(
    hand: HandArrays,
    clouds: PointClouds,
    targets: Targets,
    fits: FitResults,
    pairs: np.ndarray,
    candidate_poses: np.ndarray,
    candidate_centers: np.ndarray,
) -> None:
    """Refit each (row, candidate index) of `pairs` in order; update `fits` where the energy decreases.

    A candidate is first translated from its cloud center in `candidate_centers` to the row's.
    `candidate_poses` may be `fits.pose_parameters`, which propagates a good pose along a sequence.
    """
    statistics = np.zeros(4)
    # numba types a global array as read-only, for which it would compile `_optimize_pose` a second time.
    schedule = SEARCH_SCHEDULE.copy()
    for pair in range(len(pairs)):
        row, candidate = pairs[pair, 0], pairs[pair, 1]
        scan = unpack_scan(clouds, row)
        best_pose = fits.pose_parameters[row].copy()
        best_energy = fits.energy[row]
        other_pose = candidate_poses[candidate].copy()
        for i in range(3):
            other_pose[i] += clouds.centers[row, i] - candidate_centers[candidate, i]
        _optimize_pose(hand, scan, targets, row, other_pose, schedule)
        energy = evaluate_energy(hand, scan, targets, row, other_pose, _SCORING_STAGE, statistics)[0]
        if energy < best_energy:
            best_pose, other_pose = other_pose, best_pose
            best_energy = energy
        # Compare per part: one pose rarely has the lower energy for all fingers.
        for part in range(len(_PART_ANGLE_MASKS)):
            mixed_pose = best_pose.copy()
            is_different = False
            for i in range(RIGID_DIM, POSE_DIM):
                if _PART_ANGLE_MASKS[part, i - RIGID_DIM]:
                    mixed_pose[i] = other_pose[i]
                    is_different = is_different or abs(other_pose[i] - best_pose[i]) > 0.25
            if is_different:
                energy = evaluate_energy(hand, scan, targets, row, mixed_pose, _SCORING_STAGE, statistics)[0]
                if energy < best_energy:
                    best_pose, best_energy = mixed_pose, energy
        if best_energy < fits.energy[row]:
            for i in range(POSE_DIM):
                fits.pose_parameters[row, i] = best_pose[i]
            _update_statistics(hand, scan, targets, row, fits)
