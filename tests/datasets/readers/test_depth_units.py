import numpy as np
import pytest

from labeltool_datasets.errors import InputError

INTRINSICS = "58,58,32,24"


@pytest.mark.parametrize("max_value", [1023, 10000, 65535])
@pytest.mark.parametrize("is_binary", [True, False])
def test_pgm_keeps_stored_values(tmp_path, open_single_source, max_value, is_binary):
    image = np.random.default_rng(0).integers(300, 1000, (48, 64))
    pixels = image.astype(">u2").tobytes() if is_binary else " ".join(map(str, image.ravel())).encode()
    (tmp_path / "0.pgm").write_bytes(
        f"P{5 if is_binary else 2}\n# depth\n64 48\n{max_value}\n".encode() + pixels
    )
    view = open_single_source(tmp_path, intrinsics=INTRINSICS).views[0]
    assert np.array_equal(view.read(0) * view.depth_scale, image)


def test_tum_layout_in_millimeters_requires_depth_scale(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    save_image(tmp_path / "depth/0.png", 500)
    (tmp_path / "depth.txt").write_text("100.0 depth/0.png\n")
    with pytest.raises(InputError, match=r"100 mm from the camera.*--depth-scale 1 "):
        open_single_source(tmp_path, intrinsics=INTRINSICS)
    assert read_sample_depths(open_single_source(tmp_path, intrinsics=INTRINSICS, depth_scale="1")) == [[500]]
    assert read_sample_depths(open_single_source(tmp_path, intrinsics=INTRINSICS, depth_scale="0.2")) == [
        [100]
    ]
