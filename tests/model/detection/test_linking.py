"""Linking a track across detections of another object, with a simulated detector."""

import numpy as np
import pytest

from labeltool_model.detection.linking import Linker
from labeltool_model.detection.tracking import Anchor, Detections
from labeltool_model.point_cloud import MAX_POINTS, PointClouds

FRAME_COUNT = 40
HAND = np.c_[np.arange(FRAME_COUNT) * 5.0, np.zeros(FRAME_COUNT), np.full(FRAME_COUNT, 400.0)]
DESK = np.array([0, 300, 800.0])


class SimulatedDetector:
    """Finds the hand near a start, with the given score for each frame. A frame is its index."""

    def __init__(self, centers, scores):
        self.centers, self.scores = centers, np.broadcast_to(scores, FRAME_COUNT)

    def refine(self, frames, starts):
        is_near = np.linalg.norm(starts - self.centers[frames], axis=1) < 80
        return Detections(
            self.centers[frames], np.where(is_near, self.scores[frames], -np.inf), np.array([True])
        )

    def crop(self, frames, centers):
        return PointClouds.empty(1, 1)._replace(counts=np.array([MAX_POINTS]))


def make_track(desk_frames, desk_score):
    track = Detections(HAND.copy(), np.full(FRAME_COUNT, 4.0), np.ones(FRAME_COUNT, bool))
    track.centers[desk_frames], track.scores[desk_frames] = DESK, desk_score
    return track


@pytest.mark.parametrize("desk_frames", [[20], [10, 11, 12, 13, 14, 15], [0], [38, 39]])
def test_link_segments_brief_detection_elsewhere_is_replaced(desk_frames):
    track, detector = make_track(desk_frames, 10), SimulatedDetector(HAND, 4.0)
    Linker(track, lambda _: detector, int).link_segments()
    np.testing.assert_array_equal(track.centers, HAND)


@pytest.mark.parametrize(
    ("desk_score", "is_anchored", "expected"), [(0, False, HAND[20]), (10, False, DESK), (10, True, HAND[20])]
)
def test_linker_gap_without_a_hand_replaces_a_confident_detection_only_from_an_anchor(
    desk_score, is_anchored, expected
):
    track = make_track([20], desk_score)
    detector = SimulatedDetector(HAND, np.where(np.arange(FRAME_COUNT) == 20, -np.inf, 4.0))
    linker = Linker(track, lambda _: detector, int)
    linker.link_anchors([Anchor(5, tuple(HAND[5]), True)] * is_anchored)
    linker.link_segments()
    np.testing.assert_allclose(track.centers[20], expected)


def test_link_segments_unordered_recording_is_unchanged():
    centers = np.random.default_rng(0).uniform(-600, 600, (FRAME_COUNT, 3))
    track = Detections(centers.copy(), np.full(FRAME_COUNT, 8.0), np.ones(FRAME_COUNT, bool))
    detector = SimulatedDetector(centers, 8.0)
    Linker(track, lambda _: detector, int).link_segments()
    np.testing.assert_array_equal(track.centers, centers)


def test_anchor_in_unordered_recording_keeps_the_adjacent_frames():
    centers = np.zeros((FRAME_COUNT, 3)) + 300.0 * (np.arange(FRAME_COUNT) % 2)[:, None]
    track = Detections(centers.copy(), np.full(FRAME_COUNT, 8.0), np.ones(FRAME_COUNT, bool))
    detector = SimulatedDetector(centers, 8.0)
    Linker(track, lambda _: detector, int).link_anchors([Anchor(10, tuple(centers[10]), False)])
    np.testing.assert_array_equal(track.centers, centers)


def test_follow_anchors_after_a_detector_change_repairs_the_remaining_frames():
    track = make_track(slice(None), 6)
    detectors = [SimulatedDetector(HAND, np.where(np.arange(FRAME_COUNT) < 20, 4.0, -np.inf))]
    linker = Linker(track, lambda _: detectors[0], int)
    linker.link_anchors([Anchor(5, tuple(HAND[5]), True)])
    assert np.flatnonzero(linker.is_changed).tolist() == list(range(20))
    detectors[0] = SimulatedDetector(HAND, 4.0)
    linker.follow_anchors()
    np.testing.assert_array_equal(track.centers, HAND)
