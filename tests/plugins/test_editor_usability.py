"""Regression tests for problems that users of other labeling tools report."""

import tracemalloc
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, requires

import numpy as np
import pandas as pd
from packaging.requirements import Requirement

import labeltool
from labeltool import Project
from labeltool.artifacts.poses import PoseRows, load_poses
from labeltool.demo import RECORDING_NAME, performance
from labeltool.editor.session import Session


def test_paste_pose_other_recording_stores_an_undoable_label(demo_project, editor_session):
    source = performance().make_source("second")
    demo_project.add_recording(replace(source, frame_count=2))
    copied_joints = editor_session.pose.joints.copy()
    editor_session.label_editor.copy_pose()
    editor_session.navigator.go_to(1, "second")
    editor_session.label_editor.paste_pose()
    (label,) = demo_project.labels.all()
    assert (label.recording, label.frame) == ("second", 1)
    assert np.ptp(label.positions(demo_project.skeleton.joints) - copied_joints, axis=0).max() < 1e-6
    editor_session.history.undo()
    assert demo_project.labels.all() == []


def test_frame_index_queue_editor_and_export_agree(demo_project, editor_session, true_joints, tmp_path):
    assert editor_session.frame_id == demo_project.queue.get_pending_frames()[0] == (RECORDING_NAME, 100)
    np.testing.assert_array_equal(
        editor_session.recording.depth(editor_session.frame, 0), performance().render_depth(0, 100)
    )
    table = pd.read_csv(labeltool.export(demo_project, tmp_path / "poses.csv"))
    editor_session.label_editor.confirm()
    labels = pd.read_csv(labeltool.export(demo_project, tmp_path / "labels.csv", people_only=True))
    assert labels.frame[labels.source == "accepted"].tolist() == [100]
    wrists = table[["wrist_x", "wrist_y", "wrist_z"]].to_numpy()
    errors_by_lag = [
        np.linalg.norm(wrists[1:-1] - true_joints[1 + lag :][: len(true_joints) - 2, 0]) for lag in (-1, 0, 1)
    ]
    assert np.argmin(errors_by_lag) == 1


def test_edit_200_000_frames_does_not_copy_all_poses(demo_project, write_poses, tmp_path):
    """Peak memory is a deterministic proxy for latency."""
    poses, source = load_poses(demo_project, RECORDING_NAME), performance().make_source("long")
    views = tuple(
        replace(view, camera=replace(view.camera, width=1, height=1), read=lambda _: None)
        for view in source.views
    )
    long_project = Project.create(tmp_path / "long")
    recording = long_project.add_recording(replace(source, frame_count=200_000, views=views[:1]))
    rows = PoseRows.from_joints(poses.pose_parameters[:1], np.nan, poses.joints[:1], poses.error[:1])
    write_poses(long_project, recording.name, rows, model_version=1)
    session = Session(long_project, "ann")
    session.label_editor.nudge_joint(1)
    tracemalloc.start()
    try:
        session.navigator.go_to(150_000)
        session.label_editor.nudge_joint(1)
        session.label_editor.confirm()
        session.history.undo()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        session.background_thread.close()
    assert long_project.labels.get("long", 150_000, "ann").joints
    assert peak_bytes < load_poses(long_project, recording).joints.nbytes / 20


def test_dependencies_all_extras_exclude_opencv_with_qt():
    pending, visited = [("napari-labeltool", "all")], set()
    while pending:
        package, package_extra = pending.pop()
        if (package, package_extra) in visited:
            continue
        visited.add((package, package_extra))
        try:
            requirements = requires(package) or []
        except PackageNotFoundError:
            continue
        for requirement in map(Requirement, requirements):
            if not requirement.marker or requirement.marker.evaluate({"extra": package_extra}):
                pending += [
                    (requirement.name.lower().replace("_", "-"), extra) for extra in ("", *requirement.extras)
                ]
    names = {name for name, _ in visited}
    assert "vispy" in names and not names & {"opencv-python", "opencv-contrib-python"}
