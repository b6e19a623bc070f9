"""Small files that would exhaust memory or execute code if they were read without validation."""

import json
import pickle
import struct
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
import zarr
from rosbags import rosbag1
from scipy.io import savemat

from labeltool_datasets.annotations import read_keypoint_records
from labeltool_datasets.benchmarks import restricted_pickle
from labeltool_datasets.calibration import read_calibration
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import HAND21, load_skeleton

INTRINSICS = (200, 200, 32, 24)
YAML_ALIAS_EXPANSION = "a0: &a0 [1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)
)
XML_ENTITY_EXPANSION = (
    '<!DOCTYPE x [<!ENTITY a "aaaaaaaaaa"><!ENTITY b "&a;&a;&a;">]><annotations>&b;</annotations>'
)


def assert_input_error(message_pattern, operation):
    """Assert that `operation` raises an InputError that matches `message_pattern` within 50 MB."""
    with pytest.raises(InputError, match=message_pattern):
        operation()
    # Measure a second call, so that imports are not counted.
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            operation()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "text", "message_pattern"),
    [
        ("a.yaml", YAML_ALIAS_EXPANSION, "more than 100,000 values"),
        ("a.yaml", "- " * 400_000, "nested over 32"),
        ("a.json", "[" * 400_000, "nested too deeply"),
        ("a.json", '{"a":' * 40 + "1" + "}" * 40, "nested over 32"),
        ("a.toml", "a." * 400_000 + "a = 1", "nested names"),
        ("a.xml", "<a>" * 100_000, "nested over 32"),
        ("a.xml", XML_ENTITY_EXPANSION, "DOCTYPE"),
        ("a.yaml", "K: [nan, 0, 1, 0, 1, 1, 0, 0, 1]", "nan where a finite number"),
    ],
    ids=lambda value: value[:12],
)
def test_read_calibration_with_malformed_file_raises_input_error(tmp_path, name, text, message_pattern):
    (tmp_path / name).write_text(text)
    assert_input_error(f"{name}.*{message_pattern}", lambda: read_calibration(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text", "message_pattern"),
    [
        ("a.xml", XML_ENTITY_EXPANSION, "DOCTYPE"),
        ("a.json", "[" * 400_000, "nested too deeply"),
        ("a.csv", "frame,wrist_x" + ",c" * 20_000, "20,002 columns"),
        ("a.csv", "frame,wrist_x,wrist_y,wrist_z" + ",c" * 16_000 + "\n1" * 2000 + ",1e9,0,0\n", r"1e\+09"),
        ("a.txt", "1 2 inf " * 21, "line 1"),
    ],
    ids=lambda value: value[:12],
)
def test_read_keypoint_records_with_malformed_file_raises_input_error(tmp_path, name, text, message_pattern):
    (tmp_path / name).write_text(text)
    assert_input_error(
        f"{name}.*{message_pattern}", lambda: list(read_keypoint_records(tmp_path / name, HAND21))
    )


def test_sleap_file_with_oversized_table_raises_input_error(tmp_path):
    with h5py.File(tmp_path / "a.slp", "w") as file:
        file.create_dataset("points", (10**10,), "f8", chunks=(1000,))
    assert_input_error(
        "a.slp.*over the limit", lambda: list(read_keypoint_records(tmp_path / "a.slp", HAND21))
    )


def test_load_skeleton_over_joint_limit_raises_input_error(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"joints": list(range(257))}))
    assert_input_error("a.json has 257 keypoints", lambda: load_skeleton(tmp_path / "a.json"))


def test_oversized_images_are_rejected_by_header(tmp_path, save_image, open_single_source):
    png = save_image(tmp_path / "png/0.png", 500)
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + png.read_bytes()[24:29]
    png.write_bytes(
        png.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png.read_bytes()[33:]
    )
    assert_input_error(
        "9000x9000, over the limit", lambda: open_single_source(png.parent, intrinsics=INTRINSICS)
    )
    (tmp_path / "npy").mkdir()
    for frame in range(2):
        np.lib.format.open_memmap(tmp_path / f"npy/{frame}.npy", "w+", "u2", (2000, 4, 4000))
    assert_input_error(
        "not one image|has shape", lambda: open_single_source(tmp_path / "npy", intrinsics=INTRINSICS)
    )
    zarr.create_array(tmp_path / "a.zarr", shape=(9, 48, 64), chunks=(10**6, 48, 64), dtype="u2")
    assert_input_error(
        "a.zarr.*chunks would take", lambda: open_single_source(tmp_path / "a.zarr", intrinsics=INTRINSICS)
    )


@pytest.mark.parametrize(
    ("intrinsics", "message_pattern"),
    [((2.8, 2.8, 32, 24), "in pixels"), ((1e9, 1e9, 32, 24), "implausible")],
)
def test_implausible_focal_length_raises_input_error(
    tmp_path, save_image, open_single_source, intrinsics, message_pattern
):
    assert_input_error(
        message_pattern,
        lambda: open_single_source(save_image(tmp_path / "0.png", 500), intrinsics=intrinsics),
    )


def test_dataset_with_infinite_label_raises_input_error(tmp_path, save_image, open_single_source):
    save_image(tmp_path / "depth_1_0000001.png", np.full((480, 640, 3), 3, np.uint8))
    savemat(tmp_path / "joint_data.mat", {"joint_xyz": np.full((3, 1, 36, 3), np.inf)})
    assert_input_error("depth_1_0000001.png has a coordinate beyond", lambda: open_single_source(tmp_path))


def test_load_pickle_with_oversized_memo_index_raises_error(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x02}r\xff\xff\xff\x0f.")
    with pytest.raises(pickle.UnpicklingError, match="memo index"):
        restricted_pickle.load_pickle(tmp_path / "a.pkl")


@pytest.mark.parametrize("codecs", [{"compressor": {"id": "pickle"}}, {"filters": [{"id": "pickle"}]}])
def test_zarr_array_with_pickle_codec_is_not_unpickled(tmp_path, open_single_source, codecs):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, shape=(1, 48, 64), dtype="u2", zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text()) | {"compressor": None} | codecs
    (path / ".zarray").write_text(json.dumps(metadata))
    (path / "0.0.0").write_bytes(f"cos\nmkdir\n(V{(tmp_path / 'ran').as_posix()}\ntR.".encode())
    assert_input_error("a.zarr cannot be read", lambda: open_single_source(path, intrinsics=INTRINSICS))
    assert not (tmp_path / "ran").exists()


def test_bag_message_definitions_are_not_compiled(tmp_path, open_single_source):
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        writer.add_connection("/topic", "a/msg/Not python(", msgdef="not a definition!", md5sum="0" * 32)
    assert_input_error("has no depth topic", lambda: open_single_source(tmp_path / "a.bag"))
