"""A change recomputes what it affects, and nothing else."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest

import labeltool
from labeltool import InputError, JointLabel, Label, Project
from labeltool.artifacts.detections import StoredClouds, load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import KEYPOINT_DEFINITION, POSES, SUBJECT, as_track
from labeltool.artifacts.learned_parameters import (
    load_keypoint_definition,
    load_subject,
    serialize_definition,
    serialize_subject,
)
from labeltool.artifacts.poses import load_poses
from labeltool.demo import simulate_labels
from labeltool.engine import invalidation, pipeline
from labeltool.engine.fitting import batches
from labeltool.engine.fitting.parameter_estimation import EstimationBudget
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import read_observations
from labeltool.engine.posing.propagate import refresh
from labeltool_model.hand.shape import Shape, compute_shape_basis
from labeltool_model.point_cloud import PointClouds
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT, LABELED_FRAMES = 26, range(12)
SEQUENCE = generate_sequence(40, seed=21)
TRUE_JOINTS = SEQUENCE.joints[:FRAME_COUNT]


def add_recording(project, name, frame_count):
    source = SEQUENCE.make_source(name)
    return project.add_recording(
        replace(source, frame_count=frame_count, views=source.views[:1], hand="right")
    )


@pytest.fixture(scope="module")
def propagated_path(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("incremental") / "project")
    add_recording(project, "take", FRAME_COUNT)
    simulate_labels(project, "take", TRUE_JOINTS, LABELED_FRAMES)
    labeltool.propagate(project)
    return project.path


@pytest.fixture
def project(propagated_path, tmp_path):
    return Project.open(shutil.copytree(propagated_path, tmp_path / "project"))


@pytest.fixture
def fitted_frames(monkeypatch):
    """The (recording, frame) pairs fitted during the test, for poses or for parameter estimation."""
    recorded = set()
    fit_initial = PoseEstimator.fit_initial

    def record_frames(self, frame_indices):
        recorded.update((self.observations.recording.name, frame) for frame in frame_indices.tolist())
        return fit_initial(self, frame_indices)

    monkeypatch.setattr(PoseEstimator, "fit_initial", record_frames)
    return recorded


@pytest.fixture
def run_propagate(monkeypatch):
    """A function that runs `propagate`, and returns the frames whose stored poses it fitted again."""
    refitted_frames, fit_frames = set(), batches.fit_frames

    def record_frames(estimator, history, poses, frame_indices, *arguments):
        refitted_frames.update(frame_indices.tolist())
        fit_frames(estimator, history, poses, frame_indices, *arguments)

    def propagate_project(project):
        refitted_frames.clear()
        labeltool.propagate(project)
        return set(refitted_frames)

    monkeypatch.setattr(batches, "fit_frames", record_frames)
    return propagate_project


def get_entry_versions(*stores):
    return {name: store.get_version(name) for store in stores for name in store.list_names()}


def load_joints(project):
    return np.array(load_poses(project, "take").joints)


def is_definition_stale(project, version=0):
    all_inputs = pipeline.update_detections(pipeline.Context(project))
    fingerprint = invalidation.fingerprint_definition(project, all_inputs, version)
    return bool(fingerprint.find_changes(read_fingerprint(KEYPOINT_DEFINITION.read(project))))


def limit_joint_labels(project, joint, frames):
    """Remove the labels of `joint` outside `frames`, and mark the keypoint definition as current."""
    project.labels.put(
        replace(label, joints={name: each for name, each in label.joints.items() if name != joint})
        for label in project.labels.all()
        if label.frame not in frames
    )
    context = pipeline.Context(project)
    fingerprint = invalidation.fingerprint_definition(project, pipeline.update_detections(context), 0)
    context.update_entry(KEYPOINT_DEFINITION, None, **fingerprint.get_values())


def shift_index_tip(project, distance_mm):
    definition = load_keypoint_definition(project)
    definition.markers.local_positions[8, 1] += distance_mm
    content = serialize_definition(project, definition, len(LABELED_FRAMES))
    pipeline.Context(project).update_entry(KEYPOINT_DEFINITION, None, content)


def test_propagate_unchanged_project_skips_writes_label_reads_and_torch(project):
    before = get_entry_versions(project.derived, project.models)
    code = (
        "import sys, labeltool.store.codec as codec, labeltool; del codec.decode_label; "
        "labeltool.propagate(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, project.path]).returncode == 0
    assert get_entry_versions(project.derived, project.models) == before


def test_new_label_invalidates_nearby_and_similar_frames(project, monkeypatch, run_propagate):
    monkeypatch.setattr(invalidation, "AFFECTED_FRAME_RADIUS", 2)
    before = load_joints(project)
    definition_version = KEYPOINT_DEFINITION.get_version(project)
    simulate_labels(project, "take", TRUE_JOINTS, [23])
    similar_frames = np.flatnonzero((load_embeddings(project, "take").neighbors == 23).any(1))
    expected_frames = {21, 22, 23, 24, 25, *similar_frames}
    assert run_propagate(project) == expected_frames and len(expected_frames) < FRAME_COUNT
    assert (
        {22, 23, 24} <= set(np.flatnonzero((load_joints(project) != before).any((1, 2)))) <= expected_frames
    )
    assert KEYPOINT_DEFINITION.get_version(project) == definition_version
    assert not run_propagate(project)
    project.labels.undo("simulated")
    assert run_propagate(project) == expected_frames


def test_new_recording_does_not_invalidate_others(project, fitted_frames):
    before = get_entry_versions(project.derived, project.models)
    add_recording(project, "other", 3)
    labeltool.propagate(project)
    assert {name for name, _ in fitted_frames} == {"other"} and load_poses(project, "other").is_fitted
    assert before.items() <= get_entry_versions(project.derived, project.models).items()


def test_definition_is_stale_after_enough_labels_new_annotator_or_model(project):
    assert not is_definition_stale(project) and is_definition_stale(project, version=1)
    project.labels.put(
        [replace(project.labels.get("take", 0, "simulated"), frame=9, annotator="bo", state="draft")]
    )
    simulate_labels(project, "take", TRUE_JOINTS, [20])
    assert not is_definition_stale(project)
    simulate_labels(project, "take", TRUE_JOINTS, [21])
    assert is_definition_stale(project)
    for _ in range(2):
        project.labels.undo("simulated")
    simulate_labels(project, "take", TRUE_JOINTS, [20], "bo")
    assert is_definition_stale(project)


def test_definition_is_stale_after_first_label_of_joint(project):
    limit_joint_labels(project, "pinky_tip", [])
    assert not is_definition_stale(project)
    simulate_labels(project, "take", TRUE_JOINTS, [20])
    assert is_definition_stale(project)


@pytest.mark.parametrize(("frame", "expected"), [(3, True), (5, False)])
def test_definition_is_stale_after_edit_of_rarely_labeled_joint(project, frame, expected):
    """One edit is within the tolerance of 24 labels, unless it is among a joint's only two."""
    simulate_labels(project, "take", TRUE_JOINTS, range(12, 24))
    limit_joint_labels(project, "pinky_tip", [2, 3])
    assert not is_definition_stale(project)
    label = project.labels.get("take", frame, "simulated")
    joints = {
        name: JointLabel(tuple(np.add(each.position, 1).tolist())) for name, each in label.joints.items()
    }
    project.labels.put([replace(label, joints=joints)])
    assert is_definition_stale(project) == expected


