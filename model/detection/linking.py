"""Extending a recording's track outward from anchors and across its discontinuities."""

from collections.abc import Callable, Sequence

import numpy as np

from labeltool_model.detection.detector import MIN_POINT_COUNT, Detector
from labeltool_model.detection.foreground import Frame
from labeltool_model.detection.tracking import (
    CONFIDENT_SCORE,
    MATCH_DISTANCE_MM,
    MAX_GAP_FRAMES,
    MAX_STEP_MM,
    MAX_TRANSITION_COST,
    MIN_SCORE,
    Anchor,
    Detections,
    find_segments,
    number_segments,
)

_ANCHOR_SCORE_MARGIN = 4.0
"""Where the network scores an anchored hand low, tracking accepts scores this far below that."""
_CONTINUITY_BONUS = 3.0
"""Without an anchor, a continuation replaces a detection elsewhere unless that scores this much higher."""
_MAX_WEAK_SCORE = 1.0
"""Without an anchor, a detection with a higher score is never replaced by an interpolated crop."""
_MIN_SEPARATION_MM = 45.0
"""A detection this near to another hand's center is that hand."""
_ARM_DISTANCE_MM = 200.0
"""A weak detection this near to another hand's center may be its forearm."""


class Linker:
    """Edits `track`, the detections of all F frames, in place.

    Parameters
    ----------
    get_detector, read_frame
        Return the detector and the depth images for a frame index.
    other_tracks
        The detections of the other hands, which `track` does not move onto.
    """

    def __init__(
        self,
        track: Detections,
        get_detector: Callable[[int], Detector],
        read_frame: Callable[[int], Frame],
        other_tracks: Sequence[Detections] = (),
    ) -> None:
        self.track, self._get_detector, self._read_frame = track, get_detector, read_frame
        self._other_tracks = other_tracks
        self.is_changed = np.zeros(len(track.scores), bool)
        """(F,) the frames whose detection has been replaced."""
        self.is_anchored_change = self.is_changed.copy()
        """(F,) those that an anchor caused."""
        self.is_linked = np.zeros(len(track.scores), bool)
        """(F,) the frames that are linked to an anchor or to a stronger segment."""
        self._anchored_frames: list[int] = []
        self._moved_frames: list[int] = []

    def link_anchors(self, anchors: Sequence[Anchor]) -> None:
        """Make the track pass through `anchors`, and follow the hand from each in both directions."""
        missed = [anchor for anchor in anchors if not anchor.is_on_track(self.track.centers)]
        self._moved_frames = [anchor.frame for anchor in missed if self._snap_to(anchor)]
        kept_frames = [anchor.frame for anchor in set(anchors).difference(missed)]
        self._anchored_frames = kept_frames + self._moved_frames
        self.follow_anchors()

    def follow_anchors(self) -> None:
        """Follow the hand from the anchors of `link_anchors`. Call it again after the detectors change."""
        self.is_linked[:] = False
        self.is_linked[self._anchored_frames] = True
        # An anchor that contradicts the track may replace any frame up to the next anchor.
        for frame in self._moved_frames:
            min_score = min(MIN_SCORE, self.track.scores[frame] - _ANCHOR_SCORE_MARGIN)
            for step in (1, -1):
                self._extend(frame, step, min_score)
        # The others keep their segments, which protects earlier repairs, and extend only from their ends.
        segments = [each for each in find_segments(self.track.centers) if self.is_linked[each].any()]
        for segment in segments:
            self.is_linked[segment] = True
        # In an unordered recording an anchor says nothing about the adjacent frames.
        min_score, bonus = (CONFIDENT_SCORE, 0.0) if _is_unordered(self.track) else (MIN_SCORE, None)
        for segment in segments:
            self._extend(segment.stop - 1, 1, min_score, bonus)
            self._extend(segment.start, -1, min_score, bonus)
        self.is_anchored_change = self.is_changed.copy()

    def link_segments(self) -> None:
        """Follow the hand beyond the ends of each segment, from the strongest segment to the weakest."""
        segments = number_segments(self.track.centers)
        lengths = np.bincount(segments)[segments]
        # Leaving a long segment for a short one is as improbable as any discontinuity. An unordered recording
        # has only short segments.
        long_bonuses = _CONTINUITY_BONUS + MAX_TRANSITION_COST / lengths
        for segment in sorted(find_segments(self.track.centers), key=lambda s: -self.track.scores[s].sum()):
            if not self.is_linked[segment].any():
                self.is_linked[segment] = True
                bonus = long_bonuses if segment.stop - segment.start > MAX_GAP_FRAMES else _CONTINUITY_BONUS
                self._extend(segment.stop - 1, 1, MIN_SCORE, bonus)
                self._extend(segment.start, -1, MIN_SCORE, bonus)

    def _snap_to(self, anchor: Anchor) -> bool:
        """Put the detection of the anchor's frame on the hand near it, and return whether there is one.

        The center comes from the depth, because a crop centered on a label would hide the label's bias.
        """
        detector, images = self._get_detector(anchor.frame), [self._read_frame(anchor.frame)]
        position, existing = np.array([anchor.position]), self.track.scores[anchor.frame]
        found = self._refine(anchor.frame, position, is_anchor=True)
        if not (
            found.scores[0] > MIN_SCORE and np.linalg.norm(found.centers - position) < 2 * MATCH_DISTANCE_MM
        ):
            # The depth contradicts a label if it shows no hand there and a clear one elsewhere.
            if not anchor.is_hint and existing > CONFIDENT_SCORE:
                return False
            points = detector.crop(images, position, is_masked=False).get_points(0)
            points = points[np.linalg.norm(points - position, axis=1) < MATCH_DISTANCE_MM * detector.scale]
            if len(points) < MIN_POINT_COUNT:
                return False
            score = np.clip(found.scores, MIN_SCORE - _ANCHOR_SCORE_MARGIN, MIN_SCORE)
            found = Detections(points.mean(0)[None], score, np.array([False]))
        if not np.linalg.norm(found.centers - self.track.centers[anchor.frame]) < MATCH_DISTANCE_MM / 2:
            self._replace(anchor.frame, found)
        return True

    def _extend(
        self, start: int, step: int, min_score: float, bonus: float | np.ndarray | None = None
    ) -> None:
        """Follow the hand from frame `start` in the direction `step` until it is lost or a frame is linked.

        It replaces a detection elsewhere unless that scores higher by `bonus`, one value or (F,). From an
        anchor there is no `bonus`, and any detection is replaced.
        """
        track, last, frame = self.track, start, start + step
        bonuses = np.broadcast_to(np.inf if bonus is None else bonus, track.scores.shape)
        while 0 <= frame < len(track.scores) and abs(frame - last) <= MAX_GAP_FRAMES + 1:
            center = track.centers[last].copy()
            is_continuous = np.linalg.norm(track.centers[frame] - center) < MAX_STEP_MM
            if not (is_continuous or self.is_linked[frame]):
                found = self._refine(frame, center[None])
                # After a gap, only a confident detection is trusted to be the same hand.
                required = max(min_score + 2 * (abs(frame - last) > 1), track.scores[frame] - bonuses[frame])
                is_near = np.linalg.norm(found.centers - center) < 2 * MAX_STEP_MM
                if is_continuous := bool(found.scores[0] > required and is_near):
                    self._replace(frame, found)
            if is_continuous:
                self._fill_gap(last, frame, np.inf if bonus is None else _MAX_WEAK_SCORE)
                last = frame
            if self.is_linked[frame]:
                return
            self.is_linked[frame] = is_continuous
            frame += step

    def _fill_gap(self, first: int, last: int, max_replaced_score: float) -> None:
        """Interpolate the frames between `first` and `last` wherever the depth has points there.

        A detection that scores above `max_replaced_score` is replaced only if the network finds a hand.
        """
        for frame in range(min(first, last) + 1, max(first, last)):
            fraction = (frame - first) / (last - first)
            center = self.track.centers[[first]] * (1 - fraction) + self.track.centers[[last]] * fraction
            detector, images = self._get_detector(frame), [self._read_frame(frame)]
            found = Detections(center, np.array([MIN_SCORE]), np.array([True]))
            if self.track.scores[frame] > max_replaced_score:
                # A hand does not leave and return within a gap, but in an unordered recording it seems to.
                found = self._refine(frame, center)
                is_near = np.linalg.norm(found.centers - center) < MATCH_DISTANCE_MM
                if not (is_near and found.scores[0] > MIN_SCORE):
                    continue
            elif (
                self._measure_separation(frame, center) < _MIN_SEPARATION_MM
                or detector.crop(images, center).counts[0] < MIN_POINT_COUNT
            ):
                continue
            self._replace(frame, found)
            self.is_linked[frame] = True

    def _refine(self, frame: int, start: np.ndarray, is_anchor: bool = False) -> Detections:
        """Return the hand near `start` (1, 3), in world mm. One that is part of another hand has no score."""
        found = self._get_detector(frame).refine([self._read_frame(frame)], start)
        is_weak = found.scores[0] < CONFIDENT_SCORE - 1 and not is_anchor
        if self._measure_separation(frame, found.centers) < (
            _ARM_DISTANCE_MM if is_weak else _MIN_SEPARATION_MM
        ):
            found.scores[0] = -np.inf
        return found

    def _measure_separation(self, frame: int, center: np.ndarray) -> float:
        """Return the distance in mm from `center` (1, 3) to the nearest other hand, or infinity."""
        distances = [np.linalg.norm(other.centers[frame] - center) for other in self._other_tracks]
        return float(np.nanmin([np.inf, *distances]))

    def _replace(self, frame: int, detection: Detections) -> None:
        self.track.put([frame], detection)
        self.is_changed[frame] = True


def _is_unordered(track: Detections) -> bool:
    """Return whether most frames of `track` are confident detections in segments of at most two frames."""
    segments = number_segments(track.centers)
    is_isolated = (np.bincount(segments)[segments] <= 2) & (track.scores > CONFIDENT_SCORE)
    return bool(is_isolated.mean() > 0.5)
