"""The terms of the generative loss. Each has one value per frame."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from labeltool_model.baselines.generative.images import GaussianImages
from labeltool_model.hand.anatomy import MAX_ANGLES, MIN_ANGLES
from labeltool_model.hand.kinematics_torch import GAUSSIAN_PARTS, PosedHand, PoseTensors

_PROJECTED_STD_FACTOR = 0.6
"""Projected Gaussians are narrowed by this factor; at their full width, adjacent fingers merge."""


class LossWeights(NamedTuple):
    """The defaults are the published ones, for lengths in mm."""

    dissimilarity: float = 0.6
    collision: float = 0.6
    bone: float = 1e-4
    limit: float = 0.5
    joint: float = 8e-6


def project_gaussians(gaussians: Tensor, images: GaussianImages) -> Tensor:
    """Project `gaussians` (N, G, 4) in world mm to (N, V, G, 4): u, v, surface depth, standard deviation."""
    axes = gaussians.new_tensor(images.axes)
    camera_centers = gaussians.new_tensor(images.camera_centers)
    centers = (gaussians[:, None, :, :3] - camera_centers[:, :, None]) @ axes.transpose(-1, -2)
    depth, std = centers[..., 2].clamp(min=1), gaussians[:, None, :, 3]
    scale = gaussians.new_tensor(images.focal_lengths)[..., None] / depth
    return torch.stack([centers[..., 0] * scale, centers[..., 1] * scale, depth - std, std * scale], -1)


def _compute_overlaps(first: Tensor, second: Tensor, depth_range: Tensor | float) -> Tensor:
    """Return (..., A, B) the overlaps of the 2D Gaussians `first` (..., A, 4) and `second` (..., B, 4).

    An overlap decreases linearly to zero at a depth difference of `depth_range` mm.
    """
    u1, v1, depth1, std1 = first[..., :, None, :].unbind(-1)
    u2, v2, depth2, std2 = second[..., None, :, :].unbind(-1)
    variance_sum = std1 * std1 + std2 * std2 + 1e-6
    exponent = ((u1 - u2) ** 2 + (v1 - v2) ** 2) / (-2 * variance_sum)
    overlaps = 2 * math.pi * (std1 * std2) ** 2 / variance_sum * torch.exp(exponent.clamp(min=-30))
    return overlaps * (1 - (depth1 - depth2).abs() / depth_range).clamp(min=0)


def compute_dissimilarity(gaussians: Tensor, images: GaussianImages) -> Tensor:
    """Return (N,) the negative overlap of `gaussians` with `images`, divided by the images' self-overlap.

    Each image Gaussian's term saturates at its self-overlap, or the loss would reward coincident fingers.
    """
    max_count = max(int((images.gaussians[..., 3] > 0).sum(-1).max()), 1)
    observed = gaussians.new_tensor(images.gaussians[:, :, :max_count])
    self_overlap = _compute_overlaps(observed, observed, 2 * float(gaussians[..., 3].detach().mean())).sum(-1)
    projected = project_gaussians(gaussians, images) * gaussians.new_tensor([1, 1, 1, _PROJECTED_STD_FACTOR])
    overlap = _compute_overlaps(observed, projected, 2 * gaussians[:, None, None, :, 3]).sum(-1)
    saturated_overlap = self_overlap * torch.tanh(2 * overlap / (self_overlap + 1e-6))
    return -saturated_overlap.sum((1, 2)) / (self_overlap.sum((1, 2)) + 1e-6)


def compute_collision_loss(gaussians: Tensor) -> Tensor:
    """Return (N,) the 3D overlap of `gaussians` (N, G, 4) on different parts, relative to self-overlap."""
    # With half the standard deviation, Gaussians whose spheres only touch have almost no overlap.
    variance = (gaussians[..., 3] / 2) ** 2
    variance_sum = variance[:, :, None] + variance[:, None]
    squared_distances = (gaussians[:, :, None, :3] - gaussians[:, None, :, :3]).square().sum(-1)
    amplitudes = (variance[:, :, None] * variance[:, None] / variance_sum) ** 1.5
    overlaps = amplitudes * torch.exp((squared_distances / (-2 * variance_sum)).clamp(min=-30))
    pair_mask = gaussians.new_tensor(GAUSSIAN_PARTS[:, None] < GAUSSIAN_PARTS)
    return (overlaps * pair_mask).sum((1, 2)) / overlaps.diagonal(dim1=1, dim2=2).sum(1)


def compute_joint_loss(joints: Tensor, positions: Tensor, information: Tensor, slack_radius: float) -> Tensor:
    """Return (N,) the summed squared mm beyond `slack_radius` from `joints` to `positions` (N, J, 3).

    Where `information` (N, J, 3, 3) has rank two, as for a 2D label, the distance is to the label's ray.
    """
    differences = (joints - positions)[..., None]
    distances = ((differences.transpose(-1, -2) @ information @ differences)[..., 0, 0] + 1e-6).sqrt()
    return (distances - slack_radius).clamp(min=0).square().sum(1)


def compute_generative_terms(
    pose: PoseTensors, hand: PosedHand, images: GaussianImages, weights: LossWeights
) -> dict[str, Tensor]:
    """Return the weighted unsupervised terms, (N,) each. `hand` is the forward kinematics of `pose`."""
    clamped_angles = pose.angles.clamp(pose.angles.new_tensor(MIN_ANGLES), pose.angles.new_tensor(MAX_ANGLES))
    terms = {
        "collision": weights.collision * compute_collision_loss(hand.gaussians),
        "bone": weights.bone * hand.bone_length_changes.square().sum(1),
        "limit": weights.limit * (pose.angles - clamped_angles).square().sum(1),
    }
    if weights.dissimilarity:
        terms["dissimilarity"] = weights.dissimilarity * compute_dissimilarity(hand.gaussians, images)
    return terms
