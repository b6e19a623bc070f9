"""PreView's semi-supervised loss, the variants of that loss, and the linear probe."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from labeltool_model.baselines.preview.crops import BACKGROUND_VALUE, CROP_RADIUS_MM, CROP_SIZE, Crops
from labeltool_model.baselines.preview.network import Discriminator, PreView
from labeltool_model.network.device import use_mixed_precision
from labeltool_model.network.training import Losses, compute_masked_mean

JOINT_WEIGHT = 10.0
_JITTER_STD_MM = 5.0
"""The standard deviation of the random translation of an input crop."""
_HOLE_SIZE = CROP_SIZE // 2


class LossVariant(NamedTuple):
    """The selection of loss terms."""

    target: Literal["other view", "input", "hole", None] = "other view"
    """The decoder's target. With "hole" it is a context encoder, which inpaints a masked input."""
    uses_labels: bool = True
    """Whether labels train the encoder. Otherwise they only fit a linear probe to its frozen embeddings."""
    adversary: tuple[Literal["input", "pose"], ...] | None = None
    """The inputs that condition the discriminator; None for no adversarial term."""


class ViewPairs(NamedTuple):
    """Crops of N frames from two cameras."""

    first: Crops
    second: np.ndarray
    """(N, CROP_SIZE, CROP_SIZE) the other camera's crop."""
    has_second_view: np.ndarray
    """(N,) whether the hand is visible to that camera."""
    joints: np.ndarray
    """(N, J, 3) mm in the first crops' frame; NaN without a label."""

    def take(self, rows: np.ndarray) -> "ViewPairs":
        return ViewPairs(
            self.first.take(rows), self.second[rows], self.has_second_view[rows], self.joints[rows]
        )

    @property
    def labeled_rows(self) -> np.ndarray:
        """The indices of the rows that have a label."""
        return np.flatnonzero(np.isfinite(self.joints[..., 0]).any(1))


def make_objective(
    network: PreView, pairs: ViewPairs, variant: LossVariant, batch_size: int, rng: np.random.Generator
) -> Losses:
    """Return a function that computes the losses of `variant` on `batch_size` random `pairs`.

    If labels are used, half of each batch is labeled, or all of it if there is no decoder target.
    """
    labeled_rows = pairs.labeled_rows if variant.uses_labels else np.empty(0, int)
    labeled_count = 0
    if len(labeled_rows):
        labeled_count = batch_size // 2 if variant.target else batch_size
    # The paper's best weights: 0.01 with few labels, and 0.1 with pose conditioning.
    adversarial_weight = 0.1 if "pose" in (variant.adversary or ()) else 0.01

    def to_tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=network.device)

    def compute_losses() -> dict[str, Tensor]:
        rows = np.r_[
            rng.choice(labeled_rows, labeled_count),
            rng.integers(len(pairs.has_second_view), size=batch_size - labeled_count),
        ]
        batch = pairs.take(rows)
        images, centers = _jitter_crops(batch.first, rng)
        if variant.target == "other view":
            target_images, has_target = batch.second, batch.has_second_view
        else:
            target_images, has_target = images, np.ones(batch_size, bool)
        if variant.target == "hole":
            images = _mask_random_squares(images, rng)
        inputs = to_tensor(images / np.float32(BACKGROUND_VALUE))
        target_views = to_tensor(target_images / np.float32(BACKGROUND_VALUE))
        mask = to_tensor(has_target)
        labels = batch.joints if variant.uses_labels else np.full_like(batch.joints, np.nan)
        target_joints = to_tensor((labels - centers[:, None]) / CROP_RADIUS_MM)
        with use_mixed_precision(network.device):
            embeddings = network.encode(inputs)
            joints = network.regress_joints(embeddings)
            terms = {"joints": JOINT_WEIGHT * compute_joint_loss(joints, target_joints)}
            if variant.target:
                views = network.decode(embeddings, to_tensor(centers))
                terms["view"] = compute_masked_mean((views - target_views).abs().mean((1, 2)), mask)
            if network.discriminator:
                real_joints = torch.where(target_joints.isfinite(), target_joints, joints.detach())
                generator_loss, discriminator_loss = _compute_adversarial_losses(
                    network.discriminator, inputs, (target_views, real_joints), (views, joints)
                )
                terms["adversarial"] = adversarial_weight * compute_masked_mean(generator_loss, mask)
                terms["discriminator"] = compute_masked_mean(discriminator_loss, mask)
        return terms

    return compute_losses


