from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from labeltool_datasets.camera import Camera
from labeltool_model.baselines.preview.crops import (
    BACKGROUND_VALUE,
    CROP_RADIUS_MM,
    CROP_SIZE,
    Crops,
    crop_depth,
)
from labeltool_model.baselines.preview.network import PreView
from labeltool_model.baselines.preview.objective import (
    LossVariant,
    ViewPairs,
    compute_joint_loss,
    fit_probe,
    make_objective,
)
from labeltool_model.network.training import Trainer, TrainingPhase

CAMERA = Camera("cam", 320, 240, 300, 300, 159.5, 119.5)


def render_rectangle(center):
    """Return a depth image of an 80 by 40 mm rectangle at `center`, in front of a wall."""
    points = CAMERA.pixel_rays * center[2] - center[:2]
    return np.where((np.abs(points) < [40, 20]).all(-1), center[2], 2000).astype(np.uint16)


@settings(max_examples=20)
@given(st.integers(-80, 80), st.integers(-60, 60), st.integers(400, 800), st.sampled_from([1.0, -1.0]))
def test_crop_depth_with_or_without_hint_is_metric_and_centered(x, y, z, mirror):
    center = np.array([x, y, z], float)
    translated_camera = replace(CAMERA, translation=[50, 0, 900])
    for crop in (
        crop_depth(render_rectangle(center), 1, translated_camera, hint, mirror)
        for hint in (center + 15, None)
    ):
        assert np.allclose(crop.centers, center * [mirror, 1, 1], atol=3)
        area = (crop.images == 0).sum() * (2 * CROP_RADIUS_MM / CROP_SIZE) ** 2
        assert area == pytest.approx(80 * 40, rel=0.2)
        assert set(crop.images.ravel()) == {0, BACKGROUND_VALUE}


def test_crop_depth_empty_image_or_hint_behind_camera_is_not_visible():
    assert not crop_depth(np.zeros((240, 320), np.uint16), 1, CAMERA, None, 1).is_visible
    assert not crop_depth(
        render_rectangle(np.array([0, 0, 500])), 1, CAMERA, np.array([0, 0, -500.0]), 1
    ).is_visible


def test_preview_published_size_has_dcgan_layers_with_swapped_activations():
    network = PreView(range(14), 64, 50)
    convolutions = [m.out_channels for m in network.modules() if hasattr(m, "out_channels")]
    assert convolutions == [64, 128, 256, 512, 50, 512, 256, 128, 64, 1]
    assert network.decoder[1].in_channels == 50 + 3
    encoder_types = {type(layer).__name__ for layer in network.encoder}
    decoder_types = {type(layer).__name__ for layer in network.decoder}
    assert encoder_types - decoder_types == {"Conv2d", "ReLU", "Flatten"}
    assert decoder_types - encoder_types == {"Unflatten", "ConvTranspose2d", "LeakyReLU", "Tanh"}


def test_joint_loss_partial_labels_is_mean_huber_loss_of_labeled_distances():
    target = torch.tensor([[[0.3, 0.4, 0], [0, 3, 4], [np.nan] * 3]])
    assert compute_joint_loss(torch.zeros(1, 3, 3), target).item() == pytest.approx(
        (0.5**2 / 2 + 5 - 0.5) / 2
    )


def make_bar_pairs(count=48):
    """Return views of a bar of random length, vertical and transposed, with one joint at its end."""
    heights = np.random.default_rng(0).integers(8, 56, count)
    images = np.where(
        (np.arange(CROP_SIZE) < heights[:, None])[..., None] & (abs(np.arange(CROP_SIZE) - 32) < 8),
        0,
        BACKGROUND_VALUE,
    )
    crops = Crops(images.astype(np.int8), np.tile(np.float32([0, 0, 500]), (count, 1)))
    joints = crops.centers[:, None] + np.outer(heights - 32, [0, 2 * CROP_RADIUS_MM / CROP_SIZE, 0])[:, None]
    return ViewPairs(crops, crops.images.transpose(0, 2, 1), np.ones(count, bool), joints)


@pytest.mark.parametrize("target", ["other view", "input"])
def test_objective_without_labels_learns_target_view_and_pose_embedding(target):
    torch.manual_seed(0)
    network, pairs = PreView(["end"], 4, 8), make_bar_pairs()
    losses = make_objective(
        network, pairs, LossVariant(target, uses_labels=False), 8, np.random.default_rng(0)
    )
    assert len(list(Trainer(network).run(TrainingPhase(losses, 2e-2, steps=120)))) == 120
    assert not network.head.weight.any()
    errors = [
        np.abs(network.predict_views(pairs.first) - expected).mean()
        for expected in (pairs.second, pairs.first.images)
    ]
    assert errors[target == "input"] < 0.7 * errors[target != "input"]
    fit_probe(network, pairs)
    assert np.abs(network.predict(pairs.first)[1] - pairs.joints)[..., 1].mean() < 15


def test_adversarial_losses_have_gradients_only_for_their_own_modules():
    network = PreView(["end"], 2, 4)
    network.add_discriminator(condition_on_input=True, condition_on_pose=True)
    terms = make_objective(
        network, make_bar_pairs(), LossVariant(adversary=("input", "pose")), 4, np.random.default_rng(0)
    )()
    for term, expected_modules in (
        ("adversarial", {"encoder", "decoder", "head"}),
        ("discriminator", {"discriminator"}),
    ):
        network.zero_grad()
        terms[term].backward(retain_graph=True)
        assert {
            name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None
        } == expected_modules
