"""A procedural sampler of joint angles, and the Gaussian prior that is estimated from it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from labeltool_model.hand.anatomy import ANGLE_COUNT, MAX_ANGLES, MIN_ANGLES, POSE_ANGLES, POSE_DIM
from labeltool_model.hand.collision import compute_max_penetration
from labeltool_model.hand.kinematics import compute_spheres
from labeltool_model.hand.shape import Shape

_MAX_PENETRATION_MM = 6.0
"""The penetration depth that a sampled pose may have, to allow for soft tissue."""


class AnglePrior(NamedTuple):
    """A Gaussian over the joint angles, in radians."""

    mean: np.ndarray
    precision: np.ndarray


def _propose_angles(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return angles (`count`, ANGLE_COUNT) in radians, without a collision check.

    They are a mixture of open hands, grasps, signs and independently flexed fingers.
    """

    def uniform(low: float, high: float, width: int = 1) -> np.ndarray:
        return rng.uniform(low, high, (count, width))

    def normal(std: float, width: int = 4) -> np.ndarray:
        return rng.normal(0, std, (count, width))

    category = rng.choice(4, (count, 1), p=[0.2, 0.27, 0.33, 0.2])
    is_extended = uniform(0, 1, 4) < [0.65, 0.45, 0.35, 0.4]

    def sample_flexion() -> np.ndarray:
        open_hand = uniform(-0.05, 0.25) + normal(0.07)
        grasp = uniform(0, 1) + uniform(-0.1, 0.2) * np.linspace(-1, 1, 4) + normal(0.07)
        sign = np.where(is_extended, open_hand, uniform(0.5, 1) + normal(0.08))
        return np.choose(category, [open_hand, grasp, sign, uniform(-0.05, 1, 4)])

    # The MCP and PIP joints often flex together, but not in a claw or with straight, folded fingers.
    mcp_flexion = sample_flexion()
    pip_flexion = np.where(uniform(0, 1) < 0.45, mcp_flexion + normal(0.1), sample_flexion())
    mcp, pip = 92 * mcp_flexion - 6, 105 * pip_flexion
    mcp += 0.15 * (mcp.mean(1, keepdims=True) - mcp)
    dip = pip * uniform(0.3, 0.8) + normal(8)
    abduction = uniform(-0.25, 1) * [15, 3, -8, -20] + normal(4) + normal(4, 1)
    abduction *= 1 - 0.7 * mcp_flexion.clip(0, 1)
    fingers = np.stack([mcp, abduction, pip, dip], -1).reshape(count, 16)

    opposition = np.where(category == 0, uniform(0, 0.6), uniform(0, 1))
    thumb = np.hstack(
        [
            65 * opposition - 25 + normal(8, 1),
            uniform(-28, 32),
            normal(12, 1) - 15 * (opposition - 0.4),
            55 * opposition * uniform(0, 1) + normal(9, 1),
            normal(7, 1),
            (25 + 60 * opposition) * uniform(-0.2, 1) + normal(8, 1),
        ]
    )
    wrist = np.hstack([normal(27, 1), normal(16, 1)])
    return np.radians(np.hstack([thumb, fingers, wrist])).clip(MIN_ANGLES, MAX_ANGLES)


def sample_angles(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return angles (`count`, ANGLE_COUNT) in radians, rejecting poses in which fingers intersect."""
    accepted = np.empty((0, ANGLE_COUNT))
    while len(accepted) < count:
        poses = np.zeros((2 * count + 8, POSE_DIM))
        poses[:, POSE_ANGLES] = _propose_angles(rng, len(poses))
        depths = np.array([compute_max_penetration(spheres) for spheres in compute_spheres(poses, Shape())])
        accepted = np.vstack([accepted, poses[depths < _MAX_PENETRATION_MM, POSE_ANGLES]])
    return accepted[:count]


def estimate_angle_prior(observed_angles: np.ndarray | None = None) -> AnglePrior:
    """Return the Gaussian of a weighted mixture of generic angles and `observed_angles` (N, ANGLE_COUNT)."""
    generic = _get_generic_angles()
    observed = np.empty((0, ANGLE_COUNT)) if observed_angles is None else observed_angles
    angles = np.vstack([generic, observed])
    observed_weight = min(len(observed) / (len(observed) + 30), 0.9)
    weights = np.r_[
        np.full(len(generic), (1 - observed_weight) / len(generic)),
        np.full(len(observed), observed_weight / max(len(observed), 1)),
    ]
    covariance = np.cov(angles.T, aweights=weights) + np.radians(3) ** 2 * np.eye(ANGLE_COUNT)
    return AnglePrior(weights @ angles, np.linalg.inv(covariance))


@cache
def _get_generic_angles() -> np.ndarray:
    return _propose_angles(np.random.default_rng(0), 2000)
