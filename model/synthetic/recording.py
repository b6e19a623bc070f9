"""A synthetic recording of a moving hand, with ground truth joints."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation, RotationSpline

from labeltool_datasets.camera import Camera
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_model.hand.anatomy import CAPSULES
from labeltool_model.hand.kinematics import compute_joints, compute_spheres
from labeltool_model.hand.pose_prior import sample_angles
from labeltool_model.hand.render import rasterize_capsules, rasterize_disc
from labeltool_model.hand.shape import Shape, sample_shape
from labeltool_model.synthetic.sensor import Sensor, simulate_depth

CAMERA_DISTANCE_MM = 600.0
"""The distance from each camera to the center of the hand's range of motion."""
_KEYFRAME_INTERVAL = 14
_CAMERA_YAWS_DEGREES = (0, 55, -50, 105, -100, 28, -25, 150)


@dataclass(frozen=True)
class SyntheticSequence:
    """A hand that moves between a camera rig and a wall. The world frame is the first camera's frame."""

    shape: Shape
    pose_parameters: np.ndarray
    """(F, POSE_DIM)."""
    cameras: tuple[Camera, ...]
    seed: int

    @property
    def joints(self) -> np.ndarray:
        """(F, 21, 3) world mm."""
        return compute_joints(self.pose_parameters, self.shape)

    def render_depth(self, view: int, frame: int) -> np.ndarray:
        """Return the depth image (H, W) of `frame` in `view`, in uint16 mm, with simulated sensor noise."""
        camera = self.cameras[view]
        intrinsics = (camera.fx, camera.fy, camera.cx, camera.cy)
        spheres = compute_spheres(self.pose_parameters[frame], self.shape)
        depth = np.full((camera.height, camera.width), np.inf, np.float32)
        rasterize_capsules(
            depth, intrinsics, np.c_[camera.to_camera(spheres[:, :3]), spheres[:, 3]], CAPSULES
        )
        wall_center = camera.to_camera([0, 0, CAMERA_DISTANCE_MM + 550])
        rasterize_disc(depth, intrinsics, wall_center, -camera.rotation[:, 2], 700.0)
        rng = np.random.default_rng([self.seed, view, frame])
        return np.rint(simulate_depth(depth, Sensor(), CAMERA_DISTANCE_MM / camera.fx, rng)).astype(np.uint16)

    def make_source(self, name: str) -> RecordingSource:
        """Return an importable recording called `name`, whose frames are rendered on demand."""
        views = tuple(
            ViewSource(camera, 1.0, partial(self.render_depth, k)) for k, camera in enumerate(self.cameras)
        )
        return RecordingSource(name, len(self.pose_parameters), views)


def generate_sequence(
    frame_count: int, view_count: int = 2, seed: int = 0, is_left: bool = False
) -> SyntheticSequence:
    """Return a random hand that faces the first camera and interpolates between random keyframe poses."""
    rng = np.random.default_rng(seed)
    shape = sample_shape(rng, is_left)
    keyframes = np.arange(frame_count // _KEYFRAME_INTERVAL + 2) * _KEYFRAME_INTERVAL
    key_angles = sample_angles(rng, len(keyframes))
    key_angles[0] *= 0.15
    perturbations = Rotation.from_rotvec(rng.normal(0, [18, 35, 15], (len(keyframes), 3)), degrees=True)
    key_rotations = perturbations * Rotation.from_euler("z", 180, degrees=True)
    key_centers = rng.normal([0, 0, CAMERA_DISTANCE_MM], [35, 20, 30], (len(keyframes), 3))
    frame_indices = np.arange(frame_count)
    rotations = RotationSpline(keyframes, key_rotations)(frame_indices)
    centers = PchipInterpolator(keyframes, key_centers)(frame_indices)
    angles = PchipInterpolator(keyframes, key_angles)(frame_indices)
    poses = np.c_[centers - rotations.apply([0, 80, 0]), rotations.as_rotvec(), angles]
    cameras = tuple(_make_camera(view, yaw) for view, yaw in enumerate(_CAMERA_YAWS_DEGREES[:view_count]))
    return SyntheticSequence(shape, poses, cameras, seed)


def _make_camera(view: int, yaw_degrees: float) -> Camera:
    """Return the camera of index `view`, rotated by `yaw_degrees` about the center of the hand's range."""
    rotation = Rotation.from_euler("yx", [yaw_degrees, 8 * (view > 0)], degrees=True).as_matrix()
    center = np.array([0, 0, CAMERA_DISTANCE_MM])
    translation = center - rotation @ center
    return Camera(f"cam{view}", 400, 300, 400, 400, 199.5, 149.5, rotation=rotation, translation=translation)
