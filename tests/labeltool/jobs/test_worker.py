"""Tests of `Worker` with real worker processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from stub_jobs import NoticeJob

from labeltool.editor.jobs import EmbeddingMapJob, ExportJob
from labeltool.jobs.messages import Notice
from labeltool.jobs.server import get_exhausted_memory_kind
from labeltool.jobs.worker import Worker

TIMEOUT_SECONDS = 120
PARENT_SCRIPT = """
import sys, time
from labeltool.jobs.worker import Worker
from stub_jobs import SleepJob

worker = Worker(sys.argv[1])
worker.submit(SleepJob())
while worker.jobs and not worker.activity:
    time.sleep(0.01)
    worker.poll()
print(worker.pid, flush=True)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def export_stub_job_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def worker(empty_scene_project):
    worker = Worker(empty_scene_project.path)
    yield worker
    worker.stop()


@pytest.fixture
def outcomes(worker):
    """Each job that `worker` finished, or its error message, in order."""
    outcomes = []
    worker.finished.connect(lambda job, result: outcomes.append(job))
    worker.failed.connect(lambda job, message: outcomes.append(message))
    return outcomes


@pytest.fixture
def export_job(tmp_path):
    return ExportJob(str(tmp_path / "poses.csv"))


def poll_until(worker, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
        worker.poll()


def poll_until_idle(worker):
    poll_until(worker, lambda: not worker.jobs)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_failed_job_runs_the_next_in_the_same_process(worker, outcomes, export_job, tmp_path):
    worker.submit(ExportJob(str(tmp_path / "poses.unknown")))
    worker.submit(export_job)
    worker.submit(ExportJob(export_job.output_path))  # An equal job is not queued twice.
    initial_pid = worker.pid
    poll_until_idle(worker)
    assert "names no format" in outcomes[0] and outcomes[1:] == [export_job]
    assert (tmp_path / "poses.csv").exists() and worker.pid == initial_pid


def test_worker_process_has_idle_priority_and_leaves_one_core_free(worker, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "999")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    worker.submit(NoticeJob())
    poll_until_idle(worker)
    process = psutil.Process(worker.pid)
    assert process.nice() == getattr(psutil, "IDLE_PRIORITY_CLASS", 19)
    assert process.environ()["OMP_NUM_THREADS"] == "7"


def test_worker_job_with_notices_forwards_them_without_other_output(worker):
    messages = []
    worker.notice_received.connect(messages.append)
    worker.finished.connect(lambda job, result: messages.append(result))
    worker.submit(NoticeJob())
    poll_until_idle(worker)
    assert messages == [
        Notice("first line\nsecond line", is_warning=False),
        Notice("a warning", is_warning=True),
        worker.project_path.name,
    ]


def test_worker_two_crashes_drops_the_job_and_runs_the_next(worker, outcomes):
    worker.submit(EmbeddingMapJob())
    worker.submit(NoticeJob())
    for crash_count in (1, 2):
        psutil.Process(worker.pid).kill()
        poll_until(worker, lambda expected_count=crash_count: len(outcomes) == expected_count)
    poll_until_idle(worker)
    assert "restarting" in outcomes[0] and "dropped" in outcomes[1]
    assert outcomes[2:] == [NoticeJob()]


def test_worker_process_killed_while_idle_runs_the_next_job_without_an_error(worker, outcomes):
    worker.submit(NoticeJob())
    poll_until_idle(worker)
    psutil.Process(worker.pid).kill()
    poll_until(worker, lambda: worker.pid is None)
    worker.submit(NoticeJob())
    poll_until_idle(worker)
    assert outcomes == [NoticeJob(), NoticeJob()]


def test_worker_paused_starts_no_job_until_resumed(worker, outcomes):
    worker.set_paused(True)
    worker.submit(NoticeJob())
    worker.poll()
    assert worker.jobs == [NoticeJob()] and worker.pid is None
    worker.set_paused(False)
    poll_until(worker, lambda: outcomes == [NoticeJob()])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's memory")
def test_worker_out_of_memory_reports_it_and_retries_in_a_new_process(worker, outcomes, empty_scene_project):
    worker.submit(EmbeddingMapJob())
    poll_until_idle(worker)
    (track,) = empty_scene_project.recordings["walk"].tracks
    empty_scene_project.derived.write(f"embedding-map/{track.key}", {"x": np.zeros(1)})
    process = psutil.Process(worker.pid)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms // 2,) * 2)
    worker.submit(EmbeddingMapJob())
    poll_until_idle(worker)
    assert "ran out of main memory. It is restarting" in outcomes[1]
    assert outcomes[2:] == [EmbeddingMapJob()]
    assert not process.is_running()


def test_get_exhausted_memory_kind_torch_errors_returns_the_kind():
    import torch

    with pytest.raises(RuntimeError) as allocation_error:
        torch.empty(1 << 60, dtype=torch.uint8)
    gpu_error = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
    assert get_exhausted_memory_kind(allocation_error.value) == "main"
    assert get_exhausted_memory_kind(gpu_error) == "GPU"
    assert get_exhausted_memory_kind(RuntimeError("The shapes do not match")) is None


def test_worker_module_in_working_directory_is_not_imported(worker, outcomes, tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    worker.submit(NoticeJob())
    poll_until_idle(worker)
    assert outcomes == [NoticeJob()]


def test_worker_parent_killed_during_a_job_exits(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT, tmp_path], stdout=subprocess.PIPE) as parent:
        try:
            process = psutil.Process(int(parent.stdout.readline()))
            assert not has_exited(process)
        finally:
            parent.kill()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not has_exited(process) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert has_exited(process)
