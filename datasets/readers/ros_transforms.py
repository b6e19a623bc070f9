"""Rigid transforms between the coordinate frames of a bag, from its tf messages."""

from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from labeltool_datasets.camera import FloatArray
from labeltool_datasets.readers.ros_bag import TF_TYPES, Bag

# A driver may publish fixed transforms on /tf instead of /tf_static, several times a second.
_MAX_MESSAGES_PER_TOPIC = 2000


def parse_transform(transform: Any) -> FloatArray:
    """Return the geometry_msgs/Transform `transform`, which is in meters, as (4, 4) in mm."""
    from scipy.spatial.transform import Rotation

    rotation, translation, pose = transform.rotation, transform.translation, np.eye(4)
    pose[:3, :3] = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).as_matrix()
    pose[:3, 3] = 1000 * translation.x, 1000 * translation.y, 1000 * translation.z
    return pose


def find_transform(bag: Bag, source_frame: str, target_frame: str) -> FloatArray | None:
    """Return the (4, 4) transform in mm of points from `source_frame` to `target_frame`, or None.

    Each link has its first value in the bag.
    """
    links: dict[str, tuple[str, Any]] = {}
    topics = [topic for topic, type_name in bag.type_by_topic.items() if type_name in TF_TYPES]
    for topic in sorted(topics, key=lambda name: not name.endswith("_static")):
        for message in islice(bag.iterate_messages({topic}), _MAX_MESSAGES_PER_TOPIC):
            with suppress(Exception):  # An invalid message must not prevent the import of the depth.
                for link in message.deserialize().transforms:
                    links.setdefault(link.child_frame_id.lstrip("/"), (link.header.frame_id, link.transform))
        from_source, from_target = (_map_to_ancestors(links, frame) for frame in (source_frame, target_frame))
        for ancestor, pose in from_source.items():
            if ancestor in from_target:
                return np.asarray(np.linalg.inv(from_target[ancestor]) @ pose, float)
    return None


def _map_to_ancestors(links: dict[str, tuple[str, Any]], frame: str) -> dict[str, FloatArray]:
    """Return the (4, 4) transform from `frame` to itself and to each of its ancestors, nearest first."""
    poses: dict[str, FloatArray] = {}
    pose = np.eye(4)
    while (frame := frame.lstrip("/")) not in poses:
        poses[frame] = pose
        if frame in links:
            frame, transform = links[frame]
            pose = parse_transform(transform) @ pose
    return poses
