"""The geometry of a view's color camera, whose extrinsics transform the depth camera's frame to its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.camera import Camera

COLOR_NAME_SUFFIX = "_color"
"""Appended to a view's name, it names the view's color camera in calibration and label files."""

_MAX_ASPECT_ERROR = 0.005
_FIELD_OF_VIEW_MARGIN = 1.1


def make_aligned_color_camera(depth_camera: Camera, size: tuple[int, int] | None = None) -> Camera:
    """Return the color camera of images that show the same view as `depth_camera`.

    `size` is their width and height, by default the depth's.
    """
    camera = replace(depth_camera, rotation=np.eye(3), translation=np.zeros(3), posed=True)
    return resize_camera(camera, size or camera.size)


def can_be_aligned(depth_camera: Camera, size: tuple[int, int]) -> bool:
    """Return whether images of `size`, width and height, have the aspect ratio of `depth_camera`."""
    return abs(size[0] * depth_camera.height / (size[1] * depth_camera.width) - 1) < _MAX_ASPECT_ERROR


def is_aligned(color_camera: Camera | None, depth_camera: Camera) -> bool:
    """Return whether `color_camera` has the viewpoint and the lens of `depth_camera`, at any image size."""
    if color_camera is None:
        return False
    return replace(color_camera, name=depth_camera.name) == make_aligned_color_camera(
        depth_camera, color_camera.size
    )


def resize_camera(camera: Camera, size: tuple[int, int]) -> Camera:
    """Return the camera of the images of `camera` after they are resampled to `size`, width and height."""
    if size == camera.size:
        return camera
    scale_x, scale_y = size[0] / camera.width, size[1] / camera.height
    return replace(
        camera,
        width=size[0],
        height=size[1],
        fx=camera.fx * scale_x,
        fy=camera.fy * scale_y,
        cx=(camera.cx + 0.5) * scale_x - 0.5,
        cy=(camera.cy + 0.5) * scale_y - 0.5,
    )


def place_in_world(color_camera: Camera, depth_camera: Camera) -> Camera:
    """Return `color_camera` with world extrinsics, given those of its `depth_camera`."""
    return replace(
        color_camera,
        rotation=color_camera.rotation @ depth_camera.rotation,
        translation=color_camera.to_camera(depth_camera.translation),
        posed=depth_camera.posed,
    )


def reproject_depth(
    depth: NDArray[np.float32], depth_camera: Camera, color_camera: Camera
) -> tuple[NDArray[np.float32], Camera]:
    """Return `depth` (H, W) in mm as `color_camera` sees it, and the camera of that image.

    The image is z in mm in the color camera's frame, with 0 for no reading. Its camera is `color_camera`,
    resized to the angular resolution of `depth_camera`.
    """
    if is_aligned(color_camera, depth_camera):
        return depth, make_aligned_color_camera(depth_camera)
    scale = min(depth_camera.fx / color_camera.fx, 1)
    camera = resize_camera(
        color_camera, (round(color_camera.width * scale), round(color_camera.height * scale))
    )
    z = depth[depth > 0, None]
    pixels, distances = project_visible_points(camera, np.hstack([depth_camera.pixel_rays[depth > 0] * z, z]))
    is_visible = np.isfinite(distances)
    columns, rows = (np.floor(pixels[is_visible]).astype(int) + 1).T
    buffer = np.full((camera.height + 1, camera.width + 1), np.inf, np.float32)
    np.minimum.at(buffer.ravel(), rows * buffer.shape[1] + columns, distances[is_visible].astype(np.float32))
    # A point covers the four pixels around it, so that the background does not show through a surface.
    image = np.minimum.reduce([buffer[1:, 1:], buffer[1:, :-1], buffer[:-1, 1:], buffer[:-1, :-1]])
    return np.nan_to_num(image, posinf=0), camera


def project_visible_points(camera: Camera, points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the pixels (N, 2) and z (N,) in mm of `points` (N, 3); z is NaN outside the image.

    `points` are in mm, in the frame that the extrinsics of `camera` transform.
    """
    local, pixels = camera.to_camera(points), camera.project(points)
    corners = [(u, v) for u in (0, camera.width - 1) for v in (0, camera.height - 1)]
    min_cosine = (camera.compute_ray(corners) @ camera.rotation[2]).min() / _FIELD_OF_VIEW_MARGIN
    # Far outside the field of view, a distortion polynomial maps points back into the image.
    is_visible = local[:, 2] > min_cosine * np.sqrt(np.einsum("ij,ij->i", local, local))
    for axis, side in enumerate(camera.size):
        is_visible &= (pixels[:, axis] > -0.5) & (pixels[:, axis] < side - 0.5)
    return pixels, np.where(is_visible, local[:, 2], np.nan)
