"""Procedural right hands with varied soft tissue: gestures, pinches and grasps of objects.

Everything here is in the hand's frame (see `hand.anatomy`), in mm.
"""

from typing import NamedTuple

import numpy as np

from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import (
    ANGLE_COUNT,
    MAX_ANGLES,
    MIN_ANGLES,
    POSE_ANGLES,
    POSE_DIM,
    SPHERE_BONE,
)
from labeltool_model.hand.kinematics import compute_joints, compute_spheres
from labeltool_model.hand.shape import Shape, compute_shape_basis
from labeltool_model.synthetic.solids import Solid, SolidKind
from labeltool_model.synthetic.vectors import normalize, sample_axes, sample_direction

_CANDIDATE_COUNT = 24
_THUMB_ANGLES = slice(0, 6)
_FINGER_ANGLES = slice(6, 22)
_DIGIT_SPHERE_COUNT = 30
_IS_FOREARM = SPHERE_BONE == anatomy.FOREARM
_IS_DIGIT = np.arange(anatomy.SPHERE_COUNT) < _DIGIT_SPHERE_COUNT


class ProceduralHand(NamedTuple):
    joints: np.ndarray
    """(21, 3)."""
    spheres: np.ndarray
    """(S, 4) centers and radii: those of the hand model, then additional soft tissue."""
    capsules: np.ndarray
    """(C, 2) indices into `spheres`."""
    held_object: Solid | None

    @property
    def elbow(self) -> np.ndarray:
        """(3,) the end of the forearm."""
        return np.asarray(self.spheres[[anatomy.SPHERE_COUNT - 1, anatomy.SPHERE_COUNT - 4], :3].mean(0))


def sample_hand(
    rng: np.random.Generator, angles: np.ndarray, *, grasping: bool = False, flat: bool = False
) -> ProceduralHand:
    """Return a hand of random shape whose pose derives from `angles` (ANGLE_COUNT,), in radians.

    A `grasping` hand is closed around a random object, and a `flat` one is extended as on a table.
    """
    shape = Shape(
        False, 1.15 * rng.standard_normal(len(compute_shape_basis())).clip(-2.5, 2.5) @ compute_shape_basis()
    )
    angles, held_object = angles.copy(), None
    if grasping:
        held_object = _sample_held_object(rng)
        angles = _close_on_object(rng, angles, shape, held_object)
        # Fingers also close on objects that the sensor does not see.
        held_object = held_object if rng.random() < 0.92 else None
    elif flat:
        flexion = anatomy.ANGLE_AXIS[:, 0] != 0
        angles[flexion] *= rng.uniform(0, 0.3)
        angles[0] -= rng.uniform(0, 0.4)
    elif rng.random() < 0.25:
        angles = _touch_with_thumb(rng, angles, shape)
    pose = np.r_[np.zeros(6), angles]
    joints, spheres = compute_joints(pose, shape), compute_spheres(pose, shape)
    return ProceduralHand(joints, *_add_soft_tissue(rng, joints, spheres), held_object)


