"""Noise models that turn a rendered z-buffer into the output of a depth camera."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, grey_opening

from labeltool_model.jit import kernel

_TILE_SIZE = 256
_EDGE_STEP_MM = 25.0
"""Adjacent pixels that differ by more than this lie on a depth discontinuity."""


class Sensor(NamedTuple):
    """The noise parameters of one camera. Lengths are mm at the distance of the hand."""

    pixel_noise: float = 1.0
    """Standard deviation of the depth noise that is independent between pixels."""
    smooth_noise: float = 0.6
    """Standard deviation of the depth noise that varies over centimeters."""
    edge_jitter: float = 0.6
    """Standard deviation of the lateral displacement of edges."""
    blur: float = 0.0
    """The radius over which surfaces of similar depth are averaged."""
    min_cosine: float = 0.15
    """Surfaces whose cosine to the ray is below this give no reading."""
    dropout: float = 0.0
    """The approximate fraction of the image that is lost in patches."""
    flying_fraction: float = 0.0
    """The fraction of pixels beside an edge that read between the foreground and the background."""
    gap_filling: float = 0.0
    """Gaps narrower than this, such as those between fingers, are filled in."""
    dilation: float = 0.0
    """How far silhouettes extend beyond the surface. The renderer applies it to the geometry."""
    edge_falloff: float = 0.0
    """How much too far the pixels on a silhouette read."""
    shadow_ratio: float = 0.0
    """Baseline over distance: the width of the unmatched band beside an edge, per mm of depth step."""
    speckle: float = 0.0
    """The fraction of empty pixels that hold a spurious reading, inside patches."""


def sample_sensor(rng: np.random.Generator) -> Sensor:
    """Return a structured-light, time-of-flight or stereo camera of random quality."""
    uniform, family = rng.uniform, rng.random()
    dropout = uniform(0, 0.25) * (uniform() < 0.25)
    speckle = uniform(0, 0.5) * (uniform() < 0.15)
    if family < 0.3:
        return Sensor(
            pixel_noise=uniform(0.2, 1.5),
            smooth_noise=uniform(0, 1.5),
            edge_jitter=uniform(0, 2),
            min_cosine=uniform(0, 0.4),
            dropout=dropout / 2,
            dilation=uniform(-1, 1.5),
            shadow_ratio=uniform(0, 0.12) * (uniform() < 0.5),
        )
    if family < 0.67:
        return Sensor(
            pixel_noise=uniform(0.3, 2.2),
            smooth_noise=uniform(0, 2.5),
            edge_jitter=uniform(0, 1.3),
            blur=uniform(0, 7),
            min_cosine=uniform(0, 0.3) * (uniform() < 0.4),
            dropout=dropout / 2,
            flying_fraction=uniform(0, 0.9) * (uniform() < 0.8),
            gap_filling=uniform(0, 8) * (uniform() < 0.4),
            dilation=uniform(-0.5, 5),
            edge_falloff=uniform(0, 22) * (uniform() < 0.8),
            speckle=speckle,
        )
    severity = uniform() ** 0.7
    return Sensor(
        pixel_noise=uniform(0.1, 0.8),
        smooth_noise=1 + severity * uniform(0, 3.5),
        edge_jitter=uniform(0.5, 2.5),
        blur=1 + severity * uniform(3, 11),
        min_cosine=uniform(0, 0.3) * (uniform() < 0.6),
        dropout=dropout,
        flying_fraction=uniform(0, 0.3) * (uniform() < 0.4),
        gap_filling=severity * uniform(6, 26),
        dilation=severity * uniform(0, 7),
        edge_falloff=uniform(0, 8) * (uniform() < 0.4),
        shadow_ratio=uniform(0, 0.12),
        speckle=speckle / 4,
    )


@cache
def _get_noise_tile(correlation_pixels: float) -> np.ndarray:
    """Return a periodic (256, 256) tile of Gaussian noise with unit variance."""
    white = np.random.default_rng(0).standard_normal((_TILE_SIZE, _TILE_SIZE))
    tile = gaussian_filter(white, correlation_pixels, mode="wrap")
    return (tile / tile.std()).astype(np.float32)


def simulate_depth(
    z_buffer: np.ndarray, sensor: Sensor, pixel_mm: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the sensor's image (H, W), float32 camera z in mm with 0 for no reading.

    Parameters
    ----------
    z_buffer
        (H, W) float32 camera z in mm, infinite where the ray hits nothing.
    pixel_mm
        The width of one pixel at the distance of the hand.
    """
    if gap_pixels := round(sensor.gap_filling / pixel_mm):
        z_buffer = grey_opening(z_buffer, gap_pixels + 1)
    if sensor.shadow_ratio:
        z_buffer = _remove_shadows(z_buffer, pixel_mm / sensor.shadow_ratio)
    fine, coarse = _get_noise_tile(round(2 / pixel_mm, 1)), _get_noise_tile(round(12 / pixel_mm))
    return _add_noise(z_buffer, sensor, pixel_mm, fine, coarse, rng.integers(_TILE_SIZE, size=(8, 2)))


