import json

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from labeltool_datasets.errors import InputError

CAMERA_MATRIX = [[200, 0, 31], [0, 210, 23], [0, 0, 1]]
FISHEYE_COEFFICIENTS = [-0.02, 0.04, -0.03, 0.01]
ROTATION_90_DEGREES = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]


def format_anipose(*cameras, size=(64, 48), extra=""):
    return "".join(
        f'[cam_{i}]\nname = "{name}"\nsize = {list(size)}\nmatrix = {CAMERA_MATRIX}\n'
        "distortions = [0.1, 0, 0, 0, 0]\n"
        f"rotation = [0, 0, {np.pi / 2}]\ntranslation = [{x}, 0, 0]\n{extra}\n"
        for i, (name, x) in enumerate(cameras)
    )


def format_opencv_yaml(**matrices):
    return "%YAML:1.0\n" + "".join(
        f"{key}: !!opencv-matrix\n  rows: 1\n  cols: 1\n  dt: d\n  data: {np.ravel(value).tolist()}\n"
        for key, value in matrices.items()
    )


def format_ros_yaml(name, fx=200):
    return (
        f"image_width: 64\nimage_height: 48\ncamera_name: {name}\ndistortion_model: plumb_bob\n"
        f"camera_matrix: {{rows: 3, cols: 3, data: [{fx}, 0, 31, 0, 210, 23, 0, 0, 1]}}\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [1e-05, 0, 0, 0, 0]}\n"
    )