def _add_soft_tissue(
    rng: np.random.Generator, joints: np.ndarray, spheres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return spheres (S, 4) and capsules (C, 2) with varied thickness, finger webs and muscle bulges."""
    thickness = rng.uniform(0.92, 1.12)
    spheres[:, 3] *= thickness * np.where(_IS_DIGIT, rng.uniform(0.92, 1.08), rng.uniform(0.9, 1.12))
    spheres[_IS_FOREARM, 3] *= rng.uniform(0.85, 1.3)
    fraction = rng.uniform(0.1, 0.42)
    webs = np.empty((4, 4))
    webs[:, :3] = joints[5::4] * (1 - fraction) + joints[6::4] * fraction
    webs[:, 2] -= 3
    webs[:, 3] = rng.uniform(4, 8)
    thumb_web = np.empty((2, 4))
    thumb_web[0, :3] = joints[2] + rng.uniform(-0.2, 0.5) * (joints[3] - joints[2])
    thumb_web[1, :3] = joints[5] * rng.uniform(0.7, 1)
    thumb_web[:, 3] = rng.uniform(5, 11)
    bulges = spheres[rng.integers(_DIGIT_SPHERE_COUNT, anatomy.SPHERE_COUNT - 6, 4)]
    bulges[:, :3] += rng.normal(0, 2.5, (4, 3))
    added = len(spheres) + np.array([[0, 1], [1, 2], [2, 3], [4, 5], [6, 7], [8, 9]])
    return np.vstack([spheres, webs, thumb_web, bulges]), np.vstack([anatomy.CAPSULES, added])


def _sample_thumb_poses(rng: np.random.Generator, angles: np.ndarray) -> np.ndarray:
    """Return poses (K, POSE_DIM) with `angles` (ANGLE_COUNT,) and random thumbs."""
    poses = np.zeros((_CANDIDATE_COUNT, POSE_DIM))
    poses[:, POSE_ANGLES] = angles
    lowest, highest = MIN_ANGLES[_THUMB_ANGLES], MAX_ANGLES[_THUMB_ANGLES]
    concentration = np.array([1, 1, 2, 1.3, 3, 1.5])
    poses[:, POSE_ANGLES][:, _THUMB_ANGLES] = lowest + (highest - lowest) * rng.beta(
        concentration, concentration, (len(poses), 6)
    )
    return poses


def _touch_with_thumb(rng: np.random.Generator, angles: np.ndarray, shape: Shape) -> np.ndarray:
    """Return `angles` (ANGLE_COUNT,) with the thumb resting on a finger, as in a pinch or a fist."""
    poses = _sample_thumb_poses(rng, angles)
    spheres = compute_spheres(poses, shape)
    thumb, fingers = spheres[:, 3:6, None], spheres[:1, None, 6:_DIGIT_SPHERE_COUNT]
    gaps = np.linalg.norm(thumb[..., :3] - fingers[..., :3], axis=-1) - thumb[..., 3] - fingers[..., 3]
    target = 6 * rng.choice(4, p=[0.5, 0.25, 0.15, 0.1]) + rng.choice([2, 3, 5, 5])
    costs = np.abs(gaps[:, -1, target]) + 5 * (-2 - gaps.min((1, 2))).clip(0)
    return np.asarray(poses[costs.argmin(), POSE_ANGLES])


def _sample_held_object(rng: np.random.Generator) -> Solid:
    """Return an object in front of the palm, for a power grasp or a precision grasp."""
    kind = SolidKind(rng.choice(3, p=[0.42, 0.42, 0.16]))
    radius = np.exp(rng.uniform(np.log(7), np.log(52)))
    half_extents = np.array([radius, radius, np.exp(rng.uniform(np.log(12), np.log(120)))])
    if kind != SolidKind.CYLINDER:
        half_extents[1] *= rng.uniform(0.6, 2.2)
    # Most objects lie across the palm. Others, such as a can held from above, point away from it.
    long_axis = np.array([1.0, -0.3, 0] if rng.random() < 0.6 else [0, 0.5, -1.0])
    axes = sample_axes(rng, normalize(long_axis + 0.45 * sample_direction(rng)))
    outward = normalize(np.array([rng.normal(-0.1, 0.15), rng.uniform(0, 0.9), -1]))
    origin = np.array([rng.normal(-4, 9), rng.uniform(60, 88), 0])
    solid, steps = Solid(kind, origin, axes, half_extents), np.arange(10, 190, 4.0)
    palm = anatomy.SPHERE_REST[SPHERE_BONE == 0]
    gaps = (solid.compute_distances(palm[:, :3] - steps[:, None, None] * outward) - palm[:, 3]).min(1)
    distance = steps[np.argmax(gaps > -2)] + rng.uniform(0, 40) * (rng.random() < 0.6)
    return solid._replace(center=origin + distance * outward)


def _close_on_object(rng: np.random.Generator, angles: np.ndarray, shape: Shape, solid: Solid) -> np.ndarray:
    """Return `angles` (ANGLE_COUNT,) with each digit flexed until it touches `solid`."""
    poses = _sample_thumb_poses(rng, angles)
    closure = np.linspace(0, 1, len(poses))[:, None]
    mcp_range, pip_range = rng.uniform(45, 95), rng.uniform(35, 105)
    fingers = poses[:, POSE_ANGLES][:, _FINGER_ANGLES].reshape(-1, 4, 4).copy()
    fingers[..., 0] = np.radians(closure * (mcp_range + 12) - 12 + rng.normal(0, 5, 4))
    fingers[..., 1] = np.radians(rng.uniform(-0.2, 0.8) * np.array([15, 3, -8, -20]) + rng.normal(0, 3, 4))
    fingers[..., 2] = np.radians(closure * pip_range + rng.uniform(0, 15) + rng.normal(0, 5, 4))
    fingers[..., 3] = fingers[..., 2] * rng.uniform(0.3, 0.8)
    poses[:, POSE_ANGLES][:, _FINGER_ANGLES] = fingers.reshape(len(poses), -1)
    spheres = compute_spheres(poses, shape)[:, :_DIGIT_SPHERE_COUNT]
    gaps = (solid.compute_distances(spheres[..., :3]) - spheres[..., 3]).reshape(-1, 5, 6)
    touches = gaps[:, 1:, 1:].min(2) < 0
    first_contact = touches.argmax(0)
    typical = first_contact[touches.any(0)].mean() if touches.any() else rng.uniform(6, 18)
    rows = np.where(touches.any(0), first_contact, typical + rng.normal(1, 3, 4)).clip(0, len(poses) - 1)
    closed = np.empty(ANGLE_COUNT)
    closed[:] = angles
    closed[_FINGER_ANGLES] = fingers[rows.astype(int), np.arange(4)].ravel()
    thumb_costs = np.abs(gaps[:, 0, -1]) + 3 * (-gaps[:, 0, 1:].min(1)).clip(0)
    closed[_THUMB_ANGLES] = poses[thumb_costs.argmin(), POSE_ANGLES][_THUMB_ANGLES]
    return closed.clip(MIN_ANGLES, MAX_ANGLES)
