"""How well the views agree on the hand in their color images, which noisy depth does not affect."""

import numpy as np

from labeltool.artifacts.landmarks import get_color_cameras, list_color_views
from labeltool.calibration.analysis import RigAnalysis
from labeltool.engine.color_models import load_hand_landmarker
from labeltool.engine.fitting.landmark_search import LandmarkSearch, TrackedFrames
from labeltool_model.array_utils import sample_evenly
from labeltool_model.color.rays import Rays
from labeltool_model.color.types import ViewLandmarks

_FRAME_COUNT = 12


def measure_color_distances(analysis: RigAnalysis, reference: int) -> np.ndarray:
    """Return (V,) `Rays.compute_view_distances` in mm under the stored cameras; NaN where it is unknown."""
    recording, views = analysis.recording, list_color_views(analysis.recording)
    centers = analysis.alignment.compute_world_centers(analysis.stored_cameras)
    rows = sample_evenly(np.flatnonzero(np.isfinite(centers[reference, :, 0])), _FRAME_COUNT)
    if not (reference in views and len(views) > 1 and len(rows) and (landmarker := load_hand_landmarker())):
        return np.full(len(centers), np.nan)
    frames, landmarks = analysis.frame_indices[rows], ViewLandmarks.empty(len(rows), len(centers))
    search = LandmarkSearch(landmarker, recording, analysis.handedness == "left", 1.0)
    for view in views:
        # Each view's own depth locates the hand, so that wrong extrinsics do not hide it.
        found = search.find_in_view(TrackedFrames(frames, centers[view, rows, None]), view)
        landmarks.put((slice(None), view), found)
    rays = Rays.from_landmarks(landmarks, get_color_cameras(recording, frames), centers[reference, rows])
    return rays.compute_view_distances(reference)
