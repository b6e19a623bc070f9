"""Renders the tiles' images, caches recent ones and prefetches those of the upcoming frames."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labeltool.editor.predictions import Predictions
from labeltool.editor.tiles import Box, CameraTile, CloudTile, Tile, get_camera_rotation
from labeltool.store import Recording
from labeltool.store.color_clicks import ColorView
from labeltool.visualization import depth_rendering
from labeltool.visualization.depth_rendering import DepthImage, RgbImage
from labeltool_datasets.camera import Camera, FloatArray

MAX_SHADED_PIXELS = 220
"""A crop wider than this many image pixels is subsampled before shading."""
CLOUD_RADIUS_MM = 170.0
CLOUD_DISTANCE_MM = 1000.0
"""The depth of the focus in a cloud tile's depth image, whose values must be positive."""
VOXEL_MM = 8.0


@dataclass(frozen=True)
class RenderedTile:
    """A tile's `image`, with a low-resolution depth image of its `surface`."""

    image: RgbImage
    surface: DepthImage | None = None

    @classmethod
    def empty(cls, box: Box) -> RenderedTile:
        return cls(np.full((box.height, box.width, 3), depth_rendering.BACKGROUND_COLOR, np.uint8))

    def sample_depth(self, box: Box, xy: FloatArray) -> FloatArray:
        """Return the surface depth, (N,) mm, at canvas points `xy` (N, 2); NaN where there is none."""
        if self.surface is None:
            return np.full(len(xy), np.nan)
        inside = box.contains(xy)
        relative_xy = np.where(inside[:, None], (xy - box.top_left + 0.5) / (box.width, box.height), 0)
        rows, columns = (relative_xy[:, ::-1] * self.surface.shape).astype(int).T
        depths = self.surface[rows, columns]
        return np.where(inside & (depths > 0), depths, np.nan)


class ImageCache:
    def __init__(self) -> None:
        self.get_depth = lru_cache(32)(Recording.depth)
        # The camera is part of the key, since a change of the alignment keeps the Recording object.
        self.get_color_view: Callable[[Recording, int, int, Camera], ColorView] = lru_cache(4)(
            lambda recording, frame, view, _: ColorView(recording, frame, view)
        )
        self.get_cloud = lru_cache(8)(self._build_cloud)
        self.render_tile = lru_cache(64)(self._render_tile)
        self._executor = ThreadPoolExecutor(1, "labeltool-images")
        self._prefetch_futures: list[Future[RenderedTile]] = []

    def prefetch(self, requests: Sequence[tuple[Predictions, int, Tile]]) -> None:
        """Render `requests` in the background, canceling the earlier requests."""
        for future in self._prefetch_futures:
            future.cancel()
        self._prefetch_futures = [self._executor.submit(self.render_tile, *request) for request in requests]

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _render_tile(self, predictions: Predictions, frame: int, tile: Tile) -> RenderedTile:
        if isinstance(tile, CloudTile):
            return _render_cloud(
                self.get_cloud(predictions, frame, tile.cloud_center),
                tile,
                tile.span / 120,
                max(3.4, tile.span / 80),
            )
        recording, size = predictions.recording, (tile.box.width, tile.box.height)
        if tile.is_color_image:
            image = recording.read_image(frame, tile.view)
            if image is None:
                return RenderedTile.empty(tile.box)
            crop, window, _ = _crop_to_tile(depth_rendering.convert_to_rgb(image), tile, max_size=max(size))
            return RenderedTile(depth_rendering.resample_image(crop, size, window))
        max_size = MAX_SHADED_PIXELS if tile.distance else max(size)
        depth, window, stride = _crop_to_tile(self.get_depth(recording, frame, tile.view), tile, max_size)
        distance = tile.distance or (float(np.median(depth[depth > 0])) if depth.any() else 1000.0)
        shaded_image = depth_rendering.shade_depth(depth, stride * distance / tile.camera.fx, tile.distance)
        return RenderedTile(depth_rendering.resample_image(shaded_image, size, window), depth)

    def _build_cloud(self, predictions: Predictions, frame: int, center: tuple[float, ...]) -> FloatArray:
        """Return the depth points of all views on the hand around `center`, (N, 3) world mm."""
        recording, origin = predictions.recording, np.array(center)
        view_clouds = [np.empty((0, 3))]
        for view, camera in enumerate(recording.cameras_at(frame)):
            tile = CameraTile.from_focus(Box(0, 0, 100, 100), view, camera, origin, 2 * CLOUD_RADIUS_MM)
            if tile.distance is not None:
                depth, window, stride = _crop_to_tile(
                    self.get_depth(recording, frame, view), tile, MAX_SHADED_PIXELS + 60
                )
                rows, columns = np.nonzero((np.abs(depth - tile.distance) < CLOUD_RADIUS_MM) & (depth > 0))
                corner = tile.to_image(tile.box.top_left - 0.5) - (np.array(window[:2]) - 0.5) * stride
                pixels = np.column_stack([columns, rows]) * stride + np.rint(corner).astype(int)
                rays = camera.pixel_rays[pixels[:, 1], pixels[:, 0]]
                z = depth[rows, columns, None]
                view_clouds.append(camera.to_world(np.hstack([rays * z, z])))
        points = np.concatenate(view_clouds) - origin
        # The detection's cloud is too sparse to draw, but it separates the hand from the table and body.
        hand_points = np.concatenate([predictions.get_cloud(frame), predictions.get_joints(frame)]) - origin
        hand_points = hand_points[np.linalg.norm(hand_points, axis=1) < CLOUD_RADIUS_MM]
        is_kept = np.linalg.norm(points, axis=1) < CLOUD_RADIUS_MM
        if (
            len(hand_points)
            and np.linalg.norm(hand_points, axis=1).min() < depth_rendering.HAND_RADIUS_MM / 2
        ):
            is_kept[is_kept] = _mask_near_points(points[is_kept], hand_points)
        return points[is_kept] + origin


