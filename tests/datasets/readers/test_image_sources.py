import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from labeltool_datasets.errors import InputError

INTRINSICS_OPTION = {"intrinsics": "200,200,32,24"}
COLOR_IMAGE = np.full((48, 64, 3), (200, 100, 50), np.uint8)


@pytest.mark.parametrize(
    "pattern",
    ["{}.png", "prise été v1.2 {}.PNG", "{}_cam3.tif", "depth.{}.TIFF", "d{}.npy", "{}.pgm", "take.2.{}.png"],
)
def test_image_directory_sorts_files_numerically(
    tmp_path, save_image, open_single_source, read_sample_depths, pattern
):
    for number in (1004, 999, 10003):
        save_image(tmp_path / pattern.format(number), 500 + number % 100)
    source = open_single_source(tmp_path, **INTRINSICS_OPTION)
    assert (read_sample_depths(source), source.timestamps) == ([[599, 504, 503]], None)


def test_image_directory_with_mixed_files_separates_depth_from_infrared(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    for number in range(3):
        save_image(tmp_path / f"depth_{number}.png", 500 + number)
        save_image(tmp_path / f"ir_{number}.png", 9000)
        (tmp_path / f"._depth_{number}.png").write_bytes(b"junk")
    save_image(tmp_path / "preview.png", COLOR_IMAGE)
    save_image(tmp_path / "depth_1 (copy).png", 900)
    (tmp_path / "notes.txt").write_text("lab book")
    source = open_single_source(tmp_path, **INTRINSICS_OPTION)
    assert read_sample_depths(source) == [[500, 501, 502]]
    assert source.views[0].read_image(1)[0, 0] == 9000
    assert "(copy)" in source.notes[0]


def test_camera_directory_with_depth_and_color_subdirectories_reads_both(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    for camera, numbers in (("left", (1, 2)), ("right", (2, 3))):
        for number in numbers:
            save_image(tmp_path / camera / f"depth/{number}.png", 500 + number)
        save_image(tmp_path / camera / "color/2.jpg", COLOR_IMAGE)
    for sources in ([tmp_path], [tmp_path / "left", tmp_path / "right"], list(tmp_path.glob("*/depth"))):
        source = open_single_source(*sorted(sources), **INTRINSICS_OPTION)
        assert read_sample_depths(source) == [[501, 502, None], [None, 502, 503]]
        assert [(view.camera.name, view.camera.posed) for view in source.views] == [
            ("left", True),
            ("right", False),
        ]
    view = open_single_source(tmp_path, **INTRINSICS_OPTION).views[0]
    assert (view.read_image(0), view.read_image(1).shape) == (None, (48, 64, 3))
    assert open_single_source(tmp_path, pictures=False, **INTRINSICS_OPTION).views[0].read_image is None


def test_invalid_images_are_reported_and_become_gaps(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    for number in range(7):
        save_image(tmp_path / f"{number}.png", 500)
    (tmp_path / "0.png").write_bytes((tmp_path / "0.png").read_bytes()[:60])
    save_image(tmp_path / "1.png", np.full((10, 10), 500, np.uint16))
    save_image(tmp_path / "6.png", np.zeros((48, 64), np.uint8))
    source = open_single_source(tmp_path, **INTRINSICS_OPTION)
    assert read_sample_depths(source) == [[None, None, 500, 500, 500, 500, None]]
    for note, fragments in zip(
        source.notes, [("0.png", "truncated"), ("1.png", "10x10"), ("6.png", "8-bit")], strict=True
    ):
        assert all(fragment in note for fragment in fragments)


@pytest.mark.parametrize(
    "format_name",
    [
        lambda seconds: f"{seconds:.6f}.png",
        lambda seconds: f"cam1_{round(seconds * 1e6)}000.png",
        lambda seconds: f"{round(seconds * 1e3)}_{round(seconds * 1e6) % 997}.png",
    ],
)
def test_timestamps_in_filenames_synchronize_views(
    tmp_path, save_image, open_single_source, read_sample_depths, format_name
):
    for camera, lag, frames in (("a", 0, (0, 1, 2, 3)), ("b", 0.004, (1, 3))):
        for frame in frames:
            save_image(tmp_path / camera / format_name(1700000000.95 + frame / 30 + lag), 500 + frame)
    source = open_single_source(tmp_path, **INTRINSICS_OPTION)
    assert read_sample_depths(source) == [[500, 501, 502, 503], [None, 501, None, 503]]
    assert np.diff(source.timestamps) == pytest.approx(1 / 30, abs=1e-3)


def test_float_depth_requires_scale_and_zeroes_invalid_values(tmp_path, save_image, open_single_source):
    image = np.full((48, 64), 0.50025, np.float32)
    image[0, :4] = np.nan, np.inf, -1, 99
    save_image(tmp_path / "0.npy", image)
    with pytest.raises(InputError, match="--depth-scale 1000"):
        open_single_source(tmp_path, **INTRINSICS_OPTION)
    with pytest.raises(InputError, match=r"lies 0.5 to .*--depth-scale"):
        open_single_source(tmp_path, depth_scale=1, **INTRINSICS_OPTION)
    (view,) = open_single_source(tmp_path, depth_scale=1000, **INTRINSICS_OPTION).views
    assert (view.read(0)[0, :5] * view.depth_scale).tolist() == [0, 0, 0, 0, 500.25]


def test_depth_scale_list_applies_per_camera(tmp_path, save_image, open_single_source, read_sample_depths):
    save_image(tmp_path / "a/0.png", 500)
    save_image(tmp_path / "b/0.png", 2001)
    assert read_sample_depths(open_single_source(tmp_path, depth_scale="1,0.25", **INTRINSICS_OPTION)) == [
        [500],
        [500.25],
    ]


def test_stacks_in_each_format_give_same_depth(tmp_path, open_single_source, read_sample_depths):
    stack = np.arange(500, 505, dtype=np.uint16)[:, None, None] + np.zeros((48, 64), np.uint16)
    np.save(tmp_path / "a.npy", stack.astype(">i4"))
    tifffile.imwrite(tmp_path / "b.tif", stack, compression="zlib")
    zarr.save_array(tmp_path / "c.zarr", stack)
    pages = [Image.fromarray(page) for page in stack]
    pages[0].save(tmp_path / "d.tiff", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    assert (
        read_sample_depths(open_single_source(*sorted(tmp_path.iterdir()), **INTRINSICS_OPTION))
        == [[500, 501, 502, 503, 504]] * 4
    )


def test_stack_over_frame_limit_raises_input_error(tmp_path, open_single_source):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**12, 48, 64), chunks=(1, 48, 64), dtype="u2")
    with pytest.raises(InputError, match="over 10,000,000 frames"):
        open_single_source(tmp_path / "a.zarr", **INTRINSICS_OPTION)


def test_camera_directory_without_depth_is_skipped_with_note(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    save_image(tmp_path / "cam0/0.png", 500)
    save_image(tmp_path / "cam1/0.png", COLOR_IMAGE)
    save_image(tmp_path / "rig1.png", 700)
    (tmp_path / "notes.txt").write_bytes(b"caf\xe9")
    source = open_single_source(tmp_path, **INTRINSICS_OPTION)
    assert read_sample_depths(source) == [[500]]
    assert "cam1 holds no usable depth" in source.notes[0]


@pytest.mark.parametrize(("suffix", "write"), [("npy", np.save), ("tif", tifffile.imwrite)])
def test_directory_of_stacks_opens_as_views_unless_one_is_truncated(
    tmp_path, open_single_source, read_sample_depths, suffix, write
):
    for camera in range(2):
        path = tmp_path / f"cam{camera}.{suffix}"
        write(path, np.full((5, 48, 64), 500 + camera, np.uint16))
    assert read_sample_depths(open_single_source(tmp_path, **INTRINSICS_OPTION)) == [[500] * 5, [501] * 5]
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match=f"cam1.{suffix} cannot be read.*complete"):
        open_single_source(tmp_path, **INTRINSICS_OPTION)


def test_tum_list_reads_timestamps_scale_and_color(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    for index in range(2):
        save_image(tmp_path / f"depth/{index}.png", 2500 + 5 * index)
        save_image(tmp_path / f"rgb/{index}.png", COLOR_IMAGE)
    (tmp_path / "depth.txt").write_text("# depth maps\n10.0 depth/0.png\n10.033 depth/1.png\n")
    (tmp_path / "rgb.txt").write_text("10.035 rgb/1.png\n")
    (tmp_path / "assoc.txt").write_text(
        "10.01 rgb/0.png 10.0 depth/0.png\n10.035 rgb/1.png 10.033 depth/1.png\n"
    )
    for path in (tmp_path, tmp_path / "assoc.txt"):
        source = open_single_source(path, **INTRINSICS_OPTION)
        assert (read_sample_depths(source), source.timestamps.tolist()) == ([[500, 501]], [10, 10.033])
        assert source.views[0].read_image(1)[0, 0].tolist() == [200, 100, 50]


@pytest.mark.parametrize(
    ("files", "message_pattern"),
    [
        ({"0.png": COLOR_IMAGE, "1.png": COLOR_IMAGE}, "0.png: it is an 8-bit color image"),
        ({"1.png": 500, "001.png": 500}, "same number"),
        ({"left_0.png": 500, "right_0.png": 500}, "several series"),
        ({"0.png": np.zeros((2, 5000), np.uint16)}, "limit of 4096"),
        ({"0.npy": np.array([print], object)}, "0.npy.*Python objects"),
        ({f"cam{i}/0.png": 500 for i in range(9)}, "9 views, and the limit is 8"),
        ({}, "no depth recording in a known format"),
    ],
)
def test_invalid_image_directory_reports_cause(
    tmp_path, save_image, open_single_source, files, message_pattern
):
    for name, image in files.items():
        save_image(tmp_path / name, image)
    with pytest.raises(InputError, match=message_pattern):
        open_single_source(tmp_path, **INTRINSICS_OPTION)
