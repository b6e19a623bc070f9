"""A project's training examples: labeled frames, pseudo-labeled frames and unlabeled frames."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from labeltool.artifacts.detections import HandDetections
from labeltool.engine.fitting.pose_estimator import PoseEstimate, PoseEstimator
from labeltool.engine.fitting.refiner_calibration import TrainingHistory, make_refiner
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.prediction.point_cloud_predictor import PointCloudPredictor
from labeltool_datasets.limits import MAX_VIEWS
from labeltool_model.array_utils import concatenate, sample_evenly
from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import Examples
from labeltool_model.network.inference import Prediction
from labeltool_model.parallel import map_parallel

WINDOW_FRAMES = 32
"""Frames are fitted in windows of this length, so that adjacent frames can correct each other."""
MAX_FRAMES = 8192
CONFIDENT_FRACTION = 0.8
"""The fraction of the fitted frames, those with the lowest expected error, that become pseudo-labels."""
MAX_ERROR_RATIO = 0.5
"""A refined pose is better than the network's if its expected error is at most this fraction of that."""
_COVERED_DISTANCE = 0.8
"""A label covers the frames within this many standard deviations of its embedding."""


class TrainingData(NamedTuple):
    """Targets are the network's 21 joints, chosen so that they convert to the refined keypoints."""

    labeled: Examples
    pseudo_labeled: Examples
    unlabeled: Examples
    pseudo_label_share: float
    """From 0 to 1: the pseudo-labels among the frames whose expected error is low enough to be one."""


def fit_training_frames(
    estimators: Sequence[PoseEstimator], seconds: float, rng: np.random.Generator
) -> list[tuple[PoseEstimator, PoseEstimate]]:
    """Fit as many frames as `seconds` allow, labeled ones first, and return them by recording."""
    deadline = time.monotonic() + seconds

    def fit_window(window: tuple[int, np.ndarray]) -> tuple[int, PoseEstimate]:
        estimator = estimators[window[0]]
        return window[0], estimator.fit_final(estimator.fit_initial(window[1]))

    def is_in_budget(item: tuple[int, object]) -> bool:
        return item[0] < 2 or (time.monotonic() < deadline and item[0] * WINDOW_FRAMES < MAX_FRAMES)

    windows = takewhile(is_in_budget, enumerate(_iterate_windows(estimators, rng)))
    fitted, results = list(map_parallel(fit_window, (window for _, window in windows))), []
    for estimator_index in sorted({estimator_index for estimator_index, _ in fitted}):
        estimate = concatenate([part for index, part in fitted if index == estimator_index])
        estimator, (_, rows) = (
            estimators[estimator_index],
            np.unique(estimate.frame_indices, return_index=True),
        )
        results.append((estimator, estimator.release_labels(estimate.take(rows))))
    return results


