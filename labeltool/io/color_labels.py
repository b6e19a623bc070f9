"""Imported labels on color images: their recognition, and their conversion to pixels of the depth image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool.io.label_matching import LabelTarget
from labeltool.store import Project, Recording
from labeltool.store.color_clicks import ColorView
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import EXPORTED_IMAGE_NAME
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.errors import InputError

type _Match = tuple[LabelTarget, KeypointRecord]

_COLOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb)(?![a-z])|depth")
_MAX_HAND_DEPTH_MM = 150.0
"""A clicked surface this far from the median of a hand's clicked surfaces is another object."""


class _ColorClick(NamedTuple):
    match_index: int
    record: KeypointRecord
    view: ColorView


def mark_color_records(project: Project, matches: Sequence[_Match], rescale: bool) -> list[_Match]:
    """Return `matches` with `is_color` set where the image's path or declared size is that of a color image.

    Raise InputError if such images are not registered to the depth.
    """
    marked = []
    for target, record in matches:
        recording = project.recordings[target.recording]
        if target.view is not None and (
            record.is_color or _is_color_image(recording, target.view, record, rescale)
        ):
            try:
                recording.require_color_camera(target.view)
            except InputError as error:
                raise InputError(f"{record.location} is on a color image. {error}") from error
            record = record._replace(is_color=True)
        marked.append((target, record))
    return marked


def get_image_camera(recording: Recording, view: int, record: KeypointRecord) -> Camera:
    """Return the intrinsics of the image that `record` is on."""
    return recording.require_color_camera(view) if record.is_color else recording.cameras[view]


def convert_color_pixels(
    project: Project, matches: Sequence[_Match], surface_offsets: dict[str, float]
) -> list[_Match]:
    """Return `matches` with those on color images converted to the depth image.

    `surface_offsets` has each joint's distance below the skin, in mm.
    """
    indices_by_frame: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, (target, record) in enumerate(matches):
        if record.is_color:
            indices_by_frame[target.recording, target.frame].append(index)
    converted = list(matches)
    for (name, frame), indices in indices_by_frame.items():
        views = {
            view: ColorView(project.recordings[name], frame, view)
            for view in {matches[index][0].view or 0 for index in indices}
        }
        clicks = [_ColorClick(i, matches[i][1], views[matches[i][0].view or 0]) for i in indices]
        for click, reference in zip(clicks, _estimate_joints(clicks, surface_offsets), strict=True):
            converted[click.match_index] = matches[click.match_index][0], _convert_record(click, reference)
    return converted


def _is_color_image(recording: Recording, view: int, record: KeypointRecord, rescale: bool) -> bool:
    if not recording.has_images[view]:
        return False
    color_size, depth_size = recording.find_color_size(view), recording.cameras[view].size
    if record.image_size == depth_size != color_size and not rescale:
        return False
    if exported_name := EXPORTED_IMAGE_NAME.search(record.image):
        return not exported_name["camera"] and record.image_size == color_size != depth_size
    # The file's name decides, else its directory's.
    for part in re.split(r"[/\\]", record.image.lower())[:-3:-1]:
        if words := [word[0] for word in _COLOR_WORD.finditer(_remove_names(part, recording, view))]:
            return "depth" not in words
    return record.image_size == color_size != depth_size


def _remove_names(text: str, recording: Recording, view: int) -> str:
    """Return `text` without the names of `recording` and its `view`, if they mention a sensor."""
    for name in map(str.lower, (recording.name, recording.cameras[view].name)):
        text = text.replace(name, "") if _COLOR_WORD.search(name) else text
    return text


def _estimate_joints(
    clicks: Sequence[_ColorClick], surface_offsets: dict[str, float]
) -> list[FloatArray | None]:
    """Return the joint (3,) in world mm of each of one frame's `clicks`, where the conversion needs it.

    It comes from the clicks in other views, else the clicked surface, else the hand's other joints.
    """
    surface_points = [
        click.view.find_joint(click.record.values[:2], surface_offsets[click.record.joint])
        if click.view.has_parallax
        else None
        for click in clicks
    ]
    hands = [(click.view, click.record.individual, click.record.instance) for click in clicks]
    points_by_hand, rays_by_joint = defaultdict(list), defaultdict(list)
    for click, hand, point in zip(clicks, hands, surface_points, strict=True):
        if point is not None:
            points_by_hand[hand].append(point)
        if click.view.has_parallax and click.view.camera.posed:
            ray = click.view.camera.center, click.view.camera.compute_ray(click.record.values[:2])
            rays_by_joint[click.record.individual, click.record.joint].append(ray)
    centers = {hand: np.median(points, axis=0) for hand, points in points_by_hand.items()}
    joints: list[FloatArray | None] = []
    for click, hand, point in zip(clicks, hands, surface_points, strict=True):
        view, center = click.view, centers.get(hand)
        if (
            point is None
            or click.record.occluded
            or abs((point - centers[hand]) @ view.camera.rotation[2]) > _MAX_HAND_DEPTH_MM
        ):
            point = center
        is_posed = view.has_parallax and view.camera.posed
        rays = rays_by_joint[click.record.individual, click.record.joint] if is_posed else []
        intersection = view.triangulate(click.record.values[:2], rays)
        joints.append(point if intersection is None else intersection)
    return joints


def _convert_record(click: _ColorClick, reference: FloatArray | None) -> KeypointRecord:
    """Return the record of `click` in the depth image, given the joint's position `reference` (3,)."""
    record, view = click.record, click.view
    u, v, *z = record.values
    if not view.camera.is_near_image(u, v):
        raise InputError(
            f"{record.location}: ({u:g}, {v:g}) lies far outside the {view.camera.width}x"
            f"{view.camera.height} color image of {view.depth_camera.name}. Give pixels of that image."
        )
    if z:
        reference = view.camera.unproject((u, v), z[0])
        z = [view.depth_camera.to_camera(reference)[2]]
    pixel = view.to_depth_pixel((u, v), reference)
    if pixel is None:
        raise InputError(
            f"{record.location}: {view.depth_camera.name} has no depth at any keypoint of this hand, so its "
            "color pixels cannot be located. Check the camera and the frame, or remove these labels."
        )
    return record._replace(values=tuple(map(float, (*pixel, *z))), is_color=False, image_size=None)
