"""Label imports in which the depth decides between two numberings, or contradicts the cameras' names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import labeltool
from labeltool import InputError, Project
from labeltool_datasets.filenames import FileNumberIndex
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import RecordingSource, ViewSource

FRAME_COUNT = 12
TABLE_Z_MM = 560


@pytest.fixture
def make_project(tmp_path, stereo_cameras):
    """A factory of projects in which a finger-like bar, 60 mm above a table, moves 4 pixels per frame."""

    def build_project(first_number=0, posed=True):
        def make_view(camera, column_offset):
            def read_depth(frame):
                depth = np.full((48, 64), TABLE_Z_MM, np.uint16)
                column = get_column(frame) + column_offset
                depth[:, column - 1 : column + 2] = 500
                return depth

            return ViewSource(camera, 1.0, read_depth)

        left, right = stereo_cameras
        views = make_view(left, 0), make_view(replace(right, posed=posed), 10)
        numbering = FileNumberIndex.serialize(["1.png"], first_number + np.arange(FRAME_COUNT))
        project = Project.create(tmp_path / "project")
        project.add_recording(RecordingSource("take", FRAME_COUNT, views, file_numbering=numbering))
        return project

    return build_project


def get_column(frame):
    return 4 + 4 * frame


def get_pixels(frame):
    return np.c_[np.full(21, get_column(frame)), 10 + np.arange(21)]


def write_click_table(path, frames, number_offset=0, camera="left"):
    rows = [
        (frame + number_offset, camera, joint, u, v)
        for frame in frames
        for joint, (u, v) in zip(HAND21.joints, get_pixels(frame), strict=True)
    ]
    pd.DataFrame(rows, columns=["frame", "camera", "joint", "u", "v"]).to_csv(path, index=False)
    return path


def write_pose_table(path, frames, number_offset, camera):
    columns = [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]
    rows = [camera.unproject(get_pixels(frame), 508).ravel() for frame in frames]
    pd.DataFrame(rows, np.add(frames, number_offset), columns).rename_axis("frame").to_csv(path)
    return path


@pytest.mark.parametrize("number_offset", [0, 3])
@pytest.mark.parametrize("has_clicks", [False, True])
def test_import_labels_frame_column_valid_in_both_numberings_follows_depth(
    make_project, stereo_cameras, tmp_path, number_offset, has_clicks
):
    project, path, frames = make_project(first_number=3), tmp_path / "a.csv", [4, 6, 8]
    if has_clicks:
        write_click_table(path, frames, number_offset)
    else:
        # The second view's bar is not the same object in 3D, so that view must not count.
        project.set_cameras("take", [stereo_cameras[0], replace(stereo_cameras[1], posed=False)])
        write_pose_table(path, frames, number_offset, stereo_cameras[0])
    labeltool.import_labels(project, path, "ann")
    assert [label.frame for label in project.labels.all()] == frames


def test_import_labels_that_lag_the_depth_by_one_frame_keep_their_indices(make_project, tmp_path):
    project = make_project(first_number=1)
    labeltool.import_labels(project, write_click_table(tmp_path / "a.csv", [4, 6, 8], 1), "ann")
    assert [label.frame for label in project.labels.all()] == [5, 7, 9]


@pytest.mark.parametrize("posed", [False, True])
def test_import_labels_clicks_of_other_camera_on_table_are_refused(make_project, tmp_path, posed):
    project, path = make_project(posed=posed), write_click_table(tmp_path / "a.csv", [2, 5], camera="right")
    with pytest.raises(InputError, match=r"given for right .* images of left .* --cameras right=left"):
        labeltool.import_labels(project, path, "ann")
    assert labeltool.import_labels(project, path, "ann", cameras="right=left") == 2
