"""Depth images as sets of 2D Gaussians with a depth each, from a quadtree that merges similar depths.

Each view is a virtual pinhole camera at the real camera's center, with its optical axis through the cloud's
center. Its focal length equals its distance from there, so one image unit is one millimeter at the hand.
"""

from typing import NamedTuple

import numpy as np

from labeltool_model.jit import kernel
from labeltool_model.network.orientation import look_along
from labeltool_model.network.projection import HALF_WIDTH
from labeltool_model.point_cloud import FOREIGN, OCCLUDER, PointClouds, get_point

MAX_GAUSSIANS = 320
"""The maximum number of Gaussians per view."""
_GRID_SIZE = 48
_LEVEL_COUNT = 3
_MAX_DEPTH_RANGE_MM = 12.0
"""The range of depths that may be merged into one Gaussian."""


class GaussianImages(NamedTuple):
    """V views of N frames."""

    gaussians: np.ndarray
    """(N, V, MAX_GAUSSIANS, 4) u, v, depth and standard deviation in mm; all zero for padding."""
    axes: np.ndarray
    """(N, V, 3, 3) each camera's axes as rows, in world coordinates."""
    camera_centers: np.ndarray
    """(N, V, 3) world mm."""
    focal_lengths: np.ndarray
    """(N, V) mm."""


def compute_gaussian_images(clouds: PointClouds) -> GaussianImages:
    """Return the Gaussian image of each view of `clouds`."""
    forward = clouds.centers[:, None] - clouds.camera_centers
    axes = look_along(forward, np.array([0.31, 0.9, 0.29]))
    focal_lengths = np.linalg.norm(forward, axis=-1)
    gaussians = _compute_quadtree_leaves(clouds, axes, focal_lengths)
    return GaussianImages(gaussians, axes, clouds.camera_centers, focal_lengths)


@kernel
def _compute_quadtree_leaves(clouds: PointClouds, axes: np.ndarray, focal_lengths: np.ndarray) -> np.ndarray:
    """Return `GaussianImages.gaussians` of `clouds`, for cameras with `axes` and `focal_lengths`."""
    frame_count, view_count = focal_lengths.shape
    gaussians = np.zeros((frame_count, view_count, MAX_GAUSSIANS, 4), np.float32)
    cell_size = 2 * HALF_WIDTH / _GRID_SIZE
    for row in range(frame_count):
        depth = np.full((view_count, _GRID_SIZE, _GRID_SIZE), np.inf)
        for index in range(clouds.counts[row]):
            if clouds.packed[row, index, 3] >= FOREIGN:
                continue
            view = clouds.packed[row, index, 3] % OCCLUDER
            point = get_point(clouds, row, index)
            x = y = z = 0.0
            for k in range(3):
                offset = point[k] - clouds.camera_centers[row, view, k]
                x += axes[row, view, 0, k] * offset
                y += axes[row, view, 1, k] * offset
                z += axes[row, view, 2, k] * offset
            u, v = x / z * focal_lengths[row, view], y / z * focal_lengths[row, view]
            if abs(u) < HALF_WIDTH and abs(v) < HALF_WIDTH:
                i, j = int((v + HALF_WIDTH) / cell_size), int((u + HALF_WIDTH) / cell_size)
                depth[view, i, j] = min(depth[view, i, j], z)
        for view in range(view_count):
            leaf_count = 0
            # Start with the largest squares. Merged cells are cleared, so that finer levels skip them.
            for level in range(_LEVEL_COUNT - 1, -1, -1):
                side = 1 << level
                for i in range(0, _GRID_SIZE, side):
                    for j in range(0, _GRID_SIZE, side):
                        square = depth[view, i : i + side, j : j + side]
                        if square.max() - square.min() < _MAX_DEPTH_RANGE_MM and leaf_count < MAX_GAUSSIANS:
                            leaf = gaussians[row, view, leaf_count]
                            leaf[0] = (j + side / 2) * cell_size - HALF_WIDTH
                            leaf[1] = (i + side / 2) * cell_size - HALF_WIDTH
                            leaf[2] = square.mean()
                            leaf[3] = side * cell_size / 2
                            square[:] = np.inf
                            leaf_count += 1
    return gaussians
