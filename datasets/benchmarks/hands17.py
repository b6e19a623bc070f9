"""The HANDS 2017 challenge's training set, from BigHand2.2M: one image directory and one annotation file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from labeltool_datasets.benchmarks.common import (
    get_recording_name,
    glob_to_depth,
    match_labels_to_files,
    read_label_lines,
)
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.errors import InputError
from labeltool_datasets.readers.images import find_matching_stream
from labeltool_datasets.skeleton import HANDS17
from labeltool_datasets.stream import Capture, Captures

_CAMERA_PARAMETERS = CameraParameters({(640, 480): (475.065948, 475.065857, 315.944855, 245.287079)})


def find_captures(path: Path) -> Captures:
    return {
        get_recording_name(file.parent, path): partial(_open_capture, file)
        for file in glob_to_depth(path, "Training_Annotation.txt", 1)
    }


def _open_capture(annotation_path: Path) -> Capture:
    stream = find_matching_stream(annotation_path.parent / "images", "*[0-9].png")
    if stream is None:
        raise InputError(
            f"{annotation_path} has no images directory next to it. Unpack HANDS17's images there."
        )
    poses = dict(zip(*read_label_lines(annotation_path, HANDS17), strict=True))
    stream = replace(stream, name="depth", calibration=_CAMERA_PARAMETERS)
    return Capture([stream], skeleton=HANDS17, labels=match_labels_to_files(stream, poses, HANDS17))
