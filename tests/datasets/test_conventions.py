"""Checks of the statements in docs/conventions.md."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.geometry import fit_rigid_transform, triangulate
from labeltool_datasets.skeleton import HAND21, SKELETONS, Skeleton, load_skeleton

PAGE_PATH = Path(__file__).parents[2] / "docs/conventions.md"
PINHOLE_CAMERA = Camera("plain", 640, 480, 500, 400, 320, 240)
WIDE_ANGLE_CAMERA = Camera(
    "wide", 640, 576, 505, 505, 330, 332, [0.44, 0.07, -1e-4, 6e-5, 0.004, 0.77, 0.15, 0.02]
)
random_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)


def test_camera_axes_are_x_right_y_down_z_forward():
    assert_allclose(PINHOLE_CAMERA.project([100, 50, 1000]), [370, 260])
    assert_allclose(PINHOLE_CAMERA.unproject([370, 260], 1000), [100, 50, 1000])
    assert np.isnan(PINHOLE_CAMERA.project([[0, 0, -5], [1, 1, 0]])).all()


def test_pixel_rays_use_integer_centers_and_row_major_order():
    assert PINHOLE_CAMERA.pixel_rays.shape == (480, 640, 2)
    assert_allclose(PINHOLE_CAMERA.pixel_rays[260, 370], [0.1, 0.05], rtol=1e-6)


def test_extrinsics_map_world_to_camera():
    camera = replace(PINHOLE_CAMERA, rotation=[[0, -1, 0], [1, 0, 0], [0, 0, 1]], translation=[10, 0, 0])
    assert_allclose(camera.to_camera([1, 2, 3]), [8, 1, 3])
    assert_allclose(camera.center, [0, 10, 0])


@pytest.mark.parametrize(
    ("index", "expected"),
    # Expected values for x = 0.3, y = 0.4, r² = 0.25 and one coefficient of 0.1.
    list(
        enumerate(
            [
                (0.3075, 0.41),
                (0.301875, 0.4025),
                (0.324, 0.457),
                (0.343, 0.424),
                (0.30046875, 0.400625),
                (0.3 / 1.025, 0.4 / 1.025),
                (0.3 / 1.00625, 0.4 / 1.00625),
                (0.3 / 1.0015625, 0.4 / 1.0015625),
            ]
        )
    ),
)
def test_distortion_coefficients_follow_opencv_order(index, expected):
    camera = Camera("unit", 2, 2, 1, 1, 0, 0, np.eye(8)[index] * 0.1)
    assert_allclose(camera.project([3, 4, 10]), expected)


@given(random_generators)
def test_unproject_and_ray_invert_project(rng):
    camera = replace(
        WIDE_ANGLE_CAMERA, rotation=Rotation.random(rng=rng).as_matrix(), translation=rng.normal(0, 500, 3)
    )
    pixels, depths = rng.uniform(0, [639, 575], (20, 2)), rng.uniform(100, 3000, 20)
    world = camera.unproject(pixels, depths)
    assert_allclose(camera.project(world), pixels, atol=1e-5)
    offsets = world - camera.center
    assert_allclose(
        camera.compute_ray(pixels), offsets / np.linalg.norm(offsets, axis=1, keepdims=True), atol=1e-9
    )
    assert Camera.from_dict(json.loads(json.dumps(camera.to_dict()))) == camera


def test_is_in_view_accepts_only_points_in_front_that_project_into_the_image():
    points = PINHOLE_CAMERA.unproject([[-0.5, 0], [639.5, 479.5], [-2, 100], [100, 481]], np.full(4, 500.0))
    assert PINHOLE_CAMERA.is_in_view(points).tolist() == [True, True, False, False]
    assert not PINHOLE_CAMERA.is_in_view([0, 0, -500])


@given(random_generators, st.integers(2, 8))
def test_triangulate_with_exact_rays_recovers_point(rng, ray_count):
    point, origins = rng.normal(0, 300, 3), rng.normal(0, 1000, (ray_count, 3))
    assert_allclose(triangulate(origins, point - origins, rng.uniform(0.1, 1, ray_count)), point, atol=1e-5)


def test_triangulate_with_weights_returns_weighted_solution():
    assert_allclose(
        triangulate([[-9, 0, 0], [0, -9, 4]], [[1, 0, 0], [0, 1, 0]], [3, 1]), [0, 0, 1], atol=1e-9
    )


@given(random_generators)
def test_fit_rigid_transform_recovers_transform_without_reflection(rng):
    points = rng.normal(0, 50, (6, 3))
    expected_rotations = Rotation.random(4, rng=rng).as_matrix()
    expected_translations = rng.normal(0, 99, (4, 3))
    rotation, translation = fit_rigid_transform(
        points, points @ expected_rotations.transpose(0, 2, 1) + expected_translations[:, None]
    )
    assert_allclose(rotation, expected_rotations, atol=1e-8)
    assert_allclose(translation, expected_translations, atol=1e-6)
    assert np.linalg.det(fit_rigid_transform(points, -points)[0]) == pytest.approx(1)


@pytest.mark.parametrize("skeleton", SKELETONS.values(), ids=SKELETONS)
def test_documented_joint_order_matches_skeleton(skeleton):
    (row,) = re.findall(rf"^\| `{skeleton.name}` \| (\d+) \| (.*) \|$", PAGE_PATH.read_text(), re.MULTILINE)
    assert (int(row[0]), tuple(row[1].split(", "))) == (len(skeleton.joints), skeleton.joints)
    assert_allclose(skeleton.anchors.sum(axis=1), 1)
    assert len(skeleton.edges) == len(skeleton.joints) - 1
    assert Skeleton.from_dict(json.loads(json.dumps(skeleton.to_dict()))) == skeleton


def test_documented_example_gives_stated_values():
    namespace = {}
    exec(find_code_blocks("python")[0], namespace)
    assert_allclose(namespace["pixel"], [370, 265])
    assert_allclose(namespace["point"], [50, 25, 500])


def test_documented_skeleton_file_loads(tmp_path):
    (tmp_path / "pinch.yaml").write_text(find_code_blocks("yaml")[0])
    skeleton = load_skeleton(tmp_path / "pinch.yaml")
    assert skeleton.joints == ("wrist", "thumb_tip", "index_tip", "index_nail", "marker")
    assert skeleton.edges == ((0, 1), (0, 3), (3, 2))
    assert skeleton.fingers == ("palm", "thumb", "index", "index", "palm")
    assert skeleton.anchors[1, HAND21.joints.index("thumb_tip")] == 1
    assert skeleton.anchors[3, HAND21.joints.index("index_dip")] == pytest.approx(0.3)
    assert np.isnan(skeleton.anchors[4]).all()


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("joints: [a, A]", "repeated"),
        ("joints: [a, b]\nedges: [[a, c]]", "unknown keypoint 'c'"),
        ("joints: [a]\nanchors: {a: {wrist: 0.5}}", "sum to 1"),
        ("points: [a, b]", "no list named 'joints'"),
        ("joints: &self [*self]", "cannot be read"),
    ],
)
def test_load_skeleton_with_invalid_file_reports_cause(tmp_path, text, message_pattern):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(InputError, match=f"custom.yaml.*{message_pattern}"):
        load_skeleton(tmp_path / "custom.yaml")


def test_match_joint_ignores_case_and_separators():
    assert HAND21.match_joint(" Index Tip", "file") == HAND21.match_joint("INDEX-TIP", "file") == "index_tip"
    with pytest.raises(InputError, match=r"file: unknown keypoint 'indx_tip'.*'index_tip'"):
        HAND21.match_joint("indx_tip", "file")
