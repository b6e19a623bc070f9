"""The terms of the fit's energy, with their Gauss-Newton derivatives with respect to spheres and markers.

Each residual depends on one capsule or one marker, so its derivatives are accumulated in that capsule's or
marker's *block*: an (8, 9) array with the Hessian over the (x, y, z, radius) of two spheres, and the gradient
as its last column. Both are halved. A marker's block uses the first three rows. `jacobians` maps the blocks
to pose and shape parameters. Spheres (S, 4) and markers are in world mm.
"""

from typing import NamedTuple

import numpy as np

from labeltool_model.fitting.types import HandArrays, Targets
from labeltool_model.hand.anatomy import CAPSULES, COLLISION_PAIRS, DIGIT_CAPSULE_COUNT, HAND_CAPSULE_COUNT
from labeltool_model.hand.collision import compute_penetration
from labeltool_model.jit import kernel
from labeltool_model.point_cloud import FOREIGN, OCCLUDER, PointClouds, get_point

ARM_WEIGHT = 0.3
"""Scales the derivatives of forearm points, which may lie on a sleeve. It does not scale their energy."""
FREE_SPACE_WEIGHT = 4.0
"""The weight of one free-space probe relative to one depth point."""
COLLISION_WEIGHT = 0.3
COLLISION_TOLERANCE_MM = 2.5
"""The penetration depth that has no cost, to allow for soft tissue."""
TARGET_SCALE = 2.0
"""The default scale of the target term's robust loss, in standard deviations."""

# The histogram for the median surface distance. It excludes points beyond its range as outliers.
_BIN_COUNT = 200
_BIN_WIDTH_MM = 0.1


class Scan(NamedTuple):
    """One frame's points, in a structure-of-arrays layout for SIMD instructions."""

    points: np.ndarray
    """(3, n) float32 world mm."""
    rays: np.ndarray
    """(4, n) float32: the unit direction from each point's camera, and the distance in mm."""
    view_indices: np.ndarray
    """(n,) int64."""
    camera_centers: np.ndarray
    """(V, 3) world mm."""
    is_occluder: np.ndarray
    """(n,) whether the point may occlude the hand but does not lie on it."""
    is_foreign: np.ndarray
    """(n,) whether it is an occluder on another hand, which this hand must not penetrate."""


@kernel
def unpack_scan(clouds: PointClouds, row: int) -> Scan:
    """Return cloud `row` of `clouds` as a `Scan`."""
    point_count = clouds.counts[row]
    scan = Scan(
        np.empty((3, point_count), np.float32),
        np.empty((4, point_count), np.float32),
        np.empty(point_count, np.int64),
        clouds.camera_centers[row],
        np.empty(point_count, np.bool_),
        np.empty(point_count, np.bool_),
    )
    for n in range(point_count):
        point = get_point(clouds, row, n)
        view = clouds.packed[row, n, 3] % OCCLUDER
        scan.is_occluder[n] = clouds.packed[row, n, 3] >= OCCLUDER
        scan.is_foreign[n] = clouds.packed[row, n, 3] >= FOREIGN
        x = point[0] - scan.camera_centers[view, 0]
        y = point[1] - scan.camera_centers[view, 1]
        z = point[2] - scan.camera_centers[view, 2]
        distance = np.sqrt(x * x + y * y + z * z)
        scan.points[0, n], scan.points[1, n], scan.points[2, n] = point
        scan.rays[0, n], scan.rays[1, n], scan.rays[2, n] = x / distance, y / distance, z / distance
        scan.rays[3, n] = distance
        scan.view_indices[n] = view
    return scan


@kernel
def _add_residual(
    blocks: np.ndarray,
    capsule: int,
    t: float,
    derivative: tuple[float, float, float, float],
    residual: float,
    weight: float,
) -> None:
    """Accumulate `residual`, with `derivative` with respect to the sphere at `t` (0-1) along `capsule`."""
    a, b, c, d = derivative
    row = (a * (1 - t), b * (1 - t), c * (1 - t), d * (1 - t), a * t, b * t, c * t, d * t, residual)
    for i in range(8):
        for j in range(9):
            blocks[capsule, i, j] += weight * row[i] * row[j]


