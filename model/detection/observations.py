"""All candidate hands in a recording, and their grouping into tracklets. It needs no network."""

from typing import NamedTuple

import numpy as np

from labeltool_model.detection.tracking import MAX_GAP_FRAMES, MAX_STEP_MM, Detections

_GAP_COST_MM = 10.0
"""Per skipped frame, so that a detection continues the most recent of two equally near tracklets."""


class Observations(NamedTuple):
    """N detections of any object that may be a hand, by ascending frame."""

    frame_indices: np.ndarray
    """(N,)."""
    centers: np.ndarray
    """(N, 3) world mm."""
    scores: np.ndarray
    """(N,) as in `Detections`."""
    is_masked: np.ndarray
    """(N,) as in `Detections`."""
    is_primary: np.ndarray
    """(N,) whether the detection is on the best path of a single hand."""
    hand_log_odds: np.ndarray
    """(N,) as in `Evidence`; NaN where the detection was not verified."""
    right_log_odds: np.ndarray
    """(N,) likewise."""

    def take(self, rows: np.ndarray) -> "Observations":
        return Observations(*(field[rows] for field in self))

    def get_detections(self, rows: np.ndarray) -> Detections:
        """Return the detections in `rows` (K,), where -1 gives no detection."""
        detections, found = Detections.empty(len(rows)), rows[rows >= 0]
        detections.put(rows >= 0, Detections(self.centers[found], self.scores[found], self.is_masked[found]))
        return detections


def link_tracklets(observations: Observations) -> list[np.ndarray]:
    """Return the ascending rows of each tracklet: one object in frames that are at most a short gap apart."""
    frames, centers = observations.frame_indices, observations.centers
    tracklets: list[list[int]] = []
    active: list[list[int]] = []
    for rows in np.split(np.arange(len(frames)), np.flatnonzero(np.diff(frames)) + 1) if len(frames) else []:
        frame = frames[rows[0]]
        active = [each for each in active if frame - frames[each[-1]] <= MAX_GAP_FRAMES + 1]
        last_rows = np.array([each[-1] for each in active], np.int64)
        distances = np.linalg.norm(centers[rows, None] - centers[last_rows], axis=-1)
        costs = np.where(distances < MAX_STEP_MM, distances, np.inf) + _GAP_COST_MM * (
            frame - frames[last_rows]
        )
        unmatched = set(rows.tolist())
        while costs.size and np.isfinite(costs.min()):
            index, tracklet_index = np.unravel_index(costs.argmin(), costs.shape)
            costs[index], costs[:, tracklet_index] = np.inf, np.inf
            active[tracklet_index].append(int(rows[index]))
            unmatched.remove(int(rows[index]))
        new = [[row] for row in sorted(unmatched)]
        tracklets += new
        active += new
    return [np.array(each) for each in tracklets]
