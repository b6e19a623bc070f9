"""Files written by real sensors and tools. They cannot be redistributed, so these tests skip without them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import labeltool
from labeltool_datasets.annotations import read_keypoint_records
from labeltool_datasets.calibration import read_calibration
from labeltool_datasets.skeleton import NYU14, load_skeleton

SAMPLES_DIRECTORY = Path(__file__).parents[3] / "shared/real"
FORMATS_DIRECTORY = SAMPLES_DIRECTORY / "formats"
pytestmark = pytest.mark.skipif(
    not SAMPLES_DIRECTORY.is_dir(), reason="needs the real samples in ../shared/real"
)


def get_intrinsics(camera):
    return camera.fx, camera.fy, camera.cx, camera.cy


def test_realsense_bag_gives_reference_intrinsics_and_depth(open_single_source):
    source = open_single_source(FORMATS_DIRECTORY / "realsense_d435.bag")
    (view,) = source.views
    assert_allclose(get_intrinsics(view.camera), [390.4315, 390.4315, 331.3879, 242.1873], atol=1e-4)
    assert [(np.count_nonzero(view.read(frame)), view.read(frame)[240, 320]) for frame in (0, 1)] == [
        (286520, 1536),
        (286603, 1540),
    ]
    assert (view.depth_scale, view.read_image(0).shape) == (1, (480, 640, 3))
    assert_allclose(source.timestamps, [360.815089, 360.981765])


@pytest.mark.parametrize(
    ("name", "size", "expected", "k1"),
    [
        ("azure_kinect_calibration.json", (640, 576), [505.3611, 505.5526, 329.9795, 331.7843], 0.436089),
        ("azure_kinect_calibration.json", (320, 288), [252.6806, 252.7763, 164.7397, 165.6422], 0.436089),
        ("azure_kinect_calibration.json", (512, 512), [252.6806, 252.7763, 260.7397, 255.6422], 0.436089),
        ("opencv_calib_ir.yaml", (512, 424), [366.9476, 364.7912, 242.9855, 207.6985], 0.096558),
        ("open3d_intrinsic.json", (640, 480), [525, 525, 319.5, 239.5], 0),
        ("ros_camera_info.yaml", (640, 480), [1168.68, 1169.01, 295.015, 252.247], -1.04482),
    ],
)
def test_calibration_file_gives_reference_intrinsics(name, size, expected, k1):
    (entry,) = read_calibration(FORMATS_DIRECTORY / name)
    camera = entry.make_camera("real", size, name)
    assert_allclose([*get_intrinsics(camera), camera.distortion[0]], [*expected, k1], atol=1e-4)
    if size == (640, 576):
        assert_allclose(camera.project([200, -150, 500]), [517.11, 191.38], atol=0.01)


def test_calibration_file_gives_reference_extrinsics():
    centers = [
        entry.make_camera("real", (1920, 1080), "").center
        for entry in read_calibration(FORMATS_DIRECTORY / "anipose_calibration.toml")
    ]
    assert_allclose(centers[1:], [[-531.01, -930.22, 304.80], [-158.43, -629.58, 1061.96]], atol=0.01)
    (stereo,) = read_calibration(FORMATS_DIRECTORY / "opencv_calib_pose.yaml")
    assert_allclose(stereo.pose[0], [0.999799, -0.016871, -0.010846, -0.052052], atol=1e-6)


def test_dexycb_layout_gives_reference_cameras(open_single_source):
    source = open_single_source(SAMPLES_DIRECTORY / "tabletop")
    assert (source.frame_count, len(source.views), source.hand) == (148, 3, "right")
    assert source.views[2].camera.fx == 604.018
    assert_allclose(source.views[2].camera.center, [96.39, 509.51, 258.04], atol=0.01)


def test_kinect_directory_with_8_bit_file_ends_in_gap(open_single_source):
    source = open_single_source(SAMPLES_DIRECTORY / "kinect2", intrinsics="363.9,363.9,255.4,206.3")
    assert (source.frame_count, source.views[0].read(79).shape, source.views[0].read(80)) == (
        81,
        (424, 512),
        None,
    )


def test_nyu_uvd_labels_project_onto_reference_depths(tmp_path):
    (tmp_path / "test").mkdir()
    shutil.copy(FORMATS_DIRECTORY / "depth_1_0000001.png", tmp_path / "test")
    (recording,) = labeltool.import_recording(tmp_path / "project", tmp_path / "test", find_hands=False)
    labeltool.import_labels(tmp_path / "project", FORMATS_DIRECTORY / "depth_1_0000001_uvd.txt", "nyu")
    (label,) = labeltool.Project(tmp_path / "project").labels.all()
    assert_allclose(label.joints["palm"].position, [-145.31, 37.92, 778.30], atol=0.01)
    u, v = recording.cameras[0].project(label.positions(NYU14.joints)).round().astype(int).T
    expected_depths = [731, 743, 736, 751, 739, 756, 747, 757, 733, 739, 754, 756, 767, 754]
    assert recording.depth(0, 0)[v, u].tolist() == expected_depths


def test_deeplabcut_labels_give_reference_records(tmp_path):
    (tmp_path / "mouse.yaml").write_text("joints: [Hand, Finger1, Tongue, Joystick1, Joystick2]")
    records = list(
        read_keypoint_records(
            FORMATS_DIRECTORY / "deeplabcut_labels.csv", load_skeleton(tmp_path / "mouse.yaml")
        )
    )
    assert (len(records), sum(record.joint == "Tongue" for record in records)) == (233, 15)
    assert (records[0].image.endswith("img005.png"), records[0].joint) == (True, "Hand")
    assert_allclose(records[0].values, [185.252, 610.362], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "expected_mean_mm"), [("CVPR18_ICVL_V2V_PoseNet", 6.284), ("CVPR14_LRF_Results", 12.578)]
)
def test_evaluate_on_icvl_matches_published_error(name, expected_mean_mm):
    truth = sorted(SAMPLES_DIRECTORY.glob("icvl/test_seq_*.txt"))
    result = labeltool.evaluate(
        SAMPLES_DIRECTORY / f"icvl/{name}.txt", truth, intrinsics="240.99,240.96,160,120"
    )
    assert result["mean_mm"] == pytest.approx(expected_mean_mm, abs=5e-4)


def test_azure_kinect_color_camera_matches_the_published_translation():
    color = read_calibration(FORMATS_DIRECTORY / "azure_kinect_calibration.json")[0].color
    assert_allclose(color.pose[:3, 3], [-31.967, -1.938, 4.245], atol=1e-3)
    fx, fy, _, _ = color.intrinsics[1920, 1080]
    assert fx == pytest.approx(fy, rel=1e-3)
