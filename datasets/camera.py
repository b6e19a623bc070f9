"""A camera with OpenCV's rational or fisheye model. docs/conventions.md defines the axes and units."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labeltool_datasets import fisheye
from labeltool_datasets.errors import InputError

FloatArray = NDArray[np.float64]
DistortionModel = Literal["rational", "fisheye"]

_MAX_NEWTON_ITERATIONS = 20
_FINITE_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics and extrinsics of one view: x right, y down, z forward, pixel centers on integers.

    Parameters
    ----------
    name : str
        Name of the view.
    width, height : int
        Image size in pixels.
    fx, fy, cx, cy : float
        Focal lengths and principal point in pixels.
    distortion : array_like, optional
        Coefficients k1, k2, p1, p2, k3, k4, k5, k6, or k1, k2, k3, k4 of a fisheye. Padded to 8 with zeros.
    rotation, translation : array_like, optional
        World-to-camera transform: a (3, 3) matrix and a (3,) vector in mm.
    posed : bool, optional
        False if the extrinsics are unknown.
    distortion_model : {"rational", "fisheye"}, optional
        The OpenCV model that `distortion` belongs to.
    """

    name: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: FloatArray = field(default_factory=lambda: np.zeros(8))
    rotation: FloatArray = field(default_factory=lambda: np.eye(3))
    translation: FloatArray = field(default_factory=lambda: np.zeros(3))
    posed: bool = True
    distortion_model: DistortionModel = "rational"

    def __post_init__(self) -> None:
        coefficients = np.trim_zeros(np.asarray(self.distortion, float).ravel(), "b")
        if self.distortion_model not in get_args(DistortionModel):
            raise InputError(
                f"Camera {self.name} has the distortion_model {self.distortion_model!r}. "
                "Use 'rational' or 'fisheye'."
            )
        if self.distortion_model == "fisheye" and len(coefficients) > 4:
            raise InputError(
                f"Camera {self.name} has {len(coefficients)} distortion coefficients, but the fisheye model "
                "has 4. Check the model's name in its calibration."
            )
        if len(coefficients) > 8:
            raise InputError(
                f"Camera {self.name} has thin-prism or tilt distortion terms, which are not supported. "
                f"It has {len(coefficients)} coefficients; calibrate it with at most 8."
            )
        arrays = {
            "distortion": np.pad(coefficients, (0, 8 - len(coefficients))),
            "rotation": np.array(self.rotation, float).reshape(3, 3),
            "translation": np.array(self.translation, float).reshape(3),
        }
        for key, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, key, array)
        for key in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, key, float(getattr(self, key)))
        for key in ("width", "height"):
            object.__setattr__(self, key, int(getattr(self, key)))
        parameters = np.concatenate([[self.fx, self.fy, self.cx, self.cy], *map(np.ravel, arrays.values())])
        if not np.isfinite(parameters).all() or min(self.fx, self.fy) <= 0:
            raise InputError(
                f"Camera {self.name} needs positive focal lengths and finite values. Check its calibration."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.name, self.fx, self.fy, self.cx, self.cy))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the cached `pixel_rays`, which take megabytes."""
        return {name: value for name, value in vars(self).items() if name != "pixel_rays"}

    @cached_property
    def _to_world_rotation(self) -> FloatArray:
        # Invert instead of transposing: the matrices that MV-hands publishes are not orthonormal.
        return np.linalg.inv(self.rotation).astype(float)

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height in pixels."""
        return self.width, self.height

    @property
    def center(self) -> FloatArray:
        """The optical center, (3,) in world mm."""
        return self.to_world(np.zeros(3))

    def to_camera(self, world: ArrayLike) -> FloatArray:
        """Transform points from the world frame to the camera frame.

        Parameters
        ----------
        world : array_like
            Points (..., 3) in world mm.

        Returns
        -------
        numpy.ndarray
            Points (..., 3) in mm in the camera frame.
        """
        return np.asarray(world, float) @ self.rotation.T + self.translation

    def to_world(self, local: ArrayLike) -> FloatArray:
        """Transform points from the camera frame to the world frame.

        Parameters
        ----------
        local : array_like
            Points (..., 3) in mm in the camera frame.

        Returns
        -------
        numpy.ndarray
            Points (..., 3) in world mm.
        """
        return (np.asarray(local, float) - self.translation) @ self._to_world_rotation.T

    def project(self, world: ArrayLike) -> FloatArray:
        """Project points into the raw, distorted image.

        Parameters
        ----------
        world : array_like
            Points (..., 3) in world mm.

        Returns
        -------
        numpy.ndarray
            Pixel coordinates (..., 2) as u, v. NaN for a point at or behind the camera plane.
        """
        local = self.to_camera(world)
        depth = np.where(local[..., 2] > 0, local[..., 2], np.nan)
        x, y = self._distort(local[..., 0] / depth, local[..., 1] / depth)
        return np.stack([self.fx * x + self.cx, self.fy * y + self.cy], axis=-1)

    def is_in_view(self, world: ArrayLike) -> NDArray[np.bool_]:
        """Return (...) whether points (..., 3), in world mm, project to within one pixel of the image."""
        pixels = self.project(world)
        return np.asarray(((pixels >= -1) & (pixels <= (self.width, self.height))).all(-1))

    def is_near_image(self, u: float, v: float) -> bool:
        """Return whether the pixel `u`, `v` is outside the image by at most a quarter of the image's size."""
        return abs(u / self.width - 0.5) <= 0.75 and abs(v / self.height - 0.5) <= 0.75

    def unproject(self, uv: ArrayLike, z: ArrayLike) -> FloatArray:
        """Back-project pixels of the raw, distorted image to 3D points.

        Parameters
        ----------
        uv : array_like
            Pixel coordinates (..., 2).
        z : array_like
            Depths (...) in mm along the optical axis.

        Returns
        -------
        numpy.ndarray
            Points (..., 3) in world mm.
        """
        return self.to_world(self._unproject_to_unit_depth(uv) * np.asarray(z, float)[..., None])

    def compute_ray(self, uv: ArrayLike) -> FloatArray:
        """Return world-frame unit directions (..., 3) from `center` through the pixels `uv` (..., 2)."""
        direction = self._unproject_to_unit_depth(uv) @ self._to_world_rotation.T
        return direction / np.linalg.norm(direction, axis=-1, keepdims=True)

    def compute_pixels_per_mm(self, local: FloatArray) -> float:
        """Return the approximate image scale at the point `local`, (3,) in mm in the camera frame."""
        return self.fx / float(np.linalg.norm(local) if self.distortion_model == "fisheye" else local[2])

    @cached_property
    def pixel_rays(self) -> NDArray[np.float32]:
        """Undistorted x/z and y/z of every pixel, (height, width, 2), in the camera frame."""
        grid = np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1)
        return np.ascontiguousarray(self._unproject_to_unit_depth(grid)[..., :2], np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        if self.distortion_model == "rational":
            del values["distortion_model"]  # the key is optional, so that stored rig digests stay valid
        return {key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in values.items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Build a camera from the `values` that `to_dict` returns."""
        return cls(**values)

    def _distort(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Apply the distortion model to the normalized image coordinates `x` and `y`."""
        if self.distortion_model == "fisheye":
            return fisheye.distort(x, y, tuple(self.distortion[:4]))
        if not self.distortion.any():
            return x, y
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        )

    def _unproject_to_unit_depth(self, uv: ArrayLike) -> FloatArray:
        """Return the camera-frame points (..., 3) at z = 1 that project to the pixels `uv` (..., 2)."""
        pixels = np.asarray(uv, float)
        x, y = self._undistort((pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy)
        return np.stack([x, y, np.ones_like(x)], axis=-1)

    def _undistort(self, distorted_x: FloatArray, distorted_y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Invert `_distort` for the normalized image coordinates `distorted_x` and `distorted_y`."""
        if self.distortion_model == "fisheye":
            return fisheye.undistort(distorted_x, distorted_y, tuple(self.distortion[:4]))
        if not self.distortion.any():
            return distorted_x, distorted_y
        # Newton's method: fixed-point iteration converges slowly at the edge of a wide-angle image.
        x, y, step = distorted_x, distorted_y, _FINITE_DIFFERENCE_STEP
        for _ in range(_MAX_NEWTON_ITERATIONS):
            current_x, current_y = self._distort(x, y)
            residual_x, residual_y = distorted_x - current_x, distorted_y - current_y
            if not (np.abs(residual_x) + np.abs(residual_y) > 1e-10).any():
                break
            shifted_in_x, shifted_in_y = self._distort(x + step, y), self._distort(x, y + step)
            a, b, d = (
                (shifted_in_x[0] - current_x) / step,
                (shifted_in_y[0] - current_x) / step,
                (shifted_in_y[1] - current_y) / step,
            )
            # The Jacobian [[a, b], [b, d]] is symmetric. Take no step where it is not invertible.
            determinant = np.where(a * d - b * b > 1e-3, a * d - b * b, np.inf)
            x = x + np.clip((d * residual_x - b * residual_y) / determinant, -0.5, 0.5)
            y = y + np.clip((a * residual_y - b * residual_x) / determinant, -0.5, 0.5)
        return x, y
