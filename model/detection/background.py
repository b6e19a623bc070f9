"""Estimating the static background of a view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import minimum_filter

from labeltool_model.detection.foreground import MAX_DEPTH_MM, View
from labeltool_model.hand.size import measure_scales
from labeltool_model.jit import kernel

_HAND_MARGIN_MM = 45.0
"""Readings this close to a joint belong to a hand of mean size."""
_FOREARM_STEPS = np.array([[0.4], [0.8], [1.2]])
"""Points along the forearm, in palm lengths from the wrist."""


def mask_background(view: View, samples: Sequence[np.ndarray], joints: np.ndarray | None = None) -> View:
    """Return `view` with the background of `samples`, depth images (H, W) from all over the recording.

    A pixel's background is its farthest reading, if that recurs to within the sensor's noise. A resting hand
    would qualify, so readings near `joints` (N, ..., 21, 3), of any number of hands in world mm and NaN where
    unknown, are excluded.
    """
    images = np.array(samples)
    sample_counts, hand_depth = np.full(images.shape[1:], len(images)), np.zeros(images.shape[1:])
    for image, hands in zip(images, [] if joints is None else joints, strict=False):
        for hand in hands[np.isfinite(hands).all((-2, -1))]:
            forearm = hand[0] + _FOREARM_STEPS * (hand[0] - hand[9])
            centers, margin = (
                view.camera.to_camera(np.r_[hand, forearm]),
                _HAND_MARGIN_MM * measure_scales(hand),
            )
            erase_readings(
                image, view.depth_scale, view.camera.pixel_rays, centers, margin, sample_counts, hand_depth
            )
    depth, std = _find_recurring_depth(images, view.depth_scale, sample_counts)
    # A surface that the hand has been seen behind is not static.
    depth[hand_depth > depth + _get_tolerance(depth)] = 0
    if not (is_static := depth > 0).any():
        return view.unmasked
    # Noise grows with the square of the distance; pooling it over the view stabilizes the estimate.
    noise = np.median(std[is_static] / depth[is_static] ** 2) * depth**2
    background = np.where(is_static, depth - 4 - 3 * noise, MAX_DEPTH_MM).clip(0, MAX_DEPTH_MM)
    return replace(view, background=minimum_filter(background, 3).astype(np.float32))


@kernel
def _get_tolerance[T: (float, np.ndarray)](depth: T) -> T:
    """Return how far the readings of a static surface at `depth` may scatter, both in mm."""
    return 4 + 7e-6 * depth * depth


@kernel
def erase_readings(
    image: np.ndarray,
    depth_scale: float,
    rays: np.ndarray,
    centers: np.ndarray,
    margin: float,
    sample_counts: np.ndarray,
    hand_depth: np.ndarray,
) -> None:
    """Zero `image` (H, W) within `margin` of `centers` (K, 3), in camera mm.

    There, decrement `sample_counts` (H, W), and raise `hand_depth` (H, W) to the erased reading in mm.
    """
    nearest, farthest = centers[:, 2].min() - margin, centers[:, 2].max() + margin
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            z = image[i, j] * depth_scale
            if max(nearest, 0) < z < farthest:
                x, y = rays[i, j, 0] * z, rays[i, j, 1] * z
                for k in range(len(centers)):
                    if (x - centers[k, 0]) ** 2 + (y - centers[k, 1]) ** 2 + (
                        z - centers[k, 2]
                    ) ** 2 < margin**2:
                        image[i, j], hand_depth[i, j] = 0, max(hand_depth[i, j], z)
                        sample_counts[i, j] -= 1
                        break


@kernel
def _find_recurring_depth(
    images: np.ndarray, depth_scale: float, sample_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation (H, W) in mm of the farthest recurring reading, else 0."""
    image_count, height, width = images.shape
    depth, std = np.zeros((height, width)), np.zeros((height, width))
    for i in range(height):
        # The few largest values of each pixel in this row, descending. The very largest may be outliers.
        largest = np.zeros((1 + image_count // 12, width), images.dtype)
        for n in range(image_count):
            rest = images[n, i].copy()
            for rank in range(len(largest)):
                for j in range(width):
                    largest[rank, j], rest[j] = max(largest[rank, j], rest[j]), min(largest[rank, j], rest[j])
        farthest = largest[-1] * depth_scale
        count, total, squares = np.zeros(width), np.zeros(width), np.zeros(width)
        for n in range(image_count):
            for j in range(width):
                difference = images[n, i, j] * depth_scale - farthest[j]
                is_inlier = 1.0 if abs(difference) < 1.5 * _get_tolerance(farthest[j]) else 0.0
                count[j] += is_inlier
                total[j] += is_inlier * difference
                squares[j] += is_inlier * difference * difference
        for j in range(width):
            if farthest[j] > 0 and count[j] >= max(0.35 * sample_counts[i, j], min(image_count, 4)):
                mean = total[j] / count[j]
                depth[i, j], std[i, j] = farthest[j] + mean, max(squares[j] / count[j] - mean**2, 0.0) ** 0.5
    return depth, std
