"""Conversion of clicks on a view's color image to pixels of its depth image, which is what a Click stores.

From another viewpoint, a color pixel corresponds to a line of depth pixels. The conversion picks the one at
the joint's distance.
"""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labeltool.store.click_resolution import find_surface_depth
from labeltool.store.recording import Recording
from labeltool.store.triangulation import intersect_rays
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.color_camera import place_in_world, reproject_depth

_MAX_INTERSECTION_DISTANCE_MM = 12.5
"""Rays that pass their intersection at a greater distance are on different fingers."""


class ColorView:
    """The color image of `view` in `frame`. Points are (3,) in world mm, and pixels are (2,)."""

    def __init__(self, recording: Recording, frame: int, view: int) -> None:
        self._recording, self._frame, self._view = recording, frame, view
        self._relative_camera = recording.require_color_camera(view)
        self.depth_camera = recording.cameras_at(frame)[view]
        self.camera = place_in_world(self._relative_camera, self.depth_camera)

    @property
    def has_parallax(self) -> bool:
        """Whether the depth pixel that corresponds to a color pixel depends on the distance."""
        return bool(self._relative_camera.translation.any())

    @cached_property
    def surface(self) -> tuple[NDArray[np.float32], Camera]:
        """The result of `reproject_depth` for this image."""
        depth = self._recording.depth(self._frame, self._view)
        return reproject_depth(depth, self.depth_camera, self._relative_camera)

    def find_joint(self, pixel: ArrayLike, surface_offset: float) -> FloatArray | None:
        """Return the point `surface_offset` mm behind the surface at the color `pixel`, or None."""
        depth, camera = self.surface
        u, v = (np.asarray(pixel) + 0.5) * camera.size / self.camera.size - 0.5
        if (z := find_surface_depth(depth, u, v)) is None:
            return None
        return self.camera.unproject(pixel, z) + surface_offset * self.camera.compute_ray(pixel)

    def triangulate(
        self, pixel: ArrayLike, rays: Iterable[tuple[FloatArray, FloatArray]]
    ) -> FloatArray | None:
        """Return where the ray of the color `pixel` best meets one of `rays`, or None if it meets none.

        Each of `rays` is an origin and a unit direction.
        """
        origin, direction = self.camera.center, self.camera.compute_ray(pixel)
        best_point, best_distance = None, _MAX_INTERSECTION_DISTANCE_MM
        for ray in rays:
            point = intersect_rays(*np.stack([(origin, direction), ray], axis=1))
            if (
                point is not None
                and (distance := math.hypot(*np.cross(point - origin, direction))) < best_distance
            ):
                best_point, best_distance = point, distance
        return best_point

    def to_depth_pixel(self, pixel: ArrayLike, reference: FloatArray | None) -> FloatArray | None:
        """Return the depth pixel of the point at the color `pixel` that is as far away as `reference`.

        Return None if `reference` is needed but missing or behind the camera.
        """
        return self._transfer_pixel(pixel, self.camera, self.depth_camera, reference)

    def to_color_pixel(self, pixel: ArrayLike, reference: FloatArray | None) -> FloatArray | None:
        """Return the color pixel for the depth `pixel`; the inverse of `to_depth_pixel`."""
        return self._transfer_pixel(pixel, self.depth_camera, self.camera, reference)

    def _transfer_pixel(
        self, pixel: ArrayLike, source: Camera, target: Camera, reference: FloatArray | None
    ) -> FloatArray | None:
        z = 1000.0
        if self.has_parallax:
            z = np.nan if reference is None else source.to_camera(reference)[2]
        result = target.project(source.unproject(pixel, z))
        return result if z > 0 and np.isfinite(result).all() else None
