"""Hand model fitting for the editor. It needs no network, so it runs in the editor's process."""

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.embeddings import StoredEmbeddings
from labeltool.artifacts.learned_parameters import load_keypoint_definition, load_subject
from labeltool.artifacts.poses import StoredPoses
from labeltool.engine.label_observations import convert_to_label_arrays
from labeltool.store import Label, Project, Track
from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.pose_fitter import FitConfig, PoseCandidates, fit_poses
from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.hand.anatomy import JOINT_COUNT, POSE_DIM
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics import compute_joints, compute_spheres
from labeltool_model.hand.shape import Shape
from labeltool_model.point_cloud import PointClouds

_PLACED_STD_MM = 0.5
"""The standard deviation of a placed joint. It is small so that the label outweighs the depth."""
_UNTOUCHED_STD_MM = 12.0
"""The standard deviation of the prior that keeps untouched joints at their previous positions."""
_LABEL_FIRST_FIT = FitConfig(np.array([[6, 0, 1, 100], [4, 256, 9, 100], [4, 1024, 4, 100]], float))
"""Fit the placed joints first, however distant they are, and then the depth."""
_PROPAGATION_FIT = FitConfig(gauss_newton.EVALUATION_SCHEDULE, adjacent_frame_fraction=1)
_PROPAGATION_RADIUS = 12
"""The number of frames on each side to which a correction is propagated."""
_MIN_DISPLACEMENT_MM = 2.0


