"""A fast check of one label, run when the user confirms it. Does not import torch."""

import numpy as np

from labeltool.auditing.error_types import AuditCase, Tolerance, diagnose_label
from labeltool.auditing.refit import refit_from_labels
from labeltool.engine.fitting.interactive_fit import InteractiveFitter
from labeltool.engine.label_observations import convert_to_label_arrays
from labeltool.store import Label
from labeltool_model.fitting.frame_batch import FrameBatch
from labeltool_model.fitting.types import Targets
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics import compute_joints

_PREDICTION_STD_MM = 10.0


def check_label(fitter: InteractiveFitter, label: Label) -> str | None:
    """Return the reason why `label` seems wrong, or None if it fits the depth or cannot be checked."""
    detections = fitter.detections
    poses = fitter.poses
    subject = fitter.subject
    definition = fitter.keypoint_definition
    labels = definition.remove_offsets(
        convert_to_label_arrays([label], fitter.recording, fitter.skeleton.joints), subject
    )
    # The depth noise is unknown until the first fit.
    if (
        detections is None
        or poses is None
        or not poses.is_fitted
        or np.isnan(poses.pose_parameters[label.frame, 0])
        or not labels.is_labeled.any()
    ):
        return None
    predicted_pose = np.array(poses.pose_parameters[[label.frame]], float)
    prediction_targets = Targets.from_positions(
        MODEL_JOINTS, compute_joints(predicted_pose, subject.shape), _PREDICTION_STD_MM
    )
    _, pose_parameters = refit_from_labels(
        FrameBatch(subject, detections.clouds.take([label.frame]), prediction_targets),
        definition,
        labels,
        1.0,
        [predicted_pose],
    )
    # The tolerance grows with the uncertainty of the keypoint definition.
    expected_std = np.sqrt(definition.noise**2 + subject.noise**2 + np.median(definition.variance) / 3)
    bias_margin = 0 if definition.offsets else subject.bias_std
    tolerance = Tolerance(joint=6 * expected_std + bias_margin, frame=2.8 * expected_std + bias_margin)
    fitted_joints = definition.markers.compute_positions(pose_parameters[0], subject.shape)
    camera_centers = np.array(detections.clouds.camera_centers[label.frame])
    diagnosis = diagnose_label(
        AuditCase(fitter.skeleton, labels.normalize_information(), fitted_joints, tolerance, camera_centers)
    )
    return diagnosis.reason if diagnosis else None
