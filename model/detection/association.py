"""Counting the hands in a recording, and assigning its tracklets to them. It needs no network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from labeltool_model.detection.observations import Observations
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM, MAX_GAP_FRAMES, Anchor
from labeltool_model.detection.tracklets import VERIFIED_LOG_ODDS, Tracklet, get_votes, make_tracklets

_MAX_OVERLAP = 0.3
"""A tracklet cannot join a hand that is elsewhere in a larger fraction of its frames."""
_MIN_AFFINITY = -3.5
"""A tracklet with a lower affinity to every hand is another hand."""
_INDEPENDENT_VOTE_COUNT = 4
"""More handedness votes of one tracklet add no evidence, because they are correlated."""
_CLEAR_VOTE = 2.5
"""Two hands are a left and a right one, unless the mean votes of both exceed this for the same side."""
_CONTINUITY_BONUS, _REENTRY_BONUS = 3.0, 1.0
"""For a tracklet that starts or ends where the hand is, across a short and a long gap."""
_CLEAR_LOG_ODDS, _MIN_CLEAR_FRACTION = 2.0, 0.1
_SEARCH_FRAMES = 512
"""A hand's position says nothing about a tracklet that is more frames away."""
_ANCHOR_WEIGHT = 100.0


class HandRequest(NamedTuple):
    """A track that needs a hand."""

    preferred_mirror: float
    """Positive for a right hand and negative for a left one. The magnitude decides between requests."""
    anchors: Sequence[Anchor]


class HandPath(NamedTuple):
    """One hand in F frames."""

    rows: np.ndarray
    """(F,) its rows of the observations; -1 where it has none."""
    mean_vote: float
    """The mean log odds of a right hand; 0 for a hand without observations."""

    @property
    def mirror(self) -> float:
        return 1.0 if self.mean_vote >= 0 else -1.0


def assign_hands(
    observations: Observations, frame_count: int, requests: Sequence[HandRequest]
) -> list[HandPath]:
    """Return a path for each of `requests`, followed by those of the other hands in the recording."""
    tracklets = make_tracklets(observations, frame_count)
    found = _find_hands(observations, tracklets, frame_count)
    anchored_rows = [_find_anchored_rows(observations, request.anchors) for request in requests]
    votes = _match_requests(observations, found, requests, anchored_rows)
    paths = [HandPath(np.full(frame_count, -1), vote) for vote in votes]
    is_free = _assign_anchored(observations, tracklets, anchored_rows, paths)
    for tracklet in tracklets:
        rows = tracklet.rows[is_free[tracklet.rows]]
        if tracklet.is_refuted or tracklet.quality < 0 or not len(rows):
            continue
        is_cut = np.diff(np.searchsorted(tracklet.rows, rows)) > 1
        for part in np.split(rows, np.flatnonzero(is_cut) + 1):
            affinities = np.array([_compute_affinity(observations, path, part) for path in paths])
            # A path without a hand takes only what its anchors lead to.
            affinities[[not (path.mean_vote or (path.rows >= 0).any()) for path in paths]] = -np.inf
            if affinities.max() > _MIN_AFFINITY or np.isfinite(affinities).all():
                _add_rows(observations, paths[affinities.argmax()], part)
    if len(found) <= 1:
        main_index = next((index for index, vote in enumerate(votes) if vote), 0)
        _add_primary_rows(observations, tracklets, paths, main_index, is_free)
    return paths


