"""The PreView embedding of every frame of a track, its nearest neighbors, and a 2D map of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labeltool.artifacts.fingerprint import InputValues, read_fingerprint
from labeltool.artifacts.kinds import EMBEDDING_MAP, EMBEDDINGS, Content, TrackLike, as_track
from labeltool.store import Project

NEIGHBOR_COUNT = 16


@dataclass(frozen=True)
class StoredEmbeddings:
    embeddings: np.ndarray
    """(F, D) with D = 50 by default; NaN where there is no hand."""
    neighbors: np.ndarray
    """(F, NEIGHBOR_COUNT) the most similar frames of the same track, most similar first; -1 for none."""
    fingerprint: InputValues

    @property
    def has_neighbors(self) -> bool:
        """Whether the neighbors have been searched, which only `propagate` does."""
        return bool((self.neighbors[:, 0] >= 0).any() or np.isfinite(self.embeddings[:, 0]).sum() < 2)

    def serialize(self) -> Content:
        return Content({"embeddings": self.embeddings.astype(np.float32), "neighbors": self.neighbors}, {})


class EmbeddingMap(NamedTuple):
    """A linear 2D projection of a track's embeddings, in which similar poses are close together."""

    frame_indices: np.ndarray
    """(N,) the sampled frames."""
    points: np.ndarray
    """(N, 2) their coordinates, from 0 to 1."""
    axes: np.ndarray
    """(D, 2)."""
    offset: np.ndarray
    """(2,)."""

    def project_embeddings(self, embeddings: ArrayLike) -> np.ndarray:
        """Return the coordinates (..., 2) of `embeddings` (..., D); NaN without a hand or if D differs."""
        values = np.asarray(embeddings, float)
        if values.shape[-1] != len(self.axes):
            return np.full((*values.shape[:-1], 2), np.nan)
        return np.asarray(np.clip(values @ self.axes + self.offset, 0, 1))

    def serialize(self) -> Content:
        return Content(dict(zip(_MAP_ARRAY_KEYS, self, strict=True)), {})


_MAP_ARRAY_KEYS = ("frames", "points", "axes", "offset")


def make_empty_neighbors(frame_count: int) -> np.ndarray:
    return np.full((frame_count, NEIGHBOR_COUNT), -1, np.int32)


def load_embeddings(project: Project, track: TrackLike) -> StoredEmbeddings | None:
    if (entry := EMBEDDINGS.read(project, as_track(project, track))) is None:
        return None
    return StoredEmbeddings(entry.arrays["embeddings"], entry.arrays["neighbors"], read_fingerprint(entry))


def load_embedding_map(project: Project, track: TrackLike) -> EmbeddingMap | None:
    entry = EMBEDDING_MAP.read(project, as_track(project, track))
    return EmbeddingMap(*(entry.arrays[key] for key in _MAP_ARRAY_KEYS)) if entry else None
