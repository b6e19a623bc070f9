"""The topics of the ROS 1 .bag that Orbbec SDK 2 and Orbbec Viewer record."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.errors import InputError
from labeltool_datasets.readers import ros_images
from labeltool_datasets.readers.ros_bag import Bag, Message, skip_array
from labeltool_datasets.stream import Stream, attach_calibration

_DEPTH_TOPIC = "/cam/sensor_3/frameType_3"
# Color, infrared and left infrared.
_COLOR_TOPICS = ("/cam/sensor_2/frameType_2", "/cam/sensor_1/frameType_1", "/cam/sensor_6/frameType_8")

# Values of OBPropertyID.
_HARDWARE_ALIGNMENT, _PRECISION_LEVEL, _HARDWARE_DISPARITY_TO_DEPTH, _DEPTH_UNIT = 42, 75, 85, 176
_MM_BY_PRECISION_LEVEL = (1.0, 0.8, 0.4, 0.1, 0.2, 0.5, 0.05)
_KANNALA_BRANDT_MODEL = 5
# After the type, format and extrinsics: width, height, frame rate, intrinsics, distortion and its model.
_STREAM_PROFILE = struct.Struct("<50x2H2x4f8fB")


def read_streams(bag: Bag, images: dict[str, Any]) -> list[Stream]:
    """Return the depth stream among `images`, the first message by topic, or [] for another layout."""
    if _DEPTH_TOPIC not in images:
        return []
    properties = dict(map(_parse_property, bag.iterate_messages({"/cam/property"})))
    # The SDK records frames before its closed-source decompression and disparity conversion.
    if "/cam/disparityParam" in bag.type_by_topic and not any(
        properties.get(_HARDWARE_DISPARITY_TO_DEPTH, b"")
    ):
        raise InputError(
            f"{bag.path} holds disparity, which only the Orbbec SDK converts to depth. Record with hardware "
            "disparity-to-depth conversion, or play the file with the SDK and save its depth as 16-bit PNG."
        )
    if not ros_images.can_decode(images[_DEPTH_TOPIC]):
        raise InputError(
            f"{bag.path} holds depth in the format {images[_DEPTH_TOPIC].encoding}, which only the Orbbec "
            "SDK decodes. Record in the format Y16, or play the file with the SDK and save its depth as "
            "16-bit PNG."
        )
    color_topics = [
        topic for topic in _COLOR_TOPICS if topic in images and ros_images.can_decode(images[topic])
    ]
    indices = bag.index_images([_DEPTH_TOPIC, *color_topics[:1]])
    depth = indices[_DEPTH_TOPIC]
    return [
        replace(
            attach_calibration(depth.stream, _read_calibration, bag, properties),
            depth_scale=_parse_depth_scale(properties),
            host_clock_offset=min(map(_parse_clock_offset, depth.trailers)),
            color_stream=indices[color_topics[0]].stream if color_topics else None,
        )
    ]


def _skip_header(message: Message) -> bytes:
    """Return the data of `message` after its std_msgs/Header."""
    return message.data[skip_array(message.data, 12) :]


def _parse_property(message: Message) -> tuple[int, bytes]:
    """Return the ID and the value of the OBProperty `message`."""
    data = _skip_header(message)
    return struct.unpack_from("<I", data)[0], data[8 : skip_array(data, 4)]


def _parse_depth_scale(properties: dict[int, bytes]) -> float | None:
    """Return the mm per count in `properties`, or None."""
    if _DEPTH_UNIT in properties:
        return float(f"{struct.unpack_from('<f', properties[_DEPTH_UNIT])[0]:.6g}")
    if _PRECISION_LEVEL in properties:
        return dict(enumerate(_MM_BY_PRECISION_LEVEL)).get(properties[_PRECISION_LEVEL][0])
    return None


def _parse_clock_offset(trailer: bytes) -> float:
    """Return the host's time minus the device's, in seconds, from an image's `trailer`."""
    device_microseconds, host_microseconds = struct.unpack_from("<12x2Q", trailer)
    return float(host_microseconds - device_microseconds) / 1e6


def _read_calibration(bag: Bag, properties: dict[int, bytes]) -> CameraParameters | None:
    """Return the intrinsics in the depth stream's OBStreamProfileInfo, or None."""
    if any(properties.get(_HARDWARE_ALIGNMENT, b"")):
        raise ValueError(
            "the device aligned the depth to the color camera, so the color camera's intrinsics apply"
        )
    for message in bag.iterate_messages({"/cam/streamProfileType_3"}):
        width, height, fx, fy, cx, cy, *coefficients, model = _STREAM_PROFILE.unpack_from(
            _skip_header(message)
        )
        if model == _KANNALA_BRANDT_MODEL:
            return CameraParameters(
                {(width, height): (fx, fy, cx, cy)}, coefficients[:4], distortion_model="fisheye"
            )
        # The stored order is k1 to k6, p1, p2.
        return CameraParameters(
            {(width, height): (fx, fy, cx, cy)}, np.take(coefficients, [0, 1, 6, 7, 2, 3, 4, 5])
        )
    return None
