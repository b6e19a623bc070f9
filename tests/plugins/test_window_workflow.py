"""End-to-end tests from import to export, with a real window and real workers."""

import gc
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from npe2 import PluginManifest
from PIL import Image
from qtpy.QtCore import QTimer

from benchmarks.window_driver import SHIFT_MODIFIER, WindowDriver
from labeltool.artifacts import model_registry
from labeltool.artifacts.kinds import DETECTIONS, POSES, as_track
from labeltool.demo import RECORDING_NAME, performance
from labeltool.editor import job_scheduler
from labeltool.editor.jobs import LocateJob, TrainJob
from labeltool.engine.posing.propagate import propagate
from labeltool.store import Project
from napari_labeltool.contributions import get_reader
from napari_labeltool.dock import PLUGIN_NAME, get_dock

TIMEOUT_SECONDS = 300
"""The worker runs at the lowest priority, and may have to compile kernels."""


def create_short_demo(directory, frame_count):
    """Return a project with the demo's first `frame_count` frames and no detections."""
    project = Project.create(directory / "demo")
    project.add_recording(replace(performance().make_source(RECORDING_NAME), frame_count=frame_count))
    return project


def wait_until_idle(window):
    window.wait_until(lambda: not window.editor.job_scheduler.jobs, TIMEOUT_SECONDS)


def test_workflow_label_train_audit_export_yields_accurate_poses(
    open_window, true_joints, tmp_path, notification_messages, monkeypatch
):
    monkeypatch.setattr(job_scheduler, "DEBOUNCE_SECONDS", 0)
    frame_count = 40
    project, true_joints = create_short_demo(tmp_path, frame_count), true_joints[:frame_count]
    window = open_window(project, keep_workers=True)
    session, panel, scheduler = window.session, window.dock.panel, window.editor.job_scheduler
    scheduler.train_seconds, submit_job = 1, scheduler.training_worker.submit

    def submit_without_model_check(job):
        """Whether so short a training beats the pretrained model is chance. The check has its own tests."""
        submit_job(replace(job, check=False) if isinstance(job, TrainJob) else job)

    monkeypatch.setattr(scheduler.training_worker, "submit", submit_without_model_check)
    monkeypatch.setattr(model_registry, "is_still_improving", lambda _: False)
    assert "Detecting the hand" in panel.advice_label.text() and session.pose.center is None

    window.wait_until(
        lambda: session.navigator.pending_frames and session.background_thread.is_ready, TIMEOUT_SECONDS
    )
    assert session.frame_id == project.queue.get_pending_frames()[0]
    labeled_frames = []
    for _ in range(3):
        frame = session.frame
        labeled_frames.append(frame)
        for joint in (4, 8):
            session.label_editor.select_joint(joint)
            for tile in (0, 1):
                window.click(window.project_point(true_joints[frame, joint], tile), modifiers=SHIFT_MODIFIER)
        window.press_key("Return")
    wait_until_idle(window)
    assert model_registry.get_model_version(project) == 0

    displayed_joints, initial_joints = session.pose.joints.copy(), np.array(session.predictions.poses.joints)
    next_frame = session.navigator.get_upcoming_frames(1)[0][1]
    window.click_widget(panel.auto_train_checkbox, panel.auto_train_checkbox.rect().center() / 4)
    window.wait_until(lambda: scheduler.training_worker.jobs, TIMEOUT_SECONDS)
    window.click_widget(panel.pause_button)
    window.wait_until(lambda: not scheduler.prefetch_worker.jobs, TIMEOUT_SECONDS)
    is_changed = (session.predictions.poses.joints != initial_joints).any((1, 2))
    assert (
        is_changed[next_frame]
        and not is_changed.all()
        and scheduler.training_worker.jobs == [TrainJob(1, check=False)]
    )
    assert not model_registry.list_model_versions(project)
    window.click_widget(panel.pause_button)
    window.wait_until(lambda: session.predictions.poses.model_version == 1, TIMEOUT_SECONDS)
    np.testing.assert_array_equal(session.pose.joints, displayed_joints)
    window.press_key("D")
    np.testing.assert_array_equal(session.pose.joints, session.predictions.poses.joints[session.frame])
    assert not np.array_equal(session.pose.joints, initial_joints[session.frame])
    window.wait_until(
        lambda: scheduler.model_status["models"][-1]["current"] and not scheduler.jobs, TIMEOUT_SECONDS
    )
    window.pause(1200)
    wait_until_idle(window)
    assert not scheduler.jobs and panel.activity_label.text() == "Model 1"
    assert [point["placed"] for point in scheduler.model_status["curve"]] == [2, 2, 2]
    assert panel.tabs.model_page.model_selector.currentText() == "Model 1, 3 labels"

    queued_count = len(session.navigator.pending_frames)
    for button in (panel.suggest_button, panel.audit_button, panel.export_button):
        window.click_widget(button)
    panel.export_dialog.file.value = output_path = tmp_path / "poses.csv"
    window.click_widget(panel.export_dialog.export_button)
    wait_until_idle(window)
    assert len(session.navigator.pending_frames) == queued_count + 10
    # The audit is read on a thread of its own, so its notice may follow the export's.
    window.wait_until(lambda: len(notification_messages) >= 2, TIMEOUT_SECONDS)
    assert sorted(notification_messages) == [
        f"Exported to {output_path}",
        "The audit flagged none of the labels.",
    ]
    table = pd.read_csv(output_path)
    assert sorted(table.frame[table.source == "human"]) == sorted(labeled_frames)
    joints = table[[f"{name}_{axis}" for name in project.skeleton.joints for axis in "xyz"]].to_numpy()
    errors = np.linalg.norm(joints.reshape(true_joints.shape) - true_joints, axis=-1)
    assert errors[labeled_frames, 8].max() < 1.5 and errors.mean() < 5

    worker_pids = [worker_pid.pid for worker_pid in scheduler.workers]
    window.dock.close_project()
    assert not any(map(psutil.pid_exists, worker_pids))