@kernel
def _remove_shadows(z_buffer: np.ndarray, depth_per_pixel: float) -> np.ndarray:
    """Return `z_buffer` (H, W) without the pixels that a second lens to one side cannot see."""
    visible = z_buffer.copy()
    for row in range(z_buffer.shape[0]):
        horizon = np.inf
        for column in range(z_buffer.shape[1]):
            horizon = min(horizon + depth_per_pixel, z_buffer[row, column])
            if z_buffer[row, column] > horizon:
                visible[row, column] = np.inf
    return visible


@kernel
def _add_noise(
    z_buffer: np.ndarray,
    sensor: Sensor,
    pixel_mm: float,
    fine: np.ndarray,
    coarse: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    height, width = z_buffer.shape
    image = np.zeros((height, width), np.float32)
    blur_radius = int(1.2 * sensor.blur / pixel_mm + 0.5)
    first_z = z_buffer.min()

    def read_noise(tile: np.ndarray, channel: int, row: int, column: int) -> float:
        return tile[(row + offsets[channel, 0]) & 255, (column + offsets[channel, 1]) & 255]

    for row in range(height):
        for column in range(width):
            i = round(row + read_noise(fine, 0, row, column) * sensor.edge_jitter / pixel_mm)
            j = round(column + read_noise(fine, 1, row, column) * sensor.edge_jitter / pixel_mm)
            i, j = min(max(i, 1), height - 2), min(max(j, 1), width - 2)
            z = z_buffer[i, j]
            above, below = z_buffer[i - 1, j], z_buffer[i + 1, j]
            left, right = z_buffer[i, j - 1], z_buffer[i, j + 1]
            nearest = min(above, below, left, right)
            if z > nearest + _EDGE_STEP_MM and sensor.flying_fraction > 0:
                magnitude = abs(read_noise(fine, 2, row, column))
                flying_z = nearest + 8 + 2.5 * sensor.edge_falloff * magnitude + 25 * magnitude**2
                if read_noise(fine, 3, row, column) > 2 - 3.3 * sensor.flying_fraction and flying_z < z:
                    image[row, column] = flying_z
                    continue
            if not np.isfinite(z):
                if (
                    sensor.speckle > 0
                    and np.isfinite(first_z)
                    and read_noise(coarse, 7, row, column) > 1.2
                    and read_noise(fine, 3, row, column) > 2 - 3.3 * sensor.speckle
                ):
                    image[row, column] = first_z + 170 + 50 * read_noise(fine, 4, row, column)
                continue
            if sensor.dropout > 0 and read_noise(coarse, 5, row, column) > 2.6 - 7.5 * sensor.dropout:
                continue
            slope_down, slope_right = min(abs(below - z), abs(above - z)), min(abs(right - z), abs(left - z))
            cosine = pixel_mm / np.sqrt(pixel_mm**2 + slope_down**2 + slope_right**2)
            if cosine < sensor.min_cosine * (1 + 0.4 * read_noise(fine, 2, row, column)):
                continue
            total, weight = float(z), 1.0
            for a in range(max(i - blur_radius, 0), min(i + blur_radius + 1, height)):
                for b in range(max(j - blur_radius, 0), min(j + blur_radius + 1, width)):
                    is_similar = abs(z_buffer[a, b] - z) < 5 * sensor.blur
                    total += z_buffer[a, b] if is_similar else 0.0
                    weight += is_similar
            step = z + _EDGE_STEP_MM
            exposure = (int(above > step) + int(below > step) + int(left > step) + int(right > step)) / 2
            image[row, column] = (
                total / weight
                + sensor.pixel_noise * read_noise(fine, 4, row, column)
                + sensor.smooth_noise * read_noise(coarse, 6, row, column)
                + sensor.edge_falloff * min(exposure, 1.0) * abs(1 + 0.5 * read_noise(fine, 2, row, column))
            )
    return image