def test_small_definition_change_moves_joints_without_fitting(project, fitted_frames, run_propagate):
    before = load_joints(project)
    shift_index_tip(project, 0.3)
    labeltool.propagate(project)
    displacements = np.linalg.norm(load_joints(project) - before, axis=-1)
    np.testing.assert_allclose(
        displacements, np.tile(0.3 * (np.arange(21) == 8), (FRAME_COUNT, 1)), atol=1e-3
    )
    assert not fitted_frames
    # The second step is equally small, but the drift accumulates.
    shift_index_tip(project, 0.3)
    assert run_propagate(project) >= set(LABELED_FRAMES)


def test_changed_shape_or_corrupt_poses_invalidate_all_frames(project, run_propagate, monkeypatch):
    monkeypatch.setattr(invalidation, "AFFECTED_FRAME_RADIUS", 0)
    monkeypatch.setattr(invalidation, "MAX_KEYPOINT_DRIFT_MM", np.inf)
    context, track = pipeline.Context(project), as_track(project, "take")
    subject = load_subject(project, load_detections(project, track))
    context.update_entry(SUBJECT, track, serialize_subject(subject))
    assert not run_propagate(project)
    shape = Shape(False, subject.shape.deformation + compute_shape_basis()[0])
    context.update_entry(SUBJECT, track, serialize_subject(replace(subject, shape=shape)))
    assert run_propagate(project) == set(range(FRAME_COUNT))
    next((project.derived.directory / POSES.get_entry_name(track)).glob("@*/0.npy")).write_bytes(b"")
    assert run_propagate(project) == set(range(FRAME_COUNT))


