"""Commands under faults: kills, a full disk, read-only or corrupt projects, and concurrent commands."""

import itertools
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import InputError, JointLabel, Label, Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.learned_parameters import load_keypoint_definition, read_subject_entry
from labeltool.artifacts.model_registry import get_model_version, list_model_versions
from labeltool.artifacts.poses import load_poses
from labeltool.demo import simulate_labels
from labeltool.editor.jobs import AuditJob, EmbeddingMapJob, PropagateJob, TrainJob
from labeltool.engine.label_observations import read_observations
from labeltool.jobs.worker import Worker
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.tracking import Detections
from labeltool_model.synthetic.recording import generate_sequence

if sys.platform != "linux":
    pytest.skip("fault injection requires Linux", allow_module_level=True)

import fault_injection

FRAME_COUNT = 12
SYNTHETIC_SEQUENCE = generate_sequence(FRAME_COUNT, seed=4)
RIG_ARGUMENTS = "take/cam0 take/cam1 --calibration take/rig.toml"
FAST_COMMANDS = {
    "import-labels": "import-labels study poses.csv --annotator cy",
    "merge": "merge study laptop",
    "restore": "restore broken",
    "joint add": "joint add study elbow --link wrist",
    "export": "export study out/poses.csv",
    "take-away": "take-away study out/away --annotator bob",
    "first import": f"import out/new {RIG_ARGUMENTS} --no-locate",
    "recalibrate": "calibrate study --revert --recording take",
    "joint rename": "joint rename study wrist carpus",
    "joint remove": "joint remove study pinky_dip",
    "split": "split study cy dee",
    "settle": "settle study take 1 --keep bob",
    "backup": "backup study",
    "set-hand": "set-hand study left",
}
SLOW_COMMANDS = {
    "propagate": "propagate study",
    "train": "train study --seconds 0.1",
    "audit": "audit study",
    "select": "select study -n 1",
    "import": f"import study {RIG_ARGUMENTS} --name again",
    "calibrate": "calibrate laptop",
}
COMMANDS = {name: shlex.split(line) for name, line in (FAST_COMMANDS | SLOW_COMMANDS).items()}


@pytest.fixture(scope="module")
def cli_workspace(tmp_path_factory):
    """A directory with source images, a trained project, a diverged copy and a corrupt copy."""
    directory, tables = tmp_path_factory.mktemp("workspace"), []
    for view, camera in enumerate(SYNTHETIC_SEQUENCE.cameras):
        (directory / "take" / camera.name).mkdir(parents=True)
        for frame in range(FRAME_COUNT):
            Image.fromarray(SYNTHETIC_SEQUENCE.render_depth(view, frame)).save(
                directory / f"take/{camera.name}/{frame}.png"
            )
        tables.append(
            f"[{camera.name}]\nmatrix = {[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]}\n"
            f"distortions = [0, 0, 0, 0, 0]\ntranslation = {camera.translation.tolist()}\n"
            f"rotation = {Rotation.from_matrix(camera.rotation).as_rotvec().tolist()}\n"
        )
    (directory / "take/rig.toml").write_text("".join(tables))
    project = Project.create(directory / "study")
    labeltool.import_recording(
        project, directory / "take", calibration=directory / "take/rig.toml", find_hands=False
    )
    project.set_cameras("take", SYNTHETIC_SEQUENCE.cameras)
    simulate_labels(project, "take", SYNTHETIC_SEQUENCE.joints, [0, 1, 2], "ann")
    simulate_labels(project, "take", SYNTHETIC_SEQUENCE.joints + 1, [1], "bob")
    project.queue.extend(("take", frame) for frame in range(4, 10))
    labeltool.export(project, directory / "poses.csv", people_only=True)
    other_copy = Project.open(shutil.copytree(project.path, directory / "laptop"))
    simulate_labels(other_copy, "take", SYNTHETIC_SEQUENCE.joints, [2, 3], "bob")
    with Path(shutil.copytree(other_copy.path, directory / "broken"), "labels.sqlite").open("r+b") as file:
        file.seek(4096 * 2)
        file.write(b"\xff" * 100)
    first, second = SYNTHETIC_SEQUENCE.cameras
    other_copy.set_cameras("take", [first, replace(second, translation=second.translation + 15)])
    labeltool.train(project, 0.1)
    labeltool.propagate(project, fit=False)  # so that `propagate` still has to fit every frame
    labeltool.audit(project)
    return directory


