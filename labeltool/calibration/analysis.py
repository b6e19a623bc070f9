"""Analysis of one recording's rig from the hand, shared by the rig check and the calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from labeltool.artifacts.detections import HandDetections, load_detections
from labeltool.calibration.extrinsics import Alignment, align_cameras
from labeltool.calibration.residual_statistics import (
    MIN_SUPPORT,
    compute_jitter,
    compute_max_scatter,
    compute_scatter,
    compute_support,
)
from labeltool.calibration.time_offsets import find_lags
from labeltool.calibration.view_observations import (
    ViewObservation,
    observe_additional_frames,
    observe_views,
    sample_frames,
    search_all_views,
)
from labeltool.store import Project, Recording
from labeltool_datasets.camera import Camera
from labeltool_datasets.rig import Cameras
from labeltool_datasets.source import Handedness

_POOR_SUPPORT = 0.5
"""Below this support, other depth scales are tried."""
_GOOD_SUPPORT = 0.7
"""Below this support, the hand is also searched for in all views jointly."""
_JITTER_THRESHOLD_MM = 1.5
"""Above this scatter between views, time offsets are estimated."""
_MAX_JITTER_RATIO = 0.75
"""A time offset is accepted if it reduces the jitter to less than this fraction."""


@dataclass(frozen=True)
class AnalysisBudget:
    frame_count: int
    """The number of sampled frames."""
    iteration_count: int
    """The number of bundle adjustment iterations."""


_TRIAL_BUDGET = AnalysisBudget(frame_count=12, iteration_count=2)


@dataclass(frozen=True)
class RigAnalysis:
    """V views of N frames, sampled from `frame_range`."""

    recording: Recording
    """The recording with the estimated time offsets applied."""
    frame_range: range
    budget: AnalysisBudget
    frame_indices: np.ndarray
    """(N,) ascending."""
    observations: Sequence[ViewObservation]
    alignment: Alignment

    @property
    def stored_cameras(self) -> Cameras:
        """The cameras of the recording's stored calibration."""
        return self.recording.cameras_at(self.frame_range.start)

    @property
    def support(self) -> np.ndarray:
        return compute_support(self.alignment.world_centers)

    @property
    def is_supported(self) -> np.ndarray:
        """(V,) whether each camera has enough support to estimate its pose."""
        return self.support >= MIN_SUPPORT

    @property
    def has_jitter(self) -> bool:
        return bool(
            self.observations and (compute_scatter(self.alignment.world_centers) > _JITTER_THRESHOLD_MM).any()
        )

    @property
    def hand_center(self) -> np.ndarray:
        """(3,) the median position of the hand, in world mm."""
        return np.asarray(np.nanmedian(self.alignment.world_centers[self.is_supported].reshape(-1, 3), 0))

    @property
    def handedness(self) -> Handedness | None:
        if not self.observations:
            return None
        return "left" if self.observations[0].detector.mirror < 0 else "right"

    @property
    def depth_scales(self) -> np.ndarray:
        """(V,) the depth scale, in mm per unit, at which each view shows a hand."""
        return np.array(
            [observation.depth_scale for observation in self.observations] or self.recording.depth_scales
        )

    def analyze_range(self, frame_range: range) -> RigAnalysis:
        """Analyze another `frame_range` of the same recording."""
        frame_indices = sample_frames(self.recording, frame_range, None, self.budget.frame_count)
        if not len(frame_indices):
            return _analyze_samples(self.recording, frame_range, self.budget, None, self.handedness)
        # Reuse the background model: over a short range the hand moves too little to estimate one.
        observations = observe_additional_frames(self.recording, self.observations, frame_indices)
        alignment = align_cameras(
            observations, self.recording.cameras_at(frame_range.start), self.budget.iteration_count
        )
        range_analysis = RigAnalysis(
            self.recording, frame_range, self.budget, frame_indices, observations, alignment
        )
        if range_analysis.support.min() >= _GOOD_SUPPORT:
            return range_analysis
        return range_analysis.select_better(
            _analyze_samples(self.recording, frame_range, self.budget, None, self.handedness)
        )

    def select_better(self, other: RigAnalysis) -> RigAnalysis:
        """Return whichever of `self` and `other` has more support."""
        return other if other.support.sum() > self.support.sum() else self


def load_segment_detections(
    project: Project, recording: Recording, frame_range: range
) -> HandDetections | None:
    """Return the detections of the track whose hand is detected in most frames of `frame_range`."""
    return max(
        filter(None, (load_detections(project, track) for track in recording.tracks)),
        key=lambda each: int(np.isfinite(each.scores[frame_range.start : frame_range.stop]).sum()),
        default=None,
    )


