"""Searching next to a known hand, where the network would otherwise find that hand again."""

from collections.abc import Sequence

import numpy as np

from labeltool_model.detection.detector import Detector, propose_starts
from labeltool_model.detection.foreground import Frame, sample_points
from labeltool_model.detection.ownership import erase_hand
from labeltool_model.detection.tracking import CONFIDENT_SCORE, MATCH_DISTANCE_MM, Detections
from labeltool_model.network.inference import predict_single_view
from labeltool_model.point_cloud import CLOUD_RADIUS_MM

_MAX_START_COUNT = 3


def erase_detections(detector: Detector, frames: Sequence[Frame], known: Detections) -> list[Frame]:
    """Return `frames` without the readings on the hand `known`, where that is confident."""
    rows, results = np.flatnonzero(known.scores > CONFIDENT_SCORE).tolist(), list(frames)
    clouds = detector.crop([frames[row] for row in rows], known.centers[rows], known.is_masked[rows])
    prediction = predict_single_view(detector.network, clouds, detector.normalization)
    for row, joints in zip(rows, prediction.joints, strict=True):
        results[row] = erase_hand(detector, frames[row], joints)
    return results


def search_adjacent(
    detector: Detector, frames: Sequence[Frame], known: Detections, is_masked: bool
) -> tuple[np.ndarray, Detections]:
    """Return the frame indices and detections of likely hands next to the hand `known` in `frames`."""
    frames = erase_detections(detector, frames, known)
    views = detector.views if is_masked else [view.unmasked for view in detector.views]
    start_rows, starts = list[int](), [np.empty((0, 3))]
    for row in np.flatnonzero(known.scores > CONFIDENT_SCORE).tolist():
        points = sample_points(views, frames[row])
        is_near = np.linalg.norm(points - known.centers[row], axis=1) < CLOUD_RADIUS_MM * detector.scale
        starts.append(propose_starts(views, points[is_near], _MAX_START_COUNT, detector.scale))
        start_rows += [row] * len(starts[-1])
    rows = np.array(start_rows, np.int64)
    found = detector.converge([frames[row] for row in rows], np.concatenate(starts), is_masked)
    is_other = np.linalg.norm(found.centers - known.centers[rows], axis=1) > MATCH_DISTANCE_MM
    is_likely = is_other & (found.scores > CONFIDENT_SCORE)
    return rows[is_likely], found.take(is_likely)
