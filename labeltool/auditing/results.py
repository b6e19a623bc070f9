"""The audit row of each label: its flag, reason and proposed correction."""

from dataclasses import replace
from typing import Any

import numpy as np

from labeltool.artifacts.poses import StoredPoses, load_poses
from labeltool.auditing.annotator_bias import AnnotatorResiduals
from labeltool.auditing.error_types import AuditCase, Tolerance, diagnose_label
from labeltool.auditing.scoring import LabelScores
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import LabelObservations
from labeltool.store.label_log import LabelSummary

NO_HAND_REASON = "no hand can be seen in this frame"
_LAGS = [lag for lag in range(-12, 13) if lag]

AuditRow = dict[str, Any]


def evaluate_labels(
    estimator: PoseEstimator, scores: LabelScores, tolerance: Tolerance
) -> tuple[list[AuditRow], np.ndarray, AnnotatorResiduals]:
    """Return the audit rows of one recording, the indices of its valid labels, and their residuals.

    Labels without any joint get no row. The indices refer to `estimator.observations`.
    """
    observations = estimator.observations
    subject = estimator.subject
    markers = estimator.keypoint_definition.markers
    project, recording = observations.project, observations.recording
    labels = estimator.keypoint_definition.remove_offsets(
        observations.read_rows(np.arange(len(observations.frame_indices))).labels, subject
    )
    fitted_joints = markers.compute_positions(scores.pose_parameters, subject.shape)
    poses = load_poses(project, observations.track)
    is_labeled = labels.is_labeled
    rows, valid_rows = [], []
    previous_by_annotator: dict[str, tuple[int, float]] = {}
    for row in np.flatnonzero(is_labeled.any(1)).tolist():
        summary = observations.summaries[row]
        if np.isnan(scores.scores[row]):
            rows.append(_make_row(summary, 1.0, NO_HAND_REASON))
            continue
        camera_centers = np.array(
            [camera.center for camera in recording.cameras_at(summary.frame) if camera.posed]
        )
        case = AuditCase(
            project.skeleton,
            labels.take(np.array([row])).normalize_information(),
            fitted_joints[row],
            tolerance,
            camera_centers,
        )
        previous_row, displacement = previous_by_annotator.get(summary.annotator, (row, 0.0))
        if previous_row != row and (is_labeled[previous_row] >= is_labeled[row]).all():
            displacement = max(
                displacement,
                float(
                    np.nanmedian(np.linalg.norm(fitted_joints[row] - fitted_joints[previous_row], axis=-1))
                ),
            )
            case = replace(case, previous=(labels.positions[previous_row], displacement))
        if poses is not None and case.is_outlier.any():
            case = replace(case, nearby_joints=_get_nearby_joints(poses, summary.frame, subject.bias))
        diagnosis = diagnose_label(case)
        rows.append(_make_row(summary, float(scores.scores[row]), diagnosis and diagnosis.reason))
        if diagnosis:
            rows[-1] |= _make_correction(case, diagnosis.joints, subject.bias)
        else:
            valid_rows.append(row)
        # Compare consecutive copies with their original label, even if the hand returns to that pose.
        previous_by_annotator[summary.annotator] = (
            (previous_row, displacement) if diagnosis and case.repeats_previous else (row, 0.0)
        )
    valid_indices = np.array(valid_rows, np.int64)
    residuals = labels.take(valid_indices).constrained_positions - fitted_joints[valid_indices]
    bone_residuals = np.einsum(
        "njik,nji->njk", markers.compute_axes(scores.pose_parameters[valid_indices], subject.shape), residuals
    )
    return (
        rows,
        valid_indices,
        AnnotatorResiduals(
            labels.annotators[valid_indices], residuals.astype(np.float32), bone_residuals.astype(np.float32)
        ),
    )


def make_undetected_rows(observations: LabelObservations) -> list[AuditRow]:
    """Return the audit rows of a recording in which no hand was detected."""
    is_labeled = observations.read_rows(np.arange(len(observations.frame_indices))).labels.is_labeled.any(1)
    return [
        _make_row(observations.summaries[row], 1.0, NO_HAND_REASON)
        for row in np.flatnonzero(is_labeled).tolist()
    ]


def _get_nearby_joints(poses: StoredPoses, frame: int, bias: np.ndarray) -> dict[int, np.ndarray]:
    lags = [lag for lag in _LAGS if 0 <= frame + lag < len(poses.joints)]
    return {
        lag: poses.joints[frame + lag] - bias for lag in lags if np.isfinite(poses.frame_error[frame + lag])
    }


def _make_row(summary: LabelSummary, score: float, reason: str | None) -> AuditRow:
    return {
        "recording": summary.recording,
        "frame": summary.frame,
        "annotator": summary.annotator,
        "edit": summary.edit_id,
        "score": score,
        "flagged": reason is not None,
        "reasons": [reason] if reason else [],
        "joints": [],
        "correction": {},
    }


def _make_correction(case: AuditCase, joint_mask: np.ndarray, bias: np.ndarray) -> AuditRow:
    has_position = joint_mask & np.isfinite(case.fitted_joints[:, 0])
    positions = (case.fitted_joints + bias)[has_position].round(2).tolist()
    return {
        "joints": case.get_joint_names(joint_mask),
        "correction": dict(zip(case.get_joint_names(has_position), positions, strict=True)),
    }