def _find_hands(
    observations: Observations, tracklets: Sequence[Tracklet], frame_count: int
) -> list[HandPath]:
    """Return the hands that the verified `tracklets` show, the best supported first."""
    paths: list[HandPath] = []
    members: list[list[Tracklet]] = []
    for tracklet in (each for each in tracklets if each.quality >= VERIFIED_LOG_ODDS):
        affinities = [_compute_affinity(observations, path, tracklet.rows) for path in paths]
        if max(affinities, default=-np.inf) < _MIN_AFFINITY:
            affinities.append(np.inf)
            paths.append(HandPath(np.full(frame_count, -1), _get_mean_vote(observations, tracklet.rows)))
            members.append([])
        index = int(np.argmax(affinities))
        _add_rows(observations, paths[index], tracklet.rows)
        members[index].append(tracklet)
    is_clear = observations.hand_log_odds >= _CLEAR_LOG_ODDS
    min_clear_count = max(_MIN_CLEAR_FRACTION * is_clear.sum(), min(frame_count, 2))
    hands: list[HandPath] = []
    for path, own in zip(paths, members, strict=True):
        clear_counts = [is_clear[each.rows].sum() for each in own]
        # A long recording has some clear frames of any object. They are rarely in the same tracklet.
        if not hands or max(clear_counts) >= _INDEPENDENT_VOTE_COUNT or sum(clear_counts) >= min_clear_count:
            hands.append(HandPath(path.rows, _get_mean_vote(observations, path.rows[path.rows >= 0])))
    if len(hands) == 2 and hands[0].mirror == hands[1].mirror:
        weaker = int(abs(hands[1].mean_vote) <= abs(hands[0].mean_vote))
        if abs(hands[weaker].mean_vote) < _CLEAR_VOTE:
            hands[weaker] = hands[weaker]._replace(mean_vote=-hands[weaker].mean_vote)
    return hands


def _get_mean_vote(observations: Observations, rows: np.ndarray) -> float:
    votes = get_votes(observations, rows)
    return float(votes.mean() if len(votes) else 0) or 1e-3


def _compute_affinity(observations: Observations, path: HandPath, rows: np.ndarray) -> float:
    """Return the log odds that the tracklet `rows` continues `path`; minus infinity if they coexist."""
    frames = observations.frame_indices[rows]
    # A tracklet may continue on an object next to the hand, so only its frames with a hand must be free.
    is_hand = observations.hand_log_odds[rows] > 0
    if (path.rows[frames[is_hand] if is_hand.any() else frames] >= 0).mean() > _MAX_OVERLAP:
        return -np.inf
    votes = get_votes(observations, rows)
    evidence = votes.mean() * np.sqrt(min(len(votes), _INDEPENDENT_VOTE_COUNT)) if len(votes) else 0
    # The handedness of a hand with weak votes is itself uncertain.
    affinity = np.clip(path.mean_vote / _CLEAR_VOTE, -1, 1) * evidence / 2
    if affinity < _MIN_AFFINITY and len(votes) >= _INDEPENDENT_VOTE_COUNT:
        return float(affinity)  # The other hand may appear just where this one has left.
    for row, others in ((rows[0], path.rows[: frames[0]][::-1]), (rows[-1], path.rows[frames[-1] + 1 :])):
        if len(gaps := np.flatnonzero(others[:_SEARCH_FRAMES] >= 0)):
            distance = np.linalg.norm(observations.centers[row] - observations.centers[others[gaps[0]]])
            reach = MATCH_DISTANCE_MM * np.sqrt(min(gaps[0] + 1, 2 * MAX_GAP_FRAMES))
            bonus = _CONTINUITY_BONUS if gaps[0] <= MAX_GAP_FRAMES else _REENTRY_BONUS
            affinity += bonus * np.exp(-((distance / reach) ** 2))
    return float(affinity)


def _add_rows(observations: Observations, path: HandPath, rows: np.ndarray) -> None:
    """Put `rows` into those of their frames in which `path` has no observation."""
    rows = rows[path.rows[observations.frame_indices[rows]] < 0]
    path.rows[observations.frame_indices[rows]] = rows


