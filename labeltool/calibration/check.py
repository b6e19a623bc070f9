"""The rig check: how far a recording's views disagree about the hand's position, and why."""

from collections.abc import Iterable

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.calibration.analysis import (
    AnalysisBudget,
    RigAnalysis,
    analyze_detected_frames,
    analyze_rig,
    load_segment_detections,
)
from labeltool.calibration.color_agreement import measure_color_distances
from labeltool.calibration.diagnosis import (
    AGREEMENT_THRESHOLD_MM,
    MAX_TYPICAL_DISAGREEMENT_MM,
    RigFinding,
    compute_remaining_lags,
    diagnose_color,
    diagnose_rig,
)
from labeltool.calibration.report import RigReport
from labeltool.calibration.residual_statistics import (
    compute_max_scatter,
    compute_scatter,
    compute_view_distances,
    find_reference_view,
)
from labeltool.calibration.view_observations import sample_frames
from labeltool.engine import pipeline
from labeltool.store import Project, ProjectLike, Recording, as_project
from labeltool_model.fitting.view_residuals import is_miscalibrated

_BUDGET = AnalysisBudget(frame_count=32, iteration_count=4)
_QUICK_ITERATION_COUNT = 2
_QUICK_MIN_FRAME_COUNT = 10
_QUICK_FRAME_STRIDE = 16


def check_rig(project: ProjectLike, recording: str | None = None) -> list[RigReport]:
    """Check whether the views of each recording agree on the position of the hand.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    recording : str, optional
        The recording to check. By default, all recordings with several views.

    Returns
    -------
    list of dict
        Per recording: `recording`, `reference`, `summary`, `cameras`, `scatter_mm` and `findings`. See
        docs/rig.md.
    """
    project = as_project(project)
    return [
        check_recording_rig(project, selected) for selected in get_multi_view_recordings(project, recording)
    ]


def get_multi_view_recordings(project: Project, name: str | None) -> list[Recording]:
    """Return the recordings with several views, restricted to `name` if given."""
    return [recording for recording in project.recordings.select(name) if len(recording.cameras) > 1]


def check_recording_rig(project: Project, recording: Recording) -> RigReport:
    """Report on the worst segment of `recording`, and store the report until the cameras change."""
    with progress.show_bar(f"Checking the rig of {recording.name}"):
        analyses = [
            _analyze_segment(recording, segment, load_segment_detections(project, recording, segment))
            for segment in recording.stretches
        ]
    # Ignore segments that are too short to evaluate.
    analyses = [analysis for analysis in analyses if analysis.is_supported.any()] or analyses[:1]
    longest = max(analyses, key=lambda analysis: len(analysis.frame_range))
    reference = find_reference_view(_compute_stored_centers(longest))
    distances = np.fmax.reduce([_compute_corrected_distances(analysis, reference) for analysis in analyses])
    frame_counts = np.sum(
        [np.isfinite(analysis.alignment.centers[..., 0]).sum(1) for analysis in analyses], 0
    )
    scatter = max(compute_max_scatter(analysis.alignment.world_centers) for analysis in analyses)
    findings = list(
        dict.fromkeys(finding for analysis in analyses for finding in diagnose_rig(recording, analysis))
    )
    color_distances = np.full(len(distances), np.nan)
    if (distances > AGREEMENT_THRESHOLD_MM).any() and not _get_error_kinds(findings):
        with progress.show_bar(f"Checking the rig of {recording.name} in color"):
            color_distances = measure_color_distances(longest, reference)
        findings += diagnose_color(recording, distances, color_distances)
    # With a finding, the scatter is not what separates the views.
    noise = 0 if _get_error_kinds(findings) else scatter
    offsets, lags = (
        _compute_offsets(longest, reference, distances),
        compute_remaining_lags(recording, longest),
    )
    report: RigReport = {
        "recording": recording.name,
        "reference": recording.cameras[reference].name if np.isfinite(distances).sum() > 1 else None,
        "scatter_mm": round(scatter, 2),
        "cameras": [
            {
                "name": camera.name,
                "distance_mm": _round_distance(distances[view]),
                "offset_mm": offsets[view].round(2).tolist() if np.isfinite(offsets[view]).all() else None,
                "color_distance_mm": _round_distance(color_distances[view]),
                "miscalibrated": is_miscalibrated(distances[view], noise),
                "frames": int(frame_counts[view]),
                "lag_frames": lags[view],
            }
            for view, camera in enumerate(recording.cameras)
        ],
        "findings": [finding.to_json() for finding in findings],
    }
    report["summary"] = _summarize_report(report, _get_error_kinds(findings))
    pipeline.save_rig_report(pipeline.Context(project), recording, report)
    return report


