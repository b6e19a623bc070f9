"""Commands use the current model and poses, or refuse; training loses no model."""

import errno
import os
import shutil
import signal
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import labeltool
from labeltool import InputError, Label, Project, progress
from labeltool.artifacts import model_registry
from labeltool.artifacts.poses import load_poses
from labeltool.artifacts.staleness import is_definition_stale
from labeltool.demo import simulate_labels
from labeltool.editor.jobs import TrainJob
from labeltool.engine import pipeline
from labeltool.engine.pipeline.parameters import update_parameters
from labeltool.engine.selection import faiss_index
from labeltool.jobs.messages import ProcessCrashedError
from labeltool.store import entry_store
from labeltool_model.network.device import get_best_device
from labeltool_model.synthetic.recording import generate_sequence

SEQUENCE = generate_sequence(3, seed=4)


@pytest.fixture(scope="module")
def located_path(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("located") / "project")
    project.add_recording(SEQUENCE.make_source("take"))
    labeltool.locate(project)
    return project.path


@pytest.fixture
def project(located_path, tmp_path):
    return Project(shutil.copytree(located_path, tmp_path / "project"))


def add_model(project, recipe="default", **meta):
    return model_registry.add_model(project, {"a": np.zeros(1)}, {"recipe": recipe, "accepted": True, **meta})


def test_export_stale_poses_are_updated_once(project, tmp_path, monkeypatch):
    def export_poses():
        assert labeltool.status(project)["poses_stale"]
        return pd.read_csv(labeltool.export(project, tmp_path / "a.csv", refined=True))

    def deny_project_writes(root):
        if root == project.path:
            raise OSError(errno.EROFS, "Read-only file system")
        return create_staging_directory(root)

    export_poses()
    assert load_poses(project, "take").is_fitted
    labeltool.propagate(project, fit=False)
    simulate_labels(project, "take", SEQUENCE.joints, [1])
    create_staging_directory = entry_store.create_staging_directory
    with monkeypatch.context() as patch:
        patch.setattr(entry_store, "create_staging_directory", deny_project_writes)
        read_only_table = export_poses()
    assert read_only_table.source.tolist() == ["machine", "refined", "machine"]
    pd.testing.assert_frame_equal(export_poses(), read_only_table)
    assert not load_poses(project, "take").is_fitted and not labeltool.status(project)["poses_stale"]
    monkeypatch.setattr(pipeline, "update_poses", lambda *_: pytest.fail("the poses are current"))
    labeltool.export(project, tmp_path / "a.csv")
    add_model(project)
    assert labeltool.status(project)["poses_stale"]


def test_poses_are_stale_after_removing_the_recording_that_defined_the_keypoints(
    project, tmp_path, monkeypatch
):
    project.add_recording(replace(SEQUENCE.make_source("other"), frame_count=1))
    simulate_labels(project, "other", SEQUENCE.joints + 5, [0])
    labeltool.propagate(project, fit=False)
    old_joints = np.array(load_poses(project, "take").joints)
    assert not labeltool.status(project)["poses_stale"]
    labeltool.remove_recording(project, "other")
    assert labeltool.status(project)["poses_stale"]
    with monkeypatch.context() as patch:  # An export that is interrupted after the keypoint definition.
        patch.setattr(pipeline, "update_poses", lambda context, _: update_parameters(context, []))
        labeltool.export(project, tmp_path / "a.csv", recording="take")
    assert not is_definition_stale(project) and labeltool.status(project)["poses_stale"]
    labeltool.export(project, tmp_path / "a.csv", recording="take")
    assert not labeltool.status(project)["poses_stale"]
    assert np.abs(load_poses(project, "take").joints - old_joints).max() > 0.1


def test_status_draft_makes_poses_stale_only_with_a_location_hint(project):
    labeltool.propagate(project, fit=False)
    for hint in (None, (0.0, 0.0, 900.0)):
        project.labels.put([Label("take", 0, "ann", state="draft", hint=hint)])
        assert labeltool.status(project)["poses_stale"] == bool(hint)


def test_train_interrupted_stores_the_trained_model(project):
    step_times = []

    def interrupt_training(description, completed, _total):
        if description == "Training" and completed:
            step_times.append(completed)
            signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with progress.redirect(interrupt_training), pytest.raises(KeyboardInterrupt):
            labeltool.train(project, 3)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert [row["current"] for row in labeltool.models(project)] == [False, True]
    assert len(step_times) == 1


