"""The expected error of predicted poses."""

from typing import TYPE_CHECKING

import numpy as np

from labeltool_model.fitting.label_model import KeypointDefinition
from labeltool_model.fitting.types import SURFACE_DISTANCE, FitResults, Subject
from labeltool_model.hand.anatomy import ANGLE_BONE, FOREARM, IS_ANCESTOR, JOINT_COUNT, POSE_ANGLES
from labeltool_model.hand.keypoint_markers import get_joint_weights
from labeltool_model.hand.kinematics import compute_joints

if TYPE_CHECKING:
    from labeltool_model.network.inference import Prediction

_IS_MOVED_BY_ANGLE = IS_ANCESTOR[ANGLE_BONE, :JOINT_COUNT]
"""(ANGLE_COUNT, 21) whether an angle rotates a joint's bone."""
_USUAL_NETWORK_ERROR_MM = 11.0
_SINGLE_VIEW_CREDIT_MM = 2.0
_ABSENT_ERROR_MM = 60.0
"""The error of a pose on something that is not a hand."""
_MEAN_OVER_RMS = 0.92
"""Of the length of a 3D Gaussian."""


def estimate_fit_errors(
    subject: Subject, fits: FitResults, predicted: np.ndarray, drift: np.ndarray
) -> np.ndarray:
    """Return (N, 21) the expected error of the hand model's joints in mm.

    `predicted` (N, 21, 3) are the network's joints, and `drift` (N, 21) is how far a second fit moved each
    joint. docs/method.md gives the reason for each part.
    """
    squared_distances = np.square(compute_joints(fits.pose_parameters, subject.shape) - predicted).sum(-1)
    squared_deviations = np.square(fits.pose_parameters[:, POSE_ANGLES] - subject.prior.mean)
    pose_deviation = 0.7 * squared_deviations @ _IS_MOVED_BY_ANGLE + 0.12 * squared_deviations[
        :, ANGLE_BONE != FOREARM
    ].sum(1, keepdims=True)
    unexplained = (fits.depth_statistics[:, [SURFACE_DISTANCE]] - subject.noise).clip(0)
    return np.sqrt(
        0.3 * fits.variance
        + subject.noise**2 * pose_deviation
        + 0.7 * drift**2
        + 0.002 * squared_distances
        + (8 * unexplained) ** 2
    )


def estimate_blend_errors(
    subject: Subject, fits: FitResults, prediction: "Prediction", fit_error: np.ndarray, is_single_view: bool
) -> np.ndarray:
    """Return (N, 21) the expected error in mm of a blend of `fits` and the network's `prediction`.

    `fit_error` (N, 21) holds only while the fit is in the right local minimum. Disagreement with the network,
    the network's own uncertainty and a low presence all say that it may not be.
    """
    distances = np.linalg.norm(
        compute_joints(fits.pose_parameters, subject.shape) - prediction.joints, axis=-1
    )
    disagreement = (distances - _USUAL_NETWORK_ERROR_MM).clip(0)
    # Several views correct an ordinary network error. One view leaves the hidden side to the network.
    uncertainty = prediction.error - (_SINGLE_VIEW_CREDIT_MM if is_single_view else _USUAL_NETWORK_ERROR_MM)
    absence = _ABSENT_ERROR_MM / (1 + np.exp(prediction.presence.clip(-30, 30)))
    return np.sqrt(fit_error**2 + 0.5 * disagreement**2 + uncertainty.clip(0) ** 2 + absence[:, None] ** 2)


def estimate_marker_errors(model_joint_error: np.ndarray, definition: KeypointDefinition) -> np.ndarray:
    """Return (N, J) the expected error of the keypoints, from `model_joint_error` (N, 21), both in mm."""
    return np.sqrt(
        np.square(model_joint_error) @ get_joint_weights(definition.markers).T
        + _MEAN_OVER_RMS**2 * definition.variance
    )
