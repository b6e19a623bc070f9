"""The hand's outline according to its landmarks: which landmarks it hides, and which points lie beside it."""

import numpy as np

from labeltool_model.color.rays import Rays
from labeltool_model.hand.anatomy import DIGITS, JOINT_COUNT, MIDDLE, PARENT, THUMB
from labeltool_model.point_cloud import FOREIGN, MAX_POINTS, OCCLUDER, PointClouds

_BONES = np.array([*((PARENT[joint], joint) for joint in range(1, JOINT_COUNT)), (THUMB + 1, DIGITS[1])])
"""(B, 2) pairs of landmarks. The last spans the first web space."""
_RADII = np.where(np.isin(_BONES[:, 1], (*DIGITS, THUMB + 1)), 14.0, 9.0)
"""(B,) mm."""
_MARGIN_FACTOR = 1.65
"""Widens the outline by the landmarks' error."""
_BONE_SAMPLES = np.linspace(0.25, 1, 4)[:, None, None]
_MIN_OCCLUSION_MM = 18.0
"""A bone hides a landmark that is this far behind its axis. A nearer one may belong to that bone."""
_OCCLUDED_WEIGHT = 1 / 9


def discount_occluded_landmarks(rays: Rays) -> Rays:
    """Return `rays` with a lower weight for the landmarks that other parts of the hand hide in their view."""
    positions = rays.intersect()[0]
    starts, ends = (positions[:, None, column] for column in _BONES.T)
    samples = (starts + _BONE_SAMPLES * (ends - starts)).reshape(
        len(positions), 1, len(_BONE_SAMPLES) * len(_BONES), 3
    )
    offsets = positions[:, :, None] - samples
    along = np.einsum("njsa,nvja->nvjs", offsets, rays.directions)
    is_in_line = np.square(offsets).sum(-1)[:, None] - along**2 < np.tile(_RADII, len(_BONE_SAMPLES)) ** 2
    is_occluded = (is_in_line & (along > _MIN_OCCLUSION_MM)).any(-1)
    return rays._replace(weights=rays.weights * np.where(is_occluded, _OCCLUDED_WEIGHT, 1))


def find_points_outside_hand(clouds: PointClouds, rays: Rays) -> np.ndarray:
    """Return (N, MAX_POINTS) which points lie beside the hand in the color image of their own view.

    Foreign points, those on the forearm's side of the wrist and those of a view without landmarks never do.
    """
    is_outside, directions = np.zeros((len(clouds.counts), MAX_POINTS), bool), rays.directions
    for row, view in np.argwhere(rays.weights.any(-1)):
        codes = clouds.packed[row, : clouds.counts[row], 3]
        is_own, is_in_view = codes < FOREIGN, codes % OCCLUDER == view
        indices = np.flatnonzero(is_own & is_in_view)
        offsets = clouds.get_points(row)[is_in_view[is_own]] - rays.origins[row, view]
        # Project onto the sphere around the camera that passes through the hand, centered on the wrist.
        radius, wrist = (
            np.linalg.norm(clouds.centers[row] - rays.origins[row, view]),
            directions[row, view, 0],
        )
        points = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True) - wrist) * radius
        landmarks = (directions[row, view] - wrist) * radius
        starts, axes = landmarks[_BONES[:, 0]], landmarks[_BONES[:, 1]] - landmarks[_BONES[:, 0]]
        along, squared_lengths = points @ axes.T - (starts * axes).sum(1), np.square(axes).sum(1) + 1e-6
        fractions = (along / squared_lengths).clip(0, 1)
        to_starts = np.square(points).sum(1, keepdims=True) - 2 * points @ starts.T + np.square(starts).sum(1)
        squared_distances = to_starts - 2 * fractions * along + fractions**2 * squared_lengths
        is_beyond_wrist = points @ landmarks[MIDDLE] > 0
        is_outside[row, indices] = (squared_distances > (_MARGIN_FACTOR * _RADII) ** 2).all(
            1
        ) & is_beyond_wrist
    return is_outside
