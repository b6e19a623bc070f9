"""Files that the RealSense SDK records from a software device."""

import sqlite3
from compression import zstd
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from labeltool_datasets.errors import InputError

rs = pytest.importorskip("pyrealsense2", exc_type=ImportError)

START_SECONDS = 1_700_000_000


def make_intrinsics(model="brown_conrady", coefficients=(0, 0, 0, 0, 0)):
    intrinsics = rs.intrinsics()
    intrinsics.width, intrinsics.height = 64, 48
    intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = 58, 59, 31, 23
    intrinsics.model, intrinsics.coeffs = getattr(rs.distortion, model), list(coefficients)
    return intrinsics


def record_depth(path, frames, *, is_compressed=False, intrinsics=None, first_frame=0):
    """Record `frames`, each a constant count and its unit in meters, at 25 frames per second.

    Return the SDK's point cloud of the last frame, (48, 64, 3) in mm.
    """
    device = rs.software_device()
    sensor = device.add_sensor("Stereo Module")
    stream = rs.video_stream()
    stream.type, stream.fmt, stream.bpp, stream.fps = rs.stream.depth, rs.format.z16, 2, 25
    stream.width, stream.height, stream.intrinsics = 64, 48, intrinsics or make_intrinsics()
    profile = sensor.add_video_stream(stream)
    sensor.add_read_only_option(rs.option.depth_units, frames[0][1])
    recorder = rs.recorder(str(path), device, is_compressed)
    queue = rs.frame_queue(len(frames))
    sensor.open(profile)
    sensor.start(queue)
    for index, (count, unit) in enumerate(frames, first_frame):
        frame = rs.software_video_frame()
        frame.pixels, frame.bpp, frame.stride = np.full((48, 64), count, np.uint16), 2, 128
        frame.timestamp, frame.frame_number = 1000 * START_SECONDS + 40 * index, index
        frame.domain = rs.timestamp_domain.global_time
        frame.profile, frame.depth_units = profile.as_video_stream_profile(), unit
        sensor.on_video_frame(frame)
        points = np.array(rs.pointcloud().calculate(queue.wait_for_frame()).get_vertices(2))
    sensor.stop()
    sensor.close()
    del recorder  # flushes and closes the file
    return 1000 * points.reshape(48, 64, 3)


def compress_messages(path):
    """Replace each message in the .db3 `path` with a zstd frame, as SDK 2.58 stores them."""
    with closing(sqlite3.connect(path)) as database, database:
        database.create_function("compress", 1, zstd.compress)
        database.execute("UPDATE messages SET data = compress(data)")


@pytest.mark.parametrize("compression", [None, "png", "zstd"])
def test_recording_reads_depth_unit_intrinsics_and_timestamps(
    tmp_path, open_single_source, read_sample_depths, compression
):
    path = tmp_path / "d405.db3"
    record_depth(path, [(3000, 0.0001), (3001, 0.0001)], is_compressed=compression == "png")
    if compression == "zstd":
        compress_messages(path)
    source = open_single_source(path)
    camera = source.views[0].camera
    assert read_sample_depths(source) == [[300, 300.1]]
    assert (camera.name, camera.fx, camera.fy, camera.cx, camera.cy) == ("d405", 58, 59, 31, 23)
    assert_allclose(source.timestamps - START_SECONDS, [0, 0.04], atol=1e-5)


def test_depth_unit_change_during_recording_preserves_depth(tmp_path, open_single_source, read_sample_depths):
    record_depth(tmp_path / "a.db3", [(300, 0.001), (3001, 0.0001)])
    assert read_sample_depths(open_single_source(tmp_path / "a.db3")) == [[300, 300.1]]


def test_recordings_synchronize_by_frame_timestamp(tmp_path, open_single_source, read_sample_depths):
    paths = [tmp_path / "early.db3", tmp_path / "late.db3"]
    for path, first_frame in zip(paths, (0, 2), strict=True):
        record_depth(path, [(500 + frame, 0.001) for frame in range(first_frame, 4)], first_frame=first_frame)
    assert read_sample_depths(open_single_source(*paths)) == [[500, 501, 502, 503], [None, None, 502, 503]]


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [("brown_conrady", (0.14, 0.05, 0.004, 0.002, 0.1)), ("kannala_brandt4", (-0.02, 0.04, -0.03, 0.01, 0))],
)
def test_camera_projects_like_sdk(tmp_path, open_single_source, model, coefficients):
    intrinsics = make_intrinsics(model, coefficients)
    record_depth(tmp_path / "a.db3", [(500, 0.001)], intrinsics=intrinsics)
    points = np.random.default_rng(0).uniform([-200, -150, 400], [200, 150, 600], (20, 3))
    expected = [rs.rs2_project_point_to_pixel(intrinsics, point) for point in points.tolist()]
    assert_allclose(
        open_single_source(tmp_path / "a.db3").views[0].camera.project(points), expected, atol=1e-3
    )


