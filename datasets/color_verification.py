"""Verification of a color camera: the contours in the depth must coincide with edges in the color images.

Each contour point is projected into the color image, and scores the image gradient along its normal there and
at every shift nearby. A right camera has its best mean score at no shift, in every part of the image.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.color_camera import project_visible_points, resize_camera

_FOCAL_PIXELS = 300
"""Both images are reduced to this focal length. The other lengths in pixels refer to it."""
_MAX_SHIFT_PIXELS = 20
_TOLERANCE_PIXELS = 3.7
"""0.7 degrees. A sensor's own alignment errs by nearly as much."""
_MAX_HOLE_PIXELS = 19
_MIN_STEP_RATIO = 0.04
"""The least relative depth difference across a contour."""
_ORIENTATION_COUNT = 8
_MAX_POINTS_PER_IMAGE = 1000
_MIN_POINT_COUNT = 100
_NOISE_GRADIENT = 0.01
"""A gradient per pixel, as a fraction of the image's range, below which an edge counts less."""
_MIN_PEAK_DEVIATIONS = 4.0
"""The least height of a peak of the mean score, in standard deviations over all shifts."""
_MIN_PEAK_CONTRAST = 1.4
"""The least ratio of a peak to the mean over all shifts."""
_MIN_PART_AGREEMENT = 0.75
_MAX_CONTRADICTING_AGREEMENT = 0.6
_NEAR_FRACTION = 0.3


class Verification(NamedTuple):
    """`is_confirmed` is None if the images do not decide.

    If it is False, `offset_pixels` is the distance from the contours to the edges, in color pixels.
    """

    is_confirmed: bool | None
    offset_pixels: float = 0.0


class _Peak(NamedTuple):
    """The best shift. `agreement` is the best score within the tolerance, as a fraction of its score."""

    distance: float
    agreement: float


class _Contours(NamedTuple):
    """Contour points: `pixels` (N, 2) in the reduced color image, `z` (N,) in mm, and `scores` by shift.

    `orientations` (N,) is the index of each normal's direction, and `scores` is (N, shifts, shifts).
    """

    pixels: FloatArray
    z: FloatArray
    orientations: NDArray[np.int64]
    scores: NDArray[np.float32]


def verify_color_camera(
    frames: Iterable[tuple[NDArray[Any], NDArray[Any]]], depth_camera: Camera, color_camera: Camera
) -> Verification:
    """Test `color_camera` on `frames`: pairs of depth (H, W) in mm and its color or infrared image."""
    parts = [_score_contours(depth, image, depth_camera, color_camera) for depth, image in frames]
    if sum(len(part.z) for part in parts) < _MIN_POINT_COUNT:
        return Verification(None)
    contours = _Contours(*map(np.concatenate, zip(*parts, strict=True)))
    peak = _find_peak(contours, np.ones(len(contours.z), bool))
    if peak is None:
        return Verification(None)
    if peak.agreement < _MAX_CONTRADICTING_AGREEMENT:
        return Verification(False, peak.distance * max(color_camera.fx / _FOCAL_PIXELS, 1))
    # Another lens displaces the outer parts of the image, and another viewpoint the near ones.
    low, high = np.quantile(contours.pixels, [1 / 3, 2 / 3], axis=0)
    is_near = contours.z <= np.quantile(contours.z, _NEAR_FRACTION)
    masks = [is_near, *(contours.pixels <= low).T, *(contours.pixels >= high).T]
    part_peaks = filter(None, (_find_peak(contours, mask) for mask in masks))
    is_confirmed = peak.agreement == 1 and all(part.agreement > _MIN_PART_AGREEMENT for part in part_peaks)
    return Verification(is_confirmed or None)


def _find_peak(contours: _Contours, mask: NDArray[np.bool_]) -> _Peak | None:
    """Return the best shift of the contour points in `mask` (N,), or None if none stands out."""
    # A long straight contour must not outweigh the others, since it allows any shift along itself.
    counts = np.bincount(contours.orientations[mask], minlength=_ORIENTATION_COUNT)
    weights = (mask / np.maximum(counts, counts.mean() / 2 + 1)[contours.orientations]).astype(np.float32)
    scores = np.tensordot(weights, contours.scores, 1)
    heights = scores - scores.mean()
    if heights.max() <= max(_MIN_PEAK_DEVIATIONS * scores.std(), (_MIN_PEAK_CONTRAST - 1) * scores.mean()):
        return None
    distances = np.hypot(*np.indices(scores.shape) - _MAX_SHIFT_PIXELS)
    agreement = heights[distances <= _TOLERANCE_PIXELS].max() / heights.max()
    return _Peak(float(distances.flat[heights.argmax()]), float(agreement))


