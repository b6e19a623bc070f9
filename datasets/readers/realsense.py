"""The topics of the RealSense SDK's recordings: a ROS 1 .bag up to version 2.57, then a ROS 2 .db3."""

import re
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    make_pose,
    parse_distortion_model,
    parse_image_size,
)
from labeltool_datasets.calibration.ros import parse_camera_info
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.readers import ros_images
from labeltool_datasets.readers.ros_bag import Bag, ImageIndex
from labeltool_datasets.readers.ros_transforms import parse_transform
from labeltool_datasets.stream import ImageArray, Stream, attach_calibration
from labeltool_datasets.structured_files import parse_float_array

_IMAGE_TOPIC = re.compile(
    r"(?P<stream>(?P<sensor>/(?P<device>device_\d+)/sensor_\d+)/(?P<kind>[A-Za-z]+)_\d+)/image/data(/\w+)?"
)
# A .bag has one message per metadata key. These cover the first second or more.
_MAX_BAG_METADATA_MESSAGES = 1000
_INVERSE_MODEL = "Inverse Brown Conrady"
_INVERSION_GRID_SIZE = 16

type _Metadata = dict[int, dict[str, str]]
"""The keys and values of each frame, by log time."""


def read_streams(bag: Bag, images: dict[str, Any]) -> list[Stream]:
    """Return the depth streams among `images`, the first message by topic, or [] for another layout."""
    matches = [
        match
        for topic, image in images.items()
        if (match := _IMAGE_TOPIC.fullmatch(topic)) and ros_images.can_decode(image)
    ]
    streams = []
    for depth in (match for match in matches if match["kind"] == "Depth"):
        color_matches = [
            match
            for kind in ("Color", "Infrared")
            for match in matches
            if (match["device"], match["kind"]) == (depth["device"], kind)
        ][:1]
        indices = bag.index_images([match.string for match in (depth, *color_matches)])
        metadata = _read_metadata(bag, depth["stream"])
        index = indices[depth.string]
        stream = attach_calibration(
            _apply_timestamps(index, metadata), _read_depth_calibration, bag, depth["stream"]
        )
        stream = _apply_depth_scales(stream, _read_depth_scales(bag, depth["sensor"], index, metadata))
        color_streams = (
            attach_calibration(
                _apply_timestamps(indices[match.string], _read_metadata(bag, match["stream"])),
                _read_color_calibration,
                bag,
                match,
                depth["stream"],
            )
            for match in color_matches
        )
        streams.append(replace(stream, name=depth["device"], color_stream=next(color_streams, None)))
    return streams


def _parse_fields(text: str) -> dict[str, str]:
    """Return the fields of `text`, such as "width=640;height=480"."""
    return {key: value for key, _, value in (field.partition("=") for field in text.split(";"))}


def _read_metadata(bag: Bag, stream_prefix: str) -> _Metadata:
    metadata: _Metadata = defaultdict(dict)
    messages = bag.iterate_messages({f"{stream_prefix}/image/metadata"})
    for message in islice(messages, _MAX_BAG_METADATA_MESSAGES if bag.is_ros1 else None):
        fields = message.deserialize()
        metadata[message.log_time] |= (
            {fields.key: fields.value} if bag.is_ros1 else _parse_fields(fields.data)
        )
    return metadata


def _get_metadata_values(metadata: _Metadata, index: ImageIndex, key: str) -> FloatArray:
    """Return the value of `key` for each image of `index`, (images,), or 0 where it is missing."""
    return np.array([float(metadata.get(time, {}).get(key, 0)) for time in index.log_times.tolist()])


def _apply_timestamps(index: ImageIndex, metadata: _Metadata) -> Stream:
    """Return the stream of `index` with the frames' own timestamps, and their offset to the host's clock."""
    times = index.stream.times
    assert times is not None
    # In a .db3, the header stamp is the time since the recording began.
    frame_times = _get_metadata_values(metadata, index, "timestamp") / 1000
    if (is_known := frame_times > 0).any():
        times = np.where(is_known, frame_times, times + np.median((frame_times - times)[is_known]))
    offset: float | None = 0.0
    if any(fields.get("timestamp_domain") == "Hardware Clock" for fields in metadata.values()):
        arrival_times = _get_metadata_values(metadata, index, "system_time") / 1000
        offset = min((arrival_times - times)[arrival_times > 0].tolist(), default=None)
    return replace(index.stream, times=times, host_clock_offset=offset)


def _read_depth_scales(bag: Bag, sensor_prefix: str, index: ImageIndex, metadata: _Metadata) -> FloatArray:
    """Return each image's mm per count, (images,), or 0 if the file does not state it.

    The image's own unit takes precedence over the sensor's option, as in the SDK.
    """
    units = _get_metadata_values(metadata, index, "depth_units")
    if bag.is_ros1:
        units = np.array(
            [struct.unpack("<f", data)[0] if len(data) == 4 else 0 for data in index.trailers], float
        )
    # SDK 2.26 replaced the space in the option's name with an underscore.
    option_topics = {f"{sensor_prefix}/option/Depth{separator}Units/value" for separator in " _"}
    if options := list(bag.iterate_messages(option_topics)):
        option_units = np.array([float(option.deserialize().data) for option in options])
        latest = np.searchsorted([option.log_time for option in options[1:]], index.log_times, "right")
        units = np.where(units > 0, units, option_units[latest])
    return np.array([float(f"{1000 * unit:.6g}") for unit in units])  # 0.001 is not exact as a float32


