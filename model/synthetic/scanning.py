"""Point clouds of procedural scenes, as random rigs of simulated cameras record them."""

from typing import NamedTuple

import numpy as np

from labeltool_datasets.limits import MAX_VIEWS
from labeltool_model.hand import anatomy
from labeltool_model.hand.pose_prior import sample_angles
from labeltool_model.hand.render import rasterize_capsules
from labeltool_model.jit import kernel
from labeltool_model.point_cloud import CLOUD_RADIUS_MM, POINT_SPACING_MM, PointClouds
from labeltool_model.synthetic.scenes import (
    SyntheticScene,
    sample_arm_cut,
    sample_empty_scene,
    sample_hand_scene,
)
from labeltool_model.synthetic.sensor import Sensor, sample_sensor, simulate_depth
from labeltool_model.synthetic.solids import render_solid
from labeltool_model.synthetic.vectors import normalize, sample_axes, sample_direction

_VIEW_COUNT_CDF = np.cumsum([0.54, 0.27, 0.13, 0.035, 0.01, 0.005, 0.005])
_MIN_HAND_POINTS = 20
"""With fewer visible points on the hand, a scan counts as having no hand."""


class _Rig(NamedTuple):
    """What the cameras of one scan have in common."""

    sensor: Sensor
    crop_center: np.ndarray
    """(3,) mm in the scene's frame."""
    scale: float
    """The factor from the scene's frame to the cloud's."""
    surface_offset: float
    """How many mm too far the sensor reads the dilated surface."""
    table_margin: float | None
    """Points within this many mm of the table are masked as background. None keeps the table."""


def sample_scans(
    rng: np.random.Generator, count: int, search_fraction: float = 0.27
) -> tuple[PointClouds, np.ndarray]:
    """Return `count` clouds around the origin, and the joints (count, 21, 3) of their right hands in mm.

    The fraction `search_fraction` of them is what the detector encounters: off center, of unknown size, or
    without a hand, in which case the joints are NaN. Points that are not on the hand or its forearm are
    marked as occluders.
    """
    clouds, joints = PointClouds.empty(count, MAX_VIEWS), np.full((count, anatomy.JOINT_COUNT, 3), np.nan)
    for row, (angles, second_angles) in enumerate(sample_angles(rng, 2 * count).reshape(count, 2, -1)):
        kind = rng.uniform() / max(search_fraction, 1e-9)
        scale = np.exp(rng.uniform(np.log(0.66), np.log(1.28)) if kind < 1.3 else rng.normal(0, 0.03))
        if kind < 0.27:
            scene, crop_center = sample_empty_scene(rng), np.zeros(3)
        else:
            scene = sample_hand_scene(rng, angles, second_angles if kind > 1 and rng.random() < 0.1 else None)
            assert scene.hand is not None
            if kind < 0.47:
                fraction = rng.uniform(0.38, 1.3)
                crop_center = scene.hand.elbow * fraction + rng.normal(0, 15, 3)
                scene.arm_cut = sample_arm_cut(rng, scene.hand, fraction) if rng.random() < 0.6 else None
            else:
                offset = rng.uniform(20, 110) if kind < 1 else abs(rng.normal(0, 10))
                crop_center = anatomy.CENTER_WEIGHTS @ scene.hand.joints + offset * sample_direction(rng)
                joints[row] = scale * (scene.hand.joints - crop_center)
        points, is_hand, camera_centers = _scan_scene(rng, scene, crop_center, scale)
        clouds.put(row, np.zeros(3), points, rng, ~is_hand)
        clouds.camera_centers[row, : len(camera_centers)] = camera_centers
        wrist, knuckle = joints[row, [0, 9]]
        if np.sum((np.concatenate(points)[is_hand] - wrist) @ (knuckle - wrist) > 0) < _MIN_HAND_POINTS:
            joints[row] = np.nan
    return clouds, joints


