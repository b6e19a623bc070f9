"""Elimination of variables from normal equations by the Schur complement.

A *system* over D variables is a (D, D + 1) array: the Hessian, with the gradient as its last column.
"""

import numpy as np

from labeltool_model.hand.anatomy import POSE_DIM

_POSE_DAMPING = 1e-3
"""Keeps the pose block invertible when a frame does not constrain all pose parameters."""


def eliminate_variables(
    system: np.ndarray, count: int, damping: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate the first `count` variables of `system`, after adding `damping` to their diagonal.

    Return the system of the remaining variables, and the coupling that `back_substitute` takes.
    """
    coupling = np.linalg.solve(system[:count, :count] + damping * np.eye(count), system[:count, count:])
    return system[count:, count:] - system[count:, :count] @ coupling, coupling


def eliminate_pose(system: np.ndarray) -> np.ndarray:
    """Return `system` with its first POSE_DIM variables, one frame's pose, eliminated."""
    return eliminate_variables(system, POSE_DIM, _POSE_DAMPING)[0]


def back_substitute(coupling: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return the optimal step of the eliminated variables, given the `step` of the remaining ones."""
    return np.asarray(-coupling[:, -1] - coupling[:, :-1] @ step)
