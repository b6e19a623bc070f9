"""A thread that loads the fitter, propagates corrections and reads many labels, so that edits never block."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

from labeltool.auditing.online_check import check_label
from labeltool.editor.predictions import Predictions, compile_kernels
from labeltool.store import Label, Project
from labeltool_datasets.camera import FloatArray
from labeltool_model.hand.keypoint_markers import compute_surface_offsets

PAINT_DELAY_SECONDS = 0.08
"""The delay before propagation, so that it does not compete with painting the next frame."""


class BackgroundThread:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.is_ready = False
        """Whether the hand model's kernels are loaded, so that a refit takes milliseconds."""
        self._executor = ThreadPoolExecutor(1, "labeltool-background")
        self._tasks: deque[tuple[Future[Any], Callable[[Any], object] | None]] = deque()

    @cached_property
    def surface_offsets(self) -> FloatArray:
        """The skin-to-joint distances, (J,) mm. Lazy: loading the first kernel dominates startup time."""
        return compute_surface_offsets(self._project.skeleton)

    def start(self, predictions: Predictions, on_ready: Callable[[], object]) -> None:
        """Load the kernels and the fitter of `predictions`. `poll` then calls `on_ready`."""

        def load_kernels() -> object:
            compile_kernels(self._project)
            return self.surface_offsets, predictions.fitter

        def on_loaded(_: object) -> None:
            self.is_ready = True
            on_ready()

        self.run_task(load_kernels, on_loaded)

    def run_task[T](self, task: Callable[[], T], on_result: Callable[[T], object] | None = None) -> None:
        """Run `task` on the thread. `poll` passes its result to `on_result`."""
        self._tasks.append((self._executor.submit(task), on_result))

    def preload_fitter(self, predictions: Predictions) -> None:
        self._run_if_ready(lambda: predictions.fitter)

    def propagate_label(self, predictions: Predictions, label: Label) -> None:
        self._run_if_ready(lambda: time.sleep(PAINT_DELAY_SECONDS))
        self._run_if_ready(lambda: predictions.propagate_label(label))

    def check_label(
        self, predictions: Predictions, label: Label, on_warning: Callable[[str], object]
    ) -> None:
        """Check the confirmed `label` against the depth; pass the reason to `on_warning` if it fails."""
        if self.is_ready:
            self.run_task(
                lambda: check_label(predictions.fitter, label), lambda reason: reason and on_warning(reason)
            )

    def revert_propagation(self, predictions: Predictions, frame: int) -> None:
        self._run_if_ready(lambda: predictions.revert_propagation(frame))

    def poll(self, wait: bool = False) -> None:
        """Run the callbacks of finished tasks on this thread, re-raising errors. With `wait`, finish all."""
        while self._tasks and (wait or self._tasks[0][0].done()):
            future, on_result = self._tasks.popleft()
            result = future.result()
            if on_result:
                on_result(result)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _run_if_ready(self, task: Callable[[], object]) -> None:
        if self.is_ready:
            self.run_task(task)
