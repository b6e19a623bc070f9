"""Computing a track's embeddings, their nearest neighbors and their 2D map."""

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.embeddings import NEIGHBOR_COUNT, EmbeddingMap, make_empty_neighbors
from labeltool.engine.prediction.predictor import Predictor
from labeltool.engine.selection import faiss_index
from labeltool_model.array_utils import sample_evenly
from labeltool_model.parallel import map_parallel

_BATCH_SIZE = 256
_MAX_MAP_POINT_COUNT = 3000


def compute_embeddings(
    predictor: Predictor, detections: HandDetections, frame_indices: np.ndarray
) -> np.ndarray:
    """Return the embeddings (N, D) of ascending `frame_indices` (N > 0), which must have a hand."""
    batches = np.array_split(frame_indices, max(-(-len(frame_indices) // _BATCH_SIZE), 2))
    results = map_parallel(lambda batch: predictor.embed(detections, batch), filter(len, batches))
    if len(frame_indices) > 8 * _BATCH_SIZE:
        results = progress.track(results, f"Encoding {detections.track.recording.name}", len(batches))
    return np.concatenate(list(results))


def find_neighbor_frames(detections: HandDetections, embeddings: np.ndarray) -> np.ndarray:
    """Return the neighbors (F, K) of all frames, from the `embeddings` (N, D) of those with a hand."""
    frame_indices, neighbors = detections.detected_frames, make_empty_neighbors(len(detections.scores))
    # The appended -1 is for the row index -1, which means no neighbor.
    neighbors[frame_indices] = np.r_[frame_indices, -1][
        faiss_index.find_neighbors(embeddings, NEIGHBOR_COUNT)
    ]
    return neighbors


def fit_embedding_map(embeddings: np.ndarray) -> EmbeddingMap | None:
    """Return the first two principal components of `embeddings` (F, D), or None if too few are finite."""
    frame_indices = sample_evenly(np.flatnonzero(np.isfinite(embeddings[:, 0])), _MAX_MAP_POINT_COUNT)
    if len(frame_indices) < 3:
        return None
    sample = np.asarray(embeddings[frame_indices], float)
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[:2].T
    # Fix each axis's sign, so that the map does not flip between similar models.
    axes *= np.sign(axes[np.abs(axes).argmax(0), [0, 1]])
    points = sample @ axes
    minimum, extent = points.min(0), np.maximum(np.ptp(points, axis=0), 1e-9)
    return EmbeddingMap(frame_indices, (points - minimum) / extent, axes / extent, -minimum / extent)
