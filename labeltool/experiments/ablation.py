"""Ablation of the view prediction loss in the default network."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from sklearn.neighbors import KNeighborsRegressor

from labeltool.artifacts.learned_parameters import load_keypoint_definition, load_subject
from labeltool.engine.training.recipes.training_data import make_examples
from labeltool.experiments.runner import ExperimentRunner, run_training_phase
from labeltool.experiments.split import RecordingSubset, keep_labels, subsample_frames
from labeltool.experiments.tables import ExperimentTable, TableRows, compare_recipes
from labeltool.io.evaluation import compute_scores
from labeltool.store import Project
from labeltool_model.array_utils import concatenate
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import Examples, make_batch
from labeltool_model.network.device import get_best_device
from labeltool_model.network.inference import Prediction, predict_poses
from labeltool_model.network.loss import compute_losses
from labeltool_model.network.serialization import load_network
from labeltool_model.network.training import TrainingPhase

_MAX_TRAINING_FRAME_COUNT, _MAX_TEST_FRAME_COUNT = 8192, 1024
_HALF_BATCH_SIZE = 32


def run_view_prediction_ablation(runner: ExperimentRunner) -> ExperimentTable:
    """Train with and without the view loss on the same half-labeled batches, without depth fitting.

    `mean_mm` is the dense head's error, and `copy_mm` that of the label with the nearest embedding. Both are
    measured on the hand model's joints, fitted to the labels.
    """
    training_subsets = subsample_frames(runner.splits[0], _MAX_TRAINING_FRAME_COUNT)
    test_subsets = subsample_frames(runner.splits[1], _MAX_TEST_FRAME_COUNT)
    examples = _load_examples(runner.project, training_subsets)
    test_examples = _load_examples(runner.project, test_subsets)
    examples = examples._replace(joints=keep_labels(examples.joints, runner.label_counts[0], 0))
    labeled_rows = np.flatnonzero(np.isfinite(examples.joints[:, 0, 0]))
    rows: TableRows = []
    for initialization, uses_view_loss in (
        product(("new", "pretrained"), (False, True)) if len(labeled_rows) else ()
    ):
        torch.manual_seed(0)
        network = HandNet().to(get_best_device()) if initialization == "new" else load_network()
        name = f"{initialization} network {'with' if uses_view_loss else 'without'} the view loss"
        run_training_phase(
            network,
            _make_training_phase(network, examples, labeled_rows, uses_view_loss, runner.options["epochs"]),
            name,
        )
        prediction = _predict_subsets(network, test_subsets)
        offsets = examples.joints[labeled_rows] - examples.clouds.centers[labeled_rows, None]
        regressor = KNeighborsRegressor(1).fit(
            _predict_subsets(network, training_subsets).embeddings[labeled_rows],
            offsets.reshape(len(labeled_rows), -1),
        )
        nearest_joints = (
            regressor.predict(prediction.embeddings).reshape(-1, JOINT_COUNT, 3)
            + test_examples.clouds.centers[:, None]
        )
        nearest_scores = {"copy_mm": compute_scores(nearest_joints, test_examples.joints)["mean_mm"]}
        rows.append(
            {
                "recipe": name,
                "labels": len(labeled_rows),
                **compute_scores(prediction.joints, test_examples.joints),
                **nearest_scores,
            }
        )
    findings = [
        compare_recipes(rows, rows[k + 1]["recipe"], rows[k]["recipe"]) for k in range(0, len(rows), 2)
    ]
    return ExperimentTable("What view prediction adds to the default network", rows, findings)


def _make_training_phase(
    network: HandNet, examples: Examples, labeled_rows: np.ndarray, uses_view_loss: bool, epochs: float
) -> TrainingPhase:
    rng = np.random.default_rng(0)
    example_count = len(examples.joints)

    def compute_batch_losses() -> dict[str, torch.Tensor]:
        rows = np.r_[
            rng.choice(labeled_rows, _HALF_BATCH_SIZE), rng.integers(example_count, size=_HALF_BATCH_SIZE)
        ]
        terms = compute_losses(network, make_batch(examples, rows, rng))
        return {name: term for name, term in terms.items() if uses_view_loss or name != "view"}

    return TrainingPhase(compute_batch_losses, 2e-3, epochs * example_count / (2 * _HALF_BATCH_SIZE))


def _load_examples(project: Project, subsets: Sequence[RecordingSubset]) -> Examples:
    markers = load_keypoint_definition(project).markers
    examples = []
    for detections, frame_indices, labels in subsets:
        subject = load_subject(project, detections)
        rows = markers.is_usable(labels).sum(1) >= 6
        joints = np.full((len(frame_indices), JOINT_COUNT, 3), np.nan)
        joints[rows] = compute_joints(solve_inverse_kinematics(subject, markers, labels[rows]), subject.shape)
        examples.append(make_examples(detections, frame_indices, joints))
    return concatenate(examples)


def _predict_subsets(network: HandNet, subsets: Sequence[RecordingSubset]) -> Prediction:
    return concatenate(
        predict_poses(network, detections.clouds.take(frame_indices), detections.normalization)
        for detections, frame_indices, _ in subsets
    )
