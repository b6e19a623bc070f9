"""Estimation of each subject's shape, the keypoint definition and the annotators' offsets."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from labeltool.engine.fitting.pose_estimator import PoseEstimator, make_prediction_targets
from labeltool.engine.label_observations import LabelObservations
from labeltool_model.array_utils import concatenate, sample_evenly
from labeltool_model.fitting.bundle_adjustment import SubjectBatch, run_bundle_adjustment
from labeltool_model.fitting.label_model import KeypointDefinition, LabelArrays
from labeltool_model.fitting.types import DEPTH_ENERGY, Subject
from labeltool_model.hand.anatomy import POSE_ANGLES
from labeltool_model.hand.pose_prior import estimate_angle_prior
from labeltool_model.parallel import map_parallel


class EstimationBudget(NamedTuple):
    """The limits of one update of the parameters."""

    label_count: int
    unlabeled_count: int
    """The number of unlabeled frames used for a subject's shape. With several subjects, each gets half."""
    track_count: int
    iteration_count: int
    seconds: float = math.inf
    """After this time no further subject is learned, once there is one."""
    includes_subjects: bool = True
    """Whether stale subjects are learned too, besides those that the keypoint definition is learned with."""
    is_forced: bool = False
    """Whether the keypoint definition is learned even if it is current."""

    @classmethod
    def from_seconds(cls, seconds: float) -> EstimationBudget:
        # Forced, because with noisy depth the network and the shapes improve each other in every round.
        return FULL_BUDGET._replace(
            label_count=min(QUICK_BUDGET.label_count + int(50 * seconds), FULL_BUDGET.label_count),
            track_count=min(math.ceil(seconds), FULL_BUDGET.track_count),
            seconds=seconds,
            is_forced=True,
        )

    @property
    def is_time_limited(self) -> bool:
        return self.seconds < math.inf


FULL_BUDGET = EstimationBudget(label_count=400, unlabeled_count=136, track_count=32, iteration_count=4)
"""A larger budget would barely change the keypoint definition."""
QUICK_BUDGET = EstimationBudget(
    label_count=20, unlabeled_count=24, track_count=3, iteration_count=2, seconds=1, includes_subjects=False
)
_SINGLE_SUBJECT_BUDGET = FULL_BUDGET._replace(label_count=120)


class LearnedParameters(NamedTuple):
    definition: KeypointDefinition
    subjects: list[Subject]
    """One for each estimator."""
    label_count: int
    """The number of labels that were sampled."""


def select_tracks(
    all_observations: Sequence[LabelObservations], budget: EstimationBudget, stored_label_count: int
) -> list[int]:
    """Return the indices of the labeled tracks from which to learn the keypoint definition.

    First comes each annotator's most labeled track, then the last edited, then the rest by label count. The
    list is empty if `budget` allows fewer labels than the stored definition's `stored_label_count`.
    """
    label_counts = [len(observations.summaries) for observations in all_observations]
    labeled = sorted(np.flatnonzero(label_counts).tolist(), key=lambda index: -label_counts[index])
    counts = {index: Counter(all_observations[index].annotators) for index in labeled}
    names = sorted({name for counter in counts.values() for name in counter})
    best_per_annotator = [max(labeled, key=lambda index: counts[index][name]) for name in names]
    by_last_edit = sorted(
        labeled, key=lambda index: max(row.edit_id for row in all_observations[index].summaries)
    )
    ranked = list(dict.fromkeys(best_per_annotator + by_last_edit[-1:] + labeled))
    if not budget.is_time_limited:
        return ranked[: max(budget.track_count, len(names))]  # Every annotator's offset is estimated.
    selected = ranked[: budget.track_count]
    usable_count = min(sum(label_counts[index] for index in selected), budget.label_count)
    return selected if usable_count >= min(sum(label_counts), stored_label_count) else []


