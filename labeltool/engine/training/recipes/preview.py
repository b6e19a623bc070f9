"""The recipes for PreView as published, and for the baselines of its paper."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from labeltool import progress
from labeltool.artifacts.kinds import get_joint_ids
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.prediction.predictor import FrameCache, Predictor
from labeltool.engine.prediction.preview_predictor import PreViewPredictor, make_view_pairs
from labeltool.engine.training.recipes.recipe import PreparedRound
from labeltool.store import Entry, Project
from labeltool_datasets.errors import InputError
from labeltool_model.array_utils import concatenate, sample_evenly
from labeltool_model.baselines.preview.network import PreView
from labeltool_model.baselines.preview.objective import LossVariant, ViewPairs, fit_probe, make_objective
from labeltool_model.network.device import get_best_device
from labeltool_model.network.training import Network, TrainingPhase

PUBLISHED_SETTINGS: dict[str, Any] = {
    "width": 64,
    "batch_size": 128,
    "rate": 1e-4,
    "epochs": 100,
    "schedule": "constant",
}
CPU_SETTINGS: dict[str, Any] = {
    "width": 16,
    "batch_size": 64,
    "rate": 2e-3,
    "epochs": math.inf,
    "schedule": "linear",
}
EMBEDDING_SIZE = 50
MAX_FRAME_COUNT = 80_000
"""The limit on labeled frames, and on unlabeled frames, used in training. NYU is within it."""
_OPTION_RANGES = {
    "width": (1, 256),
    "code_size": (2, 1024),
    "batch_size": (2, 4096),
    "epochs": (1e-3, math.inf),
}


@dataclass(frozen=True)
class PreViewRecipe:
    """An option that is None defaults to PUBLISHED_SETTINGS on a GPU, and to CPU_SETTINGS on a CPU."""

    variant: LossVariant = field(default_factory=LossVariant)
    width: int | None = None
    code_size: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    epochs: float | None = None
    schedule: str | None = None
    round_seconds: ClassVar[float] = math.inf
    fitting_share: ClassVar[float] = 0
    is_cross_validated: ClassVar[bool] = False
    """Copies that start from random weights cannot be averaged."""

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _OPTION_RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise InputError(
                    f"--{name.replace('_', '-')} cannot be {value}. Pass {minimum} to {maximum}."
                )
        if self.schedule not in (None, "constant", "linear"):
            raise InputError(f"There is no schedule {self.schedule!r}. Pass constant or linear.")

    def get_setting(self, name: str) -> Any:
        if value := getattr(self, name):
            return value
        return (CPU_SETTINGS if get_best_device().type == "cpu" else PUBLISHED_SETTINGS)[name]

    def load(self, project: Project, saved: Entry | None) -> PreView:
        """Return the `saved` network with a head for the current joints, or a new one if its size differs."""
        if saved:
            width = len(saved.arrays["encoder.0.weight"])
            code_size = saved.arrays["head.weight"].shape[1]
            if self.width in (None, width) and self.code_size in (None, code_size):
                return _restore_weights(
                    replace(self, width=width, code_size=code_size).load(project, None), saved
                )
            progress.show_info("The last model has another size, so training starts from random weights.")
        network = PreView(get_joint_ids(project), self.get_setting("width"), self.code_size or EMBEDDING_SIZE)
        if (conditioning := self.variant.adversary) is not None:
            network.add_discriminator("input" in conditioning, "pose" in conditioning)
        return network.to(get_best_device()).eval()

    def continues(self, network: Network, saved: Entry) -> bool:
        state = network.state_dict()
        return all(name in state and state[name].shape == array.shape for name, array in saved.arrays.items())

    def make_predictor(self, network: Network, load_base: Callable[[], Predictor]) -> Predictor:
        assert isinstance(network, PreView)
        return PreViewPredictor(network, load_base())

    def prepare(
        self, estimators: Sequence[PoseEstimator], cache: FrameCache, seconds: float, rng: np.random.Generator
    ) -> PreparedRound:
        return PreparedRound(partial(self._make_phase, estimators, cache, rng), {})

    def _make_phase(
        self,
        estimators: Sequence[PoseEstimator],
        cache: FrameCache,
        rng: np.random.Generator,
        network: Network,
        held_out: HeldOutFrames,
    ) -> TrainingPhase:
        assert isinstance(network, PreView)
        if self.variant.target == "other view" and all(
            len(estimator.track.recording.cameras) < 2 for estimator in estimators
        ):
            progress.show_warning(
                "There is no second view to predict, so the network learns as an autoencoder."
            )
        phase = self.make_training_phase(network, _load_training_pairs(estimators, cache, held_out), rng)
        if not phase.steps:
            progress.show_warning(
                "This recipe is supervised, and the project has no labels. Its embeddings are untrained."
            )
        return phase

    def make_training_phase(
        self, network: PreView, pairs: ViewPairs, rng: np.random.Generator
    ) -> TrainingPhase:
        batch_size = self.get_setting("batch_size")
        labeled_count = len(pairs.labeled_rows)
        steps = (
            self.get_setting("epochs") * len(pairs.has_second_view) / batch_size
            if labeled_count or self.variant.target
            else 0
        )
        return TrainingPhase(
            make_objective(network, pairs, self.variant, batch_size, rng),
            self.get_setting("rate"),
            steps,
            self.get_setting("schedule") == "linear",
            (lambda: fit_probe(network, pairs)) if labeled_count and not self.variant.uses_labels else None,
        )


def _restore_weights(network: PreView, saved: Entry) -> PreView:
    """Load the `saved` weights into `network`. Weights that depend on new joints stay as initialized."""
    state_dict = network.state_dict()
    saved_joint_ids = saved.meta["joints"]
    for name, value in saved.arrays.items():
        if name.startswith("head."):
            for joint, joint_id in enumerate(network.joints):
                if joint_id in saved_joint_ids:
                    state_dict[name][3 * joint :][:3] = torch.tensor(
                        value[3 * saved_joint_ids.index(joint_id) :][:3]
                    )
        elif saved_joint_ids == network.joints or "pose_image" not in name:
            state_dict[name] = torch.tensor(value)
    network.load_state_dict(state_dict)
    return network


def _load_training_pairs(
    estimators: Sequence[PoseEstimator], cache: FrameCache, held_out: HeldOutFrames
) -> ViewPairs:
    parts = []
    fraction = MAX_FRAME_COUNT / sum(len(estimator.detections.detected_frames) for estimator in estimators)
    for estimator in estimators:
        detections, observations = estimator.detections, estimator.observations.exclude_frames(held_out)
        max_count = math.ceil(fraction * len(detections.detected_frames))
        sampled_frames = np.union1d(
            sample_evenly(detections.detected_frames, max_count),
            sample_evenly(np.intersect1d(detections.detected_frames, observations.frame_indices), max_count),
        )
        frame_indices = np.setdiff1d(sampled_frames, observations.no_hand_frames)
        joints = observations.get_reliable_positions(frame_indices)
        parts.append(make_view_pairs(cache, detections, frame_indices, joints))
    pairs = concatenate(parts)
    if not len(pairs.has_second_view):
        path = estimators[0].observations.project.path
        raise InputError(f"The first camera of {path} never sees the hand. Use the default recipe.")
    return pairs
