"""Rendering of depth images: shaded for the editor, and grayscale for exports and reports."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from labeltool_datasets.camera import FloatArray

DepthImage = NDArray[np.float32]
"""(H, W) mm; 0 means no measurement."""
RgbImage = NDArray[np.uint8]
"""(H, W, 3) RGB."""

BACKGROUND_COLOR = (16, 18, 22)
HAND_RADIUS_MM = 110.0
"""The extent of a hand in front of and behind its center."""
CROP_RADIUS_MM = 140.0
"""Half the width and half the depth range of a grayscale crop around a hand."""
DISCONTINUITY_MM = 14.0
"""Adjacent pixels with a larger depth difference belong to different surfaces."""
_LIGHT_DIRECTION = np.array([-0.42, -0.52, 0.74], np.float32)
_NEAR_TO_FAR_COLORS = np.array(
    [(218, 206, 192), (182, 178, 178), (128, 137, 158), (74, 84, 108), (36, 41, 54)]
)
_COLOR_RAMP = np.stack(
    [
        np.interp(np.linspace(0, 1.6, 256), [0, 0.4, 0.8, 1.1, 1.6], channel)
        for channel in _NEAR_TO_FAR_COLORS.T
    ],
    axis=1,
).astype(np.float32)


def shade_depth(depth: DepthImage, pixel_mm: float, center_depth: float | None) -> RgbImage:
    """Render `depth`, whose pixels are `pixel_mm` wide, lit from above and darker in concavities.

    The contrast covers the depths within HAND_RADIUS_MM of `center_depth`, or all depths if it is None.
    """
    is_valid = depth > 0
    sample = depth[::2, ::2][is_valid[::2, ::2]]
    if (
        center_depth is not None
        and (near_hand := sample[np.abs(sample - center_depth) < HAND_RADIUS_MM]).size
    ):
        sample = near_hand
    if not sample.size:
        return np.full((*depth.shape, 3), BACKGROUND_COLOR, np.uint8)
    near, far = np.percentile(sample, [1, 97 if center_depth else 80]).tolist()
    far = max(far, near + 60)
    discontinuity = max(DISCONTINUITY_MM, 4 * pixel_mm)
    filled_depth = np.where(is_valid, np.minimum(depth, far + 3 * (far - near)), far + 3 * (far - near))

    slopes = []
    is_edge = np.zeros(depth.shape, bool)
    for axis in (1, 0):
        forward_difference = np.diff(filled_depth, axis=axis, append=filled_depth.take([-1], axis))
        backward_difference = np.diff(filled_depth, axis=axis, prepend=filled_depth.take([0], axis))
        is_edge |= (forward_difference < -discontinuity) | (backward_difference > discontinuity)
        slope = np.where(np.abs(forward_difference) < discontinuity, forward_difference, 0) + np.where(
            np.abs(backward_difference) < discontinuity, backward_difference, 0
        )
        slopes.append(_blur(slope, 2.5 / pixel_mm) / np.float32(2 * pixel_mm))
    diffuse = (
        slopes[0] * _LIGHT_DIRECTION[0] + slopes[1] * _LIGHT_DIRECTION[1] + _LIGHT_DIRECTION[2]
    ) / np.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2)
    # Unsharp masking of the depth darkens the gaps between fingers, and the table beside a flat hand.
    clipped_depth = np.clip(filled_depth, near - 30, far + 30)
    occlusion = np.clip(
        (_blur(clipped_depth, 1.5 / pixel_mm) - _blur(clipped_depth, 7.0 / pixel_mm)) / 9, -0.15, 0.5
    )
    brightness = (
        (0.34 + 0.66 * np.clip(diffuse, 0, 1)) * (1 - occlusion) * np.where(is_edge, np.float32(0.55), 1)
    )
    ramp_indices = np.clip((filled_depth - near) * (255 / 1.6 / (far - near)), 0, 255).astype(np.uint8)
    shaded = np.minimum(_COLOR_RAMP.take(ramp_indices, axis=0) * brightness[..., None], 255).astype(np.uint8)
    shaded[~is_valid] = BACKGROUND_COLOR
    return shaded


def render_grayscale(depth: DepthImage, center_depth: float | None = None) -> Image.Image:
    """Render `depth` with nearer surfaces brighter, and missing measurements black.

    The contrast covers the depths within CROP_RADIUS_MM of `center_depth`, or all depths if it is None.
    """
    if center_depth is None:
        near, far = np.percentile(depth[depth > 0], [0.1, 95]) if depth.any() else (0, 0)
        far = max(far, near + 2 * CROP_RADIUS_MM)
    else:
        near, far = center_depth - CROP_RADIUS_MM, center_depth + CROP_RADIUS_MM
    brightness = 230 - 190 * ((depth - near) / (far - near)).clip(0, 1)
    return Image.fromarray(np.where(depth > 0, brightness, 0).astype(np.uint8))


def splat_points(points: FloatArray, shape: tuple[int, int], radius: float) -> DepthImage:
    """Return the z-buffer of `points` (N, 3: column, row, positive depth) as disks of `radius` pixels."""
    pixels = np.rint(points[:, 1::-1]).astype(np.intp)
    is_inside = ((pixels >= 0) & (pixels < shape)).all(axis=1)
    nearest = np.full(shape, np.inf, np.float32)
    np.minimum.at(
        nearest.reshape(-1), pixels[is_inside] @ (shape[1], 1), points[is_inside, 2].astype(np.float32)
    )
    offsets = np.arange(-int(radius), int(radius) + 1)
    nearest = ndimage.minimum_filter(nearest, footprint=np.hypot(offsets[:, None], offsets) <= radius)
    return np.where(np.isfinite(nearest), nearest, np.float32(0))


def convert_to_rgb(image: NDArray[Any]) -> RgbImage:
    """Return a color `image` unchanged, or an infrared one as RGB with stretched contrast."""
    if image.ndim == 3:
        return image
    white_level = max(float(np.percentile(image[::4, ::4], 99.5)), 1.0)
    gray = (255 * np.sqrt(np.minimum(image / white_level, 1))).astype(np.uint8)
    return np.repeat(gray[..., None], 3, axis=2)


def resample_image(image: RgbImage, size: tuple[int, int], window: tuple[float, ...]) -> RgbImage:
    """Resize `window` (left, top, right, bottom, in pixel edges) of `image` to `size` (width, height)."""
    box = (window[0], window[1], window[2], window[3])
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, box))


def _blur(image: DepthImage, sigma: float) -> DepthImage:
    if sigma > 2.5:
        return np.asarray(ndimage.uniform_filter(image, int(sigma * 1.7) * 2 + 1, mode="nearest"))
    return np.asarray(ndimage.gaussian_filter(image, max(sigma, 0.5), mode="nearest", truncate=2.5))
