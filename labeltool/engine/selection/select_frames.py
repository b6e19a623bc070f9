"""Selecting the frames to label."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.poses import load_poses
from labeltool.engine.selection import coreset
from labeltool.engine.selection.failures import find_failed_segments
from labeltool.store import Project, Recording, evaluation_log
from labeltool.store.label import FrameId
from labeltool_datasets.errors import InputError
from labeltool_model.detection.tracking import MAX_STEP_MM

METHODS = ("coverage", "random", "even", "kmeans")
MAX_PICK_COUNT = 5000
_FAILURE_SHARE = 0.25
"""At most this share of the picks, but at least one, goes to failed segments."""
_TIME_WEIGHT = 6.0
"""A recording's whole duration counts for this many typical distances between two embeddings."""
SAMPLE = 12_288
"""A larger project is represented by a random sample of its frames, of this size or four times the picks."""

EmbeddingSource = Callable[[HandDetections, np.ndarray], np.ndarray]
"""Returns the embeddings (N, D) of some frames (N,)."""


class _Pool(NamedTuple):
    """A track's frames with a hand."""

    recording: Recording
    detections: HandDetections
    free: np.ndarray
    """The indices of the frames that can be selected."""
    taken: np.ndarray
    """The indices of the frames that are labeled or queued."""
    errors: np.ndarray
    """(F,) the expected error of the stored poses in mm; NaN where there is none."""
    failures: list[tuple[float, int]]
    """From `find_failed_segments`."""


def select_frames(
    project: Project,
    all_detections: Sequence[HandDetections],
    get_embeddings: EmbeddingSource,
    n: int,
    method: str,
    seed: int,
) -> list[tuple[FrameId, float]]:
    """Return `n` frames as `labeltool.select` describes, each with the coverage that it reaches."""
    pools = _make_pools(project, all_detections)
    available = len({(pool.recording.name, frame) for pool in pools for frame in pool.free.tolist()})
    if available < n:
        raise InputError(
            f"Cannot select {n} frames: {project.path} has {available} that show a hand "
            "and are neither labelled nor queued. "
            + ("Ask for fewer." if available else "Label the queue, or import another recording.")
        )
    failures = sorted(
        ((severity, pool.recording.name, frame) for pool in pools for severity, frame in pool.failures),
        reverse=True,
    )
    selected = list(dict.fromkeys((name, frame) for _, name, frame in failures))
    selected = selected[: max(int(_FAILURE_SHARE * n), 1) * (method == "coverage")]
    pools = _mark_taken(pools, selected)
    others, coverage = _select_by_method(get_embeddings, pools, n - len(selected), method, seed)
    results = dict.fromkeys(selected, coverage[0])
    while True:
        results |= zip(others, coverage[1:], strict=True)
        if len(results) == n:
            return list(results.items())
        # Two tracks have chosen the same frame.
        pools = _mark_taken(pools, others)
        others, coverage = _select_by_method(get_embeddings, pools, n - len(results), method, seed)


def _mark_taken(pools: Sequence[_Pool], frame_ids: Sequence[FrameId]) -> list[_Pool]:
    """Return `pools` with `frame_ids` taken in every track, since the queue holds whole frames."""
    results = []
    for pool in pools:
        is_taken = np.isin(pool.free, [frame for name, frame in frame_ids if name == pool.recording.name])
        results.append(
            pool._replace(free=pool.free[~is_taken], taken=np.union1d(pool.taken, pool.free[is_taken]))
        )
    return results


