"""From a frame's depth images to point clouds, with or without the static background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labeltool_datasets.camera import Camera
from labeltool_model.point_cloud import (
    CLOUD_RADIUS_MM,
    MAX_PACKED_OFFSET_MM,
    POINT_SPACING_MM,
    PointClouds,
    unproject_window,
)

Frame = Sequence[np.ndarray]
"""One (H, W) image of raw depth values per view."""

MAX_DEPTH_MM = 3000.0
"""No depth camera resolves fingers beyond this."""
_SHADOW_RADIUS_MM = 115.0
"""A point can hide a hand of mean size if its ray passes this near to the hand's center."""


@dataclass(frozen=True, eq=False)
class View:
    camera: Camera
    depth_scale: float
    """Millimeters per raw depth unit."""
    background: np.ndarray
    """(H, W) float32: readings at or beyond this many mm are masked."""

    @classmethod
    def without_mask(cls, camera: Camera, depth_scale: float) -> "View":
        return cls(camera, depth_scale, np.full((camera.height, camera.width), MAX_DEPTH_MM, np.float32))

    @cached_property
    def unmasked(self) -> "View":
        return View.without_mask(self.camera, self.depth_scale)

    def crop_points(
        self, depth: np.ndarray, center: np.ndarray, hand_scale: float = 1.0, with_occluders: bool = False
    ) -> np.ndarray:
        """Return the points (n, 3) within `hand_scale` times CLOUD_RADIUS_MM of `center` (3,), in world mm.

        `with_occluders` adds the points between the camera and a hand at `center`.
        """
        camera, radius = self.camera, CLOUD_RADIUS_MM * hand_scale
        local = camera.to_camera(center)
        if not camera.posed or local[2] < 50:
            return np.empty((0, 3))
        u, v = camera.project(center).clip(-1e5, 1e5)
        margin = 1.1 * camera.fx * radius * np.linalg.norm(local) / local[2] / max(local[2] - radius / 2, 40)
        top, bottom = (min(max(int(edge), 0), camera.height) for edge in (v - margin, v + margin))
        left, right = (min(max(int(edge), 0), camera.width) for edge in (u - margin, u + margin))
        block = max(round(POINT_SPACING_MM * hand_scale * camera.compute_pixels_per_mm(local)), 1)
        window = top, bottom, left, right
        points = unproject_window(depth, self.depth_scale, self.background, camera.pixel_rays, window, block)
        offsets = points - local
        squared_distances = np.einsum("ni,ni->n", offsets, offsets)
        is_kept = squared_distances < radius**2
        if with_occluders:
            shadow_distances = np.linalg.norm(points * (local[2] / points[:, 2:]) - local, axis=1)
            is_in_front = (offsets[:, 2] < 0) & (squared_distances < MAX_PACKED_OFFSET_MM**2)
            is_kept |= is_in_front & (shadow_distances < _SHADOW_RADIUS_MM * hand_scale)
        return camera.to_world(points[is_kept])

    def sample_points(self, depth: np.ndarray) -> np.ndarray:
        """Return a sparse sample (n, 3) of the whole unmasked area, in world mm."""
        camera = self.camera
        if not camera.posed:
            return np.empty((0, 3))
        window, block = (0, camera.height, 0, camera.width), max(round(camera.fx / 90), 1)
        return camera.to_world(
            unproject_window(depth, self.depth_scale, self.background, camera.pixel_rays, window, block)
        )


def sample_points(views: Sequence[View], frame: Frame) -> np.ndarray:
    """Return a sparse sample (n, 3) of the unmasked area of all `views`, in world mm."""
    return np.concatenate([view.sample_points(depth) for view, depth in zip(views, frame, strict=True)])


def crop_clouds(
    views: Sequence[View],
    frames: Sequence[Frame],
    centers: np.ndarray,
    hand_scale: float = 1.0,
    is_masked: np.ndarray | bool = True,
) -> PointClouds:
    """Return each frame's cloud around `centers` (N, 3), in world mm.

    Where `is_masked` (N,) is false, the cloud includes the static background.
    """
    clouds, is_masked = PointClouds.empty(len(frames), len(views)), np.broadcast_to(is_masked, len(frames))
    clouds.camera_centers[:] = [view.camera.center for view in views]
    for row, (frame, center) in enumerate(zip(frames, centers, strict=True)):
        points = [
            (view if is_masked[row] else view.unmasked).crop_points(depth, center, hand_scale)
            for view, depth in zip(views, frame, strict=True)
        ]
        clouds.put(row, center, points, np.random.default_rng(0))
    return clouds
