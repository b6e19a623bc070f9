"""How location hints, labels and the handedness change a stored track, and how failures are queued."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import labeltool
from labeltool import Label, Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.kinds import DETECTIONS, as_track
from labeltool.demo import simulate_labels
from labeltool.engine.selection.failures import find_failed_segments
from labeltool_datasets.source import ViewSource
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.synthetic.recording import generate_sequence

RECORDING, FRAME_COUNT, HINT_FRAME = "take", 20, 9


def create_project(directory, sequence, read_depth=None, hand=None):
    source = sequence.make_source(RECORDING)
    if read_depth:
        source = replace(source, views=(ViewSource(sequence.cameras[0], 1.0, read_depth),))
    project = Project.create(directory / "project")
    project.add_recording(replace(source, hand=hand))
    labeltool.locate(project)
    return project


def get_detections_version(project):
    return DETECTIONS.get_version(project, as_track(project, RECORDING))


def measure_track_errors(project, joints):
    """Run `locate`, and return (F,) the track's distance in mm from the center of `joints` (F, 21, 3)."""
    labeltool.locate(project)
    return np.linalg.norm(load_detections(project, RECORDING).centers - CENTER_WEIGHTS @ joints, axis=1)


@pytest.fixture(scope="module")
def repaired_original(tmp_path_factory):
    """A project of two hands side by side with a hint on the untracked one, and that hand's joints."""
    sequence, hands = generate_sequence(FRAME_COUNT, 1, seed=6), []
    for shift_mm in (-140, 140):
        poses = sequence.pose_parameters.copy()
        poses[:, 0] += shift_mm
        hands.append(replace(sequence, pose_parameters=poses))

    def read_depth(frame):
        first, second = (hand.render_depth(0, frame) for hand in hands)
        return np.where((second > 0) & (second < 900), second, first)

    project = create_project(tmp_path_factory.mktemp("two-hands"), sequence, read_depth, "right")
    joints = max((hand.joints for hand in hands), key=lambda each: measure_track_errors(project, each).mean())
    assert measure_track_errors(project, joints).min() > 200
    hint = tuple((CENTER_WEIGHTS @ joints[HINT_FRAME] + [15, -15, 0]).tolist())
    project.labels.put([Label(RECORDING, HINT_FRAME, "ann", state="draft", hint=hint)])
    labeltool.locate(project)
    return project.path, joints


@pytest.fixture
def repaired(repaired_original, tmp_path):
    path, joints = repaired_original
    return Project.open(shutil.copytree(path, tmp_path / "project")), joints


def test_locate_one_hint_on_the_other_hand_repairs_the_whole_segment(repaired):
    assert measure_track_errors(*repaired).max() < 25


@pytest.mark.parametrize("frame", [HINT_FRAME, 16])
def test_locate_label_after_a_hint_keeps_the_repair(repaired, frame):
    project, joints = repaired
    simulate_labels(project, RECORDING, joints, [frame], "ann")
    assert measure_track_errors(project, joints).max() < 25


def test_locate_withdrawn_hint_reverts_the_repair(repaired):
    project, joints = repaired
    project.labels.undo("ann")
    assert measure_track_errors(project, joints).min() > 200


@pytest.mark.parametrize("frame", [HINT_FRAME, HINT_FRAME + 1])
def test_locate_contradicting_hints_rebuild_the_track_once(repaired, frame):
    project, joints = repaired
    center = CENTER_WEIGHTS @ joints[frame]
    other_hand_center = center - [np.sign(joints[..., 0].mean()) * 280, 0, 0]
    project.labels.put(
        [Label(RECORDING, frame, "bob", state="draft", hint=tuple(other_hand_center.tolist()))]
    )
    versions = [get_detections_version(project)]
    for _ in range(3):
        labeltool.locate(project)
        versions.append(get_detections_version(project))
    assert versions[0] != versions[1] == versions[2] == versions[3]


def test_locate_changed_handedness_redoes_the_track(tmp_path):
    sequence = generate_sequence(12, 1, seed=7, is_left=True)
    project = create_project(tmp_path, sequence, hand="right")
    assert load_detections(project, RECORDING).handedness == "right"
    labeltool.set_handedness(project, "left")
    assert measure_track_errors(project, sequence.joints).max() < 25
    assert load_detections(project, RECORDING).handedness == "left"
    version = get_detections_version(project)
    labeltool.locate(project)
    assert get_detections_version(project) == version


def test_locate_left_handed_labels_override_the_detected_side(tmp_path, monkeypatch):
    def assume_right_hand(_, clouds):
        return np.ones(len(clouds.counts))

    for module in ("initialization", "verification"):
        monkeypatch.setattr(f"labeltool_model.detection.{module}.compute_right_log_odds", assume_right_hand)
    sequence = generate_sequence(FRAME_COUNT, 1, seed=7, is_left=True)
    project = create_project(tmp_path, sequence)
    assert load_detections(project, RECORDING).handedness == "right"
    simulate_labels(project, RECORDING, sequence.joints, [11, 15, 19])
    assert measure_track_errors(project, sequence.joints).max() < 25
    assert load_detections(project, RECORDING).handedness == "left"


def test_select_lost_segment_is_picked_first_and_once(tmp_path):
    sequence, lost_frames = generate_sequence(FRAME_COUNT, 1, seed=6), range(7, 14)

    def read_depth(frame):
        depth = sequence.render_depth(0, frame)
        return np.full_like(depth, 1150) if frame in lost_frames else depth

    project = create_project(tmp_path, sequence, read_depth, "right")
    first, *others = (pick["frame"] for pick in labeltool.select(project, 3) + labeltool.select(project, 2))
    assert first == 10
    assert len(set(others)) == 4 and not set(others) & set(lost_frames)


@pytest.mark.parametrize(
    ("baseline_mm", "failed", "lost", "taken", "expected"),
    [
        pytest.param(5, [], [], [], [], id="accurate"),
        pytest.param(5, [10, 11, 12], [], [], [(120, 11)], id="high-error"),
        pytest.param(30, [10, 11, 12], [], [], [], id="below-twice-the-median"),
        pytest.param(5, [10, 14, 18, 40], [], [], [(120, 14), (40, 40)], id="merged-if-close"),
        pytest.param(5, [], range(20, 25), [], [(150, 22)], id="lost"),
        pytest.param(5, [], range(20, 24), [], [], id="short-gap"),
        pytest.param(5, [], range(60), [], [(1800, 29)], id="all-lost"),
        pytest.param(5, [10, 11, 12], [], [12], [], id="labeled"),
        pytest.param(5, [10, 11, 12], [], [13], [(120, 11)], id="label-adjacent"),
    ],
)
def test_find_failed_segments_error_pattern_gives_severity_and_center(
    baseline_mm, failed, lost, taken, expected
):
    is_failed, is_lost, is_taken = (np.isin(np.arange(60), frames) for frames in (failed, lost, taken))
    errors = np.select([is_lost, is_failed], [np.nan, 40.0], baseline_mm)
    assert find_failed_segments(errors, is_lost, is_taken) == expected
