"""ROS bags and Azure Kinect files, built from the formats' documentation."""

import io
import json
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import groupby
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from labeltool_datasets.color_camera import is_aligned
from labeltool_datasets.errors import InputError
from labeltool_datasets.readers import ros_images

CAMERA_MATRIX = np.array([200.0, 0, 31, 0, 210, 23, 0, 0, 1])
TF_TYPE = "tf2_msgs/msg/TFMessage"


class BagBuilder:
    def __init__(self, ros1):
        self.ros1, self.messages, self.frame_id = ros1, [], ""
        self.store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.LATEST)

    def add_message(self, topic, message_type, seconds=0.0, trailing_bytes=b"", **fields):
        types = self.store.types
        if message_type.startswith("sensor_msgs"):
            stamp = types["builtin_interfaces/msg/Time"](100 + int(seconds), round(seconds % 1 * 1e9))
            fields["header"] = types["std_msgs/msg/Header"](*[0] * self.ros1, stamp, self.frame_id)
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        # Logged in bursts, so that several images share a log time.
        self.messages.append(
            (
                1 + int(seconds * 10),
                topic,
                message_type,
                bytes(serialize(types[message_type](**fields), message_type)) + trailing_bytes,
            )
        )

    def add_image(self, topic, seconds, image, encoding="16UC1", trailing_bytes=b""):
        rows = np.pad(image.view(np.uint8).reshape(len(image), -1), ((0, 0), (0, 6)))
        fields = {
            "height": 48,
            "width": 64,
            "encoding": encoding,
            "step": rows.shape[1],
            "data": rows.ravel(),
        }
        self.add_message(
            topic,
            "sensor_msgs/msg/Image",
            seconds,
            trailing_bytes,
            is_bigendian=image.dtype.byteorder == ">",
            **fields,
        )

    def add_camera_info(self, topic, **overrides):
        values = {"d": np.array([0.1, 0, 0, 0, 0]), "k": CAMERA_MATRIX, "r": np.zeros(9)}
        values["p"] = np.array([190.0, 0, 30, 0, 0, 190, 22, 0, 0, 0, 1, 0])
        values = {key.upper() if self.ros1 else key: value for key, value in values.items()}
        values["roi"] = self.store.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        values |= {"height": 48, "width": 64, "distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0}
        self.add_message(topic, "sensor_msgs/msg/CameraInfo", **values | overrides)

    def add_transforms(self, topic, links):
        """Add a tf message. Each of `links` is a parent frame, a child frame, a quaternion and meters."""
        if self.ros1:
            self.store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_TYPE))
        types = {name.rpartition("/")[2]: value for name, value in self.store.types.items() if "geom" in name}
        stamp = self.store.types["builtin_interfaces/msg/Time"](0, 0)
        transforms = [
            types["TransformStamped"](
                self.store.types["std_msgs/msg/Header"](*[0] * self.ros1, stamp, parent),
                child,
                types["Transform"](types["Vector3"](*translation), types["Quaternion"](*quaternion)),
            )
            for parent, child, quaternion, translation in links
        ]
        self.add_message(topic, TF_TYPE, transforms=transforms)

    def add_orbbec_message(self, topic, payload):
        """Add a custom message, which is a header followed by `payload`."""
        self.messages.append((1, topic, "std_msgs/msg/Empty", bytes(16) + payload))

    def write(self, path, storage=rosbag2.StoragePlugin.SQLITE3):
        writer = (
            rosbag1.Writer(path) if self.ros1 else rosbag2.Writer(path, version=9, storage_plugin=storage)
        )
        with writer:
            type_by_topic = {topic: message_type for _, topic, message_type, _ in self.messages}
            connections = {
                topic: writer.add_connection(topic, message_type, typestore=self.store)
                for topic, message_type in type_by_topic.items()
            }
            for log_time, topic, _, data in sorted(self.messages, key=lambda message: message[0]):
                writer.write(connections[topic], log_time, data)
        return path


def make_constant_depth(value, dtype="<u2"):
    return np.full((48, 64), value, dtype)


