"""Agreement of labels with depth images, to decide between two interpretations of a label file.

An agreement is a boolean per keypoint: whether it can lie on a hand in that image. Depth alone decides, so a
failed track or a camera without a pose does not matter.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labeltool.store import Recording
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.camera import Camera, FloatArray

type Agreement = NDArray[np.bool_]

MAX_SAMPLE_COUNT = 30
"""The number of labeled images that suffices for a comparison."""

_DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 8])
_RING = np.vstack([[0, 0], _DIRECTIONS[::2], -_DIRECTIONS[::2]])
_CLICK_TOLERANCE_PIXELS = 2.0
_MAX_GAP_MM = 10.0
"""A joint may lie this far in front of the surface."""
_RIDGE_RADII_MM = (15.0, 35.0, 60.0)
"""These reach beyond a finger, several fingers and a palm."""
_MIN_RIDGE_HEIGHT_MM = 10.0
_MAX_HAND_DEPTH_MM = 150.0
"""The maximum distance along z of a hand's surface from its median."""
_MIN_HIT_RATE = 0.75
_MIN_MISS_RATIO = 3.0
_MIN_MISS_COUNT_DIFFERENCE = 8


def compute_click_agreement(camera: Camera, depth: NDArray[np.float32], pixels: FloatArray) -> Agreement:
    """Return (N,) which `pixels` (N, 2) lie on one object of a hand's thickness in `depth` (H, W), in mm."""
    candidates = pixels[:, None] + _CLICK_TOLERANCE_PIXELS * _RING
    z = _read_depths(depth, candidates, np.inf).min(axis=1)
    is_valid = np.isfinite(z)
    z = np.where(is_valid, z, 1)
    radii = np.multiply.outer(camera.fx / z, _RIDGE_RADII_MM)
    offsets = radii[:, :, None, None] * _DIRECTIONS
    first, second = (_read_depths(depth, pixels[:, None, None] + sign * offsets, np.inf) for sign in (1, -1))
    # Inverse depth is linear on a plane, so the harmonic mean of opposite samples removes a table's slant.
    heights = 2 / (1 / first + 1 / second + 1e-9) - z[:, None, None]
    # Both sides must recede, or else the edge of any surface would count.
    is_receding = np.minimum(first, second) > z[:, None, None] + _MIN_RIDGE_HEIGHT_MM / 2
    is_on_ridge = is_valid & ((heights > _MIN_RIDGE_HEIGHT_MM) & is_receding).any(axis=(1, 2))
    median_z = np.median(z[is_on_ridge]) if is_on_ridge.any() else 0
    return np.asarray(is_on_ridge & (np.abs(z - median_z) < _MAX_HAND_DEPTH_MM))


def compute_record_agreement(
    recording: Recording, frame: int, view: int | None, records: Sequence[KeypointRecord], mm_per_unit: float
) -> Agreement:
    """Return (N,) which of one image's `records` agree with `frame`. `view` is None for world positions."""
    values, cameras = np.array([record.values for record in records], float), recording.cameras_at(frame)
    if view is not None:
        camera = cameras[view]
        scale = np.divide(
            (camera.width, camera.height), records[0].image_size or (camera.width, camera.height)
        )
        return compute_click_agreement(
            camera, recording.depth(frame, view), (values[:, :2] + 0.5) * scale - 0.5
        )
    agreement = np.full(len(records), recording.is_present[frame].any())
    for index, camera in enumerate(cameras):
        if camera.posed and recording.is_present[frame, index]:
            points = mm_per_unit * values
            candidates = camera.project(points)[:, None] + _CLICK_TOLERANCE_PIXELS * _RING
            # A pixel outside the image cannot contradict the position.
            surface_z = _read_depths(recording.depth(frame, index), candidates, 0).min(axis=1)
            agreement &= surface_z < np.abs(camera.to_camera(points)[:, 2]) + _MAX_GAP_MM
    return agreement


def is_clearly_better(first: Sequence[Agreement], second: Sequence[Agreement]) -> bool:
    """Return whether the agreements `first`, one per image, are good and the corresponding `second` not."""
    pairs = zip(first, second, strict=True)
    counts = np.reshape([(np.sum(~one), np.sum(~other), len(one)) for one, other in pairs], (-1, 3))
    first_misses, second_misses, total = counts.sum(axis=0)
    # An image's keypoints are correlated, so a few wrong labels must not decide.
    win_count = np.sum(counts[:, 0] < counts[:, 1])
    return bool(
        first_misses <= (1 - _MIN_HIT_RATE) * total
        and second_misses >= _MIN_MISS_RATIO * first_misses + _MIN_MISS_COUNT_DIFFERENCE
        and win_count > len(counts) / 2
    )


def _read_depths(depth: NDArray[np.float32], pixels: FloatArray, outside_value: float) -> FloatArray:
    """Return `depth` at `pixels` (..., 2): infinity without a reading, and `outside_value` outside it."""
    is_inside = ((pixels > -0.5) & (pixels < np.subtract(depth.shape[::-1], 0.5))).all(axis=-1)
    u, v = np.moveaxis(np.where(is_inside[..., None], pixels, 0).round().astype(int), -1, 0)
    return np.where(is_inside, np.where(depth[v, u] > 0, depth[v, u], np.inf), outside_value)