@pytest.fixture
def copy_workspace(cli_workspace, tmp_path):
    """Return a function that makes a new copy of the workspace."""

    def copy():
        shutil.rmtree(tmp_path / "workspace", ignore_errors=True)
        return shutil.copytree(cli_workspace, tmp_path / "workspace")

    return copy


@pytest.fixture(scope="module")
def run_without_fault(cli_workspace, tmp_path_factory):
    """Return a cached function that gives a command's result and the user data after it, without faults."""

    @cache
    def run(name):
        directory = shutil.copytree(cli_workspace, tmp_path_factory.mktemp("baseline") / "workspace")
        result = fault_injection.run_command(directory, COMMANDS[name])
        assert result.exit_code == 0, result.output
        return result, read_user_data(directory)

    return run


@pytest.fixture
def kill_count(request):
    return request.config.getoption("--kills")


def read_user_data(directory):
    """Return the irreplaceable data of each project and file that the commands write in `directory`."""
    user_data = {}
    for name in ("study", "laptop", "broken", "out/away", "out/new"):
        try:
            project = Project.open(directory / name)
            problems = labeltool.check(project)
        except InputError:
            assert name != "study"
            continue
        if name != "broken" or not problems:
            assert problems == []
            user_data[name, "labels"] = project.labels.all()
            user_data[name, "recordings"] = {r.name: len(r.rigs) for r in project.recordings.values()}
            user_data[name, "handedness"] = {r.name: r.hand for r in project.recordings.values()}
            user_data[name, "joints"] = project.skeleton.joints
            user_data[name, "queue"] = list(project.queue.get_assignments().values())
    user_data |= {file.name: file.read_text() for file in directory.glob("out/*.csv")}
    return {key: value for key, value in user_data.items() if value and key != ("out/new", "joints")}


def assert_atomic(name, directory, before, after):
    """Assert that the command `name` left the state `before` or `after`, and that a retry completes it."""
    actual = read_user_data(directory)
    assert actual in (before, after), name
    if actual == before:
        retry = fault_injection.run_command(directory, COMMANDS[name])
        assert retry.exit_code == 0 and read_user_data(directory) == after, (name, retry.output)


WRITER_SCRIPT = """
import itertools, sys
from labeltool import JointLabel, Label, Project

project = Project.open(sys.argv[1])
for number in itertools.count():
    joints = {joint: JointLabel((number, 0, 0)) for joint in project.skeleton.joints}
    project.labels.put(Label("take", frame, "eve", joints) for frame in range(12))
    print(number, flush=True)
"""
EDITOR_SCRIPT = """
import itertools, sys
import napari
from benchmarks.window_driver import WindowDriver
from labeltool import Project
from napari_labeltool.app import show_editor

driver = WindowDriver(show_editor(napari.Viewer(show=False), Project.open(sys.argv[1]), "eve", train=False))
for frame in itertools.cycle(range(4, 10)):
    driver.pause(1)
    driver.session.navigator.go_to(frame)
    driver.session.label_editor.nudge_joint(1)
    driver.press_key("Return")
    label = driver.session.project.labels.get("take", frame, "eve")
    assert label.state == "confirmed"
    print(frame, *label.joints["wrist"].position, flush=True)
"""


def run_and_kill(code, directory, rng, seconds, concurrent_command=None):
    """Run `code`, kill it after its first line and `concurrent_command`, and return the printed lines."""
    with subprocess.Popen(
        [sys.executable, "-c", code, directory / "study"],
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NAPARI_CONFIG": str(directory / "napari.yaml")},
    ) as process:
        try:
            first = process.stdout.readline()
            assert (
                not concurrent_command
                or fault_injection.run_command(directory, COMMANDS[concurrent_command]).exit_code == 0
            )
            time.sleep(rng.uniform(0, seconds))
            assert process.poll() is None
        finally:
            process.kill()
        return (first + process.stdout.read()).split("\n")[:-1]