def render_thumbnail(predictions: Predictions, frame: int, size: int) -> RgbImage:
    """Render the detected cloud of `frame` from the first camera's direction. Reads no depth image."""
    center, box = predictions.get_center(frame), Box(0, 0, size, size)
    if center is None:
        return RenderedTile.empty(box).image
    rotation_vector = tuple(get_camera_rotation(predictions.recording.cameras_at(frame)[0]).as_rotvec())
    tile = CloudTile(box, tuple(center), tuple(center), rotation_vector, 220.0)
    return _render_cloud(predictions.get_cloud(frame), tile, 3.0, 4.5).image


def _render_cloud(cloud: FloatArray, tile: CloudTile, pixel_mm: float, radius_mm: float) -> RenderedTile:
    shape = np.array([tile.box.height, tile.box.width]) / (tile.scale * pixel_mm)
    rows, columns = np.ceil(shape).astype(int).tolist()
    view_points = tile.to_view(cloud) / (pixel_mm, pixel_mm, 1) + (
        shape[1] / 2 - 0.5,
        shape[0] / 2 - 0.5,
        CLOUD_DISTANCE_MM,
    )
    depth = depth_rendering.splat_points(view_points, (rows, columns), radius_mm / pixel_mm)
    shaded_image = depth_rendering.shade_depth(depth, pixel_mm, CLOUD_DISTANCE_MM)
    size = tile.box.width, tile.box.height
    return RenderedTile(depth_rendering.resample_image(shaded_image, size, (0, 0, shape[1], shape[0])), depth)


def _crop_to_tile(
    image: NDArray[Any], tile: CameraTile, max_size: int
) -> tuple[NDArray[Any], tuple[float, ...], int]:
    """Return the crop of `image` under `tile` (0 outside), the tile's bounds in it, and its stride."""
    low, high = tile.to_image(tile.box.top_left - 0.5), tile.to_image(tile.box.bottom_right + 0.5)
    stride = max(int(np.ceil((high - low).min() / max_size)), 1)
    first, last = np.floor(low / stride).astype(int), np.ceil(high / stride).astype(int)
    columns, rows = (np.arange(first[axis], last[axis] + 1) * stride for axis in (0, 1))
    crop = image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    crop[(rows < 0) | (rows >= image.shape[0])] = 0
    crop[:, (columns < 0) | (columns >= image.shape[1])] = 0
    return crop, (*(low / stride - first + 0.5), *(high / stride - first + 0.5)), stride


def _mask_near_points(points: FloatArray, reference_points: FloatArray) -> NDArray[np.bool_]:
    """Return which `points` (N, 3) are within about one voxel of `reference_points` (M, 3).

    Both are in mm relative to the cloud's center, and within `CLOUD_RADIUS_MM` of it.
    """
    occupied = np.zeros((int(2 * CLOUD_RADIUS_MM / VOXEL_MM) + 1,) * 3, bool)
    occupied[*((reference_points + CLOUD_RADIUS_MM) / VOXEL_MM).astype(int).T] = True
    dilated: NDArray[np.bool_] = ndimage.maximum_filter(occupied, 3)
    return dilated[*((points + CLOUD_RADIUS_MM) / VOXEL_MM).astype(int).T]
