"""The model registry, model comparison and the learning curve's trend."""

import json
import shutil

import numpy as np
import pytest

import labeltool
from labeltool.artifacts import model_registry
from labeltool.artifacts.poses import PoseRows
from labeltool.engine.training.learning_curve import CurvePoint, classify_trend
from labeltool.engine.training.validation import compare_errors


@pytest.fixture
def project(empty_scene_project):
    return empty_scene_project


def add_model(project, accepted=True, gain=0.0, recipe="default"):
    meta = {"recipe": recipe, "accepted": accepted, "gain": gain, "automatic": True}
    return model_registry.add_model(project, {"weights": np.zeros(1)}, meta)


def test_rejected_model_becomes_current_only_by_use_model(project, run_cli):
    assert [add_model(project, accepted) for accepted in (False, True, False)] == [1, 2, 3]
    assert labeltool.status(project)["model_version"] == 2
    rows = json.loads(run_cli("models", project.path, "--use", 3, "--json").stdout)
    assert [(row["version"], row["current"]) for row in rows] == [(n, n == 3) for n in range(4)]
    with pytest.raises(labeltool.InputError, match=r"no model 9\. Pass one of: 0, 1, 2, 3"):
        labeltool.use_model(project, 9)


@pytest.mark.parametrize(("version", "expected_versions"), [(0, []), (1, [1])])
def test_save_model_copies_current_model(project, tmp_path, version, expected_versions):
    add_model(project)
    add_model(project)
    labeltool.use_model(project, version)
    assert (
        model_registry.list_model_versions(labeltool.save_model(project, tmp_path / "model"))
        == expected_versions
    )


def test_add_model_keeps_selected_and_current_models(project, monkeypatch):
    monkeypatch.setattr(model_registry, "RETAINED_MODEL_COUNT", 2)
    labeltool.use_model(project, add_model(project))
    for accepted in (True, True, False, False, False):
        add_model(project, accepted)
    assert model_registry.list_model_versions(project) == [1, 3, 5, 6]
    assert model_registry.get_model_version(project) == 3


def test_add_model_keeps_latest_model_of_each_recipe(project, monkeypatch, tmp_path):
    monkeypatch.setattr(model_registry, "RETAINED_MODEL_COUNT", 2)
    for recipe in ("default", "paper", "paper", "paper"):
        add_model(project, recipe=recipe)
    assert model_registry.list_model_versions(project) == [1, 3, 4]
    assert model_registry.get_model_order(labeltool.save_model(project, tmp_path / "model")) == [4, 1]


def test_add_model_after_deletion_does_not_reuse_version(project):
    add_model(project)
    shutil.rmtree(project.path / "models/networks")
    assert (model_registry.get_model_version(project), add_model(project)) == (0, 2)


def test_add_model_after_deleting_models_directory_skips_version_of_stored_poses(project, write_poses):
    rows = PoseRows.from_joints(0, np.nan, np.zeros((12, 21, 3)), np.ones((12, 21)))
    write_poses(project, "walk", rows, model_version=add_model(project))
    shutil.rmtree(project.path / "models")
    assert add_model(project) == 2


def test_is_still_improving_requires_accepted_gain(project):
    for accepted, gain, expected in ((True, 0.2, True), (True, 0.01, False), (False, 0.2, False)):
        add_model(project, accepted, gain)
        assert model_registry.is_still_improving(project) == expected


@pytest.mark.parametrize("frame_count", [1, 3, 32])
@pytest.mark.parametrize(
    ("factor", "expected"), [(0.5, False), (1, False), (1.029, False), (1.031, True), (2, True)]
)
def test_compare_errors_any_frame_count_rejects_above_three_percent(frame_count, factor, expected):
    before, after = np.random.default_rng(0).lognormal(1.5, 0.5, (2, frame_count))
    after *= factor * before.mean() / after.mean()
    comparison = compare_errors(before, after)
    assert comparison.is_worse == expected
    assert comparison.errors_mm == pytest.approx((before.mean(), after.mean()))


def test_compare_errors_frames_without_placed_joints_are_ignored():
    assert compare_errors(np.array([4, np.nan, 1]), np.array([4, 90, np.nan])) == (False, (4, 4))
    assert compare_errors(np.array([np.nan]), np.array([np.nan])) == (False, None)


@pytest.mark.parametrize(
    ("point_count", "get_placed_count", "get_error", "expected"),
    [
        (8, lambda n: 21, lambda n: 4, "early"),
        (60, lambda n: 21, lambda n: 4, "flat"),
        (60, lambda n: 21, lambda n: 20 / (n + 1) ** 0.4, "paying"),
        (60, lambda n: 120 // (n + 5), lambda n: 9, "unclear"),
        (60, lambda n: 21 * (n < 40), lambda n: 4, "unchecked"),
        (60, lambda n: 0, lambda n: 0, "unchecked"),
    ],
)
def test_classify_trend_excludes_accepted_joints(point_count, get_placed_count, get_error, expected):
    noise = np.random.default_rng(1).lognormal(0, 0.15, point_count)
    points = [
        CurvePoint(n, get_placed_count(n), get_error(n) * noise[n] if get_placed_count(n) else None)
        for n in range(point_count)
    ]
    assert classify_trend(points) == expected
