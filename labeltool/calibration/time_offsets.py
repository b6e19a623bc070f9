"""Estimation of the time offset between views, in frames, from the hand's motion."""

from collections.abc import Sequence

import numpy as np

from labeltool.calibration.extrinsics import estimate_rigid_transform
from labeltool.calibration.view_observations import ViewObservation
from labeltool.store import Recording
from labeltool_model.detection.detector import Detector
from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.network.inference import predict_single_view
from labeltool_model.parallel import map_parallel

WINDOW_FRAME_COUNT = 192
"""The number of consecutive frames to track. Lags of up to half as many frames are found."""
_BATCH_SIZE = 48
_MIN_SHARED_FRAME_COUNT = 30
_MAX_RESIDUAL_RATIO = 0.6
"""The residual at the best lag must not exceed this fraction of the median over all lags."""
_MIN_LAG_FRAMES = 0.75
"""Free-running cameras differ by up to half a frame, which a whole-frame shift cannot correct."""


def find_lags(
    recording: Recording, observations: Sequence[ViewObservation], frame_indices: np.ndarray
) -> np.ndarray:
    """Return each view's lag (V,) in frames, from `observations` of `frame_indices` (N,).

    A view shows in frame f + lag what the first view with a hand shows in frame f. The lag is 0 where the
    motion does not determine it.
    """
    view_counts = np.sum([observation.is_detected for observation in observations], 0)
    center_frame = frame_indices[
        ((np.abs(frame_indices[:, None] - frame_indices) < WINDOW_FRAME_COUNT // 2) @ view_counts).argmax()
    ]
    start = max(min(center_frame - WINDOW_FRAME_COUNT // 2, recording.frame_count - WINDOW_FRAME_COUNT), 0)
    window = range(start, min(start + WINDOW_FRAME_COUNT, recording.frame_count))
    views = [view for view, observation in enumerate(observations) if observation.is_detected.any()]
    tracks = list(
        map_parallel(lambda view: _track_hand(recording, view, observations[view].detector, window), views)
    )
    lags = np.zeros(len(observations), int)
    lags[views[1:]] = [estimate_lag(tracks[0], track) for track in tracks[1:]]
    return lags


def estimate_lag(first: np.ndarray, other: np.ndarray) -> int:
    """Return the lag at which a rigid transform best maps `first` to `other`.

    Both are joints (N, 21, 3) in mm, each in its own coordinate frame.
    """
    frame_count = len(first)
    lags = np.arange(-(frame_count // 2), frame_count // 2 + 1)
    residuals = np.full(len(lags), np.nan)
    for index, lag in enumerate(lags.tolist()):
        first_joints = first[max(-lag, 0) : frame_count - max(lag, 0)]
        other_joints = other[max(lag, 0) : frame_count - max(-lag, 0)]
        is_shared = np.isfinite(first_joints + other_joints).all((1, 2))
        if is_shared.sum() >= _MIN_SHARED_FRAME_COUNT:
            _, _, frame_residuals = estimate_rigid_transform(
                first_joints[is_shared], other_joints[is_shared], sample_count=6
            )
            residuals[index] = np.sort(frame_residuals)[: is_shared.sum() * 3 // 4].mean()
    if np.isnan(residuals).all() or np.nanmin(residuals) > _MAX_RESIDUAL_RATIO * np.nanmedian(residuals):
        return 0
    best = int(np.nanargmin(residuals))
    if not 0 < best < len(lags) - 1:
        return 0
    # The squared residuals form a parabola around the true lag.
    before, minimum, after = residuals[best - 1 : best + 2] ** 2
    fractional_lag = lags[best] + (before - after) / (2 * (before + after - 2 * minimum) + 1e-9)
    return int(lags[best]) if abs(fractional_lag) >= _MIN_LAG_FRAMES else 0


def _track_hand(recording: Recording, view: int, detector: Detector, window: range) -> np.ndarray:
    """Return the joints (N, 21, 3) that `view` shows in the frames of `window`, in its camera frame."""
    joints = np.full((len(window), JOINT_COUNT, 3), np.nan)
    for start in window[::_BATCH_SIZE]:
        frames = [
            [image] for image in recording.read_raw_depths(start, min(start + _BATCH_SIZE, window.stop), view)
        ]
        track = detector.detect(frames)
        rows = np.flatnonzero(np.isfinite(track.scores))
        clouds = detector.crop([frames[row] for row in rows], track.centers[rows], track.is_masked[rows])
        joints[start - window.start + rows] = predict_single_view(
            detector.network, clouds, detector.normalization
        ).joints
    return joints
