"""Fitting the hand model to labels, and then to the depth. Does not import torch."""

from collections.abc import Sequence

import numpy as np

from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.label_model import KeypointDefinition, LabelArrays
from labeltool_model.fitting.pose_fitter import FitConfig, PoseCandidates, fit_poses
from labeltool_model.fitting.types import Targets
from labeltool_model.hand.anatomy import ANGLE_BONE, FOREARM

_LABELS_ONLY_FIT = FitConfig(gauss_newton.TARGETS_ONLY_SCHEDULE)
_DEPTH_FIT = FitConfig(finger_swap_fraction=1, is_refined=True)


def refit_from_labels(
    unlabeled_batch: FrameBatch,
    definition: KeypointDefinition,
    labels: LabelArrays,
    weights: np.ndarray | float,
    initial_poses: Sequence[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the poses (N, POSE_DIM) fitted to `labels` alone, and those refitted to the depth.

    `labels` must have the annotator offsets removed. Where the depth gives no constraint, as for an occluded
    finger, the fit follows the label. `weights` (N, J) down-weights outliers. `initial_poses` are further
    candidates (N, POSE_DIM); all but the first may contain NaN.
    """
    subject = unlabeled_batch.subject
    label_targets = definition.make_targets(labels)
    points = labels.constrained_positions
    has_enough_joints = definition.markers.is_usable(points).sum(1) >= 4
    labels_only_batch = unlabeled_batch._replace(
        targets=Targets.concatenate(unlabeled_batch.targets.scale_information(0.0), label_targets)
    )
    initial = np.where(
        has_enough_joints[:, None],
        solve_inverse_kinematics(subject, definition.markers, points),
        initial_poses[0],
    )
    label_poses = fit_poses(labels_only_batch, initial, _LABELS_ONLY_FIT).pose_parameters

    # Noisy depth has a low weight. Reduce the label's weight too, or the fit would reproduce the label.
    batch = unlabeled_batch._replace(
        targets=Targets.concatenate(
            unlabeled_batch.targets, label_targets.scale_information(weights * subject.depth_weight**0.5)
        )
    )
    all_poses = (label_poses, *initial_poses[1:])
    candidate_rows = [np.flatnonzero(np.isfinite(poses[:, 0])) for poses in all_poses]
    candidates = [
        PoseCandidates(rows, poses[rows]) for rows, poses in zip(candidate_rows, all_poses, strict=True)
    ]
    pose_parameters = fit_poses(batch, initial_poses[0], _DEPTH_FIT, candidates).pose_parameters
    # Labels do not constrain the forearm.
    forearm_columns = 6 + np.flatnonzero(ANGLE_BONE == FOREARM)
    label_poses[:, forearm_columns] = pose_parameters[:, forearm_columns]
    return label_poses, pose_parameters
