"""Scoring labels with the generative loss."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from labeltool import progress
from labeltool.artifacts.poses import load_poses
from labeltool.auditing.refit import refit_from_labels
from labeltool.distributed import map_distributed
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool_model.baselines.generative.images import compute_gaussian_images
from labeltool_model.baselines.generative.loss import (
    LossWeights,
    compute_generative_terms,
    compute_joint_loss,
)
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.hand.anatomy import POSE_DIM
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics_torch import PoseTensors, compute_forward_kinematics

_BATCH_SIZE = 32


class LabelScores(NamedTuple):
    """The fit results of N labels."""

    pose_parameters: np.ndarray
    """(N, POSE_DIM) the poses fitted to the depth, which follow the label where the hand is occluded."""
    scores: np.ndarray
    """(N,) the decrease in generative loss from the label's pose to the fitted pose."""
    residuals: np.ndarray
    """(N, J) distance in mm from the label to the fitted hand; NaN for an unlabeled joint."""


def score_labels(estimator: PoseEstimator) -> LabelScores:
    """Score every label in `estimator.observations`; NaN where the frame has no hand.

    `estimator.predictor` must not have been trained on the labels. The stored poses may depend on them, so
    they serve only as initial poses, among which the depth term decides.
    """
    observations = estimator.observations
    label_count = len(observations.frame_indices)
    poses = load_poses(observations.project, observations.track)
    shapes = ((POSE_DIM,), (), estimator.keypoint_definition.variance.shape)
    scores = LabelScores(*(np.full((label_count, *shape), np.nan) for shape in shapes))
    rows = np.flatnonzero(np.isfinite(estimator.detections.scores[observations.frame_indices]))
    batches = [rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE)]
    tasks = (
        (batch, [poses.pose_parameters[observations.frame_indices[batch]]] if poses else [])
        for batch in batches
    )
    results = map_distributed(partial(_score_batch, estimator), tasks) if batches else []
    for batch, batch_scores in zip(
        batches, progress.track(results, f"Auditing {observations.recording.name}", len(batches)), strict=True
    ):
        for array, values in zip(scores, batch_scores, strict=True):
            array[batch] = values
    return scores


def _score_batch(estimator: PoseEstimator, task: tuple[np.ndarray, list[np.ndarray]]) -> LabelScores:
    """Score one `task`: observation rows (N,) and a list of further initial poses (N, POSE_DIM)."""
    rows, stored_poses = task
    frame_indices, labels, joint_weights = estimator.read_weighted_labels(rows)
    labels = estimator.keypoint_definition.remove_offsets(labels, estimator.subject)
    subject = estimator.subject
    definition = estimator.keypoint_definition
    clouds = estimator.detections.clouds.take(frame_indices)
    prediction = estimator.predict(frame_indices).prediction
    label_targets = definition.make_targets(labels)
    initial_poses = [solve_inverse_kinematics(subject, MODEL_JOINTS, prediction.joints), *stored_poses]
    for candidates in estimator.make_color_candidates(frame_indices):
        initial_poses.append(np.full_like(initial_poses[0], np.nan))
        initial_poses[-1][candidates.rows] = candidates.poses
    unlabeled_batch = estimator.make_unlabeled_batch(frame_indices, prediction, clouds)
    label_poses, pose_parameters = refit_from_labels(
        unlabeled_batch, definition, labels, joint_weights, initial_poses
    )

    images = compute_gaussian_images(clouds)
    loss_weights = LossWeights()
    pose_tensors = [
        PoseTensors.from_parameters(parameters, subject.shape)
        for parameters in (label_poses, pose_parameters)
    ]
    with torch.inference_mode():
        hands = [compute_forward_kinematics(pose, subject.shape) for pose in pose_tensors]
        label_loss, fitted_loss = (
            sum(compute_generative_terms(pose, hand, images, loss_weights).values())
            for pose, hand in zip(pose_tensors, hands, strict=True)
        )
        # One outlier joint barely changes a pose that the other joints constrain, so add its distance.
        to_tensor = hands[1].origins.new_tensor
        joints = hands[1].transform_points(
            definition.markers.bones, to_tensor(np.nan_to_num(definition.markers.local_positions))
        )
        joint_loss = compute_joint_loss(
            joints,
            to_tensor(label_targets.positions),
            to_tensor(label_targets.information * definition.noise**2),
            2 * definition.noise,
        )
        scores = (label_loss - fitted_loss + loss_weights.joint * joint_loss).numpy()
    return LabelScores(
        pose_parameters,
        scores,
        labels.normalize_information().compute_residuals(
            definition.markers.compute_positions(pose_parameters, subject.shape)
        ),
    )
