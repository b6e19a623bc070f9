"""Estimating a recording's background, handedness and hand size from a sample of its frames."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from labeltool_model.array_utils import concatenate, sample_evenly
from labeltool_model.detection.adjacent_search import search_adjacent
from labeltool_model.detection.background import mask_background
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import Frame, View
from labeltool_model.detection.ownership import erase_hand
from labeltool_model.detection.tracking import CONFIDENT_SCORE, MATCH_DISTANCE_MM, MAX_STEP_MM, Detections
from labeltool_model.detection.tracklets import VERIFIED_LOG_ODDS
from labeltool_model.detection.verification import compute_right_log_odds, verify_clouds
from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.hand.size import SCALE_RANGE, measure_scales
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.inference import predict_single_view

_SEARCH_INTERVAL = 4
"""Every fourth sample is searched first, and the others start from its result."""
_RESTING_SAMPLE_COUNT = 3
"""A hand that is in the background shows in most samples, so a few are searched for further ones."""
_STATIC_PENALTY = 4.0
_RIGHT_HAND_LOG_ODDS = 2.0
"""The prior, which decides only where few samples show a hand."""
_INFORMATIVE_ERROR_MM = 16.0
"""Up to this expected error, for a hand of mean size, the network's estimate of the size is not shrunk."""
_UNTRUNCATED_HAND_SCORE = CONFIDENT_SCORE + 4
"""A lower score may come from a hand that the mask has partly removed."""


def initialize_detector(
    network: HandNet,
    views: Sequence[View],
    samples: Sequence[Frame],
    mirror: float | None = None,
    scale: float | None = None,
    known_centers: np.ndarray | None = None,
) -> Detector:
    """Return a detector for the recording that `samples` are spread over.

    Parameters
    ----------
    mirror, scale
        As in `Detector`; estimated if None.
    known_centers
        (N, 3) the hand's position in each sample in world mm, NaN where it is to be searched for.
    """

    def mask_views(joints: np.ndarray | None) -> list[View]:
        return [
            mask_background(view, [frame[k] for frame in samples], joints) for k, view in enumerate(views)
        ]

    detector = Detector(network, mask_views(None), mirror or 1.0, scale or 1.0)
    detections, is_first = Detections.empty(len(samples)), np.arange(len(samples)) % _SEARCH_INTERVAL == 0
    is_known = np.zeros(len(samples), bool) if known_centers is None else np.isfinite(known_centers[:, 0])
    if known_centers is not None:
        detections.put(
            is_known, Detections(known_centers[is_known], np.array(_UNTRUNCATED_HAND_SCORE), np.array(False))
        )
    for is_eligible in (is_first, ~is_first):
        _search_samples(detector, samples, detections, is_eligible & ~is_known)
        rows = np.flatnonzero(
            is_known if is_known.sum() >= _SEARCH_INTERVAL else detections.scores > CONFIDENT_SCORE
        )
        frames = [samples[row] for row in rows.tolist()]
        if len(rows) and mirror is None:
            detector = estimate_handedness(detector, frames, detections.take(rows))
        if len(rows) and scale is None:
            detector = estimate_scale(detector, frames, detections.take(rows))
    return replace(detector, views=mask_views(_find_all_hands(detector, samples, detections)))


def estimate_handedness(detector: Detector, frames: Sequence[Frame], detections: Detections) -> Detector:
    """Return `detector` with the handedness of the `detections` in `frames`."""
    log_odds = compute_right_log_odds(
        detector, detector.crop(frames, detections.centers, detections.is_masked)
    )
    return replace(detector, mirror=1.0 if log_odds.sum() + _RIGHT_HAND_LOG_ODDS >= 0 else -1.0)


def estimate_scale(detector: Detector, frames: Sequence[Frame], detections: Detections) -> Detector:
    """Return `detector` with the hand size of the `detections` in `frames`."""
    # The network's estimate is biased toward the assumed size, so it is iterated.
    for _ in range(3):
        clouds = detector.crop(frames, detections.centers, detections.is_masked)
        prediction = predict_single_view(detector.network, clouds, detector.normalization)
        weights, previous = prediction.error.mean(1) ** -2, detector.scale
        median = np.quantile(measure_scales(prediction.joints), 0.5, weights=weights, method="inverted_cdf")
        # An uncertain network mostly repeats the assumed size, which drifts unless shrunk toward 1.
        confidence = min(_INFORMATIVE_ERROR_MM * previous / np.median(prediction.error.mean(1)), 1)
        detector = replace(detector, scale=float(np.clip(median**confidence, *SCALE_RANGE)))
        if abs(detector.scale / previous - 1) < 0.02:
            break
    return detector


