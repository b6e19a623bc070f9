"""Positions and handedness of the hands that the landmark model finds in a color image."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from labeltool_datasets.camera import Camera
from labeltool_model.color.landmarker import HandLandmarker
from labeltool_model.detection.foreground import View

_MAX_LANDMARK_DISTANCE_MM = 15.0
"""Between a landmark's ray and the depth point that gives its depth."""
_MIN_LANDMARK_COUNT = 10
_MAX_DEPTH_SPREAD_MM = 100.0
_MAX_RIGHT_LOG_ODDS = 24.0
"""The weight of a certain vote, on the scale of the depth network's votes, which are far less reliable."""


class ColorHand(NamedTuple):
    center: np.ndarray
    """(3,) world mm."""
    right_log_odds: float


def find_color_hands(
    landmarker: HandLandmarker, image: np.ndarray, color_camera: Camera, view: View, depth: np.ndarray
) -> list[ColorHand]:
    """Return the hands in `image` (H, W, 3) of `color_camera` that have readings in `depth` of `view`."""
    hands, points = landmarker.detect_hands(image), view.unmasked.sample_points(depth)
    points = points[color_camera.is_in_view(points)]
    if not (len(hands.pixels) and len(points)):
        return []
    tree, depths = KDTree(color_camera.project(points)), color_camera.to_camera(points)[:, 2]
    results = []
    for pixels, right_probability in zip(hands.pixels, hands.right_probability, strict=True):
        distances, rows = tree.query(pixels)
        # A landmark at the silhouette may hit the background.
        is_usable = (distances * depths[rows] / color_camera.fx < _MAX_LANDMARK_DISTANCE_MM) & (
            np.abs(depths[rows] - np.quantile(depths[rows], 0.3)) < _MAX_DEPTH_SPREAD_MM
        )
        if is_usable.sum() >= _MIN_LANDMARK_COUNT:
            log_odds = _MAX_RIGHT_LOG_ODDS * (2 * float(right_probability) - 1) ** 3
            results.append(ColorHand(points[rows[is_usable]].mean(0), log_odds))
    return results
