"""CVAT XML 1.1: points and skeletons, on images or in video tracks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord, RecordSource, parse_image_size
from labeltool_datasets.annotations.pose_sequence import (
    EXPORTED_IMAGE_NAME,
    JointSource,
    PoseSequence,
    ProjectedPose,
    group_by_recording,
    iterate_images,
)
from labeltool_datasets.annotations.track_names import has_handedness
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import parse_last_number
from labeltool_datasets.skeleton import Skeleton
from labeltool_datasets.structured_files import read_xml

SUFFIX = ".xml"

_CVAT_SOURCES = {JointSource.HUMAN: "manual", JointSource.ACCEPTED: "semi-auto"}
# CVAT takes an image's `id` as its frame if no name in the task matches. With an id beyond any task's frames,
# it rejects the upload instead.
_FIRST_UNMATCHABLE_ID = 1_000_000_000
_TRACK_ATTRIBUTE = "track"
_VIDEO_FRAME_NAME = re.compile(r"frame_(\d{6,})(\.PNG)?")


class _Task(NamedTuple):
    """`frame_offset` is added to the task's frames in a project's export."""

    name: str
    video: str
    frame_offset: int
    image_size: tuple[int, int] | None


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(path, matcher) if path.suffix.lower() == SUFFIX else None


def _read_records(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    root = read_xml(path)
    if root.tag != "annotations":
        raise ValueError(f"the root element is <{root.tag}>, and CVAT's is <annotations>")
    tasks = _parse_tasks(root)
    points = [
        # A point inherits its label, frame and flags from its skeleton or track.
        (parent, parent.attrib | shape.attrib | point.attrib, shape, instance)
        for instance, (parent, shape) in enumerate((parent, shape) for parent in root for shape in parent)
        if shape.tag in ("points", "skeleton")
        for point in shape.iter("points")
    ]
    names = [_get_point_names(attributes, matcher, path) for _, attributes, _, _ in points]
    joints = matcher.match_joints(dict.fromkeys(chain.from_iterable(names), path))
    for (parent, attributes, shape, instance), point_names in zip(points, names, strict=True):
        if "1" in (attributes.get("outside"), shape.get("outside")):
            continue
        task = tasks[attributes.get("task_id") if None not in tasks else None]
        is_image = parent.tag == "image"
        if is_image and not _VIDEO_FRAME_NAME.fullmatch(attributes["name"]):
            image, frame = attributes["name"], None
        else:
            number = parse_last_number(attributes["name"]) if is_image else attributes["frame"]
            image, frame = task.video or task.name or path.name, int(number or 0) - task.frame_offset
        is_interpolated = not is_image and attributes.get("keyframe") == "0"
        for name, pixel in zip(point_names, attributes["points"].split(";"), strict=True):
            u, v = map(float, pixel.split(","))
            yield KeypointRecord(
                f"{path}, {image if frame is None else f'frame {frame} of {image}'}",
                joints[name],
                "uv",
                (u, v),
                frame,
                image=image,
                occluded=attributes.get("occluded") == "1",
                source="machine" if is_interpolated else _parse_source(attributes.get("source"), image),
                source_frame=int(attributes["source_frame"]) if "source_frame" in attributes else None,
                timestamp=float(attributes["timestamp_s"]) if "timestamp_s" in attributes else None,
                image_size=parse_image_size(parent.get("width"), parent.get("height")) or task.image_size,
                individual=_find_track_name(parent, shape),
                instance=instance if shape.tag == "skeleton" or len(point_names) > 1 else 0,
                task=task.name,
            )


def _find_track_name(parent: Element, shape: Element) -> str | None:
    """Return the track attribute of `shape`, else its or its CVAT track's label if that has a handedness."""
    label = shape.get("label") or parent.get("label")
    name = shape.findtext(f"attribute[@name='{_TRACK_ATTRIBUTE}']") or ""
    return name.strip() or (label if has_handedness(label) else None)


def _parse_tasks(root: Element) -> dict[str | None, _Task]:
    """Return a project's tasks by id, or the only task of a task's or job's export under the key None."""

    def parse_task(element: Element, frame_offset: int, video: str | None) -> _Task:
        size = parse_image_size(*(element.findtext(f".//original_size/{tag}") for tag in ("width", "height")))
        return _Task(element.findtext("name") or "", video or "", frame_offset, size)

    tasks: dict[str | None, _Task] = {}
    # Frames run on from task to task within each subset.
    offsets: Counter[str | None] = Counter()
    for element in root.iterfind("meta/project/tasks/task"):
        subset = element.findtext("subset")
        tasks[element.findtext("id")] = parse_task(element, offsets[subset], element.findtext("source"))
        step = parse_last_number(element.findtext("frame_filter") or "") or 1
        offsets[subset] += int(element.findtext("start_frame") or 0) + step * int(
            element.findtext("size") or 0
        )
    if tasks:
        return tasks
    task = next(chain(root.iterfind("meta/task"), root.iterfind("meta/job")), Element("task"))
    task.extend(root.findall("meta/original_size"))
    return {None: parse_task(task, 0, task.findtext("source") or root.findtext("meta/source"))}


