"""The position of each view on the canvas, and the transforms between canvas, image and world.

Canvas points are (x, y), with pixel centers at integers. World points are in mm.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from labeltool_datasets.camera import Camera, FloatArray

GAP_PIXELS = 4
MAX_ASPECT = 1.9


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def center(self) -> FloatArray:
        return np.array([self.left + (self.width - 1) / 2, self.top + (self.height - 1) / 2])

    @property
    def top_left(self) -> FloatArray:
        return np.array([self.left, self.top], float)

    @property
    def bottom_right(self) -> FloatArray:
        return self.top_left + np.array([self.width - 1, self.height - 1])

    def contains(self, xy: FloatArray) -> np.ndarray:
        """Return which of the canvas points `xy` (..., 2) are inside the box."""
        return np.asarray(((xy >= self.top_left) & (xy <= self.bottom_right)).all(axis=-1))


def compute_grid_layout(tile_count: int, width: int, height: int, aspect: float = 1.0) -> list[Box]:
    """Return `tile_count` equal boxes in the grid that maximizes an image of `aspect` (width / height)."""

    def compute_cell_size(column_count: int) -> tuple[int, int]:
        row_count = math.ceil(tile_count / column_count)
        return (width + GAP_PIXELS) // column_count - GAP_PIXELS, (
            height + GAP_PIXELS
        ) // row_count - GAP_PIXELS

    def compute_image_height(column_count: int) -> float:
        cell_width, cell_height = compute_cell_size(column_count)
        return min(cell_width / aspect, cell_height)

    column_count = max(range(1, tile_count + 1), key=compute_image_height)
    cell_size = compute_cell_size(column_count)
    max_side = int(min(cell_size) * MAX_ASPECT)
    box_width, box_height = (max(min(side, max_side), 8) for side in cell_size)
    cells = (divmod(index, column_count) for index in range(tile_count))
    return [
        Box(column * (box_width + GAP_PIXELS), row * (box_height + GAP_PIXELS), box_width, box_height)
        for row, column in cells
    ]


@dataclass(frozen=True)
class CameraTile:
    """A crop of one camera's depth image or, if `is_color_image`, of its color or infrared image."""

    box: Box
    view: int
    camera: Camera
    image_center: tuple[float, float]
    """The image pixel (u, v) at the center of the box."""
    scale: float
    """Canvas pixels per image pixel."""
    distance: float | None
    """The hand's z in this camera, in mm; None if the whole frame is shown."""
    is_color_image: bool = False

    @classmethod
    def from_focus(
        cls,
        box: Box,
        view: int,
        camera: Camera,
        focus: FloatArray | None,
        span: float,
        is_color_image: bool = False,
    ) -> CameraTile:
        """Return the tile that shows `span` mm around `focus`, or the whole frame if that is impossible."""
        if focus is not None and camera.posed and (distance := float(camera.to_camera(focus)[2])) > 50:
            u, v = camera.project(focus).tolist()
            if -camera.width < u < 2 * camera.width and -camera.height < v < 2 * camera.height:
                scale = min(box.width, box.height) * distance / (span * camera.fx)
                return cls(box, view, camera, (u, v), scale, distance, is_color_image)
        scale = min(box.width / camera.width, box.height / camera.height)
        return cls(
            box, view, camera, ((camera.width - 1) / 2, (camera.height - 1) / 2), scale, None, is_color_image
        )

    def project(self, world: FloatArray) -> FloatArray:
        if not self.camera.posed:
            return np.full((*world.shape[:-1], 2), np.nan)
        return self.to_canvas(self.camera.project(world))

    def to_canvas(self, uv: ArrayLike) -> FloatArray:
        return (np.asarray(uv, float) - self.image_center) * self.scale + self.box.center

    def to_image(self, xy: ArrayLike) -> FloatArray:
        return (np.asarray(xy, float) - self.box.center) / self.scale + self.image_center

    def compute_depth(self, world: FloatArray) -> FloatArray:
        return self.camera.to_camera(world)[..., 2]

    def unproject_at_depth_of(self, xy: FloatArray, world: FloatArray) -> FloatArray:
        """Return the world point (3,) at canvas point `xy` that has the depth of `world` (3,)."""
        return self.camera.unproject(self.to_image(xy), self.compute_depth(world))


@dataclass(frozen=True)
class CloudTile:
    """An orthographic view of the fused cloud."""

    box: Box
    cloud_center: tuple[float, ...]
    """The center of the cloud, in world mm."""
    focus: tuple[float, ...]
    """The point at the center of the box, in world mm."""
    rotation_vector: tuple[float, ...]
    """The rotation from the world to this view, which uses the camera axis convention."""
    span: float
    """The extent of the shorter side of the box, in mm."""

    @cached_property
    def rotation(self) -> FloatArray:
        return np.asarray(Rotation.from_rotvec(self.rotation_vector).as_matrix())

    @property
    def scale(self) -> float:
        """Canvas pixels per mm."""
        return min(self.box.width, self.box.height) / self.span

    def to_view(self, world: FloatArray) -> FloatArray:
        return (world - self.focus) @ self.rotation.T

    def project(self, world: FloatArray) -> FloatArray:
        return self.to_view(world)[..., :2] * self.scale + self.box.center

    def compute_depth(self, world: FloatArray) -> FloatArray:
        return self.to_view(world)[..., 2]

    def unproject(self, xy: FloatArray, depth: float) -> FloatArray:
        return np.append((xy - self.box.center) / self.scale, depth) @ self.rotation + self.focus

    def unproject_at_depth_of(self, xy: FloatArray, world: FloatArray) -> FloatArray:
        """Return the world point (3,) at canvas point `xy` that has the depth of `world` (3,)."""
        return self.unproject(xy, float(self.compute_depth(world)))


Tile = CameraTile | CloudTile


def get_camera_rotation(camera: Camera) -> Rotation:
    """Return the rotation from the world to the axes of `camera`."""
    return Rotation.from_matrix(camera.rotation)


def compute_side_view_rotation(cameras: tuple[Camera, ...], joints: FloatArray) -> Rotation:
    """Return the view most nearly perpendicular to the axes of all `cameras` and to the hand's long axis.

    Depth errors are most visible from there. Candidates are within 90 degrees of yaw from the first camera.
    `joints` is (J, 3) world mm and may contain NaN.
    """
    axes, finite_joints = [camera.rotation[2] for camera in cameras], joints[np.isfinite(joints).all(axis=1)]
    if len(finite_joints) > 2:
        axes.append(np.linalg.svd(finite_joints - finite_joints.mean(axis=0))[2][0])
    angles = [(yaw, pitch) for pitch in (0, 30, 60) for yaw in range(-90, 91, 15)]
    rotations = Rotation.from_euler("yx", angles, degrees=True) * get_camera_rotation(cameras[0])
    max_alignment = np.abs(rotations.as_matrix()[:, 2] @ np.transpose(axes)).max(axis=1)
    # Penalize pitch: an upright view is easier to relate to the camera views.
    return rotations[int(np.argmin(max_alignment + np.array(angles)[:, 1] / 300))]
