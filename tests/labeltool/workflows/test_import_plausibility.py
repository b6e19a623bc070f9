"""The import's check of the principal point and the depth unit."""

import re

import numpy as np
import pytest
from PIL import Image

import labeltool
from labeltool import InputError
from labeltool_model.synthetic.recording import generate_sequence


@pytest.fixture(scope="module")
def hand_options(tmp_path_factory):
    """Import options for five frames of a hand, in millimeters and listed in TUM's layout."""
    directory, sequence = tmp_path_factory.mktemp("take"), generate_sequence(60, seed=2)
    for index in range(5):
        Image.fromarray(sequence.render_depth(0, 12 * index)).save(directory / f"{index}.png")
    (directory / "depth.txt").write_text("".join(f"{index}.0 {index}.png\n" for index in range(5)))
    camera = sequence.cameras[0]
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy
    return {"sources": directory, "intrinsics": intrinsics, "find_hands": False}


@pytest.fixture
def wall_directory(tmp_path):
    (directory := tmp_path / "wall").mkdir()
    Image.fromarray(np.full((48, 64), 500, np.uint16)).save(directory / "0.png")
    return directory


def test_import_hand_of_normal_size_states_its_interpretation(tmp_path, hand_options, capsys):
    labeltool.import_recording(tmp_path / "project", depth_scale=1, hand="right", **hand_options)
    stderr = capsys.readouterr().err
    for text in ("1 mm per stored value (from --depth-scale)", "fx 400.0", "one view", "Handedness: right"):
        assert text in stderr
    assert 140 <= int(re.search(r"hand is about (\d+) mm", stderr)[1]) <= 230


@pytest.mark.parametrize("depth_scale", [0.2, 10])
def test_import_wrong_depth_unit_is_refused_with_correct_scale(tmp_path, hand_options, depth_scale):
    with pytest.raises(InputError, match=r"depth unit .* Pass --depth-scale 1, with which a hand"):
        labeltool.import_recording(tmp_path / "project", depth_scale=depth_scale, **hand_options)
    assert not (tmp_path / "project").exists()
    (recording,) = labeltool.import_recording(
        tmp_path / "project", depth_scale=depth_scale, plausibility_check=False, **hand_options
    )
    assert recording.depth_scales == (depth_scale or 0.2,)


def test_import_wrong_focal_length_is_refused_with_estimate(tmp_path, hand_options):
    fx, fy, cx, cy = hand_options["intrinsics"]
    options = hand_options | {"intrinsics": (0.4 * fx, 0.4 * fy, cx, cy), "depth_scale": 1}
    with pytest.raises(InputError, match=r"focal length .* probably wrong") as error:
        labeltool.import_recording(tmp_path / "project", **options)
    assert int(re.search(r"with about (\d+)", str(error.value))[1]) == pytest.approx(fx, rel=0.3)
    assert not (tmp_path / "project").exists()


@pytest.mark.parametrize("intrinsics", ["63,63,42.4,24.2", "95,95,63.4,36", "50,50,32,12"])
def test_import_off_center_principal_point_is_refused(tmp_path, wall_directory, intrinsics):
    options = {"intrinsics": intrinsics, "find_hands": False}
    with pytest.raises(InputError, match=r"far from the center .* --no-plausibility-check"):
        labeltool.import_recording(tmp_path / "project", wall_directory, **options)
    assert not (tmp_path / "project").exists()
    assert labeltool.import_recording(
        tmp_path / "project", wall_directory, plausibility_check=False, **options
    )


def test_import_without_hand_succeeds_with_warning(tmp_path, wall_directory, capsys):
    labeltool.import_recording(tmp_path / "project", wall_directory, intrinsics="60,60,32,24")
    assert "wall: no hand was found" in capsys.readouterr().err
