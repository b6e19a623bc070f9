"""The predicted pose and its expected error, in every frame of a track."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.fingerprint import Fingerprint, Input, InputValues, read_fingerprint
from labeltool.artifacts.kinds import POSE_PATCHES, POSES, Content, TrackLike, as_track, get_joint_ids
from labeltool.store import Project, Track
from labeltool_model.array_utils import concatenate
from labeltool_model.hand.anatomy import JOINT_COUNT, POSE_DIM

_ARRAY_KEYS = ("joints", "error", "frame_error", "pose_parameters", "model_joint_error", "corrections")
"""The stored names of the fields of `PoseRows`, in field order."""


class PoseRows(NamedTuple):
    """The poses of N frames. NaN where there is no pose."""

    joints: np.ndarray
    """(N, J, 3) world mm, in the order of the project's skeleton."""
    error: np.ndarray
    """(N, J) expected error, mm."""
    frame_error: np.ndarray
    """(N,) the mean of `error` over the joints."""
    pose_parameters: np.ndarray
    """(N, POSE_DIM) the hand model's pose parameters."""
    model_joint_error: np.ndarray
    """(N, 21) expected error of the hand model's joints in mm, independent of the keypoint definition."""
    corrections: np.ndarray
    """(N, J, 3) world mm from the keypoints on the fitted hand model to `joints`."""

    @classmethod
    def from_joints(
        cls,
        pose_parameters: np.ndarray,
        model_joint_error: np.ndarray,
        joints: np.ndarray,
        error: np.ndarray,
        corrections: np.ndarray | float = 0.0,
    ) -> PoseRows:
        error = np.where(np.isfinite(joints[..., 0]), error, np.nan)
        frame_error = np.ma.masked_invalid(error).mean(1).filled(np.nan)
        corrections = np.nan_to_num(corrections + np.zeros_like(joints))
        arrays = joints, error, frame_error, pose_parameters, model_joint_error, corrections
        return cls(*(np.asarray(array, np.float32) for array in arrays))

    @classmethod
    def empty(cls, frame_count: int, joint_count: int) -> PoseRows:
        shapes = ((joint_count, 3), (joint_count,), (), (POSE_DIM,), (JOINT_COUNT,), (joint_count, 3))
        return cls(*(np.full((frame_count, *shape), np.nan, np.float32) for shape in shapes))

    def take(self, rows: np.ndarray | slice) -> PoseRows:
        return PoseRows(*(array[rows] for array in self))

    def put(self, rows: np.ndarray | slice, other: PoseRows) -> None:
        for array, values in zip(self, other, strict=True):
            array[rows] = values

    def clear(self, rows: np.ndarray) -> None:
        for array in self:
            array[rows] = np.nan


@dataclass(frozen=True)
class StoredPoses:
    """The poses of a track's F frames, including labeled ones. Writing to its arrays changes no file."""

    rows: PoseRows
    is_final: np.ndarray
    """(F,) False for an initial prediction or a quick update, which `propagate` recomputes."""
    fingerprint: InputValues

    @classmethod
    def empty(cls, project: Project, track: Track) -> StoredPoses:
        frame_count = track.recording.frame_count
        rows = PoseRows.empty(frame_count, len(project.skeleton.joints))
        return cls(rows, np.zeros(frame_count, bool), {"model": 0, "is_fitted": False})

    @property
    def joints(self) -> np.ndarray:
        return self.rows.joints

    @property
    def error(self) -> np.ndarray:
        return self.rows.error

    @property
    def frame_error(self) -> np.ndarray:
        return self.rows.frame_error

    @property
    def pose_parameters(self) -> np.ndarray:
        return self.rows.pose_parameters

    @property
    def model_version(self) -> int:
        return int(self.fingerprint["model"])

    @property
    def is_fitted(self) -> bool:
        """True if the hand model was fitted to the depth; False for raw network predictions."""
        return bool(self.fingerprint["is_fitted"])

    def serialize(self, project: Project) -> Content:
        arrays = dict(zip(_ARRAY_KEYS, self.rows, strict=True), is_final=self.is_final)
        return Content(arrays, {"joints": get_joint_ids(project)})


class PosePatch(NamedTuple):
    """Poses that override some frames of one version of the stored poses."""

    frame_indices: np.ndarray
    """(N,)."""
    rows: PoseRows

    def merge(self, newer: PosePatch) -> PosePatch:
        is_retained = ~np.isin(self.frame_indices, newer.frame_indices)
        return concatenate([PosePatch(self.frame_indices[is_retained], self.rows.take(is_retained)), newer])

    def serialize(self) -> Content:
        return Content(dict(zip(_ARRAY_KEYS, self.rows, strict=True), frames=self.frame_indices), {})


def fingerprint_patch(project: Project, poses_version: str | None) -> Fingerprint:
    return Fingerprint(poses=Input(poses_version), joints=Input(get_joint_ids(project)))


def load_patch(project: Project, track: Track, fingerprint: Fingerprint) -> PosePatch | None:
    """Return the patch of `track`, or None if it is missing or stale."""
    entry = POSE_PATCHES.read(project, track)
    if entry is None or fingerprint.find_changes(read_fingerprint(entry)):
        return None
    return PosePatch(entry.arrays["frames"], _deserialize_rows(dict(entry.arrays)))


def load_poses(project: Project, track: TrackLike) -> StoredPoses | None:
    """Return the stored poses in the current skeleton, with their patch applied."""
    track = as_track(project, track)
    entry = POSES.read(project, track, copy_on_write=True)
    if entry is None or not entry.has_shapes(pose_parameters=(track.recording.frame_count, POSE_DIM)):
        return None
    rows, is_final = _deserialize_rows(dict(entry.arrays)), entry.arrays["is_final"]
    stored_ids, joint_ids = entry.meta["joints"], get_joint_ids(project)
    if stored_ids != joint_ids:
        # The skeleton changed after the poses were stored. A new joint has no pose yet.
        columns = np.array([stored_ids.index(each) if each in stored_ids else -1 for each in joint_ids])
        joints, error, corrections = (
            array[:, columns] for array in (rows.joints, rows.error, rows.corrections)
        )
        joints[:, columns < 0], error[:, columns < 0], corrections[:, columns < 0] = np.nan, np.nan, 0
        rows = rows._replace(joints=joints, error=error, corrections=corrections)
    if patch := load_patch(project, track, fingerprint_patch(project, entry.version)):
        rows.put(*patch)
        is_final[patch.frame_indices] = False
    return StoredPoses(rows, is_final, read_fingerprint(entry))


def _deserialize_rows(arrays: dict[str, np.ndarray]) -> PoseRows:
    if "corrections" not in arrays:  # Poses migrated from format version 1 may have none.
        arrays["corrections"] = np.zeros(arrays["joints"].shape, np.float32)
    return PoseRows(*(arrays[key] for key in _ARRAY_KEYS))
