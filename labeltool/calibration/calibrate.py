"""Estimation of camera poses and time offsets from the hand."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from labeltool import progress
from labeltool.calibration.analysis import AnalysisBudget, RigAnalysis, analyze_rig, load_segment_detections
from labeltool.calibration.camera_motion import (
    MIN_MOTION_MM,
    align_to_camera,
    exceeds_tolerance,
    find_static_segments,
)
from labeltool.calibration.check import get_multi_view_recordings
from labeltool.calibration.diagnosis import diagnose_rig
from labeltool.calibration.residual_statistics import compute_max_scatter
from labeltool.calibration.update import RigChange, update_rig
from labeltool.store import Project, ProjectLike, Recording, as_project
from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_RIG_SEGMENTS
from labeltool_datasets.rig import Cameras, Rig
from labeltool_model.fitting.view_residuals import SIGNIFICANCE_FACTOR

_BUDGET = AnalysisBudget(frame_count=64, iteration_count=8)


def calibrate(project: ProjectLike, recording: str | None = None, *, revert: bool = False) -> list[RigChange]:
    """Estimate each camera's pose and time offset from the hand.

    A camera that moved gets one pose per segment. Frame indices do not change, and labeled joints are
    triangulated again from their clicks.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    recording : str, optional
        The recording to calibrate. By default, all recordings with several views.
    revert : bool
        Restore one recording's calibration from before its last change instead.

    Returns
    -------
    list of dict
        Per recording: `recording`, `cameras`, and counts of the joints that changed. See docs/rig.md.
    """
    project = as_project(project)
    if revert:
        return [_revert_calibration(project, recording)]
    recordings = get_multi_view_recordings(project, recording)
    if not recordings:
        raise InputError(
            f"There are no poses to estimate: {recording or project.path} does not have several views."
        )
    changes = []
    for selected in recordings:
        try:
            changes.append(calibrate_recording(project, selected))
        except InputError as error:
            if len(recordings) == 1:
                raise
            progress.show_warning(str(error))
    return changes


def calibrate_recording(
    project: Project, recording: Recording, refine: bool = True, estimate_lags: bool = True
) -> RigChange:
    """Calibrate `recording`. `refine=False` keeps stored poses; `estimate_lags=False` keeps the lags."""
    analyses: dict[int, RigAnalysis] = {}
    with progress.show_bar(f"Calibrating {recording.name} from the hand"):
        synchronized = recording
        # Start with the longest segment, which gives the best time offsets. The others reuse them.
        for segment in sorted(recording.stretches, key=len, reverse=True):
            detections = (
                load_segment_detections(project, recording, segment) if synchronized is recording else None
            )
            analysis = analyze_rig(synchronized, segment, _BUDGET, detections)
            synchronized = synchronized if analyses else analysis.recording
            analyses |= find_static_segments(analysis)
    analyses = dict(sorted(analyses.items()))
    longest = max(analyses.values(), key=lambda analysis: len(analysis.frame_range))
    scale_findings = [
        finding for finding in diagnose_rig(recording, longest) if finding.kind == "depth_scale"
    ]
    if scale_findings:
        raise InputError(f"{recording.name} was not calibrated. {scale_findings[0].message}")
    if not longest.is_supported.any():
        raise InputError(
            f"{recording.name} was not calibrated: its views seldom show the same hand. Import it with "
            "--calibration, or record a bare hand that moves and turns where all cameras see it."
        )
    if len(analyses) > MAX_RIG_SEGMENTS:
        raise InputError(
            f"{recording.name} was not calibrated: camera motion divides it into {len(analyses)} segments, "
            f"and the limit is {MAX_RIG_SEGMENTS}. Import one view of it."
        )
    segment_cameras = dict(
        zip(analyses, _compute_segment_cameras(list(analyses.values()), refine), strict=True)
    )
    rig = Rig.from_cameras(
        segment_cameras[0], segment_cameras, (synchronized if estimate_lags else recording).rig.lags
    )
    return update_rig(project, recording, rig, longest.hand_center)


def _revert_calibration(project: Project, name: str | None) -> RigChange:
    # Revert only one recording: another's last change may be unrelated, such as synchronization at import.
    recordings = project.recordings.select(name)
    if len(recordings) > 1:
        revertible = ", ".join(selected.name for selected in recordings if selected.previous_rig)
        raise InputError(
            f"{project.path} has several recordings. Name the one to revert with --recording. "
            f"These have an earlier calibration: {revertible or 'none'}."
        )
    rig = recordings[0].previous_rig if recordings else None
    if not rig:
        raise InputError(
            f"{name or project.path} has no earlier calibration with a pose for every camera. "
            "To give it another, import it again with --calibration."
        )
    return update_rig(project, recordings[0], rig)


def _compute_segment_cameras(analyses: Sequence[RigAnalysis], refine: bool) -> list[Cameras]:
    """Return each segment's cameras in the world frame of the segment that best fits the stored rig."""
    segment_cameras = [
        _update_cameras(
            analysis, analysis.stored_cameras, analysis.alignment.cameras, 0 if refine else np.inf
        )
        for analysis in analyses
    ]

    def rank_segment(index: int) -> tuple[int, int, int]:
        posed_count = sum(camera.posed for camera in segment_cameras[index])
        return (
            posed_count,
            _count_equal_cameras(segment_cameras[index], analyses[index].stored_cameras),
            len(analyses[index].frame_range),
        )

    base = max(range(len(analyses)), key=rank_segment)
    for index in (*range(base + 1, len(analyses)), *reversed(range(base))):
        analysis = analyses[index]
        adjacent = index - 1 if index > base else index + 1
        expected_cameras = tuple(
            stored if stored.posed and stored != adjacent_stored else adjacent_estimate
            for stored, adjacent_stored, adjacent_estimate in zip(
                analysis.stored_cameras,
                analyses[adjacent].stored_cameras,
                segment_cameras[adjacent],
                strict=True,
            )
        )
        # Unmoved cameras define the world frame. Of two cameras, the first is assumed unmoved.
        candidates = [
            _update_cameras(
                analysis,
                expected_cameras,
                align_to_camera(analysis.alignment.cameras, view, expected_cameras[view]),
                MIN_MOTION_MM,
            )
            for view in np.flatnonzero(analysis.is_supported).tolist()
            if expected_cameras[view].posed
        ]
        best = max(candidates, key=partial(_count_equal_cameras, expected_cameras), default=expected_cameras)
        segment_cameras[index] = tuple(
            new if old.posed else old for new, old in zip(best, expected_cameras, strict=True)
        )
    return segment_cameras


def _update_cameras(
    analysis: RigAnalysis,
    expected_cameras: Cameras,
    estimated_cameras: Sequence[Camera],
    min_tolerance_mm: float,
) -> Cameras:
    """Return `expected_cameras`, replacing those whose estimate differs by more than the tolerance."""
    # With high scatter, a calibration from a board is more accurate than one from the hand.
    tolerance = max(
        min_tolerance_mm, SIGNIFICANCE_FACTOR * compute_max_scatter(analysis.alignment.world_centers), 0.01
    )
    return tuple(
        new
        if is_supported and (not old.posed or exceeds_tolerance(old, new, analysis.hand_center, tolerance))
        else old
        for old, new, is_supported in zip(
            expected_cameras, estimated_cameras, analysis.is_supported, strict=True
        )
    )


def _count_equal_cameras(first: Cameras, second: Cameras) -> int:
    return sum(a == b for a, b in zip(first, second, strict=True))
