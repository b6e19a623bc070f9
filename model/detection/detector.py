"""Detecting the hand in a batch of frames with the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labeltool_model.detection.foreground import Frame, View, crop_clouds, sample_points
from labeltool_model.detection.tracking import (
    CONFIDENT_SCORE,
    MATCH_DISTANCE_MM,
    MIN_SCORE,
    Candidates,
    Detections,
)
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.inference import Prediction, predict_poses, predict_single_view
from labeltool_model.network.orientation import Normalization
from labeltool_model.network.pickling import NetworkPicklingMixin
from labeltool_model.point_cloud import PointClouds

MIN_POINT_COUNT = 25
"""A crop with fewer points holds no hand."""
KEYFRAME_INTERVAL = 8
_MAX_OTHER_COUNT = 4
"""A search keeps this many objects besides its best positions, which are often all on one hand."""
_UNMASKED_PENALTY = 1.0
"""By how much a crop with the background must outscore the masked one to replace it."""
_BORDER_PENALTY = 6.0
"""A forearm that the image border cuts off resembles a flat hand whose fingers point at that border."""
_DETACHED_PENALTY = 3.0
"""An object of a hand's size has no forearm. A hand's forearm may be hidden, so the penalty is moderate."""
_FOREARM_OFFSET_MM = 55.0
"""Points this far behind the wrist count as forearm."""
_REACH_MM = 120.0
"""From the center of a hand of mean size to just beyond its extended fingers."""
_BORDER_GAP_MM = 20.0
"""A hand whose points end this far inside the image, as a fist's may, is not cut off by the border."""


