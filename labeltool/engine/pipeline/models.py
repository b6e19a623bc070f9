"""Training the next model, in rounds that each start from the current labels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import KEYPOINT_DEFINITION, SUBJECT, ArtifactKind, Content
from labeltool.artifacts.learned_parameters import serialize_subject
from labeltool.artifacts.model_registry import add_model
from labeltool.engine import invalidation
from labeltool.engine.fitting.parameter_estimation import EstimationBudget
from labeltool.engine.invalidation import TrackInputs
from labeltool.engine.pipeline.context import Context
from labeltool.engine.pipeline.detections import update_detections
from labeltool.engine.pipeline.landmarks import update_landmarks
from labeltool.engine.pipeline.parameters import make_estimators, update_parameters
from labeltool.engine.prediction.predictor import FrameArrays
from labeltool_datasets.errors import InputError


def train_model(
    context: Context,
    recipe_name: str,
    options: Mapping[str, Any],
    seconds: float,
    check: bool,
    is_automatic: bool = False,
) -> tuple[int, Mapping[str, Any]]:
    """Train and store a model as `labeltool.train` describes, and return its version and metadata.

    After Ctrl+C, the model trained so far is validated and stored before KeyboardInterrupt is raised.
    """
    from labeltool.engine.training.recipes import find_recipe
    from labeltool.engine.training.run import TrainingRun

    recipe, all_inputs = find_recipe(recipe_name, **options), update_detections(context)
    if not any(
        len(observations.get_frames_with_hand(detections)) for detections, observations, _ in all_inputs
    ):
        raise InputError(
            f"No hand was found in {context.project.path}. "
            "Check the depth scale, or point it out in the editor."
        )
    update_landmarks(context, all_inputs)
    run = TrainingRun(context.project, recipe_name, recipe, seconds, check)
    run.evaluate_parent(make_estimators(context, all_inputs, run.predictor))
    initial_inputs, is_interrupted = all_inputs, False
    try:
        for round_seconds in run.iterate_rounds():
            all_inputs = update_detections(context)
            update_landmarks(context, all_inputs)
            if recipe.fitting_share:
                budget = EstimationBudget.from_seconds(recipe.fitting_share * round_seconds)
                update_parameters(context, all_inputs, budget, run.predictor)
            estimators = make_estimators(context, all_inputs, run.predictor)
            for track, subject in run.train_round(estimators, partial(update_frame_arrays, context)).items():
                context.update_entry(SUBJECT, track, serialize_subject(subject))
    except KeyboardInterrupt:
        if not run.is_round_complete:
            progress.show_warning("Training was interrupted without a result. The current model stays.")
            raise
        is_interrupted = True
        progress.show_info("Validating the model trained so far. Another Ctrl+C discards it.")
    # The compared frames may be in a track that has lost its hand meanwhile, through a withdrawn hint.
    inputs_by_track = {inputs.detections.track: inputs for inputs in (*initial_inputs, *all_inputs)}
    arrays, meta = run.finish(make_estimators(context, inputs_by_track.values(), run.predictor))
    version = add_model(context.project, arrays, meta | {"automatic": is_automatic})
    if meta["accepted"] and recipe.fitting_share:
        _mark_parameters_current(context, all_inputs, version)
    if is_interrupted:
        outcome = "is the current model" if meta["accepted"] else "was stored, but the current model stays"
        progress.show_info(f"Model {version} {outcome}. {meta['verdict']}")
        raise KeyboardInterrupt
    return version, meta


def update_frame_arrays(
    context: Context,
    kind: ArtifactKind,
    detections: HandDetections,
    frame_indices: np.ndarray,
    compute: Callable[[np.ndarray], FrameArrays],
) -> FrameArrays:
    """Return `compute` of ascending `frame_indices`, running it only for the frames that `kind` lacks."""
    entry, fingerprint = (
        kind.read(context.project, detections.track),
        invalidation.fingerprint_frame_arrays(detections),
    )
    parts = [entry.arrays] if entry and not fingerprint.find_changes(read_fingerprint(entry)) else []
    missing = np.setdiff1d(frame_indices, parts[0]["frames"]) if parts else frame_indices
    parts.append({"frames": missing, **compute(missing)})
    _, _, rows = np.intersect1d(
        frame_indices, np.concatenate([part["frames"] for part in parts]), return_indices=True
    )
    arrays = {key: np.concatenate([part[key] for part in parts])[rows] for key in parts[-1]}
    if len(missing):
        context.write(kind, detections.track, Content(arrays, {}), fingerprint.get_values())
    return arrays


def _mark_parameters_current(context: Context, all_inputs: Sequence[TrackInputs], version: int) -> None:
    """Mark the parameters as current for the new model `version`, if they were learned from all labels.

    Its training targets assume these parameters, so learning them again would make them inconsistent with it.
    """
    stored = KEYPOINT_DEFINITION.read(context.project)
    label_count = sum(len(inputs.observations.summaries) for inputs in all_inputs)
    if stored and 0 < label_count <= stored.meta["label_count"]:
        context.update_entry(KEYPOINT_DEFINITION, None, model=version)
        for inputs in all_inputs:
            context.update_entry(SUBJECT, inputs.detections.track, model=version)