def _find_anchored_rows(observations: Observations, anchors: Sequence[Anchor]) -> np.ndarray:
    """Return the ascending rows of the observations at `anchors`."""
    rows = []
    for anchor in anchors:
        start, stop = np.searchsorted(observations.frame_indices, [anchor.frame, anchor.frame + 1])
        distances = np.linalg.norm(observations.centers[start:stop] - anchor.position, axis=1)
        if distances.min(initial=np.inf) < MATCH_DISTANCE_MM:
            rows.append(start + distances.argmin())
    return np.unique(np.array(rows, np.int64))


def _match_requests(
    observations: Observations,
    hands: Sequence[HandPath],
    requests: Sequence[HandRequest],
    anchored_rows: Sequence[np.ndarray],
) -> list[float]:
    """Return the `mean_vote` of each request's hand, or 0 if it has none, and then of the other hands."""
    gains = np.zeros((len(requests), len(hands)))
    for index, (request, rows) in enumerate(zip(requests, anchored_rows, strict=True)):
        for hand_index, hand in enumerate(hands):
            anchored_count = (hand.rows[observations.frame_indices[rows]] == rows).sum()
            gains[index, hand_index] = (
                _ANCHOR_WEIGHT * anchored_count / max(len(request.anchors), 1)
                + request.preferred_mirror * hand.mirror
                + 0.01 / (1 + index) / (1 + hand_index)  # Earlier requests get better supported hands.
            )
    matches = dict(zip(*linear_sum_assignment(gains, maximize=True), strict=True))
    votes = [hands[matches[index]].mean_vote if index in matches else 0.0 for index in range(len(requests))]
    return votes + [hand.mean_vote for index, hand in enumerate(hands) if index not in matches.values()]


def _assign_anchored(
    observations: Observations,
    tracklets: Sequence[Tracklet],
    anchored_rows: Sequence[np.ndarray],
    paths: Sequence[HandPath],
) -> np.ndarray:
    """Give each frame of an anchored tracklet to the path of the nearest anchor in time.

    Return (N,) the observations that remain free.
    """
    frames = observations.frame_indices
    anchor_owners = np.full(len(frames), -1)
    for index, rows in enumerate(anchored_rows):
        anchor_owners[rows] = index
    owners, delays = anchor_owners.copy(), np.zeros(len(frames))
    for rows, *_ in tracklets:
        if len(anchored := rows[anchor_owners[rows] >= 0]):
            nearest = anchored[
                np.searchsorted((frames[anchored][1:] + frames[anchored][:-1]) / 2, frames[rows])
            ]
            owners[rows], delays[rows] = anchor_owners[nearest], np.abs(frames[rows] - frames[nearest])
    is_free = np.ones(len(frames), bool)
    for index, path in enumerate(paths):
        rows = np.flatnonzero(owners == index)
        rows = rows[np.argsort(delays[rows], kind="stable")]
        rows = rows[np.unique(frames[rows], return_index=True)[1]]
        path.rows[frames[rows]], is_free[rows] = rows, False
    return is_free


def _add_primary_rows(
    observations: Observations,
    tracklets: Sequence[Tracklet],
    paths: Sequence[HandPath],
    path_index: int,
    is_free: np.ndarray,
) -> None:
    """Put the best path of a single hand into `paths[path_index]`, where no better tracklet contradicts it.

    Without a second hand to confuse it with, a hand needs only not to be refuted.
    """
    # The appended element is for the row -1.
    qualities = np.full(len(is_free) + 1, -np.inf)
    for tracklet in tracklets:
        qualities[tracklet.rows] = -np.inf if tracklet.is_refuted else tracklet.quality
    qualities[:-1][~is_free] = np.inf
    is_taken = np.isin(np.arange(len(is_free)), [path.rows for path in paths])
    rows = np.flatnonzero(observations.is_primary & ~is_taken)
    own_rows, frames = paths[path_index].rows, observations.frame_indices[rows]
    is_accepted = qualities[rows] > qualities[own_rows[frames]] - VERIFIED_LOG_ODDS
    own_rows[frames[is_accepted]] = rows[is_accepted]
