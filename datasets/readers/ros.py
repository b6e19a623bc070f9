"""ROS 1 and ROS 2 bags and MCAP files. The RealSense and Orbbec SDKs write bags with their own topics."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.calibration.ros import parse_camera_info, parse_stereo_pose
from labeltool_datasets.errors import InputError
from labeltool_datasets.readers import orbbec, realsense, ros_images
from labeltool_datasets.readers.ros_bag import Bag, open_bag
from labeltool_datasets.readers.ros_transforms import find_transform
from labeltool_datasets.stream import Stream, attach_calibration
from labeltool_datasets.structured_files import read_document

_TRANSPORT_SUFFIX = re.compile(r"/compressed(Depth)?$")
# A topic component that names a stream or an image. The other components are the camera's namespace.
_STREAM_COMPONENT = re.compile(
    r"(aligned_)?(depth|colou?r|rgb|(left_|right_)?ir|infra(red)?\d?|image)"
    r"(_to_\w+|_(raw|rect|registered|aligned|filtered|colou?r|mono))*|[hs]w_registered",
    re.IGNORECASE,
)
_COLOR_NAME = re.compile(r"colou?r|rgb", re.IGNORECASE)
_INFRARED_NAME = re.compile(r"(?<![a-z])ir(?![a-z])|infra", re.IGNORECASE)


def open_streams(path: Path) -> list[Stream]:
    if not (path / "metadata.yaml").is_file() and path.suffix.lower() not in (".bag", ".mcap", ".db3"):
        return []
    if path.is_dir():
        read_document(path / "metadata.yaml")  # enforces size limits, which rosbags does not
    with open_bag(path) as bag:
        images = bag.find_images()
        streams = (
            realsense.read_streams(bag, images)
            or orbbec.read_streams(bag, images)
            or _read_streams(bag, images)
        )
    if not streams:
        raise InputError(
            f"{path} has no depth topic; its images are on: {', '.join(images) or 'no topic'}. "
            "Record the camera's 16UC1 or 32FC1 depth topic."
        )
    return streams if len(streams) > 1 else [replace(streams[0], name=path.stem)]


def _read_streams(bag: Bag, images: dict[str, Any]) -> list[Stream]:
    """Return the depth streams of `bag`, whose first image on each topic is in `images`."""
    encodings = {
        topic: ros_images.get_encoding(image)
        for topic, image in images.items()
        if ros_images.can_decode(image)
    }
    depth_topics = [topic for topic, encoding in encodings.items() if _is_depth_topic(topic, encoding)]
    other_topics = [topic for topic in encodings if topic not in depth_topics]
    color_topics = {topic: _find_color_topic(topic, other_topics) for topic in depth_topics}
    indices = bag.index_images({*depth_topics, *filter(None, color_topics.values())})
    return [
        replace(
            attach_calibration(indices[topic].stream, _read_calibration, bag, topic),
            name=_split_topic(topic)[0],
            default_depth_scale=1000.0 if encodings[topic] == "32FC1" else 1.0,
            color_stream=attach_calibration(
                indices[color_topic].stream, _read_color_calibration, bag, images, color_topic, topic
            )
            if color_topic
            else None,
        )
        for topic, color_topic in color_topics.items()
    ]


def _split_topic(topic: str) -> tuple[str, str]:
    """Return the camera name in `topic`, and the remaining components, which name the stream."""
    *parents, leaf = _TRANSPORT_SUFFIX.sub("", topic).strip("/").split("/")
    stream_components = list(filter(_STREAM_COMPONENT.fullmatch, parents))
    namespace = "/".join(component for component in parents if component not in stream_components)
    return namespace or "camera", "/".join([*stream_components, leaf])


def _is_depth_topic(topic: str, encoding: str) -> bool:
    stream_name = _split_topic(topic)[1]
    # The namespace counts only if the stream's name is neutral, as in /ir_left/image_raw.
    is_named = (
        "depth" in stream_name.lower()
        or _INFRARED_NAME.search(stream_name)
        or _COLOR_NAME.search(stream_name)
    )
    name = stream_name if is_named else topic
    if _INFRARED_NAME.search(name):
        return False
    return encoding in ("16UC1", "32FC1") or (encoding == "mono16" and "depth" in name.lower())


def _find_color_topic(depth_topic: str, topics: list[str]) -> str | None:
    """Return the color topic, or else the infrared topic, of the camera of `depth_topic` among `topics`."""
    camera_topics = [topic for topic in topics if _split_topic(topic)[0] == _split_topic(depth_topic)[0]]
    for pattern in (_COLOR_NAME, _INFRARED_NAME):
        for topic in camera_topics:
            if pattern.search(_split_topic(topic)[1]):
                return topic
    return None


def _read_calibration(bag: Bag, topic: str) -> CameraParameters | None:
    """Return the intrinsics in the camera_info next to `topic`, or None if there are none."""
    info = _read_camera_info(bag, topic)
    return info and parse_camera_info(info, _is_rectified(topic))


def _read_color_calibration(
    bag: Bag, images: dict[str, Any], topic: str, depth_topic: str
) -> CameraParameters | None:
    """Return the intrinsics of the color `topic`, with its pose relative to the camera of `depth_topic`."""
    if not (parameters := _read_calibration(bag, topic)):
        return None
    depth_info, color_info = _read_camera_info(bag, depth_topic), _read_camera_info(bag, topic)
    depth_frame, color_frame = (
        (images[name].header.frame_id or (info.header.frame_id if info else "")).lstrip("/")
        for name, info in ((depth_topic, depth_info), (topic, color_info))
    )
    if depth_frame and depth_frame == color_frame:
        # The cameras of a stereo pair share a frame, and their camera_info has the offsets from it.
        depth_pose = parse_stereo_pose(depth_info, _is_rectified(depth_topic)) if depth_info else np.eye(4)
        return replace(
            parameters, pose=parse_stereo_pose(color_info, _is_rectified(topic)) @ np.linalg.inv(depth_pose)
        )
    if (pose := find_transform(bag, depth_frame, color_frame) if depth_frame else None) is None:
        raise ValueError(
            f"no tf message relates the frames {depth_frame!r} and {color_frame!r}; record /tf_static too"
        )
    return replace(parameters, pose=pose)


def _read_camera_info(bag: Bag, topic: str) -> Any:
    """Return the first CameraInfo message next to the image `topic`, or None."""
    image_topic = _TRANSPORT_SUFFIX.sub("", topic)
    for info_topic in (f"{image_topic}/camera_info", f"{image_topic.rpartition('/')[0]}/camera_info"):
        if bag.type_by_topic.get(info_topic) == "sensor_msgs/msg/CameraInfo" and (
            info := bag.read_first_message(info_topic)
        ):
            return info
    return None


def _is_rectified(topic: str) -> bool:
    return "rect" in _TRANSPORT_SUFFIX.sub("", topic).rpartition("/")[2]
