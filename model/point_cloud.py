"""The point cloud around a hand, which is the only depth input of the network and the fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool_model.jit import kernel

CLOUD_RADIUS_MM = 155.0
"""The maximum distance of a point from the center of its cloud."""
POINT_SPACING_MM = 4.0
"""The approximate spacing of the points that pixels are averaged into."""
MAX_POINTS = 2048
"""The maximum number of points in a cloud."""
PACKED_UNIT = 0.02
"""Millimeters per integer step of packed coordinates."""
MAX_PACKED_OFFSET_MM = 650.0
OCCLUDER = 8
"""Added to a point's view index to mark it as not belonging to the hand or its forearm."""
FOREIGN = 16
"""Added to mark a point as another hand's. It only occludes, and is hidden from the network."""


class PointClouds(NamedTuple):
    """The point clouds of N frames. Points are shuffled, so any prefix of a cloud is a uniform sample."""

    packed: np.ndarray
    """(N, MAX_POINTS, 4) int16: the offset from the center along the world axes, in PACKED_UNIT, and the
    view index, plus OCCLUDER for an occluder and FOREIGN for a point of another hand.
    """
    counts: np.ndarray
    """(N,) int32 number of valid points."""
    centers: np.ndarray
    """(N, 3) world mm."""
    camera_centers: np.ndarray
    """(N, V, 3) world mm."""

    @classmethod
    def empty(cls, frame_count: int, view_count: int) -> "PointClouds":
        return cls(
            np.zeros((frame_count, MAX_POINTS, 4), np.int16),
            np.zeros(frame_count, np.int32),
            np.zeros((frame_count, 3)),
            np.zeros((frame_count, view_count, 3)),
        )

    def take(self, rows: np.ndarray | slice | Sequence[int]) -> "PointClouds":
        """Return a copy of the clouds in `rows`."""
        return PointClouds(*(np.array(field[rows]) for field in self))

    def put(
        self,
        row: int,
        center: np.ndarray,
        points_by_view: Sequence[np.ndarray],
        rng: np.random.Generator,
        is_occluder: np.ndarray | bool = False,
        is_foreign: np.ndarray | bool = False,
    ) -> None:
        """Store a random sample of `points_by_view`, (n, 3) world mm for each view, in `row`.

        The points must lie within MAX_PACKED_OFFSET_MM of `center` (3,). `is_occluder` and `is_foreign` have
        one value for each point of the concatenated views.
        """
        points = np.concatenate(points_by_view)
        selected = rng.permutation(len(points))[:MAX_POINTS]
        self.counts[row] = len(selected)
        self.centers[row] = center
        self.packed[row, : len(selected), :3] = np.rint((points[selected] - center) / PACKED_UNIT)
        view_indices = np.repeat(range(len(points_by_view)), [len(part) for part in points_by_view])
        self.packed[row, : len(selected), 3] = (view_indices + OCCLUDER * is_occluder + FOREIGN * is_foreign)[
            selected
        ]

    def mark_occluders(self, is_occluder: np.ndarray) -> "PointClouds":
        """Return a copy in which exactly the points `is_occluder` (N, MAX_POINTS) are marked as occluders."""
        packed = self.packed.copy()
        packed[..., 3] = (packed[..., 3] & ~OCCLUDER) + OCCLUDER * is_occluder
        return self._replace(packed=packed)

    def get_points(self, row: int) -> np.ndarray:
        """Return the points (n, 3) of cloud `row` in world mm, without the foreign ones."""
        packed = self.packed[row, : self.counts[row]]
        return packed[packed[:, 3] < FOREIGN, :3] * PACKED_UNIT + self.centers[row]


@kernel
def get_point(clouds: PointClouds, row: int, index: int) -> tuple[float, float, float]:
    """Return point `index` of cloud `row` in world mm. Kernels cannot call `PointClouds.get_points`."""
    return (
        clouds.packed[row, index, 0] * PACKED_UNIT + clouds.centers[row, 0],
        clouds.packed[row, index, 1] * PACKED_UNIT + clouds.centers[row, 1],
        clouds.packed[row, index, 2] * PACKED_UNIT + clouds.centers[row, 2],
    )


@kernel
def unproject_window(
    depth: np.ndarray,
    depth_scale: float,
    max_depth: np.ndarray,
    rays: np.ndarray,
    window: tuple[int, int, int, int],
    block_size: int,
) -> np.ndarray:
    """Return points (n, 3) in camera mm, one per block of pixels in `window` (top, bottom, left, right).

    `depth` (H, W) times `depth_scale` is in mm, and `rays` (H, W, 2) holds x/z and y/z. Pixels at or beyond
    `max_depth` (H, W), in mm, are background. A block that spans a depth edge averages only one side of it.
    """
    top, bottom, left, right = window
    points = np.empty((((bottom - top) // block_size + 1) * ((right - left) // block_size + 1), 3))
    point_count = 0
    for row in range(top, bottom - block_size + 1, block_size):
        for column in range(left, right - block_size + 1, block_size):
            center_depth = depth[row + block_size // 2, column + block_size // 2] * depth_scale
            if not 0 < center_depth < max_depth[row + block_size // 2, column + block_size // 2]:
                continue
            x = y = z = pixel_count = 0.0
            for i in range(row, row + block_size):
                for j in range(column, column + block_size):
                    pixel_depth = depth[i, j] * depth_scale
                    if abs(pixel_depth - center_depth) < 10:
                        x += rays[i, j, 0] * pixel_depth
                        y += rays[i, j, 1] * pixel_depth
                        z += pixel_depth
                        pixel_count += 1
            points[point_count, 0] = x / pixel_count
            points[point_count, 1] = y / pixel_count
            points[point_count, 2] = z / pixel_count
            point_count += 1
    return points[:point_count]
