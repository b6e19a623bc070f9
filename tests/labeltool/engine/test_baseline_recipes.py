import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import labeltool
from labeltool import InputError, Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.model_registry import get_model_version
from labeltool.artifacts.poses import load_poses
from labeltool.demo import simulate_labels
from labeltool.engine import pipeline
from labeltool.engine.prediction.preview_predictor import make_view_pairs
from labeltool.engine.training.recipes import RECIPES
from labeltool.experiments.split import split_train_test
from labeltool.experiments.tables import compare_recipes
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT = 30
SEQUENCE = generate_sequence(FRAME_COUNT, seed=4, is_left=True)
TINY_OPTIONS = {"width": 2, "batch_size": 8, "epochs": 1}


def create_labeled_project(directory, frame_count):
    """Return a project with detections in `frame_count` frames and a label in every second frame."""
    project = Project.create(directory / "project")
    project.add_recording(replace(SEQUENCE.make_source("take"), frame_count=frame_count))
    labeltool.locate(project)
    simulate_labels(project, "take", SEQUENCE.joints, range(0, frame_count, 2))
    return project


@pytest.fixture(scope="module")
def labeled_path(tmp_path_factory):
    return create_labeled_project(tmp_path_factory.mktemp("paper"), FRAME_COUNT).path


@pytest.fixture(scope="module")
def short_labeled_path(tmp_path_factory):
    return create_labeled_project(tmp_path_factory.mktemp("paper-short"), 4).path


@pytest.fixture
def short_project(short_labeled_path, tmp_path):
    return Project.open(shutil.copytree(short_labeled_path, tmp_path / "project"))


@pytest.fixture
def project(labeled_path, tmp_path):
    return Project.open(shutil.copytree(labeled_path, tmp_path / "project"))


def load_predictor(project):
    return pipeline.Context(project).checkpoint.predictor


def predict_preview_joints(project):
    frame_indices = np.arange(project.recordings["take"].frame_count)
    return load_predictor(project).predict(load_detections(project, "take"), frame_indices).keypoints


def load_view_pairs(project, detections):
    cache = partial(pipeline.update_frame_arrays, pipeline.Context(project))
    return make_view_pairs(cache, detections, np.arange(FRAME_COUNT), SEQUENCE.joints)


def test_paper_recipe_learns_labels_for_select_and_propagate(project):
    labeltool.train(project, 60, "paper", width=4, code_size=20, batch_size=16, rate=1e-2, epochs=60)
    assert len(labeltool.select(project, 2)) == 2
    assert load_embeddings(project, "take").embeddings.shape == (FRAME_COUNT, 20)
    labeltool.propagate(project, fit=False)
    joints = load_poses(project, "take").joints
    assert np.allclose(joints, predict_preview_joints(project), atol=0.1)
    center_error = np.linalg.norm(
        load_detections(project, "take").centers[:, None] - SEQUENCE.joints, axis=-1
    ).mean()
    assert np.linalg.norm(joints - SEQUENCE.joints, axis=-1).mean() < 0.4 * center_error
    labeltool.propagate(project)
    assert np.linalg.norm(load_poses(project, "take").joints - SEQUENCE.joints, axis=-1).mean() < 3


def test_paper_variants_train_and_reload(short_project):
    project = short_project
    for version, name in enumerate((name for name in RECIPES if name.startswith("paper-")), 1):
        assert labeltool.train(project, 60, name, **TINY_OPTIONS) == get_model_version(project) == version
        assert (
            np.isfinite(predict_preview_joints(project)).all()
            and load_predictor(project).network.head.weight.any()
        )


def test_preview_head_follows_skeleton_changes(short_project):
    project = short_project
    labeltool.train(project, 60, "paper-adversarial-pose", **TINY_OPTIONS)
    before = predict_preview_joints(project)
    labeltool.remove_joint(project, "wrist")
    labeltool.add_joint(project, "palm")
    project = Project.open(project.path)
    assert np.allclose(predict_preview_joints(project)[:, :-1], before[:, 1:], atol=1e-3)