def _scan_scene(
    rng: np.random.Generator, scene: SyntheticScene, crop_center: np.ndarray, scale: float
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return each view's points (n, 3), which of all points are on the hand, and camera centers (V, 3).

    Coordinates are mm from `crop_center`, multiplied by `scale`.
    """
    uniform, sensor = rng.uniform, sample_sensor(rng)
    if scene.hand is None and uniform() < 0.4:
        sensor = sensor._replace(dropout=uniform(0.2, 0.45))
    table_margin = uniform(4, 15) if scene.table and uniform() < (0.55 if scene.hand else 0.3) else None
    rig = _Rig(sensor, crop_center, scale, sensor.dilation * uniform(0.4, 1.1), table_margin)
    calibration_error, angular_range = uniform(0, 5) * (uniform() < 0.5), uniform(0.7, 2.5)
    views, hand_masks, camera_centers = [], [], []
    for view in range(1 + np.searchsorted(_VIEW_COUNT_CDF, uniform())):
        direction = normalize(scene.camera_direction + (view > 0) * angular_range * sample_direction(rng))
        if scene.table and (height := direction @ scene.table.normal) < 0.1:
            direction = normalize(direction + (0.3 - 2 * min(height, 0)) * scene.table.normal)
        distance = np.exp(uniform(np.log(270), np.log(1200)))
        points, is_hand = _scan_view(rng, scene, rig, direction, distance)
        views.append(points + rng.normal(0, calibration_error, 3) * (view > 0))
        hand_masks.append(is_hand)
        camera_centers.append(direction * distance)
    return views, np.concatenate(hand_masks), np.array(camera_centers)


def _scan_view(
    rng: np.random.Generator, scene: SyntheticScene, rig: _Rig, direction: np.ndarray, distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points (n, 3) of a camera at `distance` mm along `direction`, and which are on the hand."""
    axes, pixel_mm = sample_axes(rng, -direction), POINT_SPACING_MM * rng.uniform(0.8, 1.3)
    focal, size = distance / pixel_mm, int(2.1 * CLOUD_RADIUS_MM / pixel_mm)
    hand_buffer, other_buffer = _render_scene(scene, rig, axes, distance, focal, size)
    z_buffer = np.minimum(hand_buffer, other_buffer) + np.float32(rig.surface_offset)
    depth = simulate_depth(z_buffer, rig.sensor, pixel_mm, rng)
    if rng.random() < 0.1:
        depth[:, : rng.integers(int(0.6 * size))] = 0  # The image border.
    points, is_hand = _unproject(depth, hand_buffer, other_buffer, focal, axes, distance)
    unscaled, kept = points / rig.scale + rig.crop_center, np.ones(len(points), bool)
    if scene.table and rig.table_margin:
        kept &= (unscaled - scene.table.point) @ scene.table.normal > rig.table_margin
    if scene.arm_cut:
        kept &= (unscaled - scene.arm_cut.point) @ scene.arm_cut.normal < rng.uniform(0, 40)
    return points[kept], is_hand[kept]


def _render_scene(
    scene: SyntheticScene, rig: _Rig, axes: np.ndarray, distance: float, focal: float, size: int
) -> np.ndarray:
    """Return the z-buffers (2, size, size) of the hand and of everything else, in camera mm."""
    buffers = np.full((2, size, size), np.inf, np.float32)
    intrinsics, dilation = (focal, focal, (size - 1) / 2, (size - 1) / 2), rig.sensor.dilation

    def to_camera(points: np.ndarray) -> np.ndarray:
        return np.asarray(rig.scale * (points - rig.crop_center) @ axes.T + (0, 0, distance))

    def render_capsules(buffer: np.ndarray, spheres: np.ndarray, capsules: np.ndarray) -> None:
        radii = (rig.scale * spheres[:, 3:] + dilation).clip(1.5)
        rasterize_capsules(buffer, intrinsics, np.hstack([to_camera(spheres[:, :3]), radii]), capsules)

    if scene.hand:
        render_capsules(buffers[0], scene.hand.spheres, scene.hand.capsules)
    if scene.capsules:
        spheres = np.concatenate(scene.capsules).reshape(-1, 4)
        render_capsules(buffers[1], spheres, np.arange(len(spheres)).reshape(-1, 2))
    for solid in scene.solids:
        half_extents = rig.scale * solid.half_extents + max(dilation, 0)
        to_unit, radius = solid.axes @ axes.T / half_extents[:, None], np.sqrt(half_extents @ half_extents)
        render_solid(buffers[1], focal, int(solid.kind), to_camera(solid.center), to_unit, radius)
    return buffers


@kernel
def _unproject(
    depth: np.ndarray,
    hand_buffer: np.ndarray,
    other_buffer: np.ndarray,
    focal: float,
    axes: np.ndarray,
    distance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points (n, 3) of `depth` within CLOUD_RADIUS_MM of the origin, and which of them are on the
    hand.
    """
    size = len(depth)
    points, is_hand, count = np.empty((depth.size, 3)), np.empty(depth.size, np.bool_), 0
    for row in range(size):
        for column in range(size):
            z = depth[row, column]
            x, y = (column - (size - 1) / 2) / focal * z, (row - (size - 1) / 2) / focal * z
            if z <= 0 or x * x + y * y + (z - distance) ** 2 >= CLOUD_RADIUS_MM**2:
                continue
            for i in range(3):
                points[count, i] = x * axes[0, i] + y * axes[1, i] + (z - distance) * axes[2, i]
            # Noise displaces edges, so a reading belongs to the closest visible surface in its neighborhood.
            hand_gap, other_gap = 18.0, np.inf
            for i in range(max(row - 1, 0), min(row + 2, size)):
                for j in range(max(column - 1, 0), min(column + 2, size)):
                    penalty = 4.0 * (i != row or j != column)
                    if hand_buffer[i, j] < other_buffer[i, j]:
                        hand_gap = min(hand_gap, abs(hand_buffer[i, j] - z) + penalty)
                    else:
                        other_gap = min(other_gap, abs(other_buffer[i, j] - z) + penalty)
            is_hand[count] = hand_gap < min(other_gap, 18.0)
            count += 1
    return points[:count], is_hand[:count]
