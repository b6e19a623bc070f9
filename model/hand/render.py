"""Rasterization of capsules and discs into depth images."""

import numpy as np

from labeltool_model.jit import kernel


@kernel
def rasterize_capsules(
    depth: np.ndarray,
    intrinsics: tuple[float, float, float, float],
    spheres: np.ndarray,
    capsules: np.ndarray,
) -> None:
    """Render `capsules` (P, 2) of `spheres` (S, 4), in camera mm, into the float32 z-buffer `depth` (H, W).

    `intrinsics` is fx, fy, cx, cy of a pinhole camera. Empty pixels hold infinity.
    """
    fx, fy, cx, cy = intrinsics
    height, width = depth.shape
    for capsule in range(len(capsules)):
        a, b = spheres[capsules[capsule, 0]], spheres[capsules[capsule, 1]]
        length = np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)
        # A capsule is approximated by spheres. At this spacing the surface error is 0.15 mm.
        step_count = int(length / np.sqrt(1.2 * min(a[3], b[3]))) + 1
        for step in range(step_count + 1):
            t = step / step_count
            x, y, z = a[0] + t * (b[0] - a[0]), a[1] + t * (b[1] - a[1]), a[2] + t * (b[2] - a[2])
            radius = a[3] + t * (b[3] - a[3])
            if z < 1.5 * radius:
                continue
            constant = x * x + y * y + z * z - radius * radius
            extent = radius * np.sqrt(x * x + y * y + z * z) / (z * (z - radius))
            left, right = int(cx + fx * (x / z - extent)), int(cx + fx * (x / z + extent)) + 1
            top, bottom = int(cy + fy * (y / z - extent)), int(cy + fy * (y / z + extent)) + 1
            for row in range(max(top, 0), min(bottom, height)):
                v = (row - cy) / fy
                for column in range(max(left, 0), min(right, width)):
                    # The ray (u, v, 1) hits the sphere where quadratic * z² - 2 * linear * z + constant = 0.
                    u = (column - cx) / fx
                    linear, quadratic = u * x + v * y + z, u * u + v * v + 1
                    discriminant = linear * linear - quadratic * constant
                    if discriminant > 0:
                        hit_depth = (linear - np.sqrt(discriminant)) / quadratic
                        depth[row, column] = min(depth[row, column], hit_depth)


@kernel
def rasterize_disc(
    depth: np.ndarray,
    intrinsics: tuple[float, float, float, float],
    center: np.ndarray,
    normal: np.ndarray,
    radius: float,
) -> None:
    """Render a disc with `center` (3,), unit `normal` (3,) and `radius`, in camera mm, into `depth`."""
    fx, fy, cx, cy = intrinsics
    plane_offset = center[0] * normal[0] + center[1] * normal[1] + center[2] * normal[2]
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            u, v = (column - cx) / fx, (row - cy) / fy
            z = plane_offset / (u * normal[0] + v * normal[1] + normal[2])
            squared_distance = (u * z - center[0]) ** 2 + (v * z - center[1]) ** 2 + (z - center[2]) ** 2
            if z > 0 and squared_distance < radius**2:
                depth[row, column] = min(depth[row, column], z)
