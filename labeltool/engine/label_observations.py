"""User labels as weighted observations for the fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.kinds import get_joint_ids
from labeltool.artifacts.reports import AuditFlags, load_flags
from labeltool.artifacts.staleness import get_label_key, hash_labels, split_finished_labels
from labeltool.store import JointLabel, Label, Project, Recording, Track
from labeltool.store.evaluation_log import list_training_summaries
from labeltool.store.label_log import LabelSummary
from labeltool.store.triangulation import OCCLUDED_WEIGHT
from labeltool_model.array_utils import concatenate
from labeltool_model.fitting.label_model import LabelArrays

ACCEPTED_WEIGHT = 1 / 9
"""Weights are inverse variances. An accepted prediction is less accurate than a placed joint."""
RAY_DEPTH_WEIGHT = 1 / 4
"""The weight along the ray of a single click, where the depth below the skin is a heuristic."""
FLAGGED_WEIGHT = 1 / 100
_READ_BATCH_SIZE = 512
HeldOutFrames = Mapping[str, Collection[int]]
"""The frames whose labels are excluded from training, by recording name."""


class WeightedLabels(NamedTuple):
    """N labels, ordered by frame. A frame has one row for each of its annotators."""

    frame_indices: np.ndarray
    labels: LabelArrays
    weights: np.ndarray
    """(N, J) each joint's weight: 1, or FLAGGED_WEIGHT for a suspected outlier."""

    def apply_weights(self) -> LabelArrays:
        """Return `labels` with their information matrices scaled by `weights`."""
        return self.labels._replace(information=self.labels.information * self.weights[..., None, None])

    def merge_by_frame(self, frame_indices: np.ndarray) -> LabelArrays:
        """Return one row for each of `frame_indices`: the information-weighted mean of its labels."""
        merged = LabelArrays.empty(len(frame_indices), self.weights.shape[1])
        weighted = self.apply_weights()
        starts = np.searchsorted(self.frame_indices, frame_indices)
        stops = np.searchsorted(self.frame_indices, frame_indices, "right")
        for row in np.flatnonzero(stops > starts):
            frame_labels = weighted.take(np.arange(starts[row], stops[row]))
            # The regularizer determines the position along a ray that no label constrains.
            weights = frame_labels.information + 1e-6 * frame_labels.is_labeled[..., None, None] * np.eye(3)
            total = weights.sum(0) + 1e-15 * np.eye(3)
            weighted_sum = (weights @ frame_labels.positions[..., None]).sum(0)
            merged.positions[row] = np.linalg.solve(total, weighted_sum)[..., 0]
            merged.information[row] = frame_labels.information.sum(0)
        return merged


