"""Runs jobs in a worker process, so that the window neither blocks nor imports torch."""

import os
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import psutil
from psygnal import Signal

from labeltool.jobs.executor import ProcessExecutor
from labeltool.jobs.messages import Notice, ProcessCrashedError, ProgressUpdate, SetPaused

MAX_ATTEMPTS = 2
"""A job is dropped after this many crashes."""
IDLE_PRIORITY: int = getattr(psutil, "IDLE_PRIORITY_CLASS", 19)
LOW_PRIORITY: int = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class Job(ABC):
    """A unit of work for a worker process. Subclasses are dataclasses whose fields are its arguments."""

    description: ClassVar[str]
    """The job's name in status and error messages."""

    @abstractmethod
    def run(self, project_path: Path) -> object:
        """Run the job in the worker process, and return a picklable result or None."""


class Worker:
    """Runs jobs in submission order. The process starts with the first job, and again after a crash.

    Signals are emitted only in `poll`, so they arrive on the caller's thread.
    """

    finished = Signal(Job, object)
    """A job and its result."""
    failed = Signal(Job, str)
    """A job and its error message."""
    notice_received = Signal(Notice)

    def __init__(self, project_path: Path, priority: int = IDLE_PRIORITY) -> None:
        self.project_path, self._priority = project_path, priority
        self.running_job: Job | None = None
        self.activity = ""
        """The description of the running job's current step."""
        self.progress_fraction: float | None = None
        self.is_paused = False
        self._crash_count = 0
        """The crashes of the running job, or of the job that waits for a retry."""
        self._environment: dict[str, str] = {}
        self._queued_jobs: deque[Job] = deque()
        self._executor: ProcessExecutor | None = None
        self._future: Future[object] | None = None

    @property
    def pid(self) -> int | None:
        return self._executor.process.pid if self._executor else None

    @property
    def jobs(self) -> list[Job]:
        """The running job, followed by the queued jobs."""
        return [job for job in (self.running_job, *self._queued_jobs) if job]

    def has_job(self, *job_types: type[Job]) -> bool:
        """Return whether a job of one of `job_types` is running or queued."""
        return any(isinstance(job, job_types) for job in self.jobs)

    def submit(self, job: Job) -> None:
        """Queue `job`, unless an equal job is already queued."""
        if job not in self._queued_jobs:
            self._queued_jobs.append(job)
        self._start_next_job()

    def set_paused(self, is_paused: bool) -> None:
        """Suspend or resume the running job at its next step. No job starts while `is_paused`."""
        self.is_paused = is_paused
        if self._executor:
            self._executor.send_request(SetPaused(is_paused))
        self._start_next_job()

    def poll(self) -> None:
        """Handle the replies received so far and start the next job, without blocking."""
        is_done = self._future and self._future.done()
        while self._executor and not self._executor.events.empty():
            match self._executor.events.get():
                case ProgressUpdate(activity, fraction):
                    self.activity, self.progress_fraction = activity, fraction
                case notice:
                    self.notice_received.emit(notice)
        if is_done and (future := self._future):
            match future.exception():
                case None:
                    self.finished.emit(self._pop_running_job(), future.result())
                case ProcessCrashedError() as crash:
                    self._handle_crash(crash)
                case error:
                    self.failed.emit(self._pop_running_job(), str(error))
        self._start_next_job()

    def stop(self) -> None:
        """Drop all jobs and kill the process. Jobs write atomically, so no partial result remains."""
        self._pop_running_job()
        self._queued_jobs.clear()
        self._kill_process()

    def _pop_running_job(self) -> Job | None:
        job = self.running_job
        self.running_job, self._future, self._crash_count = None, None, 0
        return job

    def _kill_process(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None

    def _handle_crash(self, crash: ProcessCrashedError) -> None:
        """Discard the process, and retry the running job unless it has used `MAX_ATTEMPTS`."""
        self._kill_process()
        crash_count, job = self._crash_count + 1, self._pop_running_job()
        assert job
        action = "It is restarting"
        if crash.exhausted_memory_kind == "GPU":
            self._environment["LABELTOOL_DEVICE"] = "cpu"
            action += " on the CPU"
        if crash_count < MAX_ATTEMPTS:
            self._crash_count = crash_count
            self._queued_jobs.appendleft(job)
        else:
            action = f"The job {job.description!r} was dropped after {MAX_ATTEMPTS} attempts"
        self.failed.emit(job, f"The worker process {crash}. {action}. Your labels are saved.")

    def _start_next_job(self) -> None:
        if self.running_job:
            return
        if self._executor and self._executor.process.poll() is not None:
            self._kill_process()
        if self._queued_jobs and not self.is_paused:
            self._executor = self._executor or self._start_executor()
            self.running_job = self._queued_jobs.popleft()
            self.activity, self.progress_fraction = "", None
            self._future = self._executor.submit(self.running_job.run, self.project_path)

    def _start_executor(self) -> ProcessExecutor:
        thread_count = max((os.process_cpu_count() or 1) - 1, 1)
        thread_limits = dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count))
        executor = ProcessExecutor(thread_limits | self._environment)
        with suppress(psutil.Error):
            psutil.Process(executor.process.pid).nice(self._priority)
        return executor
