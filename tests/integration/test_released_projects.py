"""A trained project and a saved model, as commit 680eabd stored them, load completely and keep working.

`format-1-trained.zip` was written by that commit. Never regenerate it: add an archive per format instead.

- `project/`: a procedural recording, "take", of 12 frames in two 224x224 views with color images. Two
  simulated annotators labeled it, with a correction and an undo. It has a queue, a test set, a model that
  trained for 3 s, fitted poses and an audit.
- `saved-model/`: the output of `save_model`, without the weight files, which equal the project's bytewise.
- `expected.json`: the labels, history, queue, test set and models list that the commit's API gave.
- `expected.npz`: `export_<name>` is each array of its `.npz` export, and `true_joints` (12, 21, 3) is the
  ground truth in world mm. For `network_input` (2, 48, 48, 8), which is uniform in [0, 1), the trained
  network gave `network_joints` (2, 21, 3), in mm in the input's own frame, and `network_codes` (2, 50).
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch

import labeltool
from labeltool import Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.poses import load_poses
from labeltool.engine.training.checkpoints import find_latest_checkpoint
from labeltool_datasets.annotations.pose_sequence import JointSource
from labeltool_model.network.serialization import load_network

RECORDING = "take"
FRAME_COUNT = 12
MAX_MEAN_ERROR_MM = 5.0


@pytest.fixture
def release_directory(tmp_path):
    """The extracted archive, with the saved model's weight files restored."""
    directory = tmp_path / "release"
    with ZipFile(Path(__file__).parents[1] / "data" / "format-1-trained.zip") as archive:
        archive.extractall(directory)
    (entry_directory,) = directory.glob("saved-model/derived/models/1/@*")
    for weight_file in directory.glob("project/derived/models/1/@*/*.npy"):
        shutil.copy(weight_file, entry_directory)
    return directory


@pytest.fixture
def project(release_directory):
    return Project.open(release_directory / "project")


