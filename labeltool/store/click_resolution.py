"""Conversion of image clicks to a joint position in the world frame."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from labeltool.store.label import Click, JointLabel
from labeltool.store.recording import Recording
from labeltool.store.triangulation import triangulate_clicks
from labeltool_datasets.camera import Camera
from labeltool_datasets.limits import MAX_VIEWS

EDGE_TOLERANCE_PIXELS = 2.5
"""Maximum distance of a click outside a finger's edge."""
SEARCH_RADIUS_PIXELS = 6
"""Radius of the search for a valid depth around a click on a pixel without one."""
BACKGROUND_GAP_MM = 80.0
"""A surface this far behind its neighbor is treated as background instead of as part of the hand."""
SURFACE_TOLERANCE_MM = 12.0
"""Depths that differ by less than this belong to one surface."""


def resolve_clicks(
    recording: Recording, frame: int, clicks: Iterable[Click], surface_offset: float
) -> JointLabel:
    """Return the JointLabel for one joint's `clicks`, using the last click in each camera.

    Intersecting rays are triangulated. Otherwise visible clicks are unprojected to `surface_offset` mm behind
    the depth surface. If both fail, the label has clicks but no position. Cameras without extrinsics do not
    contribute to the position.
    """
    latest_clicks = tuple({click.camera: click for click in clicks}.values())
    cameras, views = (
        recording.cameras_at(frame),
        [recording.get_view_index(click.camera) for click in latest_clicks],
    )
    position = triangulate_clicks(latest_clicks, cameras)
    if position is None:
        unprojected = [
            _unproject_click(cameras[view], _read_depth(recording, frame, view), click, surface_offset)
            for click, view in zip(latest_clicks, views, strict=True)
            if cameras[view].posed and not click.occluded
        ]
        points = [point for point in unprojected if point is not None]
        if points:
            position = np.mean(points, axis=0)
    return JointLabel(
        position=None if position is None else (float(position[0]), float(position[1]), float(position[2])),
        clicks=latest_clicks,
        occluded=bool(latest_clicks) and all(click.occluded for click in latest_clicks),
    )


def find_surface_depth(depth: NDArray[np.float32], u: float, v: float) -> float | None:
    """Return the camera z in mm of the surface clicked at pixel (`u`, `v`) of `depth` (H, W), or None."""
    row, column = round(v), round(u)
    if not (0 <= row < depth.shape[0] and 0 <= column < depth.shape[1]):
        return None
    top, left = max(row - SEARCH_RADIUS_PIXELS, 0), max(column - SEARCH_RADIUS_PIXELS, 0)
    window = depth[top : row + SEARCH_RADIUS_PIXELS + 1, left : column + SEARCH_RADIUS_PIXELS + 1]
    rows, columns = np.nonzero(window)
    if not len(rows):
        return None
    z, distance = window[rows, columns], np.hypot(rows + top - v, columns + left - u)
    same_surface = np.abs(z[:, None] - z) < SURFACE_TOLERANCE_MM
    # Reject flying pixels along depth edges: a real surface has several pixels at a similar depth.
    neighbor_counts = same_surface.sum(axis=1)
    is_supported = neighbor_counts >= min(5, int(neighbor_counts.max()))
    distance = np.where(is_supported, distance, np.inf)
    is_near_click = distance <= distance.min() + EDGE_TOLERANCE_PIXELS
    is_foreground = z < z[is_near_click].min() + BACKGROUND_GAP_MM
    nearest = np.argmin(np.where(is_foreground, distance, np.inf))
    return float(np.median(z[same_surface[nearest] & (distance <= distance[nearest] + 1.5)]))


def _read_depth(recording: Recording, frame: int, view: int) -> NDArray[np.float32]:
    """Return `recording.depth`, cached, since each keypoint of a label needs the same image."""
    return _read_cached_depth(recording, frame, view, (recording.rig.lags, recording.depth_scales))


@lru_cache(MAX_VIEWS)
def _read_cached_depth(recording: Recording, frame: int, view: int, _state: object) -> NDArray[np.float32]:
    """`_state` holds the mutable attributes of `recording` that the result depends on."""
    return recording.depth(frame, view)


def _unproject_click(
    camera: Camera, depth: NDArray[np.float32], click: Click, surface_offset: float
) -> NDArray[np.float64] | None:
    z = find_surface_depth(depth, click.u, click.v)
    if z is None:
        return None
    pixel = np.array([click.u, click.v])
    return np.asarray(camera.unproject(pixel, np.array(z)) + surface_offset * camera.compute_ray(pixel))
