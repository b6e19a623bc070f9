"""Skeletons drawn on crops of depth images, in grayscale, or of color images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from labeltool.visualization.colors import FINGER_COLORS
from labeltool.visualization.depth_rendering import CROP_RADIUS_MM, DepthImage, render_grayscale
from labeltool_datasets.annotations.pose_sequence import JointSource, PoseSequence
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.skeleton import Skeleton

_OVERSAMPLING = 2


class OverlayTile:
    """The square within `radius` pixels of `center` (2,) in `image`, resized to `tile_size` pixels."""

    def __init__(self, image: Image.Image, center: FloatArray, radius: float, tile_size: int) -> None:
        self._center, self._radius, self._size = center, radius, tile_size * _OVERSAMPLING
        corner = center - radius + 0.5  # Pillow measures from a pixel's corner
        box = (*corner.tolist(), *(corner + 2 * radius).tolist())
        self._image = image.transform((self._size, self._size), Image.Transform.EXTENT, box).convert("RGB")

    @classmethod
    def from_depth(
        cls, depth: DepthImage, camera: Camera, hand_center: FloatArray | None, tile_size: int
    ) -> OverlayTile:
        """Crop `depth` around `hand_center`, (3,) world mm, or show all of it if that is None."""
        distance = None if hand_center is None else _compute_distance(camera, hand_center)
        return cls.from_image(render_grayscale(depth, distance), camera, hand_center, tile_size)

    @classmethod
    def from_image(
        cls, image: Image.Image, camera: Camera, hand_center: FloatArray | None, tile_size: int
    ) -> OverlayTile:
        """Crop the `image` of `camera` like `from_depth`."""
        if hand_center is None:
            return cls(image, np.array(image.size) / 2, max(image.size) / 2, tile_size)
        radius = CROP_RADIUS_MM * camera.fx / _compute_distance(camera, hand_center)
        return cls(image, np.nan_to_num(camera.project(hand_center)), radius, tile_size)

    def draw_skeleton(
        self,
        skeleton: Skeleton,
        pixels: FloatArray,
        colors: Sequence[str],
        is_enlarged: ArrayLike = False,
        line_scale: float = 1,
    ) -> None:
        """Draw the joints at `pixels` (J, 2) of the uncropped image, except NaN, in `colors` (J,)."""
        size, is_visible = self._size, np.isfinite(pixels[:, 0])
        scaled = (pixels - self._center + self._radius) * size / (2 * self._radius)
        points = scaled.clip(-size, 2 * size).tolist()
        draw, line_width = ImageDraw.Draw(self._image), max(round(line_scale * size / 110), 1)
        for parent, child in skeleton.edges:
            if is_visible[parent] and is_visible[child]:
                draw.line([*points[parent], *points[child]], colors[child], line_width)
        radii = np.where(is_enlarged, 2.2, np.full(len(points), 1.3)) * line_width
        for joint in np.flatnonzero(is_visible).tolist():
            draw.circle(points[joint], radii[joint], colors[joint], "black")

    def to_image(self) -> Image.Image:
        return self._image.reduce(_OVERSAMPLING)


def _compute_distance(camera: Camera, hand_center: FloatArray) -> float:
    return max(float(camera.to_camera(hand_center)[2]), CROP_RADIUS_MM)


def render_hand_tile(sequence: PoseSequence, frame: int, view: int, tile_size: int) -> Image.Image:
    """Render a square of `tile_size` pixels with the hand and its pose, or the whole image without a pose."""
    camera = sequence.rig.get_cameras(frame)[view]
    pixels = camera.project(sequence.joints[frame])
    joints = sequence.joints[frame][np.isfinite(pixels[:, 0])]
    hand_center = (joints.min(axis=0) + joints.max(axis=0)) / 2 if len(joints) else None
    if sequence.read_color_image:
        image = Image.fromarray(sequence.read_color_image(frame, view))
        tile = OverlayTile.from_image(image, camera, hand_center, tile_size)
    else:
        tile = OverlayTile.from_depth(sequence.depth(frame, view), camera, hand_center, tile_size)
    colors = [FINGER_COLORS[finger] for finger in sequence.skeleton.fingers]
    tile.draw_skeleton(sequence.skeleton, pixels, colors, sequence.sources[frame] == JointSource.HUMAN)
    return tile.to_image()


def format_caption(sequence: PoseSequence, frame: int) -> str:
    """Return the frame index, the source of its pose, and its expected error."""
    source = JointSource(sequence.sources[frame].max())
    error = sequence.frame_error[frame]
    source_name = source.name.lower() if source else "no pose"
    return f"{frame}  {source_name}" + (f"  {error:.1f} mm" if np.isfinite(error) else "")
