"""Tests of an editing session on a recording with two tracks, without a window."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import labeltool
from labeltool import InputError, Label
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.kinds import AUDIT, DETECTIONS, Content
from labeltool.artifacts.poses import load_poses
from labeltool.artifacts.reports import serialize_report
from labeltool.demo import RECORDING_NAME
from labeltool.editor.mouse_controller import MouseController
from labeltool.editor.name_tags import layout_name_tags
from labeltool.editor.navigation import OtherHand
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool.editor.tiles import Box
from labeltool.editor.timeline import TimelineMarker, get_marker_frames
from labeltool.engine import pipeline


@pytest.fixture
def session(demo_project, add_left_hand):
    add_left_hand()
    session = Session(demo_project, "ann")
    yield session
    session.background_thread.close()


def get_position(session):
    return session.frame, session.navigator.track_name


def load_centers_and_wrists(project):
    """Return (2, 2, F, 3): for each track, the detected centers and the predicted wrists."""
    tracks = project.recordings[RECORDING_NAME].tracks
    return np.array(
        [[load_detections(project, each).centers, load_poses(project, each).joints[:, 0]] for each in tracks]
    )


def test_confirm_visits_each_hand_before_the_next_frame(session):
    left_joints = session.navigator.other_hands[0].joints
    session.label_editor.confirm()
    assert get_position(session) == (100, "left") and np.array_equal(session.pose.joints, left_joints)
    assert get_marker_frames(session, 0)[TimelineMarker.LABELED].tolist() == [100]
    assert get_marker_frames(session)[TimelineMarker.LABELED].tolist() == []
    session.label_editor.mark_no_hand()
    assert get_position(session) == (30, "right")
    assert [label.state for label in session.project.labels.all()] == ["confirmed", "no_hand"]
    session.history.undo()
    assert get_position(session) == (100, "left") and session.label.state == "draft"
    session.history.undo()
    assert get_position(session) == (100, "right") and not session.project.labels.all()
    session.history.redo()
    session.navigator.go_to_next_suggestion()
    session.navigator.open_queued_frame((RECORDING_NAME, 100))
    assert get_position(session) == (100, "left")


def test_paste_from_the_opposite_hand_is_mirrored(session):
    def compute_chirality(joints):
        return np.linalg.det(joints[[5, 17, 4]] - joints[0])

    chirality = compute_chirality(session.pose.joints)
    session.label_editor.copy_pose()
    session.track_editor.select_next_track()
    center = session.pose.center
    session.label_editor.paste_pose()
    assert compute_chirality(session.pose.joints) == pytest.approx(-chirality)
    assert session.pose.center == pytest.approx(center)
    assert [label.track for label in session.project.labels.all()] == [1]


def test_swap_moves_predictions_at_once_and_detection_keeps_them(session):
    project, original = session.project, load_centers_and_wrists(session.project)
    expected = original.copy()
    expected[:, :, 90:120] = original[::-1, :, 90:120]
    session.label_editor.confirm()
    left_joints = session.pose.joints
    session.track_editor.swap_tracks(RECORDING_NAME, (0, 1), range(90, 120))
    assert session.label.state == "confirmed"
    assert np.array_equal(session.navigator.other_hands[0].joints, left_joints)
    hints = [label for label in project.labels.all(track=0) if label.hint]
    assert [label.frame for label in hints] == [89, 90, 119, 120]
    assert np.allclose([label.hint for label in hints], expected[0, 0, [89, 90, 119, 120]], atol=0.1)
    pipeline.update_detections(pipeline.Context(project))
    assert np.array_equal(load_centers_and_wrists(project), expected, equal_nan=True)
    session.history.undo()
    pipeline.update_detections(pipeline.Context(project))
    assert np.array_equal(load_centers_and_wrists(project), original, equal_nan=True)
    assert np.array_equal(session.pose.joints, left_joints) and len(project.labels.all()) == 1
    session.history.redo()
    assert np.array_equal(load_centers_and_wrists(project), expected, equal_nan=True)


def test_swap_stores_the_detected_handedness_until_undo(session):
    tracks = session.recording.tracks
    session.track_editor.swap_tracks(RECORDING_NAME, (0, 1), range(session.recording.frame_count))
    assert [track.hand for track in tracks] == ["right", "left"]
    session.history.undo()
    assert [track.hand for track in tracks] == [None, "left"]


def test_swap_stores_a_hint_in_each_segment_between_gaps(session):
    project, track = session.project, session.predictions.track
    entry = DETECTIONS.read(project, track)
    centers = np.array(entry.arrays["centers"])
    centers[[95, 96, 108]] = np.nan
    content = Content({**entry.arrays, "centers": centers}, entry.meta)
    pipeline.Context(project).update_entry(DETECTIONS, track, content)
    session.track_editor.swap_tracks(RECORDING_NAME, (0, 1), range(90, 120))
    assert [label.frame for label in project.labels.all(track=1)] == [89, 90, 102, 119, 120]


def test_swap_with_an_undetected_track_gives_it_the_hand(session):
    joints = session.pose.joints
    session.track_editor.add_track()
    assert session.navigator.track_name == "hand" and session.navigator.focus is None
    session.track_editor.swap_tracks(RECORDING_NAME, (session.navigator.track_id, 0), range(100, 102))
    assert np.array_equal(session.pose.joints, joints) and session.navigator.other_hands[0].center is None
    assert session.predictions.detections.detected_frames.tolist() == [100, 101]


def test_add_remove_and_handedness_apply_to_the_active_track(session):
    session.label_editor.confirm()
    session.set_handedness("right")
    assert session.navigator.tracks.names == {0: "right", 1: "right-2"}
    session.track_editor.select_next_track()
    session.track_editor.remove_track()
    assert session.navigator.tracks.names == {1: "right"} and not session.navigator.other_hands
    session.history.undo()
    assert session.navigator.track_id == 0 and session.label.state == "confirmed"
    session.track_editor.add_track()
    session.label_editor.set_location_hint(np.array([-200.0, 0, 600]))
    assert session.project.labels.all()[-1].track == session.navigator.track_id > 1
    for _ in range(2):
        session.history.undo()
    assert list(session.navigator.tracks.names) == [0, 1]


def test_refresh_follows_track_edits_by_another_process(demo_project, add_left_hand):
    session, messages = Session(demo_project, "ann"), []
    session.events.message_posted.connect(messages.append)
    add_left_hand()
    session.refresh()
    (left,) = session.navigator.other_hands
    labeltool.swap_tracks(demo_project.path, "left", "right", "90:120", annotator="bob")
    session.refresh()
    assert np.array_equal(session.pose.joints, left.joints)
    session.label_editor.preview_shift(np.ones(3))
    labeltool.remove_track(demo_project.path, "right", annotator="bob")
    session.refresh()
    with pytest.raises(InputError, match="has been removed"):
        session.history.commit()
    session.refresh()
    assert get_position(session) == (100, "left")
    assert messages == [
        "The track 'left' was added. Tab switches to it.",
        "Another program has removed the track 'right'.",
    ]
    session.background_thread.close()


def test_review_opens_the_flagged_track(session, make_label):
    project, queue = session.project, session.navigator.review_queue
    label = replace(make_label(5, "bob"), recording=RECORDING_NAME, track=1)
    conflicting_label = Label(RECORDING_NAME, 5, "cy", state="no_hand", track=1)
    project.labels.put([label, conflicting_label, replace(label, frame=6), replace(label, frame=6, track=0)])
    row = {"recording": RECORDING_NAME, "frame": 6, "annotator": "bob", "track_id": 1, "flagged": True}
    row |= {"edit": project.labels.list_summaries()[0].edit_id, "score": 1, "reasons": ["wrong"]}
    report = {"frames": [row | {"correction": {"wrist": [1, 2, 3]}}]}
    pipeline.Context(project).write(AUDIT, None, serialize_report(report))
    session.refresh()
    session.background_thread.poll(wait=True)
    assert [queue.format_track_suffix(flag) for flag in queue.open_flags] == [" (left)"] * 2
    session.navigator.start_review()
    assert get_position(session) == (5, "left")
    session.label_editor.confirm()
    session.label_editor.accept_correction()
    wrists = [(each.frame, each.track, each.joints["wrist"].position[0]) for each in project.labels.all()]
    assert wrists == [(5, 1, 0), (6, 0, 0), (6, 1, 1)] and not queue.open_flags


def test_click_on_other_hand_or_its_tag_switches_unless_shift_is_pressed(session):
    scene, navigator = Scene(session), session.navigator
    controller = MouseController(scene)

    def click(xy, is_shift_pressed=False):
        controller.press(xy, is_shift_pressed=is_shift_pressed)
        controller.release(xy)

    click(layout_name_tags(navigator, scene.tiles[0])[1].box.center)
    assert navigator.track_name == "left"
    scene.zoom(0.4)
    click(scene.tiles[0].project(navigator.other_hands[0].joints[9]))
    assert navigator.track_name == "right" and not session.project.labels.all()
    click(scene.tiles[0].project(navigator.other_hands[0].joints[9]), is_shift_pressed=True)
    assert [(label.track, list(label.joints)) for label in session.project.labels.all()] == [(0, ["wrist"])]
    scene.close()


def test_name_tag_avoids_the_active_hand():
    tile = SimpleNamespace(box=Box(0, 0, 400, 400), project=lambda points: points[..., :2])
    joints = np.linspace((200, 200, 0), (200, 300, 0), 21)

    def get_tag_y(active_offset):
        navigator = SimpleNamespace(
            other_hands=[OtherHand(1, "left", joints, joints[10])],
            track_id=0,
            track_name="right",
            frame_state=SimpleNamespace(opened_joints=joints + active_offset),
        )
        return layout_name_tags(navigator, tile)[1].box.center[1]

    assert get_tag_y((150, 0, 0)) < 200 and get_tag_y((0, -100, 0)) > 300