def _score_contours(
    depth: NDArray[Any], image: NDArray[Any], depth_camera: Camera, color_camera: Camera
) -> _Contours:
    scale = min(_FOCAL_PIXELS / color_camera.fx, 1)
    camera = resize_camera(
        color_camera, (round(color_camera.width * scale), round(color_camera.height * scale))
    )
    points, angles = _find_contours(depth, depth_camera)
    pixels, z = project_visible_points(camera, points)
    selected = np.flatnonzero(np.isfinite(z))
    selected = np.random.default_rng(0).permutation(selected)[:_MAX_POINTS_PER_IMAGE]
    roll = np.arctan2(camera.rotation[1, 0], camera.rotation[0, 0])
    orientations = np.rint((angles[selected] + roll) / np.pi * _ORIENTATION_COUNT).astype(int)
    padding = (_MAX_SHIFT_PIXELS, _MAX_SHIFT_PIXELS)
    edges = _compute_edge_strengths(image, camera.size)
    edges = np.pad(edges, ((0, 0), padding, padding), constant_values=edges.mean())
    windows = sliding_window_view(edges, (2 * _MAX_SHIFT_PIXELS + 1,) * 2, axis=(1, 2))
    columns, rows = np.rint(pixels[selected]).astype(int).T
    orientations %= _ORIENTATION_COUNT
    return _Contours(pixels[selected], z[selected], orientations, windows[orientations, rows, columns])


def _find_contours(depth: NDArray[Any], camera: Camera) -> tuple[FloatArray, FloatArray]:
    """Return points (N, 3) on the occluding contours of `depth`, in camera mm, and normal angles (N,)."""
    stride = max(round(camera.fx / _FOCAL_PIXELS), 1)
    z = depth[::stride, ::stride].astype(np.float32)
    # A hole next to a contour is the foreground's shadow, so it belongs to the background.
    z = ndimage.median_filter(np.where(z > 0, z, ndimage.maximum_filter(z, _MAX_HOLE_PIXELS)), 3)
    log_z = np.log(np.maximum(z, 1))
    gradient_y, gradient_x = (ndimage.gaussian_filter(log_z, 1.5, order) for order in ((1, 0), (0, 1)))
    is_contour = (
        (ndimage.maximum_filter(log_z, 3) - log_z > _MIN_STEP_RATIO)
        & (log_z - ndimage.minimum_filter(log_z, 3) < _MIN_STEP_RATIO / 2)
        & (depth[::stride, ::stride] > 0)
    )
    rows, columns = np.nonzero(is_contour)
    angles = np.arctan2(gradient_y[is_contour], gradient_x[is_contour])
    pixels = stride * np.column_stack([columns + np.cos(angles) / 2, rows + np.sin(angles) / 2])
    local = replace(camera, rotation=np.eye(3), translation=np.zeros(3))
    return local.unproject(pixels, z[is_contour]), angles


def _compute_edge_strengths(image: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float32]:
    """Return the contrast-normalized gradient of `image` at `size` along each normal: (normals, H, W)."""
    planes = np.moveaxis(np.atleast_3d(image)[..., :3], -1, 0).astype(np.float32)
    channels = np.array([Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in planes])
    channels /= max(float(np.percentile(channels, 99)), 1e-6)
    y, x = (ndimage.gaussian_filter(channels, 1.0, order, axes=(1, 2)) for order in ((1, 0), (0, 1)))
    xx, xy, yy = ((first * second).mean(axis=0) for first, second in ((x, x), (x, y), (y, y)))
    angles = np.linspace(0, np.pi, _ORIENTATION_COUNT, endpoint=False, dtype=np.float32)[:, None, None]
    energy = xx * np.cos(angles) ** 2 + xy * np.sin(2 * angles) + yy * np.sin(angles) ** 2
    return np.sqrt(energy.clip(0) / (ndimage.uniform_filter(xx + yy, 15) + _NOISE_GRADIENT**2))
