"""Matching the frames and views of a stored recording to those of a source that is imported again."""

from dataclasses import dataclass

import numpy as np

from labeltool.store import images
from labeltool.store.recording import Recording
from labeltool_datasets.filenames import expand_file_numbers
from labeltool_datasets.rig import Rig
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_datasets.synchronization import Indices, find_matches

_SAMPLE_COUNT = 5
_TIME_TOLERANCE_SECONDS = 1e-4


@dataclass(frozen=True)
class SourceMatch:
    """The correspondence between `recording`, read without lags, and `source`."""

    recording: Recording
    source: RecordingSource
    frames: Indices
    """(stored frames,) the index of each in `source`, or -1."""
    views: dict[int, int]
    """The index in `source` of each stored view whose images it has in these frames."""

    @property
    def keeps_indices(self) -> bool:
        """Whether all frame indices, view indices and camera names are unchanged."""
        return self.keeps_views and np.array_equal(self.frames, np.arange(self.source.frame_count))

    @property
    def keeps_views(self) -> bool:
        """Whether all view indices and camera names are unchanged."""
        names = [camera.name for camera in self.recording.cameras]
        source_names = [view.camera.name for view in self.source.views]
        return source_names == names and self.views == {view: view for view in range(len(names))}

    def get_depth_ratio(self, view: int) -> float:
        """Return the factor from the depth of the stored `view` to its depth in `source`."""
        return _get_depth_ratio(self.recording, view, self.source.views[self.views[view]])

    def is_unchanged(self, compare_all_frames: bool) -> bool:
        """Return whether `source` has no other depth unit, timestamps or source numbers and no new image.

        Gaps are always read again, and the other frames only with `compare_all_frames`.
        """
        if not self.keeps_indices:
            return False
        for stored, new in (
            (self.recording.source_numbers, expand_file_numbers(self.source.file_numbering)),
            (self.recording.timestamps, self.source.timestamps),
        ):
            if new is not None and (stored is None or not np.array_equal(stored, new, equal_nan=True)):
                return False
        for index, view in enumerate(self.source.views):
            if self.get_depth_ratio(index) != 1 or self._has_new_color(index, compare_all_frames):
                return False
            for frame, is_present in enumerate(self.recording.is_present[:, index].tolist()):
                if not is_present and view.read(frame) is not None:
                    return False
                is_compared = is_present and compare_all_frames
                if is_compared and _compare_images(self.recording, index, frame, view, frame) is False:
                    return False
        return True

    def _has_new_color(self, index: int, compare_all_frames: bool) -> bool:
        """Return whether the view `index` of `source` has new color images."""
        recording, view = self.recording, self.source.views[index]
        if view.read_image is None:
            return False
        if not recording.has_images[index]:
            return True
        frames, size = range(recording.frame_count), recording.block_size
        return any(
            images.has_new_images(
                images.get_archive_path(recording.path, index, start // size),
                frames[start : start + size],
                view.read_image,
                compare_all_frames,
            )
            for start in frames[::size]
        )


def match_source(recording: Recording, source: RecordingSource) -> SourceMatch | None:
    """Return how `source` corresponds to `recording`, or None if they share no view's images."""
    recording = recording.copy_with_rig(Rig.from_cameras(recording.cameras))
    matches = [
        SourceMatch(recording, source, frames, _match_views(recording, source, frames))
        for frames in _list_frame_mappings(recording, source)
    ]
    return max((match for match in matches if match.views), key=lambda match: len(match.views), default=None)


def _list_frame_mappings(recording: Recording, source: RecordingSource) -> list[Indices]:
    """Return the candidates for `SourceMatch.frames`: by source number, by timestamp and by index."""
    mappings: list[Indices] = []
    for stored, new in (
        (recording.source_numbers, expand_file_numbers(source.file_numbering)),
        (recording.timestamps, source.timestamps),
        (np.arange(recording.frame_count), np.arange(source.frame_count)),
    ):
        if stored is not None and new is not None:
            order = np.argsort(new, kind="stable")
            matches = find_matches(new[order], stored, _TIME_TOLERANCE_SECONDS)
            frames = np.where(matches >= 0, order[matches], -1)
            is_ascending = (np.diff(frames[frames >= 0]) > 0).all()
            if is_ascending and not any(np.array_equal(frames, other) for other in mappings):
                mappings.append(frames)
    return mappings


def _match_views(recording: Recording, source: RecordingSource, frames: Indices) -> dict[int, int]:
    views: dict[int, int] = {}
    for index, camera in enumerate(recording.cameras):
        present = np.flatnonzero(recording.is_present[:, index] & (frames >= 0))
        samples = present[:: max(len(present) // _SAMPLE_COUNT, 1)].tolist()
        names = [view.camera.name for view in source.views]
        for candidate in sorted(
            range(len(names)), key=lambda each: (names[each] != camera.name, each != index)
        ):
            if candidate in views.values():
                continue
            view = source.views[candidate]
            results = [
                _compare_images(recording, index, frame, view, int(frames[frame])) for frame in samples
            ]
            # A minority of the images may have been repaired.
            if results.count(True) > results.count(False):
                views[index] = candidate
                break
    return views


def _get_depth_ratio(recording: Recording, index: int, view: ViewSource) -> float:
    stored_unit = recording.source_depth_units[index]
    if stored_unit and view.mm_per_value:
        return view.mm_per_value / stored_unit
    return view.depth_scale / recording.depth_scales[index]


def _compare_images(
    recording: Recording, index: int, frame: int, view: ViewSource, source_frame: int
) -> bool | None:
    """Return whether two images are equal up to their depth units, or None if `view` has a gap."""
    image = view.read(source_frame)
    if image is None:
        return None
    stored = recording.read_raw_depths(frame, frame + 1, index)[0]
    count_ratio = _get_depth_ratio(recording, index, view) * recording.depth_scales[index] / view.depth_scale
    if image.shape != stored.shape or abs(count_ratio - 1) < 1e-9:
        return np.array_equal(image, stored)
    # Floating-point depth is quantized and clipped after it is scaled.
    is_valid = (image > 0) & (stored > 0)
    return bool((np.abs(image[is_valid] - count_ratio * stored[is_valid]) <= (1 + count_ratio) / 1.9).all())