@dataclass(frozen=True)
class Detector(NetworkPicklingMixin):
    network: HandNet
    views: Sequence[View]
    mirror: float = 1.0
    """1 for a right hand, -1 for a left hand."""
    scale: float = 1.0
    """The hand's size relative to the mean hand."""

    @property
    def normalization(self) -> Normalization:
        return Normalization(self.views[0].camera.rotation[1], self.mirror, self.scale)

    def crop(
        self, frames: Sequence[Frame], centers: np.ndarray, is_masked: np.ndarray | bool = True
    ) -> PointClouds:
        """Return the clouds of `frames` around `centers` (N, 3), in world mm."""
        return crop_clouds(self.views, frames, centers, self.scale, is_masked)

    def predict(
        self, frames: Sequence[Frame], centers: np.ndarray, is_masked: np.ndarray | bool = True
    ) -> tuple[PointClouds, Prediction]:
        """Return the clouds of `frames` around `centers` (N, 3), in world mm, and the poses in them."""
        clouds = self.crop(frames, centers, is_masked)
        return clouds, predict_poses(self.network, clouds, self.normalization)

    def detect(self, frames: Sequence[Frame]) -> Detections:
        """Return the best path of one hand through consecutive `frames`."""
        return self.find_candidates(frames).find_best_path()

    def find_candidates(
        self,
        frames: Sequence[Frame],
        verify: Callable[[Sequence[Frame], Detections], np.ndarray] | None = None,
    ) -> Candidates:
        """Search keyframes of consecutive `frames`, track what is found, and search where that fails.

        `verify` returns (N,) which detections are worth tracking. A frame's best one always is.
        """
        candidates, path = Candidates(len(frames)), Detections.empty(len(frames))
        is_keyframe = np.arange(len(frames)) % KEYFRAME_INTERVAL == 0
        for is_eligible in (is_keyframe, ~is_keyframe):
            searched = np.flatnonzero(is_eligible & (path.scores < CONFIDENT_SCORE))
            rows, found = self.search(_select(frames, searched), keep_count=2, keep_others=bool(verify))
            is_likely = found.scores > CONFIDENT_SCORE - 1
            if verify:
                best_centers = found.centers[np.searchsorted(rows, rows)]
                is_other = is_likely & (
                    np.linalg.norm(found.centers - best_centers, axis=1) > MATCH_DISTANCE_MM
                )
                is_likely[is_other] = verify(_select(frames, searched[rows[is_other]]), found.take(is_other))
            self.track(frames, candidates, searched[rows[is_likely]], found.take(is_likely))
            path = candidates.find_best_path()
        return candidates

    def search(
        self,
        frames: Sequence[Frame],
        start_count: int = 20,
        keep_count: int = 1,
        is_masked: bool = True,
        keep_others: bool = False,
    ) -> tuple[np.ndarray, Detections]:
        """Return the frame indices and detections of the `keep_count` best positions in each frame.

        The search starts from up to `start_count` positions per frame. Results may have any score. With
        `keep_others`, they include other objects that score as a hand.
        """
        views = self.views if is_masked else [view.unmasked for view in self.views]
        starts = [
            propose_starts(views, sample_points(views, frame), start_count, self.scale) for frame in frames
        ]
        rows = np.repeat(np.arange(len(frames)), [len(each) for each in starts])
        found = Detections.empty(len(rows))._replace(centers=np.concatenate([np.empty((0, 3)), *starts]))
        for count, other_score in ((4, 0), (3, CONFIDENT_SCORE - 1), (keep_count, CONFIDENT_SCORE + 1)):
            found = self._evaluate(_select(frames, rows), found.centers, is_masked)
            order = np.lexsort((-found.scores, rows))
            rows, found = rows[order], found.take(order)
            is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < count
            for index in np.flatnonzero(~is_kept & (found.scores > other_score) & keep_others):
                kept_centers = found.centers[is_kept & (rows == rows[index])]
                is_kept[index] = len(kept_centers) < count + _MAX_OTHER_COUNT and (
                    np.linalg.norm(kept_centers - found.centers[index], axis=1).min() > MATCH_DISTANCE_MM
                )
            rows, found = rows[is_kept], found.take(is_kept)
        return rows, found

    def refine(self, frames: Sequence[Frame], starts: np.ndarray) -> Detections:
        """Return the hand near each of `starts` (N, 3), in world mm."""
        found = self.converge(frames, starts, is_masked=True)
        # The mask can remove a resting hand, and is wrong if the camera moves.
        weak = np.flatnonzero(found.scores < CONFIDENT_SCORE + 2)
        retry = self.converge(_select(frames, weak), starts[weak], is_masked=False, is_alternate=True)
        is_better = retry.scores > found.scores[weak] + _UNMASKED_PENALTY
        found.put(weak[is_better], retry.take(is_better))
        return found

    def converge(
        self, frames: Sequence[Frame], starts: np.ndarray, is_masked: bool, is_alternate: bool = False
    ) -> Detections:
        """Return the hand near each of `starts` (N, 3), in world mm, with or without the mask."""
        found = self._evaluate(frames, starts, is_masked, is_alternate)
        moved = np.flatnonzero(
            (np.linalg.norm(found.centers - starts, axis=1) > 25) & np.isfinite(found.scores)
        )
        found.put(
            moved, self._evaluate(_select(frames, moved), found.centers[moved], is_masked, is_alternate)
        )
        return found

    def _evaluate(
        self, frames: Sequence[Frame], starts: np.ndarray, is_masked: bool, is_alternate: bool = False
    ) -> Detections:
        clouds = self.crop(frames, starts, is_masked)
        prediction = predict_single_view(self.network, clouds, self.normalization, is_alternate)
        # The expected error is also lower for a real hand of the assumed side than for a similar object.
        scores = prediction.presence - 2 * np.log(prediction.error.mean(1) / (20 * self.scale))
        # The penalties decide between candidates, but do not end a track as the hand leaves the image.
        floor = np.minimum(scores, MIN_SCORE + 1)
        scores = np.maximum(scores - self._compute_limb_penalties(clouds, prediction), floor)
        scores[clouds.counts < MIN_POINT_COUNT] = -np.inf
        return Detections(prediction.centers, scores, np.full(len(scores), is_masked))

    def _compute_limb_penalties(self, clouds: PointClouds, prediction: Prediction) -> np.ndarray:
        """Return (N,) how much to lower the scores of hands that are not the free end of an arm."""
        wrists = prediction.joints[:, 0]
        axes = prediction.centers - wrists
        axes *= self.scale / (np.linalg.norm(axes, axis=1, keepdims=True) + 1e-6)
        forearms = wrists - _FOREARM_OFFSET_MM * axes
        has_forearm = np.array(
            [((clouds.get_points(row) - forearms[row]) @ axes[row] < 0).any() for row in range(len(axes))],
            bool,
        )
        is_detached = ~has_forearm & self._is_in_view(forearms)
        is_cut_off = ~self._is_in_view(prediction.centers + _REACH_MM * axes)
        for row in np.flatnonzero(is_cut_off).tolist():
            is_cut_off[row] = not self._is_in_view(clouds.get_points(row) + _BORDER_GAP_MM * axes[row]).all()
        return np.asarray(_DETACHED_PENALTY * is_detached + _BORDER_PENALTY * is_cut_off)

    def _is_in_view(self, positions: np.ndarray) -> np.ndarray:
        """Return (N,) whether `positions` (N, 3), in world mm, project into any view."""
        return np.asarray(np.any([v.camera.is_in_view(positions) for v in self.views if v.camera.posed], 0))

    def track(
        self, frames: Sequence[Frame], candidates: Candidates, rows: np.ndarray, found: Detections
    ) -> None:
        """Add detections, and follow each new one into adjacent frames while it scores as a hand."""
        while len(rows):
            new = [index for index, row in enumerate(rows) if candidates.add(row, found.take([index]))]
            steps = [
                (neighbor, index)
                for index in new
                for neighbor in (rows[index] - 1, rows[index] + 1)
                if 0 <= neighbor < len(frames) and not candidates.has_match(neighbor, found.centers[index])
            ]
            rows, sources = np.array(steps, np.int64).reshape(-1, 2).T
            found = self.refine(_select(frames, rows), found.centers[sources])


def propose_starts(
    views: Sequence[View], points: np.ndarray, max_count: int, hand_scale: float
) -> np.ndarray:
    """Return up to `max_count` positions (n, 3) that cover `points` (m, 3), nearest to the cameras first."""
    cells = np.floor(points / 45).astype(np.int64) @ [1, 1 << 20, 1 << 40]
    _, first_indices, counts = np.unique(cells, return_index=True, return_counts=True)
    points = points[first_indices[counts >= 3]]
    if not len(points):
        return points
    camera_centers = np.array([view.camera.center for view in views if view.camera.posed])
    points = points[np.argsort(np.linalg.norm(points[:, None] - camera_centers, axis=-1).mean(1))]
    starts: list[np.ndarray] = []
    while len(points) and len(starts) < max_count:
        is_covered = np.linalg.norm(points - points[0], axis=1) < 110 * hand_scale
        starts.append(points[is_covered].mean(0))
        points = points[~is_covered]
    return np.reshape(starts, (-1, 3))


def _select(frames: Sequence[Frame], rows: np.ndarray) -> list[Frame]:
    return [frames[row] for row in rows]
