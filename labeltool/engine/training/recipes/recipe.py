"""The interface of a training method."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import HeldOutFrames
from labeltool.engine.prediction.predictor import FrameCache, Predictor
from labeltool.store import Entry, Project, Track
from labeltool_model.fitting.types import Subject
from labeltool_model.network.training import Network, TrainingPhase

PhaseFactory = Callable[[Network, HeldOutFrames], TrainingPhase]
"""Returns the training phase of a network, given the frames that it must not be trained on."""


class PreparedRound(NamedTuple):
    make_phase: PhaseFactory
    subjects: Mapping[Track, Subject]
    """The subjects that the preparation has updated."""


class Recipe(Protocol):
    """A frozen dataclass, whose fields are the recipe's options."""

    round_seconds: ClassVar[float]
    """The training data is renewed about this often."""
    is_cross_validated: ClassVar[bool]
    """Whether copies of the network can be trained on folds and then averaged."""

    @property
    def fitting_share(self) -> float:
        """The share of a round's time that may go to the keypoint definition and the subjects."""

    def load(self, project: Project, saved: Entry | None) -> Network:
        """Return the network to train, from the recipe's `saved` model if there is one."""

    def continues(self, network: Network, saved: Entry) -> bool:
        """Return whether `load` restored `saved`, rather than initializing `network` at another size."""

    def make_predictor(self, network: Network, load_base: Callable[[], Predictor]) -> Predictor:
        """`load_base` supplies the outputs that `network` lacks."""

    def prepare(
        self, estimators: Sequence[PoseEstimator], cache: FrameCache, seconds: float, rng: np.random.Generator
    ) -> PreparedRound:
        """Prepare the training data for a round of `seconds`."""
