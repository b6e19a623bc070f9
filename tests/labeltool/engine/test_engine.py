import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labeltool
from labeltool import Click, InputError, JointLabel, Label, Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.model_registry import get_model_version
from labeltool.artifacts.poses import load_poses
from labeltool.demo import simulate_labels
from labeltool.editor.predictions import Predictions
from labeltool.engine.selection import coreset, faiss_index
from labeltool.store.click_resolution import resolve_clicks
from labeltool_datasets.skeleton import HAND21, NYU14, load_skeleton
from labeltool_model.hand.keypoint_markers import compute_surface_offsets, make_default_markers
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT, SHORT_FRAME_COUNT, EMPTY_FRAME = 28, 10, 8
LABELED_FRAMES = range(1, FRAME_COUNT, 3)
LONG_SEQUENCE = generate_sequence(54, seed=21, is_left=True)
SEQUENCE = replace(LONG_SEQUENCE, pose_parameters=LONG_SEQUENCE.pose_parameters[:FRAME_COUNT])


def make_located_project(path, skeleton=HAND21, order=range(FRAME_COUNT)):
    """Create a project with LONG_SEQUENCE's frames in `order`. EMPTY_FRAME shows only the background."""
    source = LONG_SEQUENCE.make_source("take")

    def reorder_view(view):
        def read_depth(frame):
            depth = view.read(order[frame])
            return np.where(depth < 950, 0, depth) if frame == EMPTY_FRAME else depth

        return replace(view, read=read_depth)

    project = Project.create(path, skeleton)
    project.add_recording(
        replace(source, frame_count=len(order), views=tuple(map(reorder_view, source.views)))
    )
    labeltool.locate(project)
    return project


@pytest.fixture(scope="module")
def located_path(tmp_path_factory):
    return make_located_project(tmp_path_factory.mktemp("engine") / "project").path


@pytest.fixture
def project(located_path, tmp_path):
    return Project.open(shutil.copytree(located_path, tmp_path / "project"))


@pytest.fixture(scope="module")
def short_located_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine-short") / "project"
    return make_located_project(path, order=range(SHORT_FRAME_COUNT)).path


@pytest.fixture
def short_project(short_located_path, tmp_path):
    """A project with the first SHORT_FRAME_COUNT frames of `project`."""
    return Project.open(shutil.copytree(short_located_path, tmp_path / "project"))


@pytest.fixture(scope="module")
def propagated_project(located_path):
    """A project with fitted poses and no labels. Tests must not change it."""
    project = Project.open(shutil.copytree(located_path, located_path.with_name("propagated")))
    labeltool.propagate(project)
    return project


@pytest.fixture(scope="module")
def labeled_path(located_path):
    project = Project.open(shutil.copytree(located_path, located_path.with_name("labeled")))
    simulate_labels(project, "take", make_custom_keypoints(), LABELED_FRAMES)
    labeltool.propagate(project)
    return project.path


@pytest.fixture
def labeled_project(labeled_path, tmp_path):
    """A project with poses fitted to labels of the custom keypoints."""
    return Project.open(shutil.copytree(labeled_path, tmp_path / "project"))


def compute_errors(project, true_joints):
    return np.delete(
        np.linalg.norm(load_poses(project, "take").joints - true_joints, axis=-1), EMPTY_FRAME, 0
    )


def make_custom_keypoints(skeleton=HAND21, sequence=SEQUENCE):
    """Return the true joints under a keypoint definition that is a few mm from the default."""
    markers = make_default_markers(skeleton, sequence.shape)
    local_positions = markers.local_positions + np.random.default_rng(0).normal(
        0, 3, markers.local_positions.shape
    )
    return markers._replace(local_positions=local_positions).compute_positions(
        sequence.pose_parameters, sequence.shape
    )


