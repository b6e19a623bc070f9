"""Detection, selection and the handedness in a recording with a left and a right hand."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import labeltool
from labeltool import Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.engine.training import validation
from labeltool.store import JointLabel, Label
from labeltool.workflows.handedness import request_both_hands
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import ViewSource
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.point_cloud import FOREIGN
from labeltool_model.synthetic.recording import generate_sequence

RECORDING, FRAME_COUNT = "take", 4


@pytest.fixture(scope="module")
def hands():
    sequences = {}
    for name, shift_mm in (("right", (-60, 0, -40)), ("left", (60, 0, 40))):
        sequence = generate_sequence(FRAME_COUNT, 1, seed=6, is_left=name == "left")
        sequence.pose_parameters[:, :3] += shift_mm
        sequences[name] = sequence
    return sequences


def create_project(directory, hands, hand=None):
    def read_depth(frame):
        right, left = (sequence.render_depth(0, frame) for sequence in hands.values())
        return np.where((right > 0) & (right < 900), right, left)

    views = (ViewSource(hands["right"].cameras[0], 1.0, read_depth),)
    project = Project.create(directory / "project")
    project.add_recording(replace(hands["right"].make_source(RECORDING), views=views, hand=hand))
    return project


@pytest.fixture(scope="module")
def original(tmp_path_factory, hands):
    project = create_project(tmp_path_factory.mktemp("several-hands"), hands)
    labeltool.locate(project)
    return project.path


@pytest.fixture
def project(original, tmp_path):
    return Project.open(shutil.copytree(original, tmp_path / "project"))


def get_tracks(project):
    return get_tracks_by_name(project, project.recordings[RECORDING])


def measure_error(project, track, sequence):
    centers = load_detections(project, track).centers
    return np.linalg.norm(centers - CENTER_WEIGHTS @ sequence.joints, axis=1).max()


def test_locate_two_hands_gives_each_a_track_with_its_own_points(project, hands):
    tracks = get_tracks(project)
    assert {name: track.id for name, track in tracks.items()} == {"right": 0, "left": 11}
    for name, other_name in (("right", "left"), ("left", "right")):
        assert measure_error(project, tracks[name], hands[name]) < 25
        clouds = load_detections(project, tracks[name]).clouds
        own, other = (
            cdist(clouds.get_points(0), hands[each].joints[0]).min(1) for each in (name, other_name)
        )
        assert (other < own - 15).mean() < 0.02
        assert (clouds.packed[0, : clouds.counts[0], 3] >= FOREIGN).sum() > 100
    summary = labeltool.status(project)["recordings"][0]
    assert summary["with_hand"] == FRAME_COUNT
    assert [each["with_hand"] for each in summary["tracks"]] == [FRAME_COUNT] * 2


def test_locate_set_handedness_and_deleted_cache_keep_the_identities(project, hands):
    tracks = get_tracks(project)
    with pytest.raises(InputError, match="Pass one of: left, right"):
        labeltool.set_handedness(project, "left", track="right-2")
    assert labeltool.set_handedness(project, "left", track="right") == [RECORDING]
    shutil.rmtree(project.derived.directory)
    project = Project.open(project.path)
    labeltool.locate(project)
    assert list(get_tracks(project)) == ["left", "left-2"]
    for name, track in tracks.items():
        assert measure_error(project, track, hands[name]) < 40


def test_locate_imported_handedness_tracks_only_that_hand(tmp_path, hands):
    project = create_project(tmp_path, hands, "left")
    labeltool.locate(project)
    (track,) = project.recordings[RECORDING].tracks
    assert measure_error(project, track, hands["left"]) < 25


def test_request_both_hands_repeated_gives_one_track_per_side(tmp_path, hands):
    project = create_project(tmp_path, hands)
    for _ in range(2):
        request_both_hands(project, project.recordings[RECORDING])
    assert {name: track.id for name, track in get_tracks(project).items()} == {"right": 0, "left": 11}


@pytest.mark.parametrize("method", ["random", "even"])
def test_select_two_tracks_gives_distinct_frames(project, method):
    assert sorted(pick["frame"] for pick in labeltool.select(project, FRAME_COUNT, method)) == list(
        range(FRAME_COUNT)
    )
    with pytest.raises(InputError, match="has 0 that show a hand"):
        labeltool.select(project, 1)


def test_select_validation_frames_label_of_the_second_track_is_used(project, hands):
    track, joints = get_tracks(project)["left"], hands["left"].joints[2]
    labels = {
        name: JointLabel(tuple(each))
        for name, each in zip(project.skeleton.joints, joints.tolist(), strict=True)
    }
    project.labels.put([Label(RECORDING, 2, "ann", labels, track=track.id)])
    frames = validation.select_validation_frames(project, [(RECORDING, 1), (RECORDING, 2)], 4)
    assert validation.list_instances(project, frames) == [(track, 2)]
    errors = validation.measure_label_errors(
        project, [(track, 2)], {(track, 2): joints + np.array([3, 0, 0])}
    )
    assert errors == pytest.approx([3], abs=0.01)
