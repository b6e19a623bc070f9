"""Building a recording's `Refiner` from its labels, by leave-one-out cross-validation."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from labeltool.engine.fitting.color_calibration import (
    apply_color_prior,
    choose_color_weight,
    learn_landmark_definition,
)
from labeltool.engine.fitting.pose_estimator import PoseEstimate, PoseEstimator
from labeltool.engine.fitting.refinement import (
    SAMPLE_SIZE,
    Refiner,
    compute_label_offsets,
    get_candidates,
    select_label_rows,
)
from labeltool_model.array_utils import concatenate, sample_evenly
from labeltool_model.detection.tracking import number_segments
from labeltool_model.fitting.correction_propagation import (
    LabelResiduals,
)
from labeltool_model.fitting.cross_validation import (
    Calibration,
    choose_kernel,
    choose_network_weight,
    estimate_error_factor,
    estimate_label_std,
    estimate_median_error_factor,
    get_prior_calibration,
)
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.fitting.interpolation import Keyframes
from labeltool_model.fitting.label_model import LabelArrays
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.parallel import map_parallel

_MIN_KEYFRAME_COUNT = 3
MAX_CONTEXT_FRAMES = 128
_MAX_CONTEXT_RADIUS = 12
_CONTEXT_BATCH_SIZE = 48


class TrainingHistory(NamedTuple):
    """Which labels of one recording a network has been trained on."""

    seen: Collection[int] = ()
    """Their frame indices."""
    held_out: Mapping[int, np.ndarray] = {}
    """For some of them, (21, 4): the joints in world mm and their expected errors, from before that."""


def sample_calibration_frames(estimator: PoseEstimator) -> np.ndarray:
    """Return the frames (K,) whose predictions represent the whole track."""
    return sample_evenly(estimator.detections.detected_frames, SAMPLE_SIZE)


def make_refiner(
    estimator: PoseEstimator,
    frame_indices: np.ndarray,
    history: TrainingHistory,
    context_frames: int = MAX_CONTEXT_FRAMES,
    existing_estimate: PoseEstimate | None = None,
    network_errors: np.ndarray | None = None,
) -> Refiner:
    """Return a refiner for `frame_indices` (N,), calibrated on the labels that the network has not seen.

    Parameters
    ----------
    context_frames
        How many frames around the labels may be fitted in all, to smooth the estimates at the labels.
    existing_estimate
        Frames that are fitted already, from `PoseEstimator.release_labels`. If given, no others are fitted.
    network_errors
        (K, 21) the network's expected errors in mm on `sample_calibration_frames`, if they are known.
    """
    if existing_estimate:
        network_errors = existing_estimate.prediction.error
    elif network_errors is None:
        network_errors = estimator.predict(sample_calibration_frames(estimator)).prediction.error
    prior = get_prior_calibration(
        network_errors, estimator.is_single_view, estimator.predictor.has_learned_keypoints
    )
    refiner = apply_color_prior(Refiner(estimator, number_segments(estimator.detections.centers), prior))
    if not len(estimator.observations.frame_indices):
        return refiner
    if not existing_estimate:
        # A frame that is fitted to its own label needs no residual.
        frame_indices = frame_indices[~estimator.observations.has_label(frame_indices)]
    labeled = _read_labeled_frames(estimator, frame_indices)
    refiner = _add_keyframes(refiner, labeled)
    available = existing_estimate.frame_indices if existing_estimate else estimator.detections.detected_frames
    labeled = labeled.take(np.isin(labeled.indices, available) & labeled.labels.is_reliable.any(1))
    if not len(labeled.indices):
        return refiner

    radius = _MAX_CONTEXT_RADIUS
    if not existing_estimate:
        radius = min(context_frames // (2 * len(labeled.indices)), radius)
    context = np.intersect1d(labeled.indices[:, None] + np.arange(-radius, radius + 1), available)
    if existing_estimate:
        estimate = existing_estimate.take(np.searchsorted(available, context))
    else:
        batches = np.array_split(context, -(-len(context) // _CONTEXT_BATCH_SIZE))
        parts = map_parallel(lambda batch: estimator.release_labels(estimator.fit_initial(batch)), batches)
        estimate = concatenate(list(parts))

    embeddings = estimate.prediction.embeddings[np.isin(context, labeled.indices[labeled.is_sampled])]
    if len(embeddings) > 1:
        radius_in_embedding = float(np.median(pdist(embeddings))) + 1e-3
        refiner = replace(refiner, kernel=refiner.kernel._replace(embedding_radius=radius_in_embedding))
    labeled_estimate = estimate.take(np.searchsorted(context, labeled.indices))
    refiner, held_out_offsets = learn_landmark_definition(refiner, labeled_estimate, labeled.labels)
    is_unseen = ~np.isin(labeled.indices, list(set(history.seen) - history.held_out.keys()))
    unseen = labeled.take(labeled.is_sampled & is_unseen & labeled.is_placed.any(1))
    if len(unseen.indices):
        information = unseen.labels.information * unseen.is_placed[..., None, None]
        unseen_estimate = estimate.take(np.searchsorted(context, unseen.indices))
        offsets, rows = refiner.color.local_offsets, np.searchsorted(labeled.indices, unseen.indices)
        refiner = replace(refiner, color=refiner.color._replace(local_offsets=held_out_offsets[rows]))
        refiner = _calibrate(
            refiner, unseen_estimate, unseen.labels._replace(information=information), history
        )
        refiner = replace(refiner, color=refiner.color._replace(local_offsets=offsets))
    residuals = refiner.compute_residuals(estimate, labeled.labels, labeled.indices)
    return _add_residuals(refiner, residuals)


class _LabeledFrames(NamedTuple):
    """K frames with their merged labels."""

    indices: np.ndarray
    """(K,) ascending."""
    labels: LabelArrays
    """In the world frame, without their annotators' offsets."""
    is_placed: np.ndarray
    """(K, J) whether an annotator placed the keypoint, rather than accepting a prediction."""
    is_sampled: np.ndarray
    """(K,) whether the frame belongs to the sample of the whole recording."""

    def take(self, rows: np.ndarray) -> _LabeledFrames:
        return _LabeledFrames(
            self.indices[rows], self.labels.take(rows), self.is_placed[rows], self.is_sampled[rows]
        )


