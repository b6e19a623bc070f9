"""OpenCV's fisheye model, also named equidistant or Kannala-Brandt, on normalized image coordinates.

A ray at the angle t from the optical axis has the image radius t (1 + k1 t^2 + k2 t^4 + k3 t^6 + k4 t^8).
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

type _Array = NDArray[np.float64]
type _Coefficients = tuple[float, ...]

_MAX_ANGLE = np.radians(89.9)
"""Depth is z, so it cannot represent a ray at 90 degrees or more. Such pixels get this angle."""
_MIN_SLOPE = 0.1
_TABLE_SIZE = 2048
_NEWTON_ITERATIONS = 2


def distort(x: _Array, y: _Array, coefficients: _Coefficients) -> tuple[_Array, _Array]:
    """Return the distorted coordinates of the rays x/z = `x` and y/z = `y`, for k1..k4 in `coefficients`."""
    tangent = np.hypot(x, y)
    radius, _ = _evaluate_radius(np.arctan(tangent), coefficients)
    scale = radius / np.where(tangent > 0, tangent, 1)
    return x * scale, y * scale


def undistort(x: _Array, y: _Array, coefficients: _Coefficients) -> tuple[_Array, _Array]:
    """Invert `distort` for the distorted coordinates `x` and `y`."""
    radius = np.hypot(x, y)
    angle = np.interp(radius, *_tabulate_angles(coefficients))
    for _ in range(_NEWTON_ITERATIONS):
        current_radius, slope = _evaluate_radius(angle, coefficients)
        angle = np.clip(angle + (radius - current_radius) / slope, 0, _MAX_ANGLE)
    scale = np.tan(angle) / np.where(radius > 0, radius, 1)
    return x * scale, y * scale


def _evaluate_polynomial(angle: _Array, coefficients: _Coefficients) -> tuple[_Array, _Array]:
    """Return the model's radius at `angle`, in radians, and its derivative."""
    k1, k2, k3, k4 = coefficients
    square = angle * angle
    return (
        angle * (1 + square * (k1 + square * (k2 + square * (k3 + square * k4)))),
        1 + square * (3 * k1 + square * (5 * k2 + square * (7 * k3 + square * 9 * k4))),
    )


def _evaluate_radius(angle: _Array, coefficients: _Coefficients) -> tuple[_Array, _Array]:
    """Return `_evaluate_polynomial`, extended linearly where the polynomial would stop increasing.

    That happens outside the calibrated field of view, and would project points there back into the image.
    """
    valid_angle = np.minimum(angle, _find_max_valid_angle(coefficients))
    radius, slope = _evaluate_polynomial(valid_angle, coefficients)
    return radius + slope * (angle - valid_angle), slope


@lru_cache(64)
def _find_max_valid_angle(coefficients: _Coefficients) -> float:
    """Return the angle in radians up to which the polynomial's derivative exceeds _MIN_SLOPE."""
    angles = np.linspace(0, _MAX_ANGLE, _TABLE_SIZE)
    is_valid = np.logical_and.accumulate(_evaluate_polynomial(angles, coefficients)[1] > _MIN_SLOPE)
    return float(angles[is_valid][-1])


@lru_cache(64)
def _tabulate_angles(coefficients: _Coefficients) -> tuple[_Array, _Array]:
    """Return increasing radii and their angles in radians, each (_TABLE_SIZE,)."""
    angles = np.linspace(0, _MAX_ANGLE, _TABLE_SIZE)
    return _evaluate_radius(angles, coefficients)[0], angles
