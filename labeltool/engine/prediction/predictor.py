"""The interface of the default network and of the papers' baselines. Does not import torch."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.kinds import ArtifactKind

if TYPE_CHECKING:
    from labeltool_model.network.inference import Prediction

FrameArrays = Mapping[str, np.ndarray]
"""Arrays with one row per frame, by their stored names."""
FrameCache = Callable[
    [ArtifactKind, HandDetections, np.ndarray, Callable[[np.ndarray], FrameArrays]], FrameArrays
]
"""Memoizes a function of frame indices, as `pipeline.update_frame_arrays` does."""


class PredictorOutput(NamedTuple):
    """The output for N frames."""

    prediction: Prediction
    keypoints: np.ndarray | None = None
    """(N, J, 3) the project's keypoints in world mm or NaN, from a method that predicts them directly."""


class Predictor(Protocol):
    """`frame_indices` (N,) are ascending frames with a hand. A predictor can be pickled for a cluster."""

    @property
    def has_learned_keypoints(self) -> bool:
        """Whether the predicted joints follow the project's keypoint definition, not the hand model's."""

    def predict(self, detections: HandDetections, frame_indices: np.ndarray) -> PredictorOutput: ...

    def embed(self, detections: HandDetections, frame_indices: np.ndarray) -> np.ndarray:
        """Return only the embeddings (N, D) of `predict`."""
