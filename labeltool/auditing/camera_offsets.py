"""The audit's rows on the cameras, which repeat the rig check's result where there is one."""

from typing import Any

import numpy as np

from labeltool.artifacts.reports import load_rig_report
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool_model.fitting.view_residuals import compute_view_shifts, is_miscalibrated

_MAX_FRAME_COUNT = 40


def compute_camera_reports(
    estimator: PoseEstimator, frame_indices: np.ndarray, pose_parameters: np.ndarray
) -> list[dict[str, Any]]:
    """Return each camera's depth offset over `frame_indices` (N,) with `pose_parameters` (N, POSE_DIM)."""
    recording, rows = estimator.track.recording, slice(None, None, len(frame_indices) // _MAX_FRAME_COUNT + 1)
    clouds = estimator.detections.clouds.take(frame_indices[rows])
    shifts = np.ma.masked_invalid(compute_view_shifts(estimator.subject, clouds, pose_parameters[rows]))
    if len(views := np.flatnonzero(shifts[..., 0].count(0)).tolist()) < 2:
        return []
    medians = np.ma.median(shifts, 0)[views].filled()
    # The reference is the camera that agrees best with the other cameras and with the labels.
    references = np.vstack([medians, estimator.subject.bias])
    reference_row = np.linalg.norm(medians[:, None] - references, axis=-1).sum(1).argmin()
    results = _read_rig_check(estimator, views[reference_row])
    if not results:
        offsets = medians - medians[reference_row]
        deviations = shifts[:, views] - shifts[:, [views[reference_row]]] - offsets
        scatter = np.ma.median(np.ma.sqrt((deviations**2).sum(-1)), 0).max()
        results = {
            view: (offset.tolist(), is_miscalibrated(float(np.linalg.norm(offset)), scatter))
            for view, offset in zip(views, offsets, strict=True)
        }
    return [
        {
            "recording": recording.name,
            "name": recording.cameras[view].name,
            "offset_mm": offset,
            "miscalibrated": verdict,
        }
        for view, (offset, verdict) in results.items()
    ]


def _read_rig_check(estimator: PoseEstimator, labeled_view: int) -> dict[int, tuple[list[float], bool]]:
    """Return each view's offset and verdict by the stored rig check, or nothing if there is none.

    The check cannot tell which of two cameras is wrong, so there the reference becomes `labeled_view`.
    """
    report = load_rig_report(estimator.observations.project, estimator.track.recording)
    results = {
        view: (row["offset_mm"], row["miscalibrated"])
        for view, row in enumerate(report["cameras"] if report else ())
        if row.get("offset_mm")  # A report by an earlier release has none.
    }
    if len(results) == 2 and labeled_view in results and any(results[labeled_view][0]):
        (other_view,), (offset, verdict) = results.keys() - {labeled_view}, results[labeled_view]
        return results | {
            labeled_view: results[other_view],
            other_view: ([-each for each in offset], verdict),
        }
    return results