@pytest.mark.parametrize("bag_format", ["rig.BAG", "db3", "mcap", "bare mcap"])
def test_bag_with_two_cameras_reads_synchronized_views(
    tmp_path, open_single_source, read_sample_depths, bag_format
):
    bag = BagBuilder(ros1=bag_format == "rig.BAG")
    for frame in range(30):
        bag.add_image("/left/depth/image_raw", frame / 30, make_constant_depth(500 + frame, ">u2"))
        bag.add_image(
            "/left/color/image_raw", frame / 30, np.full((48, 64, 3), (frame, 0, 9), np.uint8), "bgr8"
        )
        if frame != 4:
            bag.add_image(
                "/right/depth/image_rect",
                frame / 30 + 0.002,
                make_constant_depth(0.6 + frame / 1000, "<f4"),
                "32FC1",
            )
    bag.add_camera_info("/left/depth/camera_info")
    bag.add_camera_info("/right/depth/camera_info")
    path = bag.write(
        tmp_path / bag_format, rosbag2.StoragePlugin["MCAP" if "mcap" in bag_format else "SQLITE3"]
    )
    source = open_single_source(next(path.glob("*.mcap")) if bag_format == "bare mcap" else path)
    left, right = source.views
    assert read_sample_depths(source) == [
        list(range(500, 530)),
        [None if frame == 4 else 600 + frame for frame in range(30)],
    ]
    assert [(view.camera.name, view.camera.fx, view.camera.distortion[0]) for view in source.views] == [
        ("left", 200, 0.1),
        ("right", 190, 0),
    ]
    assert (left.read_image(7)[0, 0].tolist(), right.read_image) == ([9, 0, 7], None)
    order = np.random.default_rng(0).permutation(30)
    with ThreadPoolExecutor(3) as pool:
        assert [image[0, 0] for image in pool.map(left.read, order)] == (500 + order).tolist()


REALSENSE_SENSOR = "/device_0/sensor_0"


@pytest.mark.parametrize(
    ("option_name", "option_unit", "trailer"),
    [
        ("Depth Units", 0.00025, b""),
        ("Depth_Units", 0.00025, b""),
        ("Depth_Units", 0.00025, struct.pack("<f", 0)),
        ("Depth_Units", 0.001, struct.pack("<f", 0.00025)),
    ],
)
def test_realsense_bag_reads_depth_unit_of_each_sdk(
    tmp_path, open_single_source, read_sample_depths, option_name, option_unit, trailer
):
    bag = BagBuilder(ros1=True)
    bag.add_image(f"{REALSENSE_SENSOR}/Depth_0/image/data", 0, make_constant_depth(2001), "mono16", trailer)
    bag.add_camera_info(f"{REALSENSE_SENSOR}/Depth_0/info/camera_info")
    bag.add_message(
        f"{REALSENSE_SENSOR}/option/{option_name}/value", "std_msgs/msg/Float32", data=option_unit
    )
    source = open_single_source(bag.write(tmp_path / "l515.bag"))
    camera = source.views[0].camera
    assert (read_sample_depths(source), camera.name, camera.fx) == ([[500.25]], "l515", 200)


def test_realsense_hardware_clocks_synchronize_by_arrival_time(
    tmp_path, open_single_source, read_sample_depths
):
    paths = []
    for name, first_frame in (("a", 0), ("b", 2)):
        bag = BagBuilder(ros1=True)
        bag.add_camera_info(f"{REALSENSE_SENSOR}/Depth_0/info/camera_info")
        for item, frame in enumerate(range(first_frame, 5)):
            topic = f"{REALSENSE_SENSOR}/Depth_0/image"
            bag.add_image(f"{topic}/data", item / 4, make_constant_depth(500 + frame), "mono16")
            for key, value in (
                ("system_time", str(1.7e12 + 250 * frame)),
                ("timestamp_domain", "Hardware Clock"),
            ):
                bag.add_message(
                    f"{topic}/metadata", "diagnostic_msgs/msg/KeyValue", item / 4, key=key, value=value
                )
        paths.append(bag.write(tmp_path / f"{name}.bag"))
    assert read_sample_depths(open_single_source(*paths)) == [
        [500, 501, 502, 503, 504],
        [None, None, 502, 503, 504],
    ]


