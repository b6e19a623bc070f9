"""Color cameras in calibration files."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from labeltool_datasets.color_camera import is_aligned
from labeltool_datasets.errors import InputError

DEPTH_MATRIX = [[60, 0, 31], [0, 60, 23], [0, 0, 1]]
COLOR_MATRIX = [[150, 0, 64], [0, 151, 36], [0, 0, 1]]
IDENTITY = np.eye(3).tolist()


def format_table(key, matrix, rotation, translation, extra=""):
    return (
        f"[{key}]\nmatrix = {matrix}\ndistortions = [0, 0, 0, 0, 0]\n"
        f"rotation = {rotation}\ntranslation = {translation}\n{extra}\n"
    )


def format_kalibr_camera(matrix, size, topic):
    intrinsics = [matrix[0][0], matrix[1][1], matrix[0][2], matrix[1][2]]
    fields = {"camera_model": "pinhole", "distortion_model": "radtan", "distortion_coeffs": [0] * 4}
    pose = [[1, 0, 0, 0.015], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    return fields | {"intrinsics": intrinsics, "resolution": size, "rostopic": topic, "T_cn_cnm1": pose}


DEPTH_TABLE = format_table("cam_0", DEPTH_MATRIX, [0, 0, np.pi], [100, 0, 0], 'name = "cam0"')
METER_FILES = {
    "calib_color.json": json.dumps({"cameraMatrix": COLOR_MATRIX}),
    "calib_ir.json": json.dumps({"cameraMatrix": DEPTH_MATRIX}),
    "calib_pose.json": json.dumps({"rotation": IDENTITY, "translation": [0.015, 0, 0]}),
}


@pytest.fixture
def open_view(tmp_path, save_image, open_single_source):
    """A function that opens 64x48 depth and color of `color_shape` with `files`, texts by name."""

    def open_with_files(files, color_shape=(72, 128, 3), **options):
        save_image(tmp_path / "cam0/depth/0.png", 500)
        save_image(tmp_path / "cam0/color/0.png", np.zeros(color_shape, np.uint8))
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        paths = [tmp_path / name for name in files]
        return open_single_source(tmp_path / "cam0", calibration=paths, **options).views[0]

    return open_with_files


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.toml": DEPTH_TABLE + format_table("cam_0.color", COLOR_MATRIX, [0, 0, 0], [15, 0, 0])}, {}),
        ({"a.toml": DEPTH_TABLE + format_table("cam0_rgb", COLOR_MATRIX, [0, 0, np.pi], [115, 0, 0])}, {}),
        (METER_FILES, {"calibration_unit": "m"}),
        (dict(reversed(METER_FILES.items())), {"calibration_unit": "m"}),
        (
            {
                "a.json": json.dumps(
                    {"K_depth": DEPTH_MATRIX, "rgb_K": COLOR_MATRIX, "R": IDENTITY, "T": [15, 0, 0]}
                )
            },
            {},
        ),
        (
            {
                "camchain.json": json.dumps(
                    {
                        "cam0": format_kalibr_camera(DEPTH_MATRIX, [64, 48], "/camera/ir/image_raw"),
                        "cam1": format_kalibr_camera(COLOR_MATRIX, [128, 72], "/camera/rgb/image_raw"),
                    }
                )
            },
            {},
        ),
    ],
)
def test_calibration_gives_color_camera_relative_to_depth(open_view, files, options):
    view = open_view(files, **options)
    assert (view.camera.fx, view.color_camera.fx, view.color_camera.size) == (60, 150, (128, 72))
    assert_allclose(view.color_camera.to_camera([1, 2, 500]), [16, 2, 500], atol=1e-9)


def test_color_pose_in_meters_requires_the_unit(open_view):
    with pytest.raises(InputError, match=r"0.015 mm from the depth camera.*--calibration-unit"):
        open_view(METER_FILES)


def test_only_color_calibration_applies_to_aligned_depth(open_view):
    view = open_view({"calib_color.json": json.dumps({"cameraMatrix": DEPTH_MATRIX})})
    assert (view.camera.fx, view.color_camera) == (60, None)


def test_aligned_color_of_another_size_has_scaled_intrinsics(open_view):
    view = open_view({"a.toml": DEPTH_TABLE + 'color = "aligned"'}, (96, 128, 3))
    assert is_aligned(view.color_camera, view.camera)
    assert (view.color_camera.fx, view.color_camera.cx) == (120, 62.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('color = "aligned"', "cannot be aligned"),
        (format_table("cam_0.color", COLOR_MATRIX, [0, 0, 0], [15, 0, 0], "size = [130, 72]"), "128x72"),
    ],
)
def test_color_calibration_of_other_images_is_reported_and_unused(open_view, text, message):
    view = open_view({"a.toml": DEPTH_TABLE + text})
    assert view.color_camera is None and message in view.color_error


def test_invalid_color_value_raises_input_error(open_view):
    with pytest.raises(InputError, match=r"a.toml.*'registered'.*\"aligned\""):
        open_view({"a.toml": DEPTH_TABLE + 'color = "registered"'})
