"""Nearest-neighbor search and k-means with FAISS, in a child process.

FAISS and torch each bundle an OpenMP runtime, and loading both aborts the process on macOS. Only this module
imports FAISS, and only in the functions that the child process runs.
"""

import os
import subprocess
from collections.abc import Callable

import numpy as np

from labeltool.jobs.executor import ProcessExecutor
from labeltool.jobs.messages import ProcessCrashedError

_MAX_EXACT_SEARCH_SIZE = 30_000
_environment: dict[str, str] = {}
"""The child's additional variables, which select the CPU after its first crash."""


def find_neighbors(embeddings: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` nearest other rows (N, count) of `embeddings` (N, D), nearest first.

    Missing neighbors are -1.
    """
    nearest_rows = search_nearest(embeddings, embeddings, count + 1)
    # Each row is its own nearest neighbor, unless a duplicate comes first.
    order = np.argsort(nearest_rows == np.arange(len(nearest_rows))[:, None], axis=1, kind="stable")
    return np.take_along_axis(nearest_rows, order, 1)[:, :count]


def search_nearest(embeddings: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the rows (M, count) of `embeddings` (N, D) nearest to `queries` (M, D), nearest first."""
    return _run_in_subprocess(_search_nearest, embeddings, queries, count)


def compute_kmeans(embeddings: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` <= N cluster centers (count, D) of `embeddings` (N, D), and the assignments (N,)."""
    return _run_in_subprocess(_compute_kmeans, embeddings, count)


def describe_device() -> str:
    """Run a small search, and return where it ran."""
    return _run_in_subprocess(_describe_device)


def _run_in_subprocess[*Ts, R](function: Callable[[*Ts], R], *arguments: *Ts) -> R:
    """Run `function`, and again on the CPU if it crashes: FAISS aborts on an unsupported GPU."""
    while True:
        try:
            with ProcessExecutor(_environment, stderr=subprocess.DEVNULL) as executor:
                return executor.submit(function, *arguments).result()
        except ProcessCrashedError as error:
            if _environment:
                raise RuntimeError(f"FAISS {error}; `labeltool doctor` may say why.") from error
            _environment["LABELTOOL_DEVICE"] = "cpu"


def _count_gpus() -> int:
    import faiss

    return 0 if os.environ.get("LABELTOOL_DEVICE", "").lower() == "cpu" else int(faiss.get_num_gpus())


def _describe_device() -> str:
    _search_nearest(np.eye(2), np.eye(2), 1)
    return "the GPU" if _count_gpus() else "the CPU"


def _compute_kmeans(embeddings: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    embeddings = embeddings.astype(np.float32)
    kmeans = faiss.Kmeans(
        embeddings.shape[1],
        count,
        niter=8,
        gpu=_count_gpus() > 0,
        min_points_per_centroid=1,
        max_points_per_centroid=len(embeddings),
    )
    kmeans.train(embeddings)
    return np.asarray(kmeans.centroids), kmeans.assign(embeddings)[1]


def _search_nearest(embeddings: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    import faiss

    embeddings = embeddings.astype(np.float32)
    row_count, dimension = embeddings.shape
    is_exact = row_count <= _MAX_EXACT_SEARCH_SIZE
    index = faiss.index_factory(dimension, "Flat" if is_exact else f"IVF{int(row_count**0.5)},Flat")
    if not is_exact:
        faiss.extract_index_ivf(index).nprobe = 4
    if _count_gpus():
        index = faiss.index_cpu_to_all_gpus(index)
    index.train(embeddings)
    index.add(embeddings)
    return index.search(queries.astype(np.float32, copy=False), count)[1]
