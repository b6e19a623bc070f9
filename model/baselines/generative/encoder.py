"""An encoder that is trained through the hand model: its outputs are the model's pose and bone lengths."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from labeltool_model.baselines.generative.images import compute_gaussian_images
from labeltool_model.baselines.generative.loss import (
    LossWeights,
    compute_generative_terms,
    compute_joint_loss,
)
from labeltool_model.fitting.label_model import LabelArrays
from labeltool_model.hand.anatomy import ANGLE_COUNT, BONE_COUNT, JOINT_COUNT, POSE_DIM
from labeltool_model.hand.keypoint_markers import Markers
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.hand.kinematics_torch import PoseTensors, compute_forward_kinematics
from labeltool_model.hand.pose_prior import estimate_angle_prior
from labeltool_model.hand.shape import Shape
from labeltool_model.network.architecture import HandNet, NetworkSize, Output
from labeltool_model.network.device import use_mixed_precision
from labeltool_model.network.orientation import look_along
from labeltool_model.network.projection import DEPTH_UNIT, VirtualCameras, project_clouds
from labeltool_model.point_cloud import OCCLUDER, PointClouds

SLACK_RADIUS_MM = 20.0
"""The distance from a label within which the joint loss is zero. It must exceed the labels' bias."""
_MEAN_HAND = Shape()


class GenerativeBatch(NamedTuple):
    """N frames of one recording, labeled or unlabeled."""

    clouds: PointClouds
    labels: LabelArrays
    mirror: float


def _compute_palm_frame(joints: Tensor) -> tuple[Tensor, Tensor]:
    """Return the palm's center (N, 3) and axes (N, 3, 3), as columns, for right-hand `joints` (N, 21, 3)."""
    y_axis = functional.normalize(joints[:, [5, 9, 13, 17]].mean(1) - joints[:, 0])
    lateral = joints[:, [13, 17]].sum(1) - joints[:, [5, 9]].sum(1)
    z_axis = functional.normalize(torch.linalg.cross(lateral, y_axis))
    x_axis = torch.linalg.cross(y_axis, z_axis)
    return joints[:, [0, 5, 9, 13, 17]].mean(1), torch.stack([x_axis, y_axis, z_axis], -1)


class PoseEncoder(HandNet):
    """`HandNet` with an additional head that maps its joints to the hand model's parameters."""

    def __init__(self, size: NetworkSize | None = None) -> None:
        super().__init__(size)
        self.head = nn.Sequential(nn.Linear(3 * JOINT_COUNT, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
        self.to_pose = nn.Linear(256, 3 + ANGLE_COUNT + BONE_COUNT)
        self.to_pose.weight.data *= 0.1
        rest_joints = torch.tensor(compute_joints(np.zeros((1, POSE_DIM)), _MEAN_HAND), dtype=torch.float32)
        self._rest_center, self._rest_axes = _compute_palm_frame(rest_joints)
        self._mean_angles = estimate_angle_prior().mean

    def get_output_layers(self) -> list[nn.Module]:
        return [*super().get_output_layers(), self.to_pose]

    def encode(self, images: Tensor) -> tuple[PoseTensors, Output]:
        """Return the poses in the virtual camera frames of `images`, and the output of `HandNet`."""
        output = super().forward(images)
        with torch.autocast(images.device.type, enabled=False):
            center, palm_axes = _compute_palm_frame(output.joints)
            features = ((output.joints - center[:, None]) @ palm_axes).detach().flatten(1) / DEPTH_UNIT
            parameters = self.to_pose(self.head(features))
            translation, angle_deltas, scale_deltas = parameters.split([3, ANGLE_COUNT, BONE_COUNT], 1)
            axes = palm_axes @ self._rest_axes.to(palm_axes).transpose(1, 2)
            wrist = center + (axes @ (10 * translation - self._rest_center.to(axes))[..., None])[..., 0]
            angles = angle_deltas + angle_deltas.new_tensor(self._mean_angles)
            return PoseTensors(wrist, axes, angles, 1 + 0.1 * scale_deltas), output

    def forward(self, images: Tensor) -> Output:
        # The last channel, which flags palm-aligned projections, is always zero in training.
        pose, output = self.encode(functional.pad(images[..., :-1], (0, 1)))
        with torch.autocast(images.device.type, enabled=False):
            joints = compute_forward_kinematics(pose, _MEAN_HAND).origins[:, :JOINT_COUNT]
            return output._replace(joints=joints)


def compute_generative_losses(
    network: PoseEncoder,
    batch: GenerativeBatch,
    markers: Markers,
    weights: LossWeights,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Return the weighted loss terms of `batch`, projected from random viewpoints.

    Annotator offsets are not removed from the labels; only SLACK_RADIUS_MM compensates for their bias.
    """
    clouds = batch.clouds
    frame_count = len(clouds.counts)
    forward = (
        clouds.centers - clouds.camera_centers[np.arange(frame_count), clouds.packed[:, 0, 3] % OCCLUDER]
    )
    forward = forward / np.linalg.norm(forward, axis=1, keepdims=True) + rng.normal(0, 0.6, (frame_count, 3))
    view_rotations = look_along(forward, rng.standard_normal((frame_count, 3)), batch.mirror)
    centers = clouds.centers + rng.normal(0, 4, (frame_count, 3))
    images = project_clouds(
        clouds, VirtualCameras.for_each_cloud(centers, view_rotations), network.device
    ).images
    with use_mixed_precision(network.device):
        pose, _ = network.encode(images)
    to_tensor = pose.wrist.new_tensor
    to_world = to_tensor(view_rotations).transpose(1, 2)
    wrist = (to_world @ pose.wrist[..., None])[..., 0] + to_tensor(centers)
    pose = pose._replace(wrist=wrist, axes=to_world @ pose.axes)
    hand = compute_forward_kinematics(pose, _MEAN_HAND)
    frame_terms = compute_generative_terms(pose, hand, compute_gaussian_images(clouds), weights)
    terms = {name: term.mean() for name, term in frame_terms.items()}
    information = batch.labels.information * np.isfinite(markers.local_positions[:, :1, None])
    joints = hand.transform_points(markers.bones, to_tensor(np.nan_to_num(markers.local_positions)))
    joint_loss = compute_joint_loss(
        joints, to_tensor(batch.labels.positions), to_tensor(information), SLACK_RADIUS_MM
    )
    return terms | {"joint": weights.joint * joint_loss.mean()}