class InteractiveFitter:
    """Fits frames of one track, with the given artifacts and the stored learned parameters."""

    def __init__(
        self,
        project: Project,
        track: Track,
        detections: HandDetections | None,
        poses: StoredPoses | None,
        embeddings: StoredEmbeddings | None,
    ) -> None:
        self.recording, self.skeleton = track.recording, project.skeleton
        self.detections = detections
        self.poses = poses
        self._embeddings = embeddings
        self.subject = (
            load_subject(project, detections) if detections else Subject(Shape(track.hand == "left"))
        )
        self.keypoint_definition = load_keypoint_definition(project)

    @staticmethod
    def warm_up() -> None:
        """Compile or load the numba kernels, so that the first edit is not delayed."""
        subject = Subject()
        joints = compute_joints(np.zeros((1, POSE_DIM)), subject.shape)
        pose_parameters = solve_inverse_kinematics(subject, MODEL_JOINTS, joints)
        batch = FrameBatch(subject, PointClouds.empty(1, 1), Targets.from_positions(MODEL_JOINTS, joints, 1))
        fit_poses(batch, pose_parameters, FitConfig(), [PoseCandidates(np.arange(1), pose_parameters)])

    def refit(self, label: Label, initial_joints: np.ndarray | None) -> np.ndarray:
        """Return all joints (J, 3) in world mm, fitted to the placed joints of `label` and to the depth.

        Unconstrained joints stay near `initial_joints` (J, 3). The result is NaN if nothing locates the hand.
        """
        placed = {name: joint for name, joint in label.joints.items() if joint.source == "placed"}
        pose = self._fit_label(Label(label.recording, label.frame, label.annotator, placed), initial_joints)
        return self.keypoint_definition.compute_joints(pose, self.subject)

    def compute_gaussians(self, frame: int, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sphere centers (S, 3) and radii (S,) of the hand with `joints` (J, 3), in world mm."""
        spheres = compute_spheres(self._solve_pose(frame, joints), self.subject.shape)
        return spheres[:, :3] + self.subject.bias, spheres[:, 3]

    def propagate_label(self, label: Label) -> dict[int, np.ndarray]:
        """Return new joints (J, 3) for the nearby and similar frames that the pose of `label` improves."""
        detections = self.detections
        poses = self.poses
        frame = label.frame
        if detections is None or poses is None or not np.isfinite(detections.scores[frame]):
            return {}
        pose = self._fit_label(label, poses.joints[frame])
        neighbor_frames = np.array(self._embeddings.neighbors[frame] if self._embeddings else [], np.int64)
        frame_indices = np.union1d(
            np.arange(
                max(frame - _PROPAGATION_RADIUS, 0),
                min(frame + _PROPAGATION_RADIUS + 1, len(poses.pose_parameters)),
            ),
            neighbor_frames[neighbor_frames >= 0],
        )
        frame_indices = frame_indices[
            np.isfinite(poses.pose_parameters[frame_indices, 0]) & (frame_indices != frame)
        ]
        previous_poses = np.array(poses.pose_parameters[frame_indices], float)
        # The previous poses get zero weight, since the correction suggests that they are wrong.
        zero_weight_targets = Targets.from_positions(
            MODEL_JOINTS, compute_joints(previous_poses, self.subject.shape), np.inf
        )
        batch = FrameBatch(self.subject, detections.clouds.take(frame_indices), zero_weight_targets)
        rows = np.flatnonzero(np.isin(frame_indices, np.r_[frame - 1, frame + 1, neighbor_frames]))
        candidates = PoseCandidates(
            rows, np.tile(pose, (len(rows), 1)), np.tile(detections.centers[frame], (len(rows), 1))
        )
        fits = fit_poses(batch, previous_poses, _PROPAGATION_FIT, [candidates], frame_indices)
        joints = self.keypoint_definition.compute_joints(fits.pose_parameters, self.subject)
        has_moved = (
            np.linalg.norm(joints - poses.joints[frame_indices], axis=-1) > _MIN_DISPLACEMENT_MM
        ).any(1)
        return dict(zip(frame_indices[has_moved].tolist(), joints[has_moved], strict=True))

    def _solve_pose(self, frame: int, joints: np.ndarray) -> np.ndarray:
        """Return the pose (POSE_DIM,) that fits `joints` (J, 3), with the predicted forearm of `frame`."""
        pose = solve_inverse_kinematics(
            self.subject, self.keypoint_definition.markers, (joints - self.subject.bias)[None]
        )[0]
        if self.poses and np.isfinite(self.poses.pose_parameters[frame, -1]):
            pose[-2:] = self.poses.pose_parameters[frame, -2:]
        return np.asarray(pose)

    def _fit_label(self, label: Label, initial_joints: np.ndarray | None) -> np.ndarray:
        """Return the pose (POSE_DIM,) fitted to `label` and the depth, or NaN without an initial pose."""
        labels = convert_to_label_arrays([label], self.recording, self.skeleton.joints)
        markers = self.keypoint_definition.markers
        points, initial_poses = labels.constrained_positions[0], []
        if initial_joints is not None and np.isfinite(initial_joints).any():
            initial_poses.append(self._solve_pose(label.frame, initial_joints))
        if markers.is_usable(points).sum() >= (3 if initial_poses else 1):
            initial_poses.append(self._solve_pose(label.frame, points))
        if not initial_poses:
            return np.full(POSE_DIM, np.nan)
        pose_count = len(initial_poses)
        pose_parameters = np.array(initial_poses)
        initial_model_joints = (
            compute_joints(pose_parameters[0], self.subject.shape)
            if initial_joints is not None
            else np.full((JOINT_COUNT, 3), np.nan)
        )
        label_targets = Targets(
            markers, labels.positions - self.subject.bias, labels.information
        ).scale_information(np.isfinite(markers.local_positions[:, 0]) / _PLACED_STD_MM**2)
        # The prior on the initial joints is weak, so that it does not resist a dragged finger.
        prior = Targets.from_positions(MODEL_JOINTS, initial_model_joints[None], _UNTOUCHED_STD_MM)
        targets = Targets.concatenate(prior, label_targets).take([0] * pose_count)
        if self.detections and np.isfinite(self.detections.scores[label.frame]):
            clouds = self.detections.clouds.take([label.frame] * pose_count)
        else:
            clouds = PointClouds.empty(pose_count, 1)
        fits = fit_poses(FrameBatch(self.subject, clouds, targets), pose_parameters, _LABEL_FIRST_FIT)
        return np.asarray(fits.pose_parameters[np.argmin(fits.energy)])
