"""Keeping the keypoint definition and each track's subject up to date."""

import time
from collections.abc import Iterable, Sequence

from labeltool import progress
from labeltool.artifacts import learned_parameters
from labeltool.artifacts.fingerprint import Fingerprint, InputValues, read_fingerprint
from labeltool.artifacts.kinds import KEYPOINT_DEFINITION, SUBJECT
from labeltool.engine import invalidation
from labeltool.engine.fitting.parameter_estimation import (
    FULL_BUDGET,
    EstimationBudget,
    estimate_parameters,
    select_tracks,
)
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.invalidation import TrackInputs
from labeltool.engine.pipeline.context import Context
from labeltool.engine.pipeline.landmarks import load_current_landmarks
from labeltool.engine.prediction.predictor import Predictor
from labeltool_model.fitting.types import Subject


def make_estimators(
    context: Context, all_inputs: Iterable[TrackInputs], predictor: Predictor | None = None
) -> list[PoseEstimator]:
    """Return estimators with the stored parameters, and with `predictor` or else the context's model."""
    project = context.project
    definition = learned_parameters.load_keypoint_definition(project)
    return [
        PoseEstimator(
            predictor or context.checkpoint.predictor,
            detections,
            learned_parameters.load_subject(project, detections),
            definition,
            observations,
            is_subject_learned=bool(learned_parameters.read_subject_entry(project, detections)),
        ).add_landmarks(load_current_landmarks(context, detections))
        for detections, observations, _ in all_inputs
    ]


def update_parameters(
    context: Context,
    all_inputs: Sequence[TrackInputs],
    budget: EstimationBudget = FULL_BUDGET,
    predictor: Predictor | None = None,
) -> None:
    """Learn the keypoint definition and then each subject, where stale and as far as `budget` allows."""
    deadline = time.monotonic() + budget.seconds
    version = invalidation.TIME_LIMITED_VERSION if budget.is_time_limited else context.model_version
    _update_definition(context, all_inputs, budget, predictor, version)
    if not budget.includes_subjects:
        return
    entries = [learned_parameters.read_subject_entry(context.project, each.detections) for each in all_inputs]
    missing_first = sorted(zip(all_inputs, entries, strict=True), key=lambda pair: bool(pair[1]))
    stale = [
        inputs
        for inputs, entry in missing_first
        for stored in [read_fingerprint(entry)]
        if _fingerprint_subject(context, inputs, version, stored).find_changes(stored)
    ]
    for index, inputs in enumerate(progress.track(stale, "Learning the hand's shape") if stale else []):
        if time.monotonic() > deadline and (index or any(entries)):
            return
        learned = estimate_parameters(make_estimators(context, [inputs], predictor))
        _write_subjects(context, [inputs], learned.subjects, version)


def _update_definition(
    context: Context,
    all_inputs: Sequence[TrackInputs],
    budget: EstimationBudget,
    predictor: Predictor | None,
    version: int,
) -> None:
    project, stored = context.project, KEYPOINT_DEFINITION.read(context.project)
    fingerprint = invalidation.fingerprint_definition(project, all_inputs, version)
    if not (budget.is_forced or fingerprint.find_changes(read_fingerprint(stored))):
        return
    definition, label_count = learned_parameters.load_inherited_definition(project), 0
    all_observations = [inputs.observations for inputs in all_inputs]
    if any(observations.summaries for observations in all_observations):
        indices = select_tracks(all_observations, budget, stored.meta["label_count"] if stored else 0)
        if not (selected := [all_inputs[index] for index in indices]):
            return
        with progress.show_bar("Learning the keypoint definition"):
            estimators = make_estimators(context, selected, predictor)
            definition, subjects, label_count = estimate_parameters(estimators, budget, definition)
        _write_subjects(context, selected, subjects, version)
    content = learned_parameters.serialize_definition(project, definition, label_count)
    context.write(KEYPOINT_DEFINITION, None, content, fingerprint.get_values())


def _fingerprint_subject(
    context: Context, inputs: TrackInputs, version: int, stored: InputValues
) -> Fingerprint:
    fingerprint = invalidation.fingerprint_subject(inputs, version)
    fingerprint |= invalidation.fingerprint_color(load_current_landmarks(context, inputs.detections), stored)
    return fingerprint


def _write_subjects(
    context: Context, all_inputs: Sequence[TrackInputs], subjects: Sequence[Subject], version: int
) -> None:
    for inputs, subject in zip(all_inputs, subjects, strict=True):
        values = _fingerprint_subject(context, inputs, version, {}).get_values()
        context.write(SUBJECT, inputs.detections.track, learned_parameters.serialize_subject(subject), values)