def test_location_hint_missed_hand_yields_a_prediction(open_window, demo_project, true_joints):
    for kind in (DETECTIONS, POSES):
        name = kind.get_entry_name(as_track(demo_project, RECORDING_NAME))
        entry = demo_project.derived.read(name)
        arrays = {key: np.array(array) for key, array in entry.arrays.items()}
        for key in {"centers", "joints", "pose_parameters", "scores"} & set(arrays):
            arrays[key][100] = -np.inf if key == "scores" else np.nan
        demo_project.derived.write(name, arrays, entry.meta)
    window = open_window(demo_project)
    assert "No hand was detected" in window.dock.panel.advice_label.text() and len(window.scene.tiles) == 2
    window.click(window.project_point(true_joints[100, 9]))
    assert window.scene.is_zoomed_on_hand
    window.wait_until(lambda: window.session.pose.center is not None, TIMEOUT_SECONDS)
    assert np.linalg.norm(window.session.pose.joints - true_joints[100], axis=1).mean() < 12


def test_editor_worker_killed_keeps_labeling_and_restarts_it(window, notification_messages):
    scheduler, panel = window.editor.job_scheduler, window.dock.panel
    window.click_widget(panel.retrain_button)
    first_pid = scheduler.training_worker.pid
    psutil.Process(first_pid).kill()
    window.press_key("Return")
    window.wait_until(lambda: notification_messages, 20)
    assert "restarting" in notification_messages[0] and scheduler.training_worker.jobs == [
        TrainJob(scheduler.train_seconds)
    ]
    window.wait_until(lambda: "lack of memory" in panel.tabs.model_page.error_label.text(), 5)
    second_pid = scheduler.training_worker.pid
    window.wait_until(panel.stop_button.isEnabled, 5)
    window.click_widget(panel.stop_button)
    assert second_pid != first_pid and not psutil.pid_exists(second_pid) and not scheduler.jobs
    assert window.session.project.labels.get(RECORDING_NAME, 100, "ann").state == "confirmed"


def test_import_dialog_entered_intrinsics_previews_and_opens(dock, qtbot, tmp_path):
    sequence, directory = performance(), tmp_path / "camera"
    directory.mkdir()
    for frame in range(3):
        Image.fromarray(sequence.render_depth(0, frame)).save(directory / f"{frame}.png")
    dock.show_import()
    dialog, camera = dock.import_dialog, sequence.cameras[0]
    dialog.add_sources([str(directory)])
    qtbot.waitUntil(lambda: "intrinsics" in dialog.message_label.text(), timeout=20_000)
    assert not dialog.import_button.isEnabled() and "--" not in dialog.message_label.text()
    dialog.intrinsics_field.value = f"{camera.fx},{camera.fy},{camera.cx},{camera.cy}"
    qtbot.waitUntil(dialog.import_button.isEnabled, timeout=20_000)
    assert "3 frames" in dialog.message_label.text() and not dialog.preview_label.pixmap().isNull()
    dialog.project_field.value = tmp_path / "project"
    dialog.import_button.click()
    qtbot.waitUntil(lambda: dock.editor is not None, timeout=TIMEOUT_SECONDS * 1000)
    assert dock.editor.session.recording.frame_count == 3 and dock.editor.job_scheduler.has_job(LocateJob)