@kernel
def _interpolate_sphere(spheres: np.ndarray, capsule: int, t: float) -> tuple[float, float, float, float]:
    """Return x, y, z and radius of the sphere at `t` (0-1) along `capsule`."""
    a, b = CAPSULES[capsule, 0], CAPSULES[capsule, 1]
    return (
        spheres[a, 0] * (1 - t) + spheres[b, 0] * t,
        spheres[a, 1] * (1 - t) + spheres[b, 1] * t,
        spheres[a, 2] * (1 - t) + spheres[b, 2] * t,
        spheres[a, 3] * (1 - t) + spheres[b, 3] * t,
    )


@kernel
def find_nearest_capsules(
    points: np.ndarray, point_count: int, spheres: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nearest surface point of the first `point_count` of `points` (3, n), in world mm.

    The three arrays are the signed distance (negative inside), the capsule index, and the parameter (0-1)
    along that capsule.
    """
    f32 = np.float32
    min_distances = np.full(point_count, 1e9, f32)
    capsules = np.zeros(point_count, np.int32)
    parameters = np.zeros(point_count, f32)
    xs, ys, zs = points[0], points[1], points[2]
    for capsule in range(len(CAPSULES)):
        a, b = spheres[CAPSULES[capsule, 0]], spheres[CAPSULES[capsule, 1]]
        ax, ay, az, radius = f32(a[0]), f32(a[1]), f32(a[2]), f32(a[3])
        ux, uy, uz, taper = f32(b[0] - a[0]), f32(b[1] - a[1]), f32(b[2] - a[2]), f32(b[3] - a[3])
        inverse_squared_length = f32(1) / (ux * ux + uy * uy + uz * uz + f32(1e-6))
        for n in range(point_count):
            x, y, z = xs[n] - ax, ys[n] - ay, zs[n] - az
            t = min(max((x * ux + y * uy + z * uz) * inverse_squared_length, f32(0)), f32(1))
            x, y, z = x - t * ux, y - t * uy, z - t * uz
            distance = np.sqrt(x * x + y * y + z * z) - radius - t * taper
            is_closer = distance < min_distances[n]
            min_distances[n] = distance if is_closer else min_distances[n]
            capsules[n] = np.int32(capsule) if is_closer else capsules[n]
            parameters[n] = t if is_closer else parameters[n]
    return min_distances, capsules, parameters


@kernel
def add_depth_term(
    scan: Scan,
    point_count: int,
    spheres: np.ndarray,
    hand: HandArrays,
    kernel_scale: float,
    blocks: np.ndarray,
) -> tuple[float, float, float, float]:
    """Penalize the distance of the first `point_count` points from the surface that faces their camera.

    The loss is Geman-McClure with scale `kernel_scale * hand.noise`. Return the energy, the mean loss (0-1),
    the median distance in mm, and the fraction of the points that lie on the hand. The energy also penalizes
    foreign points inside the hand.
    """
    distances, capsules, parameters = find_nearest_capsules(scan.points, point_count, spheres)
    weight = hand.point_weight * len(scan.view_indices) / point_count
    scale = kernel_scale * hand.noise
    loss = inlier_count = used_count = collision_energy = 0.0
    histogram = np.zeros(_BIN_COUNT)
    for n in range(point_count):
        penetration = -distances[n] - COLLISION_TOLERANCE_MM - hand.noise
        is_colliding = scan.is_foreign[n] and penetration > 0 and capsules[n] < HAND_CAPSULE_COUNT
        if scan.is_occluder[n] and not is_colliding:
            continue
        capsule, t = capsules[n], parameters[n]
        x, y, z, radius = _interpolate_sphere(spheres, capsule, t)
        x, y, z = scan.points[0, n] - x, scan.points[1, n] - y, scan.points[2, n] - z
        ray_offset = x * scan.rays[0, n] + y * scan.rays[1, n] + z * scan.rays[2, n]
        distance = np.sqrt(x * x + y * y + z * z) + 1e-9
        if is_colliding:
            derivative = (x / distance, y / distance, z / distance, 1.0)
            _add_residual(blocks, capsule, t, derivative, penetration, weight)
            collision_energy += weight * penetration**2
            continue
        used_count += 1
        residual = distance - radius
        radius_derivative = -1.0
        if ray_offset > 0.3 * distance:
            # The nearest surface point is back-facing, so match the point to the silhouette instead.
            u = x - ray_offset * scan.rays[0, n]
            v = y - ray_offset * scan.rays[1, n]
            w = z - ray_offset * scan.rays[2, n]
            to_silhouette = radius / (np.sqrt(u * u + v * v + w * w) + 1e-9)
            x, y, z = x - to_silhouette * u, y - to_silhouette * v, z - to_silhouette * w
            distance = residual = np.sqrt(x * x + y * y + z * z) + 1e-9
            radius_derivative = -(x * u + y * v + z * w) * to_silhouette / (radius * distance)
        attenuation = 1 / (1 + (residual / scale) ** 2)
        loss += 1 - attenuation
        if capsule < HAND_CAPSULE_COUNT:
            inlier_count += attenuation**2
            if abs(residual) < _BIN_COUNT * _BIN_WIDTH_MM:
                histogram[int(abs(residual) / _BIN_WIDTH_MM)] += 1
        robust_weight = weight * attenuation**2 * (1 if capsule < HAND_CAPSULE_COUNT else ARM_WEIGHT)
        derivative = (-x / distance, -y / distance, -z / distance, radius_derivative)
        _add_residual(blocks, capsule, t, derivative, residual, robust_weight)
    cumulative_counts = np.cumsum(histogram)
    median = _BIN_WIDTH_MM * (np.sum(cumulative_counts < cumulative_counts[-1] / 2) + 0.5)
    energy = weight * scale**2 * loss + collision_energy
    return energy, loss / max(used_count, 1), median, inlier_count / point_count


@kernel
def add_free_space_term(
    scan: Scan, point_count: int, spheres: np.ndarray, hand: HandArrays, blocks: np.ndarray
) -> float:
    """Penalize fingers in space that a camera observes as empty, and return the energy.

    Two probes lie on the axis of each digit capsule and of the first palm capsule. In every view, each probe
    should be at or behind one of the first `point_count` points of `scan`. The loss is Cauchy.
    """
    f32 = np.float32
    probe_count, view_count = 2 * DIGIT_CAPSULE_COUNT + 2, len(scan.camera_centers)
    probe_rays = np.ones((view_count, 4, probe_count), f32)
    min_squared_gaps = np.full((view_count, probe_count), 1e9, f32)
    nearest_points = np.zeros((view_count, probe_count), np.int32)
    view_point_counts = np.zeros(view_count)
    for probe in range(probe_count):
        center = _interpolate_sphere(spheres, probe // 2, 0.5 + probe % 2 / 2)
        for view in range(view_count):
            x = center[0] - scan.camera_centers[view, 0]
            y = center[1] - scan.camera_centers[view, 1]
            z = center[2] - scan.camera_centers[view, 2]
            distance = np.sqrt(x * x + y * y + z * z)
            probe_rays[view, 0, probe] = x / distance
            probe_rays[view, 1, probe] = y / distance
            probe_rays[view, 2, probe] = z / distance
            probe_rays[view, 3, probe] = distance
    for n in range(point_count):
        view = scan.view_indices[n]
        px, py, pz, point_distance = scan.rays[0, n], scan.rays[1, n], scan.rays[2, n], scan.rays[3, n]
        view_point_counts[view] += len(scan.view_indices) / point_count
        for probe in range(probe_count):
            x = probe_rays[view, 0, probe] - px
            y = probe_rays[view, 1, probe] - py
            z = probe_rays[view, 2, probe] - pz
            distance = probe_rays[view, 3, probe]
            depth_gap = max(point_distance - distance, f32(0))
            squared_gap = (x * x + y * y + z * z) * distance * distance + depth_gap**2
            is_closer = squared_gap < min_squared_gaps[view, probe]
            min_squared_gaps[view, probe] = squared_gap if is_closer else min_squared_gaps[view, probe]
            nearest_points[view, probe] = np.int32(n) if is_closer else nearest_points[view, probe]
    # A sparser sample of the points leaves wider gaps between them.
    tolerance = 3 * np.sqrt(len(scan.view_indices) / point_count)
    scale = 3 * hand.noise
    energy = 0.0
    for view in range(view_count):
        # A view with few points may be occluded, so it gets less weight.
        weight = FREE_SPACE_WEIGHT * hand.point_weight * min(view_point_counts[view] / 250, 1) ** 2
        for probe in range(probe_count):
            gap, n = np.sqrt(min_squared_gaps[view, probe]), nearest_points[view, probe]
            if weight > 0 and gap > tolerance:
                probe_distance = probe_rays[view, 3, probe]
                target_distance = max(probe_distance, scan.rays[3, n])
                x = probe_rays[view, 0, probe] * probe_distance - scan.rays[0, n] * target_distance
                y = probe_rays[view, 1, probe] * probe_distance - scan.rays[1, n] * target_distance
                z = probe_rays[view, 2, probe] * probe_distance - scan.rays[2, n] * target_distance
                residual = gap - tolerance
                cauchy_factor = 1 + (residual / scale) ** 2
                capsule, t = probe // 2, 0.5 + probe % 2 / 2
                derivative = (x / gap, y / gap, z / gap, 0.0)
                _add_residual(blocks, capsule, t, derivative, residual, weight / cauchy_factor)
                energy += weight * scale**2 * np.log(cauchy_factor)
    return energy


@kernel
def add_collision_term(spheres: np.ndarray, blocks: np.ndarray) -> float:
    """Penalize the squared penetration depth of COLLISION_PAIRS, and return the energy."""
    energy = 0.0
    for pair in range(len(COLLISION_PAIRS)):
        first, second = COLLISION_PAIRS[pair, 0], COLLISION_PAIRS[pair, 1]
        depth, s, t, x, y, z = compute_penetration(spheres, first, second)
        if depth > COLLISION_TOLERANCE_MM:
            residual = depth - COLLISION_TOLERANCE_MM
            # Each capsule gets half of the residual, which avoids a block that couples the two.
            _add_residual(blocks, first, s, (-x, -y, -z, 0.0), residual / 2, 2 * COLLISION_WEIGHT)
            _add_residual(blocks, second, t, (x, y, z, 0.0), residual / 2, 2 * COLLISION_WEIGHT)
            energy += COLLISION_WEIGHT * residual**2
    return energy


@kernel
def add_target_term(
    targets: Targets, row: int, markers: np.ndarray, scale: float, blocks: np.ndarray
) -> float:
    """Penalize the Mahalanobis distance of `markers` (T, >= 3) from `row` of `targets`; return the energy.

    The loss is Cauchy, with `scale` in standard deviations. `blocks` (T, 8, 9) must be zeroed.
    """
    energy = 0.0
    for m in range(len(markers)):
        squared_distance = 0.0
        for i in range(3):
            for j in range(3):
                blocks[m, i, j] = targets.information[row, m, i, j]
                blocks[m, i, 8] += blocks[m, i, j] * (markers[m, j] - targets.positions[row, m, j])
            squared_distance += blocks[m, i, 8] * (markers[m, i] - targets.positions[row, m, i])
        cauchy_factor = 1 + squared_distance / (3 * scale**2)
        energy += 3 * scale**2 * np.log(cauchy_factor)
        for i in range(3):
            for j in range(9):
                blocks[m, i, j] /= cauchy_factor
    return energy
