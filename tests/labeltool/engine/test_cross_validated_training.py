"""Training the default recipe on a few labels."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import labeltool
from labeltool import Project
from labeltool.artifacts import model_registry
from labeltool.artifacts.learned_parameters import load_keypoint_definition
from labeltool.demo import simulate_labels
from labeltool.engine import pipeline
from labeltool.engine.fitting import pose_estimator, refinement, refiner_calibration
from labeltool.engine.fitting.parameter_estimation import EstimationBudget
from labeltool.engine.prediction.point_cloud_predictor import PointCloudPredictor
from labeltool.engine.training.recipes import self_training, training_data
from labeltool_model.fitting.cross_validation import get_prior_calibration
from labeltool_model.network.inference import Prediction
from labeltool_model.network.serialization import load_network
from labeltool_model.synthetic.recording import generate_sequence

RECORDING, LABELED_FRAMES = "take", [1, 4, 7, 10]


@pytest.fixture(scope="module")
def propagated_directory(tmp_path_factory):
    sequence = generate_sequence(12, 1, seed=21)
    project = Project.create(tmp_path_factory.mktemp("four-labels") / "project")
    project.add_recording(replace(sequence.make_source(RECORDING), hand="right"))
    simulate_labels(project, RECORDING, sequence.joints, LABELED_FRAMES)
    labeltool.propagate(project)
    return project.path


@pytest.fixture
def project(propagated_directory, tmp_path):
    return Project.open(shutil.copytree(propagated_directory, tmp_path / "project"))


def make_estimator(project, model_version=0):
    """Update the parameters with a time limit of zero seconds, and return the only track's estimator."""
    context = pipeline.Context(project, model_version)
    all_inputs = pipeline.update_detections(context)
    pipeline.update_parameters(context, all_inputs, EstimationBudget.from_seconds(0))
    (estimator,) = pipeline.make_estimators(context, all_inputs)
    return estimator


def test_train_four_labels_cross_validates_two_folds_then_trains_on_all(project, monkeypatch):
    calls, build_training_data = [], self_training.build_training_data

    def record_training_data(fitted, held_out, network):
        data = build_training_data(fitted, held_out, network)
        calls.append((list(held_out.get(RECORDING, ())), len(data.labeled.joints)))
        return data

    monkeypatch.setattr(self_training, "build_training_data", record_training_data)
    assert labeltool.train(project, 0.5, rate=1e-9) == 1
    (first_fold, second_fold, last_held_out), label_counts = zip(*calls, strict=True)
    assert sorted(first_fold + second_fold) == LABELED_FRAMES and not last_held_out
    assert label_counts == (2, 2, 4)
    meta = model_registry.get_newest_metadata(project)
    assert (meta["held_out"], meta["seen"]) == (4, {RECORDING: LABELED_FRAMES})
    assert "on 4 held-out frames" in meta["verdict"]
    assert labeltool.status(project)["model_version"] == 1


def test_convert_to_keypoints_after_training_bypasses_the_keypoint_definition(project):
    joints, keypoints = generate_sequence(12, 1, seed=21).joints, []
    labeltool.train(project, 0.2, check=False, rate=1e-9)
    for model_version in (0, 1):
        estimator = make_estimator(project, model_version)
        subject = replace(estimator.subject, bias=np.array([0, 0, 30.0]))
        keypoints.append(replace(estimator, subject=subject).convert_to_keypoints(joints)[1])
    assert (keypoints[0] - joints)[..., 2].mean() == pytest.approx(30, abs=3)
    np.testing.assert_allclose(keypoints[1], joints, atol=1e-6)


def test_make_refiner_more_labels_than_the_sample_reads_every_label(project, monkeypatch):
    monkeypatch.setattr(refinement, "SAMPLE_SIZE", 2)
    estimator = make_estimator(project)
    estimate = estimator.release_labels(estimator.fit_initial(np.array(LABELED_FRAMES)))
    history = refiner_calibration.TrainingHistory(LABELED_FRAMES)
    refiner = refiner_calibration.make_refiner(
        estimator, estimate.frame_indices, history, existing_estimate=estimate
    )
    assert refiner.residuals.features.frame_indices.tolist() == LABELED_FRAMES


