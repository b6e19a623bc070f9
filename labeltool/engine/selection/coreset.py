"""Selecting the embeddings that best represent all the others."""

import heapq

import numpy as np

from labeltool.engine.selection import faiss_index

_LANDMARK_COUNT = 768
_SAMPLE_PER_LANDMARK = 32
_PROBE_COUNT = 2048
_MAX_EXCHANGE_COUNT, _EXCHANGE_PASS_COUNT = 32, 3
"""Up to this many picks are improved by this many passes of local search."""


def select_coreset(
    embeddings: np.ndarray, weights: np.ndarray, existing: np.ndarray, count: int, seed: int = 0
) -> np.ndarray:
    """Return `count` distinct rows of `embeddings` (N, D), the most useful first.

    They minimize the squared distance from each embedding to its nearest pick or row of `existing` (M, D),
    weighted by `weights` (N,). This is greedy facility location on the k-means centers of a sample, so its
    time hardly grows with N.
    """
    sample, centers, assignments = _cluster_sample(embeddings, max(_LANDMARK_COUNT, 3 * count), seed)
    cluster_weights = np.bincount(assignments, weights[sample], len(centers))
    candidates = sample[_find_medoids(embeddings[sample], centers, assignments)]
    nearest = _compute_nearest_distances(
        centers, existing, 4 * np.linalg.norm(centers - centers.mean(0), axis=1).max() + 1
    )
    # Lazy greedy: gains only decrease, so a recomputed gain that still tops the heap is the maximum.
    heap, picks, remaining = [(-np.inf, int(row)) for row in np.sort(candidates)], list[int](), nearest
    while heap and len(picks) < count:
        row = heapq.heappop(heap)[1]
        distance = np.linalg.norm(centers - embeddings[row], axis=1)
        gain = float(cluster_weights @ (remaining**2 - distance**2).clip(0))
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, row))
        else:
            picks.append(row)
            remaining = np.minimum(remaining, distance)
    if len(picks) <= _MAX_EXCHANGE_COUNT:
        candidates = np.sort(candidates)
        costs = (
            cluster_weights * np.minimum(_compute_distances(embeddings[candidates], centers), nearest) ** 2
        )
        picks = candidates[_exchange_picks(costs, np.searchsorted(candidates, picks).tolist())].tolist()
    return _pad_picks(np.array(picks, np.int64), len(embeddings), count)


def _exchange_picks(costs: np.ndarray, picks: list[int]) -> list[int]:
    """Return `picks`, rows of `costs` (candidates, centers), after local search, the most useful first.

    A greedy pick suits the picks before it, but not those after it.
    """

    def find_best_row(rows: np.ndarray, others: list[int]) -> int:
        rows = np.setdiff1d(rows, others)
        return int(rows[np.minimum(costs[rows], costs[others].min(0, initial=np.inf)).sum(1).argmin()])

    for _ in range(_EXCHANGE_PASS_COUNT * len(picks)):
        picks = [*picks[1:], find_best_row(np.arange(len(costs)), picks[1:])]
    ordered: list[int] = []
    for _ in picks:
        ordered.append(find_best_row(np.array(picks), ordered))
    return ordered


def select_cluster_medoids(embeddings: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Return the rows of `embeddings` (N, D) nearest to the centers of `count` k-means clusters."""
    sample, centers, assignments = _cluster_sample(embeddings, count, seed)
    return _pad_picks(sample[_find_medoids(embeddings[sample], centers, assignments)], len(embeddings), count)


def compute_coverage(embeddings: np.ndarray, existing: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """Return the coverage (K + 1,) of `embeddings` (N, D) by `existing` (M, D), then after each pick.

    It is one minus the mean distance to the nearest pick, over `get_typical_distance`.
    """
    probes = embeddings[np.random.default_rng(0).integers(len(embeddings), size=_PROBE_COUNT)]
    typical_distance = get_typical_distance(embeddings)
    distances = np.vstack(
        [_compute_nearest_distances(probes, existing, 1e9), _compute_distances(embeddings[picks], probes)]
    )
    return np.asarray(1 - np.minimum.accumulate(distances).mean(1) / (typical_distance or np.inf)).clip(0)


def get_typical_distance(embeddings: np.ndarray) -> float:
    """Return the mean distance between two random rows of `embeddings` (N, D)."""
    first, second = embeddings[np.random.default_rng(0).integers(len(embeddings), size=(2, _PROBE_COUNT))]
    return float(np.linalg.norm(first - second, axis=1).mean())


def _compute_nearest_distances(embeddings: np.ndarray, others: np.ndarray, max_distance: float) -> np.ndarray:
    """Return (N,) the distances from `embeddings` (N, D) to the nearest of `others` (M, D), capped."""
    nearest = np.full(len(embeddings), max_distance)
    for start in range(0, len(others), 4096):
        nearest = np.minimum(nearest, _compute_distances(others[start : start + 4096], embeddings).min(0))
    return nearest


def _compute_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (N, M) for `a` (N, D) and `b` (M, D). A matrix product is many times faster than cdist."""
    return np.sqrt((np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T).clip(0))


def _cluster_sample(
    embeddings: np.ndarray, cluster_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of a sample, its k-means centers, and each sampled row's cluster index."""
    size = min(len(embeddings), _SAMPLE_PER_LANDMARK * max(cluster_count, _LANDMARK_COUNT))
    sample = np.random.default_rng(abs(seed)).choice(len(embeddings), size, replace=False)
    return sample, *faiss_index.compute_kmeans(embeddings[sample], min(cluster_count, size))


def _find_medoids(embeddings: np.ndarray, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    order = np.argsort(np.linalg.norm(embeddings - centers[assignments], axis=1))
    return order[np.unique(assignments[order], return_index=True)[1]]


def _pad_picks(picks: np.ndarray, row_count: int, count: int) -> np.ndarray:
    """Return `picks` padded to `count` with random rows. Identical embeddings leave too few clusters."""
    if len(picks) >= count:
        return picks
    unpicked = np.setdiff1d(np.arange(row_count), picks)
    return np.r_[picks, np.random.default_rng(0).choice(unpicked, count - len(picks), replace=False)]
