"""A subject's hand shape as a deformation of the mean hand, and the prior over shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import BONE_COUNT, DIGITS, FOREARM, PARENT, SPHERE_BONE, SPHERE_COUNT

SHAPE_DIM = 6 * BONE_COUNT + 4 * SPHERE_COUNT
"""The length of a deformation: a translation (mm) and a rotation vector (radians) per bone, followed by a
translation and a radius change (mm) per sphere.
"""


class HandGeometry(NamedTuple):
    """A `Shape` as arrays that kernels accept."""

    origins: np.ndarray
    """(22, 3) mm, in the parent bone's frame."""
    rest_rotations: np.ndarray
    """(22, 3, 3) each bone's axes at rest, in the parent bone's frame."""
    spheres: np.ndarray
    """(S, 4) center in the bone's frame and radius, mm."""
    mirror: float
    """1 for a right hand, -1 for a left one."""


@dataclass(frozen=True, eq=False)
class Shape:
    """The bone lengths, joint axes and spheres of one hand. A left hand is a mirrored right hand."""

    is_left: bool = False
    deformation: np.ndarray = field(default_factory=lambda: np.zeros(SHAPE_DIM))
    """(SHAPE_DIM,) the difference from the mean hand."""

    @classmethod
    def from_scale(cls, is_left: bool, scale: float) -> "Shape":
        """Return the mean hand, enlarged uniformly by the factor `scale`."""
        return cls(is_left, _make_scaling(range(BONE_COUNT), (scale - 1,) * 4))

    @cached_property
    def geometry(self) -> HandGeometry:
        bone_deltas, sphere_deltas = _split_deformation(self.deformation)
        origins = anatomy.ORIGINS + bone_deltas[:, :3]
        rest_rotations = Rotation.from_rotvec(bone_deltas[:, 3:]).as_matrix() @ anatomy.REST_ROTATIONS
        spheres = anatomy.SPHERE_REST + sphere_deltas
        spheres[:, 3] = spheres[:, 3].clip(2)
        return HandGeometry(origins, rest_rotations, spheres, -1.0 if self.is_left else 1.0)


def _split_deformation(deformation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the bone part (22, 6) and the sphere part (S, 4) of `deformation`."""
    bone_deltas, sphere_deltas = deformation[: 6 * BONE_COUNT], deformation[6 * BONE_COUNT :]
    return bone_deltas.reshape(BONE_COUNT, 6), sphere_deltas.reshape(SPHERE_COUNT, 4)


def _make_scaling(bones: Sequence[int], fractions: tuple[float, float, float, float]) -> np.ndarray:
    """Return the deformation that enlarges `bones` by `fractions` of their x, y, z and radius."""
    deformation = np.zeros(SHAPE_DIM)
    bone_deltas, sphere_deltas = _split_deformation(deformation)
    bone_deltas[:, :3] = np.isin(PARENT, bones)[:, None] * anatomy.ORIGINS * fractions[:3]
    sphere_deltas[:] = np.isin(SPHERE_BONE, bones)[:, None] * anatomy.SPHERE_REST * fractions
    return deformation


@cache
def compute_shape_basis() -> np.ndarray:
    """Return (K, SHAPE_DIM) independent modes of shape variation, each scaled to one standard deviation."""
    all_bones, digit_bones = range(BONE_COUNT), range(1, FOREARM)
    modes = [
        _make_scaling(all_bones, (0.075, 0.075, 0.075, 0.075)),
        _make_scaling(all_bones, (0.015, 0, 0.07, 0.07)),
        _make_scaling([0], (0.05, 0, 0, 0)),
        _make_scaling([0], (0, 0.045, 0, 0)),
        _make_scaling([0], (0, 0, 0, 0.06)),
        _make_scaling(digit_bones, (0, 0.045, 0, 0)),
        _make_scaling(digit_bones, (0, 0, 0, 0.06)),
        _make_scaling([FOREARM], (0.2, 0, 0, 0.12)),
        *(_make_scaling(range(digit, digit + 4), (0, 0.03, 0, 0)) for digit in DIGITS),
        *(_make_scaling([bone], (0, 0.05, 0, 0)) for bone in digit_bones if bone % 4),
    ]
    independent_stds = np.zeros(SHAPE_DIM)
    bone_stds, sphere_stds = _split_deformation(independent_stds)
    bone_stds[:] = [0.5, 0.7, 0.5, 0.02, 0.04, 0.04]
    bone_stds[list(DIGITS)] = [1.5, 2, 1.5, 0.03, 0.08, 0.04]
    bone_stds[anatomy.THUMB] = [3, 4, 3, 0.1, 0.1, 0.1]
    bone_stds[anatomy.THUMB + 1, 3:] = 0.1
    bone_stds[0] = 1e-4  # The pose determines the root bone's transform.
    sphere_stds[:] = np.where(
        np.isin(SPHERE_BONE, (0, anatomy.THUMB, FOREARM))[:, None], [1.8, 2.5, 1.5, 1], [0.7, 1.2, 0.7, 0.45]
    )
    return np.vstack([modes, np.diag(independent_stds)])


@cache
def compute_shape_precision() -> np.ndarray:
    """Return the inverse covariance (SHAPE_DIM, SHAPE_DIM) of hand shapes as depth cameras measure them."""
    basis = compute_shape_basis()
    # Sensors dilate or erode all surfaces equally. Without a mode for that, the fit rescales the whole hand.
    dilation_mode = np.zeros(SHAPE_DIM)
    _split_deformation(dilation_mode)[1][:, 3] = 3.0
    # Children's hands lie far outside the adult range that `compute_shape_basis` describes.
    scale_mode = Shape.from_scale(False, 1.25).deformation
    return np.linalg.inv(
        basis.T @ basis + np.outer(dilation_mode, dilation_mode) + np.outer(scale_mode, scale_mode)
    )


def sample_shape(rng: np.random.Generator, is_left: bool = False) -> Shape:
    """Return a random adult hand shape."""
    basis = compute_shape_basis()
    return Shape(is_left, rng.standard_normal(len(basis)).clip(-2.8, 2.8) @ basis)