def test_locate_stores_handedness_and_poses_of_frames_with_hand(project):
    assert load_detections(project, "take").handedness == "left"
    assert labeltool.status(project)["with_hand"] == FRAME_COUNT - 1
    assert compute_errors(project, SEQUENCE.joints).mean() < 9
    assert np.isnan(load_poses(project, "take").joints[EMPTY_FRAME]).all()


def test_propagate_ten_labels_is_more_accurate_than_clicks(project):
    true_joints = make_custom_keypoints()
    simulate_labels(project, "take", true_joints, [row["frame"] for row in labeltool.select(project, 10)])
    before = project.labels.all()
    assert labeltool.train(project, 3) == 1
    labeltool.propagate(project)
    poses = load_poses(project, "take")
    assert compute_errors(project, true_joints).mean() < 2.4
    assert 0.5 < np.nanmean(poses.frame_error) / compute_errors(project, true_joints).mean() < 2
    assert (poses.model_version, poses.is_fitted) == (1, True)
    assert project.labels.all() == before
    assert (load_embeddings(project, "take").neighbors[0] > 0).all()


def test_propagate_shuffled_frames_with_nyu_skeleton_is_accurate(tmp_path):
    order = np.random.default_rng(0).permutation(len(LONG_SEQUENCE.joints))[:20].tolist()
    project = make_located_project(tmp_path / "project", NYU14, order)
    true_joints = make_custom_keypoints(NYU14, LONG_SEQUENCE)[order]
    simulate_labels(project, "take", true_joints, range(10))
    labeltool.propagate(project)
    assert compute_errors(project, true_joints).mean() < 3


def test_custom_joint_has_no_pose_until_labeled(project):
    labeltool.add_joint(project.path, "nail")
    project = Project.open(project.path)
    labeltool.propagate(project)
    assert np.isnan(load_poses(project, "take").joints[:, -1]).all()
    nail = make_default_markers(HAND21)._replace(
        bones=np.array([7]), local_positions=np.array([[0, 12, 7.0]])
    )
    true_joints = np.concatenate(
        [SEQUENCE.joints, nail.compute_positions(SEQUENCE.pose_parameters, SEQUENCE.shape)], 1
    )
    simulate_labels(project, "take", true_joints, range(3, FRAME_COUNT, 4))
    labeltool.propagate(project)
    assert compute_errors(project, true_joints)[:, -1].mean() < 3.5


def test_propagate_skeleton_file_predicts_its_joints(tmp_path):
    (tmp_path / "tips.yaml").write_text("joints: [wrist, thumb_tip, index_tip]")
    project = make_located_project(
        tmp_path / "project", load_skeleton(tmp_path / "tips.yaml"), range(SHORT_FRAME_COUNT)
    )
    labeltool.propagate(project)
    assert compute_errors(project, SEQUENCE.joints[:SHORT_FRAME_COUNT, [0, 4, 8]]).mean() < 5


def test_refit_six_clicks_in_one_view_completes_hand(propagated_project):
    project = propagated_project
    recording = project.recordings["take"]
    frame = 14
    joint_indices = [0, 4, 8, 12, 16, 20]
    pixels = recording.cameras[0].project(SEQUENCE.joints[frame])
    depths = compute_surface_offsets(HAND21)
    joints = {
        HAND21.joints[j]: resolve_clicks(
            recording, frame, [Click("cam0", *pixels[j], occluded=j > 12)], depths[j]
        )
        for j in joint_indices
    }
    fitter = Predictions(project, recording).fitter
    completed = fitter.refit(Label("take", frame, "ann", joints), load_poses(project, "take").joints[frame])
    assert np.linalg.norm(completed - SEQUENCE.joints[frame], axis=1).mean() < 5


def test_refit_dragged_fingertip_moves_only_its_finger(propagated_project):
    project = propagated_project
    start = load_poses(project, "take").joints[0].astype(float)
    tip = start[8] + 0.5 * (start[[0, 4]].mean(0) - start[8])
    label = Label("take", 0, "ann", {"index_tip": JointLabel(tuple(tip))})
    after = Predictions(project, project.recordings["take"]).fitter.refit(label, start)
    displacements = np.linalg.norm(after - start, axis=1)
    assert np.linalg.norm(after[8] - tip) < 8
    assert displacements[7] > 15 > 5 > displacements[[0, 9, 13, 17, 20]].max()


