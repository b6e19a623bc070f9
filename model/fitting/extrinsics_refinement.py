"""Bundle adjustment of the camera extrinsics and the hand shape, with each frame's pose eliminated.

Transforming one view's points is equivalent to applying the inverse transform to the hand, so a view's
derivatives are those of its depth term with respect to the rigid pose parameters. Alternating between poses
and extrinsics would converge slowly.
"""

from dataclasses import replace

import numpy as np

from labeltool_model.fitting.bundle_adjustment import INDEPENDENT_FRAMES
from labeltool_model.fitting.energy import evaluate_energy, linearize_energy
from labeltool_model.fitting.energy_terms import unpack_scan
from labeltool_model.fitting.frame_batch import FrameBatch
from labeltool_model.fitting.gauss_newton import FINAL_STAGE
from labeltool_model.fitting.jacobians import assemble_normal_equations
from labeltool_model.fitting.schur import eliminate_pose
from labeltool_model.fitting.types import SURFACE_DISTANCE, FitResults, Subject, Targets
from labeltool_model.fitting.view_residuals import compute_depth_blocks, split_scan_by_view
from labeltool_model.hand.anatomy import POSE_DIM, POSE_ROTATION, POSE_TRANSLATION, RIGID_DIM, SPHERE_COUNT
from labeltool_model.hand.shape import SHAPE_DIM, Shape, compute_shape_precision

_DAMPING = np.array([0.01] * 3 + [100.0] * 3)
_OVERRELAXATION_FACTOR = 1.5
"""Lengthens the steps, because iterative reweighting overestimates the curvature."""


def compute_extrinsics_step(
    frames: FrameBatch, fits: FitResults, is_free: np.ndarray, pivot: np.ndarray
) -> tuple[Subject, np.ndarray]:
    """Return the updated subject, and a rigid step (V, 6) for each view's points, zero unless `is_free` (V,).

    A step is a translation in world mm followed by a rotation vector about `pivot` (3,), in world mm.
    """
    subject, poses = frames.subject, fits.pose_parameters
    frames = frames._replace(targets=Targets.concatenate(frames.targets))
    system = np.sum([_build_frame_system(frames, row, pose, pivot) for row, pose in enumerate(poses)], 0)
    shape_precision = compute_shape_precision() * max(len(poses) / INDEPENDENT_FRAMES, 1)
    system[:SHAPE_DIM, :SHAPE_DIM] += shape_precision
    system[:SHAPE_DIM, -1] += shape_precision @ subject.shape.deformation
    system[SHAPE_DIM:, SHAPE_DIM:-1] += np.diag(np.tile(_DAMPING, len(is_free)))
    free_indices = np.flatnonzero(np.r_[np.ones(SHAPE_DIM), np.repeat(is_free, RIGID_DIM)])
    step = np.zeros(len(system))
    step[free_indices] = -np.linalg.solve(
        system[np.ix_(free_indices, free_indices)], system[free_indices, -1]
    )
    noise = max(1.48 * float(np.median(fits.depth_statistics[:, SURFACE_DISTANCE])), 1.5)
    shape = Shape(subject.shape.is_left, subject.shape.deformation + step[:SHAPE_DIM])
    view_steps = _OVERRELAXATION_FACTOR * step[SHAPE_DIM:].reshape(-1, RIGID_DIM)
    return replace(subject, shape=shape, noise=noise), view_steps


def _build_frame_system(frames: FrameBatch, row: int, pose: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Return the system of frame `row` over the shape and the views' steps, with `pose` eliminated."""
    hand = frames.subject.arrays
    view_scans = split_scan_by_view(frames.clouds, row)
    hand_dim = POSE_DIM + SHAPE_DIM
    total_dim = hand_dim + RIGID_DIM * len(view_scans)
    _, blocks, sites = evaluate_energy(
        hand, unpack_scan(frames.clouds, row), frames.targets, row, pose, FINAL_STAGE, np.zeros(4)
    )
    jacobian = np.zeros((4 * len(sites), hand_dim))
    system = np.zeros((total_dim, total_dim + 1))
    system[:hand_dim, :hand_dim], system[:hand_dim, -1] = linearize_energy(
        hand, frames.targets, pose, blocks, sites, jacobian
    )
    # The hand rotates about its wrist, and a view about `pivot`.
    view_to_pose = -np.eye(RIGID_DIM)
    view_to_pose[POSE_TRANSLATION, POSE_ROTATION] = np.cross(pose[POSE_TRANSLATION] - pivot, np.eye(3)).T
    for view, scan in enumerate(view_scans):
        view_blocks, _ = compute_depth_blocks(hand, scan, sites[:SPHERE_COUNT], FINAL_STAGE.kernel_scale)
        hessian, gradient = assemble_normal_equations(view_blocks, jacobian)
        indices = slice(hand_dim + RIGID_DIM * view, hand_dim + RIGID_DIM * (view + 1))
        system[:hand_dim, indices] = hessian[:, :RIGID_DIM] @ view_to_pose
        system[indices, :hand_dim] = system[:hand_dim, indices].T
        system[indices, indices] = view_to_pose.T @ hessian[:RIGID_DIM, :RIGID_DIM] @ view_to_pose
        system[indices, -1] = view_to_pose.T @ gradient[:RIGID_DIM]
    return eliminate_pose(system)
