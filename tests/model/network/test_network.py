import numpy as np
import pytest
import torch

from labeltool_model.detection.detector import Detector
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import Examples, make_mixed_batch, sample_procedural_examples
from labeltool_model.network.inference import compute_embeddings, predict_poses, predict_single_view
from labeltool_model.network.loss import compute_losses
from labeltool_model.network.orientation import Normalization
from labeltool_model.network.projection import project_clouds
from labeltool_model.network.serialization import PRETRAINED_PATH, load_network, to_arrays
from labeltool_model.network.training import Trainer, average_networks
from labeltool_model.point_cloud import OCCLUDER

DOWN = np.array([0, 1.0, 0])
RIGHT_HAND = Normalization(DOWN)


def test_average_networks_returns_the_mean_weights_and_changes_no_input():
    first, second = load_network(), load_network()
    bias = first.votes.bias.detach().clone()
    second.votes.bias.data += 2
    first.has_learned_keypoints.fill_(1)
    mean = average_networks([first, second])
    torch.testing.assert_close(mean.votes.bias, bias + 1)
    torch.testing.assert_close(first.votes.bias, bias)
    assert mean.has_learned_keypoints == 1


def test_predict_poses_pretrained_weights_give_a_calibrated_pose(sampled_sequence):
    sequence, frame_indices, clouds = sampled_sequence
    prediction = predict_poses(load_network(), clouds, RIGHT_HAND)
    error = np.linalg.norm(prediction.joints - sequence.joints[frame_indices], axis=-1).mean()
    assert PRETRAINED_PATH.stat().st_size <= 20e6
    assert error < 8
    assert 0.5 < prediction.error.mean() / error < 2


def test_predict_shifted_depth_shifts_the_joints_equally(render_frames, sampled_sequence):
    shifts_mm = [-40, 15, 40]
    sequence, frame_indices, _ = sampled_sequence
    frames, views = render_frames(sequence, frame_indices[:6])
    detector, depths = Detector(load_network(), views[:1], 1.0), []
    for offset in (0, *shifts_mm):
        moved = [
            [np.where(frame[0] > 0, frame[0].astype(int) + offset, 0).astype(np.uint16)] for frame in frames
        ]
        prediction = detector.predict(moved, detector.search(moved, start_count=30)[1].centers)[1]
        depths.append(prediction.joints[..., 2].mean())
    assert np.subtract(depths[1:], depths[0]) == pytest.approx(shifts_mm, abs=2)


def test_predict_poses_shifted_crop_leaves_the_joints_unchanged(sampled_sequence):
    _, _, clouds = sampled_sequence
    shifted = clouds.take(slice(None))
    for row, center in enumerate(clouds.centers):
        view_indices = clouds.packed[row, : clouds.counts[row], 3] % OCCLUDER
        views = [clouds.get_points(row)[view_indices == view] for view in range(2)]
        shifted.put(row, center + np.array([0, 0, 20]), views, np.random.default_rng(0))
    before, after = (predict_poses(load_network(), each, RIGHT_HAND).joints for each in (clouds, shifted))
    assert abs((after - before)[..., 2].mean()) < 1


def test_trainer_repeated_batch_lowers_every_loss_term():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = HandNet(load_network().size)
    batch = make_mixed_batch([(sample_procedural_examples(rng, 12), 12)], rng)
    trainer = Trainer(network)
    first, *_, last = (trainer.step(compute_losses(network, batch), 2e-3) for _ in range(25))
    assert all(last[name].item() < 0.9 * first[name].item() for name in first)
    stored = compute_losses(load_network(to_arrays(network)), batch)["joints"].item()
    assert stored == pytest.approx(compute_losses(network, batch)["joints"].item(), rel=0.05)


def test_compute_losses_unlabeled_frames_train_the_encoder_on_a_left_out_view(sampled_sequence):
    _, frame_indices, clouds = sampled_sequence
    count, network = len(frame_indices), load_network()
    unlabeled = Examples(
        clouds,
        joints=np.full((count, 21, 3), np.nan),
        has_hand=np.ones(count, bool),
        mirror=np.ones(count),
        scale=np.ones(count),
        is_procedural=np.zeros(count, bool),
        down=np.tile(DOWN, (count, 1)),
    )
    batch = make_mixed_batch([(unlabeled, 16)], np.random.default_rng(0))
    terms = compute_losses(network, batch)
    terms["view"].backward()
    assert terms["joints"] == 0
    assert network.fine[0][0].weight.grad.abs().sum() > 0
    images = project_clouds(batch.clouds, batch.cameras, torch.device("cpu")).images.numpy()
    ray_counts = [len(np.unique(image[image[..., 0] > 0][:, 3:6], axis=0)) for image in images]
    assert 1 in ray_counts


def test_compute_embeddings_same_clouds_equals_predict_single_view(sampled_sequence):
    arguments = load_network(), sampled_sequence[2], Normalization(DOWN, -1.0)
    assert np.array_equal(compute_embeddings(*arguments), predict_single_view(*arguments).embeddings)