def build_training_data(
    fitted: Sequence[tuple[PoseEstimator, PoseEstimate]], held_out: HeldOutFrames, network: HandNet
) -> TrainingData:
    """Return examples of the `fitted` frames for `network`, without any use of the `held_out` ones."""
    parts, selected_count, candidate_count = [], 0, 0.0
    for estimator, estimate in fitted:
        estimator = replace(estimator, observations=estimator.observations.exclude_frames(held_out))
        estimate = estimate.take(
            ~np.isin(estimate.frame_indices, list(held_out.get(estimator.observations.recording.name, ())))
        )
        if not len(indices := estimate.frame_indices):
            continue
        # The network is about to learn these labels, so the refiner keeps its prior calibration.
        refiner = make_refiner(
            estimator,
            indices,
            TrainingHistory(estimator.observations.frame_indices),
            existing_estimate=estimate,
        )
        batches = np.array_split(np.arange(len(indices)), -(-len(indices) // 128))
        poses = concatenate([refiner.refine(estimate.take(batch)) for batch in batches])
        joints = _find_network_targets(
            replace(estimator, predictor=PointCloudPredictor(network)), poses.pose_parameters, poses.joints
        )
        is_labeled = estimator.get_unbiased_labels(indices).is_reliable.any(1)
        is_selected = _select_pseudo_labels(estimate.prediction, poses.model_joint_error, is_labeled)
        selected_count += int(is_selected.sum())
        candidate_count += CONFIDENT_FRACTION * (~is_labeled).sum()
        groups = (is_labeled, joints), (is_selected, joints), (~is_labeled, joints * np.nan)
        parts.append(
            [make_examples(estimator.detections, indices[rows], targets[rows]) for rows, targets in groups]
        )
    if not parts:
        parts = [[make_examples(fitted[0][0].detections, np.empty(0, np.int64), np.empty((0, 21, 3)))] * 3]
    labeled, pseudo_labeled, unlabeled = (concatenate(group) for group in zip(*parts, strict=True))
    return TrainingData(labeled, pseudo_labeled, unlabeled, min(selected_count / max(candidate_count, 1), 1))


def _select_pseudo_labels(prediction: Prediction, errors: np.ndarray, is_labeled: np.ndarray) -> np.ndarray:
    """Return (N,) which frames' refined poses, with expected `errors` (N, 21) in mm, become pseudo-labels.

    A pose that is no better than the `prediction` reinforces the network's errors. That is harmful close to
    a label, but elsewhere it keeps the network from overfitting the labels.
    """
    errors, embeddings = errors.mean(1), prediction.embeddings
    is_better = errors <= MAX_ERROR_RATIO * prediction.error.mean(1)
    label_distances = cdist(embeddings, sample_evenly(embeddings[is_labeled], 256)).min(1, initial=np.inf)
    is_uncovered = label_distances > _COVERED_DISTANCE * np.linalg.norm(embeddings.std(0))
    return ~is_labeled & (errors <= np.quantile(errors, CONFIDENT_FRACTION)) & (is_better | is_uncovered)


def _find_network_targets(estimator: PoseEstimator, poses: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Return the network outputs (N, 21, 3) that convert to `keypoints` (N, J, 3), in world mm.

    The search starts from the joints of `poses` (N, POSE_DIM).
    """
    weights = np.eye(JOINT_COUNT)[:, estimator.keypoint_definition.markers.bones % JOINT_COUNT]
    weights /= weights.sum(1, keepdims=True).clip(1)
    joints = compute_joints(poses, estimator.subject.shape)
    anchors = estimator.observations.project.skeleton.anchors
    if estimator.predictor.has_learned_keypoints and np.isin(anchors, (0, 1)).all():
        # Every keypoint is one of the network's joints, so the conversion needs no inverse kinematics.
        return joints + anchors.T / anchors.sum(0).clip(1)[:, None] @ np.nan_to_num(
            keypoints - anchors @ joints
        )
    for _ in range(4):
        joints += weights @ np.nan_to_num(keypoints - estimator.convert_to_keypoints(joints)[1])
    return joints


def make_examples(detections: HandDetections, frame_indices: np.ndarray, joints: np.ndarray) -> Examples:
    """Return frames (N,) with `joints` (N, 21, 3) in world mm, padded to join those of any other rig."""
    clouds, count = detections.clouds.take(frame_indices), len(frame_indices)
    camera_centers = np.pad(
        clouds.camera_centers, ((0, 0), (0, MAX_VIEWS - clouds.camera_centers.shape[1]), (0, 0))
    )
    mirror, scale = np.full(count, detections.mirror), np.full(count, detections.scale)
    return Examples(
        clouds._replace(camera_centers=camera_centers),
        joints,
        np.ones(count, bool),
        mirror,
        scale,
        np.zeros(count, bool),
        np.tile(detections.down_direction, (count, 1)),
    )


def _iterate_windows(
    estimators: Sequence[PoseEstimator], rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield estimator indices with windows of frames in random order, alternating with the labeled frames."""
    labeled, others = [], []
    for estimator_index, estimator in enumerate(estimators):
        with_hand = estimator.observations.get_frames_with_hand(estimator.detections)
        labeled_indices = np.intersect1d(with_hand, estimator.observations.frame_indices)
        labeled += [
            (estimator_index, labeled_indices[start : start + WINDOW_FRAMES])
            for start in range(0, len(labeled_indices), WINDOW_FRAMES)
        ]
        others += [
            (estimator_index, with_hand[start : start + WINDOW_FRAMES])
            for start in range(0, len(with_hand), WINDOW_FRAMES)
        ]
    order = np.r_[rng.permutation(len(labeled)), rng.permutation(len(others)) + 0.5]
    return ((labeled + others)[index] for index in np.argsort(order))
