"""Finding the landmarks of one tracked hand in the color images of one view."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labeltool_model.color.crops import Crop
from labeltool_model.color.landmarker import MIN_PRESENCE, HandLandmarker, HandLandmarks
from labeltool_model.color.types import ViewLandmarks
from labeltool_model.hand.anatomy import CENTER_WEIGHTS

_CROP_MM, _SEARCH_REGION_MM = 260.0, 520.0
"""The side lengths of a first crop and of the palm detector's input, for the mean hand."""
_SEARCH_ANGLE_COUNT = 4
_TILT_RADIANS = 0.35
_MAX_CENTER_DISTANCE_MM = 75.0
_EXTENT_RANGE_MM = (55.0, 280.0)
"""The plausible largest distance between two landmarks of the mean hand, from a fist to a spread hand."""
_MAX_SPREAD_MM = 15.0
_MIN_HANDEDNESS_PROBABILITY = 0.2
_MAX_CROP_CHANGE = 0.15
"""A crop that its landmarks move or resize by more than this fraction was too rough to contribute."""


class HandLocations(NamedTuple):
    """Where the depth shows a hand in N images of one view."""

    centers: np.ndarray
    """(N, 2) pixels; NaN without the hand."""
    pixels_per_mm: np.ndarray
    """(N,) the image's scale at the hand, times the hand's size relative to the mean hand."""
    rival_centers: np.ndarray
    """(N, K, 2) the pixels of the other tracked hands, or NaN."""
    has_same_handedness: np.ndarray
    """(K,) for each of those."""


@dataclass(frozen=True)
class HandFollower:
    """Accepts only landmarks at `locations` that have the hand's size and handedness."""

    landmarker: HandLandmarker
    locations: HandLocations
    is_left: bool

    def find_landmarks(
        self, frame_indices: np.ndarray, read_image: Callable[[int], np.ndarray | None]
    ) -> ViewLandmarks:
        """Return the landmarks of the N ascending `frame_indices`, whose RGB images `read_image` returns.

        A crop follows the previous frame's landmarks. The frames that remain follow the next frame's.
        """
        count, centers = len(frame_indices), self.locations.centers
        landmarks = ViewLandmarks.empty(count)
        for step, rows in ((1, range(count)), (-1, range(count - 2, -1, -1))):
            for row in rows:
                source, crops = row - step, []
                if source >= 0 and frame_indices[row] - frame_indices[source] == step:
                    pixels = landmarks.pixels[source] + centers[row] - centers[source]
                    crops = [Crop.from_landmarks(pixels)] if np.isfinite(pixels).all() else []
                if np.isnan(centers[row, 0]) or landmarks.is_found[row] or (step < 0 and not crops):
                    continue
                image = read_image(int(frame_indices[row]))
                if image is not None and (found := self._find_in_image(image, row, crops, step > 0)):
                    landmarks.put(row, found)
        return landmarks

    def _find_in_image(
        self, image: np.ndarray, row: int, crops: list[Crop], may_search: bool
    ) -> ViewLandmarks | None:
        def generate_crops() -> Iterator[Crop]:
            yield from crops
            if may_search:
                (u, v), scale = self.locations.centers[row], self.locations.pixels_per_mm[row]
                yield from self.landmarker.detect_palms(image, Crop(u, v, _SEARCH_REGION_MM * scale))
                for angle in np.linspace(0, 2 * np.pi, _SEARCH_ANGLE_COUNT, endpoint=False):
                    yield Crop(u, v, _CROP_MM * scale, angle)

        for crop in generate_crops():
            hands = self.landmarker.predict_landmarks(image, [crop])
            if hands.presence[0] < MIN_PRESENCE:
                continue
            refined = Crop.from_landmarks(hands.pixels[0])
            change = np.subtract(refined, crop)
            if max(*np.abs(change[:3]) / crop.size, 1 - np.cos(change[3])) > _MAX_CROP_CHANGE:
                hands = self.landmarker.predict_landmarks(image, [refined])
            if self._is_tracked_hand(hands, row) and (found := self._average_crops(image, hands, row)):
                return found
        return None

    def _average_crops(self, image: np.ndarray, first: HandLandmarks, row: int) -> ViewLandmarks | None:
        """Return the mean of `first`, a tilted crop and a mirrored one, or None if they disagree."""
        crop, last_column = Crop.from_landmarks(first.pixels[0]), image.shape[1] - 1
        tilted = self.landmarker.predict_landmarks(image, [crop._replace(angle=crop.angle - _TILT_RADIANS)])
        mirrored_crop = crop._replace(u=last_column - crop.u, angle=-crop.angle - _TILT_RADIANS)
        mirrored = self.landmarker.predict_landmarks(image[:, ::-1], [mirrored_crop])
        mirrored.pixels[..., 0] = last_column - mirrored.pixels[..., 0]
        pixels, presence, _, depths = map(np.concatenate, zip(first, tilted, mirrored, strict=True))
        spread = np.sqrt(pixels.var(0, ddof=1).sum(-1))
        if (
            presence.mean() < MIN_PRESENCE
            or spread.mean() > _MAX_SPREAD_MM * self.locations.pixels_per_mm[row]
        ):
            return None
        return ViewLandmarks(pixels.mean(0), spread, depths.mean(0))

    def _is_tracked_hand(self, hands: HandLandmarks, row: int) -> bool:
        """Return whether the only row of `hands` is the hand in `row` of `locations`."""
        pixels, scale = hands.pixels[0], self.locations.pixels_per_mm[row]
        center = CENTER_WEIGHTS @ pixels
        distance = np.linalg.norm(center - self.locations.centers[row])
        extent = np.linalg.norm(pixels[:, None] - pixels, axis=-1).max()
        probability = abs(self.is_left - hands.right_probability[0])
        # In an image, crossing hands can have the same center. A clear handedness tells them apart.
        is_rival = self.locations.has_same_handedness | (probability < 1 - _MIN_HANDEDNESS_PROBABILITY)
        rival_distances = np.linalg.norm(center - self.locations.rival_centers[row, is_rival], axis=-1)
        return bool(
            hands.presence[0] >= MIN_PRESENCE
            and probability >= _MIN_HANDEDNESS_PROBABILITY
            and distance <= _MAX_CENTER_DISTANCE_MM * scale
            and _EXTENT_RANGE_MM[0] <= extent / scale <= _EXTENT_RANGE_MM[1]
            and not (rival_distances < distance).any()
        )
