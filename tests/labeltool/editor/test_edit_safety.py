"""An edit loses no label, and a click counts only where its depth pixel is known."""

from dataclasses import replace

import numpy as np
import pytest

import labeltool
from labeltool import InputError, JointLabel, Project
from labeltool.editor.mouse_controller import MouseController
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool_datasets.camera import Camera

JOINTS = {"wrist": JointLabel((0.0, 0.0, 500.0)), "thumb_tip": JointLabel((30.0, 0.0, 500.0))}


@pytest.fixture
def open_scene(tmp_path, make_source):
    """A function that opens frame 0 of a project whose first view has color images of `color_camera`."""
    scenes = []

    def build_scene(color_camera=None):
        source, project = make_source(), Project.create(tmp_path / "project")
        image = np.zeros((color_camera.height, color_camera.width, 3) if color_camera else (48, 64, 3), "u1")
        view = replace(source.views[0], read_image=lambda _: image, color_camera=color_camera)
        project.add_recording(replace(source, views=(view,)))
        scenes.append(Scene(Session(project, "ann")))
        return scenes[-1]

    yield build_scene
    for scene in scenes:
        scene.session.background_thread.close()
        scene.close()


def move_wrist(session):
    session.label_editor.preview_position(np.array([5.0, 0, 500]))
    session.history.commit()


def click_color_tile(scene, point):
    controller, xy = MouseController(scene), scene.tiles[1].project(np.array(point, float))
    controller.press(xy)
    controller.release(xy)


@pytest.mark.parametrize("is_refreshed", [True, False])
def test_edit_keeps_label_from_another_process(open_scene, make_label, is_refreshed):
    session = open_scene().session
    Project(session.project.path).labels.put([make_label(0, joints=JOINTS)])
    if is_refreshed:
        session.refresh()
    else:
        with pytest.raises(InputError, match="repeat the edit"):
            move_wrist(session)
    move_wrist(session)
    label = session.project.labels.get("walk", 0, "ann")
    assert (label.state, label.joints) == ("confirmed", JOINTS | {"wrist": JointLabel((5.0, 0.0, 500.0))})


def test_edit_keeps_removed_joint(empty_scene_project, make_label):
    project = empty_scene_project
    project.labels.put([make_label(0, joints=JOINTS), make_label(1, joints=JOINTS)])
    labeltool.remove_joint(project, "thumb_tip")
    project.labels.put([make_label(0, x=5.0), make_label(1, joints={}, state="no_hand")])
    labeltool.add_joint(project, "thumb_tip")
    assert [label.joints.get("thumb_tip") for label in project.labels.all()] == [JOINTS["thumb_tip"], None]


@pytest.mark.parametrize("is_aligned", [True, False])
def test_click_on_color_of_unknown_alignment_asks_once(open_scene, is_aligned):
    scene, requested_views = open_scene(), []
    scene.session.events.color_alignment_requested.connect(requested_views.append)
    click_color_tile(scene, (0, 0, 500))
    assert (requested_views, scene.session.project.labels.all()) == ([0], [])
    scene.set_color_alignment(0, "aligned" if is_aligned else "unaligned")
    controller = MouseController(scene)
    controller.press(scene.tiles[1].box.center)
    controller.release(scene.tiles[1].box.center)
    assert (requested_views, len(scene.session.project.labels.all())) == ([0], is_aligned)
    recording = Project(scene.session.project.path).recordings["walk"]
    assert (bool(recording.color_cameras[0]), recording.is_color_unaligned[0]) == (is_aligned, not is_aligned)


def test_click_on_calibrated_color_image_stores_the_depth_pixel(open_scene):
    scene = open_scene(Camera("color", 128, 96, 380, 380, 63.5, 47.5, translation=[25, 0, 0]))
    click_color_tile(scene, (0, 0, 500))  # The first click locates the hand.
    click_color_tile(scene, (10, -5, 500))
    joint, color_camera = scene.session.label.joints["wrist"], scene.tiles[1].camera
    (click,) = joint.clicks
    assert click.camera == "left"
    assert scene.tiles[0].camera.project(joint.position) == pytest.approx([click.u, click.v])
    assert color_camera.project(joint.position) == pytest.approx(
        color_camera.project([10, -5, 500]), abs=0.01
    )
