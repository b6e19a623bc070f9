"""Counts of the labeled joints that a new calibration changes. Does not import torch."""

from collections.abc import Sequence

from labeltool.store import Label

_JOINT_CHANGE_MESSAGES = {
    "joints_moved": "were recomputed from their clicks.",
    "joints_transformed": "without clicks were transformed to the new world frame.",
    "joints_omitted": "have no position in the new world frame, since the cameras changed relative to each "
    "other. They are omitted until you label or import them again, or restore the previous calibration.",
}


def count_joint_changes(old_labels: Sequence[Label], new_labels: Sequence[Label]) -> dict[str, int]:
    """Count the joints whose positions differ between `old_labels` and `new_labels`."""
    new_joints = {(label.instance_id, label.annotator): label.joints for label in new_labels}
    counts = dict.fromkeys(_JOINT_CHANGE_MESSAGES, 0)
    for label in old_labels:
        for name, old in label.joints.items():
            new = new_joints.get((label.instance_id, label.annotator), {}).get(name)
            if old.position and not (new and new.position):
                counts["joints_omitted"] += 1
            elif new and new.position != old.position:
                counts["joints_moved" if old.clicks else "joints_transformed"] += 1
    return counts


def format_joint_changes(counts: dict[str, int]) -> list[str]:
    """Return the result of `count_joint_changes` as lines of text."""
    return [f"{counts[key]} keypoints {text}" for key, text in _JOINT_CHANGE_MESSAGES.items() if counts[key]]
