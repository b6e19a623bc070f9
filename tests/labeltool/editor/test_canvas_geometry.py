"""Tests that images, joints and clicks use the same canvas coordinates."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labeltool.editor.displayed_pose import get_wrist_and_fingertips
from labeltool.editor.image_cache import ImageCache
from labeltool.editor.predictions import Predictions
from labeltool.editor.tiles import Box, CameraTile, CloudTile, compute_grid_layout
from labeltool.store import Project
from labeltool.visualization.depth_rendering import BACKGROUND_COLOR, shade_depth
from labeltool_datasets.camera import Camera
from labeltool_datasets.skeleton import SKELETONS
from labeltool_datasets.source import RecordingSource, ViewSource

CAMERA = Camera("lens", 640, 480, 580, 570, 322.3, 236.8, distortion=np.array([0.1, -0.05, 0.001, 0.002]))
BOX = Box(50, 20, 300, 400)
offsets = st.tuples(*[st.floats(-60, 60)] * 3).map(np.array)


@given(st.integers(1, 17), st.integers(300, 2000), st.integers(300, 1200))
def test_grid_layout_any_size_fits_the_canvas_without_overlap(tile_count, width, height):
    boxes = compute_grid_layout(tile_count, width, height)
    assert len(boxes) == tile_count and all((box.bottom_right < (width, height)).all() for box in boxes)
    assert not any(first.contains(second.top_left) for first, second in combinations(boxes, 2))


@given(offsets, offsets, st.floats(50, 400))
def test_tile_unproject_projected_point_returns_the_original(focus, offset, span):
    focus = focus + np.array([0, 0, 600])
    cloud_tile = CloudTile(BOX, tuple(focus), tuple(focus), tuple(offset / 30), span)
    for tile in (CameraTile.from_focus(BOX, 0, CAMERA, focus, span), cloud_tile):
        assert tile.project(focus) == pytest.approx(BOX.center)
        assert tile.unproject_at_depth_of(tile.project(focus + offset), focus + offset) == pytest.approx(
            focus + offset, abs=1e-5
        )


@pytest.mark.parametrize("span", [60, 230, 500, None])
def test_render_tile_depth_patch_appears_at_its_projection(tmp_path, span):
    depth = np.zeros((480, 640), np.uint16)
    depth[198:223, 378:403] = 600
    project = Project.create(tmp_path / "patch")
    recording = project.add_recording(
        RecordingSource("patch", 1, (ViewSource(CAMERA, 1.0, lambda _: depth),))
    )
    patch = CAMERA.unproject((390, 210), 600)
    focus = patch + np.array([7.3, -4.1, 0])
    tiles = [CameraTile.from_focus(BOX, 0, CAMERA, focus if span else None, span or 0)]
    tiles += [CloudTile(BOX, tuple(focus), tuple(focus), (0, 0, 0), span)] if span else []
    for tile in tiles:
        image = ImageCache().render_tile(Predictions(project, recording), 0, tile).image
        rows, columns = np.nonzero(image[..., 0] > BACKGROUND_COLOR[0] + 30)
        center = np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2
        assert center + BOX.top_left == pytest.approx(tile.project(patch), abs=1.6)


def test_shade_depth_touching_fingers_have_contrast():
    cross_section = (np.arange(80) % 16 - 7.5) / 8
    fingers = np.tile(600 - 8 * np.sqrt(1 - cross_section**2), (40, 1)).astype(np.float32)
    brightness = shade_depth(fingers, 1.0, 600)[20].mean(axis=-1)
    assert brightness[32:48].max() - brightness[32:48].min() > 50


@pytest.mark.parametrize("name", SKELETONS)
def test_wrist_and_fingertips_any_skeleton_returns_base_and_five_tips(name):
    base, *tips = (SKELETONS[name].joints[joint] for joint in get_wrist_and_fingertips(SKELETONS[name]))
    assert base.startswith(("wrist", "palm")) or base.endswith("cmc")
    assert tips == [f"{finger}_tip" for finger in ("thumb", "index", "middle", "ring", "pinky")]
