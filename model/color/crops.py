"""Rotated square crops of an image. Pixel centers lie on integers, with u to the right and v downward."""

from typing import NamedTuple

import numpy as np
from PIL import Image

_PALM_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
"""The landmarks whose bounding box MediaPipe enlarges to a crop. Fingertips would make it unstable."""
_KNUCKLE_WEIGHTS = {5: 0.25, 9: 0.5, 13: 0.25}
_HAND_CROP_SCALE, _HAND_CROP_SHIFT = 2.0, 0.1


class Crop(NamedTuple):
    """A square in an image. The landmark model expects a hand that points up in it."""

    u: float
    v: float
    """The center, in pixels."""
    size: float
    """The side length, in pixels."""
    angle: float = 0.0
    """The clockwise rotation of the square in the image, in radians."""

    @classmethod
    def from_landmarks(cls, pixels: np.ndarray) -> "Crop":
        """Return the crop around the hand with the 21 default joints at `pixels` (21, 2)."""
        knuckle = sum(weight * pixels[joint] for joint, weight in _KNUCKLE_WEIGHTS.items())
        angle = compute_upright_angle(knuckle - pixels[0])
        axes = cls(0, 0, 1, angle).axes
        local = pixels[_PALM_LANDMARKS] @ axes.T
        lower, upper = local.min(0), local.max(0)
        u, v = ((lower + upper) / 2 - (0, _HAND_CROP_SHIFT * (upper - lower)[1])) @ axes
        return cls(u, v, _HAND_CROP_SCALE * (upper - lower).max(), angle)

    @property
    def axes(self) -> np.ndarray:
        """(2, 2) the crop's rightward and downward unit vectors in the image, as rows."""
        cosine, sine = np.cos(self.angle), np.sin(self.angle)
        return np.array([[cosine, sine], [-sine, cosine]])

    def to_image(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the pixels (..., 2) at `coordinates` (..., 2), which run from 0 to 1 over the crop."""
        return np.asarray((coordinates - 0.5) * self.size @ self.axes + (self.u, self.v))

    def extract(self, image: Image.Image, resolution: int) -> np.ndarray:
        """Return the crop of an RGB `image` as (resolution, resolution, 3) float32 from 0 to 1.

        Pixels outside the image are black.
        """
        # Bilinear sampling aliases when it shrinks, so sample finely and then average.
        factor = int(np.clip(self.size / resolution, 1, 4))
        size = resolution * factor
        # Pillow puts pixel centers on half-integers.
        matrix = np.c_[self.axes.T * self.size / size, self.to_image(np.zeros(2)) + 0.5]
        crop = image.transform(
            (size, size), Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR
        )
        return np.asarray(crop.reduce(factor), np.float32) / 255


def compute_upright_angle(direction: np.ndarray) -> float:
    """Return the `Crop.angle` at which the image vector `direction` (2,) points up in the crop."""
    return float(np.arctan2(direction[0], -direction[1]))
