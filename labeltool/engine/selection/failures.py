"""Finding the segments of a recording in which tracking or pose estimation has failed."""

import numpy as np
from scipy.ndimage import binary_dilation, find_objects, label

FAILURE_MM = 25.0
"""A frame has failed if its expected error exceeds this and twice the recording's median."""
_MERGE_FRAMES = 10
"""Failures this close to each other form one segment."""
_MIN_LOST_FRAMES = 5
"""A shorter gap in the track is not worth a label."""
_LOST_ERROR_MM = 30.0
"""The severity of a frame without a pose. It is low because the hand may really be absent."""


def find_failed_segments(
    errors: np.ndarray, is_lost: np.ndarray, is_taken: np.ndarray
) -> list[tuple[float, int]]:
    """Return the summed error in mm and the central frame of each failed segment that has no label yet.

    Parameters
    ----------
    errors
        (F,) expected error in mm; NaN for a frame without a pose.
    is_lost
        (F,) frames that have depth but no detection.
    is_taken
        (F,) frames that are labeled, queued, skipped or reserved.
    """
    threshold = max(FAILURE_MM, 2 * np.nanmedian(errors)) if np.isfinite(errors).any() else np.inf
    severity = np.where(is_lost, _LOST_ERROR_MM, np.where(errors > threshold, errors, 0))
    segments = []
    for (frames,) in find_objects(label(binary_dilation(severity > 0, iterations=_MERGE_FRAMES // 2))[0]):
        own = severity[frames]
        is_short_gap = not own[~is_lost[frames]].any() and is_lost[frames].sum() < _MIN_LOST_FRAMES
        if not (is_short_gap or (is_taken[frames] & (own > 0)).any()):
            cumulative = own.cumsum()
            segments.append(
                (float(own.sum()), frames.start + int(np.searchsorted(cumulative, cumulative[-1] / 2)))
            )
    return segments
