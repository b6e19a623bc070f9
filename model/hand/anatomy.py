"""The mean adult right hand: its bones, joint angles and surface geometry. Lengths are in millimeters.

The hand's coordinate frame has its origin at the wrist, y toward the fingers, z out of the back of the hand
and x toward the little finger. Each bone has a frame with the same axis convention and its origin at the
joint that it rotates about. Bones 0-20 are the 21 default joints in order; bone 21 is the forearm.

Spheres are attached to bones. A *capsule* is the volume swept between two spheres, and the hand's surface is
the boundary of the union of all capsules. The generative baseline treats a sphere as an isotropic Gaussian
whose standard deviation is its radius.
"""

from itertools import combinations, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

JOINT_COUNT = 21
FOREARM = 21
BONE_COUNT = 22
THUMB, INDEX, MIDDLE, RING, PINKY = DIGITS = (1, 5, 9, 13, 17)
"""The index of each digit's first bone. Its other three bones have the following indices."""

PARENT = np.array([-1, *(parent for digit in DIGITS for parent in (0, digit, digit + 1, digit + 2)), 0])

# Per digit: its origin, its three segment lengths, and its radii at the four joints.
_DIGIT_DIMENSIONS = {
    THUMB: ((-21, 27, -9), (40, 32, 25), (15.0, 12.0, 10.3, 8.3)),
    INDEX: ((-24, 88, 0), (42, 25, 21), (11.0, 9.5, 8.3, 7.0)),
    MIDDLE: ((-2, 90, 2), (46, 28, 22), (11.0, 9.7, 8.4, 7.2)),
    RING: ((17, 84, 0), (43, 27, 22), (10.3, 9.1, 7.9, 6.9)),
    PINKY: ((34, 76, -4), (34, 20, 20), (9.6, 8.2, 7.2, 6.3)),
}
TIP_DEPTH_MM = 3.0
"""The distance from a fingertip joint to the surface at the end of its finger."""

ORIGINS = np.zeros((BONE_COUNT, 3))
"""(22, 3) each bone's origin in its parent's frame."""
REST_ROTATIONS = np.tile(np.eye(3), (BONE_COUNT, 1, 1))
"""(22, 3, 3) each bone's axes in its parent's frame when all angles are zero."""
for _digit, (_origin, _lengths, _) in _DIGIT_DIMENSIONS.items():
    ORIGINS[_digit] = _origin
    ORIGINS[_digit + 1 : _digit + 4, 1] = _lengths
# The thumb points outward and down, with its nail to the side. The fingers are slightly abducted, and are
# rolled so that they converge as they flex.
_THUMB_YZ_AXES = [[-0.6, 0.72, -0.35], [-0.76, -0.42, 0.5]]
REST_ROTATIONS[THUMB] = Rotation.align_vectors(_THUMB_YZ_AXES, np.eye(3)[1:])[0].as_matrix()
for _digit, _abduction, _roll in ((INDEX, 3, -3), (MIDDLE, 0, 0), (RING, -3, 5), (PINKY, -7, 11)):
    REST_ROTATIONS[_digit] = Rotation.from_euler("ZY", [_abduction, _roll], degrees=True).as_matrix()

FLEXION, ABDUCTION, TWIST = (-1, 0, 0), (0, 0, 1), (0, 1, 0)
# Per angle: its bone, its axis, and its limits in degrees.
_ANGLES = [
    (THUMB, FLEXION, -35, 50),
    (THUMB, ABDUCTION, -35, 40),
    (THUMB, TWIST, -35, 35),
    (THUMB + 1, FLEXION, -20, 70),
    (THUMB + 1, ABDUCTION, -20, 20),
    (THUMB + 2, FLEXION, -30, 90),
    *(
        angle
        for digit in DIGITS[1:]
        for angle in (
            (digit, FLEXION, -30, 100),
            (digit, ABDUCTION, -28, 28),
            (digit + 1, FLEXION, -8, 115),
            (digit + 2, FLEXION, -12, 90),
        )
    ),
    (FOREARM, FLEXION, -80, 80),
    (FOREARM, ABDUCTION, -50, 50),
]
ANGLE_COUNT = len(_ANGLES)
ANGLE_BONE = np.array([angle[0] for angle in _ANGLES])
ANGLE_AXIS = np.array([angle[1] for angle in _ANGLES], float)
MIN_ANGLES, MAX_ANGLES = np.radians(np.array([angle[2:] for angle in _ANGLES], float)).T.copy()

