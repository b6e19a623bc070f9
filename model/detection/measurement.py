"""Measuring the hand in a few depth images of one view, to test an assumed depth unit or focal length."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labeltool_datasets.camera import Camera
from labeltool_model.detection.background import mask_background
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import View
from labeltool_model.detection.tracking import Detections
from labeltool_model.hand.anatomy import MIDDLE, ORIGINS
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.inference import predict_single_view

RELIABLE_SCORE = 8.0
"""Bodies, furniture and hands at a wrong depth unit have scored up to 7.4; most bare hands score over 9."""
MEAN_HAND_LENGTH_MM = float(np.linalg.norm(ORIGINS[MIDDLE : MIDDLE + 4], axis=1).sum())
_BEST_IMAGE_COUNT = 3
_START_COUNT = 10
_UNMASKED_PENALTY = 1.0
"""Static clutter adds false positives."""
_SIZE_ITERATION_COUNT = 3


class HandMeasurement(NamedTuple):
    score: float
    """The mean detection score of the best images; minus infinity if they have too few points."""
    length_mm: float
    """From the wrist joint to the middle fingertip. It is meaningful only if `score` is high."""


def measure_hand(
    network: HandNet, camera: Camera, images: Sequence[np.ndarray], depth_scale: float
) -> HandMeasurement:
    """Measure the most hand-like object in raw `images` (H, W), read with `depth_scale` mm per count."""
    camera = replace(camera, rotation=np.eye(3), translation=np.zeros(3), posed=True)
    view = mask_background(View.without_mask(camera, depth_scale), images)
    best = HandMeasurement(-np.inf, np.nan)
    for is_masked, mirror in ((True, 1.0), (True, -1.0), (False, 1.0), (False, -1.0)):
        detector = Detector(network, [view], mirror)
        frames = [[image] for image in (images if is_masked else images[:: 1 + len(images) // 6])]
        rows, detections = detector.search(frames, _START_COUNT, is_masked=is_masked)
        order = np.argsort(-detections.scores)[:_BEST_IMAGE_COUNT]
        if len(order) < min(len(frames), _BEST_IMAGE_COUNT):
            continue
        score = float(detections.scores[order].mean()) - _UNMASKED_PENALTY * (not is_masked)
        if score > best.score:
            best_frames = [frames[row] for row in rows[order]]
            best = HandMeasurement(score, _measure_length(detector, best_frames, detections.take(order)))
        if best.score >= RELIABLE_SCORE:
            break
    return best


def _measure_length(
    detector: Detector, frames: Sequence[Sequence[np.ndarray]], detections: Detections
) -> float:
    """Return the median length in mm of the bones from the wrist to the middle fingertip of `detections`."""
    centers = detections.centers
    for _ in range(_SIZE_ITERATION_COUNT):
        clouds = detector.crop(frames, centers, detections.is_masked)
        prediction = predict_single_view(detector.network, clouds, detector.normalization)
        centers = prediction.centers
        bones = np.diff(prediction.joints[:, [0, *range(MIDDLE, MIDDLE + 4)]], axis=1)
        length_mm = float(np.median(np.linalg.norm(bones, axis=-1).sum(axis=1)))
        detector = replace(detector, scale=length_mm / MEAN_HAND_LENGTH_MM)
    return length_mm