@pytest.fixture
def load_cameras(tmp_path, save_image, open_single_source):
    def write_and_load(names, files, **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        directories = [save_image(tmp_path / name / "0.png", 500).parent for name in names]
        source = open_single_source(*directories, calibration=[tmp_path / name for name in files], **options)
        return [view.camera for view in source.views]

    return write_and_load


def test_anipose_cameras_match_by_name(load_cameras):
    camera_c, camera_a = load_cameras(
        ["C", "a"], {"rig.toml": format_anipose(("a", 0), ("b", 300), ("c", 600)) + "[metadata]\nerror = 1"}
    )
    assert (camera_c.name, camera_c.fx, camera_c.fy, camera_c.cx, camera_c.cy, camera_c.distortion[0]) == (
        "C",
        200,
        210,
        31,
        23,
        0.1,
    )
    assert_allclose(camera_c.rotation, ROTATION_90_DEGREES, atol=1e-12)
    assert (camera_c.translation[0], camera_a.translation[0]) == (600, 0)


def test_single_camera_with_different_name_matches_single_source(load_cameras):
    assert load_cameras(["x"], {"rig.toml": format_anipose(("a", 70))})[0].translation[0] == 70


def test_calibration_with_different_names_requires_cameras_option(load_cameras):
    files = {"rig.toml": format_anipose(("a", 0), ("b", 300))}
    with pytest.raises(InputError, match=r"rig.toml does not match the cameras.*a, b.*x, y.*--cameras"):
        load_cameras(["x", "y"], files)
    renamed = load_cameras(["x", "y"], files, cameras="b,a")
    assert [(camera.name, camera.translation[0]) for camera in renamed] == [("b", 300), ("a", 0)]


def test_calibration_in_meters_requires_unit_option(load_cameras):
    files = {"rig.toml": format_anipose(("a", 0), ("b", 0.3))}
    with pytest.raises(InputError, match=r"meters.*--calibration-unit"):
        load_cameras("ab", files)
    assert load_cameras("ab", files, calibration_unit="m")[1].translation[0] == pytest.approx(300)


@pytest.mark.parametrize(
    ("name", "text", "message_pattern"),
    [
        ("a.toml", format_anipose(("a", 0), size=(640, 480)), "640x480 images.*64x48"),
        ("a.yml", format_ros_yaml("a").replace("plumb_bob", "fov"), "fov distortion model is not supported"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, xi=[1.2]), "omnidirectional"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, D=FISHEYE_COEFFICIENTS), "fisheye_model"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, D=[0.1] * 5) + "fisheye: true", "fisheye model has 4"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, dist_ir=[0] * 5, dist_rgb=[0] * 5), "several lists"),
        ("a.yml", format_opencv_yaml(K=[[200, 9, 31], [0, 210, 23], [0, 0, 1]]), "skew"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX) + "width: 80\nheight: 60", "80x60 images"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX) + "resolution: [80, 60]", "80x60"),
        ("a.toml", format_anipose(("a", "nan")), "finite"),
        ("a.toml", format_anipose(("a", 0)).replace("200", "0"), "positive focal"),
        ("a.toml", format_anipose(("a", 0))[:60], "cannot be read"),
        ("a.toml", format_anipose(("a", 0)).replace("rotation", "turn"), "no 'rotation'"),
        ("a.yml", format_opencv_yaml(K=np.transpose(CAMERA_MATRIX)), "row by row"),
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, R=np.zeros(9), T=[0, 0, 0]), "singular"),
        ("a.yml", format_opencv_yaml(K=[[500, 0, 320], [0, 500, 240], [0, 0, 1]]), "principal point is"),
        ("a.yml", format_opencv_yaml(R=np.eye(3), T=[50, 0, 0]), "not the camera matrix"),
        (
            "a.yml",
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50)),
            "100,000",
        ),
        ("a.json", '{"color": "red"}', "no calibration in a known format"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_calibration_reports_cause(load_cameras, name, text, message_pattern):
    with pytest.raises(InputError, match=f"{name}.*{message_pattern}"):
        load_cameras("a", {name: text})


def test_opencv_stereo_in_one_or_three_files_gives_same_cameras(load_cameras):
    pose = {"R": ROTATION_90_DEGREES, "T": [-60, 0, 0]}
    intrinsics = format_opencv_yaml(cameraMatrix=CAMERA_MATRIX, distCoeffs=[0.2, 0, 0, 0])
    stereo_pair = load_cameras(
        "ab",
        {
            "pair.yml": format_opencv_yaml(
                M1=CAMERA_MATRIX, D1=[0.2, 0, 0, 0], M2=CAMERA_MATRIX, D2=[0.2, 0, 0, 0], **pose
            )
        },
    )
    assert stereo_pair == load_cameras(
        "ab", {"first.yml": intrinsics, "second.yml": intrinsics, "pose.yml": format_opencv_yaml(**pose)}
    )
    assert_allclose(stereo_pair[1].to_camera(stereo_pair[0].to_world([1, 2, 3])), [-62, 1, 3])


def test_opencv_xml_reads_intrinsics(load_cameras):
    text = (
        '<?xml version="1.0"?><opencv_storage><image_Width>64</image_Width><image_Height>48</image_Height>'
        '<Camera_Matrix type_id="opencv-matrix"><rows>3</rows><cols>3</cols><dt>d</dt>'
        "<data>\n 2.e+02 0. 31. 0. 210.\n 23. 0. 0. 1.</data></Camera_Matrix></opencv_storage>"
    )
    (camera,) = load_cameras("a", {"intrinsics.XML": text})
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (200, 210, 31, 23)


def test_ros_files_match_by_name_and_leave_later_poses_unknown(load_cameras):
    first, second = load_cameras(
        ["0123", "b"], {"x.yaml": format_ros_yaml("b", 222), "y.yaml": format_ros_yaml("0123", 111)}
    )
    assert (first.fx, first.posed, first.distortion[0]) == (111, True, 1e-5)
    assert (second.fx, second.posed) == (222, False)


def test_open3d_matrices_are_column_major(load_cameras):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = ROTATION_90_DEGREES, [1, 2, 3]
    intrinsics = {"width": 64, "height": 48, "intrinsic_matrix": np.ravel(CAMERA_MATRIX, "F").tolist()}
    (camera,) = load_cameras(
        "a", {"a.json": json.dumps({"intrinsic": intrinsics, "extrinsic": pose.ravel("F").tolist()})}
    )
    assert (camera.cx, camera.cy) == (31, 23)
    assert_allclose(camera.to_camera([1, 0, 0]), [1, 3, 3])


def test_kalibr_poses_chain_from_first_camera_in_meters(load_cameras):
    relative_pose = np.eye(4)
    relative_pose[:3, :3], relative_pose[:3, 3] = ROTATION_90_DEGREES, [0.1, 0, 0]
    intrinsics = {"camera_model": "pinhole", "intrinsics": [200, 210, 31, 23], "resolution": [64, 48]}
    intrinsics |= {"distortion_model": "radtan", "distortion_coeffs": [0.1, 0.2, 0.01, 0.02]}
    chained_camera = intrinsics | {"T_cn_cnm1": relative_pose.tolist()}
    text = yaml.dump({"cam0": intrinsics, "cam1": chained_camera, "cam2": chained_camera})
    _, last = load_cameras(["cam0", "cam2"], {"camchain.yaml": text})
    assert_allclose(last.to_camera([1, 0, 0]), [99, 100, 0])
    with pytest.raises(InputError, match="omni camera model"):
        load_cameras(["cam0"], {"camchain.yaml": text.replace("pinhole", "omni")})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", format_opencv_yaml(K=CAMERA_MATRIX, D=FISHEYE_COEFFICIENTS) + "fisheye_model: 1"),
        ("a.json", json.dumps({"K": CAMERA_MATRIX, "D": FISHEYE_COEFFICIENTS, "model": "OPENCV_FISHEYE"})),
        (
            "a.yaml",
            format_ros_yaml("a")
            .replace("plumb_bob", "equidistant")
            .replace("[1e-05, 0, 0, 0, 0]", str(FISHEYE_COEFFICIENTS)),
        ),
        (
            "a.toml",
            format_anipose(("a", 0), extra="fisheye = true").replace(
                "[0.1, 0, 0, 0, 0]", str(FISHEYE_COEFFICIENTS)
            ),
        ),
        (
            "a.yaml",
            "cam0: {camera_model: pinhole, intrinsics: [200, 210, 31, 23], resolution: [64, 48], "
            f"distortion_model: equidistant, distortion_coeffs: {FISHEYE_COEFFICIENTS}}}",
        ),
    ],
    ids=["opencv", "json", "ros", "anipose", "kalibr"],
)
def test_fisheye_calibration_keeps_model_and_coefficients(load_cameras, name, text):
    (camera,) = load_cameras("a", {name: text})
    assert (camera.distortion_model, camera.distortion[:4].tolist()) == ("fisheye", FISHEYE_COEFFICIENTS)


