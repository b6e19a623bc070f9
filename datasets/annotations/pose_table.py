"""The pose table: a row per frame and track, with `<joint>_x`, `_y` and `_z` in world millimeters."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labeltool_datasets.annotations.csv_table import (
    CsvRow,
    CsvTable,
    format_csv_line,
    format_number_cells,
    read_table,
)
from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import MIN_UNCHANGED_JOINTS, KeypointRecord, parse_source
from labeltool_datasets.annotations.pose_sequence import SOURCE_NAMES, PoseSequence, group_by_recording
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_COORDINATE_MM, MAX_JOINTS
from labeltool_datasets.skeleton import Skeleton

SUFFIX = ".csv"

_COORDINATE_COLUMN = re.compile(r"(.+)[_.]([xyz])(_?\(mm\)|_mm)?")

FRAME_COLUMNS = ("frame", "source_frame", "timestamp_s")
TRACK_COLUMN = "track"

_CHECKSUM_COLUMN = "joint_checksums"
# The prefix keeps spreadsheets from reading the hexadecimal digits as a number.
_CHECKSUM_PREFIX = "c"
_CHECKSUM_WEIGHTS, _CHECKSUM_MODULUS = (7919, 31337, 52361), 65521


class RowKey(NamedTuple):
    """The fields of a KeypointRecord that identify a row's frame."""

    recording: str | None
    frame: int | None
    source_frame: int | None
    timestamp: float | None


def find_table(path: Path, frame_columns: Sequence[str] = FRAME_COLUMNS) -> CsvTable | None:
    """Return the table in `path` if it has one of `frame_columns` and a coordinate column, or else None."""
    return read_table(
        path,
        lambda cells: (
            not set(frame_columns).isdisjoint(cells) and any(map(_COORDINATE_COLUMN.fullmatch, cells))
        ),
    )


