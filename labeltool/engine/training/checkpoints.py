"""Loading of trained networks as predictors. `model_registry` tracks which version is current."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from labeltool.artifacts.model_registry import check_current_model, get_model_order, require_model
from labeltool.engine.fitting.refiner_calibration import TrainingHistory
from labeltool.engine.prediction.predictor import Predictor
from labeltool.engine.training.recipes import RECIPES
from labeltool.engine.training.recipes.fine_tuning import FineTuningRecipe
from labeltool.engine.training.validation import TrackPredictions
from labeltool.store import Entry, Project, Track
from labeltool_datasets.errors import InputError
from labeltool_model.hand.anatomy import JOINT_COUNT

_MAX_HELD_OUT_OUTPUTS = 64
_BASE_RECIPES = [name for name, recipe in RECIPES.items() if isinstance(recipe, FineTuningRecipe)]
"""The recipes whose networks output everything that the fit needs."""


class Checkpoint(NamedTuple):
    predictor: Predictor
    base_meta: Mapping[str, Any]
    """The metadata of the model that predicts the hand model's joints."""

    def get_history(self, track: Track) -> TrainingHistory:
        """Return which of the labels of `track` that model has been trained on."""
        held_out = {
            frame: np.reshape(output, (JOINT_COUNT, 4))
            for key, rig_digest, frame, output in self.base_meta.get("held_out_outputs", [])
            if (key, rig_digest) == (track.key, track.recording.rig.digest)
        }
        return TrainingHistory(self.base_meta.get("seen", {}).get(track.recording.name, ()), held_out)


def load_checkpoint(project: Project, version: int) -> Checkpoint:
    """Return the model `version`. 0 is the pretrained model."""
    entry, _ = find_latest_checkpoint(project, RECIPES, version)
    base, _ = find_latest_checkpoint(project, _BASE_RECIPES, version)
    return Checkpoint(_load_predictor(project, entry), base.meta if base else {})


def load_base_predictor(project: Project) -> Predictor:
    """Return the latest model that outputs everything that the fit needs."""
    return _load_predictor(project, find_latest_checkpoint(project, _BASE_RECIPES)[0])


def find_latest_checkpoint(
    project: Project, recipes: Container[str], *preferred_versions: int
) -> tuple[Entry | None, int]:
    """Return the most recently current model of `recipes` and its version, or (None, 0).

    Raise InputError instead of skipping a model that cannot be read.
    """
    check_current_model(project)
    for version in (*preferred_versions, *get_model_order(project)):
        if version == 0:
            if "default" in recipes:
                break
            continue
        entry = require_model(project, version)
        if entry.meta["recipe"] not in RECIPES:
            raise InputError(
                f"Model {version} of {project.path} has the unknown recipe {entry.meta['recipe']!r}. Upgrade "
                "labeltool, or select another model with `labeltool models --use`."
            )
        if entry.meta["recipe"] in recipes:
            return entry, version
    return None, 0


def merge_held_out_outputs(parent: Entry | None, all_outputs: Iterable[TrackPredictions]) -> list[Any]:
    """Return the latest cross-validation outputs of `parent`, and `all_outputs`, for a model's metadata."""
    rows = list(parent.meta.get("held_out_outputs", [])) if parent else []
    for track, frame_indices, (prediction, _) in all_outputs:
        values = np.nan_to_num(np.dstack([prediction.joints, prediction.error])).round(2)
        rows += [
            [track.key, track.recording.rig.digest, frame, row.ravel().tolist()]
            for frame, row in zip(frame_indices.tolist(), values, strict=True)
        ]
    return rows[-_MAX_HELD_OUT_OUTPUTS:]


def _load_predictor(project: Project, entry: Entry | None) -> Predictor:
    recipe = RECIPES[entry.meta["recipe"] if entry else "default"]
    return recipe.make_predictor(recipe.load(project, entry), lambda: load_base_predictor(project))
