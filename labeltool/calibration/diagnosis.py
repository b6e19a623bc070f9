"""Diagnosis of rig errors, by correcting each common mistake and testing whether the views agree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from labeltool.calibration.analysis import RigAnalysis
from labeltool.calibration.residual_statistics import (
    compute_max_scatter,
    compute_view_distances,
    find_change_points,
)
from labeltool.store import Recording
from labeltool_datasets.camera import Camera
from labeltool_datasets.synchronization import compute_frame_period
from labeltool_model.fitting.view_residuals import SIGNIFICANCE_FACTOR

AGREEMENT_THRESHOLD_MM = 3.0
"""Smaller distances between views are within the accuracy of the check."""
MAX_TYPICAL_DISAGREEMENT_MM = 30.0
"""Consumer depth cameras in a correctly calibrated rig disagree by up to this distance."""
_MAX_COLOR_DISTANCE_MM = 10.0
"""The landmark model's errors differ between viewpoints by up to this distance."""
_MAX_RESIDUAL_RATIO = 0.3
"""A correction explains the error if it reduces the distance to less than this fraction."""
_UNIT_MESSAGES = {
    1000.0: "is in metres, not millimetres. Import again with --calibration-unit m",
    10.0: "is in centimetres, not millimetres. Import again with --calibration-unit cm",
    0.1: "has lengths 10 times too large. Import again with the right --calibration-unit",
}
_UNCHECKED_MESSAGE = (
    "seldom shows the same hand as another, so it could not be checked. If the hand is in view, check "
    "--depth-scale and how the views pair."
)


class RigFinding(NamedTuple):
    """One rig error. `camera_name` is None if it concerns the whole rig."""

    kind: str
    camera_name: str | None
    message: str

    def to_json(self) -> dict[str, str | None]:
        """Return the finding as an element of "findings" in the stored report."""
        return {"kind": self.kind, "camera": self.camera_name, "message": self.message}


def diagnose_rig(recording: Recording, analysis: RigAnalysis) -> list[RigFinding]:
    """Return the errors that `analysis` shows in the rig of `recording`, the most fundamental first."""
    findings = [
        *_diagnose_time_offsets(recording, analysis),
        *_diagnose_depth_scales(recording, analysis),
        *_diagnose_camera_motion(recording, analysis),
    ]
    findings += _diagnose_extrinsics(recording, analysis, is_explained=bool(findings))
    supported = analysis.is_supported
    for camera, is_supported in zip(recording.cameras, supported, strict=True):
        if not camera.posed:
            advice = "Run `labeltool calibrate`, or import with --calibration."
            findings.append(
                RigFinding("unposed", camera.name, f"{camera.name} has no pose and is not used. {advice}")
            )
        elif not is_supported and supported.any():
            findings.append(RigFinding("unchecked", camera.name, f"{camera.name} {_UNCHECKED_MESSAGE}"))
    return (
        findings
        if supported.any()
        else [*findings, RigFinding("unchecked", None, f"Each view {_UNCHECKED_MESSAGE}")]
    )


def diagnose_color(
    recording: Recording, distances: np.ndarray, color_distances: np.ndarray
) -> list[RigFinding]:
    """Return a finding for each view whose `color_distances` (V,) confirm its `distances` in depth, in mm."""
    is_confirmed = (color_distances > _MAX_COLOR_DISTANCE_MM) & (distances > color_distances / 2)
    return [
        RigFinding(
            "calibration",
            camera.name,
            f"The calibration does not fit: {camera.name} puts the hand {distance:.0f} mm from the others, "
            "and its color images confirm it. Calibrate the rig again, or run `labeltool calibrate`.",
        )
        for camera, distance in compress(zip(recording.cameras, distances, strict=True), is_confirmed)
    ]


