"""The prediction error on a random test set, whose labels are excluded from training and fitting."""

import getpass
from itertools import groupby
from typing import Any

import numpy as np
from scipy import stats

from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.kinds import list_tracks
from labeltool.artifacts.poses import load_poses
from labeltool.engine.training import learning_curve
from labeltool.store import Project, ProjectLike, as_project, evaluation_log
from labeltool_datasets.errors import InputError

MAX_DRAW_COUNT = 1000
MIN_TEST_FRAME_COUNT = 3
"""No error is reported for fewer test frames."""


def draw_test_set(project: ProjectLike, n: int = 10, seed: int | None = None) -> list[dict[str, Any]]:
    """Reserve and queue more test frames, drawn uniformly from the unlabeled frames with a hand.

    The editor hides the predictions on test frames, and their labels are excluded from training and fitting.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    n : int
        The number of frames to add, from 1 to 1000.
    seed : int, optional
        The seed of the random draw.

    Returns
    -------
    list of dict
        The `recording` and `frame` of each new test frame.
    """
    if not 1 <= n <= MAX_DRAW_COUNT:
        raise InputError(f"Cannot draw {n} test frames. Ask for 1 to {MAX_DRAW_COUNT} at a time.")
    project = as_project(project)
    excluded_frames: dict[str, list[int]] = {name: [] for name in project.recordings}
    labeled_frames = [(row.recording, row.frame) for row in project.labels.list_summaries()]
    for name, frame in labeled_frames + evaluation_log.read_test_frames(project):
        excluded_frames[name].append(frame)
    candidate_frames: dict[str, np.ndarray] = {}
    for track in list_tracks(project):
        if detections := load_detections(project, track):
            name = track.recording.name
            frames = np.setdiff1d(detections.detected_frames, excluded_frames[name])
            candidate_frames[name] = np.union1d(candidate_frames.get(name, frames), frames)
    available_count = sum(map(len, candidate_frames.values()))
    if available_count < n:
        raise InputError(
            f"Cannot draw {n} test frames: {project.path} has {available_count} with a hand and no label. "
            + (
                "Ask for fewer."
                if candidate_frames
                else "Run `labeltool propagate` first, to find the hands."
            )
        )
    rows = np.random.default_rng(seed).choice(available_count, n, replace=False)
    names = list(candidate_frames)
    recording_indices = np.repeat(range(len(candidate_frames)), list(map(len, candidate_frames.values())))
    frame_indices = np.concatenate(list(candidate_frames.values()))
    test_frames = [(names[recording_indices[row]], int(frame_indices[row])) for row in rows]
    evaluation_log.reserve_test_frames(project, test_frames, getpass.getuser())
    project.queue.extend(test_frames)
    return [{"recording": name, "frame": frame} for name, frame in test_frames]


def accuracy(project: ProjectLike) -> dict[str, Any]:
    """Report the error on the test set, and the learning curve.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.

    Returns
    -------
    dict
        `test`, `labelled`, `curve`, `verdict` and `advice`. See docs/retraining.md.
    """
    project = as_project(project)
    points = learning_curve.compute_learning_curve(project)
    trend = learning_curve.classify_trend(points)
    return {
        "test": _evaluate_test_set(project),
        "labelled": len(evaluation_log.get_training_frames(project)),
        "curve": [point.to_json() for point in points],
        "verdict": trend,
        "advice": learning_curve.ADVICE[trend],
    }


def _evaluate_test_set(project: Project) -> dict[str, Any]:
    """Compare the stored poses with the placed joints of the test frames.

    The errors of one frame's joints are correlated, so the Student's t interval is over per-frame means.
    """
    test_frames = evaluation_log.read_test_frames(project)
    frame_errors = []
    without_pose_count = 0
    for name, frames in groupby(sorted(test_frames), lambda frame_id: frame_id[0]):
        poses_by_track = {track.id: load_poses(project, track) for track in project.recordings[name].tracks}
        for frame_id in frames:
            track_errors, is_without_pose = [np.empty(0)], False
            for track_id, poses in poses_by_track.items():
                joints = (
                    poses.joints[frame_id[1]] if poses else np.full((len(project.skeleton.joints), 3), np.nan)
                )
                label = evaluation_log.get_confirmed_label(project, frame_id, track_id)
                errors = evaluation_log.compute_placed_joint_errors(project, frame_id, joints, track_id)
                # An accepted joint means that the prediction was visible, in a copy without this test set.
                if (
                    label
                    and errors is not None
                    and all(j.source != "accepted" for j in label.joints.values())
                ):
                    track_errors.append(errors[np.isfinite(errors)])
                    is_without_pose |= bool(np.isnan(joints).all())
            if len(all_errors := np.concatenate(track_errors)):
                frame_errors.append(all_errors)
            else:
                without_pose_count += is_without_pose
    pending_count = len(set(test_frames) & set(project.queue.get_pending_frames()))
    means = np.array([errors.mean() for errors in frame_errors])
    mean = interval = None
    if len(means) >= MIN_TEST_FRAME_COUNT:
        mean = float(means.mean())
        margin = float(stats.t.ppf(0.975, len(means) - 1) * stats.sem(means))
        interval = [max(mean - margin, 0), mean + margin]
    report = {
        "drawn": len(test_frames),
        "waiting": pending_count,
        "frames": len(means),
        "joints": sum(map(len, frame_errors)),
        "without_pose": without_pose_count,
        "mean_mm": mean,
        "interval_mm": interval,
    }
    return report | {"summary": _summarize_test_report(report)}


def _summarize_test_report(report: dict[str, Any]) -> str:
    if not report["drawn"]:
        return "No test set has been drawn."
    if report["mean_mm"] is None:
        measured_text = f"{report['frames']} of {report['drawn']} test frames measured"
        return f"{measured_text}; at least {MIN_TEST_FRAME_COUNT} are needed."
    low, high = report["interval_mm"]
    excluded_count = report["drawn"] - report["frames"] - report["waiting"] - report["without_pose"]
    notes = {
        "pending": report["waiting"],
        "without a prediction": report["without_pose"],
        "excluded": excluded_count,
    }
    return (
        f"Test error {report['mean_mm']:.1f} mm (95% interval {low:.1f} to {high:.1f}) "
        f"on {report['frames']} frames"
        + "".join(f", {count} {description}" for description, count in notes.items() if count > 0)
        + "."
    )
