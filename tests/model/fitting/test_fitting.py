import numpy as np
import pytest

from labeltool_datasets.skeleton import HAND21
from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.bundle_adjustment import (
    SubjectBatch,
    make_initial_definition,
    run_bundle_adjustment,
)
from labeltool_model.fitting.frame_batch import FrameBatch, make_temporal_targets, solve_inverse_kinematics
from labeltool_model.fitting.label_model import LabelArrays
from labeltool_model.fitting.types import FitResults, Subject, Targets
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS, make_default_markers
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.point_cloud import OCCLUDER, PointClouds
from labeltool_model.synthetic.recording import generate_sequence

DEFAULT_MARKERS = make_default_markers(HAND21)


def compute_mean_error(joints, true_joints):
    return np.linalg.norm(joints - true_joints, axis=-1).mean()


def fit_from_noisy_joints(subject, clouds, true_joints):
    """Return the frame batch and its fit, with `true_joints` plus noise as the predictions."""
    predictions = true_joints + np.random.default_rng(0).normal(0, 4, true_joints.shape)
    frames = FrameBatch(subject, clouds, Targets.from_positions(MODEL_JOINTS, predictions, 6.0))
    coarse_fits = frames.fit(solve_inverse_kinematics(subject, MODEL_JOINTS, predictions))
    return frames, frames.fit(coarse_fits.pose_parameters, gauss_newton.REFINEMENT_SCHEDULE)


@pytest.mark.parametrize("is_left", [False, True])
def test_inverse_kinematics_exact_joints_recovers_the_pose(is_left):
    sequence = generate_sequence(140, seed=2, is_left=is_left)
    poses = solve_inverse_kinematics(Subject(sequence.shape), MODEL_JOINTS, sequence.joints[::14])
    assert compute_mean_error(compute_joints(poses, sequence.shape), sequence.joints[::14]) < 1


def test_fit_noisy_predictions_converges_to_the_true_pose(sampled_sequence):
    sequence, frame_indices, clouds = sampled_sequence
    _, fits = fit_from_noisy_joints(
        Subject(sequence.shape, noise=1.2), clouds, sequence.joints[frame_indices]
    )
    assert (
        compute_mean_error(
            compute_joints(fits.pose_parameters, sequence.shape), sequence.joints[frame_indices]
        )
        < 1.2
    )


def test_fit_table_near_the_hand_stays_accurate(sampled_sequence):
    sequence, frame_indices, clouds = sampled_sequence
    rng = np.random.default_rng(0)
    true_joints = sequence.joints[frame_indices]
    cluttered = PointClouds.empty(len(frame_indices), 2)
    cluttered.camera_centers[:] = clouds.camera_centers
    for row, center in enumerate(clouds.centers):
        table = center + rng.uniform(-80, 80, (500, 3))
        table[:, 2] = true_joints[row, :, 2].max() + 35
        view_indices = clouds.packed[row, : clouds.counts[row], 3] % OCCLUDER
        hand_points = [clouds.get_points(row)[view_indices == view] for view in range(2)]
        cluttered.put(row, center, [np.r_[hand_points[0], table], hand_points[1]], rng)
    _, fits = fit_from_noisy_joints(Subject(sequence.shape, noise=1.2), cluttered, true_joints)
    assert compute_mean_error(compute_joints(fits.pose_parameters, sequence.shape), true_joints) < 1.4


def test_refit_from_candidates_accepts_only_lower_energy(sampled_sequence):
    sequence, frame_indices, clouds = sampled_sequence
    frames, good_fits = fit_from_noisy_joints(
        Subject(sequence.shape, noise=1.2), clouds, sequence.joints[frame_indices]
    )
    bad_fits = frames.fit(np.roll(good_fits.pose_parameters, 1, 0), gauss_newton.EVALUATION_SCHEDULE)
    rows = np.arange(len(frame_indices))
    initial_energy, wrong_poses = good_fits.energy.copy(), bad_fits.pose_parameters.copy()
    frames.refit_from_candidates(bad_fits, rows, good_fits.pose_parameters)
    frames.refit_from_candidates(good_fits, rows, wrong_poses)
    assert (
        compute_mean_error(
            compute_joints(bad_fits.pose_parameters, sequence.shape), sequence.joints[frame_indices]
        )
        < 1.2
    )
    assert (good_fits.energy <= initial_energy).all()


def test_bundle_adjustment_biased_labels_separates_shape_markers_and_offset(sampled_sequence):
    sequence, frame_indices, clouds = sampled_sequence
    surface_markers = DEFAULT_MARKERS._replace(
        local_positions=DEFAULT_MARKERS.local_positions + np.array([0, 0, 6])
    )
    true_joints = surface_markers.compute_positions(sequence.pose_parameters[frame_indices], sequence.shape)
    offset = np.array([3, -2, 9.0])
    labels = LabelArrays.empty(len(frame_indices), 21)
    labels.positions[:] = true_joints + offset + np.random.default_rng(1).normal(0, 2, true_joints.shape)
    labels.information[:], labels.annotators[:] = np.eye(3), "ann"
    frames, fits = fit_from_noisy_joints(Subject(), clouds, sequence.joints[frame_indices])
    batch = SubjectBatch(Subject(), clouds, frames.targets, labels, fits)
    prior = make_initial_definition(DEFAULT_MARKERS)
    definition = run_bundle_adjustment([batch], prior, prior, iteration_count=8)
    assert np.linalg.norm(definition.offsets["ann"] - offset) < 1.5
    assert definition.noise == pytest.approx(2, abs=0.4)
    assert (
        compute_mean_error(definition.compute_joints(batch.fits.pose_parameters, batch.subject), true_joints)
        < 2.2
    )


def test_remove_offsets_accepted_joint_is_unchanged():
    labels = LabelArrays.empty(1, 21)
    labels.annotators[:], labels.is_accepted[0, 1:] = "ann", True
    definition = make_initial_definition(DEFAULT_MARKERS)
    definition.offsets["ann"] = np.array([0, 0, 9.0])
    assert definition.remove_offsets(labels, Subject()).positions[0, :2, 2].tolist() == [-9, 0]


def compute_median_temporal_weight(poses):
    targets = make_temporal_targets(Subject(), FitResults.from_initial_poses(poses), np.arange(len(poses)))
    return np.median(targets.information[..., 0, 0])


def test_temporal_targets_smooth_motion_have_high_weight():
    assert compute_median_temporal_weight(generate_sequence(100, seed=3).pose_parameters) > 0.3


def test_temporal_targets_unordered_frames_have_negligible_weight():
    poses = np.random.default_rng(0).permutation(generate_sequence(100, seed=3).pose_parameters)
    assert compute_median_temporal_weight(poses) < 0.003


@pytest.mark.parametrize("is_foreign", [False, True])
def test_fit_occluders_inside_a_fingertip_push_it_out_only_if_foreign(is_foreign):
    sequence, rng = generate_sequence(1, 1, seed=2), np.random.default_rng(0)
    joints, clouds = sequence.joints, PointClouds.empty(1, 1)
    obstacle = joints[0, 7] + [0, 0, -1.5]
    clouds.put(0, joints[0, 9], [obstacle + rng.normal(0, 0.2, (10, 3))], rng, True, is_foreign)
    targets = Targets.from_positions(MODEL_JOINTS, joints, 6.0)
    subject = Subject(sequence.shape, noise=1.0)
    fits = FrameBatch(subject, clouds, targets).fit(sequence.pose_parameters)
    distance = np.linalg.norm(compute_joints(fits.pose_parameters, sequence.shape)[0, 7] - obstacle)
    assert (distance > 3.5) == is_foreign
