"""Least-squares geometry on rays and point sets."""

import numpy as np
from numpy.typing import ArrayLike

from labeltool_datasets.camera import FloatArray


def triangulate(origins: ArrayLike, directions: ArrayLike, weights: ArrayLike | None = None) -> FloatArray:
    """Return the point (3,) that minimizes the weighted squared distance to N lines.

    `origins` and `directions` are (N, 3) in one coordinate frame, and `weights` is (N,). If the lines are
    parallel, the coordinate along them is that of the mean origin.
    """
    line_origins, unit_directions = np.asarray(origins, float), np.asarray(directions, float)
    unit_directions = unit_directions / np.linalg.norm(unit_directions, axis=-1, keepdims=True)
    projectors = np.eye(3) - unit_directions[:, :, None] * unit_directions[:, None, :]
    if weights is not None:
        projectors *= np.asarray(weights, float)[:, None, None]
    mean_origin = line_origins.mean(axis=0)
    right_hand_side = np.einsum("nij,nj->i", projectors, line_origins - mean_origin)
    return mean_origin + np.linalg.lstsq(projectors.sum(axis=0), right_hand_side, rcond=1e-10)[0]


def fit_rigid_transform(source: ArrayLike, target: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return the rotation (..., 3, 3) and translation (..., 3) with `target ≈ source @ R.T + t` (Kabsch).

    `source` and `target` are (..., N, 3), and their leading axes broadcast. The result is never a reflection.
    """
    source_points, target_points = np.asarray(source, float), np.asarray(target, float)
    source_mean = source_points.mean(axis=-2, keepdims=True)
    target_mean = target_points.mean(axis=-2, keepdims=True)
    covariance = np.swapaxes(target_points - target_mean, -1, -2) @ (source_points - source_mean)
    u, _, vt = np.linalg.svd(covariance)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    rotation = u @ vt
    return rotation, (target_mean - source_mean @ np.swapaxes(rotation, -1, -2))[..., 0, :]
