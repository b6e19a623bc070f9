"""Operations on single 3D vectors, without the per-call overhead of `np.cross` and `np.linalg.norm`."""

import numpy as np


def normalize(vector: np.ndarray) -> np.ndarray:
    """Return `vector` (3,) scaled to unit length."""
    return np.asarray(vector / np.sqrt(vector @ vector))


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cross product (3,) of two vectors (3,)."""
    (a, b, c), (x, y, z) = first.tolist(), second.tolist()
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])


def sample_direction(rng: np.random.Generator) -> np.ndarray:
    """Return a uniformly distributed unit vector (3,)."""
    return normalize(rng.standard_normal(3))


def sample_axes(rng: np.random.Generator, third_axis: np.ndarray | None = None) -> np.ndarray:
    """Return a random rotation matrix (3, 3), whose last row is the unit vector `third_axis` if given."""
    third_axis = sample_direction(rng) if third_axis is None else third_axis
    first_axis = normalize(cross(rng.standard_normal(3), third_axis))
    return np.array([first_axis, cross(third_axis, first_axis), third_axis])
