"""Training an encoder through the hand model on half-labeled batches, after Wang et al. 2020."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.training.recipes.fine_tuning import PreparedLosses
from labeltool_model.baselines.generative.encoder import (
    GenerativeBatch,
    PoseEncoder,
    compute_generative_losses,
)
from labeltool_model.baselines.generative.loss import LossWeights
from labeltool_model.hand.keypoint_markers import make_default_markers
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.training import Losses

_HALF_BATCH_SIZE = 16


def prepare(
    weights: LossWeights, estimators: Sequence[PoseEstimator], seconds: float, rng: np.random.Generator
) -> PreparedLosses:
    return partial(_make_losses, weights, estimators, rng), {}


def _make_losses(
    weights: LossWeights,
    estimators: Sequence[PoseEstimator],
    rng: np.random.Generator,
    network: HandNet,
    held_out: HeldOutFrames,
) -> Losses:
    assert isinstance(network, PoseEncoder)
    markers = make_default_markers(estimators[0].observations.project.skeleton)
    sources = []
    for estimator in estimators:
        detections, observations = estimator.detections, estimator.observations.exclude_frames(held_out)
        hand_frames = observations.get_frames_with_hand(detections)
        if len(hand_frames):
            sources.append(
                (
                    detections,
                    observations,
                    hand_frames,
                    np.intersect1d(hand_frames, observations.frame_indices),
                )
            )

    def compute_batch_losses() -> dict[str, Tensor]:
        detections, observations, hand_frames, labeled_frames = sources[rng.integers(len(sources))]
        frame_indices = np.r_[
            rng.choice(hand_frames, _HALF_BATCH_SIZE),
            rng.choice(labeled_frames if len(labeled_frames) else hand_frames, _HALF_BATCH_SIZE),
        ]
        return compute_generative_losses(
            network,
            GenerativeBatch(
                detections.clouds.take(frame_indices),
                observations.merge_by_frame(frame_indices),
                detections.mirror,
            ),
            markers,
            weights,
            rng,
        )

    return compute_batch_losses