@pytest.mark.parametrize("pattern", ["networks/2/@*/0.npy", "networks/2/current", "registry/@*/entry.json"])
def test_unreadable_model_is_refused_until_another_is_selected(project, tmp_path, pattern):
    add_model(project)
    add_model(project)
    next(project.models.directory.glob(pattern)).unlink()
    for run_command in (
        lambda: labeltool.predict(project, tmp_path / "unused", tmp_path / "a.csv"),
        lambda: labeltool.save_model(project, tmp_path / "model"),
        lambda: labeltool.propagate(project),
        lambda: labeltool.train(project, 1),
    ):
        with pytest.raises(InputError, match=pattern[:8]):
            run_command()
    assert list(tmp_path.iterdir()) == [project.path]
    labeltool.use_model(project, 1)
    assert model_registry.get_model_version(labeltool.save_model(project, tmp_path / "model")) == 1


def test_predict_unconvertible_version_1_model_raises_input_error(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "data/format-1-trained.zip", tmp_path)
    for path in tmp_path.glob("saved-model/**/current"):
        path.write_text(path.read_text().partition("-")[0])  # The format before index checksums.
    with pytest.raises(InputError, match="unsupported version"):
        labeltool.predict(tmp_path / "saved-model", tmp_path / "unused", tmp_path / "a.csv")


def test_predict_to_coco_writes_the_sidecar(project, tmp_path, monkeypatch):
    def add_recording(temporary_project, *_, **_options):
        shutil.copytree(
            project.recordings.directory, temporary_project.recordings.directory, dirs_exist_ok=True
        )
        temporary_project.recordings.rescan()

    module = import_module("labeltool.workflows.predict")
    monkeypatch.setattr(module, "import_recording", add_recording)
    monkeypatch.setattr(
        module, "propagate", lambda each: simulate_labels(each, "take", SEQUENCE.joints, range(3))
    )
    labeltool.predict(project, tmp_path / "unused", tmp_path / "a.json", format="coco")
    with np.load(tmp_path / "a.json.sources.npz") as snapshot:
        assert snapshot["frames_0"].tolist() == [0, 1, 2]


def test_add_model_deletes_only_automatic_models_and_reports_them(project, monkeypatch):
    monkeypatch.setattr(model_registry, "RETAINED_MODEL_COUNT", 2)
    for is_automatic in (False, True, True, True):
        add_model(project, automatic=is_automatic)
    assert model_registry.list_model_versions(project) == [1, 3, 4]
    assert labeltool.models(project)[-1]["verdict"] == "Deleted the old automatic model 2."


def test_train_without_recipe_continues_the_current_recipe(project, monkeypatch):
    calls = []

    def record_call(_context, recipe, _options, _seconds, _check, is_automatic):
        calls.append((recipe, is_automatic))
        return 2, {"accepted": True}

    monkeypatch.setattr(pipeline, "train_model", record_call)
    add_model(project, "paper")
    TrainJob(1).run(project.path)
    labeltool.train(project)
    labeltool.train(project, recipe="default")
    assert calls == [("paper", True), ("paper", False), ("default", False)]


def test_get_best_device_unusable_gpu_selects_the_cpu(monkeypatch):
    # Reading a value from the "meta" device raises RuntimeError, as a GPU without kernels does.
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    monkeypatch.delenv("LABELTOOL_DEVICE", raising=False)
    with pytest.warns(UserWarning, match="Using the CPU"):
        assert get_best_device.__wrapped__().type == "cpu"


def test_search_nearest_crash_is_retried_on_the_cpu(monkeypatch):
    class CrashingExecutor(faiss_index.ProcessExecutor):
        def __init__(self, environment, **options):
            if environment.get("LABELTOOL_DEVICE") != "cpu":
                raise ProcessCrashedError("was aborted")
            super().__init__(environment, **options)

    monkeypatch.setattr(faiss_index, "ProcessExecutor", CrashingExecutor)
    monkeypatch.setattr(faiss_index, "_environment", {})
    assert faiss_index.search_nearest(np.eye(2), np.eye(2), 1).tolist() == [[0], [1]]


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="requires posix_fallocate")
def test_allocate_array_unsupported_fallocate_writes_zeros(project, monkeypatch):
    def reject_call(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", reject_call)
    with project.derived.build("a") as builder:
        builder.allocate_array("a", 3, int)[1] = 7
    assert project.derived.read("a").arrays["a"].tolist() == [0, 7, 0]
