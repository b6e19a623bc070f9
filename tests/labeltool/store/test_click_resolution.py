import dataclasses
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labeltool import Click, Project
from labeltool.store.click_resolution import find_surface_depth, resolve_clicks
from labeltool_datasets.source import RecordingSource, ViewSource


@pytest.fixture(scope="module")
def make_recording(tmp_path_factory):
    """Return a function that makes a one-frame recording in which each camera sees a plane at 500 mm."""
    project, counter = Project.create(tmp_path_factory.mktemp("clicks")), count()

    def make(*cameras):
        views = tuple(ViewSource(c, 0.5, lambda _: np.full((48, 64), 1000, np.uint16)) for c in cameras)
        return project.add_recording(RecordingSource(str(next(counter)), 1, views))

    return make


def make_click(camera, point, v_offset=0.0, occluded=False):
    u, v = camera.project(point)
    return Click(camera.name, u, v + v_offset, occluded)


def test_resolve_clicks_two_views_triangulates_exact_point(make_recording, stereo_cameras):
    cameras = [
        dataclasses.replace(camera, distortion=[0.1, -0.05, 0.002, 0.001]) for camera in stereo_cameras
    ]
    recording = make_recording(*cameras)

    @given(st.tuples(st.floats(-50, 50), st.floats(-50, 50), st.floats(450, 550)))
    def check_property(point):
        joint = resolve_clicks(recording, 0, [make_click(camera, point) for camera in cameras], 8)
        np.testing.assert_allclose(joint.position, point, atol=1e-5)

    check_property()


def test_resolve_clicks_one_view_offsets_behind_surface(make_recording, stereo_cameras):
    surface_point = np.array([40, -20, 500])
    clicks = [make_click(stereo_cameras[0], [0, 0, 500]), make_click(stereo_cameras[0], surface_point)]
    joint = resolve_clicks(make_recording(*stereo_cameras), 0, clicks, 8)
    np.testing.assert_allclose(
        joint.position, surface_point + 8 * surface_point / np.linalg.norm(surface_point)
    )
    assert joint.clicks == (clicks[1],)


def test_resolve_clicks_single_occluded_click_has_no_position(make_recording, stereo_cameras):
    joint = resolve_clicks(make_recording(*stereo_cameras), 0, [Click("left", 5, 5, occluded=True)], 8)
    assert (joint.position, joint.occluded, len(joint.clicks)) == (None, True, 1)


def test_resolve_clicks_occluded_click_has_lower_weight(make_recording, stereo_cameras):
    clicks = [
        make_click(stereo_cameras[0], [0, 0, 500]),
        make_click(stereo_cameras[1], [0, 0, 500], v_offset=4, occluded=True),
    ]
    joint = resolve_clicks(make_recording(*stereo_cameras), 0, clicks, 8)
    assert joint.position[1] == pytest.approx(1, abs=0.05)  # a tenth of the 10 mm offset
    assert not joint.occluded


@pytest.mark.parametrize(
    "pose",
    [
        {"translation": [-20, 0, 0]},
        {"rotation": np.diag([-1, 1, -1]), "translation": [0, 0, 1016]},
        {"translation": [-200, 0, 0], "posed": False},
    ],
    ids=["side by side", "facing", "unposed"],
)
def test_resolve_clicks_non_intersecting_rays_use_depth(make_recording, stereo_cameras, pose):
    other = dataclasses.replace(stereo_cameras[0], name="other", **pose)
    offset_click = Click("other", other.project([0, 0, 508])[0] + 1, 23.5)
    joint = resolve_clicks(
        make_recording(stereo_cameras[0], other),
        0,
        [make_click(stereo_cameras[0], [0, 0, 508]), offset_click],
        8,
    )
    np.testing.assert_allclose(joint.position, [0, 0, 508], atol=1.5)
    assert len(joint.clicks) == 2


def test_find_surface_depth_near_edges_and_holes_selects_intended_surface():
    depth = np.full((48, 64), 900, np.float32)
    depth[:, 20:26] = 500
    depth[:, 26:40] = 540
    depth[10:15, 21:25] = 0
    depth[30, 50] = 700
    depth[34:, 44:] = 0
    assert find_surface_depth(depth, 18, 5) == 500  # two pixels off the edge
    assert find_surface_depth(depth, 14, 5) == 900  # clearly on the background
    assert find_surface_depth(depth, 22, 12) == 500  # on a hole
    assert find_surface_depth(depth, 27, 5) == 540  # on the palm beside the finger
    assert find_surface_depth(depth, 50, 30) == 900  # on a flying pixel
    assert find_surface_depth(depth, 60, 46) is None
    assert find_surface_depth(depth, -3, 5) is None
