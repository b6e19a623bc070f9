"""Robust statistics of the disagreement between views.

`centers` is always (V, N, 3): each view's hand center in N frames, in world mm; NaN where unknown.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

MIN_SUPPORT = 0.25
"""The minimum support for a view's distance to be meaningful."""
_MIN_SAMPLE_COUNT = 4
"""The minimum number of frames for a median."""
_SAME_HAND_DISTANCE_MM = 25.0
_MIN_STEP_MM = 4.0
_MIN_STEP_TO_NOISE_RATIO = 6.0


class ChangePoint(NamedTuple):
    before: int
    after: int
    """The rows before and after the change."""
    magnitude_mm: float


def find_reference_view(centers: np.ndarray) -> int:
    """Return the view that agrees best with the others. Of two views, this is the first."""
    distances = np.array([[_compute_median_norm(one - other) for other in centers] for one in centers])
    return int(np.lexsort((np.nansum(distances, 1), np.isnan(distances).sum(1)))[0])


def compute_view_distances(centers: np.ndarray, reference_view: int | None = None) -> np.ndarray:
    """Return each view's median distance (V,) in mm from `reference_view`; NaN with too few frames."""
    reference = centers[find_reference_view(centers) if reference_view is None else reference_view]
    return np.array([_compute_median_norm(view_offsets) for view_offsets in centers - reference])


def compute_scatter(centers: np.ndarray, reference_view: int | None = None) -> np.ndarray:
    """Return the median absolute deviation (V,) in mm of each view's offset from `reference_view`."""
    reference = centers[find_reference_view(centers) if reference_view is None else reference_view]
    differences = [view_offsets[np.isfinite(view_offsets[:, 0])] for view_offsets in centers - reference]
    return np.array(
        [
            _compute_median_norm(_subtract_median(view_offsets)) if len(view_offsets) else np.nan
            for view_offsets in differences
        ]
    )


def compute_max_scatter(centers: np.ndarray) -> float:
    """Return the largest scatter in mm among supported views, which limits the accuracy of the check."""
    return float(
        np.nanmax(compute_scatter(centers), initial=0, where=compute_support(centers) >= MIN_SUPPORT)
    )


def compute_support(centers: np.ndarray) -> np.ndarray:
    """Return the fraction (V,) of frames in which each view agrees with another on the hand center."""
    is_near = np.linalg.norm(centers[:, None] - centers, axis=-1) < _SAME_HAND_DISTANCE_MM
    return np.asarray((is_near.sum(1) > 1).sum(1) / max(centers.shape[1], 1))


def compute_jitter(centers: np.ndarray) -> float:
    """Return the largest median change in mm of a view's offset between consecutive samples.

    A single camera movement has little effect on it.
    """
    steps = [
        np.diff(view_offsets[np.isfinite(view_offsets[:, 0])], axis=0)
        for view_offsets in centers - centers[find_reference_view(centers)]
    ]
    return float(np.nanmax([0, *map(_compute_median_norm, steps)]))


def find_change_points(differences: np.ndarray, min_length: int = _MIN_SAMPLE_COUNT) -> list[ChangePoint]:
    """Return the steps in `differences` (N, 3) between two views that last `min_length` samples."""
    rows = np.flatnonzero(np.isfinite(differences[:, 0]))
    valid_differences = differences[rows]
    if len(valid_differences) < 2 * _MIN_SAMPLE_COUNT:
        return []
    # With a large pose error, the differences vary with the hand's motion. A low quantile estimates the noise
    # from the stable part.
    noise = np.quantile(np.linalg.norm(np.diff(valid_differences, axis=0), axis=1), 0.3)
    threshold = max(_MIN_STEP_MM, _MIN_STEP_TO_NOISE_RATIO * noise)
    is_distant = np.linalg.norm(valid_differences[:, None] - valid_differences, axis=-1) > threshold / 2
    baseline = np.median(valid_differences[~is_distant[is_distant.sum(1).argmin()]], 0)
    is_shifted = np.linalg.norm(valid_differences - baseline, axis=1) > threshold
    is_shifted = median_filter(is_shifted.astype(int), 2 * min_length - 1, mode="constant")
    change_points = []
    for split in (np.flatnonzero(np.diff(is_shifted)) + 1).tolist():
        magnitude = np.linalg.norm(
            np.median(valid_differences[split:][:min_length], 0)
            - np.median(valid_differences[:split][-min_length:], 0)
        )
        if min(split, len(valid_differences) - split) >= min_length and magnitude > threshold:
            change_points.append(ChangePoint(int(rows[split - 1]), int(rows[split]), float(magnitude)))
    return change_points


def _subtract_median(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors - np.median(vectors, 0))


def _compute_median_norm(vectors: np.ndarray) -> float:
    lengths = np.linalg.norm(vectors[np.isfinite(vectors[:, 0])], axis=1)
    return float(np.median(lengths)) if len(lengths) >= _MIN_SAMPLE_COUNT else np.nan
