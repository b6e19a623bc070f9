"""Synchronization of several cameras' images into frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.stream import Stream

Indices = NDArray[np.int64]

PAIRING_METHODS = ("time", "start", "number", "order")


@dataclass(frozen=True)
class Pairing:
    """The assignment of images to frames by `method`.

    `items` (views, frames) is each view's image index in each frame, or -1. `times` (frames,) is in seconds.
    """

    items: Indices
    method: str
    times: FloatArray | None = None


def pair_streams(
    streams: Sequence[Stream], method: str | None = None, offsets: Sequence[float] = ()
) -> Pairing:
    """Pair the images of `streams` by `method`, after adding `offsets` to their timestamps.

    The default method is "time" if every stream has timestamps or `offsets` is given, and "number" otherwise.
    """
    has_timestamps = all(stream.times is not None for stream in streams)
    method = method or ("time" if has_timestamps or offsets else "number")
    if method not in PAIRING_METHODS:
        raise InputError(f"--pair-by must be one of {', '.join(PAIRING_METHODS)}, not {method!r}.")
    if method in ("time", "start"):
        # Without timestamps, use the numbers in the file names as times of unknown unit.
        timestamps_by_view = [
            np.asarray(stream.times if has_timestamps else stream.item_numbers, float) for stream in streams
        ]
        timestamps_by_view = [
            timestamps - timestamps.min() if method == "start" else timestamps
            for timestamps in timestamps_by_view
        ]
        shifts = offsets or [0.0] * len(timestamps_by_view)
        items, times = _pair_by_time(
            [timestamps + shift for timestamps, shift in zip(timestamps_by_view, shifts, strict=True)]
        )
        if has_timestamps and method == "start":
            times = times + np.min(np.asarray(streams[0].times))
        pairing = Pairing(items, method, times if has_timestamps else None)
    else:
        keys = [
            np.asarray(stream.item_numbers if method == "number" else range(len(stream.item_numbers)))
            for stream in streams
        ]
        numbers = np.unique(np.concatenate(keys))
        items = np.stack([_find_indices(key, numbers) for key in keys])
        pairing = Pairing(items, method, _merge_timestamps(streams, items))
    _check_overlap(streams, pairing.items >= 0, method)
    return pairing


def pair_color_images(depth_stream: Stream, color_stream: Stream) -> Indices:
    """Return the index in `color_stream` for each image of `depth_stream`, or -1 if there is no match."""
    if depth_stream.times is None or color_stream.times is None:
        return _find_indices(np.asarray(color_stream.item_numbers), np.asarray(depth_stream.item_numbers))
    order = np.argsort(color_stream.times)
    nearest = order[find_nearest(color_stream.times[order], depth_stream.times)]
    period = min(compute_frame_period(np.unique(depth_stream.times)), 1.0)
    return np.where(np.abs(color_stream.times[nearest] - depth_stream.times) < 0.75 * period, nearest, -1)


def _merge_timestamps(streams: Sequence[Stream], items: Indices) -> FloatArray | None:
    """Return each frame's time (frames,) on the first clock in `streams`, or None if a frame has none."""
    merged = np.full(items.shape[1], np.nan)
    for stream, view_items in zip(streams, items, strict=True):
        if stream.times is not None:
            times = np.where(view_items >= 0, stream.times[view_items], np.nan)
            offsets = (merged - times)[np.isfinite(merged - times)]
            merged = np.where(np.isnan(merged), times + (np.median(offsets) if len(offsets) else 0), merged)
    return merged if np.isfinite(merged).all() else None


def _find_indices(keys: Indices, queries: Indices) -> Indices:
    """Return the index in `keys` of each of `queries`, or -1 if it is absent."""
    order = np.argsort(keys, kind="stable")
    indices = order[np.searchsorted(keys[order], queries).clip(max=len(keys) - 1)]
    return np.where(keys[indices] == queries, indices, -1)


