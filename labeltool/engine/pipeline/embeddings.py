"""Keeping the embeddings, their neighbors and their 2D map up to date."""

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.embeddings import StoredEmbeddings, load_embeddings, make_empty_neighbors
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import EMBEDDING_MAP, EMBEDDINGS, list_tracks
from labeltool.engine import invalidation
from labeltool.engine.pipeline.context import Context
from labeltool.engine.selection.embeddings import compute_embeddings, find_neighbor_frames, fit_embedding_map


def load_current_embeddings(context: Context, detections: HandDetections) -> StoredEmbeddings | None:
    """Return the stored embeddings, or None if they are missing or stale."""
    stored = load_embeddings(context.project, detections.track)
    fingerprint = invalidation.fingerprint_embeddings(detections, context.model_version)
    return stored if stored and not fingerprint.find_changes(stored.fingerprint) else None


def update_embeddings(context: Context, detections: HandDetections, frame_indices: np.ndarray) -> np.ndarray:
    """Return the embeddings (N, D) of ascending `frame_indices` (N > 0), which must have a hand.

    If the stored ones are stale and most frames are requested, those of all frames are computed and stored.
    """
    if (stored := load_current_embeddings(context, detections)) is None:
        predictor, detected_frames = context.checkpoint.predictor, detections.detected_frames
        if 2 * len(frame_indices) < len(detected_frames):
            return compute_embeddings(predictor, detections, frame_indices)
        # The editor uses the previous model's neighbors until the next search.
        stale = load_embeddings(context.project, detections.track)
        neighbors = stale.neighbors if stale else make_empty_neighbors(len(detections.scores))
        stored = _write_embeddings(
            context, detections, compute_embeddings(predictor, detections, detected_frames), neighbors
        )
    return np.asarray(stored.embeddings[frame_indices])


def update_neighbors(context: Context, detections: HandDetections, embeddings: np.ndarray) -> np.ndarray:
    """Store the `embeddings` (N, D) of the frames with a hand, and return the neighbors (F, K) of all."""
    neighbors = find_neighbor_frames(detections, embeddings)
    _write_embeddings(context, detections, embeddings, neighbors)
    return neighbors


def update_embedding_maps(context: Context) -> None:
    project = context.project
    for track in list_tracks(project):
        fingerprint = invalidation.fingerprint_embedding_map(EMBEDDINGS.get_version(project, track))
        if fingerprint.find_changes(read_fingerprint(EMBEDDING_MAP.read(project, track))):
            stored = load_embeddings(project, track)
            if stored and (embedding_map := fit_embedding_map(stored.embeddings)):
                context.write(EMBEDDING_MAP, track, embedding_map.serialize(), fingerprint.get_values())


def _write_embeddings(
    context: Context, detections: HandDetections, embeddings: np.ndarray, neighbors: np.ndarray
) -> StoredEmbeddings:
    all_embeddings = np.full((len(neighbors), embeddings.shape[1]), np.nan, np.float32)
    all_embeddings[detections.detected_frames] = embeddings
    values = invalidation.fingerprint_embeddings(detections, context.model_version).get_values()
    stored = StoredEmbeddings(all_embeddings, neighbors, values)
    context.write(EMBEDDINGS, detections.track, stored.serialize(), values)
    return stored