def _select_by_method(
    get_embeddings: EmbeddingSource, pools: list[_Pool], count: int, method: str, seed: int
) -> tuple[list[FrameId], np.ndarray]:
    """Return `count` free frames, and the coverage (count + 1,) before the first and after each."""
    pool_indices = np.repeat(range(len(pools)), [len(pool.free) for pool in pools])
    frames, available = np.concatenate([pool.free for pool in pools]), len(pool_indices)
    if not available:
        return [], np.ones(1)
    rng = np.random.default_rng([available, abs(seed)])
    rows = rng.choice(available, min(available, max(SAMPLE, 4 * count)), replace=False)
    # The tracks of a recording share one time axis.
    ranks = {pool.recording.name: index for index, pool in enumerate(pools)}
    recording_indices = np.array([ranks[pool.recording.name] for pool in pools])[pool_indices]
    positions = ((np.arange(count) + 0.5) * available / max(count, 1)).astype(int)
    evenly_spaced = np.lexsort((frames, recording_indices))[positions]
    fixed_rows = {"random": rows[:count], "even": evenly_spaced}.get(method if count else "even")
    rows = np.unique(rows) if fixed_rows is None else np.union1d(rows, fixed_rows)
    pool_indices, frames = pool_indices[rows], frames[rows]

    sampled = [(pool, frames[pool_indices == pool_index]) for pool_index, pool in enumerate(pools)]
    parts = [
        _compute_features(get_embeddings, pool, indices)
        for pool, indices in sampled
        if len(indices) + len(pool.taken)
    ]
    features, errors, taken = map(np.concatenate, zip(*parts, strict=True))
    if fixed_rows is not None:
        picks = np.searchsorted(rows, fixed_rows)
    elif method == "kmeans":
        picks = coreset.select_cluster_medoids(features[:, :-1], count, seed)
    else:
        features[:, -1] *= (time_scale := _TIME_WEIGHT * coreset.get_typical_distance(features[:, :-1]))
        taken[:, -1] *= time_scale
        picks = coreset.select_coreset(features, (errors / np.median(errors)).clip(max=4), taken, count, seed)
    selected = [(pools[pool_indices[pick]].recording.name, int(frames[pick])) for pick in picks]
    return selected, coreset.compute_coverage(features[:, :-1], taken[:, :-1], picks)


def _make_pools(project: Project, all_detections: Sequence[HandDetections]) -> list[_Pool]:
    taken: dict[str, list[int]] = {name: [] for name in project.recordings}
    excluded: dict[str, list[int]] = {name: [] for name in project.recordings}
    for name, frame in project.queue.get_pending_frames():
        taken[name].append(frame)
    no_hand_frames: dict[tuple[str, int], list[int]] = defaultdict(list)
    for summary in project.labels.list_summaries():
        if summary.state == "no_hand":
            no_hand_frames[summary.recording, summary.track].append(summary.frame)
        elif summary.state != "draft":
            (taken if summary.state == "confirmed" else excluded)[summary.recording].append(summary.frame)
    # Test frames are not trained on, so they add no coverage.
    for name, frame in evaluation_log.read_test_frames(project):
        excluded[name].append(frame)
    pools = []
    for detections in all_detections:
        recording, detected = detections.track.recording, detections.detected_frames
        # A frame without one hand may show another.
        own_excluded = excluded[recording.name] + no_hand_frames[recording.name, detections.track.id]
        is_taken, is_excluded = np.isin(detected, taken[recording.name]), np.isin(detected, own_excluded)
        poses = load_poses(project, detections.track)
        errors = np.array(poses.frame_error) if poses else np.full(recording.frame_count, np.nan)
        is_lost = np.isneginf(detections.scores) & recording.is_present.any(1)
        is_handled = np.isin(np.arange(recording.frame_count), taken[recording.name] + own_excluded)
        failures = find_failed_segments(errors, is_lost, is_handled)
        free, covered = detected[~is_taken & ~is_excluded], detected[is_taken & ~is_excluded]
        pools.append(_Pool(recording, detections, free, covered, errors, failures))
    return pools


def _compute_features(
    get_embeddings: EmbeddingSource, pool: _Pool, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features (N, D + 1) and expected errors (N,) of `frames`, and the taken frames' features.

    A frame's features are its embedding and its position in the recording, from 0 to 1.
    """
    indices = np.union1d(frames, pool.taken)
    features = np.c_[
        get_embeddings(pool.detections, indices),
        _compute_progress(pool.detections.centers)[indices],
    ]
    is_free = np.isin(indices, frames)
    return features[is_free], np.nan_to_num(pool.errors[frames], nan=1), features[~is_free]


def _compute_progress(centers: np.ndarray) -> np.ndarray:
    """Return (F,) a clock from 0 to 1 that runs faster while the hand at `centers` (F, 3), in mm, moves."""
    speeds = np.nan_to_num(np.linalg.norm(np.diff(centers, axis=0), axis=1)).clip(max=MAX_STEP_MM)
    elapsed = np.r_[0, np.cumsum(speeds + speeds.sum() / len(centers) + 1e-3)]
    return np.asarray(elapsed / max(elapsed[-1], 1e-3))