def _pair_by_time(timestamps_by_view: Sequence[FloatArray]) -> tuple[Indices, FloatArray]:
    """Return `Pairing.items` and `Pairing.times` for `timestamps_by_view`."""
    unique_times = [np.unique(timestamps, return_index=True) for timestamps in timestamps_by_view]
    periods = [compute_frame_period(times) for times, _ in unique_times]
    period = min(periods) if np.isfinite(min(periods)) else 1 / 30
    # Start with the view that has the highest frame rate, so that each of its images is a separate frame.
    view_order = sorted(range(len(timestamps_by_view)), key=lambda view: periods[view] > 1.05 * period)
    frame_times = unique_times[view_order[0]][0]
    items = np.full((len(timestamps_by_view), len(frame_times)), -1)
    items[view_order[0]] = unique_times[view_order[0]][1]
    for view in view_order[1:]:
        times, view_items = unique_times[view]
        times = times - _estimate_phase_offset(frame_times, times, period)
        nearest = find_nearest(frame_times, times)
        distance = np.abs(frame_times[nearest] - times)

        # Each frame takes its nearest image. The remaining images become new frames.
        distance_order = np.argsort(distance, kind="stable")
        matched = distance_order[np.unique(nearest[distance_order], return_index=True)[1]]
        matched = matched[distance[matched] <= 0.55 * period]
        items[view, nearest[matched]] = view_items[matched]
        unmatched = np.setdiff1d(np.arange(len(times)), matched)
        new_frame_items = np.full((len(timestamps_by_view), len(unmatched)), -1)
        new_frame_items[view] = view_items[unmatched]
        frame_times = np.concatenate([frame_times, times[unmatched]])
        time_order = np.argsort(frame_times, kind="stable")
        frame_times, items = frame_times[time_order], np.hstack([items, new_frame_items])[:, time_order]
    return items, frame_times


def compute_frame_period(times: FloatArray) -> float:
    """Return the median interval of the sorted `times`, or infinity if there are fewer than two."""
    return float(np.median(np.diff(times))) if len(times) > 1 else np.inf


def find_nearest(sorted_values: FloatArray, queries: FloatArray) -> Indices:
    """Return the index in `sorted_values` of the value nearest to each of `queries`."""
    upper = np.minimum(np.searchsorted(sorted_values, queries), len(sorted_values) - 1)
    lower = np.maximum(upper - 1, 0)
    midpoints = sorted_values[lower] + (sorted_values[upper] - sorted_values[lower]) / 2
    return np.where(queries <= midpoints, lower, upper)


def find_matches(sorted_values: np.ndarray, queries: np.ndarray, tolerance: float) -> Indices:
    """Return `find_nearest`, with -1 for each of `queries` that has no value within `tolerance`."""
    if not len(sorted_values):
        return np.full(len(queries), -1)
    nearest = find_nearest(sorted_values, queries)
    return np.where(np.abs(sorted_values[nearest] - queries) <= tolerance, nearest, -1)


def _estimate_phase_offset(frame_times: FloatArray, times: FloatArray, period: float) -> float:
    """Return the constant offset of `times` from `frame_times`, which is under half of `period`.

    A free-running camera has such an offset. If it is near half a period and is not removed, jitter assigns
    the images alternately to the earlier and the later frame.
    """
    phases = (times - frame_times[find_nearest(frame_times, times)]) / period
    phases = phases[np.abs(phases) < 1]
    circular_mean = np.exp(2j * np.pi * phases).sum() / max(len(phases), 1)
    return float(np.angle(circular_mean)) / (2 * np.pi) * period if abs(circular_mean) > 0.5 else 0.0


def _check_overlap(streams: Sequence[Stream], present: NDArray[np.bool_], method: str) -> None:
    """Raise InputError if a view shares almost no frames with the others. `present` is (views, frames)."""
    if len(streams) == 1:
        return
    shared_counts = (present & (present.sum(axis=0) > 1)).sum(axis=1)
    image_counts = present.sum(axis=1)
    for stream, shared_count, image_count in zip(streams, shared_counts, image_counts, strict=True):
        if shared_count <= 0.05 * min(image_count, image_counts.min()):
            raise InputError(
                f"{stream.path} has almost no {'timestamps' if method == 'time' else 'frame numbers'} in "
                "common with the other views. If the cameras started together, pass --pair-by start "
                "(clocks) or --pair-by order (numbers). If the names hold times, pass --pair-by time. If "
                "the clocks differ by known amounts, pass --time-offsets."
            )
