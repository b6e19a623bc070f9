"""The evidence that a tracklet is a hand, and the frames in which it changes to another hand."""

from typing import NamedTuple

import numpy as np

from labeltool_model.detection.observations import Observations, link_tracklets

VERIFIED_LOG_ODDS = 1.5
"""From this quality, a tracklet may be a further hand."""
_BEST_FRACTION, _MIN_BEST_COUNT = 0.1, 3
_MIN_LOG_ODDS = 0.5
"""A tracklet of a lower quality is no hand."""
_UNORDERED_FRACTION = 0.3
"""Where the best path is in short tracklets in this fraction of the frames, each frame is judged alone."""
_MIN_UNORDERED_LOG_ODDS = -2.5
"""A single frame cannot be expected to be clear. In an ordered recording, a short tracklet must be."""
_VOTE_WEIGHT = 0.5
"""The handedness votes of nearby frames are correlated."""
_SWITCH_COST = 10.0
_SWITCH_STEP_MM, _CONTACT_DISTANCE_MM = 40.0, 130.0
"""A tracklet can pass to another hand only in such a step, or with another object this near."""


class Tracklet(NamedTuple):
    rows: np.ndarray
    """(n,) ascending rows of the observations."""
    quality: float
    """The mean log odds of a hand in its best verified frames, since a hand is unclear in many."""
    is_refuted: bool


def make_tracklets(observations: Observations, frame_count: int) -> list[Tracklet]:
    """Return the tracklets in `frame_count` frames, each of one handedness, the best supported first."""
    tracklets, is_in_contact = [], _find_contacts(observations)
    all_rows = link_tracklets(observations)
    short_count = sum(observations.is_primary[rows].sum() for rows in all_rows if len(rows) < _MIN_BEST_COUNT)
    short_limit = VERIFIED_LOG_ODDS
    if short_count >= _UNORDERED_FRACTION * frame_count:
        all_rows, short_limit = list(np.arange(len(is_in_contact))[:, None]), _MIN_UNORDERED_LOG_ODDS
    for rows in all_rows:
        log_odds = observations.hand_log_odds[rows]
        log_odds = np.sort(log_odds[np.isfinite(log_odds)])[::-1]
        best = log_odds[: max(_MIN_BEST_COUNT, int(_BEST_FRACTION * len(log_odds)))]
        quality = float(best.mean()) if len(best) else -1.0
        is_refuted = quality < (_MIN_LOG_ODDS if len(best) >= _MIN_BEST_COUNT else short_limit)
        cuts = _find_handedness_changes(observations, rows, is_in_contact[rows])
        tracklets += [Tracklet(part, quality, is_refuted) for part in np.split(rows, cuts)]
    return sorted(tracklets, key=lambda each: -len(each.rows) * np.exp(each.quality))


def get_votes(observations: Observations, rows: np.ndarray) -> np.ndarray:
    """Return the log odds of a right hand in those `rows` that were verified as a hand."""
    return np.asarray(observations.right_log_odds[rows[observations.hand_log_odds[rows] > 0]])


def _find_contacts(observations: Observations) -> np.ndarray:
    """Return (N,) whether another observation of the same frame is near."""
    frames, centers = observations.frame_indices, observations.centers
    is_in_contact, shift = np.zeros(len(frames), bool), 1
    while (is_same_frame := frames[shift:] == frames[:-shift]).any():
        is_near = np.linalg.norm(centers[shift:] - centers[:-shift], axis=1) < _CONTACT_DISTANCE_MM
        is_in_contact[shift:] |= is_same_frame & is_near
        is_in_contact[:-shift] |= is_same_frame & is_near
        shift += 1
    return is_in_contact


def _find_handedness_changes(
    observations: Observations, rows: np.ndarray, is_in_contact: np.ndarray
) -> list[int]:
    """Return the indices of `rows` at which a hand of the other side takes over (Viterbi)."""
    voters = np.flatnonzero(observations.hand_log_odds[rows] > 0)
    if len(voters) < 2:
        return []
    steps = np.linalg.norm(np.diff(observations.centers[rows], axis=0), axis=1)
    steps += _SWITCH_STEP_MM * (is_in_contact[1:] | (np.diff(observations.frame_indices[rows]) > 1))
    votes = _VOTE_WEIGHT * observations.right_log_odds[rows[voters]]
    # For a right and a left hand: the best total so far, and its cuts.
    paths: list[tuple[float, list[int]]] = [(votes[0] / 2, []), (-votes[0] / 2, [])]
    for start, stop, vote in zip(voters[:-1], voters[1:], votes[1:], strict=True):
        cut = int(start + steps[start:stop].argmax())
        cost = _SWITCH_COST if steps[cut] >= _SWITCH_STEP_MM else np.inf
        paths = [
            (total + gain, cuts) if total >= other - cost else (other - cost + gain, [*other_cuts, cut + 1])
            for (total, cuts), (other, other_cuts), gain in zip(
                paths, paths[::-1], (vote / 2, -vote / 2), strict=True
            )
        ]
    return max(paths)[1]
