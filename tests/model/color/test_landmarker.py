"""Crops, and the pretrained color models where they are installed."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labeltool_model.color.crops import Crop

PHOTOGRAPH = Path(__file__).resolve().parents[4] / "shared/real/grasp/cam0/color/000042.jpg"


@pytest.mark.parametrize("size", [24, 130])
def test_rotated_crop_maps_back_to_the_same_pixel(size):
    image = np.zeros((200, 300, 3), np.uint8)
    image[78:83, 118:123] = 255
    crop = Crop(117.0, 84.0, size, 0.7)
    weights = crop.extract(Image.fromarray(image), 64)[..., 0]
    coordinates = (np.stack(np.meshgrid(range(64), range(64)), -1) + 0.5) / 64
    centroid = np.tensordot(weights, coordinates) / weights.sum()
    np.testing.assert_allclose(crop.to_image(centroid), (120, 80), atol=0.1)


def test_landmarks_and_handedness_follow_a_mirrored_image(hand_landmarker):
    if not PHOTOGRAPH.exists():
        pytest.skip("no photograph of a right hand")
    image = np.asarray(Image.open(PHOTOGRAPH))
    hands = hand_landmarker.detect_hands(image)
    mirrored = pickle.loads(pickle.dumps(hand_landmarker)).detect_hands(image[:, ::-1])
    assert len(hands.presence) == len(mirrored.presence) == 1
    assert hands.right_probability[0] > 0.9 and mirrored.right_probability[0] < 0.1
    unmirrored = (image.shape[1] - 1, 0) + mirrored.pixels * (-1, 1)
    assert np.linalg.norm(unmirrored - hands.pixels, axis=-1).mean() < 8
    assert not len(hand_landmarker.detect_hands(np.zeros_like(image)).presence)