def format_lag(recording: Recording, lag: int) -> str:
    """Format `lag` as text, such as "3 frames (0.100 s) late"."""
    duration = ""
    if recording.timestamps is not None:
        duration = f" ({abs(lag) * compute_frame_period(recording.timestamps):.3f} s)"
    return f"{abs(lag)} frame{'s' * (abs(lag) > 1)}{duration} {'late' if lag > 0 else 'early'}"


def _diagnose_time_offsets(recording: Recording, analysis: RigAnalysis) -> Iterator[RigFinding]:
    for camera, lag in zip(recording.cameras, compute_remaining_lags(recording, analysis), strict=True):
        if lag:
            yield RigFinding(
                "clock",
                camera.name,
                f"{camera.name} shows the hand's motion {format_lag(recording, lag)}, so the views "
                "are out of sync. Run `labeltool calibrate` to synchronize them; "
                "frame numbers do not change.",
            )


def compute_remaining_lags(recording: Recording, analysis: RigAnalysis) -> list[int]:
    """Return each view's estimated lag minus its stored lag, in frames."""
    return [
        estimated - stored
        for estimated, stored in zip(analysis.recording.rig.lags, recording.rig.lags, strict=True)
    ]


def _diagnose_depth_scales(recording: Recording, analysis: RigAnalysis) -> Iterator[RigFinding]:
    for view in np.flatnonzero(analysis.depth_scales != recording.depth_scales).tolist():
        if analysis.is_supported[view]:
            yield _make_depth_scale_finding(recording, view, analysis.depth_scales, "shows a hand only")


def _make_depth_scale_finding(
    recording: Recording, view: int, scales: np.ndarray, symptom: str
) -> RigFinding:
    name = recording.cameras[view].name
    factors = scales / recording.depth_scales
    return RigFinding(
        "depth_scale",
        name,
        f"The depth scale of {name} is probably wrong: it {symptom} with its depth multiplied by "
        f"{factors[view]:.3g}. Check the sensor's depth unit, and import it again with "
        f"--depth-scale {','.join(f'{scale:.3g}' for scale in scales)} (for images of integers).",
    )


def _diagnose_camera_motion(recording: Recording, analysis: RigAnalysis) -> Iterator[RigFinding]:
    world_centers = analysis.alignment.world_centers
    views = np.flatnonzero(analysis.is_supported).tolist()
    for view in views[1:] if len(views) == 2 else views:
        # A moved camera has a change point against every other. With two cameras, either may have moved.
        change_points_by_view = [
            find_change_points(world_centers[view] - world_centers[other]) for other in views if other != view
        ]
        if change_points_by_view and all(change_points_by_view):
            name = recording.cameras[view].name
            change_points = min(change_points_by_view, key=len)
            suspects = name if len(views) > 2 else f"{recording.cameras[views[0]].name} or {name}"
            frame_text = ", and ".join(
                f"{analysis.frame_indices[point.before]} and {analysis.frame_indices[point.after]}"
                for point in change_points
            )
            yield RigFinding(
                "bump",
                name,
                f"{suspects} probably moved between frames {frame_text}: the hand jumps by "
                f"{max(point.magnitude_mm for point in change_points):.0f} mm. Run `labeltool calibrate` to "
                "estimate camera poses for each segment.",
            )


