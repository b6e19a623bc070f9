"""The default recipe: train on the labels, and on the refined poses of other frames as pseudo-labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labeltool import progress
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.training.recipes.fine_tuning import FITTING_SHARE, PreparedLosses
from labeltool.engine.training.recipes.training_data import (
    build_training_data,
    fit_training_frames,
)
from labeltool_model.hand.anatomy import POSE_ANGLES
from labeltool_model.hand.pose_prior import estimate_angle_prior
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import make_mixed_batch, sample_procedural_examples
from labeltool_model.network.loss import compute_losses
from labeltool_model.network.training import Losses

_MIN_PROCEDURAL_COUNT, _UNLABELED_COUNT, _REAL_COUNT, _MAX_LABELED_COUNT = 2, 2, 24, 16
"""Samples per batch. Procedural samples replace the labeled ones that a few labels cannot supply."""


def prepare(
    estimators: Sequence[PoseEstimator], seconds: float, rng: np.random.Generator, view_weight: float = 1.0
) -> PreparedLosses:
    """Fit frames for a round of `seconds`. `view_weight` scales PreView's view prediction loss."""
    estimators = [estimator for estimator in estimators if estimator.is_subject_learned]
    with progress.show_bar("Fitting frames to learn from"):
        fitted = fit_training_frames(estimators, FITTING_SHARE * seconds, rng)
    subjects = {}
    for estimator, estimate in fitted:
        errors = estimator.estimate_errors(estimate).max(1)
        prior = estimate_angle_prior(
            estimate.fits.pose_parameters[errors <= np.quantile(errors, 0.85), POSE_ANGLES]
        )
        subjects[estimator.track] = replace(estimator.subject, prior=prior)
    # Procedural scenes keep the network from forgetting the poses that the recordings do not show.
    procedural = sample_procedural_examples(rng, int(np.clip(10 * seconds, 32, 1200)))

    def make_losses(trained: HandNet, held_out: HeldOutFrames) -> Losses:
        if any(len(estimator.observations.frame_indices) for estimator in estimators):
            trained.has_learned_keypoints.fill_(1)
        labeled, pseudo_labeled, unlabeled, pseudo_label_share = build_training_data(
            fitted, held_out, trained
        )
        labeled_count = min(2 * len(labeled.joints), _MAX_LABELED_COUNT)
        sources = [
            (procedural, max(_MIN_PROCEDURAL_COUNT, (_MAX_LABELED_COUNT - labeled_count) // 2)),
            (labeled, labeled_count),
            (pseudo_labeled, round((_REAL_COUNT - labeled_count) * pseudo_label_share)),
            (unlabeled, _UNLABELED_COUNT),
        ]
        return lambda: compute_losses(trained, make_mixed_batch(sources, rng), view_weight)

    return make_losses, subjects
