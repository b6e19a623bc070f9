"""The public benchmarks' text format: per line, an optional image name, then u, v and depth per joint."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import PoseSequence, require_single_sequence
from labeltool_datasets.annotations.truncation import CONTEXT_ROW_COUNT, check_last_number
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.limits import MAX_COORDINATE_MM, MAX_JOINTS

SUFFIX = ".txt"

_IMAGE_NAME = re.compile(r"(.*\.(png|jpe?g|tiff?|bin|npy))\s", re.IGNORECASE)


class JointLines(NamedTuple):
    """`values` is (lines, joints, 3). `images` is each line's image name, or empty."""

    images: list[str]
    values: FloatArray


def read_lines(path: Path) -> JointLines:
    """Return the nonempty lines of `path`. HANDS17 and MSRA store x, y, z in the same layout."""
    images: list[str] = []
    rows: list[FloatArray] = []
    last_rows: deque[list[str]] = deque(maxlen=CONTEXT_ROW_COUNT)
    with (
        translate_read_errors(path, "lines of three numbers per keypoint"),
        path.open(encoding="utf-8-sig", newline="\n") as file,
    ):
        for line_number, text in enumerate(file, 1):
            line = text.strip()
            is_frame_count = line.isdecimal() and not rows  # MSRA's first line
            if not line or line.startswith("#") or is_frame_count:
                continue
            name_match = _IMAGE_NAME.match(line)
            last_rows.append(line[name_match.end() if name_match else 0 :].split())
            try:
                row = np.array(last_rows[-1], float).reshape(-1, 3)
            except ValueError:
                row = np.empty((0, 3))
            if not len(row) or (rows and row.shape != rows[0].shape):
                raise InputError(
                    f"{path}, line {line_number} is not three numbers per keypoint, like the other lines. "
                    "Separate numbers with spaces and use decimal points; or, in a table, add a header."
                )
            if len(row) > MAX_JOINTS or (np.abs(row) > MAX_COORDINATE_MM).any():
                raise InputError(
                    f"{path}, line {line_number} has over {MAX_JOINTS} keypoints or a number beyond "
                    f"{MAX_COORDINATE_MM:,.0f}. Correct it, or write nan for a keypoint that has no position."
                )
            if not text[-1].isspace():
                check_last_number(last_rows, f"{path}, line {line_number}")
            images.append(name_match[1] if name_match else "")
            rows.append(row)
    if not rows:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    return JointLines(images, np.array(rows))


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(path, matcher) if path.suffix.lower() == SUFFIX else None


def _read_records(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    images, values = read_lines(path)
    names = matcher.order or matcher.skeleton.joints
    if matcher.aliases:
        names = tuple(map(str, range(values.shape[1])))
    if values.shape[1] != len(names):
        raise InputError(
            f"{path} has {values.shape[1]} keypoints on each line, and the skeleton has {len(names)}. "
            "Pass --joint-order, or import the recording into a project made with the matching --skeleton."
        )
    joints = matcher.match_joints(dict.fromkeys(names, path)).values()
    for index, (image, pose) in enumerate(zip(images, values, strict=True)):
        for joint, point in zip(joints, pose.tolist(), strict=True):
            if point[2] > 0:
                yield KeypointRecord(
                    f"{path}, pose {index + 1}",
                    joint,
                    "uvd",
                    tuple(point),
                    None if image else index,
                    image=image,
                )


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    sequence = require_single_sequence(sequences, "u,v,d")
    values = sequence.project_to_view(sequence.views[0])
    np.savetxt(path, values.reshape(len(values), -1), fmt="%.3f")
