"""Inferring handedness and hand size from labeled keypoints alone."""

import numpy as np

from labeltool_datasets.skeleton import Skeleton
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.fitting.types import Subject
from labeltool_model.hand.anatomy import POSE_DIM
from labeltool_model.hand.keypoint_markers import make_default_markers
from labeltool_model.hand.shape import Shape
from labeltool_model.hand.size import SCALE_RANGE

MIN_KEYPOINT_COUNT = 10
_MIN_SCORE = 0.3
"""The minimum magnitude of the summed log residual ratios, divided by the square root of their count."""


def estimate_label_scale(skeleton: Skeleton, keypoints: np.ndarray) -> float | None:
    """Return the hand's size relative to the mean hand from `keypoints` (N, J, 3), in mm or NaN."""
    rest_positions = make_default_markers(skeleton).compute_positions(np.zeros(POSE_DIM), Shape())
    first, second = np.array(skeleton.edges, np.int64).reshape(-1, 2).T
    lengths = np.linalg.norm(keypoints[:, first] - keypoints[:, second], axis=-1)
    rest_lengths = np.broadcast_to(
        np.linalg.norm(rest_positions[first] - rest_positions[second], axis=-1), lengths.shape
    )
    is_known = np.isfinite(lengths + rest_lengths)
    if is_known.sum() < MIN_KEYPOINT_COUNT:
        return None
    return float(np.clip(lengths[is_known].sum() / rest_lengths[is_known].sum(), *SCALE_RANGE))


def compute_chirality(skeleton: Skeleton, keypoints: np.ndarray) -> np.ndarray:
    """Return (N,) the log ratio of a left hand's residual to a right hand's on `keypoints` (N, J, 3) in mm.

    It is 0 for labels with too few keypoints, and near 0 for a flat hand, which fits both chiralities.
    """
    scale = estimate_label_scale(skeleton, keypoints) or 1.0
    log_ratios = np.zeros(len(keypoints))
    for mirror in (1, -1):
        shape = Shape.from_scale(mirror < 0, scale)
        markers = make_default_markers(skeleton, shape)
        rows = markers.is_usable(keypoints).sum(1) >= MIN_KEYPOINT_COUNT
        poses = solve_inverse_kinematics(Subject(shape), markers, keypoints[rows])
        residuals = np.linalg.norm(markers.compute_positions(poses, shape) - keypoints[rows], axis=-1)
        log_ratios[rows] -= mirror * np.log(2 + np.nanmean(residuals, 1))
    return log_ratios


def estimate_label_mirror(skeleton: Skeleton, keypoints: np.ndarray) -> float | None:
    """Return 1 for right-handed `keypoints` (N, J, 3) in mm, -1 for left-handed ones, None if ambiguous."""
    log_ratios = compute_chirality(skeleton, keypoints)
    score = log_ratios.sum() / np.sqrt(max(int(np.count_nonzero(log_ratios)), 1))
    return float(np.sign(score)) if abs(score) > _MIN_SCORE else None
