import numpy as np
import pytest
import torch

from labeltool_model.baselines.generative.images import GaussianImages, compute_gaussian_images
from labeltool_model.baselines.generative.loss import (
    LossWeights,
    compute_collision_loss,
    compute_dissimilarity,
    compute_generative_terms,
    compute_joint_loss,
    project_gaussians,
)
from labeltool_model.hand.anatomy import ANGLE_BONE, INDEX, MAX_ANGLES, MIDDLE, POSE_ANGLES, POSE_DIM
from labeltool_model.hand.kinematics_torch import PoseTensors, compute_forward_kinematics
from labeltool_model.hand.shape import Shape


def test_project_gaussians_pinhole_camera_matches_the_published_formula():
    camera = GaussianImages(None, np.eye(3)[None, None], np.zeros((1, 1, 3)), np.array([[500.0]]))
    projected = project_gaussians(torch.tensor([[[20, -40, 1000, 10.0]]]), camera)
    assert projected.flatten().tolist() == [10, -20, 990, 5]


@pytest.mark.parametrize("shift", [(0, 0, 12), (0, 0, -12), (15, 0, 0), (0, -15, 0)])
def test_dissimilarity_shifted_pose_increases_along_the_shift(sampled_sequence, shift):
    sequence, frame_indices, clouds = sampled_sequence
    pose = PoseTensors.from_parameters(sequence.pose_parameters[frame_indices], sequence.shape)
    images = compute_gaussian_images(clouds)
    translation = torch.tensor(shift, dtype=torch.float32, requires_grad=True)
    true_loss, shifted_loss = (
        compute_dissimilarity(compute_forward_kinematics(candidate, sequence.shape).gaussians, images)
        for candidate in (pose, pose._replace(wrist=pose.wrist + translation))
    )
    shifted_loss.sum().backward()
    assert (true_loss < shifted_loss).all()
    assert translation.grad @ translation > 0


def test_collision_loss_crossed_fingers_increases():
    poses = np.zeros((2, POSE_DIM))
    index_abduction, middle_abduction = (list(ANGLE_BONE).index(bone) + 1 for bone in (INDEX, MIDDLE))
    poses[1, POSE_ANGLES][[index_abduction, middle_abduction]] = -0.25, 0.25
    rest_loss, crossed_loss = compute_collision_loss(
        compute_forward_kinematics(PoseTensors.from_parameters(poses, Shape()), Shape()).gaussians
    )
    assert crossed_loss > 1.5 * rest_loss


def test_generative_terms_limit_and_bone_violations_use_published_weights(sampled_sequence):
    poses = np.zeros((1, POSE_DIM))
    poses[0, POSE_ANGLES][0] = MAX_ANGLES[0] + 0.2
    pose = PoseTensors.from_parameters(poses, Shape())
    pose.bone_scales[0, 2] = 1.1  # A bone of 40 mm.
    terms = compute_generative_terms(
        pose,
        compute_forward_kinematics(pose, Shape()),
        compute_gaussian_images(sampled_sequence[2].take([0])),
        LossWeights(),
    )
    assert terms["limit"].item() == pytest.approx(0.5 * 0.2**2, rel=1e-3)
    assert terms["bone"].item() == pytest.approx(1e-4 * 4**2, rel=1e-3)


def test_joint_loss_point_or_ray_label_penalizes_distance_beyond_slack_radius():
    joint, label = torch.zeros(1, 1, 3), torch.tensor([[[0, 30, 40.0]]])
    point, ray = torch.eye(3)[None, None], torch.diag(torch.tensor([1, 1, 0.0]))[None, None]
    assert compute_joint_loss(joint, label, point, 20).item() == pytest.approx(30**2)
    assert compute_joint_loss(joint, label, ray, 20).item() == pytest.approx(10**2)
    assert compute_joint_loss(joint, label, point, 60).item() == 0