def _read_labeled_frames(estimator: PoseEstimator, frame_indices: np.ndarray) -> _LabeledFrames:
    """Return the labeled frames that influence `frame_indices` (N,)."""
    observations = estimator.observations
    all_indices = np.unique(observations.frame_indices)
    indices = all_indices[select_label_rows(all_indices, frame_indices)]
    merged = estimator.get_unbiased_labels(indices)
    frames, labels, _ = observations.read_rows(observations.get_row_indices(indices))
    is_placed = np.zeros(merged.is_accepted.shape, bool)
    np.logical_or.at(is_placed, np.searchsorted(indices, frames), labels.is_labeled & ~labels.is_accepted)
    return _LabeledFrames(
        indices,
        merged._replace(positions=merged.positions + estimator.subject.bias),
        is_placed,
        np.isin(indices, sample_evenly(all_indices, SAMPLE_SIZE)),
    )


def _add_keyframes(refiner: Refiner, labeled: _LabeledFrames) -> Refiner:
    """Return `refiner` with the noise of the labels, and with their interpolation if there are enough."""
    keypoints = np.where(labeled.labels.is_reliable[..., None], labeled.labels.constrained_positions, np.nan)
    placed = np.where(labeled.is_placed[..., None], keypoints, np.nan)[labeled.is_sampled]
    edges = refiner.estimator.observations.project.skeleton.edges
    refiner = replace(refiner, label_std=estimate_label_std(placed, edges))
    is_keyframe = np.isfinite(keypoints).any((1, 2))
    if is_keyframe.sum() < _MIN_KEYFRAME_COUNT:
        return refiner
    keyframes = Keyframes(labeled.indices[is_keyframe], keypoints[is_keyframe])
    error = Keyframes(*(sample_evenly(each, 2 * SAMPLE_SIZE) for each in keyframes)).cross_validate()
    return replace(refiner, keyframes=keyframes, interpolation_error=error)


def _add_residuals(refiner: Refiner, residuals: LabelResiduals) -> Refiner:
    """Return `refiner` with `residuals` and the kernel that suits them."""
    if not len(residuals.offsets):
        return refiner
    sample = residuals.take(sample_evenly(np.arange(len(residuals.offsets)), SAMPLE_SIZE))
    kernel = choose_kernel(sample, refiner.kernel)
    # `_calibrate` is pessimistic: its frames are unsmoothed, and its networks are partly trained. These
    # residuals are optimistic as far as the network has learned them. They give the two bounds of the error.
    ratio = estimate_median_error_factor(sample, kernel, refiner.label_std)
    return replace(refiner, residuals=residuals, kernel=kernel, min_error_factor=min(ratio, 1.0))


def _calibrate(
    refiner: Refiner, estimate: PoseEstimate, labels: LabelArrays, history: TrainingHistory
) -> Refiner:
    """Return `refiner` calibrated on `labels`, whose frames are estimated again as if they had none."""
    estimator, indices, prediction = refiner.estimator, estimate.frame_indices, estimate.prediction
    for row, index in enumerate(indices.tolist()):
        if (earlier := history.held_out.get(index)) is not None:
            prediction.joints[row], prediction.error[row] = earlier[:, :3], earlier[:, 3]
    estimate = estimator.fit_without_labels(
        indices, prediction, solve_inverse_kinematics(estimator.subject, MODEL_JOINTS, prediction.joints)
    )
    (fitted, weights), (predicted, _) = (
        compute_label_offsets(labels, each) for each in get_candidates(estimator, estimate)
    )
    if not (has_keypoints := weights.any(1)).any():
        return refiner
    fitted, predicted = (
        np.where(weights[..., None] > 0, each, np.nan)[has_keypoints] for each in (fitted, predicted)
    )
    weight = choose_network_weight(fitted, predicted, refiner.calibration.network_weight)
    refiner = choose_color_weight(replace(refiner, calibration=Calibration(weight)), estimate, labels)
    residuals = refiner.compute_residuals(estimate, labels, indices)
    factor = estimate_error_factor(residuals, choose_kernel(residuals, refiner.kernel), refiner.label_std)
    return replace(refiner, calibration=Calibration(weight, factor))
