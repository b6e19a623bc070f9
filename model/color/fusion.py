"""Combining keypoints that were estimated from depth with those that the color images show."""

from typing import NamedTuple

import numpy as np

from labeltool_model.hand.anatomy import DIGITS, JOINT_COUNT, THUMB
from labeltool_model.hand.keypoint_markers import Markers

_MEAN_NORM = 1.6
"""The mean length of a 3D Gaussian vector whose axes have a standard deviation of 1."""
_HALF_GAIN_STD_MM = 25.0
"""The standard deviation at which a direction counts as half constrained by the landmarks."""
_SYSTEMATIC_STD_MM = 4.0
"""The error per axis that all views share, such as that of the landmarks' keypoint definition."""
_CROSSOVER_EXPONENT = 6
"""Steep, because the landmarks' errors are systematic and would spoil a fit to clean depth."""
_OFFSET_PRIOR_COUNT = 2.0
"""The default keypoint definition of the landmarks counts as this many labels."""


def _make_landmark_markers() -> Markers:
    local_positions = np.zeros((JOINT_COUNT, 3))
    local_positions[[0, THUMB + 3], 1] = 6, -3
    for finger in DIGITS[1:]:
        local_positions[finger : finger + 4, 1] = -4, 5, 3, -3
    return Markers(np.arange(JOINT_COUNT), local_positions)


LANDMARK_MARKERS = _make_landmark_markers()
"""The landmarks' default keypoint definition: some mm along each bone from the hand model's joints."""


class ColorCalibration(NamedTuple):
    """How a recording's landmarks enter its final poses."""

    crossover_error: float = 22.0
    """The expected error in mm of a keypoint from depth at which the landmarks get half the weight.

    The default suits clean depth, where the landmarks help only if the fit has failed.
    """
    local_offsets: np.ndarray = np.zeros(3)
    """(J, 3), or (N, J, 3) for each frame: mm from the landmarks to the labels, in each bone's frame."""


class ColorKeypoints(NamedTuple):
    """A project's J keypoints in N frames, according to the color images."""

    positions: np.ndarray
    """(N, J, 3) world mm; meaningful only in the directions that `information` constrains."""
    information: np.ndarray
    """(N, J, 3, 3) inverse covariances in 1/mm²."""
    axes: np.ndarray
    """(N, J, 3, 3) the world axes of each keypoint's bone, as columns."""

    def fuse(
        self, joints: np.ndarray, errors: np.ndarray, calibration: ColorCalibration
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move `joints` (N, J, 3) toward the landmarks as far as their expected `errors` (N, J) warrant.

        Return the new joints and errors, in mm.
        """
        weights = np.nan_to_num(1 / (1 + (calibration.crossover_error / errors) ** _CROSSOVER_EXPONENT))
        positions = self.positions + (self.axes @ calibration.local_offsets[..., None])[..., 0]
        steps = (self._compute_gains() @ np.nan_to_num(positions - joints)[..., None])[..., 0]
        eigenvalues = np.linalg.eigvalsh(self.information).clip(1e-9)
        gains = weights[..., None] * eigenvalues / (eigenvalues + _HALF_GAIN_STD_MM**-2)
        color_variance = _MEAN_NORM**2 * (1 / eigenvalues + _SYSTEMATIC_STD_MM**2)
        variance = errors[..., None] ** 2
        variance = variance + gains * (color_variance - variance).clip(max=0)
        return joints + weights[..., None] * steps, np.sqrt(variance.mean(-1))

    def estimate_local_offsets(
        self, residuals: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `ColorCalibration.local_offsets` (J, 3) that best explain the labels of the N frames.

        `residuals` (N, J, 3) are labels minus `positions` in world mm, with `weights` (N, J). The second
        result (N, J, 3) has each frame's label left out.
        """
        to_local = self.axes.swapaxes(-1, -2) @ self._compute_gains() * weights[..., None, None]
        matrices, vectors = to_local @ self.axes, to_local @ residuals[..., None]
        total = matrices.sum(0) + _OFFSET_PRIOR_COUNT * np.eye(3)
        return (
            np.linalg.solve(total, vectors.sum(0))[..., 0],
            np.linalg.solve(total - matrices, vectors.sum(0) - vectors)[..., 0],
        )

    def _compute_gains(self) -> np.ndarray:
        """Return (N, J, 3, 3) approximate projections onto the directions that the landmarks constrain."""
        return np.linalg.solve(self.information + np.eye(3) / _HALF_GAIN_STD_MM**2, self.information)
