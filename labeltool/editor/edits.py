"""Pure functions that return an edited copy of a label.

A "placed" joint was set by the user, and only the user moves it. An "accepted" joint is a prediction or a
copy, and the fitter may move it when the user corrects another joint. Positions are world mm.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from labeltool.editor.displayed_pose import compute_box_center, compute_click_ray, get_finger_joints
from labeltool.store import Click, JointLabel, Label, Recording
from labeltool.store.click_resolution import resolve_clicks
from labeltool.store.label import Point
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import Skeleton

MAX_RAY_DISTANCE_MM = 25.0
"""Clicks whose rays pass farther apart are on different fingers; the later replaces the earlier."""
BACKGROUND_DISTANCE_MM = 45.0
"""A surface this far behind the farthest hand point is background."""
PASTE_TRANSLATION_THRESHOLD_MM = 40.0


def as_point(position: ArrayLike) -> Point:
    x, y, z = np.asarray(position, float).tolist()
    return x, y, z


def update_joints(label: Label, changes: Mapping[str, JointLabel | None]) -> Label:
    """Apply `changes`, where None removes a joint. The states "no_hand" and "skipped" become "draft"."""
    joints = {name: joint for name, joint in {**label.joints, **changes}.items() if joint is not None}
    return replace(
        label, joints=joints, state="confirmed" if label.state == "confirmed" and joints else "draft"
    )


def keep_placed_joints(label: Label) -> Label:
    return replace(
        label, joints={name: joint for name, joint in label.joints.items() if joint.source == "placed"}
    )


def apply_click(
    label: Label,
    recording: Recording,
    name: str,
    click: Click,
    surface_offset: float,
    hand_points: FloatArray,
) -> Label:
    """Place joint `name` from `click` and its consistent earlier clicks in other views.

    A single click on the background, far behind `hand_points` (N, 3), keeps only its ray.
    """
    previous_clicks = label.joints[name].clicks if name in label.joints else ()
    consistent_clicks = [
        old_click
        for old_click in previous_clicks
        if old_click.camera != click.camera
        and _compute_ray_distance(recording, label.frame, old_click, click) <= MAX_RAY_DISTANCE_MM
    ]
    joint = resolve_clicks(recording, label.frame, [*consistent_clicks, click], surface_offset)
    if joint.position and not consistent_clicks and np.isfinite(hand_points).any():
        _, direction = compute_click_ray(recording, label.frame, click)
        if np.nanmin((joint.position - hand_points) @ direction) > BACKGROUND_DISTANCE_MM:
            joint = replace(joint, position=None)
    return update_joints(label, {name: joint})


def fill_visible_positions(label: Label, skeleton: Skeleton, displayed_joints: FloatArray) -> Label:
    """Give each visible, clicked joint without a depth its position in `displayed_joints` (J, 3)."""
    joints = dict(label.joints)
    for name, position in zip(skeleton.joints, displayed_joints, strict=True):
        joint = joints.get(name)
        if (
            joint
            and joint.clicks
            and not joint.position
            and not joint.occluded
            and np.isfinite(position).all()
        ):
            joints[name] = replace(joint, position=as_point(position))
    return replace(label, joints=joints)


def move_joint(label: Label, name: str, position: ArrayLike, clicks: tuple[Click, ...] = ()) -> Label:
    """Place joint `name` at `position`, replacing its clicks with `clicks`."""
    occluded = name in label.joints and label.joints[name].occluded
    return update_joints(label, {name: JointLabel(as_point(position), clicks, occluded=occluded)})


def toggle_occluded(
    label: Label, recording: Recording, name: str, displayed_position: FloatArray, surface_offset: float
) -> Label:
    """Toggle the occlusion of joint `name`.

    An occluded joint with a single click has no position, since the depth at that pixel is the occluder's.
    """
    joint = label.joints.get(name)
    if joint is None or joint.absent:
        joint = JointLabel(as_point(displayed_position), source="accepted")
    if not joint.clicks:
        return update_joints(label, {name: replace(joint, occluded=not joint.occluded)})
    clicks = [replace(click, occluded=not joint.occluded) for click in joint.clicks]
    return update_joints(label, {name: resolve_clicks(recording, label.frame, clicks, surface_offset)})


def toggle_absent(label: Label, name: str) -> Label:
    was_absent = name in label.joints and label.joints[name].absent
    return update_joints(label, {name: None if was_absent else JointLabel(absent=True)})


def accept_joints(label: Label, skeleton: Skeleton, joints: FloatArray, *, fill: bool) -> Label:
    """Move the accepted joints to `joints` (J, 3). With `fill`, also accept those that `label` lacks."""
    updated_joints = dict(label.joints)
    for name, position in zip(skeleton.joints, joints, strict=True):
        joint = updated_joints.get(name, JointLabel(source="accepted") if fill else None)
        if joint and joint.source == "accepted" and not joint.absent and np.isfinite(position).all():
            updated_joints[name] = replace(joint, position=as_point(position))
    return replace(label, joints=updated_joints)


def translate_hand(
    label: Label, skeleton: Skeleton, displayed_joints: FloatArray, shift: FloatArray
) -> Label:
    """Set all joints to `displayed_joints` (J, 3) plus `shift` (3,)."""
    changes = {
        name: replace(
            label.joints.get(name, JointLabel(source="accepted")), position=as_point(position), clicks=()
        )
        for name, position in zip(skeleton.joints, displayed_joints + shift, strict=True)
        if np.isfinite(position).all()
    }
    return update_joints(label, changes)


def copy_as_accepted(label: Label) -> dict[str, JointLabel]:
    """Return the joints of `label` as accepted joints without clicks, for another frame or annotator."""
    return {
        name: replace(joint, clicks=(), source="accepted")
        for name, joint in label.joints.items()
        if joint.position is not None or joint.absent
    }


def mirror_joints(joints: Mapping[str, JointLabel], normal: FloatArray) -> dict[str, JointLabel]:
    """Reflect `joints` in the plane through their mean position that has the unit `normal` (3,)."""
    positions = {name: np.array(joint.position) for name, joint in joints.items() if joint.position}
    center = np.mean(list(positions.values()), axis=0) if positions else np.zeros(3)
    return dict(joints) | {
        name: replace(joints[name], position=as_point(position - 2 * ((position - center) @ normal) * normal))
        for name, position in positions.items()
    }


def paste_joints(
    label: Label, skeleton: Skeleton, joints: Mapping[str, JointLabel], hand_center: FloatArray | None
) -> Label:
    """Replace all joints with `joints`, translated to `hand_center` (3,) if they are far from it."""
    label = update_joints(replace(label, joints={}), joints)
    positions = label.positions(skeleton.joints)
    center = compute_box_center(positions)
    if (
        hand_center is None
        or center is None
        or np.linalg.norm(hand_center - center) <= PASTE_TRANSLATION_THRESHOLD_MM
    ):
        return label
    return translate_hand(label, skeleton, positions, hand_center - center)


def swap_fingers(
    label: Label, skeleton: Skeleton, displayed_joints: FloatArray, first_finger: str, second_finger: str
) -> Label:
    joints = accept_joints(label, skeleton, displayed_joints, fill=True).joints
    changes: dict[str, JointLabel | None] = {}
    for first_joint, second_joint in zip(
        get_finger_joints(skeleton, first_finger), get_finger_joints(skeleton, second_finger), strict=False
    ):
        changes[skeleton.joints[first_joint]] = joints.get(skeleton.joints[second_joint])
        changes[skeleton.joints[second_joint]] = joints.get(skeleton.joints[first_joint])
    return update_joints(replace(label, joints=joints), changes)


def apply_correction(label: Label, correction: Mapping[str, ArrayLike]) -> Label:
    """Apply the audit's `correction`. Its positions are predictions, so they count as accepted."""
    changes = {
        name: JointLabel(
            as_point(position), (), "accepted", name in label.joints and label.joints[name].occluded
        )
        for name, position in correction.items()
    }
    return update_joints(label, changes)


def _compute_ray_distance(recording: Recording, frame: int, first: Click, second: Click) -> float:
    """Return the minimum distance between the rays of clicks `first` and `second`, in mm."""
    first_origin, first_direction = compute_click_ray(recording, frame, first)
    second_origin, second_direction = compute_click_ray(recording, frame, second)
    baseline = second_origin - first_origin
    normal = np.cross(first_direction, second_direction)
    normal_length = np.linalg.norm(normal)
    if normal_length < 1e-6:  # The rays are parallel.
        return float(np.linalg.norm(np.cross(baseline, first_direction)))
    return float(abs(baseline @ normal) / normal_length)
