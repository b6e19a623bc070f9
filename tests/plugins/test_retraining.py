"""Tests of model evaluation: held-out labels, the learning curve and the test set."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import labeltool
from labeltool.artifacts import model_registry
from labeltool.demo import RECORDING_NAME, simulate_labels
from labeltool.editor.settings import LabelingMode
from labeltool.engine.label_observations import read_observations
from labeltool.engine.training import validation
from labeltool.engine.training.recipes import self_training
from labeltool.store import Project

LABELED_FRAMES = range(5, 240, 24)


def place_joints(session, joints, positions):
    for joint in joints:
        session.label_editor.select_joint(joint)
        session.label_editor.preview_position(positions[joint])
        session.history.commit()


def get_held_out_frames(project, trained_frames=(), is_cross_validated=True):
    folds = validation.split_into_folds(project, trained_frames, is_cross_validated)
    return sorted(frame for fold in folds for _, frame in fold)


def test_train_worse_model_becomes_current_only_for_another_recipe(demo_project, true_joints, monkeypatch):
    simulate_labels(demo_project, RECORDING_NAME, true_joints, LABELED_FRAMES)
    folds = [{frame for _, frame in fold} for fold in validation.split_into_folds(demo_project, (), True)]
    excluded, labeled_counts, build_training_data = [], [], self_training.build_training_data

    def record_training_data(fitted, held_out, network):
        data = build_training_data(fitted, held_out, network)
        excluded.append(set(held_out.get(RECORDING_NAME, ())))
        labeled_counts.append(len(data.labeled.joints))
        return data

    def damage_network(network, *arguments):
        # The damage of a high learning rate depends on the machine's speed; that of a bias does not.
        if network not in damaged:
            damaged.append(network)
            network.votes.bias.data += 1
        return compute_losses(network, *arguments)

    damaged, compute_losses = [], self_training.compute_losses
    monkeypatch.setattr(self_training, "build_training_data", record_training_data)
    monkeypatch.setattr(self_training, "compute_losses", damage_network)
    assert labeltool.train(demo_project, 0.5, rate=1e-6) == 1
    assert sorted(folds[0] | folds[1]) == list(LABELED_FRAMES)
    assert excluded == [*folds, set()] and labeled_counts == [5, 5, 10]
    verdict = labeltool.models(demo_project)[1]["verdict"]
    assert re.match(r"Worse than the [\w-]+ model on 10 held-out", verdict)
    assert model_registry.get_model_version(demo_project) == 0

    assert (
        labeltool.train(demo_project, 0.1, "paper", width=2, epochs=0.1)
        == model_registry.get_model_version(demo_project)
        == 2
    )
    trained_frames = {
        (RECORDING_NAME, frame)
        for frame in model_registry.get_newest_metadata(demo_project)["seen"][RECORDING_NAME]
    }
    assert len(trained_frames) == len(LABELED_FRAMES) and not get_held_out_frames(
        demo_project, trained_frames
    )


@pytest.mark.parametrize("is_cross_validated", [False, True])
def test_split_into_folds_new_labels_holds_out_placed_ones_only(
    editor_session, true_joints, is_cross_validated
):
    for _ in range(5):
        editor_session.label_editor.confirm()
    for count in (1, 2, 3):
        simulate_labels(editor_session.project, RECORDING_NAME, true_joints, [count])
        assert get_held_out_frames(editor_session.project, (), is_cross_validated) == [1, 2, 3][:count]


def test_learning_curve_deleted_derived_data_keeps_prior_predictions(editor_session, publish_poses, tmp_path):
    project = editor_session.project
    other_project = Project.open(shutil.copytree(project.path, tmp_path / "other"))
    place_joints(editor_session, [4, 8], editor_session.pose.joints + np.array([3, 4, 0]))
    editor_session.label_editor.confirm()
    editor_session.label_editor.confirm()
    # A model trained on the label has seen the frame, so confirming it again must add no point.
    editor_session.history.undo()
    editor_session.history.undo()
    publish_poses(lambda poses: replace(poses, joints=poses.joints + np.array([3, 4, 0])))
    editor_session.refresh()
    editor_session.navigator.go_to(100)
    editor_session.label_editor.confirm()
    editor_session.label_editor.confirm()
    expected = [
        {"labels": 0, "placed": 2, "error_mm": pytest.approx(5, abs=0.02)},
        {"labels": 1, "placed": 0, "error_mm": None},
    ]
    editor_session.background_thread.poll(wait=True)
    shutil.rmtree(project.path / "derived")
    labeltool.merge(other_project, project)
    assert labeltool.accuracy(project)["curve"] == labeltool.accuracy(other_project)["curve"] == expected


def test_test_set_blind_labels_give_an_interval_without_training(editor_session, true_joints):
    project, notices = editor_session.project, []
    editor_session.events.message_posted.connect(notices.append)
    editor_session.label_editor.copy_pose()
    test_frames = [row["frame"] for row in labeltool.draw_test_set(project, 4, seed=0)]
    editor_session.refresh()
    editor_session.navigator.go_to_test_frame()
    assert (
        editor_session.frame == test_frames[0]
        and editor_session.label_editor.mode is LabelingMode.EVERY_JOINT
        and editor_session.pose.center is None
    )
    place_joints(editor_session, range(6), true_joints[test_frames[0]])
    editor_session.label_editor.paste_pose()
    editor_session.label_editor.confirm()
    assert (
        len(notices) == 2
        and editor_session.frame == test_frames[0]
        and not len(editor_session.compute_gaussians()[1])
    )
    assert np.isfinite(editor_session.pose.joints[:, 0]).sum() == 6

    for offset_mm in (2, 4, 6):
        place_joints(
            editor_session,
            range(21),
            editor_session.predictions.get_joints(editor_session.frame) + np.array([offset_mm, 0, 0]),
        )
        editor_session.label_editor.confirm()
    editor_session.background_thread.poll(wait=True)
    assert not len(
        read_observations(project, editor_session.recording.tracks[0]).frame_indices
    ) and not get_held_out_frames(project)
    report = labeltool.accuracy(project)
    test_report = report["test"]
    assert (test_report["frames"], test_report["joints"], test_report["waiting"], report["curve"]) == (
        3,
        63,
        1,
        [],
    )
    assert [test_report["mean_mm"], *test_report["interval_mm"]] == pytest.approx(
        [4, 0, 4 + 4.303 * 2 / 3**0.5], abs=0.01
    )
    with pytest.raises(labeltool.InputError, match="has 236 with a hand and no label"):
        labeltool.draw_test_set(project, 240)
