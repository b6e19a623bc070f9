"""Judging each view's landmarks against the depth, without labels."""

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.landmarks import get_color_cameras
from labeltool.engine.prediction.predictor import Predictor
from labeltool_model.array_utils import sample_evenly
from labeltool_model.color.rays import estimate_view_corrections
from labeltool_model.color.types import ViewCorrections, ViewLandmarks
from labeltool_model.fitting.cross_validation import get_prior_calibration

_COMPARED_FRAME_COUNT, _COUNTED_FRAME_COUNT = 32, 256
_FOUND_FRACTION_RANGE = (0.3, 0.6)
"""A view fades in over this range. Where the landmark model mostly fails, its other results are poor too."""
_MIN_DEPTH_SHARE, _POOR_DEPTH_WEIGHT = 0.1, 0.3
"""The depth counts this little once its errors give the network this prior weight in the blend."""


def assess_landmarks(
    predictor: Predictor, detections: HandDetections, landmarks: ViewLandmarks, is_found: np.ndarray
) -> tuple[ViewCorrections, float]:
    """Return the corrections of `landmarks` (F, V), whose `is_found` is given, and `Subject.depth_share`."""
    samples = [sample_evenly(np.flatnonzero(column), _COMPARED_FRAME_COUNT) for column in is_found.T]
    if not len(frames := np.unique(np.concatenate(samples))):
        return ViewCorrections(np.zeros((len(samples), 2)), np.zeros(len(samples))), 1.0
    recording, prediction = detections.track.recording, predictor.predict(detections, frames).prediction
    offsets, weights = estimate_view_corrections(
        landmarks.take(frames), get_color_cameras(recording, frames), prediction.joints, prediction.error
    )
    weights *= np.interp(_measure_found_fractions(detections, is_found), _FOUND_FRACTION_RANGE, (0, 1))
    prior = get_prior_calibration(prediction.error, sum(camera.posed for camera in recording.cameras) < 2)
    coverage = (is_found[detections.detected_frames] * weights).max(1).mean()
    depth_share = _MIN_DEPTH_SHARE ** (coverage * min(prior.network_weight / _POOR_DEPTH_WEIGHT, 1))
    return ViewCorrections(offsets, weights), float(depth_share)


def _measure_found_fractions(detections: HandDetections, is_found: np.ndarray) -> np.ndarray:
    """Return (V,) the mean of `is_found` (F, V) over the frames in which each view should show the hand."""
    recording, frames = (
        detections.track.recording,
        sample_evenly(detections.detected_frames, _COUNTED_FRAME_COUNT),
    )
    is_in_view = recording.is_present[frames] & [
        [bool(camera and camera.is_in_view(center)) for camera in cameras]
        for cameras, center in zip(
            get_color_cameras(recording, frames), detections.centers[frames], strict=True
        )
    ]
    return np.asarray((is_found[frames] & is_in_view).sum(0) / is_in_view.sum(0).clip(1))
