"""What labels and location hints say about the hand's position and handedness."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.label_index import LabelIndex, StoredLabelIndex
from labeltool.artifacts.staleness import hash_summaries
from labeltool.store import Label, Project, Track
from labeltool.store.label_log import LabelSummary
from labeltool_model.array_utils import sample_evenly
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM, Anchor
from labeltool_model.fitting.chirality import estimate_label_mirror

_MIN_ANCHOR_KEYPOINTS = 3
_MAX_SAMPLED_LABELS = 48


class TrackRequest(NamedTuple):
    """What is known about a track before its detection."""

    track: Track
    anchors: Sequence[Anchor]
    mirror: float | None
    """1 for a right hand, -1 for a left hand, or None to detect the handedness."""
    previous: HandDetections | None
    """The stored detections, if their unchanged frames can be kept."""


def index_labels(
    project: Project, summaries: Sequence[LabelSummary], previous: LabelIndex | None
) -> StoredLabelIndex:
    """Return the index of `summaries`, reading only the labels that `previous` lacks."""
    count, names = len(summaries), project.skeleton.joints
    index = LabelIndex(
        hash_summaries(summaries),
        np.array([each.frame for each in summaries], np.int64),
        np.full((count, 3), np.nan),
        np.zeros(count, bool),
        np.zeros((count, len(names)), bool),
    )
    new_rows = np.arange(count)
    if previous:
        _, rows, previous_rows = np.intersect1d(index.hashes, previous.hashes, return_indices=True)
        for array, previous_array in zip(index[2:], previous[2:], strict=True):
            array[rows] = previous_array[previous_rows]
        new_rows = np.setdiff1d(new_rows, rows)
    for row, label in zip(
        new_rows, project.labels.read([summaries[row] for row in new_rows.tolist()]), strict=True
    ):
        index.anchor_positions[row], index.is_hint[row] = _get_anchor_position(label), label.hint is not None
        index.is_labeled[row] = [name in label.joints and not label.joints[name].absent for name in names]
    return StoredLabelIndex(
        index, estimate_label_mirror(project.skeleton, _sample_keypoints(project, summaries))
    )


def _get_anchor_position(label: Label) -> Any:
    """Return the location hint (3,) in world mm, else the center of enough confirmed keypoints, else NaN."""
    if label.hint is not None and label.state != "no_hand":
        return label.hint
    positions = [joint.position for joint in label.joints.values() if joint.position]
    is_usable = label.state == "confirmed" and len(positions) >= _MIN_ANCHOR_KEYPOINTS
    return np.mean(positions, 0).round() if is_usable else np.nan


def _sample_keypoints(project: Project, summaries: Sequence[LabelSummary]) -> np.ndarray:
    """Return the manually placed keypoints (N, J, 3) of a sample of the confirmed labels, world mm or NaN."""
    confirmed, names = [each for each in summaries if each.state == "confirmed"], project.skeleton.joints
    sample = [confirmed[index] for index in sample_evenly(np.arange(len(confirmed)), _MAX_SAMPLED_LABELS)]
    keypoints = np.full((len(sample), len(names), 3), np.nan)
    for row, label in enumerate(project.labels.read(sample)):
        is_placed = [name in label.joints and label.joints[name].source == "placed" for name in names]
        keypoints[row, is_placed] = label.positions(names)[is_placed]
    return keypoints


def add_inherited_anchors(anchors: list[Anchor], inherited: Iterable[Anchor]) -> list[Anchor]:
    """Return `anchors`, and those of `inherited` for the frames that have none."""
    frames = {anchor.frame for anchor in anchors}
    return anchors + [anchor for anchor in inherited if anchor.frame not in frames]


class AppliedAnchor(NamedTuple):
    anchor: Anchor
    has_moved_track: bool

    @classmethod
    def from_json(cls, row: list[Any]) -> AppliedAnchor:
        frame, position, is_hint, has_moved_track = row
        return cls(Anchor(frame, tuple(position), is_hint), has_moved_track)

    def to_json(self) -> list[Any]:
        return [*self.anchor, self.has_moved_track]


def find_withdrawn_frames(applied: Iterable[AppliedAnchor], anchors: Iterable[Anchor]) -> list[int]:
    """Return the frames in which an anchor moved the track and has since been removed or moved far away."""
    positions: dict[int, list[tuple[float, ...]]] = {}
    for anchor in anchors:
        positions.setdefault(anchor.frame, []).append(anchor.position)
    return [
        old.frame
        for old, has_moved_track in applied
        if has_moved_track
        and not any(
            np.linalg.norm(np.subtract(old.position, position)) < 2 * MATCH_DISTANCE_MM
            for position in positions.get(old.frame, [])
        )
    ]
