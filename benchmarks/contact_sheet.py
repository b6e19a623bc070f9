"""Contact sheet of the worst frames: depth around the true hand, with the true and predicted skeletons."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.take_metrics import Comparison
from labeltool.store import Recording
from labeltool_datasets.camera import Camera
from labeltool_datasets.skeleton import HAND21

TILES_PER_ROW = 6
TILE_SIZE = 280
TEXT_HEIGHT = 24
TRUE_COLOR, PREDICTED_COLOR = (0, 200, 255), (255, 120, 0)
_CROP_RADIUS_MM = 140.0
_OVERSAMPLING = 2
_FONT = ImageFont.load_default(14)


def draw_worst_frames(take_name: str, recording: Recording, comparison: Comparison) -> Image.Image:
    """Return one row: the TILES_PER_ROW frames of `comparison` with the largest penalized error."""
    row = Image.new("RGB", (TILES_PER_ROW * TILE_SIZE, TILE_SIZE + 2 * TEXT_HEIGHT))
    draw = ImageDraw.Draw(row)
    left = 4.0
    for text, color in ((take_name, "white"), ("true", TRUE_COLOR), ("predicted", PREDICTED_COLOR)):
        draw.text((left, 4), text, color, _FONT)
        left += draw.textlength(text, _FONT) + 16

    worst_indices = np.argsort(-comparison.penalized_errors, kind="stable")[:TILES_PER_ROW]
    for column, index in enumerate(worst_indices):
        frame = int(comparison.frames[index])
        camera, depth = recording.cameras_at(frame)[0], recording.depth(frame, 0)
        tile = draw_tile(camera, depth, comparison.true_joints[index], comparison.predicted_joints[index])
        row.paste(tile, (column * TILE_SIZE, TEXT_HEIGHT))
        caption = format_caption(frame, comparison.errors[index], comparison.expected_errors[index])
        draw.text((column * TILE_SIZE + 4, TEXT_HEIGHT + TILE_SIZE + 2), caption, "white", _FONT)
    return row


def stack_rows(rows: Sequence[Image.Image]) -> Image.Image:
    """Return `rows`, which have equal widths, stacked from top to bottom."""
    return Image.fromarray(np.concatenate([np.asarray(row) for row in rows]))


def format_caption(frame: int, error_mm: float, expected_error_mm: float) -> str:
    """Return a tile's caption. `error_mm` is NaN for a frame without a pose."""
    if np.isnan(error_mm):
        return f"frame {frame}: no pose"
    expected = "n/a" if np.isnan(expected_error_mm) else f"{expected_error_mm:.1f} mm"
    return f"frame {frame}: {error_mm:.1f} mm, expected {expected}"


def draw_tile(
    camera: Camera, depth: np.ndarray, true_joints: np.ndarray, predicted_joints: np.ndarray
) -> Image.Image:
    """Return a square crop of `depth` around `true_joints`, with both skeletons drawn on it.

    `depth` is (H, W) mm along the camera's axis. The joints are (21, 3) world mm; NaN ones are not drawn.
    Nearer pixels are brighter, and pixels without a reading are black.
    """
    center = (true_joints.min(axis=0) + true_joints.max(axis=0)) / 2
    center_depth = max(camera.to_camera(center)[2], _CROP_RADIUS_MM)
    brightness = 135 - 95 * ((depth - center_depth) / _CROP_RADIUS_MM).clip(-1, 1)
    image = Image.fromarray(np.where(depth > 0, brightness, 0).astype(np.uint8))

    size = TILE_SIZE * _OVERSAMPLING
    extent = 2 * _CROP_RADIUS_MM * np.array([camera.fx, camera.fy]) / center_depth
    origin = np.nan_to_num(camera.project(center)) - extent / 2
    # Pillow's coordinates start at a pixel's corner, and the camera's at its center.
    box = (np.concatenate([origin, origin + extent]) + 0.5).tolist()
    tile = image.transform((size, size), Image.Transform.EXTENT, box).convert("RGB")
    for joints, color in ((true_joints, TRUE_COLOR), (predicted_joints, PREDICTED_COLOR)):
        _draw_skeleton(tile, (camera.project(joints) - origin) * size / extent, color)
    return tile.reduce(_OVERSAMPLING)


def _draw_skeleton(tile: Image.Image, pixels: np.ndarray, color: tuple[int, int, int]) -> None:
    """Draw the joints `pixels`, (21, 2) u, v in `tile`, and their edges. NaN joints are omitted."""
    draw, valid = ImageDraw.Draw(tile), np.isfinite(pixels).all(axis=1)
    # A joint close to the camera's plane projects to arbitrarily large coordinates.
    pixels = pixels.clip(-10 * tile.width, 10 * tile.width)
    for start, end in HAND21.edges:
        if valid[start] and valid[end]:
            draw.line(pixels[[start, end]].ravel().tolist(), color, 2 * _OVERSAMPLING)
    for pixel in pixels[valid].tolist():
        draw.circle(pixel, 3 * _OVERSAMPLING, color)
