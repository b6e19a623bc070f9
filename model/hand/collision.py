"""Penetration depth between the capsules of a hand."""

import numpy as np

from labeltool_model.hand.anatomy import CAPSULES, COLLISION_PAIRS
from labeltool_model.jit import kernel


@kernel
def compute_penetration(
    spheres: np.ndarray, first: int, second: int
) -> tuple[float, float, float, float, float, float]:
    """Return the penetration depth in mm of capsules `first` and `second`, negative if they are disjoint.

    `spheres` (S, 4) is in world mm. The depth is followed by the closest points' parameters (0-1) along
    the two capsules, and by the unit direction x, y, z from the second point to the first.
    """
    a, b, c, d = CAPSULES[first, 0], CAPSULES[first, 1], CAPSULES[second, 0], CAPSULES[second, 1]
    # The closest points of two segments with directions u and v, whose origins differ by w.
    uu = uv = vv = uw = vw = 1e-9
    for i in range(3):
        u, v, w = spheres[b, i] - spheres[a, i], spheres[d, i] - spheres[c, i], spheres[a, i] - spheres[c, i]
        uu, uv, vv, uw, vw = uu + u * u, uv + u * v, vv + v * v, uw + u * w, vw + v * w
    s = min(max((uv * vw - vv * uw) / (uu * vv - uv * uv + 1e-6), 0.0), 1.0)
    t = min(max((uv * s + vw) / vv, 0.0), 1.0)
    s = min(max((uv * t - uw) / uu, 0.0), 1.0)
    x = spheres[a, 0] * (1 - s) + spheres[b, 0] * s - spheres[c, 0] * (1 - t) - spheres[d, 0] * t
    y = spheres[a, 1] * (1 - s) + spheres[b, 1] * s - spheres[c, 1] * (1 - t) - spheres[d, 1] * t
    z = spheres[a, 2] * (1 - s) + spheres[b, 2] * s - spheres[c, 2] * (1 - t) - spheres[d, 2] * t
    radius_sum = spheres[a, 3] * (1 - s) + spheres[b, 3] * s + spheres[c, 3] * (1 - t) + spheres[d, 3] * t
    distance = np.sqrt(x * x + y * y + z * z) + 1e-9
    return radius_sum - distance, s, t, x / distance, y / distance, z / distance


@kernel
def compute_max_penetration(spheres: np.ndarray) -> float:
    """Return the maximum penetration depth in mm over COLLISION_PAIRS, for `spheres` (S, 4) in mm."""
    max_depth = 0.0
    for pair in range(len(COLLISION_PAIRS)):
        depth = compute_penetration(spheres, COLLISION_PAIRS[pair, 0], COLLISION_PAIRS[pair, 1])[0]
        max_depth = max(max_depth, depth)
    return max_depth
