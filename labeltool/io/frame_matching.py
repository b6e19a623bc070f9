"""Matching of frame numbers, source file numbers and timestamps to a recording's frames."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labeltool.store import Recording
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import EXPORTED_IMAGE_NAME
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import FileNumberIndex, parse_last_number
from labeltool_datasets.synchronization import compute_frame_period, find_matches

_SINGLE_FRAME_TOLERANCE_SECONDS = 0.02


def get_image_indices(recording: Recording) -> NDArray[np.int64]:
    """Return the (frames, views) storage index of each image, or -1 for a gap."""
    views = range(len(recording.cameras))
    indices = [recording.get_storage_indices(0, recording.frame_count, view) for view in views]
    return np.where(recording.is_present, np.transpose(indices), -1)


def compute_time_tolerance(timestamps: NDArray[np.float64]) -> float:
    """Return the distance in seconds within which a time belongs to one of the sorted `timestamps`."""
    return compute_frame_period(timestamps) / 2 if len(timestamps) > 1 else _SINGLE_FRAME_TOLERANCE_SECONDS


def _require_ascending[T: np.number](values: NDArray[T] | None) -> NDArray[T] | None:
    """Return `values` if they ascend strictly, so that each identifies a frame, or else None."""
    return values if values is not None and (np.diff(values) > 0).all() else None


@dataclass
class FrameMatcher:
    """`frames` selects the frame indices to import; None selects all."""

    recording: Recording
    frames: range | None = None
    _frames_by_storage_index: dict[int, dict[int, int]] = field(default_factory=dict)

    def match_frame(
        self, record: KeypointRecord, view: int | None, numbering: str, is_explicit: bool
    ) -> int | None:
        """Return the frame of `record`; None if it is not selected, or -1 if the lag of `view` excludes it.

        `numbering` interprets the number in an image's name: a "frame" index or a "source" file's number.
        It applies to a table's `record.frame` too, and to a video's if the user chose it (`is_explicit`).
        """
        if record.source_frame is not None and self._source_frames is not None:
            return self._match_source_frame(record.source_frame, view)
        if record.timestamp is not None and self._timestamps is not None:
            return self._match_timestamp(record.timestamp, self._timestamps, view)
        if record.frame is not None:
            if EXPORTED_IMAGE_NAME.search(record.image):
                return self._match_index(record.frame, None)
            is_table_row = not record.image and record.coordinate_space != "uvd"
            if numbering == "source" and (is_explicit or (is_table_row and not self._has_identity_numbering)):
                return self._match_source_frame(record.frame, view)
            # A frame number in a single camera's video is that camera's storage index.
            return self._match_index(record.frame, view if record.image else None)
        if not record.image:
            column = "source_frame" if record.timestamp is None else "timestamp_s"
            raise InputError(
                f"{self.recording.name!r} has no {column} values that identify its frames. Add a frame "
                "column with frame indices."
            )
        file_name = record.image.rpartition("/")[2]
        number = parse_last_number(file_name)
        if self._file_index and self._file_index.matches_pattern(file_name) and not is_explicit:
            if (index := self._file_index.get_frame_index(file_name)) is not None:
                return self._match_index(index, view)
            if (
                number is not None
                and self._source_frames is not None
                and self._is_excluded(self._source_frames, number)
            ):
                return None
        elif number is not None:
            if numbering == "frame" or (self._has_identity_numbering and not is_explicit):
                return self._match_index(number, None)
            return self._match_source_frame(number, view)
        raise InputError(
            f"the image {file_name!r} matches no frame of {self.recording.name!r}. Select frames with "
            "--frames, or name images by frame index, such as img0042.png, and pass --numbering frame."
        )

    @cached_property
    def _source_frames(self) -> NDArray[np.int64] | None:
        return _require_ascending(self.recording.source_numbers)

    @cached_property
    def _timestamps(self) -> NDArray[np.float64] | None:
        return _require_ascending(self.recording.timestamps)

    @cached_property
    def _file_index(self) -> FileNumberIndex | None:
        return FileNumberIndex(self.recording.file_numbering) if self.recording.file_numbering else None

    @cached_property
    def _has_identity_numbering(self) -> bool:
        return all(number == index for number, index in self._storage_index_by_source_frame.items())

    @cached_property
    def _storage_index_by_source_frame(self) -> dict[int, int]:
        numbers = [] if self._source_frames is None else self._source_frames.tolist()
        return {number: index for index, number in enumerate(numbers)}

    @cached_property
    def _time_tolerance(self) -> float:
        return compute_time_tolerance(self.recording.clock)

    def _match_source_frame(self, number: int, view: int | None) -> int | None:
        numbers = self._source_frames
        if numbers is None:
            raise InputError(f"{self.recording.name!r} has no numbered source files. Pass --numbering frame.")
        if (index := self._storage_index_by_source_frame.get(number)) is not None:
            return self._match_index(index, view)
        if self._is_excluded(numbers, number):
            return None
        raise InputError(
            f"{self.recording.name!r} has no source file with the number {number}. Its files are numbered "
            f"from {numbers[0]} to {numbers[-1]}. Remove the label, or select frames with --frames."
        )

    def _match_timestamp(
        self, timestamp: float, timestamps: NDArray[np.float64], view: int | None
    ) -> int | None:
        index = find_matches(timestamps, np.array([timestamp]), self._time_tolerance).item()
        if index >= 0:
            return self._match_index(index, view)
        if self._is_excluded(timestamps, timestamp):
            return None
        raise InputError(
            f"{self.recording.name!r} has no frame at timestamp_s {timestamp:.6f}. Its frames are from "
            f"{timestamps[0]:.6f} to {timestamps[-1]:.6f} s. Correct or remove timestamp_s, or select frames "
            "with --frames."
        )

    def _is_excluded(self, values: NDArray[np.int64] | NDArray[np.float64], missing_value: float) -> bool:
        """Return whether `missing_value`, which is not in the sorted `values`, lies outside `frames`."""
        index = int(np.searchsorted(values, missing_value))
        return self.frames is not None and not (index - 1 in self.frames and index in self.frames)

    def _match_index(self, index: int, view: int | None) -> int | None:
        """Return the frame for `index`, which is a storage index of `view`, or a frame if `view` is None."""
        frame, frame_count = index, self.recording.frame_count
        if view is not None and self.recording.rig.lags[view] and 0 <= index < frame_count:
            if view not in self._frames_by_storage_index:
                storage_indices = self.recording.get_storage_indices(0, frame_count, view).tolist()
                self._frames_by_storage_index[view] = {
                    index: frame for frame, index in enumerate(storage_indices)
                }
            frame = self._frames_by_storage_index[view].get(index, -1)
        if self.frames is not None and frame not in self.frames:
            return None
        if not 0 <= index < frame_count:
            raise InputError(
                f"{self.recording.name!r} has no frame {index}. Its frames are 0 to {frame_count - 1}. "
                "Select some with --frames, or pass --numbering source for the source files' numbers."
            )
        return frame
