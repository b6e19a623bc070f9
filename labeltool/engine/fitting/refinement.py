"""The last stage of pose estimation: combining the fit, the network, nearby labels and time."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.poses import PoseRows
from labeltool.engine.fitting.pose_estimator import PoseEstimate, PoseEstimator
from labeltool_model.array_utils import sample_evenly
from labeltool_model.color.fusion import ColorCalibration
from labeltool_model.fitting.correction_propagation import (
    FrameFeatures,
    Kernel,
    LabelResiduals,
    regress_residuals,
)
from labeltool_model.fitting.cross_validation import (
    Calibration,
    estimate_generalization_errors,
    estimate_local_error_factors,
)
from labeltool_model.fitting.interpolation import Keyframes, smooth_articulation, smooth_trajectories
from labeltool_model.fitting.label_model import LabelArrays
from labeltool_model.fitting.uncertainty import estimate_blend_errors, estimate_marker_errors

SAMPLE_SIZE = 32
"""How many labels from all over the recording calibrate the estimator and correct similar frames."""
_INTERPOLATION_MARGIN = 1.6
"""Interpolation is cross-validated over doubled gaps, which understates its error close to a label."""


class _Blend(NamedTuple):
    """N frames' weighted means of the fitted and the predicted joints."""

    joints: np.ndarray
    """(N, J, 3) world mm."""
    model_joint_error: np.ndarray
    """(N, 21) expected error of the hand model's joints, mm."""
    error: np.ndarray
    """(N, J) that of the keypoints."""
    features: FrameFeatures


