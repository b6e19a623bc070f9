"""Choosing the hand's path through the candidate detections of consecutive frames. It needs no network."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from labeltool_model.array_utils import concatenate

CONFIDENT_SCORE = 3.0
"""The score, in log odds, from which a detection counts as a hand without support from other frames."""
MIN_SCORE = -2.0
"""The score from which a detection counts as a hand if it continues a track."""
MATCH_DISTANCE_MM = 60.0
"""Detections closer than this are the same object."""
MAX_STEP_MM = 90.0
"""A larger move between two frames is a discontinuity."""
MAX_GAP_FRAMES = 8
"""A track survives this many consecutive frames without a detection."""
MAX_TRANSITION_COST = 12.0
"""The cost of a discontinuity. An unordered recording pays it at every frame, whatever the path."""


class Anchor(NamedTuple):
    """An annotator's statement that the hand is near `position`, in world mm."""

    frame: int
    position: tuple[float, ...]
    is_hint: bool
    """Whether it is a location hint, which is always obeyed, or the center of a label, which may be wrong."""

    def is_on_track(self, centers: np.ndarray) -> bool:
        """Return whether the track with `centers` (F, 3), in world mm, passes through this anchor."""
        return bool(np.linalg.norm(centers[self.frame] - self.position) < MATCH_DISTANCE_MM)


class Detections(NamedTuple):
    """N hand positions, usually one per frame."""

    centers: np.ndarray
    """(N, 3) world mm; NaN where there is no hand."""
    scores: np.ndarray
    """(N,) approximate log odds of a hand; minus infinity where there is none."""
    is_masked: np.ndarray
    """(N,) whether the crop excludes the static background."""

    @classmethod
    def empty(cls, count: int) -> "Detections":
        return cls(np.full((count, 3), np.nan), np.full(count, -np.inf), np.ones(count, bool))

    def take(self, rows: np.ndarray | slice | list[int]) -> "Detections":
        return Detections(*(field[rows] for field in self))

    def put(self, rows: np.ndarray | slice | list[int], other: "Detections") -> None:
        for field, values in zip(self, other, strict=True):
            field[rows] = values


class Candidates:
    """The candidate detections in each of some consecutive frames."""

    def __init__(self, frame_count: int) -> None:
        self._frames = [Detections.empty(0)] * frame_count

    def has_match(self, row: int, center: np.ndarray) -> bool:
        """Return whether frame `row` has a candidate at `center` (3,), in world mm."""
        return bool((np.linalg.norm(self._frames[row].centers - center, axis=1) < MATCH_DISTANCE_MM).any())

    def add(self, row: int, detection: Detections) -> bool:
        """Add one detection to frame `row`, and return whether it is a new object."""
        if not detection.scores[0] > MIN_SCORE:
            return False
        known = self._frames[row]
        is_match = np.linalg.norm(known.centers - detection.centers, axis=1) < MATCH_DISTANCE_MM
        if not (known.scores[is_match] >= detection.scores[0]).any():
            self._frames[row] = Detections(
                *map(np.concatenate, zip(known.take(~is_match), detection, strict=True))
            )
        return not is_match.any()

    def list_detections(self) -> tuple[np.ndarray, Detections]:
        """Return the ascending frame rows (N,) of all candidates, and the candidates."""
        rows = np.repeat(np.arange(len(self._frames)), [len(each.scores) for each in self._frames])
        return rows, concatenate(self._frames)

    def find_best_path(self) -> Detections:
        """Return the candidates that maximize the total score minus the transition costs (Viterbi)."""
        path = Detections.empty(len(self._frames))
        rows = [row for row, candidates in enumerate(self._frames) if len(candidates.scores)]
        if not rows:
            return path
        totals, predecessors = self._frames[rows[0]].scores, []
        for previous, row in pairwise(rows):
            steps = np.linalg.norm(
                self._frames[row].centers[:, None] - self._frames[previous].centers, axis=-1
            )
            reached = totals - np.minimum(
                (steps / MATCH_DISTANCE_MM) ** 2 / (row - previous), MAX_TRANSITION_COST
            )
            predecessors.append(reached.argmax(1))
            totals = reached.max(1) + self._frames[row].scores
        choice = totals.argmax()
        for row in reversed(rows):
            path.put([row], self._frames[row].take([int(choice)]))
            choice = predecessors.pop()[choice] if predecessors else choice
        for segment in find_segments(path.centers):
            if path.scores[segment].max() < CONFIDENT_SCORE:
                path.put(segment, Detections.empty(1))
        return path


def number_segments(centers: np.ndarray) -> np.ndarray:
    """Return (F,) the index of each frame's continuous segment, given `centers` (F, 3) in mm or NaN."""
    return np.r_[0, np.cumsum(~(np.linalg.norm(np.diff(centers, axis=0), axis=1) < MAX_STEP_MM))]


def find_segments(centers: np.ndarray) -> list[slice]:
    """Return the frame ranges over which the hand at `centers` (F, 3), in mm or NaN, moves continuously."""
    starts = np.flatnonzero(np.diff(number_segments(centers), prepend=-1))
    stops, has_hand = np.r_[starts[1:], len(centers)], np.isfinite(centers[starts, 0])
    return list(map(slice, starts[has_hand].tolist(), stops[has_hand].tolist()))