@dataclass(frozen=True, eq=False)
class LabelObservations:
    """A snapshot of a track's N confirmed labels. Their joints are read on demand."""

    project: Project
    track: Track
    summaries: Sequence[LabelSummary]
    """Ordered by frame."""
    flags: AuditFlags
    no_hand_frames: np.ndarray
    """The frames that annotators marked as having no hand."""

    @property
    def recording(self) -> Recording:
        return self.track.recording

    @cached_property
    def frame_indices(self) -> np.ndarray:
        return np.array([summary.frame for summary in self.summaries], np.int64)

    @cached_property
    def annotators(self) -> np.ndarray:
        return np.array([summary.annotator for summary in self.summaries], object)

    @cached_property
    def label_hashes(self) -> np.ndarray:
        """(N,) uint64 hashes of each label, its flags and the cameras."""
        return hash_labels(self.recording, self.summaries, self.flags)

    def exclude_frames(self, held_out: HeldOutFrames) -> LabelObservations:
        """Return a copy without the labels of the `held_out` frames."""
        excluded_frames = set(held_out.get(self.recording.name, ()))
        return replace(
            self, summaries=[summary for summary in self.summaries if summary.frame not in excluded_frames]
        )

    def get_frames_with_hand(self, detections: HandDetections) -> np.ndarray:
        """Return the frames in `detections` that no annotator marked as having no hand."""
        return np.setdiff1d(detections.detected_frames, self.no_hand_frames)

    def has_label(self, frame_indices: np.ndarray) -> np.ndarray:
        """Return whether each of `frame_indices` has a label."""
        return np.asarray(
            np.searchsorted(self.frame_indices, frame_indices, "right")
            > np.searchsorted(self.frame_indices, frame_indices)
        )

    def get_row_indices(self, frame_indices: np.ndarray) -> np.ndarray:
        """Return the ascending rows of the labels of `frame_indices`."""
        labeled_frames = np.unique(frame_indices[self.has_label(frame_indices)])
        starts = np.searchsorted(self.frame_indices, labeled_frames)
        stops = np.searchsorted(self.frame_indices, labeled_frames, "right")
        spans = map(np.arange, starts, stops, strict=True)
        return np.concatenate([np.empty(0, np.int64), *spans])

    def read_rows(self, rows: np.ndarray) -> WeightedLabels:
        """Read the labels at ascending `rows`, as of the snapshot."""
        return concatenate(map(self._read_batch, np.array_split(rows, len(rows) // _READ_BATCH_SIZE + 1)))

    def merge_by_frame(self, frame_indices: np.ndarray) -> LabelArrays:
        """Read the labels of `frame_indices` and merge them with `WeightedLabels.merge_by_frame`."""
        return self.read_rows(self.get_row_indices(frame_indices)).merge_by_frame(frame_indices)

    def get_reliable_positions(self, frame_indices: np.ndarray) -> np.ndarray:
        """Return the joints (N, J, 3) of `frame_indices` in world mm; NaN unless reliably labeled in 3D."""
        labels = self.merge_by_frame(frame_indices)
        return np.where(labels.is_reliable[..., None], labels.constrained_positions, np.nan)

    def _read_batch(self, rows: np.ndarray) -> WeightedLabels:
        project = self.project
        summaries = [self.summaries[row] for row in rows]
        labels = convert_to_label_arrays(
            list(project.labels.read(summaries)), self.recording, project.skeleton.joints
        )
        weights = np.ones(labels.is_accepted.shape)
        for row, summary in enumerate(summaries):
            if flagged_ids := self.flags.get(get_label_key(summary)):
                weights[row, np.isin(get_joint_ids(project), flagged_ids)] = FLAGGED_WEIGHT
        return WeightedLabels(self.frame_indices[rows], labels, weights)


def read_observations(
    project: Project, track: Track, summaries: Sequence[LabelSummary] | None = None
) -> LabelObservations:
    """Return the confirmed labels among `summaries`, by default those of `list_training_summaries`.

    Joints that the last audit flagged have FLAGGED_WEIGHT until their label is saved again.
    """
    summaries = list_training_summaries(project, track) if summaries is None else summaries
    confirmed, no_hand_frames = split_finished_labels(summaries)
    return LabelObservations(project, track, confirmed, load_flags(project, track), no_hand_frames)


def convert_to_label_arrays(
    labels: Sequence[Label], recording: Recording, joint_names: Sequence[str]
) -> LabelArrays:
    """Return `labels` as arrays, with joints in the order of `joint_names`."""
    arrays = LabelArrays.empty(len(labels), len(joint_names))
    for row, label in enumerate(labels):
        arrays.annotators[row] = label.annotator
        for column, name in enumerate(joint_names):
            if (joint := label.joints.get(name)) and not joint.absent:
                arrays.is_accepted[row, column] = joint.source == "accepted"
                arrays.positions[row, column], arrays.information[row, column] = _convert_joint_label(
                    joint, recording, label.frame
                )
    return arrays


def _convert_joint_label(
    joint: JointLabel, recording: Recording, frame: int
) -> tuple[Sequence[float] | np.ndarray, np.ndarray]:
    """Return the position (3,) of `joint` in world mm, and its information matrix (3, 3)."""
    clicks = []
    for click in joint.clicks:
        camera = recording.cameras_at(frame)[recording.get_view_index(click.camera)]
        if camera.posed:
            clicks.append((click, camera))
    if not clicks:
        weight = ACCEPTED_WEIGHT if joint.source == "accepted" else OCCLUDED_WEIGHT if joint.occluded else 1.0
        return joint.position or (0, 0, 0), np.eye(3) * weight * (joint.position is not None)
    information = np.zeros((3, 3))
    # Without a position the rays did not intersect, so only the last one is used.
    for click, camera in clicks if joint.position else clicks[-1:]:
        ray = camera.compute_ray((click.u, click.v))
        ray_projection = np.outer(ray, ray)
        information += (np.eye(3) - ray_projection) * (OCCLUDED_WEIGHT if click.occluded else 1)
        if joint.position and len(clicks) == 1:
            information += ray_projection * RAY_DEPTH_WEIGHT * (OCCLUDED_WEIGHT if click.occluded else 1)
    return joint.position or camera.center + 600 * ray, information
