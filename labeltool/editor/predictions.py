"""The detections, poses and embeddings of one track, as the editor reads them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from labeltool.artifacts import kinds
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.poses import load_poses
from labeltool.engine.fitting.interactive_fit import InteractiveFitter
from labeltool.store import Label, Project, ProjectLike, as_project
from labeltool_datasets.camera import FloatArray
from labeltool_model.hand.keypoint_markers import compute_surface_offsets

TEMPORAL_NEIGHBOR_RADIUS = 15
"""Frames this close are trivially similar, and the arrow keys already reach them."""


def compile_kernels(project: ProjectLike) -> None:
    """Compile the hand model's kernels, or load them from the cache that a worker has filled."""
    compute_surface_offsets(as_project(project).skeleton)
    InteractiveFitter.warm_up()


class PoseCorrection(NamedTuple):
    """A pose refitted from another frame's label. It applies while `stored_joints` is the stored pose.

    Both arrays are (J, 3) world mm.
    """

    stored_joints: FloatArray
    joints: FloatArray


class Predictions:
    """A snapshot of the artifacts, unaffected by later writes. Its arrays are memory-mapped."""

    def __init__(self, project: Project, track: kinds.TrackLike, previous: Predictions | None = None) -> None:
        self.project, self.track = project, kinds.as_track(project, track)
        self.recording = self.track.recording
        self.artifact_versions = self._read_artifact_versions()
        self.stored_handedness = self.track.hand
        """The stored handedness; None means that the side is detected."""
        self.detections = load_detections(project, self.track)
        self.poses = load_poses(project, self.track)
        self.embeddings = load_embeddings(project, self.track)
        self._corrections_by_label_frame: dict[int, dict[int, PoseCorrection]] = (
            previous._corrections_by_label_frame if previous else {}
        )

    @property
    def is_stale(self) -> bool:
        return (
            self.artifact_versions != self._read_artifact_versions()
            or self.stored_handedness != self.track.hand
        )

    @property
    def handedness(self) -> str | None:
        """The stored handedness, else the detected side."""
        return self.stored_handedness or self.detected_handedness

    @property
    def detected_handedness(self) -> str | None:
        """The side that the detections used. It lags a change of handedness until `locate` has run."""
        return self.detections.handedness if self.detections else None

    @cached_property
    def fitter(self) -> InteractiveFitter:
        return InteractiveFitter(self.project, self.track, self.detections, self.poses, self.embeddings)

    def is_refinement_of(self, previous: Predictions) -> bool:
        """Return whether these poses are the depth-fitted version of `previous`, from the same model."""
        old_poses, new_poses = previous.poses, self.poses
        return bool(
            old_poses
            and new_poses
            and new_poses.is_fitted > old_poses.is_fitted
            and new_poses.model_version == old_poses.model_version
        )

    def get_joints(self, frame: int) -> FloatArray:
        """Return the prediction for `frame` with propagated corrections, (J, 3) world mm; NaN if none."""
        stored_joints = self._get_stored_joints(frame)
        for corrections in reversed(list(self._corrections_by_label_frame.values())):
            if frame in corrections and np.array_equal(
                corrections[frame].stored_joints, stored_joints, equal_nan=True
            ):
                return np.array(corrections[frame].joints, float)
        return stored_joints

    def get_displayed_joints(self, frame: int, is_test_frame: bool) -> tuple[FloatArray, FloatArray]:
        """Return `get_joints(frame)` and the expected errors, (J,) mm; all NaN if `is_test_frame`."""
        joint_count = len(self.project.skeleton.joints)
        if is_test_frame or self.poses is None:
            return np.full((joint_count, 3), np.nan), np.full(joint_count, np.nan)
        return self.get_joints(frame), np.array(self.poses.error[frame], float)

    def get_center(self, frame: int) -> FloatArray | None:
        """Return the detected hand center in `frame`, (3,) world mm, or None."""
        if self.detections is None or not np.isfinite(self.detections.centers[frame]).all():
            return None
        return np.array(self.detections.centers[frame], float)

    def get_cloud(self, frame: int) -> FloatArray:
        """Return the detected hand points in `frame`, (N, 3) world mm."""
        return (
            np.empty((0, 3))
            if self.detections is None
            else np.array(self.detections.clouds.get_points(frame), float)
        )

    def find_first_detection(self) -> int:
        return 0 if self.detections is None else int(np.isfinite(self.detections.centers[:, 0]).argmax())

    def find_similar_frames(self, frame: int, count: int) -> list[int]:
        """Return up to `count` nearest neighbors of `frame`, temporally distant ones first."""
        if self.embeddings is None:
            return []
        neighbors = [
            int(neighbor) for neighbor in self.embeddings.neighbors[frame] if neighbor not in (-1, frame)
        ]
        neighbors.sort(key=lambda neighbor: abs(neighbor - frame) <= TEMPORAL_NEIGHBOR_RADIUS)
        return neighbors[:count]

    def propagate_label(self, label: Label) -> None:
        """Refit nearby and similar frames from the confirmed `label`, until the engine recomputes them."""
        refitted_poses = self.fitter.propagate_label(label).items()
        self._corrections_by_label_frame[label.frame] = {
            frame: PoseCorrection(self._get_stored_joints(frame), joints) for frame, joints in refitted_poses
        }

    def revert_propagation(self, frame: int) -> None:
        """Discard the corrections propagated from the label of `frame`."""
        self._corrections_by_label_frame.pop(frame, None)

    def _read_artifact_versions(self) -> list[str | None]:
        track_kinds = kinds.DETECTIONS, kinds.POSES, kinds.POSE_PATCHES, kinds.EMBEDDINGS
        versions = [kind.get_version(self.project, self.track) for kind in track_kinds]
        return [*versions, kinds.AUDIT.get_version(self.project)]

    def _get_stored_joints(self, frame: int) -> FloatArray:
        if self.poses is None:
            return np.full((len(self.project.skeleton.joints), 3), np.nan)
        return np.array(self.poses.joints[frame], float)