def test_sr300_camera_unprojects_like_sdk_point_cloud(tmp_path, open_single_source):
    intrinsics = make_intrinsics("inverse_brown_conrady", (0.14, 0.05, 0.004, 0.002, 0.1))
    expected = record_depth(tmp_path / "a.db3", [(4000, 0.000125)], intrinsics=intrinsics)
    view = open_single_source(tmp_path / "a.db3").views[0]
    pixels = np.stack(np.meshgrid(range(64), range(48)), axis=-1)
    assert_allclose(view.camera.unproject(pixels, view.read(0) * view.depth_scale), expected, atol=0.5)


def test_unsupported_distortion_model_requires_calibration(tmp_path, open_single_source):
    record_depth(tmp_path / "a.db3", [(500, 0.001)], intrinsics=make_intrinsics("ftheta", (0.9, 0, 0, 0, 0)))
    with pytest.raises(InputError, match=r"a.db3.*Ftheta distortion model.*--calibration"):
        open_single_source(tmp_path / "a.db3")


def record_rgbd(path, color_intrinsics, extrinsics):
    """Record one depth and one color image. `extrinsics` transform the depth's frame to the color's."""
    device, queue = rs.software_device(), rs.frame_queue(2)
    sensors, profiles = [device.add_sensor(name) for name in ("Stereo Module", "RGB Camera")], []
    images = [np.full((48, 64), 500, np.uint16), np.full((72, 128, 3), 90, np.uint8)]
    formats = [(rs.stream.depth, rs.format.z16, 2), (rs.stream.color, rs.format.rgb8, 3)]
    for index, intrinsics in enumerate((make_intrinsics(), color_intrinsics)):
        stream = rs.video_stream()
        (stream.type, stream.fmt, stream.bpp), stream.fps, stream.uid = formats[index], 25, 1000 + index
        stream.width, stream.height, stream.intrinsics = intrinsics.width, intrinsics.height, intrinsics
        profiles.append(sensors[index].add_video_stream(stream))
    sensors[0].add_read_only_option(rs.option.depth_units, 0.001)
    profiles[0].register_extrinsics_to(profiles[1], extrinsics)
    recorder = rs.recorder(str(path), device, False)
    for sensor, profile, image in zip(sensors, profiles, images, strict=True):
        sensor.open(profile)
        sensor.start(queue)
        frame = rs.software_video_frame()
        frame.bpp, frame.stride, frame.pixels = image.strides[1], image.strides[0], image
        frame.timestamp, frame.domain = 1000 * START_SECONDS, rs.timestamp_domain.global_time
        frame.profile, frame.depth_units = profile.as_video_stream_profile(), 0.001
        sensor.on_video_frame(frame)
        queue.wait_for_frame()
    for sensor in sensors:
        sensor.stop()
        sensor.close()
    del recorder


def assert_projects_like_sdk(color_camera, intrinsics, extrinsics, tolerance):
    points = np.random.default_rng(0).uniform([-200, -100, 400], [200, 100, 600], (20, 3))
    expected = [
        rs.rs2_project_point_to_pixel(intrinsics, rs.rs2_transform_point_to_point(extrinsics, point))
        for point in (points / 1000).tolist()
    ]
    assert_allclose(color_camera.project(points), expected, atol=tolerance)


@pytest.mark.parametrize("model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"])
def test_color_camera_projects_like_sdk(tmp_path, open_single_source, model):
    intrinsics, extrinsics = make_intrinsics(model, (-0.056, 0.066, -0.0005, 0.0007, -0.021)), rs.extrinsics()
    intrinsics.width, intrinsics.height = 128, 72
    intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = 92, 93, 65, 35
    extrinsics.rotation = Rotation.from_rotvec([0.05, -0.03, 0.02]).as_matrix().ravel("F").tolist()
    extrinsics.translation = [-0.059, 0.002, 0.004]
    record_rgbd(tmp_path / "d455.db3", intrinsics, extrinsics)
    (view,) = open_single_source(tmp_path / "d455.db3").views
    assert view.color_camera.size == (128, 72)
    assert_projects_like_sdk(view.color_camera, intrinsics, extrinsics, 0.01)


def test_real_bag_color_camera_projects_like_sdk_playback(open_single_source):
    path = Path(__file__).parents[4] / "shared/real/formats/realsense_d435.bag"
    if not path.exists():
        pytest.skip("no real samples")
    device = rs.context().load_device(str(path))
    profiles = {profile.stream_type(): profile for sensor in device.sensors for profile in sensor.profiles}
    color = profiles[rs.stream.color].as_video_stream_profile()
    extrinsics = profiles[rs.stream.depth].get_extrinsics_to(color)
    assert_projects_like_sdk(
        open_single_source(path).views[0].color_camera, color.intrinsics, extrinsics, 0.01
    )
