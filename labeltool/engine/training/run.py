"""One training of a network, from its parent's evaluation to the new model's metadata."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from labeltool.artifacts import model_registry
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.prediction.predictor import FrameCache, Predictor
from labeltool.engine.training import validation
from labeltool.engine.training.checkpoints import (
    find_latest_checkpoint,
    load_base_predictor,
    merge_held_out_outputs,
)
from labeltool.engine.training.interruption import defer_interrupt
from labeltool.engine.training.recipes import RECIPES
from labeltool.engine.training.recipes.recipe import Recipe
from labeltool.engine.training.schedule import Round, group_by_recording, run_round
from labeltool.store import Entry, Project, Track, evaluation_log
from labeltool.store.label import FrameId
from labeltool_datasets.errors import InputError
from labeltool_model.fitting.types import Subject
from labeltool_model.network.serialization import to_arrays
from labeltool_model.network.training import Network

PROBES_PER_SECOND = 2
MAX_PROBE_COUNT = 64
"""Probes are fitted frames on which the gain of a training is measured."""


class TrainingRun:
    """Call `evaluate_parent`, then `train_round` for each of `iterate_rounds`, and then `finish`."""

    def __init__(
        self, project: Project, recipe_name: str, recipe: Recipe, seconds: float, check: bool
    ) -> None:
        self._project, self._recipe_name, self._recipe = project, recipe_name, recipe
        self._seconds, self._check, self._deadline = seconds, check, time.monotonic() + seconds
        self._selection = self._read_selection()
        self._rng = np.random.default_rng(max(model_registry.list_model_versions(project), default=0))
        torch.manual_seed(0)
        self._parent, parent_version = find_latest_checkpoint(project, [recipe_name])
        _, self._current_version = find_latest_checkpoint(project, RECIPES)
        self._network = recipe.load(project, self._parent)
        self.predictor = self._make_predictor(self._network)
        is_continuation = (
            recipe.continues(self._network, self._parent) if self._parent else recipe_name == "default"
        )
        self._is_comparable = check and parent_version == self._current_version and is_continuation
        self.is_round_complete = False
        """Whether the network is the result of a round, which Ctrl+C may have shortened."""
        self._seen_frames = _get_seen_frames(self._parent)
        self._labeled_frames: set[FrameId] = set()
        self._folds: list[list[FrameId]] = []
        self._fold_outputs: list[validation.TrackPredictions] = []
        if self._is_comparable:
            self._folds = validation.split_into_folds(project, self._seen_frames, recipe.is_cross_validated)
        self._held_out = [frame for fold in self._folds for frame in fold]

    def evaluate_parent(self, estimators: Sequence[PoseEstimator]) -> None:
        """Measure the network before training, which also learns parameters from the held-out labels."""
        project, old_labels = self._project, set[FrameId]()
        if self._is_comparable and not self._held_out:
            # Without new labels, the old ones still show whether training has damaged the network.
            old_labels = self._seen_frames & evaluation_log.get_training_frames(project)
        compared_frames = self._held_out or validation.select_validation_frames(
            project, old_labels, validation.MAX_VALIDATION_FRAMES
        )
        self._compared_instances = validation.list_instances(project, compared_frames)
        probe_count = min(int(PROBES_PER_SECOND * self._seconds), MAX_PROBE_COUNT) * self._is_comparable
        self._probes = validation.sample_fitted_poses(project, probe_count)
        self._keypoints_before = self._predict_keypoints(estimators)

    def iterate_rounds(self) -> Iterator[float]:
        """Yield each round's duration in seconds. It starts at once, and includes the preparation."""
        for remaining_count in range(math.ceil(self._seconds / self._recipe.round_seconds) or 1, 0, -1):
            start, self._label_revision = time.monotonic(), self._project.labels.revision
            duration = max(self._deadline - start, 0) / remaining_count
            self._round = Round(duration, start + duration, min(self._seconds, 1))
            yield duration

    def train_round(self, estimators: Sequence[PoseEstimator], cache: FrameCache) -> Mapping[Track, Subject]:
        """Train until the end of the round, and return the subjects that the recipe has updated."""
        make_phase, subjects = self._recipe.prepare(estimators, cache, self._round.seconds, self._rng)
        self._labeled_frames |= evaluation_log.get_training_frames(self._project)

        def evaluate_fold(network: Network, fold: list[FrameId]) -> None:
            instances = [
                (track, index)
                for track, index in self._compared_instances
                if (track.recording.name, index) in fold
            ]
            self._fold_outputs += validation.run_predictor(
                self._make_predictor(network), estimators, instances
            )

        # Only the first round cross-validates. Other recipes never train on the held-out frames.
        folds, excluded = (self._folds, []) if self._recipe.is_cross_validated else ([], self._held_out)
        self.is_round_complete = False
        with defer_interrupt():
            run_round(self._network, make_phase, self._round, folds, excluded, evaluate_fold)
            self.is_round_complete = True
        self._folds = []
        return subjects

    def finish(self, estimators: Sequence[PoseEstimator]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the weights and the metadata of the new model."""
        project, held_out, arrays = self._project, self._held_out, to_arrays(self._network)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(
                f"Training diverged, so model {self._current_version} stays in use. Pass a lower --rate."
            )
        before, after = self._keypoints_before, self._predict_keypoints(estimators)
        comparison = validation.compare_errors(
            *(
                validation.measure_label_errors(project, self._compared_instances, each)
                for each in (before, after)
            )
        )
        is_superseded = self._read_selection() != self._selection
        learned_frames = self._labeled_frames.difference(() if self._recipe.is_cross_validated else held_out)
        return arrays, {
            "recipe": self._recipe_name,
            "labels": self._label_revision,
            "joints": getattr(self._network, "joints", None),
            "labelled": len(self._labeled_frames),
            "seen": group_by_recording(self._seen_frames | learned_frames),
            "held_out": len(held_out),
            "held_out_mm": comparison.errors_mm if held_out else None,
            "held_out_outputs": merge_held_out_outputs(self._parent, self._fold_outputs),
            "gain": validation.measure_gain(self._probes, before, after),
            "accepted": not (comparison.is_worse or is_superseded),
            "verdict": "Another model became current during training."
            if is_superseded
            else self._describe(comparison),
        }

    def _make_predictor(self, network: Network) -> Predictor:
        return self._recipe.make_predictor(network, lambda: load_base_predictor(self._project))

    def _predict_keypoints(
        self, estimators: Sequence[PoseEstimator]
    ) -> dict[validation.Instance, np.ndarray]:
        """Return the keypoints of the compared frames and the probes, by a fold's network if there is one."""
        outputs = validation.run_predictor(
            self.predictor, estimators, [*self._compared_instances, *self._probes]
        )
        return validation.convert_to_keypoints(estimators, outputs + self._fold_outputs)

    def _read_selection(self) -> tuple[list[int], int]:
        return model_registry.get_selected_versions(self._project), model_registry.get_model_version(
            self._project
        )

    def _describe(self, comparison: validation.Comparison) -> str:
        name = f"model {self._current_version}" if self._current_version else "the pretrained model"
        if not self._is_comparable:
            reason = "which is of another recipe or size" if self._check else "as requested"
            return f"Not compared with {name}, {reason}."
        if comparison.errors_mm is None:
            return f"Not compared with {name}: no frame has placed keypoints."
        before, after = comparison.errors_mm
        relation = (
            "Worse than" if comparison.is_worse else "No worse than" if after <= before else "Within noise of"
        )
        count = len(self._held_out)
        frames = f"{count} held-out frames" if count else "the labels that both have learned"
        return f"{relation} {name} on {frames}: the network's error is {after:.1f} mm, against {before:.1f}."


def _get_seen_frames(saved: Entry | None) -> set[FrameId]:
    """Return the frames whose labels a model or its ancestors have learned."""
    learned = saved.meta.get("seen", {}) if saved else {}
    return {(name, frame) for name, frames in learned.items() for frame in frames}