def _diagnose_extrinsics(
    recording: Recording, analysis: RigAnalysis, is_explained: bool
) -> Iterator[RigFinding]:
    cameras, alignment = analysis.stored_cameras, analysis.alignment
    is_usable = analysis.is_supported & [camera.posed for camera in cameras]
    alignment = alignment._replace(centers=np.where(is_usable[:, None, None], alignment.centers, np.nan))
    distances = np.nan_to_num(compute_view_distances(alignment.compute_world_centers(cameras)))
    if distances.max() <= MAX_TYPICAL_DISAGREEMENT_MM / 2:
        return

    def compute_max_distance(rig: Sequence[Camera]) -> float:
        return float(np.nanmax(compute_view_distances(alignment.compute_world_centers(rig))))

    rig, finding = min(_generate_corrections(cameras), key=lambda pair: compute_max_distance(pair[0]))
    remaining = compute_max_distance(rig)
    if remaining < min(_MAX_RESIDUAL_RATIO * distances.max(), MAX_TYPICAL_DISAGREEMENT_MM):
        # Exchanging two cameras inverts their relative pose, so the hand cannot tell these mistakes apart.
        explanations = {
            other.kind: other
            for corrected, other in _generate_corrections(cameras)
            if compute_max_distance(corrected) < remaining + AGREEMENT_THRESHOLD_MM
        }
        if finding.kind != "unit" and {"swapped", "inverted"} <= explanations.keys():
            swapped, inverted = explanations["swapped"].message, explanations["inverted"]
            finding = inverted._replace(
                message=f"{swapped} Otherwise {inverted.message[0].lower()}{inverted.message[1:]}"
            )
        outcome = f"After correction, the views would be {remaining:.1f} mm apart."
        yield finding._replace(message=f"{finding.message} {outcome}")
        return
    for view_mask in (*np.eye(len(cameras), dtype=bool)[is_usable], is_usable):

        def compute_scaled_distance(factor: float, view_mask: np.ndarray = view_mask) -> float:
            scaled = alignment._replace(
                centers=alignment.centers * np.where(view_mask, factor, 1)[:, None, None]
            )
            return float(np.nansum(compute_view_distances(scaled.compute_world_centers(cameras))))

        best = minimize_scalar(compute_scaled_distance, bounds=(0.4, 2.5), method="bounded")
        if best.fun < _MAX_RESIDUAL_RATIO * distances.max() and not is_explained:
            scales = analysis.depth_scales * np.where(view_mask, best.x, 1)
            for view in np.flatnonzero(view_mask).tolist():
                yield _make_depth_scale_finding(recording, view, scales, "agrees with the other views")
            return
    scatter = compute_max_scatter(alignment.world_centers)
    if distances.max() > max(MAX_TYPICAL_DISAGREEMENT_MM, SIGNIFICANCE_FACTOR * scatter) and not is_explained:
        name = cameras[distances.argmax()].name
        yield RigFinding(
            "calibration",
            name,
            f"The calibration does not fit: {name} puts the hand {distances.max():.0f} mm from the others. "
            "Check that the cameras are named as in the file, or run `labeltool calibrate`.",
        )


def _generate_corrections(cameras: Sequence[Camera]) -> Iterator[tuple[list[Camera], RigFinding]]:
    """Yield, for each common calibration mistake, the corrected `cameras` and the finding to report."""
    advice = "or run `labeltool calibrate` to estimate the poses from the hand."
    inverted_cameras = [
        replace(camera, rotation=camera.rotation.T, translation=camera.center) for camera in cameras
    ]
    direction_text = "camera to world, where world to camera is expected."
    yield (
        inverted_cameras,
        RigFinding(
            "inverted", None, f"The transforms are inverted: they map {direction_text} Invert them, {advice}"
        ),
    )
    for view, camera in enumerate(cameras):
        message = f"The transform of {camera.name} is inverted: it maps {direction_text} Invert it, {advice}"
        yield (
            [*cameras[:view], inverted_cameras[view], *cameras[view + 1 :]],
            RigFinding("inverted", camera.name, message),
        )
    for first, second in combinations(range(len(cameras)), 2):
        swapped = list(cameras)
        swapped[first], swapped[second] = cameras[second], cameras[first]
        message = (
            f"The sources of {cameras[first].name} and {cameras[second].name} are probably swapped. Import "
            f"again with --cameras {','.join(camera.name for camera in swapped)}."
        )
        yield swapped, RigFinding("swapped", None, message)
    for factor, cause in _UNIT_MESSAGES.items():
        for rig, suffix in ((cameras, ""), (inverted_cameras, f" Its transforms also map {direction_text}")):
            scaled = [replace(camera, translation=factor * camera.translation) for camera in rig]
            yield scaled, RigFinding("unit", None, f"The calibration {cause}, {advice}{suffix}")
