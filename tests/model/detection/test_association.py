"""Counting hands and assigning tracklets to them, on simulated observations."""

import numpy as np
import pytest

from labeltool_model.array_utils import concatenate
from labeltool_model.detection.association import HandRequest, assign_hands
from labeltool_model.detection.observations import Observations
from labeltool_model.detection.tracking import Anchor

FRAME_COUNT = 120
FRAMES = np.arange(FRAME_COUNT)
RIGHT, LEFT = HandRequest(1, []), HandRequest(-1, [])


def observe(frames, x, vote, hand_log_odds=5.0, y=0.0, is_primary=True):
    """Return one object at `x` and `y` in `frames`, verified in every fourth of them."""
    count = len(frames)
    is_verified = np.where(np.arange(count) % 4 == 0, 1, np.nan)
    centers = np.c_[np.broadcast_to(x, count), np.full(count, y), np.full(count, 600.0)]
    flags = np.ones(count, bool), np.full(count, is_primary)
    return Observations(
        frames, centers, np.full(count, 8.0), *flags, hand_log_odds * is_verified, vote * is_verified
    )


def assign(objects, requests):
    """Return each path's handedness, and its centers (F, 3)."""
    observations = concatenate(objects)
    observations = observations.take(np.argsort(observations.frame_indices, kind="stable"))
    paths = assign_hands(observations, FRAME_COUNT, requests)
    return [path.mirror for path in paths], [observations.get_detections(path.rows).centers for path in paths]


def test_assign_hands_crossing_with_occlusion_keeps_the_identities():
    x, visible = np.linspace(-200, 200, FRAME_COUNT), np.r_[0:45, 75:FRAME_COUNT]
    objects = observe(FRAMES, x, 6), observe(visible, -x[visible], -6, y=80, is_primary=False)
    mirrors, (right, left) = assign(objects, [RIGHT])
    assert mirrors == [1, -1]
    np.testing.assert_array_equal(right[:, 0], x)
    np.testing.assert_array_equal(left[visible, 0], -x[visible])
    assert np.isnan(left[45:75]).all()


def test_assign_hands_touching_hands_that_turn_back_follow_the_handedness():
    # Each hand reappears nearer to the other's last position.
    x = np.r_[np.linspace(200, 25, 60), np.linspace(-25, -200, 60)]
    _, (right, left) = assign([observe(FRAMES, x, 6), observe(FRAMES, -x, -6, is_primary=False)], [RIGHT])
    is_clear = np.abs(FRAMES - 60) > 4
    np.testing.assert_array_equal(right[is_clear, 0], x[is_clear])
    np.testing.assert_array_equal(left[is_clear, 0], -x[is_clear])


@pytest.mark.parametrize(("vote", "expected_mirrors"), [(-6, [1, -1]), (-1, [1]), (6, [1])])
def test_assign_hands_later_hand_is_another_only_if_clearly_of_the_other_side(vote, expected_mirrors):
    mirrors, centers = assign([observe(FRAMES[:60], 0, 6), observe(FRAMES[80:], 0, vote)], [RIGHT])
    assert mirrors == expected_mirrors
    assert np.isfinite(centers[-1][80:]).all()


@pytest.mark.parametrize("head_log_odds", [-3, 0])
def test_assign_hands_head_gets_no_track_and_does_not_replace_an_absent_hand(head_log_odds):
    head = observe(FRAMES, 400, 1, head_log_odds)
    head = head._replace(is_primary=FRAMES >= 60)
    _, (centers,) = assign([observe(FRAMES[:60], 0, 6), head], [RIGHT])
    assert (centers[:60, 0] == 0).all() and np.isnan(centers[60:]).all()


@pytest.mark.parametrize(("votes", "expected_mirrors"), [((6, 1), [1, -1]), ((6, 5), [1, 1])])
def test_assign_hands_pair_is_left_and_right_unless_both_are_clear(votes, expected_mirrors):
    objects = observe(FRAMES, 0, votes[0]), observe(FRAMES, 300, votes[1], is_primary=False)
    assert assign(objects, [RIGHT])[0] == expected_mirrors


def test_assign_hands_request_without_a_hand_stays_empty():
    _, (right, left) = assign([observe(FRAMES, 0, -6)], [RIGHT, LEFT])
    assert np.isnan(right).all() and np.isfinite(left).all()


def test_assign_hands_anchors_of_one_track_swap_both_between_them():
    anchors = [Anchor(20, (0, 0, 600), True), Anchor(79, (300, 0, 600), True)]
    objects = observe(FRAMES, 0, 1), observe(FRAMES, 300, -1, is_primary=False)
    _, (first, second) = assign(objects, [HandRequest(1, anchors), LEFT])
    np.testing.assert_array_equal(first[:, 0], 300 * (FRAMES >= 50))
    np.testing.assert_array_equal(second[:, 0], 300 * (FRAMES < 50))