def kill_script(directory, rng):
    last = int(run_and_kill(WRITER_SCRIPT, directory, rng, 0.2)[-1])
    labels = [label for label in read_user_data(directory)["study", "labels"] if label.annotator == "eve"]
    assert [label.joints["wrist"].position[0] for label in labels] in ([last] * 12, [last + 1] * 12)


def kill_editor(directory, rng):
    concurrent_command = rng.choice(["merge", "joint add", "joint remove", "recalibrate", "import-labels"])
    lines = [line.split() for line in run_and_kill(EDITOR_SCRIPT, directory, rng, 1, concurrent_command)]
    assert labeltool.check(directory / "study") == []
    log = Project.open(directory / "study").labels
    for frame, *wrist in lines:
        confirmed_labels = [
            version.label
            for version in log.get_history("take", int(frame))
            if version.label.state == "confirmed"
        ]
        assert tuple(map(float, wrist)) in [label.joints["wrist"].position for label in confirmed_labels]
        assert log.get("take", int(frame), "eve").state == "confirmed"


def kill_worker(directory, rng):
    before, worker = read_user_data(directory), Worker(directory / "study", priority=0)
    try:
        for job in (TrainJob(seconds=0.1), PropagateJob(), AuditJob(), EmbeddingMapJob()):
            worker.submit(job)
        remaining_job_count = rng.randint(2, 4)
        while worker.jobs and (len(worker.jobs) > remaining_job_count or not worker.activity):
            time.sleep(0.005)
            worker.poll()
        time.sleep(rng.uniform(0, 0.3))
        assert worker.jobs
    finally:
        worker.stop()  # with SIGKILL
    assert read_user_data(directory) == before
    assert np.isfinite(load_poses(Project.open(directory / "study"), "take").joints).all()


def test_command_killed_at_random_point_is_atomic(
    cli_workspace, copy_workspace, run_without_fault, kill_count
):
    """Kills occur just before a random file modification or after a random time; `--kills` sets the count."""
    rng, before, kills_by_name = random.Random(0), read_user_data(cli_workspace), Counter()
    kill_functions = {"script": kill_script, "worker": kill_worker, "editor": kill_editor}
    order = ["script", "propagate", *FAST_COMMANDS, "script", *list(SLOW_COMMANDS)[1:], "worker", "editor"]
    for name in itertools.cycle(order):
        if kills_by_name.total() == kill_count:
            break
        if name == "editor" and not os.environ.get("DISPLAY"):
            continue
        if name in kill_functions:
            kill_functions[name](copy_workspace(), rng)
        else:
            baseline, after = run_without_fault(name)
            result = baseline
            while result.exit_code == 0:
                step_fault = fault_injection.inject_at_step(
                    rng.randint(1, baseline.write_count), fault_injection.kill_process
                )
                fault = rng.choice(
                    [step_fault, step_fault, fault_injection.kill_after(rng.uniform(0, baseline.cpu_seconds))]
                )
                result = fault_injection.run_command(directory := copy_workspace(), COMMANDS[name], fault)
            assert result.exit_code < 0, result.output
            assert_atomic(name, directory, before, after)
        kills_by_name[name] += 1
    print("Kills:", dict(kills_by_name))


@pytest.fixture
def command_names(kill_count):
    """The commands to test: two by default, or all if `--kills` exceeds their count."""
    return list(COMMANDS) if kill_count > len(COMMANDS) else ["import-labels", "merge"]


