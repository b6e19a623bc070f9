"""Helpers shared by the data set layouts."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from labeltool_datasets.annotations.uvd import JointLines, read_lines
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import list_visible_paths
from labeltool_datasets.skeleton import Skeleton
from labeltool_datasets.stream import Stream


def glob_to_depth(directory: Path, pattern: str, max_depth: int) -> list[Path]:
    """Return the matches of `pattern` in `directory` and up to `max_depth` levels below it."""
    return [
        path
        for level in range(max_depth + 1)
        for path in list_visible_paths(directory, "*/" * level + pattern)
    ]


def get_recording_name(directory: Path, root: Path) -> str:
    """Return the path of `directory` relative to `root`, or the name of `root` if they are equal."""
    return root.name if directory == root else directory.relative_to(root).as_posix()


def read_label_lines(path: Path, skeleton: Skeleton) -> JointLines:
    """Read the text file `path`, which must have three numbers for each joint of `skeleton` on each line."""
    lines = read_lines(path)
    if lines.values.shape[1] != len(skeleton.joints):
        raise InputError(
            f"{path} has {lines.values.shape[1]} keypoints on each line, and this data set has "
            f"{len(skeleton.joints)}. Restore the data set's original file."
        )
    return lines


def match_labels_to_files(stream: Stream, poses: Mapping[str, FloatArray], skeleton: Skeleton) -> FloatArray:
    """Return (items, joints, 3) for the files of `stream` from `poses` by file name; NaN if missing."""
    missing_pose = np.full((len(skeleton.joints), 3), np.nan)
    return np.array([poses.get(file, missing_pose) for file in stream.files or ()])
