"""Triangulation of clicks. A clicked pixel is valid under any calibration; its 3D position is not."""

from collections.abc import Sequence

import numpy as np

from labeltool.store.label import Click
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.geometry import triangulate

OCCLUDED_WEIGHT = 1 / 9
"""Clicks on occluded joints have about three times the error, and weights are inverse variances."""
MIN_RAY_ANGLE = np.radians(10)
"""At smaller angles a click error grows over sixfold along the ray, so the depth image is more accurate."""


def triangulate_clicks(clicks: Sequence[Click], cameras: Sequence[Camera]) -> FloatArray | None:
    """Return the rays' intersection, (3,) world mm, unless near parallel or meeting behind a camera."""
    calibrated = {camera.name: camera for camera in cameras if camera.posed}
    clicks = [click for click in clicks if click.camera in calibrated]
    if len(clicks) < 2:
        return None
    origins = np.array([calibrated[click.camera].center for click in clicks])
    rays = np.array([calibrated[click.camera].compute_ray((click.u, click.v)) for click in clicks])
    return intersect_rays(origins, rays, [click.occluded for click in clicks])


def intersect_rays(
    origins: FloatArray, rays: FloatArray, is_occluded: Sequence[bool] | None = None
) -> FloatArray | None:
    """Return `triangulate_clicks` for `origins` (N, 3) in world mm and unit directions `rays` (N, 3)."""
    if np.abs(rays @ rays.T).min() > np.cos(MIN_RAY_ANGLE):
        return None
    weights = None if is_occluded is None else np.where(is_occluded, OCCLUDED_WEIGHT, 1.0)
    point = triangulate(origins, rays, weights)
    return point if (((point - origins) * rays).sum(axis=1) > 0).all() else None
