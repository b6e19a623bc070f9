"""How soon, and by how much, a correction improves the next frames while the model trains."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil

import labeltool
from benchmarks.context import ANNOTATOR_NOTE, BenchmarkContext, BenchmarkTable
from labeltool.demo import ANNOTATOR, CLICK_NOISE_MM
from labeltool.editor.job_scheduler import FRAME_BATCH_SIZE, JobScheduler
from labeltool.editor.jobs import RefreshFramesJob, TrainJob
from labeltool.editor.session import Session
from labeltool.jobs.worker import Job

CORRECTION_COUNT = 5
POLL_SECONDS = 0.1
"""The window's polling interval."""


def wait_until(
    scheduler: JobScheduler, condition: Callable[[], object], timeout_seconds: float = 600
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if scheduler.job_errors or time.monotonic() > deadline:
            raise RuntimeError(
                f"The workers failed or exceeded {timeout_seconds} s: "
                f"{scheduler.job_errors or scheduler.jobs}"
            )
        time.sleep(POLL_SECONDS)
        scheduler.poll()


def measure_correction(
    scheduler: JobScheduler, truth: np.ndarray, rng: np.random.Generator
) -> list[str | float | None]:
    """Label and confirm the displayed frame from `truth`, (F, J, 3) in world mm.

    Return the next frames' error in mm before and after the update, its delay in seconds and its CPU seconds.
    """
    session = scheduler.session
    finished_job_types: list[type[Job]] = []
    for joint, position in enumerate(truth[session.frame]):
        session.label_editor.select_joint(joint)
        session.label_editor.preview_position(position + rng.normal(0, CLICK_NOISE_MM, 3))
        session.history.commit()
    # Skip the first frame: Enter displays it immediately, and a displayed pose is never updated.
    frames = [frame for _, frame in session.navigator.get_upcoming_frames(FRAME_BATCH_SIZE)][1:]

    def compute_error() -> float:
        predicted = np.array([session.predictions.get_joints(frame) for frame in frames])
        return float(np.linalg.norm(predicted - truth[frames], axis=-1).mean())

    def record_job(job: Job) -> None:
        finished_job_types.append(type(job))

    prefetch_process = psutil.Process(scheduler.prefetch_worker.pid)
    error_before = compute_error()
    start_time = time.monotonic()
    start_cpu = sum(prefetch_process.cpu_times()[:2])
    scheduler.prefetch_worker.finished.connect(record_job)
    session.label_editor.confirm()
    wait_until(scheduler, lambda: RefreshFramesJob in finished_job_types)
    scheduler.prefetch_worker.finished.disconnect(record_job)
    return [
        error_before,
        compute_error(),
        time.monotonic() - start_time,
        sum(prefetch_process.cpu_times()[:2]) - start_cpu,
    ]


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    project = context.make_project()
    rng = np.random.default_rng(0)
    rows = []
    labeltool.propagate(project)
    labeltool.select(project, CORRECTION_COUNT + FRAME_BATCH_SIZE)
    session = Session(project, ANNOTATOR)
    session.label_editor.set_assisted(False)
    scheduler = JobScheduler(session)
    scheduler.train_seconds = 3600
    try:
        scheduler.start()
        scheduler.retrain()
        wait_until(
            scheduler, lambda: scheduler.training_worker.activity and session.background_thread.is_ready
        )
        for correction_number in range(1, CORRECTION_COUNT + 1):
            wait_until(scheduler, lambda: scheduler.model_status and not scheduler.prefetch_worker.jobs)
            rows.append([correction_number, *measure_correction(scheduler, context.true_joints, rng)])
        if [type(job) for job in scheduler.training_worker.jobs] != [TrainJob]:
            raise RuntimeError("Training ended early, so these times would underestimate the delay.")
    finally:
        scheduler.close()
        session.background_thread.close()
    yield BenchmarkTable(
        f"The next {FRAME_BATCH_SIZE - 1} queued frames after each correction: {context.description}",
        ["Correction", "Error before, mm", "Error after, mm", "Delay, s", "CPU s"],
        rows,
        f"{ANNOTATOR_NOTE} The delay runs from Enter until the editor holds the new poses, while a round of "
        "training runs.",
    )
