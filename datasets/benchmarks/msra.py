"""MSRA15: one directory per subject and gesture, with cropped depth in .bin files and a joint.txt."""

import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labeltool_datasets.benchmarks.common import get_recording_name, glob_to_depth, read_label_lines
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import check_image_size
from labeltool_datasets.readers.images import find_matching_stream
from labeltool_datasets.skeleton import MSRA21
from labeltool_datasets.stream import Capture, Captures, ImageArray, Stream

_CAMERA_PARAMETERS = CameraParameters({(320, 240): (241.42, 241.42, 160.0, 120.0)})
_HEADER = struct.Struct("<6i")


def find_captures(path: Path) -> Captures:
    streams = (
        find_matching_stream(file.parent, "*[0-9]_depth.bin", _decode_depth)
        for file in glob_to_depth(path, "joint.txt", 2)
    )
    return {
        get_recording_name(stream.path, path): partial(_open_capture, stream) for stream in streams if stream
    }


def _decode_depth(path: Path) -> ImageArray:
    data = path.read_bytes()
    width, height, left, top, right, bottom = _HEADER.unpack_from(data)
    check_image_size(height, width)
    image = np.zeros((height, width), np.float32)
    crop = np.frombuffer(data, "<f4", offset=_HEADER.size)
    image[top:bottom, left:right] = crop.reshape(bottom - top, right - left)
    return image


def _open_capture(stream: Stream) -> Capture:
    path = stream.path / "joint.txt"
    joints = read_label_lines(path, MSRA21).values * [1, -1, -1]  # MSRA's camera looks along -z, with y up
    if max(stream.item_numbers) >= len(joints):
        raise InputError(
            f"{path} has {len(joints)} poses, but there is an image {max(stream.item_numbers)}. Restore it."
        )
    stream = replace(stream, name="depth", depth_scale=1.0, calibration=_CAMERA_PARAMETERS)
    return Capture([stream], skeleton=MSRA21, labels=joints[list(stream.item_numbers)])
