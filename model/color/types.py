"""Landmarks of one hand in several views, and the corrections of each view. Imports only numpy."""

from typing import NamedTuple

import numpy as np

LANDMARK_COUNT = 21


class ViewLandmarks(NamedTuple):
    """One hand's landmarks in color images, with the leading axes (...). NaN or 0 if it was not found."""

    pixels: np.ndarray
    """(..., 21, 2) u and v in the color image."""
    spread: np.ndarray
    """(..., 21) the root mean square distance in pixels between the results of several crops."""
    relative_depth: np.ndarray
    """(..., 21) each landmark's depth minus the wrist's, in pixels at the scale of the hand's image."""

    @classmethod
    def empty(cls, *shape: int) -> "ViewLandmarks":
        shapes = (LANDMARK_COUNT, 2), (LANDMARK_COUNT,), (LANDMARK_COUNT,)
        return cls(*(np.full((*shape, *each), np.nan, np.float32) for each in shapes))

    @property
    def is_found(self) -> np.ndarray:
        """(...) whether the hand was found."""
        return np.asarray(np.isfinite(self.spread[..., 0]) & self.pixels.any((-1, -2)))

    def take(self, index: object) -> "ViewLandmarks":
        return ViewLandmarks(*(np.array(field[index]) for field in self))  # type: ignore[call-overload]

    def put(self, index: object, other: "ViewLandmarks") -> None:
        for field, values in zip(self, other, strict=True):
            field[index] = values  # type: ignore[call-overload]


class ViewCorrections(NamedTuple):
    """How far the landmarks in each of V views agree with the depth."""

    offsets: np.ndarray
    """(V, 2) the pixels to subtract from the landmarks; zero unless the registration is wrong."""
    weights: np.ndarray
    """(V,) from 0 to 1: the factor on the landmarks' inverse variance."""
