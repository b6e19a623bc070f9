"""Recipes that fine-tune the pretrained network, or a subclass of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.prediction.point_cloud_predictor import PointCloudPredictor
from labeltool.engine.prediction.predictor import FrameCache, Predictor
from labeltool.engine.training.recipes.recipe import PreparedRound
from labeltool.store import Entry, Project, Track
from labeltool_datasets.errors import InputError
from labeltool_model.fitting.types import Subject
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.serialization import load_network
from labeltool_model.network.training import Losses, Network, TrainingPhase

_ADAM_RATE, _MUON_RATE = 1.2e-3, 2e-3
_FULL_RATE_SECONDS = 40.0
"""A shorter round gets a proportionally lower rate, because a few large steps only add noise."""

LossFactory = Callable[[HandNet, HeldOutFrames], Losses]
"""Returns the loss function of a network, given the frames that it must not be trained on."""
FITTING_SHARE = 0.15
"""The share of a self-training round's time that may go to the hand's shape, and again to fitting frames."""
PreparedLosses = tuple[LossFactory, Mapping[Track, Subject]]


@dataclass(frozen=True)
class FineTuningRecipe:
    network: type[HandNet]
    prepare_losses: Callable[[Sequence[PoseEstimator], float, np.random.Generator], PreparedLosses]
    """Prepares the training data for a round of the given number of seconds."""
    rate: float | None = None
    """The peak learning rate; None for one that suits the length of the round."""
    round_seconds: ClassVar[float] = 120
    is_cross_validated: ClassVar[bool] = True

    @property
    def is_self_training(self) -> bool:
        """Whether it keeps the pretrained architecture, and learns the hand's shape with the weights."""
        return self.network is HandNet

    @property
    def fitting_share(self) -> float:
        return FITTING_SHARE if self.is_self_training else 0

    def load(self, project: Project, saved: Entry | None) -> HandNet:
        try:
            return load_network(saved.arrays if saved else None, self.network)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            raise InputError(
                f"A model in {project.models.directory} has the weights of another network. Choose another "
                "with `labeltool models --use`."
            ) from error

    def continues(self, network: Network, saved: Entry) -> bool:
        return True

    def make_predictor(self, network: Network, load_base: Callable[[], Predictor]) -> Predictor:
        assert isinstance(network, HandNet)
        return PointCloudPredictor(network)

    def prepare(
        self, estimators: Sequence[PoseEstimator], cache: FrameCache, seconds: float, rng: np.random.Generator
    ) -> PreparedRound:
        make_losses, subjects = self.prepare_losses(estimators, seconds, rng)

        def make_phase(trained: Network, held_out: HeldOutFrames) -> TrainingPhase:
            assert isinstance(trained, HandNet)
            losses = make_losses(trained, held_out)
            if not self.is_self_training:
                return TrainingPhase(losses, self.rate or _MUON_RATE)  # New layers need Muon.
            rate = self.rate or _ADAM_RATE * min(seconds / _FULL_RATE_SECONDS, 1)
            return TrainingPhase(losses, rate, warm_up_steps=10, use_muon=False)

        return PreparedRound(make_phase, subjects)
