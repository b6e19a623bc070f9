"""One camera's parameters as read from a calibration file, before they are matched to images."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from labeltool_datasets.camera import Camera, DistortionModel, FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_COORDINATE_MM
from labeltool_datasets.structured_files import parse_float_array
from labeltool_datasets.units import MM_PER_UNIT

ImageSize = tuple[int, int]
Intrinsics = tuple[float, float, float, float]
type ColorCalibration = CameraParameters | Literal["aligned", "unaligned"] | None

# By `normalize_key`, the names that OpenCV, ROS, Kalibr, camodocal and the RealSense SDK give each model.
_DISTORTION_MODELS: dict[str, DistortionModel] = {
    **dict.fromkeys(("", "none", "pinhole", "opencv", "plumbbob", "radtan", "radialtangential"), "rational"),
    **dict.fromkeys(("rational", "rationalpolynomial", "brownconrady"), "rational"),
    # rs2_project_point_to_pixel applies both like OpenCV, but for a second-order tangential term. The SR300's
    # depth is the exception, which readers/realsense.py converts.
    **dict.fromkeys(("modifiedbrownconrady", "inversebrownconrady"), "rational"),
    **dict.fromkeys(("fisheye", "opencvfisheye", "equidistant", "equi"), "fisheye"),
    **dict.fromkeys(("kannalabrandt", "kannalabrandt4", "kannalabrandt8", "kb4"), "fisheye"),
}
_MAX_SKEW_RATIO = 0.01


@dataclass(frozen=True)
class CameraParameters:
    """One camera's calibration.

    `intrinsics` maps an image's (width, height), or None for any size, to fx, fy, cx, cy. `pose` is the (3,
    4) or (4, 4) world-to-camera transform; its translation is in mm if `is_in_mm`, and otherwise in an
    unspecified unit. `names` holds every name of the camera in the file. `depth_scale` is in mm per stored
    value, if the file states it. `color` is what the file states about the camera's color images; the pose of
    a color camera transforms this camera's frame to its own.
    """

    intrinsics: Mapping[ImageSize | None, Intrinsics]
    distortion: ArrayLike = ()
    pose: FloatArray | None = None
    is_in_mm: bool = True
    names: tuple[str, ...] = ()
    distortion_model: DistortionModel = "rational"
    depth_scale: float | None = None
    color: ColorCalibration = None

    def make_camera(self, name: str, size: ImageSize, origin: object) -> Camera:
        """Return the validated camera `name` for images of `size`; `origin` prefixes the errors."""
        size_description = f"the images of {name} are {size[0]}x{size[1]}"
        intrinsics = self.intrinsics.get(size) or self.intrinsics.get(None)
        if intrinsics is None:
            sizes = " or ".join(
                f"{known_size[0]}x{known_size[1]}" for known_size in self.intrinsics if known_size
            )
            raise InputError(
                f"{origin} does not match the cameras: it calibrates {sizes} images, but {size_description}. "
                "Use the depth camera's calibration at the recorded resolution."
            )
        pose = np.eye(4) if self.pose is None else self.pose
        try:
            camera = Camera(
                name,
                *size,
                *intrinsics,
                distortion=np.asarray(self.distortion, float),
                rotation=pose[:3, :3],
                translation=pose[:3, 3],
                posed=self.pose is not None,
                distortion_model=self.distortion_model,
            )
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        if not (0 < camera.cx < size[0] and 0 < camera.cy < size[1]):
            raise InputError(
                f"{origin} does not match the cameras: its principal point is ({camera.cx:g}, "
                f"{camera.cy:g}), but {size_description}. "
                "Give fx, fy, cx, cy in pixels of the recorded resolution."
            )
        if not all(0.05 * max(size) < focal < 100 * max(size) for focal in (camera.fx, camera.fy)):
            raise InputError(
                f"{origin}: the focal lengths of {name}, {camera.fx:g} and {camera.fy:g}, are implausible, "
                f"since {size_description}. Give them in pixels, not in millimeters."
            )
        if np.abs([*camera.translation, *camera.distortion]).max() > MAX_COORDINATE_MM:
            raise InputError(
                f"{origin}: the translation or distortion of {name} exceeds {MAX_COORDINATE_MM:,.0f}. "
                "Calibrate again."
            )
        rotation = camera.rotation
        # The tolerance admits MV-hands, whose published rotations have scale errors of up to 0.8%.
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.03) or np.linalg.det(rotation) < 0:
            raise InputError(f"{origin}: the rotation of {name} is singular or mirrored. Calibrate again.")
        return camera


def parse_intrinsics(matrix: Any) -> Intrinsics:
    """Return fx, fy, cx, cy of the row-major 3x3 camera `matrix`."""
    fx, skew, cx, _, fy, cy, *last_row = parse_float_array(matrix, 9)
    if not np.allclose(last_row, [0, 0, 1]):
        raise ValueError("the camera matrix must be written row by row, ending in 0, 0, 1")
    if abs(skew) > _MAX_SKEW_RATIO * fx > 0:
        raise ValueError(f"the camera matrix has a skew of {skew:g}; calibrate with the skew fixed at 0")
    return fx, fy, cx, cy


def parse_image_size(width: Any, height: Any) -> ImageSize:
    """Return `width` and `height`, which are numbers or strings, as integers."""
    return int(float(width)), int(float(height))


def make_pose(rotation: Any, translation: Any) -> FloatArray:
    """Return a (4, 4) transform from `rotation` (row-major matrix or Rodrigues vector) and `translation`."""
    values, pose = parse_float_array(rotation), np.eye(4)
    if len(values) == 3:
        from scipy.spatial.transform import Rotation

        values = Rotation.from_rotvec(values).as_matrix()
    pose[:3, :3], pose[:3, 3] = values.reshape(3, 3), parse_float_array(translation, 3)
    return pose


def parse_pose_in_meters(matrix: Any) -> FloatArray:
    """Return the row-major 3x4 or 4x4 transform `matrix`, which is in meters, as (4, 4) in mm."""
    pose = np.eye(4)
    pose[:3] = parse_float_array(matrix).reshape(-1, 4)[:3] * [1, 1, 1, 1000]
    return pose


def normalize_key(key: Any) -> str:
    """Return the lowercase letters and digits of `key`."""
    return re.sub(r"[\W_]", "", str(key)).lower()


def parse_distortion_model(name: Any) -> DistortionModel:
    """Return the model that a calibration calls `name`; raise ValueError if it is not supported."""
    if model := _DISTORTION_MODELS.get(normalize_key(name)):
        return model
    raise ValueError(
        f"the {name} distortion model is not supported; calibrate with OpenCV's standard or fisheye model"
    )


def parse_boolean(value: Any) -> bool:
    """Return the boolean `value`, which YAML and XML give as a string."""
    return normalize_key(value) not in ("", "0", "00", "false", "no", "off", "none")


def parse_depth_scale(document: Mapping[str, Any]) -> float | None:
    """Return the mm per stored value that a key of `document`, such as depth_scale, states, or None."""
    for key, value in document.items():
        if re.fullmatch(r"(rgbd)?depth(map)?(scale|factor|units?)", normalize_key(key)):
            if str(value).strip().lower() in MM_PER_UNIT:
                return MM_PER_UNIT[str(value).strip().lower()]
            (scale,) = parse_float_array([value], 1)
            if scale <= 0:
                raise ValueError(f"{key} is {scale:g}, and must be positive")
            # Meters per count (RealSense), mm per count (BOP) and counts per meter (Open3D, ORB-SLAM) have
            # disjoint ranges for units between 0.02 and 20 mm.
            return float(f"{1000 * scale if scale < 0.02 else scale if scale < 50 else 1000 / scale:.6g}")
    return None
