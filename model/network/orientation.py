"""View rotations, which orient the network's input.

A view rotation is a (3, 3) matrix whose rows are the image's right, down and forward axes in the world
frame. A mirrored one turns a left hand into a right hand, the only kind whose joints the network predicts.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

PALM_TILTS = Rotation.from_rotvec([[0, 50, 0], [0, -50, 0], [45, 0, 0]], degrees=True).as_matrix()
"""(3, 3, 3) the rotations relative to `face_palm` in which a hand is projected once its palm is known."""


class Normalization(NamedTuple):
    """What maps one recording's hand to the upright right hand of mean size that the network expects."""

    down: np.ndarray
    """(3,) the world direction that is down in projections along a camera ray."""
    mirror: float = 1.0
    """1 for a right hand, -1 for a left hand."""
    scale: float = 1.0
    """The hand's size relative to the mean hand."""


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def look_along(forward: np.ndarray, down: np.ndarray, mirror: np.ndarray | float = 1.0) -> np.ndarray:
    """Return view rotations (..., 3, 3) along `forward` (..., 3) whose down axis is nearest to `down`.

    `mirror` (...) is 1 for right hands and -1 for left hands.
    """
    forward = _normalize(forward)
    right = _normalize(np.cross(down, forward))
    return np.stack([right * np.asarray(mirror)[..., None], np.cross(forward, right), forward], -2)


def face_palm(joints: np.ndarray, mirror: np.ndarray | float) -> np.ndarray:
    """Return view rotations (..., 3, 3) that face the palm, fingers up, for `joints` (..., 21, 3)."""
    along = joints[..., [5, 9, 13, 17], :].mean(-2) - joints[..., 0, :]
    across = joints[..., [13, 17], :].sum(-2) - joints[..., [5, 9], :].sum(-2)
    return look_along(np.cross(across, along) * np.asarray(mirror)[..., None], -along, mirror)