@pytest.fixture
def expected(release_directory):
    return json.loads((release_directory / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def expected_arrays(release_directory):
    return load_arrays(release_directory / "expected.npz")


def load_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def serialize_label(label):
    fields = asdict(label)
    assert fields.pop("track") == 0
    return json.loads(json.dumps(fields))


def assert_accurate_poses(path, expected_arrays):
    """Check an `.npz` export's joints (12, 21, 3), in world mm, against the ground truth."""
    errors = np.linalg.norm(load_arrays(path)["joints"] - expected_arrays["true_joints"], axis=-1)
    assert errors.mean() < MAX_MEAN_ERROR_MM


@pytest.mark.parametrize("name", ["project", "saved-model"])
def test_check_released_directory_finds_no_damage(release_directory, name):
    assert labeltool.check(release_directory / name) == []


def test_recording_released_project_has_depth_and_color(project):
    recording = project.recordings[RECORDING]
    assert (recording.frame_count, recording.hand) == (FRAME_COUNT, None)
    assert recording.is_present.shape == (FRAME_COUNT, 2) and recording.is_present.all()
    assert recording.depth(11, 1).shape == (224, 224) and recording.read_image(11, 1).shape == (224, 224, 3)


def test_labels_released_project_equal_the_stored_ones(project, expected):
    assert [serialize_label(label) for label in project.labels.all()] == expected["labels"]


def test_history_released_project_has_every_version(project, expected):
    for frame, expected_versions in enumerate(expected["history"]):
        assert [
            version._asdict() | {"time": version.time.isoformat(), "label": serialize_label(version.label)}
            for version in project.labels.get_history(RECORDING, frame)
        ] == expected_versions


def test_undo_released_project_continues_the_stored_history(project, expected):
    original, undone = expected["history"][10]
    assert undone["undone"]
    assert project.labels.redo("simulated-b") == [(RECORDING, 10)]
    assert serialize_label(project.labels.get(RECORDING, 10, "simulated-b")) == undone["label"]
    assert project.labels.undo("simulated-b") == [(RECORDING, 10)]
    assert serialize_label(project.labels.get(RECORDING, 10, "simulated-b")) == original["label"]
    assert project.labels.undo("simulated-b") == [(RECORDING, 4), (RECORDING, 10)]
    assert project.labels.get(RECORDING, 10, "simulated-b") is None


def test_queue_released_project_keeps_order_and_assignees(project, expected):
    assert [[frame, names] for (_, frame), names in project.queue.get_assignments().items()] == expected[
        "queue"
    ]
    assert [frame for _, frame in project.queue.get_pending_frames()] == expected["pending"]


def test_accuracy_released_project_keeps_the_test_set(project, expected):
    test_set = labeltool.accuracy(project)["test"]
    for key in ("drawn", "waiting", "frames", "joints", "without_pose"):
        assert test_set[key] == expected["test"][key], key


@pytest.mark.parametrize("name", ["project", "saved-model"])
def test_models_released_directory_lists_the_trained_model(release_directory, expected, name):
    built_in, trained = labeltool.models(release_directory / name)
    assert (built_in["version"], built_in["current"]) == (0, False)
    assert trained.items() >= expected["models"][1].items()


def test_load_network_released_weights_reproduce_the_stored_outputs(project, expected_arrays):
    entry, version = find_latest_checkpoint(project, ["default"])
    assert version == 1
    with torch.inference_mode():
        output = load_network(entry.arrays).cpu()(torch.tensor(expected_arrays["network_input"]).float())
    np.testing.assert_allclose(output.joints, expected_arrays["network_joints"], atol=1e-2)
    np.testing.assert_allclose(output.embedding, expected_arrays["network_codes"], atol=1e-3)


def test_export_released_project_gives_the_stored_poses(project, expected_arrays, tmp_path):
    exported = load_arrays(labeltool.export(project, tmp_path / "poses.npz"))
    for name in ("frame", "source", "annotator", "occluded", "joint_names"):
        np.testing.assert_array_equal(exported[name], expected_arrays[f"export_{name}"], name)
    for name in ("time", "joints", "expected_error_mm", "joint_error_mm"):
        np.testing.assert_allclose(exported[name], expected_arrays[f"export_{name}"], atol=1e-3, err_msg=name)


def test_locate_released_project_keeps_the_fitted_poses(project):
    before, version = load_poses(project, RECORDING), load_detections(project, RECORDING).digest
    labeltool.locate(project)
    after = load_poses(project, RECORDING)
    assert load_detections(project, RECORDING).digest != version
    assert after.is_fitted and not after.is_final.any()
    np.testing.assert_array_equal(after.joints, before.joints)


def test_propagate_released_project_with_a_changed_label_poses_every_frame(
    project, expected_arrays, tmp_path
):
    # The stored poses are up to date, so without an edit there might be nothing to compute.
    project.labels.delete(RECORDING, 8, "simulated-a")
    labeltool.propagate(project)
    path = labeltool.export(project, tmp_path / "poses.npz")
    assert_accurate_poses(path, expected_arrays)
    assert labeltool.status(project)["model_version"] == 1
    assert labeltool.check(project) == []


def test_train_released_project_adds_a_model(project, expected, expected_arrays, tmp_path):
    labeltool.train(project, seconds=1)
    assert [model["version"] for model in labeltool.models(project)] == [0, 1, 2]
    assert "model 1 on" in labeltool.models(project)[2]["verdict"]
    labeltool.propagate(project)
    assert_accurate_poses(labeltool.export(project, tmp_path / "poses.npz"), expected_arrays)
    assert [serialize_label(label) for label in project.labels.all()] == expected["labels"]


@pytest.mark.parametrize("name", ["project", "saved-model"])
def test_save_model_unconverted_directory_copies_the_trained_weights(release_directory, tmp_path, name):
    source = Project(release_directory / name, migrate=False)
    entry, version = find_latest_checkpoint(labeltool.save_model(source, tmp_path / "copy"), ["default"])
    weight_file = next(release_directory.glob("project/derived/models/1/@*/0.npy"))
    assert version == 1
    np.testing.assert_array_equal(next(iter(entry.arrays.values())), np.load(weight_file))


def test_export_refined_released_project_keeps_the_fitted_poses(project, tmp_path):
    sources = load_arrays(labeltool.export(project, tmp_path / "poses.npz", refined=True))["source"]
    assert (sources[[4, 8]] == JointSource.REFINED).all()


@pytest.mark.parametrize("name", ["project", "saved-model"])
def test_predict_released_directory_poses_a_new_recording(release_directory, expected_arrays, tmp_path, name):
    recording = Project(release_directory / "project", migrate=False).recordings[RECORDING]
    # The first camera's frame is the world frame, so one view needs no extrinsics.
    camera = recording.cameras[0]
    np.save(source := tmp_path / "depth.npy", recording.read_raw_depths(0, FRAME_COUNT, 0))
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy
    files_before = read_files(release_directory / name)
    path = labeltool.predict(release_directory / name, source, tmp_path / "poses.npz", intrinsics=intrinsics)
    assert read_files(release_directory / name) == files_before
    assert_accurate_poses(path, expected_arrays)
