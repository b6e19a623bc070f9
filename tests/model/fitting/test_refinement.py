"""What the labels and the order of frames add to per-frame estimates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labeltool_datasets.skeleton import HAND21
from labeltool_model.detection.tracking import number_segments
from labeltool_model.fitting.chirality import estimate_label_mirror
from labeltool_model.fitting.correction_propagation import (
    FrameFeatures,
    Kernel,
    LabelResiduals,
    compute_leave_one_out,
    regress_residuals,
)
from labeltool_model.fitting.cross_validation import (
    choose_network_weight,
    estimate_generalization_errors,
    estimate_label_std,
    estimate_local_error_factors,
    estimate_median_error_factor,
    get_prior_calibration,
)
from labeltool_model.fitting.interpolation import Keyframes, smooth_articulation, smooth_trajectories
from labeltool_model.hand.keypoint_markers import make_default_markers
from labeltool_model.synthetic.recording import generate_sequence

JOINTS = generate_sequence(140, seed=3).joints
FRAME_INDICES = np.arange(len(JOINTS))
ERRORS = np.full(JOINTS.shape[:2], 6.0)


def add_noise(joints, std):
    return joints + np.random.default_rng(0).normal(0, std, joints.shape)


def measure_error(joints, expected):
    return np.linalg.norm(joints - expected, axis=-1).mean()


def make_residuals(seed, label_count, noise):
    """Return residuals of 4 keypoints, on frames whose expected errors are within a factor of 1.5."""
    rng = np.random.default_rng(seed)
    indices = np.sort(rng.choice(80, label_count, replace=False))
    embeddings, errors = rng.normal(0, 3, (label_count, 5)), rng.uniform(5, 7, label_count)
    return LabelResiduals(
        FrameFeatures(indices, indices // 50, embeddings, errors),
        rng.normal(0, 4, (label_count, 4, 3)),
        noise * rng.uniform(0.5, 2, (label_count, 4)),
    )


def test_smooth_trajectories_jittery_motion_reduces_the_error():
    noisy = add_noise(JOINTS, 2)
    # An expected error of 12 mm implies about the 3.2 mm of jitter that the noise has.
    smoothed = smooth_trajectories(noisy, np.full(JOINTS.shape[:2], 12.0), FRAME_INDICES)
    assert measure_error(smoothed, JOINTS) < 0.75 * measure_error(noisy, JOINTS)


def test_smooth_articulation_erratic_translation_still_reduces_the_error():
    expected = JOINTS + np.random.default_rng(1).normal(0, 40, (len(JOINTS), 1, 3))
    noisy = add_noise(expected, 2)
    noisy[:, 20] = np.nan
    smoothed = smooth_articulation(noisy, np.full(JOINTS.shape[:2], 12.0), FRAME_INDICES)
    assert np.isnan(smoothed[:, 20]).all()
    assert measure_error(smoothed[:, :20], expected[:, :20]) < 0.8 * measure_error(
        noisy[:, :20], expected[:, :20]
    )


def test_estimate_generalization_errors_grows_with_the_pose_distance_but_not_with_translation():
    keypoints = JOINTS[[0, 100]] + 500
    keypoints[0, 15:] = np.nan
    errors = estimate_generalization_errors(JOINTS[[0, 2, 7, 100]], keypoints)
    np.testing.assert_allclose(errors[[0, 3]], 0, atol=1e-9)
    assert 0.1 < errors[1] < errors[2]


def test_estimate_generalization_errors_labels_with_few_keypoints_gives_infinity():
    keypoints = JOINTS[:1].copy()
    keypoints[:, 3:] = np.nan
    assert np.isposinf(estimate_generalization_errors(JOINTS[:2], keypoints)).all()


def test_estimate_median_error_factor_one_failed_label_changes_little():
    residuals, kernel = make_residuals(0, 12, 0.1), Kernel(time_share=0, embedding_share=0)
    before = estimate_median_error_factor(residuals, kernel, 0.1)
    residuals.offsets[0] *= 20
    assert before == pytest.approx(1.1, abs=0.2)
    assert estimate_median_error_factor(residuals, kernel, 0.1) == pytest.approx(before, rel=0.1)


def test_smooth_trajectories_unordered_frames_are_unchanged():
    shuffled = np.random.default_rng(0).permutation(JOINTS)
    assert measure_error(smooth_trajectories(shuffled, ERRORS, FRAME_INDICES), shuffled) < 0.3


def test_smooth_trajectories_cut_stays_sharp():
    joints = JOINTS + np.array([300, 0, 0]) * (FRAME_INDICES >= 70)[:, None, None]
    smoothed = smooth_trajectories(joints, ERRORS, FRAME_INDICES)
    assert measure_error(smoothed[69:71], joints[69:71]) < ERRORS.mean()


@pytest.mark.parametrize("frame_indices", [FRAME_INDICES[::2], FRAME_INDICES[:2]])
def test_smooth_trajectories_no_three_consecutive_frames_changes_nothing(frame_indices):
    noisy = add_noise(JOINTS[frame_indices], 2)
    np.testing.assert_allclose(smooth_trajectories(noisy, ERRORS[frame_indices], frame_indices), noisy)


@given(st.sets(st.integers(0, len(JOINTS) - 1), min_size=1, max_size=8))
def test_interpolate_any_keyframes_equals_numpy_interp(frames):
    indices = np.array(sorted(frames))
    keypoints, variance = Keyframes(indices, JOINTS[indices]).interpolate(FRAME_INDICES)
    expected = np.apply_along_axis(
        lambda values: np.interp(FRAME_INDICES, indices, values), 0, JOINTS[indices]
    )
    np.testing.assert_allclose(keypoints, expected, atol=1e-9)
    np.testing.assert_array_equal(np.flatnonzero(variance == 0), indices)


def test_interpolate_between_and_beyond_keyframes_gives_random_walk_variance():
    _, variance = Keyframes(np.array([10, 30]), JOINTS[:2]).interpolate(np.array([4, 15, 20, 37]))
    assert variance == pytest.approx([6, 3.75, 5, 7])


def test_interpolate_keypoint_missing_in_one_keyframe_is_nan_between_them():
    keypoints = JOINTS[:2].copy()
    keypoints[0, 4] = np.nan
    (interpolated,), _ = Keyframes(np.array([10, 30]), keypoints).interpolate(np.array([20]))
    assert np.flatnonzero(np.isnan(interpolated).any(1)).tolist() == [4]


def test_regress_residuals_one_label_decays_with_time_and_stops_at_a_cut():
    centers = np.zeros((60, 3))
    centers[40:] = 500
    # Distant embeddings leave only the correlation in time.
    frames = FrameFeatures(np.arange(60), number_segments(centers), 1e5 * np.eye(60), np.full(60, 8.0))
    labels = LabelResiduals(frames.take([30]), np.array([[[10.0, 0, 0]]]), np.ones((1, 1)))
    offsets, remaining = regress_residuals(labels, frames, Kernel())
    assert 10 > offsets[30, 0, 0] > offsets[29, 0, 0] > offsets[10, 0, 0] > 0
    assert offsets[29, 0, 0] == pytest.approx(offsets[31, 0, 0])
    assert not offsets[40:].any() and (remaining[40:] == 1).all()
    assert remaining[30] < remaining[29] < remaining[10] < 1


def test_regress_residuals_dominant_label_noise_carries_nothing():
    labels = make_residuals(0, 10, noise=1e5)
    offsets, remaining = regress_residuals(labels, labels.features, Kernel())
    assert np.abs(offsets).max() < 0.02 and remaining.min() > 0.99


@given(st.integers(0, 1000), st.integers(2, 10), st.floats(0.5, 100))
def test_compute_leave_one_out_any_labels_equals_explicit_refitting(seed, label_count, noise):
    labels = make_residuals(seed, label_count, noise)
    errors, remaining = compute_leave_one_out(labels, Kernel())
    for row in range(label_count):
        others = labels.take(np.delete(np.arange(label_count), row))
        offsets, expected_remaining = regress_residuals(others, labels.features.take([row]), Kernel())
        assert errors[row] == pytest.approx(measure_error(offsets[0], labels.offsets[row]))
        assert remaining[row] == pytest.approx(expected_remaining[0])


def test_compute_leave_one_out_missing_keypoint_is_ignored():
    labels = make_residuals(0, 6, noise=4)
    labels.noise[2, 1] = np.inf
    expected = compute_leave_one_out(labels, Kernel())
    labels.offsets[2, 1] = 100
    np.testing.assert_allclose(compute_leave_one_out(labels, Kernel()), expected, rtol=1e-5)


@pytest.mark.parametrize("std", [0.5, 2, 5])
def test_estimate_label_std_noisy_incomplete_labels_recovers_the_noise(std):
    keypoints = add_noise(JOINTS[::4], std)
    keypoints[::3, 4] = np.nan
    assert estimate_label_std(keypoints, HAND21.edges) == pytest.approx(std, rel=0.15)


@pytest.mark.parametrize("label_count", [0, 1])
def test_estimate_label_std_fewer_than_two_labels_returns_the_prior(label_count):
    assert estimate_label_std(JOINTS[:label_count], HAND21.edges) == 2


@pytest.mark.parametrize(("fitted_std", "predicted_std", "expected"), [(1, 12, 0), (12, 1, 1), (6, 6, 0.5)])
def test_choose_network_weight_independent_errors_favors_the_smaller(fitted_std, predicted_std, expected):
    fitted, predicted = np.random.default_rng(0).normal(size=(2, 12, 21, 3))
    fitted[0, 4] = predicted[0, 4] = np.nan
    weight = choose_network_weight(fitted_std * fitted, predicted_std * predicted, 1 - expected)
    assert weight == pytest.approx(expected, abs=0.05)


def test_choose_network_weight_equal_estimates_returns_the_prior():
    offsets = np.random.default_rng(0).normal(size=(5, 21, 3))
    assert choose_network_weight(offsets, offsets, 0.3) == pytest.approx(0.3)


def test_get_prior_calibration_uncertain_network_raises_its_weight_and_the_error_factor():
    assert get_prior_calibration(np.full((5, 21), 8.0), True) == (0, 1)
    assert get_prior_calibration(np.full((5, 21), 11.0), False) == (0, 1)
    assert get_prior_calibration(np.full((5, 21), 13.5), True) == pytest.approx((0.6, 1.6))
    assert get_prior_calibration(np.full((5, 21), 11.0), False, is_trained=True) == (0, 1)
    assert get_prior_calibration(np.full((5, 21), 14.0), False, is_trained=True) == pytest.approx((0.6, 1.6))


@pytest.mark.parametrize(("label_std", "min_ratio", "max_ratio"), [(0.1, 2, 10), (30, 0.99, 1.01)])
def test_estimate_local_error_factors_follow_nearby_labels_unless_those_are_noisy(
    label_std, min_ratio, max_ratio
):
    frames = FrameFeatures(np.arange(200), np.zeros(200), 1e5 * np.eye(200), np.full(200, 8.0))
    offsets = np.random.default_rng(0).normal(0, 2, (10, 21, 3))
    offsets[:3] *= 6
    labels = LabelResiduals(frames.take(np.arange(10, 200, 20)), offsets, np.ones((10, 21)))
    factors = estimate_local_error_factors(labels, frames, Kernel(), label_std)
    assert min_ratio < factors[31] / factors[151] < max_ratio


@pytest.mark.parametrize(("left", "expected"), [(False, 1), (True, -1)])
def test_estimate_label_mirror_noisy_labels_gives_their_side(left, expected):
    sequence = generate_sequence(70, seed=7, is_left=left)
    keypoints = make_default_markers(HAND21).compute_positions(
        sequence.pose_parameters[14::14], sequence.shape
    )
    assert estimate_label_mirror(HAND21, add_noise(keypoints, 2)) == expected


@pytest.mark.parametrize("label_count", [0, 4])
def test_estimate_label_mirror_too_few_keypoints_returns_none(label_count):
    keypoints = JOINTS[14::14][:label_count].copy()
    keypoints[:, 6:] = np.nan
    assert estimate_label_mirror(HAND21, keypoints) is None