def test_propagate_deleted_derived_directory_reproduces_poses_without_learning(project):
    labeltool.train(project, 0.2, check=False, rate=1e-9)
    labeltool.propagate(project)
    expected_joints, expected_versions = load_joints(project), get_entry_versions(project.models)
    subject_name = SUBJECT.get_entry_name(as_track(project, "take"))
    assert {"networks/1", "keypoint-definition", subject_name} <= expected_versions.keys()
    shutil.rmtree(project.derived.directory)
    labeltool.propagate(project)
    assert get_entry_versions(project.models) == expected_versions
    assert load_poses(project, "take").model_version == 1
    np.testing.assert_allclose(load_joints(project), expected_joints, atol=1e-3)


def test_refresh_deleted_derived_directory_keeps_definition(project):
    expected_versions = get_entry_versions(project.models)
    shutil.rmtree(project.derived.directory)
    refresh(project, [("take", 20)])
    assert get_entry_versions(project.models) == expected_versions


def test_refresh_patches_requested_frames_and_leaves_them_stale(project, run_propagate):
    name = POSES.get_entry_name(as_track(project, "take"))
    before = load_joints(project)
    entry_version = project.derived.get_version(name)
    custom_joints = TRUE_JOINTS.copy()
    custom_joints[:, 8] += 0.4 * (TRUE_JOINTS[:, 8] - TRUE_JOINTS[:, 7])
    simulate_labels(project, "take", custom_joints, LABELED_FRAMES)
    project.labels.put([Label("take", 25, "ann", state="no_hand")])
    refresh(project, [("take", 20)])
    refresh(project, [("take", 24), ("take", 25)])
    after = load_joints(project)
    assert np.flatnonzero((after != before).any((1, 2))).tolist() == [20, 24, 25]
    errors = [np.linalg.norm(poses - custom_joints, axis=-1)[[20, 24], 8].mean() for poses in (before, after)]
    assert errors[1] < errors[0] / 2 and np.isnan(after[25]).all()
    assert project.derived.get_version(name) == entry_version
    project.labels.undo("simulated")
    assert np.flatnonzero(~load_poses(project, "take").is_final).tolist() == [20, 24, 25]
    assert is_definition_stale(project) and run_propagate(project) >= {20, 24}
    with pytest.raises(InputError, match="has no frame 26"):
        refresh(project, [("take", FRAME_COUNT)])


def test_zero_time_budget_skips_new_subjects_and_keeps_definition(project, fitted_frames):
    add_recording(project, "other", 2)
    definition_version = KEYPOINT_DEFINITION.get_version(project)
    context = pipeline.Context(project)
    all_inputs = pipeline.update_detections(context)
    pipeline.update_parameters(context, all_inputs, EstimationBudget.from_seconds(0))
    estimators = pipeline.make_estimators(context, all_inputs)
    assert {each.track.recording.name: each.is_subject_learned for each in estimators} == {
        "take": True,
        "other": False,
    }
    assert not fitted_frames
    assert KEYPOINT_DEFINITION.get_version(project) == definition_version


def test_observations_ignore_later_edits(project):
    observations = read_observations(project, as_track(project, "take"))
    before = observations.merge_by_frame(np.array([3])).positions
    simulate_labels(project, "take", TRUE_JOINTS + 50, [3])
    np.testing.assert_array_equal(observations.merge_by_frame(np.array([3])).positions, before)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems apply madvise lazily")
def test_stored_clouds_release_memory_after_read(project):
    project.derived.write("big", PointClouds.empty(4000, 1)._asdict())
    clouds = StoredClouds(**project.derived.read("big").arrays)
    before = psutil.Process().memory_info().shared
    for start in range(0, 4000, 100):
        clouds.take(slice(start, start + 100))
    assert psutil.Process().memory_info().shared - before < clouds.packed.nbytes / 10


def test_refined_export_fits_label_newer_than_the_poses(project, tmp_path):
    simulate_labels(project, "take", TRUE_JOINTS, [24])
    table = pd.read_csv(labeltool.export(project, tmp_path / "poses.csv", refined=True))
    assert table.source[[0, 24, 25]].tolist() == ["refined", "refined", "machine"]
