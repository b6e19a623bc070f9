"""The pose that the editor displays: the user's joints where they exist, and predictions elsewhere."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from labeltool.store import Click, JointLabel, Label, Recording
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import FINGERS, HAND21, Skeleton

UNCERTAINTY_THRESHOLD_MM = 8.0
"""A predicted joint whose expected error exceeds this is drawn as uncertain."""


class JointStatus(Enum):
    """The values are the legend's texts."""

    PLACED = "user label"
    ACCEPTED = "accepted"
    PREDICTED = "predicted"
    UNCERTAIN = "uncertain"
    OCCLUDED = "occluded"
    ABSENT = "absent"
    MISSING = "not placed"


@dataclass(frozen=True, eq=False)
class DisplayedPose:
    joints: FloatArray
    """(J, 3) world mm; NaN where there is nothing to draw."""
    status: tuple[JointStatus, ...]

    @property
    def center(self) -> FloatArray | None:
        return compute_box_center(self.joints)


def compute_box_center(points: FloatArray) -> FloatArray | None:
    """Return the center (3,) of the bounding box of the finite `points` (N, 3), or None."""
    finite_points = points[np.isfinite(points).all(axis=1)]
    return (finite_points.min(axis=0) + finite_points.max(axis=0)) / 2 if len(finite_points) else None


def compose_pose(
    label: Label, skeleton: Skeleton, recording: Recording, predicted_joints: FloatArray, error: FloatArray
) -> DisplayedPose:
    """Overlay `label` on `predicted_joints`, (J, 3) world mm, whose expected `error` is (J,) mm."""
    joints, status = np.array(predicted_joints, float), []
    for index, name in enumerate(skeleton.joints):
        joint = label.joints.get(name)
        if joint is None:
            prediction_status = (
                JointStatus.UNCERTAIN if error[index] > UNCERTAINTY_THRESHOLD_MM else JointStatus.PREDICTED
            )
            status.append(prediction_status if np.isfinite(joints[index]).all() else JointStatus.MISSING)
            continue
        status.append(_get_joint_status(joint))
        if joint.absent:
            joints[index] = np.nan
        elif joint.position is not None:
            joints[index] = joint.position
        elif joint.clicks:
            origin, direction = compute_click_ray(recording, label.frame, joint.clicks[-1])
            joints[index] = origin + direction * ((joints[index] - origin) @ direction)
    return DisplayedPose(joints, tuple(status))


def compute_click_ray(recording: Recording, frame: int, click: Click) -> tuple[FloatArray, FloatArray]:
    """Return the origin (3,) in world mm and the unit direction (3,) of the ray through `click`."""
    camera = recording.cameras_at(frame)[recording.get_view_index(click.camera)]
    return camera.center, camera.compute_ray((click.u, click.v))


def get_finger_joints(skeleton: Skeleton, finger: str) -> list[int]:
    """Return the joint indices of `finger`, tip first if `skeleton` has anchors for them."""
    anchor_indices = np.nan_to_num(skeleton.anchors @ np.arange(len(HAND21.joints)))
    joint_indices = [index for index, joint_finger in enumerate(skeleton.fingers) if joint_finger == finger]
    return sorted(joint_indices, key=lambda index: (anchor_indices[index], index), reverse=True)


def get_wrist_and_fingertips(skeleton: Skeleton) -> list[int]:
    """Return the HandID protocol's joints: the one nearest to the wrist, then the fingertips."""
    wrist = int(np.nan_to_num(skeleton.anchors[:, 0]).argmax())
    tips = [joints[0] for finger in FINGERS if (joints := get_finger_joints(skeleton, finger))]
    return list(dict.fromkeys([wrist, *tips]))


def _get_joint_status(joint: JointLabel) -> JointStatus:
    if joint.absent:
        return JointStatus.ABSENT
    if joint.occluded:
        return JointStatus.OCCLUDED
    return JointStatus.PLACED if joint.source == "placed" else JointStatus.ACCEPTED
