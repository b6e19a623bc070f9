"""What detection and invalidation need of each label, so that unchanged labels are not read again."""

from typing import NamedTuple

import numpy as np

from labeltool.artifacts.kinds import INHERITED_ANCHORS, Content
from labeltool.store import Entry, Project, Track
from labeltool_model.detection.tracking import Anchor

_ARRAY_KEYS = ("hashes", "frames", "anchor_positions", "is_hint", "is_labeled")
"""The stored names of the fields of `LabelIndex`, in field order."""


class LabelIndex(NamedTuple):
    """One row for each of a track's N labels outside the test set, in any state."""

    hashes: np.ndarray
    """(N,) uint64, of the label's frame, annotator and edit."""
    frame_indices: np.ndarray
    anchor_positions: np.ndarray
    """(N, 3) where the label says that the hand is, world mm; NaN if it does not."""
    is_hint: np.ndarray
    """(N,) whether that position is a location hint."""
    is_labeled: np.ndarray
    """(N, J) which joints the label constrains."""

    def take(self, rows: np.ndarray) -> LabelIndex:
        return LabelIndex(*(array[rows] for array in self))

    def get_anchors(self) -> list[Anchor]:
        index = self.take(np.isfinite(self.anchor_positions[:, 0]))
        positions = map(tuple, index.anchor_positions.tolist())
        return list(map(Anchor, index.frame_indices.tolist(), positions, index.is_hint.tolist(), strict=True))


class StoredLabelIndex(NamedTuple):
    rows: LabelIndex
    mirror: float | None
    """1 if the labels show a right hand, -1 for a left hand, None if they do not show which."""

    def serialize(self) -> Content:
        return Content(dict(zip(_ARRAY_KEYS, self.rows, strict=True)), {"mirror": self.mirror})

    @classmethod
    def from_entry(cls, entry: Entry) -> StoredLabelIndex:
        return cls(LabelIndex(*(entry.arrays[key] for key in _ARRAY_KEYS)), entry.meta["mirror"])


def load_inherited_anchors(project: Project, track: Track) -> list[Anchor]:
    """Return the hand's positions that a project subset has from the detections of the whole recording."""
    entry = INHERITED_ANCHORS.read(project, track)
    pairs = (
        zip(entry.arrays["frames"].tolist(), entry.arrays["centers"].tolist(), strict=True) if entry else ()
    )
    return [Anchor(frame, tuple(center), True) for frame, center in pairs]
