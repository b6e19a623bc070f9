"""Landmarks as rays in the world frame: their intersection, and their agreement with the depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool_datasets.camera import Camera
from labeltool_model.color.types import LANDMARK_COUNT, ViewCorrections, ViewLandmarks
from labeltool_model.hand.anatomy import CENTER_WEIGHTS

LANDMARK_STD_MM = 4.0
"""The error per axis of a landmark on which all crops agree."""
_OUTLIER_SCALE = 15.0
"""The scale of the Cauchy loss on a ray's distance from the intersection, in standard deviations."""
_DEPTH_STD_MM = 60.0
"""The standard deviation of the prior on a landmark's position along its ray."""
_MIN_FRAME_COUNT = 3
_OFFSET_RATIO_RANGE = (1.0, 1.5)
"""The ratios of a view's offset to the depth's expected error at which none and all of it is removed."""
_FULL_WEIGHT_RATIO, _ZERO_WEIGHT_RATIO = 1.2, 2.0
"""The range of the ratio of actual to expected disagreement with the depth, over which a view fades out."""


class Rays(NamedTuple):
    """The landmarks of N frames in V views. Without a landmark, the weight is 0 and the rest is finite."""

    origins: np.ndarray
    """(N, V, 3) the color cameras' centers in world mm."""
    points: np.ndarray
    """(N, V, 21, 3) world mm: on each ray, at the distance of the hand plus the landmark's relative depth."""
    weights: np.ndarray
    """(N, V, 21) the inverse variance across the ray, in 1/mm²."""

    @classmethod
    def from_landmarks(
        cls, landmarks: ViewLandmarks, cameras: Sequence[Sequence[Camera | None]], centers: np.ndarray
    ) -> "Rays":
        """Convert `landmarks` (N, V) of hands at `centers` (N, 3), world mm, in each frame's `cameras`."""
        shape = landmarks.spread.shape
        rays = cls(np.zeros((*shape[:2], 3)), np.ones((*shape, 3)), np.zeros(shape))
        for row, view in np.argwhere(landmarks.is_found & np.isfinite(centers[:, :1])):
            if (camera := cameras[row][view]) is None:
                continue
            pixels, spread, depths = (field[row, view] for field in landmarks)
            local = camera.to_camera(centers[row])
            scale = camera.compute_pixels_per_mm(local)
            distances = np.linalg.norm(local) + (depths - CENTER_WEIGHTS @ depths) / scale
            rays.origins[row, view] = camera.center
            rays.points[row, view] = camera.center + camera.compute_ray(pixels) * distances[:, None]
            # Three crops give a noisy variance, so pool it over the hand.
            variance = (spread**2 + np.mean(spread**2)) / 2 / scale**2
            rays.weights[row, view] = 1 / (LANDMARK_STD_MM**2 + variance / 2)
        return rays

    @property
    def directions(self) -> np.ndarray:
        """(N, V, 21, 3) unit vectors."""
        offsets = self.points - self.origins[:, :, None]
        return np.asarray(offsets / np.linalg.norm(offsets, axis=-1, keepdims=True))

    def compute_offsets(self, joints: np.ndarray) -> np.ndarray:
        """Return (N, V, 21, 3) the shortest vectors from `joints` (N, 21, 3) to the rays, in world mm."""
        differences, directions = self.points - joints[:, None], self.directions
        return np.asarray(differences - directions * (differences * directions).sum(-1, keepdims=True))

    def compute_view_distances(self, reference: int) -> np.ndarray:
        """Return (V,) the systematic mm by which each view's rays miss those of the view `reference`.

        It is NaN with too few shared frames. An error within the plane of two rays does not show.
        """
        directions, distances = self.directions, np.full(self.origins.shape[1], np.nan)
        is_shared = (self.weights > 0) & (self.weights[:, [reference]] > 0)
        for view in np.flatnonzero(is_shared.any(-1).sum(0) >= _MIN_FRAME_COUNT):
            normals = np.cross(directions[:, view], directions[:, reference])
            normals /= np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-9)
            gaps = (normals * (self.origins[:, view] - self.origins[:, reference])[:, None]).sum(-1)
            distances[view] = abs(np.median(gaps[is_shared[:, view]]))
        return distances

    def intersect(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the landmarks (N, 21, 3) in world mm, and their inverse covariances (N, 21, 3, 3).

        Those have rank two with one view, and are zero with none.
        """
        directions, weights = self.directions, self.weights
        across = np.eye(3) - directions[..., None] * directions[..., None, :]
        prior = (weights > 0)[..., None, None] * np.eye(3) / _DEPTH_STD_MM**2 + 1e-12 * np.eye(3)
        for _ in range(4):
            information = across * weights[..., None, None]
            total = information + prior
            positions = np.linalg.solve(total.sum(1), (total @ self.points[..., None]).sum(1))[..., 0]
            squared_distances = np.square(self.compute_offsets(positions)).sum(-1)
            weights = self.weights / (1 + self.weights * squared_distances / _OUTLIER_SCALE**2)
        return positions, information.sum(1)


def estimate_view_corrections(
    landmarks: ViewLandmarks,
    cameras: Sequence[Sequence[Camera | None]],
    joints: np.ndarray,
    errors: np.ndarray,
) -> ViewCorrections:
    """Compare `landmarks` (N, V) with `joints` (N, 21, 3), estimated from depth with `errors` (N, 21), in mm.

    An offset that the depth's error cannot explain is a wrong registration, and is removed. A view that
    disagrees even then, as with gloves or a wrong lens, loses its weight.
    """
    view_count = landmarks.spread.shape[1]
    corrections = ViewCorrections(np.zeros((view_count, 2)), np.zeros(view_count))
    for view in range(view_count):
        rows = np.flatnonzero(landmarks.is_found[:, view])
        if len(rows) < min(_MIN_FRAME_COUNT, len(joints)):
            continue
        differences, scales = np.empty((len(rows), LANDMARK_COUNT, 2)), np.empty((len(rows), 1))
        for index, row in enumerate(rows.tolist()):
            camera = cameras[row][view]
            assert camera
            differences[index] = landmarks.pixels[row, view] - camera.project(joints[row])
            scales[index] = camera.compute_pixels_per_mm(camera.to_camera(CENTER_WEIGHTS @ joints[row]))
        offset = np.nanmedian(differences, (0, 1))
        offset_ratio = np.linalg.norm(offset) / np.median(errors[rows] * scales)
        corrections.offsets[view] = offset * np.interp(offset_ratio, _OFFSET_RATIO_RANGE, (0, 1))
        distances = np.linalg.norm(differences - corrections.offsets[view], axis=-1) / scales
        ratio = np.nanmedian(distances / np.hypot(errors[rows], 2 * LANDMARK_STD_MM))
        corrections.weights[view] = np.interp(ratio, (_FULL_WEIGHT_RATIO, _ZERO_WEIGHT_RATIO), (1, 0))
    return corrections