def estimate_parameters(
    estimators: Sequence[PoseEstimator],
    budget: EstimationBudget = _SINGLE_SUBJECT_BUDGET,
    prior: KeypointDefinition | None = None,
) -> LearnedParameters:
    """Learn the subjects of `estimators` jointly. With a `prior`, also learn the keypoint definition."""
    definition = estimators[0].keypoint_definition
    has_new_subject = not all(estimator.is_subject_learned for estimator in estimators)
    if has_new_subject:
        budget = budget._replace(
            unlabeled_count=FULL_BUDGET.unlabeled_count, iteration_count=FULL_BUDGET.iteration_count
        )
    total_label_count = sum(len(estimator.observations.summaries) for estimator in estimators)
    label_fraction = budget.label_count / max(total_label_count, 1)
    unlabeled_count = budget.unlabeled_count // min(len(estimators), 2)
    # A new subject's poses are first fitted with the mean hand, and then again with its own shape.
    for _ in range(2 if has_new_subject else 1):
        batches = [
            _make_subject_batch(estimator, label_fraction, budget.label_count // 40, unlabeled_count)
            for estimator in estimators
        ]
        if prior:
            definition = run_bundle_adjustment(batches, definition, prior, budget.iteration_count)
        else:
            batches = [
                replace(batch, labels=_anonymize_labels(batch.labels, definition)) for batch in batches
            ]
            fixed_prior = replace(definition, variance=np.zeros_like(definition.variance))
            run_bundle_adjustment(batches, definition, fixed_prior, budget.iteration_count)
        estimators = [
            replace(estimator, subject=_get_subject(estimator, batch), keypoint_definition=definition)
            for estimator, batch in zip(estimators, batches, strict=True)
        ]
    label_count = sum(int(batch.labels.is_labeled.any(1).sum()) for batch in batches)
    return LearnedParameters(definition, [estimator.subject for estimator in estimators], label_count)


def _get_subject(estimator: PoseEstimator, batch: SubjectBatch) -> Subject:
    """Return the adjusted subject of `batch`. A new one also gets a pose prior from the batch's poses."""
    if estimator.is_subject_learned:
        return batch.subject
    return replace(batch.subject, prior=estimate_angle_prior(batch.fits.pose_parameters[:, POSE_ANGLES]))


def _anonymize_labels(labels: LabelArrays, definition: KeypointDefinition) -> LabelArrays:
    """Return `labels` without annotator names and offsets, so that bundle adjustment keeps the offsets."""
    return definition.remove_offsets(labels, Subject())._replace(
        annotators=np.full_like(labels.annotators, "")
    )


def _make_subject_batch(
    estimator: PoseEstimator, label_fraction: float, min_label_count: int, unlabeled_count: int
) -> SubjectBatch:
    """Sample `label_fraction` of each annotator's labels, and the best-fitting of evenly spaced frames."""
    observations = estimator.observations
    detected_frames = estimator.detections.detected_frames
    selected_rows = [np.empty(0, np.int64)]
    is_detected = np.isfinite(estimator.detections.scores[observations.frame_indices])
    for name in set(observations.annotators):
        rows = np.flatnonzero((observations.annotators == name) & is_detected)
        max_count = max(math.ceil(label_fraction * len(rows)), min_label_count)
        # The newest labels may be the only ones of a new joint.
        newest = nlargest(max_count // 8, rows.tolist(), key=lambda row: observations.summaries[row].edit_id)
        selected_rows += [
            np.array(newest, np.int64),
            sample_evenly(np.setdiff1d(rows, newest), max_count - len(newest)),
        ]
    weighted_labels = estimator.read_weighted_labels(np.sort(np.concatenate(selected_rows)))
    # Sample deterministically, so that the shape changes only when its inputs do.
    unlabeled_frames = np.setdiff1d(
        sample_evenly(detected_frames, unlabeled_count),
        np.r_[observations.frame_indices, observations.no_hand_frames],
    )
    frame_indices = np.union1d(weighted_labels.frame_indices, unlabeled_frames)
    if not len(frame_indices):
        frame_indices = detected_frames[:1]
    chunks = np.array_split(frame_indices, math.ceil(len(frame_indices) / 64))
    estimate = concatenate(list(map_parallel(estimator.fit_initial, chunks)))

    unlabeled_rows = np.flatnonzero(~np.isin(frame_indices, weighted_labels.frame_indices))
    by_energy = np.argsort(estimate.fits.depth_statistics[unlabeled_rows, DEPTH_ENERGY])
    unlabeled_rows = unlabeled_rows[by_energy[: math.ceil(0.75 * len(unlabeled_rows))]]
    labeled_rows = np.searchsorted(frame_indices, weighted_labels.frame_indices)
    estimate = estimate.take(np.r_[labeled_rows, unlabeled_rows])
    empty_labels = LabelArrays.empty(len(unlabeled_rows), weighted_labels.weights.shape[1])
    labels = concatenate([weighted_labels.apply_weights(), empty_labels])
    clouds = estimator.detections.clouds.take(estimate.frame_indices)
    color = estimator.read_color(estimate.frame_indices)
    return SubjectBatch(
        estimator.subject,
        color.mark_occluders(clouds, estimate.prediction) if color else clouds,
        make_prediction_targets(estimate.prediction),
        labels,
        estimate.fits,
        [color.fit_targets] if color else [],
    )
