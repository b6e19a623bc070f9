"""Estimating one track's poses from the predictor's output, the depth and the user labels."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from labeltool.artifacts.detections import HandDetections, load_detections
from labeltool.artifacts.landmarks import StoredLandmarks, load_landmarks
from labeltool.artifacts.poses import PoseRows
from labeltool.engine.fitting.color_evidence import ColorEvidence, read_color_evidence
from labeltool.engine.label_observations import FLAGGED_WEIGHT, LabelObservations, WeightedLabels
from labeltool.engine.prediction.predictor import Predictor, PredictorOutput
from labeltool.store import Track
from labeltool_datasets.errors import InputError
from labeltool_model.color.fusion import ColorKeypoints
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.label_model import KeypointDefinition, LabelArrays
from labeltool_model.fitting.pose_fitter import FitConfig, PoseCandidates, fit_poses
from labeltool_model.fitting.types import FitResults, Subject, Targets
from labeltool_model.fitting.uncertainty import estimate_fit_errors, estimate_marker_errors
from labeltool_model.hand.anatomy import CENTER_WEIGHTS, JOINT_COUNT
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS, Markers, make_default_markers
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.point_cloud import PointClouds

if TYPE_CHECKING:
    from labeltool_model.network.inference import Prediction

_PREDICTION_STD_RATIO = 0.8
"""The standard deviation per axis of a predicted joint, over its expected error."""
_INITIAL_FIT = FitConfig(finger_swap_fraction=1 / 3, adjacent_frame_fraction=1)
_FINAL_FIT = FitConfig(is_temporal=True, adjacent_frame_fraction=0.4, is_refined=True)
_UNLABELED_FIT = FitConfig(is_refined=True)


class PoseEstimate(NamedTuple):
    """Poses for N frames."""

    frame_indices: np.ndarray
    """(N,) ascending."""
    prediction: Prediction
    fits: FitResults
    drift: np.ndarray
    """(N, 21) mm by which the final fit moved each joint, averaged over adjacent frames."""

    @classmethod
    def from_initial_fit(
        cls, frame_indices: np.ndarray, prediction: Prediction, fits: FitResults
    ) -> PoseEstimate:
        return cls(frame_indices, prediction, fits, np.zeros_like(fits.variance))

    def take(self, rows: np.ndarray | slice) -> PoseEstimate:
        return PoseEstimate(
            self.frame_indices[rows], self.prediction.take(rows), self.fits.take(rows), self.drift[rows]
        )


def make_prediction_targets(prediction: Prediction) -> Targets:
    return Targets.from_positions(MODEL_JOINTS, prediction.joints, _PREDICTION_STD_RATIO * prediction.error)


def make_pose_rows(
    definition: KeypointDefinition,
    subject: Subject,
    pose_parameters: np.ndarray,
    model_joint_error: np.ndarray,
    corrections: np.ndarray | float = 0.0,
) -> PoseRows:
    """Compute keypoints from `pose_parameters` (N, POSE_DIM) and add `corrections` (N, J, 3) in mm."""
    joints = definition.compute_joints(pose_parameters, subject) + corrections
    error = estimate_marker_errors(model_joint_error, definition)
    return PoseRows.from_joints(pose_parameters, model_joint_error, joints, error, corrections)


@dataclass(frozen=True)
class PoseEstimator:
    """All inputs of one track's poses, and the ways to fit them."""

    predictor: Predictor
    detections: HandDetections
    subject: Subject
    keypoint_definition: KeypointDefinition
    observations: LabelObservations
    is_subject_learned: bool = True
    """False while `subject` is the mean hand."""
    landmarks: StoredLandmarks | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the clouds and the landmarks, which a cluster's workers read from the project."""
        return vars(self) | {"detections": self.detections.digest, "landmarks": bool(self.landmarks)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        project, track = state["observations"].project, state["observations"].track
        detections = load_detections(project, track)
        if detections is None or detections.digest != state["detections"]:
            raise InputError(
                f"The detections of {track.recording.name!r} in {project.path} changed during the job. "
                "Try again."
            )
        landmarks = load_landmarks(project, track) if state["landmarks"] else None
        vars(self).update(state, detections=detections, landmarks=landmarks)

    def add_landmarks(self, landmarks: StoredLandmarks | None) -> PoseEstimator:
        """Return a copy that uses `landmarks` as evidence, if there are any."""
        if landmarks is None:
            return self
        return replace(
            self, subject=replace(self.subject, depth_share=landmarks.depth_share), landmarks=landmarks
        )

    @property
    def track(self) -> Track:
        return self.observations.track

    @property
    def is_single_view(self) -> bool:
        return sum(camera.posed for camera in self.track.recording.cameras) < 2

    def predict(self, frame_indices: np.ndarray) -> PredictorOutput:
        return self.predictor.predict(self.detections, frame_indices)

    def convert_to_keypoints(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return poses (N, POSE_DIM) and keypoints (N, J, 3) for predicted `joints` (N, 21, 3), world mm.

        A predictor that has learned the keypoints bypasses the keypoint definition, which in poor depth also
        holds the fit's systematic errors.
        """
        subject, markers, bias = self.subject, self.keypoint_definition.markers, self.subject.bias
        if self.predictor.has_learned_keypoints:
            default, bias = make_default_markers(self.observations.project.skeleton), np.zeros(3)
            is_anchored = np.isfinite(default.local_positions[:, 0])
            markers = Markers(
                np.where(is_anchored, default.bones, markers.bones),
                np.where(is_anchored[:, None], default.local_positions, markers.local_positions),
            )
        poses = solve_inverse_kinematics(subject, MODEL_JOINTS, joints)
        # The hand model supplies only the axes of its bones. Each keypoint stays with the network's joint.
        offsets = (joints - compute_joints(poses, subject.shape))[:, markers.bones % JOINT_COUNT]
        return poses, markers.compute_positions(poses, subject.shape) + bias + offsets

    def convert_to_poses(self, output: PredictorOutput) -> PoseRows:
        """Return the poses of the predictor's `output`, without fitting them."""
        prediction, keypoints = output
        pose_parameters, joints = self.convert_to_keypoints(prediction.joints)
        error = estimate_marker_errors(prediction.error, self.keypoint_definition)
        if keypoints is not None:
            # They come without an expected error, so their distance from the other estimate serves as one.
            distances = np.linalg.norm(keypoints - joints, axis=-1)
            error = np.where(np.isfinite(distances), distances, error)
            joints = np.where(np.isnan(keypoints), joints, keypoints)
        return PoseRows.from_joints(pose_parameters, prediction.error, joints, error)

    def fit_initial(self, frame_indices: np.ndarray) -> PoseEstimate:
        """Fit `frame_indices` (N,), starting from predictions, from labels and from adjacent frames."""
        prediction, keypoints = self.predict(frame_indices)
        labels = self.get_unbiased_labels(frame_indices)
        predicted = [] if keypoints is None else [keypoints - self.subject.bias]
        candidates = map(self._make_candidates, [*predicted, labels.constrained_positions])
        fits = fit_poses(
            self._make_batch(frame_indices, prediction, labels),
            solve_inverse_kinematics(self.subject, MODEL_JOINTS, prediction.joints),
            _INITIAL_FIT,
            [*self.make_color_candidates(frame_indices), *candidates],
            frame_indices,
        )
        return PoseEstimate.from_initial_fit(frame_indices, prediction, fits)

    def fit_final(self, estimate: PoseEstimate, *candidates: PoseCandidates) -> PoseEstimate:
        """Try the `candidates`, then refine `estimate` with a temporal term."""
        indices = estimate.frame_indices
        batch = self._make_batch(indices, estimate.prediction, self.get_unbiased_labels(indices))
        fits = fit_poses(batch, estimate.fits, _FINAL_FIT, candidates, indices)
        before, after = (
            compute_joints(each.pose_parameters, self.subject.shape) for each in (estimate.fits, fits)
        )
        drift = uniform_filter1d(np.linalg.norm(after - before, axis=-1).clip(max=10), 5, axis=0)
        return estimate._replace(fits=fits, drift=drift)

    def fit_without_labels(
        self, frame_indices: np.ndarray, prediction: Prediction, poses: np.ndarray
    ) -> PoseEstimate:
        """Fit `frame_indices` (N,) to all inputs but the labels, from `poses` (N, POSE_DIM)."""
        batch = self._make_batch(frame_indices, prediction, None)
        fits = fit_poses(batch, poses, _UNLABELED_FIT, self.make_color_candidates(frame_indices))
        return PoseEstimate.from_initial_fit(frame_indices, prediction, fits)

    def release_labels(self, estimate: PoseEstimate) -> PoseEstimate:
        """Return `estimate` with its labeled frames fitted again, a label being only the initial pose."""
        fits = estimate.fits.take(slice(None))
        rows = np.flatnonzero(self.observations.has_label(estimate.frame_indices))
        released = self.fit_without_labels(
            estimate.frame_indices[rows], estimate.prediction.take(rows), fits.pose_parameters[rows]
        )
        for values, new_values in zip(fits, released.fits, strict=True):
            values[rows] = new_values
        return estimate._replace(fits=fits)

    def read_color(self, frame_indices: np.ndarray) -> ColorEvidence | None:
        """Return what the color images show of `frame_indices` (N,), or None if there are no landmarks."""
        if self.landmarks is None:
            return None
        return read_color_evidence(self.landmarks, self.detections, frame_indices)

    def read_color_keypoints(self, estimate: PoseEstimate) -> ColorKeypoints | None:
        color, poses = self.read_color(estimate.frame_indices), estimate.fits.pose_parameters
        return color and color.convert_to_keypoints(self.keypoint_definition, self.subject, poses)

    def make_color_candidates(self, frame_indices: np.ndarray) -> list[PoseCandidates]:
        color = self.read_color(frame_indices)
        return [color.make_candidates(self.subject)] if color else []

    def make_unlabeled_batch(
        self, frame_indices: np.ndarray, prediction: Prediction, clouds: PointClouds
    ) -> FrameBatch:
        """Return `frame_indices` (N,) with their `clouds`, and the network and the color as targets."""
        targets = make_prediction_targets(prediction)
        if color := self.read_color(frame_indices):
            clouds = color.mark_occluders(clouds, prediction)
            targets = Targets.concatenate(targets, color.fit_targets)
        return FrameBatch(self.subject, clouds, targets)

    def estimate_errors(self, estimate: PoseEstimate) -> np.ndarray:
        """Return (N, 21) the expected error of the hand model's joints, in mm."""
        return estimate_fit_errors(self.subject, estimate.fits, estimate.prediction.joints, estimate.drift)

    def get_unbiased_labels(self, frame_indices: np.ndarray) -> LabelArrays:
        """Return the merged labels of `frame_indices` (N,), without their annotators' offsets."""
        weighted = self.read_weighted_labels(self.observations.get_row_indices(frame_indices))
        return weighted._replace(
            labels=self.keypoint_definition.remove_offsets(weighted.labels, self.subject)
        ).merge_by_frame(frame_indices)

    def read_weighted_labels(self, rows: np.ndarray) -> WeightedLabels:
        """Return `rows` (K,) of the observations, down-weighting labels far from the detected hand.

        Poor depth alone could not outweigh such a label.
        """
        weighted = self.observations.read_rows(rows)
        keypoints = self.keypoint_definition.remove_offsets(
            weighted.labels, self.subject
        ).constrained_positions
        complete_rows, poses, _ = self._make_candidates(keypoints, min_keypoint_count=6)
        centers = CENTER_WEIGHTS @ compute_joints(poses, self.subject.shape)
        detected_centers = self.detections.centers[weighted.frame_indices[complete_rows]]
        is_distant = np.linalg.norm(centers - detected_centers, axis=1) > MATCH_DISTANCE_MM
        weighted.weights[complete_rows[is_distant]] = FLAGGED_WEIGHT
        return weighted

    def _make_candidates(self, keypoints: np.ndarray, min_keypoint_count: int = 4) -> PoseCandidates:
        """Return the poses of those rows of `keypoints` (N, J, 3), world mm or NaN, that have enough."""
        markers = self.keypoint_definition.markers
        rows = np.flatnonzero(markers.is_usable(keypoints).sum(1) >= min_keypoint_count)
        return PoseCandidates(rows, solve_inverse_kinematics(self.subject, markers, keypoints[rows]))

    def _make_batch(
        self, frame_indices: np.ndarray, prediction: Prediction, labels: LabelArrays | None
    ) -> FrameBatch:
        clouds = prediction.mark_occluders(self.detections.clouds.take(frame_indices))
        batch = self.make_unlabeled_batch(frame_indices, prediction, clouds)
        if not (labels and labels.is_labeled.any()):
            return batch
        label_targets = self.keypoint_definition.make_targets(labels)
        return batch._replace(targets=Targets.concatenate(batch.targets, label_targets))
