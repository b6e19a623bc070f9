"""Frame selection from many embeddings, compared with other tools' methods."""

import json
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors

from benchmarks.context import NO_PEERS_NOTE, RECORDING_NAME, BenchmarkContext, BenchmarkTable
from benchmarks.peers.selection_methods import SELECTION_COUNT, SELECTION_METHODS
from benchmarks.resource_usage import measure_command
from labeltool.artifacts.embeddings import load_embeddings

NEIGHBOR_COUNT = 30


def synthesize_embeddings(real_embeddings: np.ndarray, count: int) -> np.ndarray:
    """Return (count, D) distinct embeddings, mixed from `real_embeddings` (N, D) and their neighbors."""
    rng = np.random.default_rng(0)
    neighbors = (
        NearestNeighbors(n_neighbors=NEIGHBOR_COUNT).fit(real_embeddings).kneighbors(return_distance=False)
    )
    rows = rng.integers(len(real_embeddings), size=count)
    embeddings = real_embeddings[rows]
    for _ in range(3):
        neighbor_rows = neighbors[rows, rng.integers(NEIGHBOR_COUNT, size=count)]
        weights = rng.uniform(-0.25, 0.5, (count, 1)).astype(np.float32)
        embeddings += weights * (real_embeddings[neighbor_rows] - real_embeddings[rows])
    return embeddings


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    stored = load_embeddings(context.make_project(), RECORDING_NAME)
    assert stored
    real_embeddings = stored.embeddings[np.isfinite(stored.embeddings[:, 0])]
    embeddings_path = context.make_directory() / "embeddings.npy"
    rows: list[list[str | float | None]] = []
    for count in context.sizes.embeddings:
        embeddings = synthesize_embeddings(real_embeddings, count)
        np.save(embeddings_path, embeddings)
        for name, method in SELECTION_METHODS.items():
            interpreter = context.peer_interpreter if method.needs_peers else sys.executable
            if not interpreter:
                continue
            try:
                usage = measure_command(
                    [interpreter, "-m", "benchmarks.peers.selection_methods", name, embeddings_path],
                    context.sizes.timeout,
                )
            except subprocess.TimeoutExpired:
                rows.append([count, name, f"over {context.sizes.timeout}", None, None])
                continue
            seconds, selected_indices = json.loads(usage.output)
            distance = float(
                pairwise_distances_argmin_min(embeddings, embeddings[selected_indices])[1].mean()
            )
            rows.append([count, name, seconds, distance, usage.peak_mb])
    yield BenchmarkTable(
        f"Selecting {SELECTION_COUNT} embeddings, mixed from those of {context.description}",
        ["Embeddings", "Method", "Seconds", "Mean distance to the selection", "Peak memory, MB"],
        rows,
        "The times exclude imports, but include the startup of labeltool's FAISS process. "
        + ("" if context.peer_interpreter else NO_PEERS_NOTE),
    )