def write_orbbec_bag(path, properties, encoding="mono16", start_microseconds=0):
    bag = BagBuilder(ros1=True)
    for item in range(3):
        device_time = 100_000_000 + 250_000 * item
        trailer = struct.pack(
            "<f4Q2IB", 0, item, device_time, 10**15 + start_microseconds + device_time, 0, 0, 0, 16
        )
        bag.add_image(
            "/cam/sensor_3/frameType_3", item / 4, make_constant_depth(2500 + 5 * item), encoding, trailer
        )
        bag.add_image("/cam/sensor_1/frameType_1", item / 4, make_constant_depth(77), "mono16", trailer)
    distortion = np.arange(1, 9) / 64  # k1 to k6, p1, p2
    profile = struct.pack("<2B12f3H12fB", 3, 8, *[0] * 12, 64, 48, 30, 58, 59, 31, 23, *distortion, 4)
    bag.add_orbbec_message("/cam/streamProfileType_3", profile)
    bag.add_orbbec_message("/cam/disparityParam", b"")
    for property_id, value in ({85: b"\1"} | properties).items():
        bag.add_orbbec_message(
            "/cam/property", struct.pack(f"<2I{len(value)}sI", property_id, len(value), value, len(value))
        )
    return bag.write(path)


def test_orbbec_bags_read_unit_intrinsics_and_host_clock(tmp_path, open_single_source, read_sample_depths):
    source = open_single_source(
        write_orbbec_bag(tmp_path / "a.bag", {176: struct.pack("<f", 0.2)}),
        write_orbbec_bag(tmp_path / "b.bag", {75: struct.pack("<i", 2)}, start_microseconds=250_000),
    )
    assert read_sample_depths(source) == [[500, 501, 502, None], [None, 1000, 1002, 1004]]
    camera = source.views[1].camera
    assert (camera.name, camera.fx, camera.fy, camera.cx, camera.cy) == ("b", 58, 59, 31, 23)
    assert (camera.distortion * 64).tolist() == [1, 2, 7, 8, 3, 4, 5, 6]
    assert source.views[1].read_image(3)[0, 0] == 77


@pytest.mark.parametrize(
    ("properties", "encoding", "message_pattern"),
    [
        ({85: b"\0"}, "mono16", "holds disparity"),
        ({}, "rle", "format rle"),
        ({42: b"\1"}, "mono16", "aligned.*--calibration"),
    ],
)
def test_orbbec_bag_without_usable_depth_reports_cause(
    tmp_path, open_single_source, properties, encoding, message_pattern
):
    with pytest.raises(InputError, match=message_pattern):
        open_single_source(write_orbbec_bag(tmp_path / "a.bag", properties, encoding))


@pytest.mark.parametrize(
    ("depth_topic", "color_topic", "expected_name"),
    [
        ("/rgbd_{}/depth/image_raw", "/rgbd_{}/color/image_raw", "rgbd_{}"),
        ("/depth_cam{}/aligned_depth_to_color/image_raw", "/depth_cam{}/rgb/image_raw", "depth_cam{}"),
        ("/depth/cam{}/image_raw", "/color/cam{}/image_raw", "cam{}"),
        ("/ir_rig/image_{}/depth/image", "/ir_rig/image_{}/ir/image", "ir_rig/image_{}"),
        ("/kinect{}/sd/image_depth", "/kinect{}/sd/image_ir", "kinect{}/sd"),
    ],
)
def test_bag_namespaces_separate_cameras(
    tmp_path, open_single_source, depth_topic, color_topic, expected_name
):
    bag = BagBuilder(ros1=True)
    for index in (1, 2):
        bag.add_image(depth_topic.format(index), 0, make_constant_depth(500))
        is_infrared = "ir" in color_topic
        image = make_constant_depth(index, "<u2" if is_infrared else "u1")
        bag.add_image(color_topic.format(index), 0, image, "16UC1" if is_infrared else "mono8")
    source = open_single_source(bag.write(tmp_path / "rig.bag"), intrinsics="58,58,32,24")
    assert [(view.camera.name, view.read_image(0)[0, 0]) for view in source.views] == [
        (expected_name.format(index), index) for index in (1, 2)
    ]


