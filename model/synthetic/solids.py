"""Boxes, cylinders and ellipsoids: the objects and furniture of procedural scenes."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from labeltool_model.jit import kernel


class SolidKind(IntEnum):
    BOX = 0
    CYLINDER = 1
    """Its axis is the solid's third."""
    ELLIPSOID = 2


class Solid(NamedTuple):
    """A convex primitive. Lengths are mm in the scene's frame."""

    kind: SolidKind
    center: np.ndarray
    """(3,)."""
    axes: np.ndarray
    """(3, 3) orthonormal rows."""
    half_extents: np.ndarray
    """(3,) along `axes`."""

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the approximate signed distances (...) in mm of `points` (..., 3), negative inside."""
        local = (points - self.center) @ self.axes.T
        if self.kind == SolidKind.ELLIPSOID:
            radii = np.linalg.norm(local / self.half_extents, axis=-1) + 1e-9
            return np.asarray(np.linalg.norm(local, axis=-1) * (1 - 1 / radii))
        excess = np.abs(local) - self.half_extents
        if self.kind == SolidKind.CYLINDER:
            excess[..., 0] = np.hypot(local[..., 0], local[..., 1]) - self.half_extents[0]
            excess[..., 1] = -np.inf
        return np.asarray(np.linalg.norm(excess.clip(0), axis=-1) + excess.max(-1).clip(max=0))


@kernel
def render_solid(
    z_buffer: np.ndarray, focal: float, kind: int, center: np.ndarray, to_unit: np.ndarray, radius: float
) -> None:
    """Render a solid into the square float32 `z_buffer` of a camera with a centered principal point.

    `center` (3,) and the bounding `radius` are camera mm. `to_unit` (3, 3) maps camera offsets from
    `center` to the frame in which the solid has half extents of 1.
    """
    size = len(z_buffer)
    principal_point, first_row, last_row, first_column, last_column = (size - 1) / 2, 0, size, 0, size
    if center[2] > 1.5 * radius:
        margin = 1.3 * focal * radius / (center[2] - radius) + 1
        u, v = (
            focal * center[0] / center[2] + principal_point,
            focal * center[1] / center[2] + principal_point,
        )
        first_column, last_column = max(int(u - margin), 0), min(int(u + margin) + 1, size)
        first_row, last_row = max(int(v - margin), 0), min(int(v + margin) + 1, size)
    origin, direction = np.zeros(3), np.zeros(3)
    for axis in range(3):
        for k in range(3):
            origin[axis] -= to_unit[axis, k] * center[k]
    round_axis_count = 0 if kind == 0 else kind + 1
    for row in range(first_row, last_row):
        for column in range(first_column, last_column):
            x, y = (column - principal_point) / focal, (row - principal_point) / focal
            entry, leave, a, b, c = 0.0, np.inf, 0.0, 0.0, -1.0
            for axis in range(3):
                direction[axis] = to_unit[axis, 0] * x + to_unit[axis, 1] * y + to_unit[axis, 2]
                if axis < round_axis_count:
                    a, b, c = (
                        a + direction[axis] ** 2,
                        b + direction[axis] * origin[axis],
                        c + origin[axis] ** 2,
                    )
                else:
                    first, second = (
                        (-1 - origin[axis]) / direction[axis],
                        (1 - origin[axis]) / direction[axis],
                    )
                    entry, leave = max(entry, min(first, second)), min(leave, max(first, second))
            if round_axis_count:
                if b * b < a * c:
                    continue
                root = np.sqrt(b * b - a * c)
                entry, leave = max(entry, (-b - root) / a), min(leave, (-b + root) / a)
            if 0 < entry < leave:
                z_buffer[row, column] = min(z_buffer[row, column], entry)