def test_command_disk_full_is_atomic(cli_workspace, copy_workspace, run_without_fault, command_names):
    rng, before = random.Random(0), read_user_data(cli_workspace)
    for name in command_names:
        baseline, after = run_without_fault(name)
        fault = fault_injection.inject_at_step(
            rng.randint(1, -(-baseline.write_count // 2)), fault_injection.fill_disk
        )
        result = fault_injection.run_command(directory := copy_workspace(), COMMANDS[name], fault)
        if result.exit_code:
            assert result.exit_code == 1 and ("space" in result.output or "larger files" in result.output), (
                name
            )
            assert_atomic(name, directory, before, after)
        else:
            assert read_user_data(directory) == after


def test_command_read_only_project_allows_reads_and_rejects_writes(
    cli_workspace, copy_workspace, command_names
):
    directory, fault = copy_workspace(), fault_injection.inject_at_step(0, fault_injection.drop_capabilities)
    read_only_paths = list(directory.rglob("*"))
    shutil.copytree(directory / "laptop", directory / "spare")
    for path in read_only_paths:
        path.chmod(0o555)
    try:
        for line in ("status study", "check study", "conflicts study", "merge spare study"):
            result = fault_injection.run_command(directory, line.split(), fault)
            assert result.exit_code == 0, result.output
        for name in dict.fromkeys([*FAST_COMMANDS, *command_names]):
            result = fault_injection.run_command(directory, COMMANDS[name], fault)
            is_read_only = any(word.startswith("out/") for word in COMMANDS[name])
            assert result.exit_code == (not is_read_only), (name, result.output)
            assert is_read_only or "writable directory" in result.output, (name, result.output)
    finally:
        for path in read_only_paths:
            path.chmod(0o755)
    assert read_user_data(cli_workspace).items() <= read_user_data(directory).items()


def remove_json_key(path):
    index = json.loads(path.read_text())
    (index["meta"] or index["arrays"] or index).popitem()
    path.write_text(json.dumps(index))


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 0x55
    path.write_bytes(data)


CORRUPTIONS_BY_FILENAME = {
    "0.npy": [flip_byte, lambda path: np.save(path, np.zeros(3)), Path.unlink],
    "entry.json": [remove_json_key, flip_byte, lambda path: path.write_text("")],
    "current": [lambda path: path.write_bytes(path.read_bytes()[:5])],
}


def test_command_corrupt_derived_data_is_recomputed(cli_workspace, copy_workspace, kill_count):
    """All entries are corrupted at once, each randomly; a long run also tests each command and entry."""
    rng, before = random.Random(0), read_user_data(cli_workspace)
    lines = ["status study", "export study out.csv", "propagate study"]
    other_lines = ["take-away study away --annotator bob", "save-model study model", "overlay study out.png"]
    other_lines += ["check-rig study", "models study", *SLOW_COMMANDS.values()]
    study = Project.open(cli_workspace / "study")
    entries = [
        f"{store.directory.name}/{name}"
        for store in (study.derived, study.models)
        for name in store.list_names()
    ]
    model_entries = {"models/registry", f"models/networks/{get_model_version(study)}"}
    cases = [(entries, lines)]
    if kill_count > len(COMMANDS):
        cases += [(entries, [line]) for line in other_lines] + [([entry], lines) for entry in entries]
    for damaged, command_lines in cases:
        directory = copy_workspace()
        for entry in damaged:
            entry_directory = directory / "study" / entry
            file = rng.choice(
                [path for name in CORRUPTIONS_BY_FILENAME for path in sorted(entry_directory.rglob(name))]
            )
            rng.choice(CORRUPTIONS_BY_FILENAME[file.name])(file)
        project = Project.open(directory / "study")
        assert len(labeltool.check(project)) == len(damaged)
        if model_entries & set(damaged):
            for line in ("export study out.csv", "propagate study", "save-model study model"):
                result = fault_injection.run_command(directory, line.split())
                assert result.exit_code == 1 and "--use N" in result.output, (line, result.output)
            assert not (directory / "out.csv").exists() and not (directory / "model").exists()
            assert fault_injection.run_command(directory, ["models", "study", "--use", "0"]).exit_code == 0
        for line in command_lines:
            if line.startswith(("take-away", "save-model")):
                result = fault_injection.run_command(directory, line.split())
                assert result.exit_code == 1 and "labeltool propagate" in result.output, (line, result.output)
                assert fault_injection.run_command(directory, ["propagate", "study"]).exit_code == 0
            result = fault_injection.run_command(directory, line.split())
            assert result.exit_code == 0, (line, result.output)
        assert project.labels.all("take") == before["study", "labels"]
        if command_lines is lines:
            errors = load_poses(project, "take").joints - SYNTHETIC_SEQUENCE.joints
            assert np.linalg.norm(errors, axis=-1).mean() < 4


def test_derived_arrays_with_invalid_shapes_or_indices_are_rejected(copy_workspace):
    """Their checksums are valid, and compiled kernels do no bounds checking."""
    project = Project.open(copy_workspace() / "study")
    (track,) = project.recordings["take"].tracks

    def replace_arrays(store, name, **changes):
        entry = store.read(name)
        assert changes.keys() <= entry.arrays.keys()
        store.write(name, entry.arrays | changes, entry.meta)

    replace_arrays(project.models, "keypoint-definition", bones=np.full(21, -(10**6)))
    assert load_keypoint_definition(project).markers.bones.min() == 0
    replace_arrays(project.models, f"subjects/{track.key}", prior_precision=np.eye(2))
    assert read_subject_entry(project, load_detections(project, track)) is None
    replace_arrays(project.derived, f"poses/{track.key}", pose_parameters=np.zeros((FRAME_COUNT, 1)))
    assert load_poses(project, track) is None
    weights = dict.fromkeys(project.models.read("networks/1").arrays, np.zeros(1))
    replace_arrays(project.models, "networks/1", **weights)
    with pytest.raises(InputError, match="weights of another network"):
        labeltool.train(project, 0.1)
    replace_arrays(project.derived, f"detections/{track.key}", point_counts=np.full(FRAME_COUNT, 10**9))
    with pytest.raises(InputError, match="does not fit"):
        labeltool.select(project, 1)


def test_take_away_detector_failure_uses_inherited_locations(copy_workspace, monkeypatch):
    project = Project.open(copy_workspace() / "study")
    subset = labeltool.take_away(project, "bob", project.path.with_name("away"))
    # The detector may fail on a few frames, which give no background estimate.
    monkeypatch.setattr(Detector, "detect", lambda self, frames: Detections.empty(len(frames)))
    labeltool.locate(subset)
    ours, theirs = (load_detections(source, "take").centers[4:10] for source in (project, subset))
    assert np.linalg.norm(ours - theirs, axis=1).max() < 15


def test_read_observations_corrected_label_replaces_accepted_prediction(copy_workspace):
    project = Project.open(copy_workspace() / "study")
    predicted = map(tuple, load_poses(project, "take").joints[5].tolist())
    joints = {
        n: JointLabel(position, source="accepted")
        for n, position in zip(project.skeleton.joints, predicted, strict=True)
    }
    for label in (joints, joints | {"wrist": JointLabel((1.0, 2.0, 600.0))}):
        project.labels.put([Label("take", 5, "ann", label)])
    positions = read_observations(project, *project.recordings["take"].tracks).get_reliable_positions(
        np.array([5])
    )
    assert positions[0, 0] == pytest.approx((1, 2, 600))


def test_train_gpu_out_of_memory_prints_error_message(copy_workspace, monkeypatch):
    """The torch error is mocked, so no GPU is needed."""
    import torch

    def raise_out_of_memory(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.nn.Module, "to", raise_out_of_memory)
    result = fault_injection.run_command(copy_workspace(), COMMANDS["train"])
    assert result.exit_code == 1 and "ran out of GPU memory" in result.output


COMMAND_PAIRS = [
    ("train", "train"),
    ("import-labels", "merge"),
    ("first import", "first import"),
    ("import", "import"),
    ("propagate", "import"),
    ("propagate", "propagate"),
    ("propagate", "recalibrate"),
    ("propagate", "joint remove"),
    ("audit", "merge"),
    ("train", "joint add"),
    ("select", "select"),
    ("merge", "merge"),
]


def test_concurrent_commands_both_succeed_or_one_reports_the_conflict(
    cli_workspace, copy_workspace, kill_count
):
    before = read_user_data(cli_workspace)["study", "labels"]
    for pair in COMMAND_PAIRS if kill_count > len(COMMANDS) else COMMAND_PAIRS[1:2]:
        directory = copy_workspace()
        results = [
            wait() for wait in [fault_injection.start_command(directory, COMMANDS[name]) for name in pair]
        ]
        failed = [result.output for result in results if result.exit_code]
        assert len(failed) < 2 and all("Another program" in output for output in failed), (pair, failed)
        label_keys = {
            (label.frame, label.annotator) for label in read_user_data(directory)["study", "labels"]
        }
        assert label_keys >= {(label.frame, label.annotator) for label in before}
        if pair == ("train", "train"):
            assert list_model_versions(Project.open(directory / "study")) == [1, 2, 3]
        elif pair == ("import-labels", "merge"):
            assert label_keys >= {(3, "bob"), (2, "cy")}
