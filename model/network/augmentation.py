"""Random projections of training examples, with the targets that belong to them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from labeltool_model.array_utils import concatenate
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.network.orientation import PALM_TILTS, face_palm, look_along
from labeltool_model.network.projection import ALL_VIEWS, VirtualCameras
from labeltool_model.point_cloud import OCCLUDER, PointClouds
from labeltool_model.synthetic.scanning import sample_scans

_MAX_CENTER_OFFSET_MM = 35.0

_ROLL_STD = 0.25
"""Radians. Recorded frames are seen at about the two rolls of inference, which a few labels can cover."""
_MIRRORED_FRACTION = 0.16
"""The fraction of procedural camera views that show a left hand, to train the handedness output."""


class Examples(NamedTuple):
    """N training frames."""

    clouds: PointClouds
    joints: np.ndarray
    """(N, 21, 3) the hand model's joints in world mm; NaN for an unlabeled frame."""
    has_hand: np.ndarray
    """(N,) bool."""
    mirror: np.ndarray
    """(N,) 1 for a right hand, -1 for a left hand."""
    scale: np.ndarray
    """(N,) the hand's size relative to the mean hand."""
    is_procedural: np.ndarray
    """(N,) whether the cloud's occluder marks are ground truth."""
    down: np.ndarray
    """(N, 3) as in `Normalization`; zero where the camera may have any roll."""

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.clouds.take(rows), *(field[rows] for field in self[1:]))


class Batch(NamedTuple):
    """B projections and their targets."""

    clouds: PointClouds
    cameras: VirtualCameras
    joints: np.ndarray
    """(B, 21, 3) mm in each projection's frame; NaN where unknown."""
    has_hand: np.ndarray
    """(B,) bool."""
    is_right: np.ndarray
    """(B,) whether the projection shows a right hand."""
    is_procedural: np.ndarray
    """(B,) bool."""
    view_rows: np.ndarray
    """(K,) the projections for which a second view is to be predicted."""
    view_cameras: VirtualCameras
    """The K second views."""
    view_directions: np.ndarray
    """(K, 3) their forward axes in the frame of the input projection."""


def sample_procedural_examples(rng: np.random.Generator, count: int) -> Examples:
    """Return `count` new scans of procedural scenes."""
    clouds, joints = sample_scans(rng, count)
    ones = np.ones(count)
    return Examples(
        clouds, joints, np.isfinite(joints[:, 0, 0]), ones, ones, np.ones(count, bool), np.zeros((count, 3))
    )


def _sample_rotations(rng: np.random.Generator, std_degrees: np.ndarray) -> np.ndarray:
    vectors = rng.standard_normal((len(std_degrees), 3)) * std_degrees[:, None]
    return np.asarray(Rotation.from_rotvec(vectors, degrees=True).as_matrix())


def make_batch(examples: Examples, rows: np.ndarray, rng: np.random.Generator) -> Batch:
    """Project each of `rows` (B,) once: along a camera ray, from a random side, or facing the palm."""
    clouds, count = examples.clouds, len(rows)
    joints, has_hand, mirror, scale, is_procedural, down = (field[rows] for field in examples[1:])
    hand_centers = CENTER_WEIGHTS @ joints
    is_centered = np.linalg.norm(hand_centers - clouds.centers[rows], axis=1) < _MAX_CENTER_OFFSET_MM * scale
    is_palm_aligned = is_centered & (rng.random(count) < 0.55)
    is_right = is_palm_aligned | ~is_procedural | (rng.random(count) > _MIRRORED_FRACTION)
    mirror = np.where(is_right, mirror, -mirror)

    # The views of two random points are a random pair of the cameras that see the crop.
    point_indices = (rng.random((2, count)) * clouds.counts[rows]).astype(int)
    first_view, second_view = clouds.packed[rows, point_indices, 3].astype(np.int64) % OCCLUDER
    forward, second_forward = clouds.centers[rows] - clouds.camera_centers[rows, [first_view, second_view]]
    forward = np.where(rng.random((count, 1)) < 0.94, forward, rng.standard_normal((count, 3)))
    rotations = _sample_rotations(rng, rng.choice([2, 12], count)) @ look_along(
        forward, down * rng.choice([1, -1], (count, 1)) + rng.normal(0, _ROLL_STD, (count, 3)), mirror
    )
    # The palm estimate that aligns a projection is sometimes far off.
    alignment_error = rng.choice([5, 14, 60], count, p=[0.55, 0.37, 0.08])
    tilts = PALM_TILTS[rng.integers(len(PALM_TILTS), size=count)]
    palm_rotations = _sample_rotations(rng, alignment_error) @ tilts @ face_palm(joints, mirror)
    rotations[is_palm_aligned] = palm_rotations[is_palm_aligned]
    centers = np.where(is_palm_aligned[:, None], hand_centers, clouds.centers[rows])
    centers += rng.standard_normal((count, 3)) * rng.choice([3, 8], (count, 1), p=[0.7, 0.3])

    # PreView: predict the view of a camera that is left out. With one camera, predict a side view.
    is_unlabeled = np.isnan(joints[:, 0, 0])
    has_view = (
        has_hand & is_right & ~is_palm_aligned & (is_unlabeled | is_centered & (rng.random(count) < 0.4))
    )
    is_left_out = has_view & (first_view != second_view)
    second_forward = np.where(is_left_out[:, None], second_forward, rng.standard_normal((count, 3)))
    second_rotations = look_along(second_forward, rotations[:, 1], mirror)
    view_cameras = VirtualCameras(
        rows,
        centers,
        second_rotations / scale[:, None, None],
        np.where(is_left_out, 1 << second_view, ALL_VIEWS),
        np.zeros(count, bool),
    )

    # Anisotropic scaling stands for errors in the intrinsics and for differences in build.
    stretch = rng.normal(0, 0.02, (count, 3, 3)) * is_procedural[:, None, None]
    transforms = (np.eye(3) + stretch) @ rotations * (rng.uniform(0.96, 1.04, count) / scale)[:, None, None]
    view_masks = np.where(is_left_out, ALL_VIEWS ^ (1 << second_view), ALL_VIEWS)
    view_rows = np.flatnonzero(has_view)
    return Batch(
        clouds,
        VirtualCameras(rows, centers, transforms, view_masks, is_palm_aligned),
        (joints - centers[:, None]) @ transforms.transpose(0, 2, 1),
        has_hand,
        is_right,
        is_procedural,
        view_rows,
        view_cameras.take(view_rows),
        np.einsum("nij,nj->ni", rotations, second_rotations[:, 2])[view_rows],
    )


def make_mixed_batch(sources: Sequence[tuple[Examples, int]], rng: np.random.Generator) -> Batch:
    """Return a batch with the given number of random rows from each non-empty source."""
    examples = concatenate(
        source.take(rng.integers(len(source.joints), size=count))
        for source, count in sources
        if count and len(source.joints)
    )
    return make_batch(examples, np.arange(len(examples.joints)), rng)


def make_procedural_batch(seed: Sequence[int], scan_count: int, repeat_count: int) -> Batch:
    """Return a batch that projects each of `scan_count` new scans `repeat_count` times."""
    rng = np.random.default_rng(seed)
    return make_batch(
        sample_procedural_examples(rng, scan_count), np.arange(scan_count).repeat(repeat_count), rng
    )