def _analyze_segment(
    recording: Recording, frame_range: range, detections: HandDetections | None
) -> RigAnalysis:
    """Analyze `frame_range`, stopping after a quick analysis if the views agree in all its frames."""
    frame_count = min(
        max(len(frame_range) // _QUICK_FRAME_STRIDE, _QUICK_MIN_FRAME_COUNT), _BUDGET.frame_count
    )
    quick_budget = AnalysisBudget(frame_count, _QUICK_ITERATION_COUNT)
    if (
        detections
        and len(sample_frames(recording, frame_range, detections, _QUICK_MIN_FRAME_COUNT))
        == _QUICK_MIN_FRAME_COUNT
    ):
        analysis = analyze_detected_frames(recording, frame_range, quick_budget, detections)
        world_centers = _compute_stored_centers(analysis)
        if (np.linalg.norm(world_centers - world_centers[0], axis=-1) <= AGREEMENT_THRESHOLD_MM).all():
            return analysis
    return analyze_rig(recording, frame_range, _BUDGET, detections)


def _compute_stored_centers(analysis: RigAnalysis) -> np.ndarray:
    """Return the hand centers (V, N, 3) in world mm under the stored cameras; NaN for unusable views."""
    is_usable = analysis.is_supported & [camera.posed for camera in analysis.stored_cameras]
    return np.where(
        (is_usable & (is_usable.sum() > 1))[:, None, None],
        analysis.alignment.compute_world_centers(analysis.stored_cameras),
        np.nan,
    )


def _compute_corrected_distances(analysis: RigAnalysis, reference: int) -> np.ndarray:
    # Variation between frames is measurement noise, not calibration error, so subtract it.
    scatter = np.nan_to_num(compute_scatter(analysis.alignment.world_centers, reference))
    distances = compute_view_distances(_compute_stored_centers(analysis), reference)
    return np.asarray(np.sqrt((distances**2 - scatter**2).clip(min=0)))


def _compute_offsets(analysis: RigAnalysis, reference: int, distances: np.ndarray) -> np.ndarray:
    """Return (V, 3) each view's offset from `reference` in world mm, of length `distances` (V,)."""
    centers = np.ma.masked_invalid(_compute_stored_centers(analysis))
    offsets = np.ma.median(centers - centers[reference], 1).filled(np.nan)
    return np.asarray(offsets * (distances / np.linalg.norm(offsets, axis=1).clip(1e-9))[:, None])


def _round_distance(distance: float) -> float | None:
    return round(float(distance), 2) if np.isfinite(distance) else None


def _get_error_kinds(findings: Iterable[RigFinding]) -> set[str]:
    return {finding.kind for finding in findings} - {"unchecked", "unposed"}


def _summarize_report(report: RigReport, kinds: set[str]) -> str:
    name, reference = report["recording"], report["reference"]
    distances = {
        row["name"]: row["distance_mm"]
        for row in report["cameras"]
        if row["name"] != reference and row["distance_mm"] is not None
    }
    if not distances:
        return f"{name}: the views could not be compared."
    listed = ", ".join(f"{camera} {distance:.1f} mm" for camera, distance in distances.items())
    distance_text = f"At the hand, from {reference}: {listed}."
    max_distance = max(distances.values())
    if kinds:
        is_after_correction = max_distance <= MAX_TYPICAL_DISAGREEMENT_MM / 2 and kinds & {
            "clock",
            "depth_scale",
        }
        if is_after_correction:
            distance_text = f"After correction: a{distance_text[1:]}"
        return f"{name}: the rig needs attention. {distance_text}"
    if max_distance <= AGREEMENT_THRESHOLD_MM:
        return f"{name}: the views agree. {distance_text}"
    if not any(row["miscalibrated"] for row in report["cameras"]):
        in_color = [row["color_distance_mm"] for row in report["cameras"] if row["name"] != reference]
        color_text = f" The color images agree to {max(in_color):.0f} mm." if None not in in_color else ""
        return (
            f"{name}: no fault found in the rig. {distance_text} These figures are rough: they vary by "
            f"{report['scatter_mm']:.0f} mm between frames, as with noisy depth or a held object.{color_text}"
        )
    return f"{name}: the views differ a little. {distance_text} `labeltool calibrate` can bring them closer."
