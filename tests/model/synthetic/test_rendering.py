"""The vectorized projection and the solid renderer, against reference implementations."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from labeltool_model.network.projection import (
    CHANNEL_COUNT,
    DEPTH_UNIT,
    HALF_WIDTH,
    IMAGE_SIZE,
    VirtualCameras,
    project_clouds,
)
from labeltool_model.point_cloud import OCCLUDER, PointClouds
from labeltool_model.synthetic.solids import Solid, SolidKind, render_solid

FOCAL_LENGTH, DEPTH_SIZE = 120.0, 64
RAYS = np.dstack(
    [
        *np.meshgrid(*[(np.arange(DEPTH_SIZE) - (DEPTH_SIZE - 1) / 2) / FOCAL_LENGTH] * 2),
        np.ones((DEPTH_SIZE, DEPTH_SIZE)),
    ]
)


def project_by_loop(clouds, camera):
    """Return the image of one virtual `camera`, and the slot of each projected point by its index."""
    row, center, transform, view_mask, is_palm_aligned = camera
    pixels, slots = defaultdict(list), {}
    view_indices = clouds.packed[row, : clouds.counts[row], 3] % OCCLUDER
    for index, (point, view) in enumerate(zip(clouds.get_points(row), view_indices, strict=True)):
        camera_point = transform @ (point - center)
        if np.linalg.norm(camera_point) < HALF_WIDTH - 0.01 and view_mask >> view & 1:
            x, y = ((camera_point[:2] + HALF_WIDTH) * IMAGE_SIZE / (2 * HALF_WIDTH)).astype(int)
            ray = transform @ (center - clouds.camera_centers[row, view])
            pixels[y, x].append((camera_point[2], index, ray / np.linalg.norm(ray)))
    image = np.zeros((IMAGE_SIZE, IMAGE_SIZE, CHANNEL_COUNT))
    image[..., 7] = is_palm_aligned
    for (y, x), points in pixels.items():
        (near, _, near_ray), (far, _, far_ray) = min(points), max(points)
        image[y, x, :7] = 1, near / DEPTH_UNIT, far / DEPTH_UNIT, *near_ray, far_ray[2]
        slots |= {index: 2 * (y * IMAGE_SIZE + x) + (2 * z > near + far) for z, index, _ in points}
    return image, slots


@pytest.mark.parametrize("seed", range(3))
def test_project_clouds_random_clouds_equals_the_reference_loop(seed):
    rng, clouds = np.random.default_rng(seed), PointClouds.empty(3, 3)
    clouds.camera_centers[:] = rng.normal(0, 600, clouds.camera_centers.shape)
    for row, point_count in enumerate([200, 0, 30]):
        center = rng.normal(0, 300, 3)
        points = center + rng.uniform(-100, 100, (3, point_count, 3))
        clouds.put(row, center, list(points), rng, rng.random(3 * point_count) < 0.3)
    rows = np.array([2, 0, 1, 0])
    transforms = Rotation.from_rotvec(rng.normal(size=(4, 3))).as_matrix() * rng.uniform(0.7, 1.4, (4, 1, 1))
    transforms[1, 0] *= -1
    centers = clouds.centers[rows] + rng.normal(0, 15, (4, 3))
    cameras = VirtualCameras(rows, centers, transforms, np.array([255, 255, 255, 0b101]), rows == 0)
    projection = project_clouds(clouds, cameras, torch.device("cpu"))
    for index, camera in enumerate(zip(*cameras, strict=True)):
        image, slots = project_by_loop(clouds, camera)
        np.testing.assert_allclose(projection.images[index], image, atol=1e-3)
        inside_indices = np.flatnonzero(projection.is_inside[index]).tolist()
        assert {point: projection.slots[index, point].item() for point in inside_indices} == slots


def render_depth(solid, background=np.inf):
    depth = np.full((DEPTH_SIZE, DEPTH_SIZE), background, np.float32)
    to_unit, radius = solid.axes / solid.half_extents[:, None], np.linalg.norm(solid.half_extents)
    render_solid(depth, FOCAL_LENGTH, int(solid.kind), solid.center, to_unit, radius)
    return depth


def test_render_solid_sphere_equals_the_analytic_depth():
    center, radius = np.array([30.0, -20, 500]), 60.0
    lengths = np.linalg.norm(RAYS, axis=-1)
    closest_distances = RAYS @ center / lengths
    squared_half_chords = radius**2 - (center @ center - closest_distances**2)
    expected = np.where(
        squared_half_chords > 0, (closest_distances - np.sqrt(squared_half_chords.clip(0))) / lengths, np.inf
    )
    depth = render_depth(Solid(SolidKind.ELLIPSOID, center, np.eye(3), np.full(3, radius)))
    np.testing.assert_allclose(depth, expected, atol=1e-3)


@pytest.mark.parametrize(("kind", "norm"), [(SolidKind.BOX, np.inf), (SolidKind.CYLINDER, 2)])
def test_render_solid_facing_the_camera_shows_its_front_face(kind, norm):
    solid = Solid(kind, np.array([0, 0, 500.0]), np.eye(3), np.array([60, 60, 40.0]))
    is_covered = np.linalg.norm(460 * RAYS[..., :2], norm, axis=-1) < 60
    np.testing.assert_allclose(render_depth(solid, 900), np.where(is_covered, 460, 900), atol=1e-3)


@pytest.mark.parametrize(("solid_depth", "background"), [(500.0, 300), (-500.0, 900)])
def test_render_solid_occluded_or_behind_the_camera_changes_nothing(solid_depth, background):
    solid = Solid(SolidKind.BOX, np.array([0, 0, solid_depth]), np.eye(3), np.full(3, 50.0))
    assert (render_depth(solid, background) == background).all()


@given(st.sampled_from(SolidKind), st.integers(0, 1000))
def test_render_solid_any_orientation_gives_the_first_surface_point(kind, seed):
    rng = np.random.default_rng(seed)
    half_extents = rng.uniform(20, 70, 2)[[0, 0, 1]]
    axes = Rotation.from_rotvec(rng.normal(0, 2, 3)).as_matrix()
    solid = Solid(kind, rng.uniform([-60, -60, 400], [60, 60, 600]), axes, half_extents)
    depth = render_depth(solid)
    is_hit = np.isfinite(depth)
    points = RAYS[is_hit] * depth[is_hit, None]
    assert np.abs(solid.compute_distances(points)).max() < 0.01
    assert (solid.compute_distances(0.999 * points) > 0).all()
    assert (solid.compute_distances(RAYS[~is_hit] * solid.center[2]) > 0).all()
