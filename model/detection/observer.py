"""Collecting the candidate hands in a batch of frames, and verifying a sample of them."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np

from labeltool_model.array_utils import sample_evenly
from labeltool_model.detection.adjacent_search import erase_detections, search_adjacent
from labeltool_model.detection.color_proposals import ColorHand
from labeltool_model.detection.detector import KEYFRAME_INTERVAL, Detector
from labeltool_model.detection.foreground import Frame
from labeltool_model.detection.observations import Observations, link_tracklets
from labeltool_model.detection.ownership import erase_hand
from labeltool_model.detection.tracking import CONFIDENT_SCORE, MATCH_DISTANCE_MM, Candidates, Detections
from labeltool_model.detection.tracklets import get_votes
from labeltool_model.detection.verification import NO_HAND_LOG_ODDS, is_part_of_hand, verify_clouds
from labeltool_model.point_cloud import CLOUD_RADIUS_MM

_MIN_VERIFIED_COUNT = 3
"""A tracklet is verified in this many frames, if it has them."""
_MIN_TRACKED_LOG_ODDS = -1.5
"""Tracking every object that outscores a poor hand would take most of the time."""
_DISPUTED_VOTE = 4.0
"""A tracklet with such votes for both sides may pass to another hand, and is verified more densely."""
_COLOR_LOG_ODDS = 4.0
"""The evidence of a hand in the color image. Its absence is none: the model misses gloves and darkness."""


def observe_hands(
    detector: Detector, frames: Sequence[Frame], find_color_hands: Callable[[int], list[ColorHand]]
) -> Observations:
    """Return the candidates in consecutive `frames`. `find_color_hands` takes an index of `frames`."""
    find_color_hands = cache(find_color_hands)
    keyframes = range(0, len(frames), KEYFRAME_INTERVAL if len(frames) > KEYFRAME_INTERVAL else 1)
    proposals = [(row, hand.center) for row in keyframes for hand in find_color_hands(row)]
    observations = _list_observations(_find_candidates(detector, frames, proposals))
    # Besides the best path, only an object that scores as a hand by itself is worth verifying.
    is_confident = observations.scores > CONFIDENT_SCORE
    is_eligible = observations.is_primary | is_confident
    for row, center in proposals:
        is_near = np.linalg.norm(observations.centers - center, axis=1) < MATCH_DISTANCE_MM
        is_eligible |= (observations.frame_indices == row) & is_near
    tracklets = [rows for rows in link_tracklets(observations) if is_eligible[rows].any()]
    is_sampled = np.isin(np.arange(len(frames)), keyframes)
    for rows in tracklets:
        own_frames = observations.frame_indices[rows[is_eligible[rows]]]
        missing_count = max(_MIN_VERIFIED_COUNT - is_sampled[own_frames].sum(), 0)
        is_sampled[sample_evenly(own_frames[~is_sampled[own_frames]], missing_count)] = True
    rows = np.flatnonzero(is_eligible & is_sampled[observations.frame_indices])
    _verify_rows(detector, frames, observations, rows, find_color_hands)
    is_disputed = np.zeros(len(frames), bool)
    for own in tracklets:
        votes = get_votes(observations, own)
        if len(votes) and min(votes.max(), -votes.min()) > _DISPUTED_VOTE:
            is_disputed[observations.frame_indices[own[::2]]] = True
    disputed_rows = np.flatnonzero(is_eligible & (is_disputed & ~is_sampled)[observations.frame_indices])
    _verify_rows(detector, frames, observations, disputed_rows, find_color_hands)
    return observations.take(np.sort(np.concatenate([rows[:0], *tracklets])))


def _find_candidates(
    detector: Detector, frames: Sequence[Frame], proposals: Sequence[tuple[int, np.ndarray]]
) -> Candidates:
    """Return the detector's candidates, those next to its best path, and those at `proposals`.

    A proposal is an index of `frames` and a position (3,) in world mm.
    """

    def is_plausible(images: Sequence[Frame], found: Detections) -> np.ndarray:
        clouds = detector.crop(images, found.centers, found.is_masked)
        return verify_clouds(detector, images, clouds).hand_log_odds > _MIN_TRACKED_LOG_ODDS

    candidates, keyframes = (
        detector.find_candidates(frames, is_plausible),
        slice(None, None, KEYFRAME_INTERVAL),
    )
    path = candidates.find_best_path()
    rows, found = search_adjacent(detector, frames[keyframes], path.take(keyframes), is_masked=True)
    rows *= KEYFRAME_INTERVAL
    if not all(map(candidates.has_match, rows, found.centers)):
        detector.track(erase_detections(detector, frames, path), candidates, rows, found)
    for row, position in proposals:
        if not candidates.has_match(row, position):
            detector.track(
                frames, candidates, np.array([row]), detector.refine([frames[row]], position[None])
            )
    return candidates


def _list_observations(candidates: Candidates) -> Observations:
    (frame_indices, detections), path = candidates.list_detections(), candidates.find_best_path()
    is_primary = (detections.centers == path.centers[frame_indices]).all(1)
    return Observations(frame_indices, *detections, is_primary, *np.full((2, len(frame_indices)), np.nan))


def _verify_rows(
    detector: Detector,
    frames: Sequence[Frame],
    observations: Observations,
    rows: np.ndarray,
    find_color_hands: Callable[[int], list[ColorHand]],
) -> None:
    """Fill the evidence of `observations` in `rows`."""
    indices = observations.frame_indices[rows]
    detections = observations.get_detections(rows)
    own_frames = [frames[index] for index in indices]
    evidence = verify_clouds(
        detector, own_frames, detector.crop(own_frames, detections.centers, detections.is_masked)
    )
    log_odds, right_log_odds, joints = evidence
    for index in np.unique(indices).tolist():
        own, hands = np.flatnonzero(indices == index), list[int]()
        color_log_odds = np.zeros((len(indices), 2))
        for hand in find_color_hands(index):
            distances = np.linalg.norm(detections.centers[own] - hand.center, axis=1)
            if distances.min() < MATCH_DISTANCE_MM * detector.scale:
                color_log_odds[own[distances.argmin()]] = _COLOR_LOG_ODDS, hand.right_log_odds
        for row in own[np.argsort(-(log_odds + color_log_odds[:, 0])[own])].tolist():
            distances = np.linalg.norm(detections.centers[hands] - detections.centers[row], axis=1)
            if (distances < CLOUD_RADIUS_MM * detector.scale).any():
                # The points of a better hand would count against this one, or be taken for it.
                images = [reduce(partial(erase_hand, detector), joints[hands], frames[index])]
                cloud = detector.crop(images, detections.centers[[row]], detections.is_masked[[row]])
                for values, new_values in zip(evidence, verify_clouds(detector, images, cloud), strict=True):
                    values[row] = new_values[0]
            if any(is_part_of_hand(joints[row], joints[other], detector.scale) for other in hands):
                log_odds[row] = NO_HAND_LOG_ODDS
                continue
            log_odds[row] += color_log_odds[row, 0]
            right_log_odds[row] += color_log_odds[row, 1]
            if log_odds[row] > 0:
                hands.append(row)
    observations.hand_log_odds[rows], observations.right_log_odds[rows] = log_odds, right_log_odds
