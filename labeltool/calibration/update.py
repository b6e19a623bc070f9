"""Applying a new calibration to a recording, and reporting the changes."""

from dataclasses import replace
from typing import Any

import numpy as np

from labeltool.calibration.camera_motion import compute_pose_difference
from labeltool.calibration.diagnosis import format_lag
from labeltool.calibration.joint_changes import count_joint_changes, format_joint_changes
from labeltool.store import Project, Recording
from labeltool_datasets.rig import Rig

RigChange = dict[str, Any]


def update_rig(
    project: Project, recording: Recording, rig: Rig, hand_center: np.ndarray | None = None
) -> RigChange:
    """Store `rig` and report the changes. Pass `hand_center` (3,), in world mm, if `rig` is estimated."""
    old_rig = recording.rig
    labels = project.labels.all(recording.name)
    locked_cameras = _get_locked_cameras(project, recording) if rig.lags != old_rig.lags else {}
    lags = tuple(
        old if camera.name in locked_cameras else new
        for camera, old, new in zip(recording.cameras, old_rig.lags, rig.lags, strict=True)
    )
    requested_rig = rig
    rig = replace(requested_rig, lags=lags, depth_gains=old_rig.depth_gains)
    if rig != old_rig:
        project.set_cameras(recording, rig)
    rows = [
        _describe_camera_change(recording, old_rig, requested_rig, view, hand_center, locked_cameras)
        for view in range(len(recording.cameras))
    ]
    has_pose_change = any(row["outcome"] in ("refined", "replaced") or row["moves"] for row in rows)
    counts = count_joint_changes(labels, project.labels.all(recording.name))
    clickless_count = sum(
        bool(joint.position and not joint.clicks) for label in labels for joint in label.joints.values()
    )
    return {
        "recording": recording.name,
        "cameras": rows,
        **counts,
        "joints_without_clicks": has_pose_change * clickless_count,
    }


def format_rig_change(change: RigChange) -> list[str]:
    """Return `change` as lines of text."""
    outcomes = [
        f"{row['name']} moved {row['moved_mm']:.1f} mm at the hand and {row['turned_degrees']:.1f}°"
        if row["outcome"] == "refined"
        else f"{row['name']} {row['outcome']}"
        for row in change["cameras"]
    ]
    notes = [note for row in change["cameras"] for note in row["notes"]]
    if all(row["outcome"] == "kept" for row in change["cameras"]) and not notes:
        notes.append("The estimated camera poses do not differ significantly from the stored ones.")
    notes += format_joint_changes(change)
    if kept_count := change["joints_without_clicks"] * (
        not change["joints_transformed"] + change["joints_omitted"]
    ):
        notes.append(
            f"{kept_count} keypoints without clicks keep their positions: the world frame is unchanged."
        )
    return [f"{change['recording']}: {'; '.join(outcomes)}.", *(f"  {note}" for note in notes)]


def _get_locked_cameras(project: Project, recording: Recording) -> dict[str, str]:
    """Return the cameras whose lag must not change, with the reason. A click refers to one image."""
    assignees = project.queue.get_assignments()
    locked_cameras = {}
    if any(
        frame[0] == recording.name and assignees.get(frame) for frame in project.queue.get_pending_frames()
    ):
        reason = "assigned frames are unfinished, and may be in a take-away copy"
        locked_cameras = {camera.name: reason for camera in recording.cameras}
    return locked_cameras | dict.fromkeys(
        project.labels.get_clicked_cameras(recording.name), "annotators have clicked in its images"
    )


def _describe_camera_change(
    recording: Recording,
    old_rig: Rig,
    requested_rig: Rig,
    view: int,
    hand_center: np.ndarray | None,
    locked_cameras: dict[str, str],
) -> RigChange:
    rig, name = recording.rig, recording.cameras[view].name
    moves = [
        start
        for start in rig.later_segments
        if rig.get_cameras(start)[view] != rig.get_cameras(start - 1)[view]
    ]
    new_moves = [start for start in moves if start not in old_rig.segment_starts]
    row = {"name": name, "outcome": "kept", "moves": new_moves, "lag_frames": rig.lags[view]}
    pairs = [
        (old_rig.get_cameras(start)[view], rig.get_cameras(start)[view])
        for start in {*old_rig.segment_starts, *rig.segment_starts}
    ]
    changed = [(old, new) for old, new in pairs if old != new]
    if not recording.cameras[view].posed:
        row["outcome"] = "not placed"
    elif changed and hand_center is None:
        row["outcome"] = "replaced"
    elif not pairs[0][0].posed:
        row["outcome"] = "placed by the hand"
    elif changed and hand_center is not None:
        shift, angle = max(compute_pose_difference(old, new, hand_center) for old, new in changed)
        row |= {"outcome": "refined", "moved_mm": shift, "turned_degrees": angle}
    notes = [f"{name} moved at frame {start}, and has another pose from there on." for start in new_moves]
    lag = requested_rig.lags[view] - old_rig.lags[view]
    if lag and requested_rig.lags[view] != rig.lags[view]:
        notes.append(f"{name} is {format_lag(recording, lag)}, but was not shifted: {locked_cameras[name]}.")
    elif lag:
        cause = ""
        if rig.lags[view]:
            cause = f"runs {format_lag(recording, rig.lags[view])} by the hand's motion, so it "
        notes.append(f"{name} {cause}was paired again. Frame numbers do not change.")
    return row | {"notes": notes}
