import json
import operator
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import labeltool
from labeltool import InputError, Project, distributed, progress
from labeltool.artifacts.kinds import DETECTIONS, EMBEDDINGS, POSES, as_track
from labeltool.cli import app
from labeltool.demo import simulate_labels
from labeltool.engine import pipeline
from labeltool.engine.fitting import batches
from labeltool_model.synthetic.recording import generate_sequence

dask_distributed = pytest.importorskip("distributed")

# Import works in chunks of 64 frames. The hand is visible on both sides of that boundary.
FRAME_COUNT, FIRST_HAND_FRAME, CORRUPT_FRAME = 70, 54, 66
SEQUENCE = generate_sequence(FRAME_COUNT, seed=21)
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address of a scheduler and its two worker processes, which have another working directory."""
    directory = tmp_path_factory.mktemp("dask")

    def start_process(program, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK_OPTIONS, *options]
        return subprocess.Popen([*command, "--scheduler-file", "scheduler.json"], cwd=directory)

    worker_options = ("--no-nanny", "--nthreads", "1", "--local-directory", directory)
    processes = [
        start_process("scheduler", "--port", "0"),
        start_process("worker", *worker_options),
        start_process("worker", *worker_options),
    ]
    try:
        with dask_distributed.Client(scheduler_file=directory / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def assert_artifacts_equal(first, second):
    for kind in (DETECTIONS, EMBEDDINGS, POSES):
        first_arrays, second_arrays = (
            kind.read(project, as_track(project, "take")).arrays for project in (first, second)
        )
        np.testing.assert_equal(dict(first_arrays), dict(second_arrays))


def test_map_distributed_uses_every_worker(cluster):
    with distributed.use_scheduler(cluster[0]):
        assert set(distributed.map_distributed(operator.call, [os.getpid] * 6)) == {
            worker.pid for worker in cluster[1]
        }
    assert set(distributed.map_distributed(operator.call, [os.getpid])) == {os.getpid()}


class UnreachableProject:
    """Fails to unpickle, like a project on a disk that the workers cannot access."""

    def __reduce__(self):
        return Project, ("no-such-project",)


def test_map_distributed_unreachable_project_raises_input_error(cluster):
    with (
        pytest.raises(InputError, match=r"shared file system.*no-such-project"),
        distributed.use_scheduler(cluster[0]),
    ):
        list(distributed.map_distributed(UnreachableProject(), [1]))


def test_cluster_results_with_killed_worker_equal_local_results(cluster, tmp_path, monkeypatch, capsys):
    address, workers = cluster
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cam").mkdir()
    for frame in range(FRAME_COUNT):
        depth = SEQUENCE.render_depth(0, frame) * (frame >= FIRST_HAND_FRAME)
        Image.fromarray(depth).save(f"cam/{frame}.png", compress_level=1)
    (tmp_path / f"cam/{CORRUPT_FRAME}.png").write_bytes(b"")
    options = {"intrinsics": "400,400,199.5,149.5", "name": "take", "hand": "right"}
    (local_recording,) = labeltool.import_recording("local", "cam", **options)
    capsys.readouterr()
    (remote_recording,) = labeltool.import_recording("remote", "cam", scheduler=address, **options)
    assert capsys.readouterr().err.count(f"frame {CORRUPT_FRAME} has a gap there") == 1
    np.testing.assert_array_equal(
        local_recording.read_raw_depths(0, FRAME_COUNT, 0),
        remote_recording.read_raw_depths(0, FRAME_COUNT, 0),
    )
    local = Project.open("local")
    assert_artifacts_equal(local, Project.open("remote"))

    # Parameter estimation always runs locally, so do it once for both projects.
    simulate_labels(local, "take", SEQUENCE.joints, [55, 61, 68])
    context = pipeline.Context(local)
    pipeline.update_parameters(context, pipeline.update_detections(context))
    remote = Project.open(shutil.copytree("local", "copy"))
    monkeypatch.setattr(batches, "BATCH_SIZE", 4)
    labeltool.propagate(local)

    def kill_worker(description, done, total):
        if description.startswith("Refining") and done == 1:
            workers[0].kill()

    with progress.redirect(kill_worker):
        labeltool.propagate(remote, scheduler=address)
    assert workers[0].wait(10) != 0
    assert_artifacts_equal(local, remote)
    assert json.dumps(labeltool.audit(remote, scheduler=address)) == json.dumps(labeltool.audit(local))


@pytest.mark.parametrize("command", ["import", "propagate", "audit", "predict"])
def test_unreachable_scheduler_is_rejected_before_any_work(
    command, empty_scene_project, tmp_path, monkeypatch
):
    monkeypatch.setattr(distributed, "CONNECT_TIMEOUT_SECONDS", 0.1)
    arguments = {"import": [tmp_path], "predict": [tmp_path, "-o", tmp_path / "out.csv"]}.get(command, [])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No dask scheduler answers at '{address}'"):
            app([command, *map(str, [empty_scene_project.path, *arguments]), "--scheduler", address])
    assert not empty_scene_project.derived.list_names() and not empty_scene_project.models.list_names()


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:port", "htp://127.0.0.1:1"])
def test_malformed_scheduler_address_is_rejected(address, empty_scene_project):
    with pytest.raises(InputError, match="such as tcp://HOST:8786"):
        labeltool.propagate(empty_scene_project, scheduler=address)


def test_scheduler_without_dask_names_extra(empty_scene_project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"--scheduler needs .*napari-labeltool\[cluster\]"):
        labeltool.propagate(empty_scene_project, scheduler="127.0.0.1:1")