RIGID_DIM = 6
"""The number of pose parameters that precede the joint angles. Kernels use it as an index offset."""
POSE_DIM = RIGID_DIM + ANGLE_COUNT
"""The length of a pose vector, which consists of the following three slices."""
POSE_TRANSLATION = slice(0, 3)
"""The wrist position in world mm."""
POSE_ROTATION = slice(3, RIGID_DIM)
"""The rotation vector from the hand's frame to the world."""
POSE_ANGLES = slice(RIGID_DIM, POSE_DIM)
"""The joint angles in radians."""


def _build_capsules() -> tuple[np.ndarray, np.ndarray]:
    """Return spheres as rows of (bone, x, y, z, radius) and capsules as sphere index pairs, digits first."""
    spheres: list[tuple[float, ...]] = []
    capsules: list[tuple[int, int]] = []

    def add_chain(*chain: tuple[float, ...]) -> range:
        indices = range(len(spheres), len(spheres) + len(chain))
        spheres.extend(chain)
        capsules.extend(pairwise(indices))
        return indices

    for digit, (_, lengths, radii) in _DIGIT_DIMENSIONS.items():
        for k, length in enumerate(lengths):
            end = length + (TIP_DEPTH_MM - radii[3] if k == 2 else 0)
            add_chain(
                (digit + k, 0, 0, -1.5 if k == 0 else 0, radii[k]), (digit + k, 0, end, 0, radii[k + 1])
            )
    # The palm is seven chains of capsules from the heel of the hand to the knuckles.
    chain_positions = np.linspace(0, 3, 7)
    heel = [(-13, 12, -2, 17.5), (-3, 12, -1, 18), (6, 12, -2, 18), (16, 14, -5, 16.5)]
    mid_palm = [(-21, 52, -1, 14.5), (-4, 52, 2, 14), (12, 50, 0, 14), (28, 46, -6, 14.5)]
    knuckles = [(-23, 88, -3, 12.8), (-2, 91, -1, 13), (16, 85, -3, 12.5), (32, 76, -6, 11.8)]
    rows = [
        np.transpose([np.interp(chain_positions, range(4), column) for column in np.transpose(row)])
        for row in (heel, mid_palm, knuckles)
    ]
    palm_chains = [add_chain(*((0, *row[k]) for row in rows)) for k in range(7)]
    # The thenar eminence and the first web space each connect the palm to the thumb.
    thenar = add_chain((0, -6, 24, -11, 13), (THUMB, 0, 26, -6, 12))
    add_chain((0, -21, 66, -3, 9), (THUMB, 3, 36, -3, 8))
    capsules.append((palm_chains[0][1], thenar[1]))
    for x in (-10, 10):
        add_chain((0, x, 0, -1, 18), (FOREARM, x, -45, 0, 20), (FOREARM, x, -230, 0, 35))
    return np.array(spheres, float), np.array(capsules)


_SPHERES, CAPSULES = _build_capsules()
SPHERE_COUNT = len(_SPHERES)
SPHERE_BONE = _SPHERES[:, 0].astype(np.int64)
SPHERE_REST = _SPHERES[:, 1:].copy()
"""(S, 4) center in the bone's frame, and radius."""
DIGIT_CAPSULE_COUNT = 15
HAND_CAPSULE_COUNT = len(CAPSULES) - 4
"""Capsules before this index belong to the hand, and the others to the forearm."""

IS_ANCESTOR = np.eye(BONE_COUNT, dtype=np.bool_)
"""IS_ANCESTOR[a, b] is whether rotating bone a moves bone b."""
for _bone in range(1, BONE_COUNT):
    IS_ANCESTOR[:, _bone] |= IS_ANCESTOR[:, PARENT[_bone]]

# Segments of different digits may collide, and so may fingertips and the palm. Adjacent proximal
# segments overlap in the rest pose, so pairs of proximal segments are excluded.
COLLISION_PAIRS = np.array(
    [
        (a, b)
        for a, b in combinations(range(1, DIGIT_CAPSULE_COUNT), 2)
        if a // 3 != b // 3 and (a % 3 or b % 3)
    ]
    + [
        (tip, palm_capsule)
        for tip in range(2, DIGIT_CAPSULE_COUNT, 3)
        for palm_capsule in range(DIGIT_CAPSULE_COUNT, DIGIT_CAPSULE_COUNT + 14)
        if palm_capsule % 4 in (0, 3)
    ]
)

CENTER_WEIGHTS = np.array([5.0] + [1.0] * 20) / 25
"""The joint weights that define a hand's center, about equidistant from the wrist and the fingertips."""