def test_reader_and_writer_project_directory_opens_and_exports(dock, viewer, qtbot, tmp_path):
    project = create_short_demo(tmp_path, 4)
    propagate(project)
    project.queue.extend([(RECORDING_NAME, 2), (RECORDING_NAME, 0)])
    assert get_reader(str(tmp_path)) is None
    viewer.open(project.path, plugin=PLUGIN_NAME)
    qtbot.waitUntil(lambda: dock.editor is not None)
    assert [layer.name for layer in viewer.layers] == ["views", "skeleton", "keypoints"]
    WindowDriver(dock).press_key("Return")
    existed_during_event = []
    QTimer.singleShot(0, lambda: existed_during_event.append((tmp_path / "out.csv").exists()))
    viewer.layers.save(str(tmp_path / "out.csv"), plugin=PLUGIN_NAME)
    assert existed_during_event == [False]
    assert pd.read_csv(tmp_path / "out.csv").source[2] == "accepted"


def test_sample_dock_removed_terminates_the_worker(viewer, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("labeltool.demo.FRAME_COUNT", 16)
    assert PluginManifest.from_distribution(PLUGIN_NAME).contributions.sample_data
    viewer.open_sample(PLUGIN_NAME, "demo")
    dock = get_dock(viewer)
    qtbot.waitUntil(lambda: dock.editor is not None)
    assert dock.editor.session.project.path == tmp_path / "demo"
    worker_pid = dock.editor.job_scheduler.training_worker.pid
    assert dock.editor.session.recording.name == RECORDING_NAME and psutil.pid_exists(worker_pid)
    viewer.window.remove_dock_widget(dock)
    assert not psutil.pid_exists(worker_pid) and not viewer.layers


def test_editor_corrupt_frame_shows_a_notification(open_window, demo_project, notification_messages):
    (demo_project.recordings[RECORDING_NAME].path / "depth-0.zarr" / "c.0.0.0").write_bytes(b"")
    window = open_window(demo_project)
    session = window.session
    window.press_key("Space")
    assert len(notification_messages) == 1 and "missing or damaged" in notification_messages[0]
    window.click(window.get_joint_position("wrist"), modifiers=SHIFT_MODIFIER)
    window.press_key("Space")
    assert session.frame == 200 and not session.project.labels.all()


def test_dock_in_user_napari_keeps_interpreter_settings(dock, demo_project, monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "setswitchinterval", calls.append)
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("freeze"))
    monkeypatch.setattr(gc, "unfreeze", lambda: calls.append("unfreeze"))
    dock.open_project(demo_project, "ann", train=False)
    dock.close_project()
    assert calls == []


OPEN_SCRIPT = """
import gc, sys
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication
import napari.qt
from labeltool.cli import main

application = napari.qt.get_qapp()

def report_and_close():
    for dock in application.allWidgets():
        if type(dock).__name__ == "Dock" and dock.editor and dock.editor.session.background_thread.is_ready:
            editor = dock.editor
            editor.session.label_editor.nudge_joint(1)
            heavy_modules = sorted({"torch", "faiss", "ai_edge_litert"} & set(sys.modules))
            is_tuned = sys.getswitchinterval() < 0.001 and gc.get_freeze_count() > 10_000
            session, auto_train = editor.session, editor.job_scheduler.auto_train
            print(session.frame, session.annotator, auto_train, heavy_modules, is_tuned)
            dock.window().close(quit_app=QUIT)

timer = QTimer(timeout=report_and_close)
timer.start(100)
main()
"""


@pytest.mark.parametrize("quit_app", [False, True])
def test_open_command_shows_the_first_suggestion_without_torch(demo_project, tmp_path, quit_app):
    code = OPEN_SCRIPT.replace("QUIT", str(quit_app))
    command = [sys.executable, "-c", code, "open", demo_project.path, "--annotator", "eve", "--no-train"]
    napari_environment = {"NAPARI_CONFIG": str(tmp_path / "napari.yaml")}
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, env=os.environ | napari_environment
    )
    assert (result.returncode, result.stdout.strip()) == (0, "100 eve False [] True"), result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_open_command_no_display_exits_with_an_error(demo_project, run_cli):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }
    result = run_cli("open", demo_project.path, env=environment)
    assert result.returncode == 1 and "no display" in result.stderr
