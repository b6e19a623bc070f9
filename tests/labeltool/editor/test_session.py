"""Tests of the editing session, without a window."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from labeltool.artifacts.poses import load_poses
from labeltool.auditing import audit
from labeltool.collaboration.merge import merge
from labeltool.demo import RECORDING_NAME, simulate_labels
from labeltool.editor.displayed_pose import JointStatus, compute_click_ray
from labeltool.editor.session import Session
from labeltool.editor.settings import LabelingMode
from labeltool.store import Label, Project
from labeltool_datasets.errors import InputError

INDEX_DIP, INDEX_TIP, RING_TIP = 7, 8, 16


def click_joint(session, joint, world, view=0, occluded=False):
    session.label_editor.select_joint(joint)
    session.label_editor.preview_click(view, session.recording.cameras[view].project(world), occluded)
    session.history.commit()


def load_stored_label(session, frame=None):
    frame = session.frame if frame is None else frame
    return Project.open(session.project.path).labels.get(RECORDING_NAME, frame, "ann")


def test_click_second_view_triangulates_unless_inconsistent(editor_session, true_joints):
    true_position = true_joints[100, INDEX_TIP]
    click_joint(editor_session, INDEX_TIP, true_position, view=0)
    click_joint(editor_session, INDEX_TIP, true_position, view=1)
    assert load_stored_label(editor_session).joints["index_tip"].position == pytest.approx(
        true_position, abs=0.01
    )
    click_joint(editor_session, INDEX_TIP, true_position + np.array([0, 60, 0]), view=0)
    assert [click.camera for click in load_stored_label(editor_session).joints["index_tip"].clicks] == [
        "cam0"
    ]


def test_click_on_background_keeps_the_hand_depth(editor_session, true_joints):
    background_point = true_joints[100, true_joints[100, :, 1].argmin()] - (0, 35, 0)
    click_joint(editor_session, INDEX_TIP, background_point)
    joint = load_stored_label(editor_session).joints["index_tip"]
    assert abs(joint.position[2] - true_joints[100, :, 2].mean()) < 100 and not joint.occluded
    camera = editor_session.recording.cameras[0]
    assert camera.project(joint.position) == pytest.approx(camera.project(background_point), abs=0.01)


def test_assisted_edit_refits_only_unplaced_joints(editor_session, true_joints):
    click_joint(editor_session, RING_TIP, true_joints[100, RING_TIP])
    before = editor_session.pose.joints.copy()
    editor_session.label_editor.select_joint(INDEX_TIP)
    target = before[INDEX_TIP] + 0.35 * (before[5] - before[INDEX_TIP]) + (20, 0, 0)
    editor_session.label_editor.preview_position(target)
    editor_session.history.commit()
    after = editor_session.pose.joints
    assert np.array_equal(after[RING_TIP], before[RING_TIP]) and np.array_equal(after[INDEX_TIP], target)
    assert np.linalg.norm(after[INDEX_DIP] - before[INDEX_DIP]) > 4
    assert set(load_stored_label(editor_session).joints) == {"ring_tip", "index_tip"}


def test_unassisted_edit_moves_only_the_clicked_joint(editor_session):
    editor_session.label_editor.set_assisted(False)
    before = editor_session.pose.joints.copy()
    click_joint(editor_session, INDEX_TIP, before[INDEX_TIP] + (6, 6, 0))
    assert (editor_session.pose.joints != before).any(axis=1).nonzero()[0].tolist() == [INDEX_TIP]


def test_click_occluded_constrains_the_joint_to_its_ray(editor_session, true_joints):
    click_joint(editor_session, INDEX_TIP, true_joints[100, INDEX_TIP], occluded=True)
    joint = load_stored_label(editor_session).joints["index_tip"]
    origin, direction = compute_click_ray(editor_session.recording, editor_session.frame, joint.clicks[0])
    assert joint.position is None and editor_session.pose.status[INDEX_TIP] is JointStatus.OCCLUDED
    assert np.linalg.norm(np.cross(editor_session.pose.joints[INDEX_TIP] - origin, direction)) < 1e-6
    assert np.linalg.norm(editor_session.pose.joints[INDEX_TIP] - true_joints[100, INDEX_TIP]) < 6
    editor_session.label_editor.toggle_occluded()
    assert load_stored_label(editor_session).joints["index_tip"].position is not None


def test_six_click_mode_without_prediction_completes_the_pose(demo_project, publish_poses, true_joints):
    publish_poses(
        lambda poses: replace(
            poses, joints=poses.joints * np.nan, pose_parameters=poses.pose_parameters * np.nan
        )
    )
    session = Session(demo_project, "ann")
    session.load_fitter()
    session.background_thread.poll(wait=True)
    session.label_editor.set_mode(LabelingMode.SIX_CLICKS)
    requested_joints = []
    for _ in range(6):
        joint = session.label_editor.selected_joint
        requested_joints.append(joint)
        for view in (0, 1):
            click_joint(session, joint, true_joints[100, joint], view)
        session.label_editor.select_next_unplaced()
    assert requested_joints == [0, 4, 8, 12, 16, 20]
    assert np.linalg.norm(session.pose.joints - true_joints[100], axis=1).mean() < 8


def test_confirm_edited_frame_stores_joint_sources(editor_session, true_joints):
    click_joint(editor_session, INDEX_TIP, true_joints[100, INDEX_TIP])
    editor_session.label_editor.select_joint(RING_TIP)
    editor_session.label_editor.toggle_absent()
    displayed_joints = editor_session.pose.joints.copy()
    editor_session.label_editor.confirm()
    label = load_stored_label(editor_session, 100)
    assert label.state == "confirmed" and label.seconds > 0 and editor_session.frame == 30
    assert {name for name, joint in label.joints.items() if joint.source == "placed"} == {
        "index_tip",
        "ring_tip",
    }
    np.testing.assert_array_equal(label.positions(editor_session.skeleton.joints), displayed_joints)


def test_undo_redo_across_restart_restores_each_pose(editor_session, true_joints):
    poses = [editor_session.pose.joints.copy()]
    for joint in (INDEX_TIP, RING_TIP):
        click_joint(editor_session, joint, true_joints[100, joint] + (4, 0, 0))
        poses.append(editor_session.pose.joints.copy())
    for action, expected in (
        (editor_session.history.undo, 1),
        (editor_session.history.undo, 0),
        (editor_session.history.redo, 1),
        (editor_session.history.redo, 2),
    ):
        action()
        np.testing.assert_array_equal(editor_session.pose.joints, poses[expected])
    editor_session.label_editor.confirm()
    reopened_session = Session(Project.open(editor_session.project.path), "ann")
    assert reopened_session.frame == 30
    reopened_session.history.undo()
    assert (reopened_session.frame, reopened_session.label.state, set(reopened_session.label.joints)) == (
        100,
        "draft",
        {"index_tip", "ring_tip"},
    )


def test_refresh_new_model_keeps_the_displayed_pose(editor_session, publish_poses):
    current_joints, next_joints = (
        editor_session.pose.joints.copy(),
        editor_session.predictions.get_joints(101),
    )
    publish_poses(lambda poses: replace(poses, joints=poses.joints + 5))
    editor_session.refresh()
    editor_session.label_editor.set_assisted(False)
    click_joint(editor_session, INDEX_TIP, current_joints[INDEX_TIP])
    editor_session.label_editor.clear_joint()
    np.testing.assert_array_equal(editor_session.pose.joints, current_joints)
    editor_session.navigator.step_frames(1)
    np.testing.assert_allclose(editor_session.pose.joints, next_joints + 5, atol=1e-3)


@pytest.mark.parametrize("is_edited", [False, True])
def test_refresh_fitted_pose_replaces_only_an_unedited_pose(
    demo_project, editor_session, publish_poses, write_poses, is_edited
):
    write_poses(demo_project, RECORDING_NAME, load_poses(demo_project, RECORDING_NAME).rows, is_fitted=False)
    editor_session.refresh()
    editor_session.navigator.step_frames(1)
    if is_edited:
        click_joint(editor_session, INDEX_TIP, editor_session.pose.joints[INDEX_TIP])
    unfitted_joints = editor_session.pose.joints.copy()
    publish_poses(lambda poses: replace(poses, joints=poses.joints + 5), step=0)
    editor_session.refresh()
    np.testing.assert_allclose(
        editor_session.pose.joints, unfitted_joints + (0 if is_edited else 5), atol=1e-3
    )


def test_confirm_correction_propagates_to_neighbors_until_undo(editor_session, publish_poses, true_joints):
    def corrupt_poses(poses):
        poses.pose_parameters[95:106], poses.joints[95:106] = poses.pose_parameters[20], poses.joints[20]
        return poses

    def compute_error():
        editor_session.background_thread.poll(wait=True)
        return np.linalg.norm(editor_session.predictions.get_joints(101) - true_joints[101], axis=1).mean()

    publish_poses(corrupt_poses)
    editor_session.refresh()
    editor_session.navigator.go_to(100)
    editor_session.label_editor.set_assisted(False)
    for joint in range(21):
        editor_session.label_editor.select_joint(joint)
        editor_session.label_editor.preview_position(true_joints[100, joint])
        editor_session.history.commit()
    assert compute_error() > 15
    editor_session.label_editor.confirm()
    assert compute_error() < 4
    publish_poses(lambda poses: poses)
    editor_session.refresh()
    assert compute_error() < 4
    editor_session.history.undo()
    assert compute_error() > 15


def test_edit_other_annotators_label_creates_a_copy(editor_session, true_joints):
    simulate_labels(editor_session.project, RECORDING_NAME, true_joints, [10], "bob")
    bob_label = editor_session.project.labels.get(RECORDING_NAME, 10, "bob")
    editor_session.navigator.go_to(10)
    assert editor_session.label == bob_label
    click_joint(editor_session, INDEX_TIP, true_joints[10, INDEX_TIP])
    assert editor_session.project.labels.get(RECORDING_NAME, 10, "bob") == bob_label
    assert [
        name for name, joint in load_stored_label(editor_session).joints.items() if joint.source == "placed"
    ] == ["index_tip"]


def test_navigator_shared_frame_hides_other_annotators_label(demo_project, true_joints):
    demo_project.queue.assign({(RECORDING_NAME, 100): ["ann", "bob"]})
    simulate_labels(demo_project, RECORDING_NAME, true_joints, [100], "bob")
    assert Session(demo_project, "ann").label == Label(RECORDING_NAME, 100, "ann", state="draft")


def test_accept_all_corrections_two_flags_stores_one_edit(demo_project, faulty_labels, true_joints):
    audit(demo_project)
    session = Session(demo_project, "ann")
    session.background_thread.poll(wait=True)
    before = demo_project.labels.all()
    assert {flag.frame for flag in session.navigator.review_queue.open_flags} == {20, 50}
    session.label_editor.accept_all_corrections()
    for frame in (20, 50):
        corrected = demo_project.labels.get(RECORDING_NAME, frame, "bob").positions(
            demo_project.skeleton.joints
        )
        assert np.linalg.norm(corrected - true_joints[frame], axis=1).mean() < 4
    reopened_session = Session(demo_project, "ann")
    reopened_session.background_thread.poll(wait=True)
    assert (
        not session.navigator.review_queue.open_flags
        and not reopened_session.navigator.review_queue.open_flags
    )
    session.history.undo()
    assert demo_project.labels.all() == before and len(session.navigator.review_queue.open_flags) == 2


def test_commit_failed_write_restores_the_pose(editor_session, true_joints):
    before = editor_session.pose.joints.copy()
    editor_session.project.database.path.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"labels\.sqlite"):
        click_joint(editor_session, INDEX_TIP, true_joints[100, INDEX_TIP] + (5, 0, 0))
    np.testing.assert_array_equal(editor_session.pose.joints, before)
    assert not editor_session.label.joints


def test_undo_guided_mode_selects_the_removed_joint(editor_session, true_joints):
    label_editor = editor_session.label_editor
    label_editor.set_mode(LabelingMode.SIX_CLICKS)
    click_joint(editor_session, 0, true_joints[100, 0])
    label_editor.select_next_unplaced()
    assert label_editor.joint_name == "thumb_tip"
    editor_session.history.undo()
    assert label_editor.joint_name == "wrist"


def test_frame_change_during_swap_cancels_it_before_listeners_run(editor_session):
    label_editor, swap_states = editor_session.label_editor, []
    editor_session.events.frame_changed.connect(lambda: swap_states.append(label_editor.is_swapping))
    label_editor.select_joint(INDEX_TIP)
    label_editor.start_swap()
    assert label_editor.is_swapping
    editor_session.navigator.step_frames(1)
    assert swap_states == [False]


def test_session_no_recordings_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no recording"):
        Session(Project.create(tmp_path / "empty"))


def test_location_hint_labeled_frame_keeps_the_label(editor_session, true_joints):
    click_joint(editor_session, INDEX_TIP, true_joints[100, INDEX_TIP])
    label = load_stored_label(editor_session)
    editor_session.label_editor.set_location_hint(true_joints[100, 0] + 400)
    assert load_stored_label(editor_session) == label


def test_confirm_online_check_warns_only_for_a_displaced_pose(editor_session):
    warnings = []
    editor_session.events.label_flagged.connect(warnings.append)
    editor_session.label_editor.confirm()
    frame = editor_session.frame
    editor_session.label_editor.preview_shift(np.array([0, 0, 20.0]))
    editor_session.history.commit()
    editor_session.label_editor.confirm()
    editor_session.background_thread.poll(wait=True)
    assert len(warnings) == 1
    assert warnings[0].startswith(f"Check frame {frame}: ") and "behind the surface" in warnings[0]


def test_accept_correction_merge_conflict_keeps_the_older_label(editor_session, true_joints, tmp_path):
    project = editor_session.project
    other_project = Project.open(shutil.copytree(project.path, tmp_path / "other"))
    simulate_labels(other_project, RECORDING_NAME, true_joints, [10], "bob")
    simulate_labels(project, RECORDING_NAME, true_joints + 3, [10], "bob")
    merge(project, other_project)
    editor_session.refresh()
    editor_session.background_thread.poll(wait=True)
    editor_session.navigator.start_review()
    assert editor_session.navigator.open_flag.label_names == ("the newer", "the older")
    editor_session.label_editor.accept_correction()
    assert (
        project.labels.all() == other_project.labels.all()
        and not editor_session.navigator.review_queue.open_flags
    )


def test_refresh_recalibration_by_another_process_shows_the_new_predictions(editor_session, write_poses):
    other, shift = Project.open(editor_session.project.path), np.array([100.0, 0, 0])
    rows = load_poses(other, RECORDING_NAME).rows
    cameras = [
        replace(camera, translation=camera.translation - camera.rotation @ shift)
        for camera in other.recordings[RECORDING_NAME].cameras
    ]
    other.set_cameras(RECORDING_NAME, cameras)
    write_poses(other, RECORDING_NAME, rows._replace(joints=rows.joints + shift))
    editor_session.refresh()
    assert list(editor_session.recording.cameras) == cameras
    displayed = editor_session.navigator.frame_state.pose.joints
    np.testing.assert_allclose(displayed, rows.joints[editor_session.frame] + shift, atol=1e-3)