def test_make_view_pairs_without_extrinsics_crops_second_view(project):
    detections = load_detections(project, "take")
    posed_pairs = load_view_pairs(project, detections)
    source = SEQUENCE.make_source("unposed")
    other = Project.create(project.path.parent / "other")
    unposed_camera = replace(source.views[1].camera, rotation=np.eye(3), translation=np.zeros(3), posed=False)
    unposed_recording = other.add_recording(
        replace(source, views=(source.views[0], replace(source.views[1], camera=unposed_camera)))
    )
    pairs = load_view_pairs(other, replace(detections, track=unposed_recording.tracks[0]))
    assert pairs.has_second_view.all() and np.array_equal(pairs.first.images, posed_pairs.first.images)
    assert np.median((pairs.second < 127).sum((1, 2)) / (posed_pairs.second < 127).sum((1, 2))) > 0.7


@pytest.mark.parametrize(
    ("recipe", "options", "message_fragment"),
    [
        ("default", {"width": 8}, "has no option --width"),
        ("paper", {"width": 10**6}, "--width cannot be"),
        ("paper", {"epochs": float("nan")}, "--epochs cannot be"),
        ("paper", {"rate": -1}, "--rate cannot be"),
        ("paper", {"schedule": "cosine"}, "no schedule 'cosine'"),
    ],
)
def test_train_invalid_option_names_option(labeled_path, recipe, options, message_fragment):
    with pytest.raises(InputError, match=message_fragment):
        labeltool.train(labeled_path, 1, recipe, **options)


def test_split_train_test_is_disjoint(project):
    (training_subset,), (test_subset,) = split_train_test(project, [])
    assert (training_subset.frame_indices.tolist(), test_subset.frame_indices.tolist()) == (
        list(range(24)),
        [24, 26, 28],
    )
    with pytest.raises(InputError, match="has 0 labelled training frames and 15 test frames"):
        split_train_test(project, ["take"])


def test_run_experiments_writes_tables_and_figures_without_model(project, tmp_path):
    output_directory = tmp_path / "results"
    results = labeltool.run_experiments(project, output_directory, epochs=0.5, width=2)
    assert results == json.loads((output_directory / "results.json").read_text())
    rows = {name: len(table["rows"]) for name, table in results["tables"].items()}
    assert rows == {"table1": 2, "table2": 3, "table4": 5, "table6": 3, "code-size": 6, "default": 4}
    errors = {name: [row["mean_mm"] for row in table["rows"]] for name, table in results["tables"].items()}
    centers = load_detections(project, "take").centers[:, None]
    center_error = np.linalg.norm(centers - SEQUENCE.joints, axis=-1)[24::2].mean()
    # Half an epoch leaves a new network near the hand's center. Probes are solved in closed form.
    assert max(errors["table2"] + errors["table4"] + errors["default"][:2]) < 1.3 * center_error
    assert max(errors["table1"] + errors["table6"] + errors["code-size"]) < 0.7 * center_error
    assert max(errors["default"][2:]) < 9
    assert (output_directory / "report.md").read_text().count("\n## ") == 6

    images = {path.stem: np.array(Image.open(path).convert("RGB")) for path in output_directory.glob("*.png")}
    # Empty axes have no colored pixels, and about 1% dark ones.
    for name in ("table2", "code-size"):
        assert (np.ptp(images[name], axis=-1) > 100).sum() > 300
    for name in ("predicted-views", "nearest-neighbours", "most-activating"):
        assert (images[name].max(-1) < 200).mean() > 0.1
    assert get_model_version(project) == 0


def test_compare_recipes_reports_each_label_count():
    errors = {("a", 10): 8, ("b", 10): 10, ("a", 20): 5.05, ("b", 20): 5, ("a", 30): 6, ("b", 30): 4}
    rows = [
        {"recipe": name, "labels": count, "mean_mm": error_mm} for (name, count), error_mm in errors.items()
    ]
    expected = "a against b: 20% better with 10 labels, equal with 20 labels, 50% worse with 30 labels."
    assert compare_recipes(rows, "a", "b") == expected
