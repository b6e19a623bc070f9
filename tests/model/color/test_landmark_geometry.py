"""Following one hand among several, and the points that its landmarks exclude."""

from dataclasses import replace

import numpy as np
import pytest

from labeltool_datasets.camera import Camera
from labeltool_model.color.following import HandFollower, HandLocations
from labeltool_model.color.landmarker import HandLandmarks
from labeltool_model.color.rays import Rays
from labeltool_model.color.silhouette import discount_occluded_landmarks, find_points_outside_hand
from labeltool_model.color.types import ViewLandmarks
from labeltool_model.hand.anatomy import CENTER_WEIGHTS, POSE_DIM
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.hand.shape import Shape
from labeltool_model.point_cloud import PACKED_UNIT, PointClouds

JOINTS = compute_joints(np.zeros(POSE_DIM), Shape()) + np.array([0, 0, 500])
CAMERA = Camera("color", 640, 480, 500, 500, 320, 100)
PIXELS = CAMERA.project(JOINTS)


class FixedLandmarker:
    """Finds the right hand at PIXELS in every crop."""

    def detect_palms(self, image, region):
        return []

    def predict_landmarks(self, image, crops):
        pixels = PIXELS if image[0, 0, 0] else (639, 0) + PIXELS * (-1, 1)
        return HandLandmarks(pixels[None].copy(), np.ones(1), np.ones(1), np.zeros((1, 21)))


@pytest.mark.parametrize(
    ("offset", "rival_offset", "is_rival_right", "is_left", "scale", "expected"),
    [
        (40, 60, True, False, 1, True),
        (40, 10, True, False, 1, False),
        (40, 10, False, False, 1, True),
        (0, np.nan, True, True, 1, False),
        (100, np.nan, True, False, 1, False),
        (0, np.nan, True, False, 4, False),
    ],
    ids=[
        "own hand",
        "nearer to another track",
        "crossing a left hand",
        "other handedness",
        "elsewhere",
        "wrong size",
    ],
)
def test_follower_accepts_only_the_tracked_hand(
    offset, rival_offset, is_rival_right, is_left, scale, expected
):
    center, image = CENTER_WEIGHTS @ PIXELS, np.zeros((480, 640, 3), np.uint8)
    image[0, 0] = 1
    locations = HandLocations(
        np.add([center], (offset, 0)),
        np.array([scale]),
        np.add([[center]], (rival_offset, 0)),
        np.array([is_rival_right]),
    )
    landmarks = HandFollower(FixedLandmarker(), locations, is_left).find_landmarks(
        np.arange(1), lambda _: image
    )
    assert landmarks.is_found.tolist() == [expected]


def test_held_object_is_outside_the_hand_but_the_forearm_is_not():
    center = CENTER_WEIGHTS @ JOINTS
    forearm, held_object = np.array([[0, -60, 500], [-75, 140, 500]])
    clouds = PointClouds.empty(1, 1)
    clouds.put(0, center, [np.vstack([JOINTS, forearm, held_object])], np.random.default_rng(0))
    landmarks = ViewLandmarks(PIXELS[None, None], np.zeros((1, 1, 21)), np.zeros((1, 1, 21)))
    is_outside = find_points_outside_hand(clouds, Rays.from_landmarks(landmarks, [[CAMERA]], center[None]))
    np.testing.assert_allclose(clouds.get_points(0)[is_outside[0, :23]], [held_object], atol=0.1)


def test_points_of_another_hand_do_not_shift_the_outside_mask():
    center, held_object = CENTER_WEIGHTS @ JOINTS, np.array([-75, 140, 500])
    clouds, points = PointClouds.empty(1, 1), np.vstack([np.add(JOINTS, (150, 0, 0)), JOINTS, held_object])
    clouds.put(0, center, [points], np.random.default_rng(0), is_foreign=np.arange(43) < 21)
    landmarks = ViewLandmarks(PIXELS[None, None], np.zeros((1, 1, 21)), np.zeros((1, 1, 21)))
    is_outside = find_points_outside_hand(clouds, Rays.from_landmarks(landmarks, [[CAMERA]], center[None]))
    np.testing.assert_allclose(clouds.packed[is_outside, :3] * PACKED_UNIT + center, [held_object], atol=0.1)


def test_landmarks_behind_other_fingers_are_discounted():
    # The second camera looks along the row of knuckles, from the thumb's side.
    side = replace(CAMERA, rotation=[[0, 0, -1], [0, 1, 0], [1, 0, 0]], translation=[500, -80, 500])
    pixels = np.array([[PIXELS, side.project(JOINTS)]])
    landmarks = ViewLandmarks(pixels, np.zeros((1, 2, 21)), np.zeros((1, 2, 21)))
    rays = Rays.from_landmarks(landmarks, [[CAMERA, side]], (CENTER_WEIGHTS @ JOINTS)[None])
    np.testing.assert_allclose(rays.intersect()[0][0], JOINTS, atol=0.5)
    is_discounted = (discount_occluded_landmarks(rays).weights < rays.weights)[0]
    assert not is_discounted[0].any() and is_discounted[1, [13, 17]].all() and not is_discounted[1, 4]