def test_camera_info_applies_region_of_interest_and_binning(tmp_path, open_single_source):
    bag = BagBuilder(ros1=True)
    bag.add_image("/depth/image_raw", 0, make_constant_depth(500))
    roi = bag.store.types["sensor_msgs/msg/RegionOfInterest"](
        x_offset=11, y_offset=3, height=96, width=128, do_rectify=False
    )
    bag.add_camera_info("/depth/camera_info", width=160, height=120, binning_x=2, binning_y=2, roi=roi)
    camera = open_single_source(bag.write(tmp_path / "a.bag")).views[0].camera
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (100, 105, 10, 10)


@pytest.mark.parametrize("options", [{}, {"intrinsics": "58,58,32,24"}])
def test_bare_png_topic_with_equidistant_camera_info_keeps_distortion(
    tmp_path, open_single_source, read_sample_depths, options
):
    bag, file = BagBuilder(ros1=True), io.BytesIO()
    Image.fromarray(make_constant_depth(500)).save(file, "PNG")
    data = np.frombuffer(file.getvalue(), np.uint8)
    bag.add_message("/c/depth/image/compressed", "sensor_msgs/msg/CompressedImage", format="png", data=data)
    bag.add_camera_info("/c/depth/camera_info", distortion_model="equidistant")
    source = open_single_source(bag.write(tmp_path / "a.bag"), **options)
    camera = source.views[0].camera
    assert (read_sample_depths(source), camera.distortion_model, camera.distortion[0]) == (
        [[500]],
        "fisheye",
        0.1,
    )


def test_bag_with_two_depth_topics_per_camera_requires_topics_option(
    tmp_path, open_single_source, read_sample_depths
):
    bag = BagBuilder(ros1=True)
    bag.add_image("/camera/depth/image_raw", 0, make_constant_depth(500))
    bag.add_image("/camera/aligned_depth_to_color/image_raw", 0, make_constant_depth(600))
    path = bag.write(tmp_path / "one.bag")
    with pytest.raises(InputError, match=r"--topics.*aligned_depth_to_color"):
        open_single_source(path)
    with pytest.raises(InputError, match="--intrinsics"):
        open_single_source(path, topics="/camera/depth/image_raw")
    assert read_sample_depths(
        open_single_source(path, topics="/camera/depth/image_raw", intrinsics="200,200,32,24")
    ) == [[500]]


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.bag", "rosbags.rosbag1", "bags"), ("a.mkv", "av", "kinect")]
)
def test_corrupt_container_or_missing_extra_reports_cause(
    tmp_path, open_single_source, monkeypatch, name, module, extra
):
    (tmp_path / name).write_bytes(b"#ROSBAG V2.0\n")
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        open_single_source(tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"napari-labeltool\[{extra}\]"):
        open_single_source(tmp_path / name)


def make_compressed_message(format_name, payload):
    return SimpleNamespace(
        format=format_name, data=np.frombuffer(struct.pack("<iff", 0, 1000, -100) + payload, np.uint8)
    )


def test_decode_compressed_depth_reverses_quantization():
    file = io.BytesIO()
    Image.fromarray(np.array([[0, 1900]], np.uint16)).save(file, "PNG")
    float_message = make_compressed_message("32FC1; compressedDepth", file.getvalue())
    integer_message = make_compressed_message("16UC1; compressedDepth png", file.getvalue())
    assert ros_images.decode_message(float_message).tolist() == [[0, 0.5]]
    assert ros_images.decode_message(integer_message).tolist() == [[0, 1900]]


