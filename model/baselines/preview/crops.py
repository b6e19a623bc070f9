"""PreView's input: a cube around the hand's center of mass, cropped from one camera's depth image."""

from typing import NamedTuple

import numpy as np

from labeltool_datasets.camera import Camera

CROP_SIZE = 64
"""The side length of a crop in pixels."""
CROP_RADIUS_MM = 125.0
"""Half the side length of the cube."""
BACKGROUND_VALUE = 127
"""The value of a pixel that has no depth inside the cube."""
_HAND_RADIUS_MM = 100.0
"""The center of mass is computed from the points within this distance of the hand's approximate position."""
_MIN_POINT_COUNT = 20
_PIXEL_CENTERS = (np.arange(CROP_SIZE) + 0.5) * 2 / CROP_SIZE - 1


class Crops(NamedTuple):
    """Crops, each in its camera's coordinate frame. Crops of a left hand are mirrored in x."""

    images: np.ndarray
    """(..., CROP_SIZE, CROP_SIZE) int8, from -BACKGROUND_VALUE at the cube's front to BACKGROUND_VALUE at its
    back.
    """
    centers: np.ndarray
    """(..., 3) the center of mass in camera mm; NaN where the hand is not visible."""

    @classmethod
    def empty(cls, *shape: int) -> "Crops":
        return cls(
            np.full((*shape, CROP_SIZE, CROP_SIZE), BACKGROUND_VALUE, np.int8),
            np.full((*shape, 3), np.nan, np.float32),
        )

    def take(self, rows: np.ndarray | slice | tuple[np.ndarray | slice, int]) -> "Crops":
        return Crops(self.images[rows], self.centers[rows])

    @property
    def is_visible(self) -> np.ndarray:
        """(...) whether the hand is visible to the camera."""
        return np.isfinite(self.centers[..., 0])


def crop_depth(
    depth: np.ndarray, depth_scale: float, camera: Camera, location_hint: np.ndarray | None, mirror: float
) -> Crops:
    """Return the crop of `depth` (H, W), which times `depth_scale` is in mm.

    `location_hint` (3,) is the hand's approximate position in camera mm. If it is None, the nearest object is
    used, as in the paper. The extrinsics of `camera` have no effect. `mirror` is -1 for a left hand, else 1.
    """
    if location_hint is None:
        location_hint = _find_nearest_object(depth, depth_scale, camera)
    if not location_hint[2] > CROP_RADIUS_MM:
        return Crops.empty()
    points = _sample_points(depth, depth_scale, camera, location_hint).reshape(-1, 3)
    points = points[np.square(points - location_hint).sum(1) < _HAND_RADIUS_MM**2]
    if len(points) < _MIN_POINT_COUNT:
        return Crops.empty()
    center = points.mean(0)
    if center[2] <= CROP_RADIUS_MM:
        return Crops.empty()
    normalized = (_sample_points(depth, depth_scale, camera, center)[..., 2] - center[2]) / CROP_RADIUS_MM
    image = np.where(np.abs(normalized) < 1, np.rint(normalized * BACKGROUND_VALUE), BACKGROUND_VALUE)
    return Crops(image.astype(np.int8)[:, :: int(mirror)], center * [mirror, 1, 1])


def _sample_points(depth: np.ndarray, depth_scale: float, camera: Camera, center: np.ndarray) -> np.ndarray:
    """Return the points (CROP_SIZE, CROP_SIZE, 3) of the crop at `center` in camera mm; zero if invalid."""
    u, v = camera.project(camera.to_world(center)).clip(-1e5, 1e5)
    columns = np.rint(u + _PIXEL_CENTERS * camera.fx * CROP_RADIUS_MM / center[2]).astype(int)
    rows = np.rint(v + _PIXEL_CENTERS * camera.fy * CROP_RADIUS_MM / center[2]).astype(int)[:, None]
    pixels = rows.clip(0, camera.height - 1), columns.clip(0, camera.width - 1)
    is_in_image = (pixels[0] == rows) & (pixels[1] == columns)
    z = (depth[pixels] * is_in_image * depth_scale)[..., None]
    return np.concatenate([camera.pixel_rays[pixels] * z, z], -1)


def _find_nearest_object(depth: np.ndarray, depth_scale: float, camera: Camera) -> np.ndarray:
    """Return the median (3,) of the nearest points in camera mm; NaN if `depth` has too few valid pixels."""
    z, rays = depth[::4, ::4] * depth_scale, camera.pixel_rays[::4, ::4]
    valid_depths = z[z > 0]
    if len(valid_depths) <= _MIN_POINT_COUNT:
        return np.full(3, np.nan)
    # Skip the nearest pixels, which may be outliers.
    min_depth = np.partition(valid_depths, _MIN_POINT_COUNT)[_MIN_POINT_COUNT]
    is_near = (z > 0) & (z < min_depth + _HAND_RADIUS_MM)
    return np.asarray(np.median(np.c_[rays[is_near] * z[is_near, None], z[is_near]], 0))
