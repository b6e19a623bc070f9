"""Training and testing the paper's networks on one split, under the same conditions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from labeltool import progress
from labeltool.engine import pipeline
from labeltool.engine.prediction.preview_predictor import make_view_pairs
from labeltool.engine.training.recipes import RECIPES
from labeltool.engine.training.recipes.preview import MAX_FRAME_COUNT, PreViewRecipe
from labeltool.experiments.split import RecordingSubset, keep_labels, subsample_frames
from labeltool.io.evaluation import compute_scores
from labeltool.store import Project
from labeltool_datasets.errors import InputError
from labeltool_model.array_utils import concatenate
from labeltool_model.baselines.preview.network import PreView
from labeltool_model.baselines.preview.objective import ViewPairs, fit_probe
from labeltool_model.network.training import Network, Trainer, TrainingPhase

PROBE_COUNT = 10
"""The number of random label subsets that a linear probe is fitted to."""


def run_training_phase(network: Network, phase: TrainingPhase, description: str) -> None:
    for _ in progress.track(Trainer(network).run(phase), description, math.ceil(phase.steps)):
        pass


class ExperimentRunner:
    """Trains each network once, with the same frames, labels, seed and number of steps."""

    def __init__(
        self,
        project: Project,
        splits: tuple[list[RecordingSubset], list[RecordingSubset]],
        label_counts: Sequence[int],
        options: dict[str, Any],
    ) -> None:
        self.project = project
        self.splits = splits
        self.options = options
        cache = partial(pipeline.update_frame_arrays, pipeline.Context(project))
        self.training_pairs, self.test_pairs = (
            concatenate(
                make_view_pairs(cache, *subset) for subset in subsample_frames(subsets, MAX_FRAME_COUNT)
            )
            for subsets in splits
        )
        if not (
            self.training_pairs.has_second_view.any()
            and len(self.training_pairs.labeled_rows) > 1
            and len(self.test_pairs.has_second_view)
        ):
            raise InputError(
                f"The first two cameras of {project.path} show the hand in too few labelled frames."
            )
        self.label_counts = sorted(
            {min(count, len(self.training_pairs.labeled_rows)) for count in label_counts}
        )
        """The numbers of labels to try."""
        self._networks: dict[tuple[PreViewRecipe, int], PreView] = {}

    def train_network(self, name: str, label_count: int = 0, **options: Any) -> PreView:
        """Return the network of recipe `name`, trained with `label_count` labels."""
        recipe = RECIPES[name]
        assert isinstance(recipe, PreViewRecipe)
        recipe = replace(recipe, **self.options | options)
        if (recipe, label_count) not in self._networks:
            torch.manual_seed(0)
            network = recipe.load(self.project, None)
            phase = recipe.make_training_phase(
                network, self._subsample_labels(label_count, 0), np.random.default_rng(0)
            )
            run_training_phase(network, phase, f"{name}, code size {network.code_size}, {label_count} labels")
            self._networks[recipe, label_count] = network
        return self._networks[recipe, label_count]

    def evaluate_network(self, network: PreView) -> dict[str, float]:
        """Return `mean_mm`, `js80` and `fs80` of `network` on the test frames."""
        return compute_scores(network.predict(self.test_pairs.first)[1], self.test_pairs.joints)

    def evaluate_linear_probe(self, network: PreView, label_count: int) -> dict[str, float]:
        """Return the mean and standard deviation of the test error of probes on the frozen embeddings."""
        errors = []
        for seed in range(PROBE_COUNT if label_count < len(self.training_pairs.labeled_rows) else 1):
            fit_probe(network, self._subsample_labels(label_count, seed))
            errors.append(self.evaluate_network(network)["mean_mm"])
        return {"mean_mm": float(np.mean(errors)), "deviation_mm": float(np.std(errors))}

    def _subsample_labels(self, count: int, seed: int) -> ViewPairs:
        return self.training_pairs._replace(joints=keep_labels(self.training_pairs.joints, count, seed))
