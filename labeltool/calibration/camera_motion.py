"""Division of a recording into segments in which no camera moves."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from labeltool.calibration.analysis import RigAnalysis
from labeltool.calibration.extrinsics import measure_alignment
from labeltool.calibration.residual_statistics import (
    compute_max_scatter,
    find_change_points,
)
from labeltool.calibration.view_observations import observe_additional_frames
from labeltool_datasets.camera import Camera
from labeltool_model.array_utils import sample_evenly
from labeltool_model.fitting.view_residuals import SIGNIFICANCE_FACTOR

MIN_MOTION_MM = 3.0
"""A camera whose motion shifts the hand by less counts as static."""
_MAX_SPLIT_DEPTH = 3
"""The recursion limit for splitting a segment."""
_PROBE_FRAME_COUNT = 12
"""The number of frames tested per step of the search for the frame at which a camera moved."""
_LEVER_ARM_MM = 150.0
"""A rotation is measured by the displacement of points at this distance from the hand's center."""


def find_static_segments(analysis: RigAnalysis) -> dict[int, RigAnalysis]:
    """Return an analysis of each segment with static cameras, by the segment's first frame."""
    segments = _split_analysis(analysis, _MAX_SPLIT_DEPTH)
    starts = [
        analysis.frame_range.start,
        *(_find_transition_frame(before, after) for before, after in pairwise(segments)),
    ]
    return dict(zip(starts, segments, strict=True))


def compute_pose_difference(old: Camera, new: Camera, hand_center: np.ndarray) -> tuple[float, float]:
    """Return the shift in mm at `hand_center` (3,) and the rotation in degrees from `old` to `new`."""
    angle = Rotation.from_matrix(old.rotation @ new.rotation.T).magnitude()
    return float(np.linalg.norm(old.to_camera(hand_center) - new.to_camera(hand_center))), float(
        np.degrees(angle)
    )


def exceeds_tolerance(old: Camera, new: Camera, hand_center: np.ndarray, tolerance_mm: float) -> bool:
    """Return whether `old` and `new` differ by over `tolerance_mm` around `hand_center` (3,), world mm."""
    shift, angle = compute_pose_difference(old, new, hand_center)
    return bool(max(shift, _LEVER_ARM_MM * np.radians(angle)) > tolerance_mm)


def align_to_camera(cameras: Sequence[Camera], view: int, pose: Camera) -> list[Camera]:
    """Return `cameras` under the rigid transform that gives camera `view` the extrinsics of `pose`."""
    rotation = np.linalg.solve(cameras[view].rotation, pose.rotation)
    origin = cameras[view].to_world(pose.translation)
    return [
        replace(camera, rotation=camera.rotation @ rotation, translation=camera.to_camera(origin))
        for camera in cameras
    ]


def _split_analysis(analysis: RigAnalysis, max_depth: int) -> list[RigAnalysis]:
    """Split `analysis` at its change points, keeping only splits across which a camera moved."""
    world_centers = analysis.alignment.world_centers
    frame_indices = analysis.frame_indices.tolist()
    change_points = sorted(
        {
            point[:2]
            for a, b in combinations(world_centers, 2)
            for point in find_change_points(a - b, min_length=2)
        }
    )
    if not change_points or not max_depth:
        return [analysis]
    starts = [analysis.frame_range.start, *(frame_indices[after] for _, after in change_points)]
    stops = [*(frame_indices[before] + 1 for before, _ in change_points), analysis.frame_range.stop]
    candidates = [
        analysis.analyze_range(frame_range)
        for frame_range in map(range, starts, stops, strict=True)
        if frame_range
    ]
    segments: list[RigAnalysis] = []
    for segment in chain.from_iterable(_split_analysis(candidate, max_depth - 1) for candidate in candidates):
        if not segment.is_supported.any():
            continue
        if segments and not _has_camera_moved(segments[-1], segment):
            longer = max(segments[-1], segment, key=lambda candidate: len(candidate.frame_range))
            segments[-1] = replace(
                longer, frame_range=range(segments[-1].frame_range.start, segment.frame_range.stop)
            )
        else:
            segments.append(segment)
    return segments if len(segments) > 1 else [analysis]


def _has_camera_moved(before: RigAnalysis, after: RigAnalysis) -> bool:
    views = np.flatnonzero(before.is_supported & after.is_supported).tolist()
    if len(views) < 2:
        return False
    old = before.alignment.cameras
    new = align_to_camera(after.alignment.cameras, views[0], old[views[0]])
    scatter = max(compute_max_scatter(segment.alignment.world_centers) for segment in (before, after))
    tolerance_mm = max(MIN_MOTION_MM, SIGNIFICANCE_FACTOR * scatter)
    return any(exceeds_tolerance(old[view], new[view], before.hand_center, tolerance_mm) for view in views)


def _find_transition_frame(before: RigAnalysis, after: RigAnalysis) -> int:
    """Return the first frame that fits the cameras of `after` better than those of `before`."""
    recording = before.recording
    shared_frames = np.flatnonzero(recording.is_present.sum(1) > 1)
    # The outermost samples of each segment may belong to the other one.
    low = before.frame_range.stop - 1 - len(before.frame_range) // 8
    high = after.frame_range.start + len(after.frame_range) // 8
    while len(remaining := shared_frames[(shared_frames > low) & (shared_frames < high)]):
        frame_indices = sample_evenly(remaining, _PROBE_FRAME_COUNT)
        votes = np.sign(
            _compute_view_disagreement(after, frame_indices)
            - _compute_view_disagreement(before, frame_indices)
        )
        totals = np.cumsum([0, *np.nan_to_num(votes)])
        best = np.flatnonzero(totals == totals.max())
        # If frames without a hand cause a tie, assume that the camera moved at their midpoint.
        split = best[len(best) // 2]
        low, high = [low, *frame_indices.tolist(), high][split : split + 2]
    return int(high)


def _compute_view_disagreement(analysis: RigAnalysis, frame_indices: np.ndarray) -> np.ndarray:
    """Return the largest distance (N,) in mm between the views' hand centers; 1e6 without a hand."""
    observations = observe_additional_frames(analysis.recording, analysis.observations, frame_indices)
    world_centers = measure_alignment(observations, analysis.alignment).world_centers
    distances = np.linalg.norm(world_centers[:, None] - world_centers, axis=-1)
    return np.asarray(np.nan_to_num(np.fmax.reduce(distances, axis=(0, 1)), nan=1e6))
