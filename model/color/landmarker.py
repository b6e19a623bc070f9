"""MediaPipe's palm detector and hand landmark model, run with LiteRT.

The constants are those of the graphs in MediaPipe's modules `palm_detection` and `hand_landmark`.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.special import expit

from labeltool_model.color.crops import Crop, compute_upright_angle
from labeltool_model.hand.anatomy import JOINT_COUNT

MIN_PRESENCE = 0.5
_PALM_RESOLUTION, _LANDMARK_RESOLUTION = 192, 224
_DEPTH_UNIT = 0.4
"""The landmark model's depths are compressed by this factor."""
_MAX_PALM_OVERLAP = 0.3
"""Palm boxes with a larger intersection over union are averaged into one."""
_PALM_CROP_SCALE, _PALM_CROP_SHIFT = 2.6, 0.5
_MAX_DUPLICATE_DISTANCE = 0.1
"""Two hands are one if their landmarks are on average this close, relative to the size of the crop."""


def _make_anchors(cell_count: int, anchors_per_cell: int) -> np.ndarray:
    centers = (np.arange(cell_count) + 0.5) / cell_count
    return np.stack(np.meshgrid(centers, centers), -1).reshape(-1, 2).repeat(anchors_per_cell, 0)


_PALM_ANCHORS = np.vstack([_make_anchors(24, 2), _make_anchors(12, 6)])
"""(2016, 2) from 0 to 1 over the detector's input."""


class HandLandmarks(NamedTuple):
    """The landmark model's output for N crops of one image. Landmarks are in the default joint order."""

    pixels: np.ndarray
    """(N, 21, 2) u and v in the image."""
    presence: np.ndarray
    """(N,) the probability that the crop shows a hand. Below MIN_PRESENCE, ignore the other fields."""
    right_probability: np.ndarray
    """(N,) the probability that it is a right hand, in an image that is not mirrored."""
    relative_depth: np.ndarray
    """(N, 21) each landmark's depth minus the wrist's, in pixels at the scale of the hand's image."""

    def take(self, rows: np.ndarray | Sequence[int]) -> "HandLandmarks":
        return HandLandmarks(*(field[rows] for field in self))


class HandLandmarker:
    """Finds hands in color images. It is thread-safe, and its pickle includes the models.

    An image is (H, W, 3) uint8 RGB. Each crop takes about 15 ms of one core in either model.
    """

    def __init__(self, palm_model: bytes, landmark_model: bytes) -> None:
        self._models = {"palm": palm_model, "landmark": landmark_model}
        self._interpreters = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return HandLandmarker, tuple(self._models.values())

    def detect_hands(self, image: np.ndarray, region: Crop | None = None) -> HandLandmarks:
        """Return the hands in `region` of `image`, by default all of it, the most confident palm first."""
        hands = self.predict_landmarks(image, self.detect_palms(image, region))
        # A palm gives only a rough crop.
        crops = [Crop.from_landmarks(pixels) for pixels in hands.pixels[hands.presence >= MIN_PRESENCE]]
        hands, rows = self.predict_landmarks(image, crops), list[int]()
        for row in np.flatnonzero(hands.presence >= MIN_PRESENCE).tolist():
            distances = np.linalg.norm(hands.pixels[rows] - hands.pixels[row], axis=-1).mean(1)
            if (distances > _MAX_DUPLICATE_DISTANCE * crops[row].size).all():
                rows.append(row)
        return hands.take(rows)

    def detect_palms(self, image: np.ndarray, region: Crop | None = None) -> list[Crop]:
        """Return a crop for each palm in `region` of `image`, by default all of it, by descending score."""
        height, width = image.shape[:2]
        region = region or Crop((width - 1) / 2, (height - 1) / 2, max(height, width))
        boxes, logits = self._run_model("palm", region.extract(Image.fromarray(image), _PALM_RESOLUTION))
        rows = np.flatnonzero(logits > 0)
        rows = rows[np.argsort(-logits[rows])]
        # Each box is a center, a width and height, and 7 keypoints.
        boxes, scores = boxes.reshape(-1, 9, 2)[rows] / _PALM_RESOLUTION, expit(logits[rows])
        boxes[:, np.arange(9) != 1] += _PALM_ANCHORS[rows, None]
        crops = []
        while len(boxes):
            is_merged = _compute_overlaps(boxes[:, 0], np.abs(boxes[:, 1])) > _MAX_PALM_OVERLAP
            is_merged[0] = True
            center, size, wrist, _, knuckle, *_ = np.average(boxes[is_merged], 0, scores[is_merged])
            angle = region.angle + compute_upright_angle(knuckle - wrist)
            size = size * region.size
            u, v = region.to_image(center) - _PALM_CROP_SHIFT * size[1] * Crop(0, 0, 1, angle).axes[1]
            crops.append(Crop(u, v, _PALM_CROP_SCALE * size.max(), angle))
            boxes, scores = boxes[~is_merged], scores[~is_merged]
        return crops

    def predict_landmarks(self, image: np.ndarray, crops: Sequence[Crop]) -> HandLandmarks:
        """Return one row for each of `crops` of `image`, whether or not it shows a hand."""
        count, source = len(crops), Image.fromarray(image)
        hands = HandLandmarks(
            np.empty((count, JOINT_COUNT, 2)),
            np.empty(count),
            np.empty(count),
            np.empty((count, JOINT_COUNT)),
        )
        for row, crop in enumerate(crops):
            outputs = self._run_model("landmark", crop.extract(source, _LANDMARK_RESOLUTION))
            coordinates = outputs[0].reshape(JOINT_COUNT, 3) / _LANDMARK_RESOLUTION
            hands.pixels[row] = crop.to_image(coordinates[:, :2])
            hands.presence[row], hands.right_probability[row] = outputs[1][0], outputs[2][0]
            hands.relative_depth[row] = (coordinates[:, 2] - coordinates[0, 2]) * crop.size / _DEPTH_UNIT
        return hands

    def _run_model(self, name: str, crop: np.ndarray) -> list[np.ndarray]:
        """Return the flattened outputs of the model `name` for one `crop` (H, W, 3)."""
        if (interpreter := getattr(self._interpreters, name, None)) is None:
            from ai_edge_litert.interpreter import Interpreter

            interpreter = Interpreter(model_content=self._models[name], num_threads=1)
            interpreter.allocate_tensors()
            setattr(self._interpreters, name, interpreter)
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], crop[None])
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]).ravel() for each in interpreter.get_output_details()]


def _compute_overlaps(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (N,) the intersection over union of each box with the first. Both arguments are (N, 2)."""
    lower, upper = centers - sizes / 2, centers + sizes / 2
    intersections = (np.minimum(upper, upper[0]) - np.maximum(lower, lower[0])).clip(0).prod(1)
    return np.asarray(intersections / (sizes.prod(1) + sizes[0].prod() - intersections + 1e-12))
