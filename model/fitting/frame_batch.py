"""Fitting the hand model to a batch of frames, with inverse kinematics and temporal targets."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from labeltool_datasets.geometry import fit_rigid_transform
from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.types import FitResults, Subject, Targets
from labeltool_model.hand.anatomy import (
    ANGLE_AXIS,
    ANGLE_BONE,
    DIGITS,
    INDEX,
    JOINT_COUNT,
    MIDDLE,
    POSE_ANGLES,
    POSE_DIM,
    POSE_ROTATION,
    POSE_TRANSLATION,
    RIGID_DIM,
    RING,
)
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS, Markers
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.point_cloud import PointClouds


class FrameBatch(NamedTuple):
    """The observations of N frames of one subject. The first 21 targets must be the model joints."""

    subject: Subject
    clouds: PointClouds
    targets: Targets

    def fit(
        self, initial_poses: np.ndarray, schedule: np.ndarray = gauss_newton.SEARCH_SCHEDULE
    ) -> FitResults:
        """Fit each frame with `schedule`, starting from `initial_poses` (N, POSE_DIM)."""
        fits = FitResults.from_initial_poses(initial_poses)
        gauss_newton.minimize_energy(
            self.subject.arrays, self.clouds, Targets.concatenate(self.targets), fits, schedule
        )
        return fits

    def refit_from_candidates(
        self,
        fits: FitResults,
        rows: np.ndarray,
        candidate_poses: np.ndarray,
        candidate_centers: np.ndarray | None = None,
    ) -> None:
        """Refit `rows` (K,) from `candidate_poses` (K, POSE_DIM); update `fits` where the energy decreases.

        `candidate_centers` (K, 3) are the centers of the candidates' clouds, by default those of `rows`.
        """
        centers = self.clouds.centers[rows] if candidate_centers is None else candidate_centers
        pairs = np.column_stack([rows, np.arange(len(rows))])
        self._refit_pairs(fits, pairs, np.array(candidate_poses, float), np.array(centers, float))

    def refit_from_adjacent_frames(
        self, fits: FitResults, frame_indices: np.ndarray, row_mask: np.ndarray | None = None
    ) -> None:
        """Refit each frame from the previous frame's pose, then from the next frame's in reverse order.

        `frame_indices` (N,) must be increasing. `row_mask` (N,) selects the rows of `fits` that may change.
        A row changes only if its energy decreases, so unordered frames are unaffected.
        """
        earlier_rows = np.flatnonzero(np.diff(frame_indices) == 1)
        forward_pairs = np.column_stack([earlier_rows + 1, earlier_rows])
        pairs = np.vstack([forward_pairs, forward_pairs[::-1, ::-1]])
        if row_mask is not None:
            pairs = pairs[row_mask[pairs[:, 0]]]
        self._refit_pairs(fits, pairs, fits.pose_parameters, self.clouds.centers)

    def try_finger_swaps(self, fits: FitResults, rows: np.ndarray) -> None:
        """Refit `rows` of `fits` with the flexion of adjacent fingers swapped, to leave a local minimum."""
        for finger in (INDEX, MIDDLE, RING):
            first, second = _get_flexion_indices(finger), _get_flexion_indices(finger + 4)
            poses = fits.pose_parameters[rows]
            is_different = np.abs(poses[:, first] - poses[:, second]).max(1) > 0.6
            poses[:, np.r_[first, second]] = poses[:, np.r_[second, first]]
            self.refit_from_candidates(fits, rows[is_different], poses[is_different])

    def _refit_pairs(
        self, fits: FitResults, pairs: np.ndarray, poses: np.ndarray, centers: np.ndarray
    ) -> None:
        # Any other dtype or memory layout of `pairs` would compile the kernel again.
        pairs = np.ascontiguousarray(pairs, np.int64)
        gauss_newton.refit_from_candidates(
            self.subject.arrays, self.clouds, Targets.concatenate(self.targets), fits, pairs, poses, centers
        )


def _get_flexion_indices(digit: int) -> np.ndarray:
    """Return the pose vector indices of the flexion angles of the digit whose first bone is `digit`."""
    return RIGID_DIM + np.flatnonzero(np.isin(ANGLE_BONE, range(digit, digit + 4)) & (ANGLE_AXIS[:, 0] != 0))


def solve_inverse_kinematics(subject: Subject, markers: Markers, positions: np.ndarray) -> np.ndarray:
    """Return poses (N, POSE_DIM) that fit `markers` to `positions` (N, J, 3), in world mm or NaN."""
    frame_count = len(positions)
    mean_pose = np.zeros(POSE_DIM)
    mean_pose[POSE_ANGLES] = subject.prior.mean
    mean_positions = markers.compute_positions(mean_pose, subject.shape)
    poses = np.tile(mean_pose, (frame_count, 1))
    is_usable = markers.is_usable(positions)
    # The palm is rigid, so it gives the best initial transform. Fingers are used if it has too few markers.
    is_palm = is_usable & np.isin(markers.bones, (0, *DIGITS))
    is_used = np.where(is_palm.sum(1, keepdims=True) >= 4, is_palm, is_usable)
    for marker_mask in np.unique(is_used[is_used.any(1)], axis=0):
        rows = (is_used == marker_mask).all(1)
        rotations, translations = fit_rigid_transform(
            mean_positions[marker_mask], positions[rows][:, marker_mask]
        )
        poses[rows, POSE_TRANSLATION] = translations
        poses[rows, POSE_ROTATION] = Rotation.from_matrix(rotations).as_rotvec()
    empty_targets = Targets.from_positions(MODEL_JOINTS, np.full((frame_count, JOINT_COUNT, 3), np.nan), 1)
    targets = Targets.concatenate(empty_targets, Targets.from_positions(markers, positions, 1.5))
    frames = FrameBatch(subject, PointClouds.empty(frame_count, 1), targets)
    return frames.fit(poses, gauss_newton.TARGETS_ONLY_SCHEDULE).pose_parameters


def make_temporal_targets(subject: Subject, fits: FitResults, frame_indices: np.ndarray) -> Targets:
    """Return targets at the mean of each joint's positions in the previous and the next frame.

    `frame_indices` (N,) must be increasing. A target's variance grows with the local interpolation error, so
    its weight is negligible at a cut and in a recording of unordered frames.
    """
    joints = compute_joints(fits.pose_parameters, subject.shape)
    expected = np.full_like(joints, np.nan)
    variance = np.full(joints.shape[:2], np.inf)
    rows = 1 + np.flatnonzero(frame_indices[2:] - frame_indices[:-2] == 2)
    if len(rows):
        expected[rows] = (joints[rows - 1] + joints[rows + 1]) / 2
        squared_error = np.square(expected[rows] - joints[rows]).mean(-1)
        squared_motion = np.square(joints[rows + 1] - joints[rows - 1]).mean(-1)
        variance[rows] = (
            0.8 * median_filter(squared_error, (9, 1), mode="mirror") + 0.01 * squared_motion + 0.1
        )
    return Targets.from_positions(MODEL_JOINTS, expected, np.sqrt(variance))
