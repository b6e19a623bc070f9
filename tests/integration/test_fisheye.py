"""Fisheye cameras, from projection to storage, clicks, detection and export."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import Click, Project
from labeltool.store import Label
from labeltool.store.click_resolution import resolve_clicks
from labeltool_datasets.camera import Camera
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_model.detection.foreground import View

CAMERA = Camera("wide", 320, 240, 120, 121, 159, 119, [-0.02, 0.04, -0.03, 0.005], distortion_model="fisheye")
SPHERE_CENTER = np.array([300.0, 50, 200])
"""57 degrees from the optical axis."""
SPHERE_RADIUS_MM = 50


def make_random_camera(rng):
    """Return a fisheye camera whose polynomial may stop increasing before 90 degrees."""
    return replace(
        CAMERA,
        fx=rng.uniform(80, 400),
        distortion=rng.normal(0, [0.1, 0.05, 0.02, 0.005]),
        rotation=Rotation.random(rng=rng).as_matrix(),
        translation=rng.normal(0, 300, 3),
    )


def render_sphere():
    """Return CAMERA's depth image of the sphere, (240, 320) in counts of 0.1 mm."""
    rays = CAMERA.compute_ray(np.stack(np.meshgrid(range(320), range(240)), axis=-1))
    distances = rays @ SPHERE_CENTER
    squares = distances**2 - SPHERE_CENTER @ SPHERE_CENTER + SPHERE_RADIUS_MM**2
    depth = (distances - np.sqrt(np.abs(squares))) * rays[..., 2]
    return np.where((squares > 0) & (distances > 0), np.rint(10 * depth), 0).astype(np.uint16)


@pytest.mark.parametrize("index", range(4))
def test_project_follows_opencv_fisheye_formula(index):
    camera = replace(CAMERA, distortion=0.1 * np.eye(4)[index])
    radius = np.pi / 4 * (1 + 0.1 * (np.pi / 4) ** (2 * index + 2))
    expected = [159 + 120 * 0.6 * radius, 119 - 121 * 0.8 * radius]
    assert_allclose(camera.project([300, -400, 500]), expected)


def test_zero_coefficients_project_equidistantly():
    camera = replace(CAMERA, distortion=[])
    expected = [[159, 119], [159 + 120 * np.pi / 4, 119], [np.nan, np.nan]]
    assert_allclose(camera.project([[0, 0, 500], [500, 0, 500], [0, 0, -1]]), expected)
    assert_allclose(camera.unproject(expected, 500), [[0, 0, 500], [500, 0, 500], [np.nan] * 3], atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_unproject_inverts_project_up_to_88_degrees(seed):
    rng = np.random.default_rng(seed)
    camera = make_random_camera(rng)
    angles, azimuths = rng.uniform(0, np.radians([88, 360]), (200, 2)).T
    rays = np.c_[np.sin(angles) * np.cos(azimuths), np.sin(angles) * np.sin(azimuths), np.cos(angles)]
    local = rays * rng.uniform(100, 2000, (200, 1))
    pixels = camera.project(camera.to_world(local))
    assert_allclose(camera.unproject(pixels, local[:, 2]), camera.to_world(local), atol=1e-5)
    assert_allclose(camera.compute_ray(pixels), rays @ camera.rotation, atol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_project_inverts_unproject_inside_image_circle(seed):
    rng = np.random.default_rng(seed)
    camera = make_random_camera(rng)
    pixels = rng.uniform(-200, 500, (200, 2))
    points = camera.unproject(pixels, 500)
    is_inside = np.linalg.norm(camera.to_camera(points), axis=1) < 500 / np.cos(np.radians(89))
    assert np.isfinite(points).all() and is_inside.any()
    assert_allclose(camera.project(points[is_inside]), pixels[is_inside], atol=1e-6)


def test_crop_points_lie_on_off_axis_sphere():
    points = View.without_mask(CAMERA, 0.1).crop_points(render_sphere(), SPHERE_CENTER)
    errors = np.abs(np.linalg.norm(points - SPHERE_CENTER, axis=1) - SPHERE_RADIUS_MM)
    assert len(points) > 100 and np.median(errors) < 0.5


def test_stored_camera_resolves_clicks_and_exports_model(tmp_path):
    source = RecordingSource("take", 1, (ViewSource(CAMERA, 0.1, lambda _: render_sphere()),))
    Project.create(tmp_path / "project").add_recording(source)
    project = Project.open(tmp_path / "project")
    recording = project.recordings["take"]
    assert recording.cameras == (CAMERA,) != (replace(CAMERA, distortion_model="rational"),)
    joint = resolve_clicks(recording, 0, [Click("wide", *CAMERA.project(SPHERE_CENTER))], SPHERE_RADIUS_MM)
    assert_allclose(joint.position, SPHERE_CENTER, atol=2)
    project.labels.put([Label("take", 0, "ann", {"wrist": joint})])
    labeltool.export(project, tmp_path / "poses.npz", people_only=True)
    (segment,) = json.loads(str(np.load(tmp_path / "poses.npz")["cameras"]))["take"]
    assert Camera.from_dict(segment["cameras"][0]) == CAMERA