@given(arrays(np.uint16, (5, 7), elements=st.one_of(st.just(0), st.integers(1, 65535))))
def test_decode_rvl_restores_encoded_image(image):
    pixels, numbers, previous = image.ravel().tolist(), [], 0
    runs = [list(run) for _, run in groupby(pixels, bool)]
    runs = [[]] * bool(pixels[0]) + runs + [[]] * (not pixels[-1])
    for index, run in enumerate(runs):
        numbers.append(len(run))
        for value in run if index % 2 else ():
            numbers.append(2 * abs(value - previous) - (value < previous))
            previous = value
    nibbles = ""
    for number in numbers:
        *lower, last = reversed(f"{number:o}")
        nibbles += "".join(f"{int(digit) + 8:x}" for digit in lower) + last
    words = [int(nibbles[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(nibbles), 8)]
    message = make_compressed_message(
        "16UC1; compressedDepth rvl", struct.pack(f"<{len(words) + 2}I", 7, 5, *words)
    )
    assert np.array_equal(ros_images.decode_message(message), image)


def make_rgbd_bag(ros1, depth_frame, color_frame, **color_info):
    bag = BagBuilder(ros1)
    bag.frame_id = depth_frame
    bag.add_image("/camera/depth/image_raw", 0, make_constant_depth(500))
    bag.add_camera_info("/camera/depth/camera_info")
    bag.frame_id = color_frame
    bag.add_image("/camera/color/image_raw", 0, np.zeros((48, 64, 3), np.uint8), "rgb8")
    bag.add_camera_info("/camera/color/camera_info", **color_info)
    return bag


@pytest.mark.parametrize(("name", "topic"), [("a.bag", "/tf"), ("db3", "/tf_static")])
def test_bag_color_camera_has_its_camera_info_and_the_pose_in_tf(tmp_path, open_single_source, name, topic):
    matrix = {"K" if name == "a.bag" else "k": CAMERA_MATRIX * [1.5, 1, 1, 1, 1.5, 1, 1, 1, 1]}
    bag = make_rgbd_bag(name == "a.bag", "/depth_optical", "color_optical", **matrix)
    # REP 103: a body frame has x forward, y left and z up. The color camera is 15 mm to the left.
    to_optical = (-0.5, 0.5, -0.5, 0.5), (0, 0, 0)
    links = [("link", "depth_optical", *to_optical), ("color", "color_optical", *to_optical)]
    bag.add_transforms(topic, [*links, ("/link", "color", (0, 0, 0, 1), (0, 0.015, 0))])
    camera = open_single_source(bag.write(tmp_path / name)).views[0].color_camera
    assert (camera.fx, camera.fy, camera.distortion[0]) == (300, 315, 0.1)
    np.testing.assert_allclose(camera.to_camera([1, 2, 500]), [16, 2, 500], atol=1e-9)


def test_kalibr_camera_with_the_color_topic_is_the_color_camera(tmp_path, open_single_source):
    camera = {"camera_model": "pinhole", "distortion_model": "radtan", "distortion_coeffs": [0] * 4}
    camera |= {"intrinsics": [200, 200, 31, 23], "resolution": [64, 48]}
    pose = [[1, 0, 0, 0.015], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    document = {"cam0": camera, "cam1": camera | {"rostopic": "/camera/color/image_raw", "T_cn_cnm1": pose}}
    (tmp_path / "camchain.json").write_text(json.dumps(document))
    path = make_rgbd_bag(False, "depth", "color").write(tmp_path / "bag")
    (view,) = open_single_source(path, calibration=tmp_path / "camchain.json", cameras="cam0").views
    assert view.color_camera.translation.tolist() == [15, 0, 0]


def test_bag_without_tf_has_no_color_camera(tmp_path, open_single_source):
    (view,) = open_single_source(make_rgbd_bag(False, "depth", "color").write(tmp_path / "bag")).views
    assert view.color_camera is None and "record /tf_static" in view.color_error


def test_bag_color_with_the_depth_frame_and_lens_is_aligned_with_replaced_intrinsics(
    tmp_path, open_single_source
):
    path = make_rgbd_bag(False, "color", "color").write(tmp_path / "bag")
    (view,) = open_single_source(path, intrinsics="205,205,32,24").views
    assert view.color_camera.fx == 205 and is_aligned(view.color_camera, view.camera)


def write_kinect_file(path, frames, start_ns, has_color=False):
    intrinsics = {"ModelParameters": [0.5, 0.5, 0.49, 0.48, 1, 2, 3, 4, 5, 6, 0, 0, 0.002, 0.001]}
    cameras = [{"Purpose": "CALIBRATION_CameraPurposeDepth", "Intrinsics": intrinsics}]
    pose = {"Rotation": [1, 0, 0, 0, 0.96, 0.28, 0, -0.28, 0.96], "Translation": [-0.032, -0.002, 0.004]}
    sensor = {"SensorWidth": 4096, "SensorHeight": 3072, "Intrinsics": intrinsics, "Rt": pose}
    cameras.append({"Purpose": "CALIBRATION_CameraPurposePhotoVideo", **sensor})
    with av.open(str(path), "w", options={"allow_raw_vfw": "1", "write_crc32": "0"}) as container:
        container.metadata["K4A_START_OFFSET_NS"] = str(start_ns)
        tracks = {}
        for title in ("IR", "DEPTH"):
            tracks[title] = container.add_stream("rawvideo", 30, width=320, height=288, pix_fmt="gray16be")
            tracks[title].metadata["title"] = title
        if has_color:
            color_track = container.add_stream("mjpeg", 30, width=1280, height=720, pix_fmt="yuvj420p")
            color_track.metadata["title"] = "COLOR"
        document = json.dumps({"CalibrationInformation": {"Cameras": cameras}})
        container.add_attachment("calibration.json", "application/octet-stream", document.encode() + b"\0")
        if has_color:
            container.mux(color_track.encode(av.VideoFrame.from_image(Image.new("RGB", (1280, 720)))))
        for frame, depth in frames.items():
            for title, value in (("IR", 77), ("DEPTH", depth)):
                packet = av.Packet(np.full((288, 320), value, ">u2").tobytes())
                packet.stream = tracks[title]
                packet.time_base = Fraction(1, 30)
                packet.pts = packet.dts = frame
                packet.is_keyframe = True
                container.mux(packet)
    # FFmpeg omits the FourCC with which the Kinect recorder marks big-endian grayscale.
    ffmpeg_header = struct.pack("<iiHH4s", 320, -288, 1, 16, b"")
    kinect_header = struct.pack("<iiHH4s", 320, 288, 1, 16, b"b16g")
    path.write_bytes(path.read_bytes().replace(ffmpeg_header, kinect_header))
    return path


def test_azure_kinect_color_camera_has_the_recorded_mode(tmp_path, open_single_source):
    camera = (
        open_single_source(write_kinect_file(tmp_path / "a.mkv", {0: 500}, 0, True)).views[0].color_camera
    )
    # The SDK's 720p mode bins the sensor to 1280x960, and crops 120 rows from the top.
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (0.49 * 1280, 0.48 * 960, 639.5, 359.5)
    np.testing.assert_allclose(camera.to_camera([0, 0, 100]), [-32, 26, 100])


def test_azure_kinect_files_synchronize_by_device_clock(tmp_path, open_single_source, read_sample_depths):
    master = write_kinect_file(tmp_path / "master.mkv", {frame: 500 + frame for frame in range(14)}, 0)
    subordinate = write_kinect_file(tmp_path / "sub.mkv", {0: 603, 2: 605}, 100_160_000)
    source = open_single_source(master, subordinate)
    assert read_sample_depths(source) == [
        list(range(500, 514)),
        [None, None, None, 603, None, 605, *[None] * 8],
    ]
    view = source.views[0]
    assert [view.read(frame)[0, 0] for frame in (12, 1, 13)] == [512, 501, 513]
    assert (view.camera.fx, view.camera.cx, view.camera.cy) == (0.49 * 512, 159.5, 165.5)
    assert view.camera.distortion.tolist() == [1, 2, 0.001, 0.002, 3, 4, 5, 6]
    assert view.read_image(3)[0, 0] == 77 and not source.notes
    assert is_aligned(view.color_camera, view.camera)
    master.write_bytes(master.read_bytes()[:1_500_000])
    assert "master.mkv is truncated" in open_single_source(master).notes[0]