def test_propagate_no_hand_label_clears_pose(short_project):
    project = short_project
    project.labels.put([Label("take", 7, "ann", state="no_hand")])
    labeltool.propagate(project, fit=False)
    assert np.flatnonzero(np.isnan(load_poses(project, "take").frame_error)).tolist() == [7, EMPTY_FRAME]


@pytest.mark.parametrize("method", ["coverage", "random", "even", "kmeans"])
def test_select_returns_each_available_frame_once_then_raises(project, method):
    simulate_labels(project, "take", SEQUENCE.joints, [3, 4])
    selected_frames = [
        row["frame"] for count in (7, FRAME_COUNT - 10) for row in labeltool.select(project, count, method)
    ]
    assert sorted(selected_frames) == sorted(set(range(FRAME_COUNT)) - {3, 4, EMPTY_FRAME})
    assert [frame for _, frame in project.queue.get_pending_frames()] == selected_frames
    with pytest.raises(InputError, match="has 0 that show a hand"):
        labeltool.select(project, 1, method)


def test_select_coreset_covers_rare_unlabeled_clusters():
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 30, (6, 50))
    cluster_indices = np.repeat(range(6), [3000, 40, 40, 40, 40, 40])
    embeddings = centers[cluster_indices] + rng.normal(0, 0.1, (len(cluster_indices), 50))
    assert sorted(
        cluster_indices[coreset.select_coreset(embeddings, np.ones(len(embeddings)), centers[:2], 4)]
    ) == [2, 3, 4, 5]


def test_select_coreset_two_picks_on_a_line_are_its_quartiles():
    # Greedy selection alone keeps the middle, which is the best single pick.
    embeddings = np.linspace(0, 100, 101)[:, None] * np.ones(4)
    picks = coreset.select_coreset(embeddings, np.ones(101), embeddings[:0], 2)
    assert sorted(picks) == pytest.approx([25, 75], abs=2)


def test_compute_coverage_returns_fraction_of_distance_removed():
    embeddings = np.repeat(np.eye(4), 500, 0)
    coverage = coreset.compute_coverage(embeddings, embeddings[:1], np.array([1, 500, 1000, 1500]))
    assert coverage == pytest.approx([0, 0, 1 / 3, 2 / 3, 1], abs=0.05)


def test_identical_embeddings_give_distinct_selections_and_neighbors():
    embeddings = np.zeros((30, 50))
    assert len(set(coreset.select_coreset(embeddings, np.ones(30), embeddings[:0], 12))) == 12
    assert not (faiss_index.find_neighbors(embeddings, 4) == np.arange(30)[:, None]).any()
    assert faiss_index.find_neighbors(embeddings[:2], 3).tolist() == [[1, -1, -1], [0, -1, -1]]


@pytest.mark.parametrize("recipe", ["generative", "generative-no-depth"])
def test_train_generative_recipe_publishes_usable_model(short_project, recipe):
    project = short_project
    simulate_labels(project, "take", SEQUENCE.joints, range(0, SHORT_FRAME_COUNT, 3))
    labeltool.train(project, 1, recipe)
    labeltool.select(project, 2)
    labeltool.propagate(project, fit=False)
    assert (
        load_embeddings(project, "take").fingerprint["model"]
        == load_poses(project, "take").model_version
        == 1
    )
    # The new pose head starts at the mean joint angles, about 21 mm off, and one second barely trains it.
    assert compute_errors(project, SEQUENCE.joints[:SHORT_FRAME_COUNT]).mean() < 26