def test_make_refiner_without_labels_gives_every_batch_the_same_calibration(project):
    estimator = make_estimator(project)
    estimator = replace(
        estimator, observations=estimator.observations.exclude_frames({RECORDING: LABELED_FRAMES})
    )
    estimate = estimator.fit_initial(np.array([2]))
    refiner = refiner_calibration.make_refiner(
        estimator, np.array([2]), refiner_calibration.TrainingHistory()
    )
    uncertain = estimate._replace(prediction=estimate.prediction._replace(error=np.full((1, 21), 40.0)))
    assert refiner.calibration == get_prior_calibration(
        estimator.predict(np.arange(12)).prediction.error, True
    )
    np.testing.assert_array_equal(refiner.blend(uncertain).joints, refiner.blend(estimate).joints)


def test_build_training_data_learned_keypoints_needs_no_conversion(project, monkeypatch):
    network = load_network()
    network.has_learned_keypoints.fill_(1)
    estimators = [make_estimator(project)]
    fitted = training_data.fit_training_frames(estimators, 0, np.random.default_rng(0))
    estimator, estimate = replace(fitted[0][0], predictor=PointCloudPredictor(network)), fitted[0][1]
    data = training_data.build_training_data(fitted, {}, network)
    candidate_count = training_data.CONFIDENT_FRACTION * (12 - len(LABELED_FRAMES))
    assert data.pseudo_label_share == pytest.approx(min(len(data.pseudo_labeled.joints) / candidate_count, 1))
    keypoints = estimate.prediction.joints + 5
    monkeypatch.setattr(pose_estimator, "solve_inverse_kinematics", None)
    targets = training_data._find_network_targets(estimator, estimate.fits.pose_parameters, keypoints)
    np.testing.assert_allclose(targets, keypoints)


def test_select_pseudo_labels_keeps_better_poses_and_those_far_from_labels():
    embeddings = np.array([[0.0], [0.1], [0.1], [10], [10], [10]])
    prediction = Prediction(None, np.full((6, 21), 10.0), None, None, embeddings, None)
    errors = np.array([1, 2, 9, 9, 9, 50.0])[:, None] * np.ones(21)
    is_selected = training_data._select_pseudo_labels(prediction, errors, np.arange(6) == 0)
    assert np.flatnonzero(is_selected).tolist() == [1, 3, 4]


def test_train_track_loses_its_hand_meanwhile_still_stores_the_model(project, monkeypatch):
    project.add_recording(replace(generate_sequence(3, 1, seed=21).make_source("other"), hand="right"))
    labeltool.propagate(project)
    all_inputs = pipeline.update_detections(pipeline.Context(project))
    results = iter([all_inputs, [each for each in all_inputs if each.observations.summaries]])
    monkeypatch.setattr("labeltool.engine.pipeline.models.update_detections", lambda _: next(results))
    assert labeltool.train(project, 0.5, rate=1e-9) == 1


def test_train_huge_rate_rejects_the_model(project):
    assert labeltool.train(project, 0.5, rate=0.03) == 1
    verdict = labeltool.models(project)[1]["verdict"]
    assert verdict.startswith("Worse than the pretrained model on 4 held-out")
    assert labeltool.status(project)["model_version"] == 0


def test_update_parameters_zero_seconds_keeps_the_keypoint_definition(project):
    expected = load_keypoint_definition(project)
    assert expected.offsets.keys() == {"simulated"}
    estimator = make_estimator(project)
    for definition in (estimator.keypoint_definition, load_keypoint_definition(project)):
        np.testing.assert_array_equal(definition.markers.local_positions, expected.markers.local_positions)
        np.testing.assert_equal(definition.offsets, expected.offsets)