def _predict_joints(detector: Detector, samples: Sequence[Frame], detections: Detections) -> np.ndarray:
    """Return the joints (N, 21, 3) in world mm of `detections` in `samples`; NaN where they score low."""
    rows = np.flatnonzero(detections.scores > CONFIDENT_SCORE - 2)
    joints = np.full((len(samples), JOINT_COUNT, 3), np.nan)
    clouds = detector.crop(
        [samples[row] for row in rows.tolist()], detections.centers[rows], detections.is_masked[rows]
    )
    joints[rows] = predict_single_view(detector.network, clouds, detector.normalization).joints
    return joints


def _find_all_hands(detector: Detector, samples: Sequence[Frame], known: Detections) -> np.ndarray:
    """Return the joints (N, H, 21, 3), in world mm or NaN, of `known` and of resting hands in `samples`."""
    searched = sample_evenly(np.arange(len(samples)), 2 * _RESTING_SAMPLE_COUNT + 1)[1::2]
    frames = [samples[row] for row in searched.tolist()]
    indices, found = detector.search(frames, 40, is_masked=False, keep_others=True)
    adjacent_indices, adjacent = search_adjacent(detector, frames, known.take(searched), is_masked=False)
    rows, found = searched[np.r_[indices, adjacent_indices]], concatenate([found, adjacent])
    hands, joints = [known], [_predict_joints(detector, samples, known)]

    def erase_known(row: int) -> Frame:
        known_joints = (each[row] for each in joints if np.isfinite(each[row]).all())
        return reduce(partial(erase_hand, detector), known_joints, samples[row])

    for index in np.argsort(-found.scores)[: (found.scores > CONFIDENT_SCORE).sum()].tolist():
        row, center = rows[index], found.centers[index]
        if any(np.linalg.norm(hand.centers[row] - center) < MATCH_DISTANCE_MM for hand in hands):
            continue
        images = [erase_known(row)]
        evidence = verify_clouds(detector, images, detector.crop(images, center[None], False))
        if evidence.hand_log_odds[0] > VERIFIED_LOG_ODDS:
            images = list(map(erase_known, range(len(samples))))
            hands.append(detector.refine(images, np.tile(center, (len(samples), 1))))
            joints.append(_predict_joints(detector, images, hands[-1]))
    return np.stack(joints, 1)


def _search_samples(
    detector: Detector, samples: Sequence[Frame], detections: Detections, is_eligible: np.ndarray
) -> None:
    """Fill `detections` for the eligible samples: near an earlier sample's hand, then in the whole image."""

    def update_best_detections(
        rows: np.ndarray, candidates: Detections, min_score: float | np.ndarray
    ) -> None:
        is_better = candidates.scores > np.maximum(detections.scores[rows], min_score)
        detections.put(rows[is_better], candidates.take(is_better))

    rows = np.flatnonzero(is_eligible)
    earlier = rows // _SEARCH_INTERVAL * _SEARCH_INTERVAL
    has_start = detections.scores[earlier] > CONFIDENT_SCORE
    refined = detector.refine(
        [samples[row] for row in rows[has_start]], detections.centers[earlier[has_start]]
    )
    update_best_detections(rows[has_start], refined, CONFIDENT_SCORE)
    rows = rows[detections.scores[rows] < _UNTRUNCATED_HAND_SCORE]
    indices, candidates = detector.search([samples[row] for row in rows.tolist()])
    update_best_detections(rows[indices], candidates, CONFIDENT_SCORE - 2)
    # A resting hand is part of the first background estimate, so the mask may have removed some or all of it.
    rows = np.flatnonzero(is_eligible & (detections.scores < _UNTRUNCATED_HAND_SCORE))
    indices, candidates = detector.search([samples[row] for row in rows.tolist()], 40, is_masked=False)
    # Static clutter needs a clearly higher score to displace something that moves.
    is_elsewhere = ~(
        np.linalg.norm(candidates.centers - detections.centers[rows[indices]], axis=1) < MAX_STEP_MM
    )
    min_scores = np.maximum(
        detections.scores[rows[indices]] + _STATIC_PENALTY * is_elsewhere, CONFIDENT_SCORE + 2
    )
    update_best_detections(rows[indices], candidates, min_scores)