def _apply_depth_scales(stream: Stream, scales: FloatArray) -> Stream:
    """Return `stream` with one depth scale. `scales` varies if the option changed during the recording."""
    if not (is_known := scales > 0).any():
        return stream
    scale = float(scales[is_known].min())
    factors = np.where(is_known, scales / scale, 1)
    read = stream.read if (factors == 1).all() else partial(_read_rescaled, stream.read, factors)
    return replace(stream, read=read, depth_scale=scale)


def _read_rescaled(read: Callable[[int], ImageArray], factors: FloatArray, item: int) -> ImageArray:
    counts = np.rint(read(item) * factors[item])
    return np.where(counts <= 65535, counts, 0).astype(np.uint16)


def _read_depth_calibration(bag: Bag, stream_prefix: str) -> CameraParameters | None:
    parameters, model = _read_intrinsics(bag, stream_prefix)
    return _invert_distortion(parameters) if parameters and model == _INVERSE_MODEL else parameters


def _read_color_calibration(bag: Bag, topic: re.Match[str], depth_prefix: str) -> CameraParameters | None:
    """Return the intrinsics of the stream of the image `topic`, with its pose relative to the depth stream.

    The SDK projects into color images with the coefficients of the inverse model as they are. Infrared images
    have the depth's lens.
    """
    prefix = topic["stream"]
    parameters = (
        _read_intrinsics(bag, prefix)[0] if topic["kind"] == "Color" else _read_depth_calibration(bag, prefix)
    )
    color_poses, depth_poses = _read_extrinsics(bag, prefix), _read_extrinsics(bag, depth_prefix)
    poses = [
        pose @ np.linalg.inv(depth_poses[key]) for key, pose in color_poses.items() if key in depth_poses
    ]
    return parameters and replace(parameters, pose=next(iter(poses), None))


def _read_extrinsics(bag: Bag, stream_prefix: str) -> dict[str, FloatArray]:
    """Return the (4, 4) transforms in mm to the stream's frame, by the ID of their reference frame."""
    poses = {}
    for topic in bag.type_by_topic:
        prefix, _, reference = topic.partition("/tf/")
        message = bag.read_first_message(topic) if prefix == stream_prefix else None
        if hasattr(message, "rotation"):
            poses[reference] = parse_transform(message)
        elif message is not None:
            fields = _parse_fields(message.data)
            rotation = parse_float_array(fields.get("rotation", "").split(","), 9)
            translation = parse_float_array(fields.get("translation", "").split(","), 3)
            # The SDK's matrices are column-major.
            poses[reference] = make_pose(rotation.reshape(3, 3).T.tolist(), (1000 * translation).tolist())
    return poses


def _read_intrinsics(bag: Bag, stream_prefix: str) -> tuple[CameraParameters | None, str]:
    """Return the stream's intrinsics and model name, from a CameraInfo in a .bag and a String in a .db3."""
    for suffix in ("info/camera_info", "camera_info", "image/camera_info"):
        info = bag.read_first_message(f"{stream_prefix}/{suffix}")
        if hasattr(info, "distortion_model"):
            parameters, model = parse_camera_info(info), info.distortion_model
        elif info is not None:
            fields = _parse_fields(info.data)
            fx, fy, cx, cy = parse_float_array([fields[key] for key in ("fx", "fy", "ppx", "ppy")])
            model = fields["model"]
            parameters = CameraParameters(
                {parse_image_size(fields["width"], fields["height"]): (fx, fy, cx, cy)},
                parse_float_array(fields["coeffs"].split(",")),
                distortion_model=parse_distortion_model(model),
            )
        else:
            continue
        return parameters, model
    return None, ""


def _invert_distortion(parameters: CameraParameters) -> CameraParameters:
    """Return `parameters`, whose coefficients map pixels to rays, with coefficients that map rays to pixels.

    The SR300 stores such coefficients for its depth. The SDK's `pointcloud` applies them in that direction,
    whereas its `rs2_deproject_pixel_to_point` applies them in the opposite one.
    """
    if not np.any(parameters.distortion):
        return parameters
    size, (fx, fy, cx, cy) = next(iter(parameters.intrinsics.items()))
    assert size is not None
    u, v = np.meshgrid(*(np.linspace(0, side - 1, _INVERSION_GRID_SIZE) for side in size))
    distorted = np.stack([(u.ravel() - cx) / fx, (v.ravel() - cy) / fy])
    rays = distorted + _compute_distortion_terms(distorted) @ np.asarray(parameters.distortion, float)
    terms = _compute_distortion_terms(rays).reshape(-1, 5)
    return replace(parameters, distortion=np.linalg.lstsq(terms, (distorted - rays).ravel())[0])


def _compute_distortion_terms(points: FloatArray) -> FloatArray:
    """Return the displacement of the normalized `points` (2, n) per unit of k1, k2, p1, p2, k3: (2, n, 5)."""
    x, y = points
    r2 = x * x + y * y
    p1, p2 = np.stack([2 * x * y, r2 + 2 * y * y]), np.stack([r2 + 2 * x * x, 2 * x * y])
    return np.stack([points * r2, points * r2**2, p1, p2, points * r2**3], axis=-1)