def test_invalid_arguments_leave_project_unchanged(project, no_hand_project):
    for call, message_fragment in [
        (lambda: labeltool.train(project, 1, "best"), "no recipe 'best'"),
        (lambda: labeltool.train(project, float("nan")), "positive"),
        (lambda: labeltool.select(project, 0), "Ask for 1 to"),
        (lambda: labeltool.select(project, 1, "worst"), "no method 'worst'"),
        (lambda: labeltool.train(no_hand_project, 1), "No hand was found"),
    ]:
        with pytest.raises(InputError, match=message_fragment):
            call()
    assert (get_model_version(project), project.queue.get_pending_frames()) == (0, [])


@pytest.fixture
def no_hand_project(tmp_path, make_source):
    project = Project.create(tmp_path / "wall")
    project.add_recording(make_source(frames=2))
    return project


def test_propagate_rebuilds_deleted_derived_data(short_project):
    shutil.rmtree(short_project.path / "derived")
    labeltool.propagate(short_project)
    assert compute_errors(short_project, SEQUENCE.joints[:SHORT_FRAME_COUNT]).mean() < 3


def test_predict_saved_model_keeps_keypoint_definition(labeled_project, tmp_path, run_cli):
    project = labeled_project
    true_joints = make_custom_keypoints()
    (tmp_path / "cam").mkdir()
    for frame in range(0, FRAME_COUNT, 2):
        Image.fromarray(SEQUENCE.render_depth(0, frame)).save(tmp_path / "cam" / f"{frame}.png")
    assert run_cli("save-model", project.path, tmp_path / "model").returncode == 0
    output_path = tmp_path / "out" / "poses.csv"
    intrinsics = ("--intrinsics", "400,400,199.5,149.5")
    process = run_cli("predict", tmp_path / "model", tmp_path / "cam", "-o", output_path, *intrinsics)
    assert process.returncode == 0, process.stderr
    joints = pd.read_csv(output_path)[
        [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]
    ].to_numpy()
    assert np.linalg.norm(joints.reshape(-1, 21, 3) - true_joints[::2], axis=-1).mean() < 4
    assert sorted(path.name for path in output_path.parent.iterdir()) == [".poses.csv.sha256", "poses.csv"]


def test_select_prints_only_json_and_does_not_import_faiss(project):
    code = "import sys, labeltool; print(labeltool.select(sys.argv[1], 1)); assert 'faiss' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, project.path]).returncode == 0
    process = subprocess.run(
        [sys.executable, "-m", "labeltool", "select", project.path, "-n", "3", "--json"], capture_output=True
    )
    assert [set(row) for row in json.loads(process.stdout)] == [{"recording", "frame", "coverage"}] * 3


def test_undo_hint_restores_detection(project):
    wrist, knuckle = SEQUENCE.joints[20, [0, 9]]
    before = np.array(load_detections(project, "take").centers)
    project.labels.put([Label("take", 20, "ann", state="draft", hint=tuple(wrist + 1.1 * (wrist - knuckle)))])
    labeltool.locate(project)
    assert np.linalg.norm(load_detections(project, "take").centers[20] - before[20]) > 100
    assert np.isnan(load_poses(project, "take").frame_error[EMPTY_FRAME])
    shutil.rmtree(project.path / "derived" / "embeddings")
    project.labels.undo("ann")
    assert len(labeltool.select(project, 3)) == 3
    np.testing.assert_allclose(load_detections(project, "take").centers, before, atol=15)


def test_take_away_copy_inherits_keypoint_definition(labeled_project, tmp_path):
    project = labeled_project
    true_joints = make_custom_keypoints()
    project.queue.extend([("take", frame) for frame in range(14, 21)])
    copy = labeltool.take_away(project, "bo", tmp_path / "copy")
    simulate_labels(copy, "take", true_joints, [14], "bo")
    labeltool.propagate(copy)
    assert np.nanmean(compute_errors(copy, true_joints)) < 2.4


def test_undo_labels_resets_keypoint_definition(labeled_project):
    project = labeled_project
    project.labels.undo("simulated")
    labeltool.propagate(project)
    assert compute_errors(project, SEQUENCE.joints).mean() < 3