def _get_point_names(attributes: dict[str, str], matcher: JointMatcher, path: Path) -> list[str]:
    """Return the names of the points in a `points` element; several points are numbered from 0."""
    point_count = attributes["points"].count(";") + 1
    if point_count == 1:
        return [attributes["label"]]
    if point_count != len(matcher.order or matcher.aliases):
        raise InputError(
            f"{path}: {attributes['label']!r} is {point_count} points without names. Pass --joint-order with "
            f"{point_count} keypoints, or use a skeleton or one label for each keypoint."
        )
    return list(map(str, range(point_count)))


def _parse_source(name: str | None, image: str) -> RecordSource | None:
    """Return the source for CVAT's source `name`. An upload sets it to "file", and an edit to "manual"."""
    is_exported_image = EXPORTED_IMAGE_NAME.search(image) is not None
    if name == "auto" or (name == "file" and is_exported_image):
        return "machine"
    if name == "semi-auto" and is_exported_image:
        return "accepted"
    return "human" if name == "manual" else None


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    recordings = group_by_recording(sequences)
    first_recordings = list(islice(recordings, 2))
    first = first_recordings[0][0]
    storage_indices = first.storage_indices[:, first.views[:1]].ravel()
    # Only then can `id` be the frame in a task that was made from the camera's own video or files.
    is_single_video = len(first_recordings) == len(first.views) == 1 and (storage_indices >= 0).all()
    unmatchable_ids = count(_FIRST_UNMATCHABLE_ID)
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
        file.write(tostring(_build_meta_element(first.skeleton, first.track_names), "unicode") + "\n")
        for tracks in chain(first_recordings, recordings):
            for poses in iterate_images(tracks):
                image_id = int(storage_indices[poses[0].frame]) if is_single_video else next(unmatchable_ids)
                file.write(tostring(_build_image_element(image_id, poses), "unicode") + "\n")
        file.write("</annotations>\n")


def _build_meta_element(skeleton: Skeleton, track_names: Sequence[str]) -> Element:
    meta = Element("meta")
    labels = SubElement(SubElement(meta, "task"), "labels")
    joints = ({"name": joint, "type": "points", "parent": "hand"} for joint in skeleton.joints)
    for fields in ({"name": "hand", "type": "skeleton"}, *joints):
        _add_fields(SubElement(labels, "label"), fields)
    if track_names:
        # With a default value, CVAT would give every new skeleton the same track.
        fields = {
            "name": _TRACK_ATTRIBUTE,
            "mutable": "False",
            "input_type": "text",
            "default_value": "",
            "values": "",
        }
        _add_fields(SubElement(SubElement(labels[0], "attributes"), "attribute"), fields)
    return meta


def _add_fields(element: Element, fields: dict[str, str]) -> None:
    for tag, text in fields.items():
        SubElement(element, tag).text = text


def _build_image_element(image_id: int, poses: Sequence[ProjectedPose]) -> Element:
    sequence, projected = poses[0].sequence, poses[0]
    camera, name = sequence.cameras[projected.view], sequence.export_image(projected.frame, projected.view)
    image = Element("image", id=str(image_id), name=name, width=str(camera.width), height=str(camera.height))
    image.attrib |= {
        key: str(value) for key, value in sequence.get_provenance(projected.frame, projected.view).items()
    }
    image.extend(list(map(_build_skeleton_element, poses)))
    return image


def _build_skeleton_element(projected: ProjectedPose) -> Element:
    sequence = projected.sequence
    hand_source = _CVAT_SOURCES.get(JointSource(int(projected.sources.max())), "auto")
    hand = Element("skeleton", label="hand", source=hand_source, z_order="0")
    joints = zip(
        sequence.skeleton.joints,
        np.nan_to_num(projected.pixels),
        projected.is_hidden,
        projected.sources,
        strict=True,
    )
    for joint, (u, v), is_occluded, source in joints:
        SubElement(
            hand,
            "points",
            label=joint,
            source=_CVAT_SOURCES.get(source, "auto"),
            outside="0" if source else "1",
            occluded="1" if is_occluded and source else "0",
            points=f"{u:.3f},{v:.3f}",
        )
    if sequence.track_names:
        SubElement(hand, "attribute", name=_TRACK_ATTRIBUTE).text = sequence.track
    return hand