def find_joint_columns(table: CsvTable) -> dict[str, list[int]]:
    """Return the indices of the x, y and z columns of `table`, by normalized joint name."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for column, name in enumerate(table.columns):
        if match := _COORDINATE_COLUMN.fullmatch(name):
            axes.setdefault(match[1], []).append((match[2], column))
    if len(axes) > MAX_JOINTS:
        raise InputError(f"{table.path} has {len(axes):,} keypoints. Keep at most {MAX_JOINTS}.")
    for joint, columns in axes.items():
        if sorted(axis for axis, _ in columns) != ["x", "y", "z"]:
            raise InputError(
                f"{table.path} has the columns {', '.join(table.header[column] for _, column in columns)}. "
                f"Give the keypoint exactly one each of {joint}_x, {joint}_y and {joint}_z."
            )
    return {joint: [column for _, column in sorted(columns)] for joint, columns in axes.items()}


def iterate_frame_rows(table: CsvTable, frame_name: str = "frame") -> Iterator[tuple[RowKey, CsvRow]]:
    """Yield each row of `table` with its key. `frame_name` is the column of the frame index."""
    recording_column = table.find_column("recording")
    columns = [table.find_column(name) for name in (frame_name, *FRAME_COLUMNS[1:])]
    for row in table.rows:
        frame, source_frame, timestamp = (
            None if column is None or math.isnan(table.get_float(row, column)) else column
            for column in columns
        )
        if frame is None and source_frame is None and timestamp is None:
            raise InputError(f"{row.location} has no {frame_name}. Write an integer, or remove the row.")
        key = RowKey(
            table.get_text(row, recording_column),
            None if frame is None else table.get_integer(row, frame),
            None if source_frame is None else table.get_integer(row, source_frame),
            None if timestamp is None else table.get_float(row, timestamp),
        )
        yield key, row


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(table, matcher) if (table := find_table(path)) else None


def _read_records(table: CsvTable, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    columns_by_name = find_joint_columns(table)
    joints = matcher.match_joints(dict.fromkeys(columns_by_name, table.path))
    joint_columns = [
        (joints[name], columns, table.find_column(f"{name}_source"), table.find_column(f"{name}_occluded"))
        for name, columns in columns_by_name.items()
    ]
    row_source_column, checksum_column = map(table.find_column, ("source", _CHECKSUM_COLUMN))
    track_column = table.find_column(TRACK_COLUMN)
    for index, (key, row) in enumerate(iterate_frame_rows(table)):
        records = [
            KeypointRecord(
                row.location,
                joint,
                "xyz",
                point,
                occluded=table.get_boolean(row, occluded_column),
                source=parse_source(
                    table.get_text(row, row_source_column if source_column is None else source_column)
                ),
                individual=table.get_text(row, track_column),
                instance=index,
                is_source_final=source_column is not None or row_source_column is not None,
                **key._asdict(),
            )
            for joint, columns, source_column, occluded_column in joint_columns
            if (point := table.get_point(row, columns))
        ]
        checksums = table.get_text(row, checksum_column)
        yield from _mark_moved_joints(records, checksums) if checksums and records else records


def _mark_moved_joints(records: list[KeypointRecord], checksum_cell: str) -> list[KeypointRecord]:
    """Return one row's `records`, with the source "human" where a position differs from the exported one.

    If too few are unchanged, the row was rounded or transformed as a whole, and keeps its sources.
    """
    exported = set(re.findall("....", checksum_cell.lower().removeprefix(_CHECKSUM_PREFIX)))
    current = re.findall("....", _format_checksums(np.array([record.values for record in records])))
    if sum(checksum in exported for checksum in current) < MIN_UNCHANGED_JOINTS:
        return records
    return [
        record if checksum in exported else record._replace(source="human")
        for record, checksum in zip(records, current, strict=True)
    ]


def _format_checksums(points: FloatArray) -> str:
    """Return four hexadecimal digits for each of `points` (N, 3) in mm, rounded to 3 decimals."""
    micrometers = np.rint(np.nan_to_num(points).clip(-MAX_COORDINATE_MM, MAX_COORDINATE_MM) * 1000)
    return bytes((micrometers @ _CHECKSUM_WEIGHTS % _CHECKSUM_MODULUS).astype(">u2")).hex()


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, tracks in enumerate(group_by_recording(sequences)):
            if index == 0:
                file.write(format_csv_line(_build_header(tracks[0].skeleton)) + "\n")
            file.writelines(line for _, line in heapq.merge(*map(_format_rows, tracks), key=itemgetter(0)))


def _build_header(skeleton: Skeleton) -> list[str]:
    return [
        "frame",
        *(f"{joint}_{axis}" for joint in skeleton.joints for axis in "xyz"),
        *("recording", "source", "annotator", "expected_error_mm"),
        *(f"{joint}_{suffix}" for suffix in ("source", "occluded") for joint in skeleton.joints),
        *FRAME_COLUMNS[1:],
        TRACK_COLUMN,
        _CHECKSUM_COLUMN,
    ]


def _format_rows(sequence: PoseSequence) -> Iterator[tuple[int, str]]:
    """Yield each exported frame of `sequence` with its line."""
    recording, source_names = format_csv_line([sequence.recording]), SOURCE_NAMES.tolist()
    for frame in sequence.frame_indices.tolist():
        sources = sequence.sources[frame].tolist()
        joints, provenance = sequence.joints[frame].round(3), sequence.get_provenance(frame)
        cells = (
            str(frame),
            format_number_cells(joints.ravel().tolist()),
            recording,
            source_names[max(sources)],
            format_csv_line([sequence.annotators[frame]]) if frame in sequence.annotators else "",
            format_number_cells([sequence.frame_error[frame]]),
            *[source_names[source] for source in sources],
            *["1" if occluded else "" for occluded in sequence.occluded[frame].tolist()],
            *[str(round(provenance[key], 6)) if key in provenance else "" for key in FRAME_COLUMNS[1:]],
            sequence.track,
            _CHECKSUM_PREFIX + _format_checksums(joints) if max(sources) else "",
        )
        yield frame, ",".join(cells) + "\n"
