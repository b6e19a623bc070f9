"""Readers and writers of label files.

Each format is a module with a reader, a writer or both. `read(path, matcher)` takes a JointMatcher and
returns KeypointRecords, or None for another format. `write(path, sequences)` takes PoseSequences, and
requires a default `SUFFIX`.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from labeltool_datasets.annotations import (
    anipose,
    click_table,
    coco,
    cvat,
    deeplabcut,
    npz,
    pose_table,
    sleap,
    uvd,
)
from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import PoseSequence
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.limits import MAX_COORDINATE_MM
from labeltool_datasets.skeleton import Skeleton

# The first match is used: tables precede plain text, and the pose table is the default for .csv.
FORMATS = {
    "table": pose_table,
    "clicks": click_table,
    "anipose": anipose,
    "movement": anipose,
    "deeplabcut": deeplabcut,
    "coco": coco,
    "cvat": cvat,
    "sleap": sleap,
    "uvd": uvd,
    "npz": npz,
}
WRITERS = {name: module for name, module in FORMATS.items() if hasattr(module, "write")}
_ALIASES = {"csv": "table", "dlc": "deeplabcut", "slp": "sleap"}


def read_keypoint_records(
    path: Path, skeleton: Skeleton, joint_order: str | Path | Skeleton | None = None
) -> Iterator[KeypointRecord]:
    """Yield the records in the label file `path`, with joint names as in `skeleton`.

    `joint_order` identifies numbered or differently named joints; see `JointMatcher.load`.
    """
    matcher = JointMatcher.load(skeleton, joint_order)
    with translate_read_errors(path, "labels"):
        path.stat()
        for module in FORMATS.values():
            if hasattr(module, "read") and (records := module.read(path, matcher)) is not None:
                yield from map(_validate_record, records)
                return
    raise InputError(
        f"{path} holds no labels in a known format. A pose table (.csv) needs the columns frame, <joint>_x, "
        "<joint>_y and <joint>_z, and a click table frame, camera, joint, u and v. Files from Anipose, "
        "DeepLabCut (.csv), CVAT (.xml), COCO (.json), SLEAP (.slp) and u,v,d text (.txt) are read too."
    )


def _validate_record(record: KeypointRecord) -> KeypointRecord:
    """Return `record`; raise InputError if a coordinate is not finite or exceeds MAX_COORDINATE_MM."""
    if not all(abs(value) <= MAX_COORDINATE_MM for value in record.values):
        coordinates = ", ".join(f"{value:g}" for value in record.values)
        raise InputError(
            f"{record.location}: {record.joint} is at ({coordinates}). Give "
            f"finite numbers within ±{MAX_COORDINATE_MM:,.0f}, or omit the keypoint."
        )
    return record


def find_writer(path: Path, format: str | None) -> Callable[[Path, Iterable[PoseSequence]], None]:
    """Return the `write` function of `format`, or of the suffix of `path` if `format` is None."""
    if format is None:
        module = next((module for module in WRITERS.values() if path.suffix.lower() == module.SUFFIX), None)
    else:
        module = WRITERS.get(_ALIASES.get(format.lower(), format.lower()))
    if module is None:
        cause = f"There is no format {format!r}" if format else f"The extension of {path} names no format"
        raise InputError(f"{cause}. Pass --format with one of: {', '.join(WRITERS)}.")
    write: Callable[[Path, Iterable[PoseSequence]], None] = module.write
    return write
