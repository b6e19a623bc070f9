"""Procedural scenes with and without a hand. The pretrained network has seen nothing else."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeltool_model.hand import anatomy
from labeltool_model.synthetic.hands import ProceduralHand, sample_hand
from labeltool_model.synthetic.solids import Solid, SolidKind
from labeltool_model.synthetic.vectors import cross, normalize, sample_axes, sample_direction


class Plane(NamedTuple):
    point: np.ndarray
    """(3,) mm."""
    normal: np.ndarray
    """(3,) unit vector."""


@dataclass
class SyntheticScene:
    """Geometry in mm, in the frame of the hand if there is one."""

    camera_direction: np.ndarray
    """(3,) unit vector from the scene toward the first camera."""
    hand: ProceduralHand | None = None
    capsules: list[np.ndarray] = field(default_factory=list)
    """Each (K, 2, 4): the two spheres of capsules that are not part of the hand."""
    solids: list[Solid] = field(default_factory=list)
    table: Plane | None = None
    arm_cut: Plane | None = None
    """Nothing beyond this plane is visible: the arm leaves the image or is masked as background."""

    def add_capsule(self, start: np.ndarray, end: np.ndarray, start_radius: float, end_radius: float) -> None:
        self.capsules.append(np.array([[[*start, start_radius], [*end, end_radius]]]))


def sample_hand_scene(
    rng: np.random.Generator, angles: np.ndarray, second_angles: np.ndarray | None = None
) -> SyntheticScene:
    """Return a right hand posed from `angles` (ANGLE_COUNT,), with random surroundings.

    `second_angles` (ANGLE_COUNT,) adds another hand nearby.
    """
    uniform, activity = rng.uniform, rng.random()
    is_grasping, is_flat = activity < 0.27, activity > 0.93
    hand = sample_hand(rng, angles, grasping=is_grasping, flat=is_flat)
    # A head-mounted camera looks along the forearm; other cameras face the fingers more often than not.
    bias = np.array([0, -0.8 if uniform() < 0.25 else 0.2, 0.5 if is_grasping else 0])
    scene = SyntheticScene(normalize(sample_direction(rng) + bias), hand)
    center = anatomy.CENTER_WEIGHTS @ hand.joints
    _add_arm(rng, scene, hand)
    if hand.held_object:
        scene.solids.append(hand.held_object)
        if uniform() < 0.3:
            offset = hand.held_object.axes[2] * hand.held_object.half_extents[2] * rng.choice([-1.3, 1.3])
            scene.solids.append(_sample_solid(rng, hand.held_object.center + offset, uniform(12, 45)))
    if is_flat or uniform() < (0.45 if is_grasping else 0.14):
        _add_table_under_hand(rng, scene, hand, is_flat)
    elif uniform() < 0.2:
        radius, away = uniform(70, 160), normalize(sample_direction(rng) - 1.2 * scene.camera_direction)
        position = away * (np.max(hand.joints @ away) + radius + uniform(10, 90))
        if radius < 110:
            _add_head(rng, scene, position, normalize(sample_direction(rng) - away))
        else:
            scene.add_capsule(position, position + uniform(0, 70) * sample_direction(rng), radius, radius)
    while uniform() < 0.17:
        size = uniform(8, 55)
        scene.solids.append(
            _sample_solid(rng, center + sample_direction(rng) * (size + uniform(90, 160)), size)
        )
    if second_angles is not None:
        _add_second_hand(rng, scene, hand, sample_hand(rng, second_angles))
    if uniform() < 0.15:
        scene.arm_cut = sample_arm_cut(rng, hand, 0)
    return scene


def sample_arm_cut(rng: np.random.Generator, hand: ProceduralHand, min_fraction: float) -> Plane:
    """Return a plane across the forearm, at least `min_fraction` of the way from the wrist to the elbow."""
    point = hand.elbow * rng.uniform(min_fraction, min_fraction + 0.5)
    return Plane(point, normalize(normalize(hand.elbow) + 0.6 * sample_direction(rng)))


def sample_empty_scene(rng: np.random.Generator) -> SyntheticScene:
    """Return a scene without a hand around the origin: a desk, a head, limbs, or thin clutter."""
    uniform, kind = rng.uniform, rng.random()
    scene = SyntheticScene(sample_direction(rng))
    if kind < 0.4:
        up = normalize(scene.camera_direction + 0.9 * sample_direction(rng))
        _add_table(rng, scene, Plane(-up * uniform(0, 50), up), np.zeros(3), 0, rng.poisson(2.5))
    elif kind < 0.55:
        _add_head(rng, scene, sample_direction(rng) * uniform(30, 130), sample_direction(rng))
    elif kind < 0.65:
        start = sample_direction(rng) * uniform(0, 80)
        for _ in range(rng.integers(2, 9)):
            radius, end = uniform(3, 14), start + sample_direction(rng) * uniform(30, 200)
            scene.add_capsule(start, end, radius, radius)
            start = end if uniform() < 0.6 else sample_direction(rng) * uniform(0, 100)
    else:
        size = np.exp(uniform(np.log(12), np.log(140)))
        for _ in range(rng.integers(1, 6)):
            radius = size * uniform(0.3, 1.1)
            position = sample_direction(rng) * (radius * uniform(0.5, 1.1) + uniform(0, 70))
            if uniform() < 0.45:
                scene.solids.append(_sample_solid(rng, position, radius))
            else:
                half = sample_direction(rng) * rng.exponential(55)
                scene.add_capsule(position + half, position - half, radius, radius * uniform(0.7, 1.1))
    return scene


def _sample_solid(rng: np.random.Generator, center: np.ndarray, size: float) -> Solid:
    kind, half_extents = SolidKind(int(rng.integers(3))), size * rng.uniform(0.3, 1.3, 3)
    if kind == SolidKind.CYLINDER:
        half_extents[1] = half_extents[0]
    return Solid(kind, center, sample_axes(rng), half_extents)


def _add_arm(rng: np.random.Generator, scene: SyntheticScene, hand: ProceduralHand) -> None:
    """Add the upper arm and, at random, a sleeve or a wristband."""
    uniform, elbow = rng.uniform, hand.elbow
    shoulder = elbow + 280 * normalize(elbow + 260 * sample_direction(rng) - 150 * scene.camera_direction)
    scene.add_capsule(elbow, shoulder, uniform(36, 48), uniform(42, 55))
    if (clothing := uniform()) < 0.22:
        start = elbow * uniform(0.1, 0.5) + rng.normal(0, 4, 3)
        scene.add_capsule(start, elbow, uniform(29, 44), uniform(45, 60))
    elif clothing < 0.3:
        half_extents = np.array([*[uniform(29, 37)] * 2, uniform(5, 18)])
        axes = sample_axes(rng, normalize(elbow))
        scene.solids.append(Solid(SolidKind.CYLINDER, elbow * uniform(0.08, 0.25), axes, half_extents))


def _add_head(
    rng: np.random.Generator, scene: SyntheticScene, center: np.ndarray, facing: np.ndarray
) -> None:
    """Add a skull with a nose, a chin, ears, a neck and shoulders."""
    side, up, _ = axes = sample_axes(rng, facing)
    size = rng.uniform(0.8, 1.1)
    scene.solids.append(Solid(SolidKind.ELLIPSOID, center, axes, size * np.array([76.0, 108, 94])))
    for start, end, start_radius, end_radius in (
        (88 * facing + 10 * up, 102 * facing - 25 * up, 8, 14),
        (30 * facing - 50 * up, 62 * facing - 92 * up, 52, 24),
        (76 * side + 8 * up, 72 * side - 24 * up, 14, 8),
        (-76 * side + 8 * up, -72 * side - 24 * up, 14, 8),
        (-60 * up - 15 * facing, -170 * up - 25 * facing, 52, 56),
        (-215 * up - 140 * side, -215 * up + 140 * side, 65, 65),
    ):
        scene.add_capsule(center + size * start, center + size * end, size * start_radius, size * end_radius)


def _add_table_under_hand(
    rng: np.random.Generator, scene: SyntheticScene, hand: ProceduralHand, is_flat: bool
) -> None:
    if is_flat:
        up = normalize(np.array([0, -0.1, 1.0]) + 0.15 * sample_direction(rng))
        scene.camera_direction = normalize(up + 0.95 * sample_direction(rng))
    else:
        up = normalize(sample_direction(rng) + 1.3 * scene.camera_direction + 0.5 * normalize(hand.elbow))
    spheres = hand.spheres[: anatomy.SPHERE_COUNT - 6]
    height = np.min(spheres[:, :3] @ up - spheres[:, 3])
    if solid := hand.held_object:
        height = min(height, solid.center @ up - np.abs(solid.axes @ up) @ solid.half_extents * 0.8)
    height -= rng.uniform(-3, 4) if is_flat or rng.random() < 0.3 else rng.exponential(28)
    center = anatomy.CENTER_WEIGHTS @ hand.joints
    _add_table(rng, scene, Plane(up * height, up), center, 85, rng.poisson(0.9))


def _add_table(
    rng: np.random.Generator,
    scene: SyntheticScene,
    table: Plane,
    center: np.ndarray,
    clearance: float,
    count: int,
) -> None:
    """Add a table top and `count` objects on it, at least `clearance` mm from `center` (3,)."""
    up = table.normal
    below = center - up * ((center - table.point) @ up)
    half_extents = np.array([*rng.uniform(110, 600, 2), 12.0])
    position = below - 12 * up + cross(up, sample_direction(rng)) * 110
    scene.table = table
    scene.solids.append(Solid(SolidKind.BOX, position, sample_axes(rng, up), half_extents))
    for _ in range(count):
        size = np.exp(rng.uniform(np.log(12), np.log(90)))
        solid = _sample_solid(rng, below, size)._replace(axes=sample_axes(rng, up))
        outward = normalize(cross(up, sample_direction(rng)))
        offset = (
            outward * (rng.uniform(0, 110) + (clearance and clearance + size)) + up * solid.half_extents[2]
        )
        scene.solids.append(solid._replace(center=below + offset))


def _add_second_hand(
    rng: np.random.Generator, scene: SyntheticScene, hand: ProceduralHand, other: ProceduralHand
) -> None:
    """Add `other`, usually mirrored, as near to `hand` as a random gap allows."""
    transform = sample_axes(rng) * [[-1 if rng.random() < 0.85 else 1], [1], [1]]
    spheres, direction = other.spheres.copy(), sample_direction(rng)
    spheres[:, :3] = (spheres[:, :3] - anatomy.CENTER_WEIGHTS @ other.joints) @ transform
    spheres[:, :3] += anatomy.CENTER_WEIGHTS @ hand.joints + 75 * direction
    for _ in range(8):
        distances = np.linalg.norm(spheres[::2, None, :3] - hand.spheres[::2, :3], axis=-1)
        if (distances - spheres[::2, None, 3] - hand.spheres[::2, 3]).min() > 0:
            break
        spheres[:, :3] += 15 * direction
    spheres[:, :3] += rng.exponential(12) * direction
    scene.capsules.append(spheres[other.capsules])
