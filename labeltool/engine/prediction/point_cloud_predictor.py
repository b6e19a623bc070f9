"""The predictor for the default network and its subclasses."""

from dataclasses import dataclass

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.engine.prediction.predictor import PredictorOutput
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.inference import compute_embeddings, predict_poses
from labeltool_model.network.pickling import NetworkPicklingMixin


@dataclass(frozen=True)
class PointCloudPredictor(NetworkPicklingMixin):
    network: HandNet

    @property
    def has_learned_keypoints(self) -> bool:
        return bool(self.network.has_learned_keypoints)

    def predict(self, detections: HandDetections, frame_indices: np.ndarray) -> PredictorOutput:
        clouds = detections.clouds.take(frame_indices)
        return PredictorOutput(predict_poses(self.network, clouds, detections.normalization))

    def embed(self, detections: HandDetections, frame_indices: np.ndarray) -> np.ndarray:
        return compute_embeddings(
            self.network, detections.clouds.take(frame_indices), detections.normalization
        )
