"""Tests of editing with real mouse and key events in a real window."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLabel, QWidget

from benchmarks.window_driver import MIDDLE_BUTTON, RIGHT_BUTTON, SHIFT_MODIFIER
from labeltool.auditing import audit
from labeltool.demo import RECORDING_NAME, performance, simulate_labels
from labeltool.editor.displayed_pose import JointStatus
from labeltool.store import Project
from labeltool.visualization.colors import FINGER_COLORS
from labeltool_datasets.skeleton import NYU14
from napari_labeltool.keybindings import KEY_BINDINGS

pytestmark = pytest.mark.filterwarnings("error:Private attribute")
INDEX_TIP, SIDE_TILE = 8, -1
PLAIN_TEXT = Qt.TextFormat.PlainText


def load_stored_label(window, frame=None):
    frame = window.session.frame if frame is None else frame
    return Project.open(window.session.project.path).labels.get(RECORDING_NAME, frame, "ann")


def select_in_diagram(window, name):
    diagram = window.dock.panel.hand_diagram
    x, y = diagram.compute_joint_positions()[window.session.skeleton.joints.index(name)]
    window.click_widget(diagram, QPoint(round(x), round(y)))


def get_pixel_color(window, xy):
    position = window.to_widget_position(xy)
    return np.array(
        window.canvas.grabFramebuffer().pixelColor(int(position.x()), int(position.y())).getRgb()[:3]
    )


def test_click_two_views_stores_and_draws_the_joint(window, true_joints):
    cameras, true_position = window.session.recording.cameras, true_joints[100, INDEX_TIP]
    select_in_diagram(window, "index_tip")
    window.click(window.project_point(true_position, 0), modifiers=SHIFT_MODIFIER)
    joint = load_stored_label(window).joints["index_tip"]
    assert (joint.clicks[0].u, joint.clicks[0].v) == pytest.approx(cameras[0].project(true_position), abs=0.5)
    window.click(window.project_point(true_position, 1), modifiers=SHIFT_MODIFIER)
    assert load_stored_label(window).joints["index_tip"].position == pytest.approx(true_position, abs=1)
    window.pause(50)
    yellow = list(bytes.fromhex(FINGER_COLORS["index"][1:]))
    for tile in (0, 1, SIDE_TILE):
        # An occluded marker has 50% opacity, which still leaves far more red than blue.
        pixel_color = get_pixel_color(window, window.get_joint_position("index_tip", tile))
        assert pixel_color[0] - pixel_color[2] > 0.4 * (yellow[0] - yellow[2])


def test_drag_stores_one_edit_unless_canceled(window):
    start, revision = window.get_joint_position("thumb_tip"), window.session.project.labels.revision
    end = start + np.array([9.0, 7.0])
    window.drag(start, end)
    assert window.get_joint_position("thumb_tip") == pytest.approx(end, abs=1.1)
    assert window.session.project.labels.revision == revision + 1
    window.press(end)
    window.move(end + 30)
    window.pause(20)
    assert window.get_joint_position("thumb_tip") == pytest.approx(end + 30, abs=1.5)
    window.press_key("Esc")
    window.release(end + 30)
    assert window.get_joint_position("thumb_tip") == pytest.approx(end, abs=1.1)
    assert window.session.project.labels.revision == revision + 1


def test_click_on_joint_selects_and_elsewhere_places(window):
    window.click(window.get_joint_position("thumb_tip"))
    assert window.session.label_editor.joint_name == "thumb_tip" and load_stored_label(window) is None
    window.click(window.scene.tiles[0].box.top_left + 40)
    assert list(load_stored_label(window).joints) == ["thumb_tip"]


def test_side_view_drag_rotates_or_moves_in_the_view_plane(window):
    side_tile = window.scene.tiles[SIDE_TILE]
    window.drag(side_tile.box.top_left + 30, side_tile.box.top_left + np.array([80, 30]))
    rotated_tile = window.scene.tiles[SIDE_TILE]
    assert np.degrees(np.arccos(side_tile.rotation[2] @ rotated_tile.rotation[2])) == pytest.approx(30, abs=1)
    select_in_diagram(window, "wrist")
    before = window.session.pose.joints[0].copy()
    window.drag(
        window.get_joint_position("wrist", SIDE_TILE),
        window.get_joint_position("wrist", SIDE_TILE) + np.array([20, 0]),
    )
    displacement = rotated_tile.rotation @ (load_stored_label(window).joints["wrist"].position - before)
    assert displacement == pytest.approx([20 / rotated_tile.scale, 0, 0], abs=0.6)


def test_nudge_keys_and_wheel_move_along_the_ray(window):
    select_in_diagram(window, "index_tip")
    camera, before = window.session.recording.cameras[0], window.session.pose.joints[INDEX_TIP].copy()
    for key in ("E", "E", "Up", "Q"):
        window.press_key(key)
    window.scroll_wheel(window.get_joint_position("index_tip"), 1, SHIFT_MODIFIER)
    after = np.array(load_stored_label(window).joints["index_tip"].position)
    assert np.linalg.norm(after - camera.center) - np.linalg.norm(before - camera.center) == pytest.approx(5)
    assert camera.project(after) == pytest.approx(camera.project(before))


def test_navigation_keys_change_frame_and_selection(window):
    session = window.session
    for key, frame in (("D", 101), ("Right", 102), ("A", 101), ("Left", 100), ("Space", 30), ("Return", 200)):
        window.press_key(key)
        assert session.frame == window.dock.panel.frame_selector.value() == frame
    for key in "KN":
        window.press_key(key)
    assert [load_stored_label(window, frame).state for frame in (30, 200, 150)] == [
        "confirmed",
        "skipped",
        "no_hand",
    ]
    assert [frame for _, frame in session.navigator.pending_frames] == [100, 60] and session.frame == 60
    for key, joint in (("S", 1), ("S", 2), ("W", 1), ("W", 0), ("W", 20)):
        window.press_key(key)
        assert session.label_editor.selected_joint == joint


def test_key_bindings_conflict_overrides_napari(window, notification_messages):
    viewer, session = window.viewer, window.session
    viewer.layers.selection.active = window.editor.canvas.joints_layer
    window.canvas.setFocus()
    window.press_key("V")
    assert load_stored_label(window).joints["wrist"].occluded and all(
        layer.visible for layer in viewer.layers
    )
    window.click(window.get_joint_position("wrist"), RIGHT_BUTTON)
    assert not load_stored_label(window).joints["wrist"].occluded
    window.press_key("B")
    assert session.pose.status[0] is JointStatus.ABSENT
    window.press_key("Backspace")
    assert not load_stored_label(window).joints
    for key, is_absent in (
        ("Ctrl+Z", True),
        ("Ctrl+Shift+Z", False),
        ("Ctrl+Z", True),
        ("Ctrl+Backspace", False),
    ):
        window.press_key(key)
        assert ("wrist" in load_stored_label(window).joints) == is_absent
    window.press_key("Ctrl+S")
    assert notification_messages == ["Everything is already saved."] and len(viewer.layers) == 3
    assert QApplication.activeModalWidget() is None


def test_key_bindings_text_field_focus_are_inactive(window):
    frame_selector = window.dock.panel.frame_selector
    frame_selector.setFocus()
    window.wait_until(frame_selector.hasFocus, 5)
    frame_selector.selectAll()
    QTest.keyClicks(frame_selector, "133")
    window.press_key("Backspace")
    window.press_key("Return")
    assert window.session.frame == 13 and not window.session.project.labels.all()
    window.press_key("D")
    assert window.session.frame == 14


def test_shift_drag_then_paste_stores_the_translated_pose(window):
    session, tile = window.session, window.scene.tiles[0]
    before = session.pose.joints.copy()
    window.drag(tile.box.center, tile.box.center + np.array([20, 0]), modifiers=SHIFT_MODIFIER)
    shift = session.pose.joints - before
    assert np.ptp(shift, axis=0).max() < 1e-9 and shift[0, 0] > 5
    for key in ("Ctrl+C", "D", "Ctrl+V"):
        window.press_key(key)
    np.testing.assert_allclose(
        load_stored_label(window, 101).positions(session.skeleton.joints), before + shift
    )


def test_swap_two_fingers_exchanges_their_joints(window):
    before = window.session.pose.joints.copy()
    select_in_diagram(window, "middle_pip")
    window.press_key("X")
    assert "swap" in window.dock.panel.advice_label.text()
    select_in_diagram(window, "ring_tip")
    order = [*range(9), *range(13, 17), *range(9, 13), *range(17, 21)]
    np.testing.assert_array_equal(
        load_stored_label(window).positions(window.session.skeleton.joints), before[order]
    )


def test_six_click_mode_prompts_for_wrist_and_fingertips(window, true_joints):
    window.press_key("M")
    for index, joint in enumerate((0, 4, 8, 12, 16, 20)):
        assert window.dock.panel.advice_label.text().startswith(f"{index + 1} of 6")
        window.click(window.project_point(true_joints[100, joint]), *([RIGHT_BUTTON] if joint == 16 else []))
    window.press_key("Return")
    joints = load_stored_label(window, 100).joints
    assert sum(joint.source == "placed" for joint in joints.values()) == 6 and len(joints) == 21
    assert joints["ring_tip"].occluded and joints["ring_tip"].position is None
    assert window.session.label_editor.joint_name == "wrist"


def test_zoom_and_pan_keep_the_joint_under_the_cursor(window):
    position, scale = window.get_joint_position("index_tip"), window.scene.tiles[1].scale
    window.scroll_wheel(position, 3)
    assert window.scene.tiles[1].scale > 1.7 * scale
    assert window.get_joint_position("index_tip") == pytest.approx(position, abs=8)
    position = window.get_joint_position("index_tip")
    window.drag(position, position + np.array([30, 0]), MIDDLE_BUTTON)
    assert window.get_joint_position("index_tip") == pytest.approx(position + np.array([30, 0]), abs=3)
    window.press_key("R")
    assert window.scene.tiles[1].scale == scale and load_stored_label(window) is None


def test_canvas_modified_layer_list_remains_editable(window):
    viewer, canvas = window.viewer, window.editor.canvas
    viewer.layers.clear()
    window.press_key("D")
    assert [layer.name for layer in viewer.layers] == ["views", "skeleton", "keypoints"]
    canvas.joints_layer.visible = False
    user_layer = viewer.add_points(np.zeros((0, 2)), name="mine")
    window.pause(30)
    window.click(window.get_joint_position("wrist") + 5, modifiers=SHIFT_MODIFIER)
    assert list(load_stored_label(window).joints) == ["wrist"]
    user_layer.mode = "add"
    window.click(window.scene.tiles[0].box.top_left + 40)
    assert len(user_layer.data) == 1 and window.session.project.labels.revision == 1
    canvas.joints_layer.visible = True
    np.testing.assert_allclose(canvas.joints_layer.data[0], window.get_joint_position("wrist")[::-1])


def test_view_3d_toggle_shows_cloud_skeleton_and_gaussians(window):
    window.press_key("3")
    assert window.editor.layer_manager.is_changing
    window.wait_until(lambda: not window.editor.layer_manager.is_changing, 30)
    layers = {layer.name: layer for layer in window.viewer.layers}
    assert window.viewer.dims.ndisplay == 3
    assert len(layers["point cloud"].data) > 1000 and len(layers["3D skeleton"].data) == 20
    nearest_distances = np.linalg.norm(
        layers["3D keypoints"].data[:, None] - layers["Gaussians"].data, axis=-1
    ).min(axis=1)
    assert nearest_distances.max() < 20
    window.press_key("D")
    window.viewer.dims.ndisplay = 2
    window.wait_until(
        lambda: window.editor.canvas.is_shown and not window.editor.layer_manager.is_changing, 30
    )
    window.click(window.get_joint_position("thumb_tip"))
    assert window.session.label_editor.joint_name == "thumb_tip" and len(window.viewer.layers) == 3


def test_overview_widgets_click_opens_the_frame(window):
    session, overview, queue = window.session, window.dock.overview, window.dock.panel.tabs.queue_list
    window.click_widget(overview.timeline, QPoint(int(overview.timeline.frame_to_x(200)) + 3, 40))
    assert session.frame == 200
    window.click_widget(overview.timeline, QPoint(int(overview.timeline.frame_to_x(77)), 40))
    assert session.frame == 77
    window.click_widget(
        overview.embedding_map,
        QPoint(*overview.embedding_map.compute_pixel_positions(np.array([30]))[0].round().astype(int)),
    )
    assert session.frame == 30
    window.wait_until(
        lambda: overview.similar_frames.frames[:2] == session.predictions.find_similar_frames(30, 2), 5
    )
    similar_frame = overview.similar_frames.frames[1]
    window.click_widget(overview.similar_frames, overview.similar_frames.get_cell_rect(1).center())
    assert session.frame == similar_frame != 30
    window.click_widget(queue.viewport(), queue.visualItemRect(queue.item(3)).center())
    assert session.frame == 150


def test_review_audit_flags_open_by_score_with_undoable_corrections(
    open_window, demo_project, faulty_labels, true_joints
):
    rows = sorted(
        (row for row in audit(demo_project)["frames"] if row["flagged"]), key=lambda row: -row["score"]
    )
    worst_frame, second_frame = (row["frame"] for row in rows)
    window = open_window(demo_project)
    session, panel = window.session, window.dock.panel

    def compute_error():
        label = demo_project.labels.get(RECORDING_NAME, worst_frame, "bob")
        return np.linalg.norm(
            label.positions(demo_project.skeleton.joints) - true_joints[worst_frame], axis=1
        ).max()

    window.click_widget(panel.tabs.start_button)
    assert session.frame == worst_frame and rows[0]["reasons"][0][1:] in panel.advice_label.text()
    crosses = np.array([str(symbol) == "cross" for symbol in window.editor.canvas.joints_layer.symbol])
    assert (window.editor.canvas.joints_layer.size[crosses] > 0).sum() >= len(rows[0]["correction"])
    window.press_key("Y")
    assert compute_error() < 10 and session.frame == second_frame
    window.press_key("Ctrl+Z")
    assert compute_error() > 20 and session.navigator.open_flag.frame == worst_frame
    window.press_key("Return")
    assert compute_error() > 20 and session.frame == second_frame


def test_review_conflict_key_keeps_one_label(open_window, demo_project, true_joints):
    simulate_labels(demo_project, RECORDING_NAME, true_joints, [10, 20], "<b>bob</b>")
    simulate_labels(demo_project, RECORDING_NAME, true_joints + np.array([25, 0, 0]), [10, 20], "cy")
    window = open_window(demo_project)
    session, panel, joints = window.session, window.dock.panel, window.editor.canvas.joints_layer
    window.click_widget(panel.tabs.start_button)
    assert "<b>bob</b> and cy are up to 25 mm apart" in panel.advice_label.text()
    other_joints = demo_project.labels.get(RECORDING_NAME, 10, "cy").positions(demo_project.skeleton.joints)
    crosses = joints.data[[str(symbol) == "cross" for symbol in joints.symbol]]
    np.testing.assert_allclose(crosses[:21, ::-1], window.project_point(other_joints), atol=0.01)
    for widget in window.dock.findChildren(QWidget):
        rich_text = widget.text() if isinstance(widget, QLabel) and widget.textFormat() != PLAIN_TEXT else ""
        assert "bob" not in rich_text + widget.toolTip()
    window.press_key("Y")
    window.press_key("Return")
    assert [label.annotator for label in demo_project.labels.all()] == ["cy", "<b>bob</b>"]
    assert not session.navigator.review_queue.open_flags
    window.press_key("Ctrl+Z")
    assert session.navigator.open_flag.frame == 20 and len(demo_project.labels.all()) == 3


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_layout_small_screen_fits(window, theme):
    window.viewer.theme = theme
    window.pause(50)
    minimum_size = window.window.minimumSizeHint()
    # A title bar and a task bar take some of the 768 rows.
    assert minimum_size.width() <= 1366 and minimum_size.height() <= 690
    assert window.dock.width() <= 320 and min(window.scene.tiles[0].box[2:]) >= 300
    assert (window.dock.overview.timeline.text_color.lightness() > 128) == (theme == "dark")


def test_editor_custom_skeleton_with_color_images_and_gaps_opens(open_window, tmp_path):
    source = performance().make_source("<b>a & b</b>")
    first, second = source.views
    color_image = np.full((first.camera.height, first.camera.width, 3), (200, 30, 30), np.uint8)
    views = (
        replace(first, read_image=lambda frame: color_image),
        replace(
            second,
            read=lambda frame: second.read(frame) if frame else None,
            read_image=lambda _: color_image[::3, ::2, 0],
        ),
    )
    project = Project.create(tmp_path / "odd", NYU14)
    project.add_recording(replace(source, frame_count=2, views=views))
    window = open_window(project)
    assert "no image" in window.scene.get_caption(window.scene.tiles[1])
    assert [tile.camera.posed for tile in window.scene.tiles] == [True, True, True, False]
    assert get_pixel_color(window, window.scene.tiles[2].box.center) == pytest.approx([200, 30, 30], abs=4)
    window.click(window.project_point(performance().joints[0, 9]))
    window.editor.job_scheduler.stop()
    window.press_key("M")
    assert [NYU14.joints[joint] for joint in window.session.label_editor.joint_sequence[1:3]] == [
        "thumb_tip",
        "index_tip",
    ]
    window.click(window.project_point(performance().joints[0, 0]))
    assert window.session.pose.center is not None and len(window.scene.tiles) == 5
    window.press_key("C")
    assert len(window.scene.tiles) == 3


def test_manual_key_table_matches_key_bindings():
    manual = (Path(__file__).parents[2] / "docs" / "editor.md").read_text(encoding="utf-8")
    table = manual.partition("## Keys")[2].partition("\n## ")[0]
    documented_keys = {
        key for cell in re.findall(r"^\| (.+?) \|", table, re.M) for key in re.split("[,;] ", cell)
    }
    assert documented_keys - {"Key"} == {name for key in KEY_BINDINGS for name in key.keys.split(", ")}
