from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labeltool_datasets.errors import InputError
from labeltool_datasets.stream import Stream
from labeltool_datasets.synchronization import pair_streams


def make_timed_stream(times):
    return Stream("view", Path("view"), range(len(times)), None, np.array(times, float))


def make_numbered_stream(numbers):
    return Stream("view", Path("view"), numbers, None)


def test_pair_by_number_uses_union_of_file_numbers():
    assert pair_streams(
        [make_numbered_stream([1, 2, 4]), make_numbered_stream([2, 3, 4])]
    ).items.tolist() == [
        [0, 1, -1, 2],
        [-1, 0, 1, 2],
    ]


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_pair_by_time_with_drops_jitter_and_phase_preserves_alignment(seed, view_count):
    rng = np.random.default_rng(seed)
    frames_by_view = [np.flatnonzero(rng.random(120) > 0.15)[rng.integers(20) :] for _ in range(view_count)]
    phases = rng.uniform(-0.2, 0.2, view_count)
    streams = [
        make_timed_stream(1.7e9 + (frames + phase + rng.normal(0, 0.03, len(frames))) / 30)
        for frames, phase in zip(frames_by_view, phases, strict=True)
    ]
    all_frames = np.unique(np.concatenate(frames_by_view))
    for view_frames, items in zip(frames_by_view, pair_streams(streams).items, strict=True):
        assert np.array_equal(all_frames[items >= 0], view_frames[items[items >= 0]])
        assert (items >= 0).sum() == len(view_frames)


def test_pair_by_time_with_half_period_offset_is_consistent():
    rng, frames = np.random.default_rng(0), np.arange(200)
    items = pair_streams(
        [make_timed_stream(frames / 30), make_timed_stream((frames + 0.49 + rng.normal(0, 0.04, 200)) / 30)]
    ).items
    assert items.shape[1] <= 201
    assert len(set((items[0] - items[1])[(items >= 0).all(axis=0)])) == 1


def test_pair_by_time_with_slower_view_leaves_gaps():
    pairing = pair_streams(
        [make_timed_stream(np.arange(3) / 15 + 0.001), make_timed_stream(np.arange(6) / 30)]
    )
    assert pairing.items.tolist() == [[0, -1, 1, -1, 2, -1], [0, 1, 2, 3, 4, 5]]
    assert np.allclose(pairing.times, np.arange(6) / 30)


def test_pair_by_time_with_duplicate_or_unordered_timestamp_preserves_alignment():
    items = pair_streams(
        [make_timed_stream([0, 0.1, 0.1, 0.3, 0.2]), make_timed_stream([0, 0.1, 0.2, 0.3])]
    ).items
    assert items.tolist() == [[0, 1, 4, 3], [0, 1, 2, 3]]


def test_pair_streams_with_unrelated_clocks_requires_method_or_offsets():
    streams = [make_timed_stream(np.arange(5) / 30), make_timed_stream(900 + np.arange(5) / 30)]
    with pytest.raises(InputError, match="--pair-by start"):
        pair_streams(streams)
    assert pair_streams(streams, "start").items.tolist() == [list(range(5))] * 2
    assert pair_streams(streams, None, [0, -900 + 1 / 30]).items.tolist() == [
        [0, 1, 2, 3, 4, -1],
        [-1, 0, 1, 2, 3, 4],
    ]


def test_pair_streams_with_unrelated_numbers_pairs_by_time_or_order():
    streams = [make_numbered_stream([0, 33, 67, 100]), make_numbered_stream([2, 69, 101])]
    with pytest.raises(InputError, match="--pair-by time"):
        pair_streams(streams)
    assert pair_streams(streams, "time").items[1].tolist() == [0, -1, 1, 2]
    assert pair_streams(streams, "order").items[1].tolist() == [0, 1, 2, -1]
