"""Shared fixtures: small recordings and projects."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy.spatial.transform import Rotation

from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import DETECTIONS, POSES, Content, as_track
from labeltool.artifacts.poses import PoseRows, StoredPoses, load_poses
from labeltool.demo import RECORDING_NAME, make_demo, performance
from labeltool.editor.session import Session
from labeltool.engine import color_models, pipeline
from labeltool.engine.posing.propagate import propagate
from labeltool.store import JointLabel, Label, Project
from labeltool.store.recording_edits import add_track
from labeltool_datasets.camera import Camera
from labeltool_datasets.source import RecordingSource, ViewSource

QUEUE = [(RECORDING_NAME, frame) for frame in (100, 30, 200, 150, 60)]
SLOW_TEST_PATHS = (
    "plugins",
    "labeltool/editor",
    "integration",
    "labeltool/calibration",
    "labeltool/auditing",
    "labeltool/engine",
    "labeltool/test_distributed.py",
    "model/detection",
    "benchmarks",
    "labeltool/cli",
    "labeltool/workflows",
)

_COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=30, derandomize=True, **_COMMON_SETTINGS)
settings.register_profile("thorough", max_examples=1000, **_COMMON_SETTINGS)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=5, help="the number of processes that the crash test kills")


def get_start_index(item):
    """Return the index of the first of SLOW_TEST_PATHS that contains `item`, or their count."""
    is_match = [item.path.is_relative_to(Path(__file__).parent / path) for path in SLOW_TEST_PATHS]
    return [*is_match, True].index(True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests by file, to share fixtures. Window tests form one group: they share the focus.

    The groups start in the order of SLOW_TEST_PATHS, so that all xdist workers end with fast tests.
    """
    items.sort(key=get_start_index)
    for item in items:
        # The editor's tests share the demo project with the plugin's.
        is_editor_test = item.path.parent.name in ("plugins", "editor")
        item.add_marker(pytest.mark.xdist_group("plugins" if is_editor_test else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def installed_model_directory(tmp_path_factory):
    """The directory of the color models, or None. All tests get an empty one, so that none downloads."""
    candidates = color_models.get_model_directory(), Path(__file__).parents[2] / "shared" / "models"
    directory = next((each for each in candidates if any(each.glob("hand_landmark_*"))), None)
    os.environ[color_models.DIRECTORY_VARIABLE] = str(tmp_path_factory.mktemp("no-models"))
    return directory


@pytest.fixture
def hand_landmarker(installed_model_directory, monkeypatch):
    """The real color models, which the engine then uses too. The test is skipped without them."""
    if installed_model_directory is None:
        pytest.skip("the color models are not installed")
    monkeypatch.setenv(color_models.DIRECTORY_VARIABLE, str(installed_model_directory))
    return color_models.load_hand_landmarker()


@pytest.fixture(scope="session")
def stereo_cameras():
    """Two 64x48 cameras, 40 degrees apart, that look at the world point (0, 0, 500)."""
    rotation = Rotation.from_euler("y", 40, degrees=True).as_matrix()
    target = np.array([0, 0, 500.0])
    intrinsics = (64, 48, 200, 200, 31.5, 23.5)
    return Camera("left", *intrinsics), Camera(
        "right", *intrinsics, rotation=rotation, translation=target - rotation @ target
    )


@pytest.fixture(scope="session")
def make_source(stereo_cameras):
    """A factory of recordings without a hand: frame f is a plane at 500 + f mm. `gaps` has (frame, view)."""

    def build_source(name="walk", frames=12, gaps=()):
        def make_view(index):
            def read_depth(frame):
                return None if (frame, index) in gaps else np.full((48, 64), 500 + frame, np.uint16)

            return ViewSource(stereo_cameras[index], 1.0, read_depth)

        return RecordingSource(name, frames, (make_view(0), make_view(1)))

    return build_source


@pytest.fixture
def empty_scene_project(tmp_path, make_source):
    """A project that holds the default `make_source` recording, "walk"."""
    project = Project.create(tmp_path / "project")
    project.add_recording(make_source())
    return project


@pytest.fixture(scope="session")
def make_label():
    """A factory of labels of "walk" with the wrist at (x, 0, 500)."""

    def build_label(frame, annotator="ann", x=0.0, **fields):
        return Label("walk", frame, annotator, **{"joints": {"wrist": JointLabel((x, 0.0, 500.0))}} | fields)

    return build_label


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `labeltool` in a subprocess and asserts that it prints no traceback."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "labeltool", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def true_joints():
    """The demo's ground truth, (F, 21, 3) world mm."""
    return performance().joints


@pytest.fixture(scope="session")
def propagated_demo_path(tmp_path_factory):
    project = make_demo(tmp_path_factory.mktemp("propagated") / "demo")
    propagate(project)
    pipeline.update_embedding_maps(pipeline.Context(project))
    project.queue.extend(QUEUE)
    return project.path


@pytest.fixture
def demo_project(propagated_demo_path, tmp_path):
    """A copy of the demo with predictions, and frames 100, 30, 200, 150 and 60 in the queue."""
    return Project.open(shutil.copytree(propagated_demo_path, tmp_path / "demo"))


@pytest.fixture
def editor_session(demo_project):
    session = Session(demo_project, "ann")
    session.load_fitter()
    session.background_thread.poll(wait=True)
    yield session
    session.background_thread.close()


@pytest.fixture(scope="session")
def write_poses():
    """A function that stores `rows`, broadcast to all frames, as the poses of a recording."""

    def write_rows(project, recording_name, rows, model_version=0, is_fitted=True):
        track = as_track(project, recording_name)
        poses = StoredPoses.empty(project, track)
        poses.rows.put(slice(None), rows)
        fingerprint = {"model": model_version, "is_fitted": is_fitted}
        pipeline.Context(project).write(POSES, track, poses.serialize(project), fingerprint)

    return write_rows


@dataclass(frozen=True)
class PoseArrays:
    joints: np.ndarray
    error: np.ndarray
    pose_parameters: np.ndarray


@pytest.fixture
def publish_poses(demo_project, write_poses):
    """A function that stores `change(PoseArrays)` as the predictions and adds `step` to the model version."""

    def publish(change, step=1):
        old = load_poses(demo_project, RECORDING_NAME)
        new = change(PoseArrays(*map(np.array, (old.joints, old.error, old.pose_parameters))))
        rows = PoseRows.from_joints(new.pose_parameters, np.nan, new.joints, new.error)
        write_poses(demo_project, RECORDING_NAME, rows, old.model_version + step)

    return publish


@pytest.fixture
def add_left_hand(demo_project):
    """A function that adds track 1, "left", whose detections and poses are track 0's moved by 200 mm in x."""

    def add_moved_track():
        recording, context = demo_project.recordings[RECORDING_NAME], pipeline.Context(demo_project)
        detections, poses = (
            DETECTIONS.read(demo_project, recording.tracks[0]),
            load_poses(demo_project, recording),
        )
        track, shift = add_track(recording, "left", track_id=1), np.array([200.0, 0, 0])
        arrays = {**detections.arrays, "centers": detections.arrays["centers"] + shift}
        content = Content(arrays, detections.meta | {"handedness": "left"})
        context.write(DETECTIONS, track, content, read_fingerprint(detections))
        poses.rows.joints[:] += shift
        context.write(POSES, track, poses.serialize(demo_project), poses.fingerprint)

    return add_moved_track


@pytest.fixture
def faulty_labels(demo_project, true_joints):
    """Simulated labels by "bob" on ten frames: 20 has two fingers swapped, and 50 is 30 mm too deep."""
    joints = true_joints.copy()
    joints[20, [*range(5, 9), *range(13, 17)]] = joints[20, [*range(13, 17), *range(5, 9)]]
    joints[50] += (0, 0, 30)
    names = demo_project.skeleton.joints
    demo_project.labels.put(
        Label(
            RECORDING_NAME,
            frame,
            "bob",
            {
                name: JointLabel(tuple(position))
                for name, position in zip(names, joints[frame].tolist(), strict=True)
            },
        )
        for frame in (10, 20, 40, 50, 70, 80, 90, 110, 120, 130)
    )
    return joints
