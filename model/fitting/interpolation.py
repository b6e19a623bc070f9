"""Estimates from time alone: interpolation between labels, and smoothing of trajectories."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import median_filter

_LONG_LAG_GAIN = 40.0
_SPEED_SHARE = 0.004
"""The variance of the acceleration that a squared speed adds, which keeps cuts sharp."""
_STEADY_ERROR_MM = 3.0
"""Errors up to this size are those of a fit that is already steady over time."""
_JITTER_SHARE = 0.35
"""The share of a joint's remaining expected error that is independent between frames."""
_ARTICULATION_GAIN = 1.5
"""Articulation is smoothed as if its errors were this much larger, because they persist for some frames."""


class Keyframes(NamedTuple):
    """K labeled frames."""

    frame_indices: np.ndarray
    """(K,) ascending."""
    keypoints: np.ndarray
    """(K, J, 3) world mm; NaN where a keypoint has no position."""

    def interpolate(self, frame_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the linear interpolation (N, J, 3) at `frame_indices` (N,), and its variance (N,).

        The variance is that of a random walk with unit steps that is tied to the two enclosing keyframes.
        Beyond the first and the last keyframe their keypoints are repeated.
        """
        after = np.searchsorted(self.frame_indices, frame_indices)
        rows = np.clip([after - 1, after], 0, len(self.frame_indices) - 1)
        elapsed, remaining = np.abs(frame_indices - self.frame_indices[rows])
        span = np.maximum(elapsed + remaining, 1)
        fraction = (elapsed / span)[:, None, None]
        keypoints = (
            np.where(fraction < 1, self.keypoints[rows[0]] * (1 - fraction), 0)
            + self.keypoints[rows[1]] * fraction
        )
        return keypoints, np.where(rows[0] == rows[1], elapsed, elapsed * remaining / span)

    def cross_validate(self) -> float:
        """Return the mean leave-one-out error in mm, per root of the variance from `interpolate`."""
        ratios = []
        for row in range(len(self.frame_indices)):
            others = Keyframes(*(np.delete(field, row, 0) for field in self))
            keypoints, variance = others.interpolate(self.frame_indices[[row]])
            distances = np.linalg.norm(keypoints[0] - self.keypoints[row], axis=-1)
            if np.isfinite(distances).any():
                ratios.append(np.nanmean(distances) / np.sqrt(variance[0]))
        return float(np.mean(ratios)) if ratios else np.inf


def smooth_trajectories(joints: np.ndarray, errors: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
    """Return `joints` (N, J, 3), in mm, with their accelerations penalized against their `errors` (N, J).

    The penalty is as strong as the surrounding motion is smooth, so it vanishes at cuts and in unordered
    recordings. Only consecutive `frame_indices` (N,) are coupled.
    """
    if len(joints) < 3:
        return joints
    known = np.nan_to_num(joints)
    jitter = (_JITTER_SHARE * (np.nan_to_num(errors) - _STEADY_ERROR_MM)).clip(0.05) ** 2
    # Second differences hold 6 times the jitter. Those over 3 frames hold up to 81 times the acceleration.
    short, long = (_compute_squared_differences(known, lag) for lag in (1, 3))
    speeds = np.square(known[2:] - known[:-2]).sum(-1)
    variance = np.maximum(
        short - 6 * median_filter(jitter[1:-1], (9, 1), mode="mirror"), long / _LONG_LAG_GAIN
    )
    stiffness = (frame_indices[2:] - frame_indices[:-2] == 2)[:, None] / (
        variance + _SPEED_SHARE * speeds + 0.1
    )
    weights = 1 / jitter
    # The upper bands of weights + D'SD, where D takes second differences. Joints are concatenated.
    bands = np.zeros((3, *weights.shape))
    bands[2] = weights
    for band, offset, coefficient in ((2, 0, 1), (2, 1, 4), (2, 2, 1), (1, 1, -2), (1, 2, -2), (0, 2, 1)):
        bands[band, offset : len(joints) - 2 + offset] += coefficient * stiffness
    right_side = (known * weights[..., None]).transpose(1, 0, 2).reshape(-1, 3)
    smoothed = solveh_banded(bands.transpose(0, 2, 1).reshape(3, -1), right_side)
    return np.asarray(joints + smoothed.reshape(-1, len(joints), 3).transpose(1, 0, 2) - known)


def smooth_articulation(joints: np.ndarray, errors: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
    """Return `smooth_trajectories` of `joints` (N, J, 3) relative to their mean, which is not smoothed.

    A hand that moves too fast for its trajectory to be smoothed often changes its pose slowly.
    """
    centers = np.nansum(joints, 1, keepdims=True) / np.isfinite(joints).sum(1, keepdims=True).clip(1)
    return np.asarray(
        centers + smooth_trajectories(joints - centers, _ARTICULATION_GAIN * errors, frame_indices)
    )


def _compute_squared_differences(joints: np.ndarray, lag: int) -> np.ndarray:
    """Return (N - 2, J) the running median squared second difference of `joints` (N, J, 3) at `lag`."""
    padded = np.pad(joints, ((lag - 1, lag - 1), (0, 0), (0, 0)), "reflect", reflect_type="odd")
    differences = padded[: -2 * lag] - 2 * padded[lag:-lag] + padded[2 * lag :]
    return np.asarray(median_filter(np.square(differences).sum(-1), (9, 1), mode="mirror"))