def compute_joint_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean Huber loss of the distances from `predicted` to `target`, skipping NaN targets.

    Both are (N, J, 3) in units of CROP_RADIUS_MM.
    """
    distances = (predicted - target.nan_to_num()).norm(dim=-1)
    losses = functional.huber_loss(distances, torch.zeros_like(distances), reduction="none")
    return compute_masked_mean(losses, target[..., 0].isfinite())


def _compute_adversarial_losses(
    discriminator: Discriminator, inputs: Tensor, real: tuple[Tensor, Tensor], fake: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the least-squares GAN losses (N,) of the generator and of `discriminator`.

    `real` and `fake` are views with their joints. Each loss has a gradient only for its own network's
    weights, so one backward pass trains both.
    """
    real_views, real_joints = real
    fake_views, fake_joints = fake
    frozen_weights = {name: weight.detach() for name, weight in discriminator.named_parameters()}
    generator_scores = functional_call(discriminator, frozen_weights, (fake_views, inputs, fake_joints))
    real_scores = discriminator(real_views, inputs, real_joints)
    fake_scores = discriminator(fake_views.detach(), inputs, fake_joints.detach())
    return (generator_scores - 1).square() / 2, ((real_scores - 1).square() + fake_scores.square()) / 2


def _jitter_crops(crops: Crops, rng: np.random.Generator) -> Crops:
    """Return `crops` with their centers translated by random whole pixels and depth steps."""
    crop_count = len(crops.centers)
    pixel_size_mm = 2 * CROP_RADIUS_MM / CROP_SIZE
    steps_mm = np.array([pixel_size_mm, pixel_size_mm, CROP_RADIUS_MM / BACKGROUND_VALUE])
    shifts = np.rint(rng.normal(0, _JITTER_STD_MM, (crop_count, 3)) / steps_mm).astype(np.int16)
    margin = np.abs(shifts[:, :2]).max()
    padded = np.pad(
        crops.images, ((0, 0), (margin, margin), (margin, margin)), constant_values=BACKGROUND_VALUE
    )
    windows = np.lib.stride_tricks.sliding_window_view(padded, (CROP_SIZE, CROP_SIZE), (1, 2))
    images = windows[np.arange(crop_count), margin + shifts[:, 1], margin + shifts[:, 0]]
    shifted_depths = (images - shifts[:, 2, None, None]).clip(-BACKGROUND_VALUE, BACKGROUND_VALUE)
    images = np.where(images == BACKGROUND_VALUE, BACKGROUND_VALUE, shifted_depths)
    return Crops(images, crops.centers + shifts * steps_mm)


def _mask_random_squares(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `images` (N, CROP_SIZE, CROP_SIZE), each with a random square of _HOLE_SIZE set to zero."""
    corners = rng.integers(CROP_SIZE - _HOLE_SIZE + 1, size=(2, len(images), 1))
    row_mask, column_mask = (np.arange(CROP_SIZE) - corners) // _HOLE_SIZE == 0
    return np.where(row_mask[:, :, None] & column_mask[:, None], 0, images)


def fit_probe(network: PreView, pairs: ViewPairs) -> None:
    """Fit `network.head` by ridge regression from the frozen embeddings to the labels of `pairs`.

    Leave-one-out cross-validation selects the regularization strength.
    """
    labeled = pairs.take(pairs.labeled_rows)
    embeddings, _ = network.predict(labeled.first)
    offsets = labeled.joints - labeled.first.centers[:, None]
    weight = network.head.weight.data.unflatten(0, (-1, 3))
    bias = network.head.bias.data.unflatten(0, (-1, 3))
    # Joints that are labeled in the same rows share one regression.
    row_masks, groups = np.unique(np.isfinite(offsets[..., 0]), axis=1, return_inverse=True)
    for group, row_mask in enumerate(row_masks.T):
        if row_mask.sum() > 1:
            joints = np.flatnonzero(groups == group)
            targets = offsets[row_mask][:, joints].reshape(row_mask.sum(), -1) / CROP_RADIUS_MM
            ridge = RidgeCV(np.logspace(-3, 3, 13) * (embeddings.var() + 1e-9))
            ridge.fit(embeddings[row_mask].astype(float), targets)
            weight[joints] = weight.new_tensor(ridge.coef_).unflatten(0, (-1, 3))
            bias[joints] = bias.new_tensor(ridge.intercept_).unflatten(0, (-1, 3))
