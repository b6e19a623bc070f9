from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import InputError, Project
from labeltool_datasets.camera import Camera

COLOR_CAMERA = Camera(
    "color", 32, 24, 90, 91, 15.5, 11.5, [0.1, -0.02], Rotation.from_euler("x", 0.1).as_matrix(), [15, 1, -2]
)


@pytest.fixture
def make_project(tmp_path, make_source):
    """A factory of projects with "walk", whose second view has 32x24 color images and `color_camera`."""

    def build_project(name, color_camera):
        source, image = make_source(), np.zeros((24, 32, 3), np.uint8)
        view = replace(source.views[1], read_image=lambda frame: image, color_camera=color_camera)
        project = Project.create(tmp_path / name)
        project.add_recording(replace(source, views=(source.views[0], view)))
        return project

    return build_project


def test_get_color_camera_after_recalibration_follows_the_depth_camera(make_project, stereo_cameras):
    project, point = make_project("project", COLOR_CAMERA), [10.0, -20.0, 480.0]
    for depth_camera in (stereo_cameras[1], replace(stereo_cameras[1], translation=[1, 2, 3])):
        project.set_cameras("walk", (stereo_cameras[0], depth_camera))
        recording = Project(project.path).recordings["walk"]
        assert recording.color_cameras == (None, COLOR_CAMERA) and recording.get_color_camera(0, 0) is None
        expected = COLOR_CAMERA.project(depth_camera.to_camera(point))
        np.testing.assert_allclose(recording.get_color_camera(0, 1).project(point), expected, equal_nan=False)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"width": 64}, "32x24 pixels, but .* 64x24"),
        ({"posed": False}, "no pose"),
        ({"height": 10**6}, "4096"),
    ],
)
def test_add_recording_invalid_color_camera_raises_input_error(make_project, tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        make_project("project", replace(COLOR_CAMERA, **fields))
    assert not Project(tmp_path / "project").recordings


def test_take_away_keeps_color_camera(make_project, tmp_path):
    project = make_project("project", COLOR_CAMERA)
    project.queue.extend([("walk", 3)])
    subset = labeltool.take_away(project, "ann", tmp_path / "subset")
    assert subset.recordings["walk"].color_cameras == (None, COLOR_CAMERA)


@pytest.mark.parametrize(
    ("ours", "theirs", "note_count"),
    [(COLOR_CAMERA, None, 0), (None, COLOR_CAMERA, 0), (COLOR_CAMERA, replace(COLOR_CAMERA, fx=80), 1)],
)
def test_merge_keeps_known_color_camera_and_reports_a_different_one(make_project, ours, theirs, note_count):
    project = make_project("project", ours)
    notes = labeltool.merge(project, make_project("other", theirs)).notes
    assert ["another color camera for 'right'" in note for note in notes] == [True] * note_count
    assert Project(project.path).recordings["walk"].color_cameras == (None, COLOR_CAMERA)