@dataclass(frozen=True)
class Refiner:
    """Turns fitted frames into final poses. Create it with `refiner_calibration.make_refiner`."""

    estimator: PoseEstimator
    segments: np.ndarray
    """(F,) from `number_segments`."""
    calibration: Calibration
    label_std: float = 2.0
    kernel: Kernel = field(default_factory=Kernel)
    residuals: LabelResiduals | None = None
    keyframes: Keyframes | None = None
    interpolation_error: float = np.inf
    """From `Keyframes.cross_validate`."""
    min_error_factor: float = 1.0
    """Scales the expected error of a frame whose pose equals a label's."""
    color: ColorCalibration = field(default_factory=ColorCalibration)

    def refine(self, estimate: PoseEstimate) -> PoseRows:
        """Return the final poses of `estimate`."""
        estimator, indices = self.estimator, estimate.frame_indices
        joints, model_joint_error, error, features = self.blend(estimate)
        errors = features.errors
        if self.residuals:
            rows = select_label_rows(self.residuals.features.frame_indices, indices)
            residuals = self.residuals.take(rows)
            corrections, remaining = regress_residuals(residuals, features, self.kernel)
            factors = estimate_local_error_factors(residuals, features, self.kernel, self.label_std)
            joints, errors = joints + corrections, errors * remaining * factors
        if self.keyframes:
            similar = self.keyframes.keypoints[select_label_rows(self.keyframes.frame_indices, indices)]
            errors = estimate_generalization_errors(joints, similar).clip(
                self.min_error_factor * errors, errors
            )
        joints, errors = self._mix_with_interpolation(indices, joints, errors)
        ratios = (errors / features.errors)[:, None]
        corrections = joints - estimator.keypoint_definition.compute_joints(
            estimate.fits.pose_parameters, estimator.subject
        )
        return PoseRows.from_joints(
            estimate.fits.pose_parameters, model_joint_error * ratios, joints, error * ratios, corrections
        )

    def blend(self, estimate: PoseEstimate) -> _Blend:
        """Return the weighted mean of the fit, the network and the color, smoothed over time."""
        estimator, indices = self.estimator, estimate.frame_indices
        weight, factor = self.calibration
        fitted, predicted = get_candidates(estimator, estimate)
        model_joint_error = estimate_blend_errors(
            estimator.subject,
            estimate.fits,
            estimate.prediction,
            estimator.estimate_errors(estimate),
            estimator.is_single_view,
        )
        depth_error = estimate_marker_errors(model_joint_error, estimator.keypoint_definition)
        joints, error = fitted + weight * (predicted - fitted), factor * depth_error
        is_defined = np.isfinite(estimator.keypoint_definition.markers.local_positions[:, 0])
        is_counted = is_defined | ~is_defined.any()
        if color := estimator.read_color_keypoints(estimate):
            joints, error = color.fuse(joints, depth_error, self.color)
            model_joint_error *= (error / depth_error).mean(1, keepdims=True, where=is_counted)
            error *= factor
        joints = smooth_articulation(smooth_trajectories(joints, error, indices), error, indices)
        frame_errors = error.mean(1, where=is_counted)
        return _Blend(
            joints,
            factor * model_joint_error,
            error,
            FrameFeatures(indices, self.segments[indices], estimate.prediction.embeddings, frame_errors),
        )

    def compute_residuals(
        self, estimate: PoseEstimate, labels: LabelArrays, frame_indices: np.ndarray
    ) -> LabelResiduals:
        """Return the residuals of the `labels` of `frame_indices` (K,), which `estimate` must include."""
        joints, _, _, features = self.blend(estimate)
        rows = np.searchsorted(estimate.frame_indices, frame_indices)
        offsets, weights = compute_label_offsets(labels, joints[rows])
        noise = np.divide(
            3 * self.label_std**2 + 0.1, weights, out=np.full_like(weights, np.inf), where=weights > 0
        )
        return LabelResiduals(features.take(rows), offsets, noise).take(weights.any(1))

    def _mix_with_interpolation(
        self, indices: np.ndarray, joints: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move `joints` (N, J, 3) toward the interpolated labels where their `errors` (N,) are larger."""
        if self.keyframes is None:
            return joints, errors
        interpolated, variance = self.keyframes.interpolate(indices)
        # Sparse labels cannot show that a recording is fast or unordered, but its consecutive frames do.
        steps = np.nan_to_num(np.linalg.norm(np.diff(joints, axis=0), axis=-1)).mean(1)[np.diff(indices) == 1]
        rate = max(self.interpolation_error, float(np.median(steps)) if len(steps) else 0)
        expected = np.sqrt((_INTERPOLATION_MARGIN * rate) ** 2 * variance + 3 * self.label_std**2)
        weights = errors**4 / (errors**4 + expected**4) * (variance > 0)
        offsets = np.nan_to_num(interpolated - joints)
        coverage = np.isfinite(interpolated[..., 0]).mean(1)
        return joints + weights[:, None, None] * offsets, errors + coverage * weights * (expected - errors)


def get_candidates(estimator: PoseEstimator, estimate: PoseEstimate) -> tuple[np.ndarray, np.ndarray]:
    """Return the project's keypoints (N, J, 3) in world mm by the fit, and by the network."""
    fitted = estimator.keypoint_definition.compute_joints(estimate.fits.pose_parameters, estimator.subject)
    return fitted, estimator.convert_to_keypoints(estimate.prediction.joints)[1]


def compute_label_offsets(labels: LabelArrays, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets (N, J, 3) in mm from `joints` to trusted `labels`, and their weights (N, J).

    A keypoint that is known only to lie on a ray has no offset along that ray.
    """
    weights = np.linalg.eigvalsh(labels.information)[..., -1] * (
        labels.is_reliable & np.isfinite(joints[..., 0])
    )
    information = labels.information / weights.clip(1e-9)[..., None, None]
    projection = np.linalg.solve(information + 0.02 * np.eye(3), 1.02 * information)
    offsets = (projection @ np.nan_to_num(labels.positions - joints)[..., None])[..., 0]
    return offsets * (weights > 0)[..., None], weights.clip(max=1)


def select_label_rows(labeled: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the rows of `labeled` (K,), ascending frame indices, that influence frames `indices` (N,)."""
    nearest = (np.searchsorted(labeled, indices)[:, None] + np.arange(-2, 2)).clip(0, len(labeled) - 1)
    return np.union1d(nearest, sample_evenly(np.arange(len(labeled)), SAMPLE_SIZE))
