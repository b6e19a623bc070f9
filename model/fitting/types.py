"""The inputs and results of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeltool_model.hand.anatomy import JOINT_COUNT, POSE_DIM
from labeltool_model.hand.keypoint_markers import Markers
from labeltool_model.hand.pose_prior import AnglePrior, estimate_angle_prior
from labeltool_model.hand.shape import HandGeometry, Shape

POINT_WEIGHT = 0.6
"""The weight of one depth point. It is below 1 because adjacent points have correlated errors."""
NOMINAL_NOISE_MM = 1.5
"""The largest `Subject.noise` that is treated as uncorrelated sensor noise."""


class HandArrays(NamedTuple):
    """A `Subject` as arrays that kernels accept."""

    geometry: HandGeometry
    prior: AnglePrior
    noise: float
    point_weight: float
    """The weight of one depth point, as an inverse variance in 1/mm²."""


@dataclass(frozen=True, eq=False)
class Subject:
    """The estimated parameters of the hand in one recording."""

    shape: Shape = field(default_factory=Shape)
    prior: AnglePrior = field(default_factory=estimate_angle_prior)
    noise: float = 2.5
    """The standard deviation in mm of the depth points' distance from a well-fitted surface."""
    bias: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """(3,) the true hand position minus the position in the depth data, in world mm. It is the part of the
    labels' offset that the cameras cause.
    """
    depth_share: float = 1.0
    """A factor (0-1) on the depth's weight, which is lower where color images complement poor depth."""

    @property
    def arrays(self) -> HandArrays:
        prior = AnglePrior(*(np.array(part, float) for part in self.prior))
        return HandArrays(
            self.shape.geometry, prior, float(self.noise), POINT_WEIGHT * self.depth_weight / self.noise**2
        )

    @property
    def bias_std(self) -> float:
        """The prior standard deviation of `bias`, per axis in mm."""
        return 0.4 * self.noise**2

    @property
    def depth_weight(self) -> float:
        """The effective fraction (0-1) of independent depth measurements, relative to a low-noise rig.

        Larger errors, such as merged fingers or miscalibrated views, are correlated across points and
        frames, so they do not average out.
        """
        return self.depth_share * min(NOMINAL_NOISE_MM / self.noise, 1.0) ** 2


class Targets(NamedTuple):
    """Observed positions of T markers in N frames, from predictions, labels or adjacent frames."""

    markers: Markers
    positions: np.ndarray
    """(N, T, 3) world mm."""
    information: np.ndarray
    """(N, T, 3, 3) inverse covariances. Zero means no target, and rank two means a ray."""

    @classmethod
    def from_positions(cls, markers: Markers, positions: np.ndarray, std: np.ndarray | float) -> "Targets":
        """Return targets at `positions` (N, T, 3) with `std` (N, T) mm per axis. NaN means no target."""
        weight = np.where(markers.is_usable(positions), 1 / np.square(std), 0)
        return cls(markers, np.nan_to_num(positions), np.nan_to_num(weight)[..., None, None] * np.eye(3))

    @classmethod
    def concatenate(cls, *parts: "Targets") -> "Targets":
        """Concatenate `parts` for the same frames along the marker axis, with NaN markers set to zero."""
        bones = np.concatenate([part.markers.bones for part in parts])
        local_positions = np.concatenate([part.markers.local_positions for part in parts])
        positions = np.concatenate([part.positions for part in parts], 1)
        information = np.concatenate([part.information for part in parts], 1)
        return cls(Markers(bones, np.nan_to_num(local_positions)), positions, information)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Targets":
        return Targets(self.markers, self.positions[rows], self.information[rows])

    def scale_information(self, weight: np.ndarray | float) -> "Targets":
        """Return the targets with their information multiplied by `weight`, which broadcasts to (N, T)."""
        return self._replace(information=self.information * np.asarray(weight)[..., None, None])


class FitResults(NamedTuple):
    """The fitted poses of N frames."""

    pose_parameters: np.ndarray
    """(N, POSE_DIM)."""
    energy: np.ndarray
    """(N,) the sum of all terms; comparable only within one frame and one set of targets."""
    depth_statistics: np.ndarray
    """(N, 4) the depth loss per point (0-1), the median distance of points from the surface in mm, the
    free-space energy, and the fraction of points that lie on the hand, excluding the forearm.
    """
    variance: np.ndarray
    """(N, 21) the expected squared error of each model joint in mm², from the energy's Hessian."""

    @classmethod
    def from_initial_poses(cls, poses: np.ndarray) -> "FitResults":
        frame_count = len(poses)
        return cls(
            np.array(poses, float).reshape(frame_count, POSE_DIM),
            np.full(frame_count, np.inf),
            np.zeros((frame_count, 4)),
            np.zeros((frame_count, JOINT_COUNT)),
        )

    def take(self, rows: np.ndarray | slice | Sequence[int]) -> "FitResults":
        return FitResults(*(np.array(part[rows]) for part in self))


DEPTH_ENERGY, SURFACE_DISTANCE, FREE_SPACE, INLIER_FRACTION = range(4)
"""The columns of `FitResults.depth_statistics`."""