def analyze_rig(
    recording: Recording, frame_range: range, budget: AnalysisBudget, detections: HandDetections | None
) -> RigAnalysis:
    """Analyze `frame_range` of `recording`, starting from `detections` if given."""
    stored_hand = detections.track.hand if detections else recording.hand
    analysis = _analyze_samples(recording, frame_range, budget, detections, stored_hand)
    if detections and analysis.has_jitter:
        # The detections may be false positives, such as a forearm, on which the views partly agree.
        trial = _analyze_samples(recording, frame_range, _TRIAL_BUDGET, None, analysis.handedness)
        trial_scatter = compute_max_scatter(trial.alignment.world_centers)
        scatter = compute_max_scatter(analysis.alignment.world_centers)
        if trial.support.min() >= _GOOD_SUPPORT and trial_scatter < scatter / 2:
            analysis = _analyze_samples(recording, frame_range, budget, None, analysis.handedness)
    if not analysis.has_jitter:
        return analysis
    lags = find_lags(recording, analysis.observations, analysis.frame_indices)
    if not lags.any():
        return analysis
    lags += recording.rig.lags
    shifted_recording = recording.copy_with_rig(replace(recording.rig, lags=tuple(lags.tolist())))
    synchronized = _analyze_samples(shifted_recording, frame_range, budget, None, analysis.handedness)
    max_jitter = _MAX_JITTER_RATIO * compute_jitter(analysis.alignment.world_centers)
    has_less_jitter = compute_jitter(synchronized.alignment.world_centers) < max_jitter
    if has_less_jitter and synchronized.is_supported.sum() >= analysis.is_supported.sum():
        return synchronized
    return analysis


def analyze_detected_frames(
    recording: Recording, frame_range: range, budget: AnalysisBudget, detections: HandDetections
) -> RigAnalysis:
    """Analyze `frame_range` at the positions in `detections`, without trying other scales or lags."""
    frame_indices = sample_frames(recording, frame_range, detections, budget.frame_count)
    stored_cameras = recording.cameras_at(frame_range.start)
    hints = np.array([camera.to_camera(detections.centers[frame_indices]) for camera in stored_cameras])
    observations = observe_views(recording, frame_indices, detections.handedness, hints)
    alignment = align_cameras(observations, stored_cameras, budget.iteration_count)
    return RigAnalysis(recording, frame_range, budget, frame_indices, observations, alignment)


def _analyze_samples(
    recording: Recording,
    frame_range: range,
    budget: AnalysisBudget,
    detections: HandDetections | None,
    handedness: Handedness | None,
) -> RigAnalysis:
    """Analyze sampled frames, retrying with other depth scales and a joint search if support is low."""
    frame_indices = sample_frames(recording, frame_range, detections, budget.frame_count)
    stored_cameras = recording.cameras_at(frame_range.start)
    if not len(frame_indices):
        return RigAnalysis(
            recording,
            frame_range,
            budget,
            frame_indices,
            [],
            Alignment(list(stored_cameras), np.empty((len(stored_cameras), 0, 3))),
        )

    def analyze(
        cameras: Sequence[Camera],
        centers: np.ndarray,
        handedness: Handedness | None,
        search_depth_scale: bool,
    ) -> RigAnalysis:
        hints = np.array(
            [camera.to_camera(centers if camera.posed else np.nan * centers) for camera in cameras]
        )
        observations = observe_views(recording, frame_indices, handedness, hints, search_depth_scale)
        alignment = align_cameras(observations, stored_cameras, budget.iteration_count)
        return RigAnalysis(recording, frame_range, budget, frame_indices, observations, alignment)

    no_centers = np.full((len(frame_indices), 3), np.nan)
    has_extrinsics = all(camera.posed for camera in stored_cameras)
    valid_detections = detections if detections and len(detections.detected_frames) else None
    best = analyze(
        stored_cameras,
        valid_detections.centers[frame_indices] if valid_detections else no_centers,
        valid_detections.handedness if valid_detections else handedness,
        False,
    )
    if best.support.min() < _POOR_SUPPORT:
        # Handedness that was detected under a wrong depth scale is unreliable, so it is not reused.
        best = best.select_better(analyze(stored_cameras, no_centers, handedness, True))
    cameras = stored_cameras if has_extrinsics else best.alignment.cameras
    if (
        best.support.min() < _GOOD_SUPPORT
        and not (detections and has_extrinsics)
        and sum(camera.posed for camera in cameras) > 1
    ):
        centers = search_all_views(recording, frame_indices, best.observations, cameras)
        is_rescaled = bool((best.depth_scales != recording.depth_scales).any())
        best = best.select_better(analyze(cameras, centers, best.handedness, is_rescaled))
    return best
