"""The editor's handedness control. No worker runs: jobs are recorded as they are submitted."""

from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import labeltool
from labeltool.demo import RECORDING_NAME
from labeltool.editor.jobs import LocateJob
from labeltool.jobs.worker import Worker


@pytest.fixture(autouse=True)
def submitted_jobs(monkeypatch):
    jobs = []
    monkeypatch.setattr(Worker, "submit", lambda self, job: jobs.append(job))
    return jobs


def select_item(window, prefix):
    selector = window.dock.panel.hand_diagram.handedness_selector
    selector.showPopup()
    view = selector.view()
    view.setCurrentIndex(selector.model().index(selector.findText(prefix, Qt.MatchFlag.MatchStartsWith), 0))
    QTest.keyClick(view, Qt.Key.Key_Return)


def get_diagram_side(window):
    """The diagram shows the back of the hand, so a right thumb has a smaller x than the wrist."""
    pixels = window.dock.panel.hand_diagram.compute_joint_positions()
    return "right" if pixels[4, 0] < pixels[0, 0] else "left"


def test_selector_left_then_auto_stores_the_value_and_submits_locate(window, demo_project, submitted_jobs):
    selector, recording = (
        window.dock.panel.hand_diagram.handedness_selector,
        demo_project.recordings[RECORDING_NAME],
    )
    assert (selector.currentText(), get_diagram_side(window)) == ("Auto (right)", "right")
    select_item(window, "Left")
    assert (recording.hand, selector.currentText(), get_diagram_side(window)) == ("left", "Left hand", "left")
    assert submitted_jobs.count(LocateJob()) == 1
    select_item(window, "Auto")
    assert (recording.hand, selector.currentText()) == (None, "Auto (right)")
    assert submitted_jobs.count(LocateJob()) == 2
    assert demo_project.labels.all() == []


def test_selector_unchanged_value_submits_no_locate(window, submitted_jobs):
    select_item(window, "Auto")
    assert LocateJob() not in submitted_jobs


def test_selector_wheel_event_keeps_the_value(window, demo_project):
    position, phase = QPointF(5, 5), Qt.ScrollPhase.NoScrollPhase
    buttons, modifiers = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
    event = QWheelEvent(position, position, QPoint(), QPoint(0, -120), buttons, modifiers, phase, False)
    QApplication.sendEvent(window.dock.panel.hand_diagram.handedness_selector, event)
    assert demo_project.recordings[RECORDING_NAME].hand is None


def test_selector_failed_write_shows_the_stored_value(
    window, notification_messages, submitted_jobs, monkeypatch
):
    def raise_permission_error(*_):
        raise PermissionError("Permission denied")

    monkeypatch.setattr("labeltool.store.recording_edits.write_json", raise_permission_error)
    select_item(window, "Left")
    assert window.dock.panel.hand_diagram.handedness_selector.currentText() == "Auto (right)"
    assert "Permission denied" in notification_messages and LocateJob() not in submitted_jobs


def test_selector_external_change_follows_it_and_submits_locate(window, demo_project, submitted_jobs):
    labeltool.set_handedness(demo_project.path, "left")
    window.wait_until(lambda: LocateJob() in submitted_jobs, 10)
    assert window.dock.panel.hand_diagram.handedness_selector.currentText() == "Left hand"
    assert get_diagram_side(window) == "left"


@pytest.mark.parametrize(("hand", "locate_count"), [("left", 1), ("right", 0)])
def test_scheduler_start_stored_handedness_locates_only_the_opposite_side(
    open_window, demo_project, submitted_jobs, hand, locate_count
):
    labeltool.set_handedness(demo_project, hand)
    open_window(demo_project)
    assert submitted_jobs.count(LocateJob()) == locate_count


def test_session_refresh_opposite_side_replaces_the_displayed_pose(
    editor_session, publish_poses, monkeypatch
):
    initial_joints, detections = editor_session.pose.joints.copy(), editor_session.predictions.detections
    monkeypatch.setattr(
        "labeltool.editor.predictions.load_detections", lambda *_: replace(detections, handedness="left")
    )
    editor_session.set_handedness("left")
    publish_poses(lambda poses: replace(poses, joints=poses.joints + 5), step=0)
    editor_session.refresh()
    np.testing.assert_allclose(editor_session.pose.joints, initial_joints + 5, atol=1e-3)
