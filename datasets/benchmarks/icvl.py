"""The ICVL Hand Posture Dataset: text files of u, v, d, whose lines name images under Depth/."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labeltool_datasets.benchmarks.common import (
    get_recording_name,
    glob_to_depth,
    match_labels_to_files,
    read_label_lines,
)
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.readers.images import find_matching_stream, read_image
from labeltool_datasets.skeleton import ICVL16
from labeltool_datasets.stream import Capture, Captures, ImageArray, Stream

_IMAGE_SIZE = (320, 240)
_CAMERA_PARAMETERS = CameraParameters({_IMAGE_SIZE: (240.99, 240.96, 160.0, 120.0)})
_MIN_BACKGROUND_DEPTH = 32000


def find_captures(path: Path) -> Captures:
    poses: dict[Path, dict[str, FloatArray]] = defaultdict(dict)
    label_paths = glob_to_depth(path, "test_seq_*.txt", 2)
    label_paths += filter(_has_depth_directory, glob_to_depth(path, "labels.txt", 1))
    for file in label_paths:
        root = file.parent / "Depth" if (file.parent / "Depth").is_dir() else file.parent
        for image, uvd in zip(*read_label_lines(file, ICVL16), strict=True):
            poses[(root / image).parent][Path(image).name] = uvd
    # The training list also names rotated copies, which not every download has.
    streams = {
        directory: find_matching_stream(directory, "*[0-9].png", _decode_depth)
        for directory in poses
        if directory.is_relative_to(path)
    }
    return {
        get_recording_name(directory, path): partial(_open_capture, stream, poses[directory])
        for directory, stream in streams.items()
        if stream
    }


def _has_depth_directory(label_path: Path) -> bool:
    return any(label_path.parent.glob("Depth/*/image_*.png"))


def _decode_depth(path: Path) -> ImageArray:
    image = read_image(path)
    return np.where(image < np.int32(_MIN_BACKGROUND_DEPTH), image, 0)


def _open_capture(stream: Stream, poses: dict[str, FloatArray]) -> Capture:
    uvd = match_labels_to_files(stream, poses, ICVL16)
    labels = _CAMERA_PARAMETERS.make_camera("depth", _IMAGE_SIZE, "ICVL").unproject(uvd[..., :2], uvd[..., 2])
    return Capture(
        [replace(stream, name="depth", calibration=_CAMERA_PARAMETERS)], skeleton=ICVL16, labels=labels
    )
