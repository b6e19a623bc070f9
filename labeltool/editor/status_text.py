"""The dock's status texts: the frame's state, the next step and the workers' activity."""

import numpy as np

from labeltool.editor.displayed_pose import JointStatus
from labeltool.editor.job_scheduler import JobScheduler
from labeltool.editor.jobs import LocateJob, SelectFramesJob
from labeltool.editor.review import ReviewFlag
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool.editor.settings import LabelingMode

FALSE_DETECTION_ERROR_MM = 14.0
"""If most joints have a larger expected error, the detection may be a false positive."""
_STATE_NAMES = {"confirmed": "Confirmed", "no_hand": "No hand", "skipped": "Skipped"}


def describe_frame_state(session: Session) -> str:
    """Return the heading for the current frame of `session`."""
    label = session.label
    attribution = "" if label.annotator == session.annotator else f" by {label.annotator}"
    if flag := session.navigator.open_flag:
        flags = session.navigator.review_queue.open_flags
        position = f"({flags.index(flag) + 1} of {len(flags)})"
        return f"Conflict {position}" if flag.conflicting_label else f"Flagged label{attribution} {position}"
    if session.frame_state.is_test_frame and label.state == "draft":
        return "Test frame: predictions are hidden"
    if label.state != "draft":
        return _STATE_NAMES[label.state] + attribution
    if label.joints:
        return "Edited, not confirmed"
    if session.pose.center is None:
        return "No prediction yet"
    error = session.frame_state.error[np.isfinite(session.frame_state.error)]
    return f"Predicted, expected error {error.mean():.1f} mm" if error.size else "Predicted"


def describe_next_step(scene: Scene, scheduler: JobScheduler) -> str:
    """Return the instruction for the user, given `scene` and the jobs of `scheduler`."""
    session = scene.session
    navigator, label_editor = session.navigator, session.label_editor
    joint_name, state = format_joint_name(label_editor.joint_name), session.label.state
    is_detecting = scheduler.has_job(LocateJob)
    if label_editor.is_swapping:
        finger = session.skeleton.fingers[label_editor.selected_joint]
        return f"Click the finger to swap with the {finger}. Esc cancels."
    if scene.shows_whole_frame:
        return "Click on the hand to zoom in there, or press F to go back."
    if flag := navigator.open_flag:
        return _describe_review_step(flag)
    if is_detecting and not navigator.tracks.has_detections:
        return "Detecting the hand in every frame. The first suggestion opens when that is done."
    if navigator.awaits_suggestion and scheduler.has_job(SelectFramesJob):
        return "Selecting the most informative frames to label. The first opens in a moment."
    next_item = "hand or frame" if navigator.tracks.has_several else "frame"
    if state == "no_hand":
        return f"Press Enter for the next {next_item}. If there is a hand after all, click on it."
    if navigator.focus is None and not navigator.tracks.has_detections:
        return "Hand detection has not run yet. Press Suggest to start."
    if navigator.focus is None and navigator.tracks.has_several:
        return "This track has no hand in this frame. Click on it in any view, or press N if it is not there."
    if navigator.focus is None:
        return "No hand was detected. Click on it in any view, or press N if there is none."
    if is_detecting and session.pose.center is None and not session.frame_state.is_test_frame:
        return "Detecting the hand where you clicked. You can place keypoints meanwhile."
    if navigator.awaits_suggestion and state != "draft":
        return "The queue is empty. Press Suggest for more frames, or Export."
    if state == "confirmed":
        return f"Drag a keypoint to change it, or press Enter for the next {next_item}."
    if label_editor.mode is not LabelingMode.FIX_JOINTS and label_editor.unplaced_joints:
        joint_count = len(label_editor.joint_sequence)
        step = joint_count - len(label_editor.unplaced_joints) + 1
        return f"{step} of {joint_count}: click the {joint_name} in any view. Right-click if it is occluded."
    if missing_names := label_editor.missing_test_joints:
        missing_name = format_joint_name(missing_names[0])
        return f"The {missing_name} has no depth yet. Drag it in a second view, or in the side view."
    if session.pose.status[label_editor.selected_joint] is JointStatus.MISSING:
        return f"Click the {joint_name} in any view. S selects the next keypoint."
    if not session.label.joints and (session.frame_state.error > FALSE_DETECTION_ERROR_MM).mean() > 0.5:
        return "Drag any wrong keypoint, then press Enter. If this is not the hand, press F and click on it."
    return "Check the prediction in every view. Drag any wrong keypoint, then press Enter."


def describe_activity(scheduler: JobScheduler) -> str:
    """Return the running job of `scheduler`, or else the current model and its status."""
    worker = scheduler.active_worker
    if worker and worker.running_job:
        return f"{worker.running_job.description}…"
    poses = scheduler.session.predictions.poses
    model_name = format_model_name(poses.model_version if poses else 0)
    if scheduler.is_paused:
        return f"{model_name}, paused"
    if scheduler.job_errors:
        return f"{model_name}, a job failed"
    return f"{model_name}, new labels" if scheduler.untrained_since else model_name


def format_model_name(version: int) -> str:
    return f"Model {version}" if version else "Pretrained model"


def format_joint_name(name: str) -> str:
    return name.replace("_", " ")


def _describe_review_step(flag: ReviewFlag) -> str:
    if flag.conflicting_label:
        displayed_name, other_name = flag.label_names
        marker = "(+)" if flag.correction else "(no keypoints)"
        return f"{flag.reasons[0]}. Enter keeps {displayed_name} label. Y keeps {other_name} {marker}."
    reasons = " ".join(f"{reason[:1].upper()}{reason[1:].rstrip('.')}." for reason in flag.reasons)
    return f"{reasons} {'Y applies the correction (+). ' if flag.correction else ''}Enter keeps the label."