@pytest.mark.parametrize(
    "values",
    [
        *(
            {key: [-0.3, 0.1, 0.01, 0.02, 0.2]}
            for key in ("distortion_coeffs", "dist_coefs", "lensDistortion", "kc")
        ),
        {"k1": -0.3, "k2": 0.1, "p1": 0.01, "p2": 0.02, "k3": 0.2},
        {"distortion": {"k1": -0.3, "k2": 0.1, "k3": 0.2, "p1": 0.01, "p2": 0.02}},
        {"TangentialDistortion": [0.01, 0.02], "RadialDistortion": [-0.3, 0.1, 0.2]},
        {"D": [-0.3, 0.1, 0.01, 0.02, 0.2], "distortion_model": "plumb_bob", "image_shape": [48, 64, 3]},
    ],
    ids=lambda values: next(iter(values)),
)
def test_opencv_distortion_is_read_under_any_key(load_cameras, values):
    unrelated_values = {
        "board_distance": [1, 2],
        "fix_distortion": 0,
        "width": 9,
        "height": 6,
        "model": "D435",
    }
    document = {"camera_matrix": CAMERA_MATRIX} | unrelated_values | values
    (camera,) = load_cameras("a", {"a.json": json.dumps(document)})
    assert (camera.distortion_model, camera.distortion[:5].tolist()) == (
        "rational",
        [-0.3, 0.1, 0.01, 0.02, 0.2],
    )


def test_opencv_stereo_distortion_is_read_for_each_camera(load_cameras):
    text = format_opencv_yaml(
        K_left=CAMERA_MATRIX,
        K_right=CAMERA_MATRIX,
        left_dist_coefs=[0.1, 0, 0, 0, 0],
        right_dist_coefs=[0.2, 0, 0, 0, 0],
    )
    assert [camera.distortion[0] for camera in load_cameras("ab", {"pair.yml": text})] == [0.1, 0.2]


@pytest.mark.parametrize("depth_scale", [4000, 0.25, 0.00025])
def test_calibration_depth_scale_applies_unless_option_overrides(
    tmp_path, save_image, open_single_source, read_sample_depths, depth_scale
):
    directory = save_image(tmp_path / "take/depth/0.png", 2000).parents[1]
    document = {"width": 64, "height": 48, "intrinsic_matrix": np.ravel(CAMERA_MATRIX, "F").tolist()}
    path = tmp_path / "intrinsic.json"
    path.write_text(json.dumps(document | {"depth_scale": depth_scale}))
    assert read_sample_depths(open_single_source(directory, calibration=path)) == [[500]]
    assert read_sample_depths(open_single_source(directory, calibration=path, depth_scale="1")) == [[2000]]
    path.rename(directory / path.name)
    assert read_sample_depths(open_single_source(directory)) == [[500]]
    assert read_sample_depths(open_single_source(directory / "depth", intrinsics="58,58,32,24")) == [[500]]


def test_unrelated_intrinsic_json_does_not_prevent_import(tmp_path, save_image, open_single_source):
    save_image(tmp_path / "depth/0.png", 500)
    (tmp_path / "intrinsic.json").write_text(json.dumps(CAMERA_MATRIX))
    assert open_single_source(tmp_path, intrinsics="58,58,32,24").views[0].camera.fx == 58
