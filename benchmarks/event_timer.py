"""Latency measurement in a real napari window, from an input event until its result is painted."""

import json
import time
from collections import defaultdict
from collections.abc import Callable

import napari
import numpy as np
import psutil
from qtpy.QtCore import QTimer
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QApplication

from benchmarks.window_driver import InputDriver

WINDOW_SIZE = (1366, 768)
PAINT_TIMEOUT_SECONDS = 60
ACTION_INTERVAL_MS = 120
"""The pause between actions, which is shorter than a user's."""
OPEN, CLICK, DRAG, NEXT_FRAME = "Open a project", "Click", "Drag", "Next frame"
"""The actions that are measured in every editor."""


class EventTimer:
    """Measures actions in a viewer that it opens empty, so that napari's startup is not measured."""

    def __init__(self) -> None:
        viewer = napari.Viewer()
        viewer.window.resize(*WINDOW_SIZE)
        (canvas,) = (
            widget
            for widget in QApplication.allWidgets()
            if isinstance(widget, QOpenGLWidget) and widget.isVisible()
        )
        self.input = InputDriver(viewer, canvas.window())
        self.input.window.activateWindow()
        self.is_busy: Callable[[], bool] = lambda: False
        """Whether the window is still processing an action that takes several paints."""
        self._samples: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
        self._is_painted = False
        self._last_tick_time = time.perf_counter()
        self._longest_stall = 0.0
        canvas.frameSwapped.connect(lambda: setattr(self, "_is_painted", True))
        self._stall_timer = QTimer()
        self._stall_timer.timeout.connect(self._on_timer_tick)
        self.measure_action("", canvas.update)
        self._samples.clear()

    def measure_action(
        self,
        name: str,
        action: Callable[[], object],
        delay_ms: float = ACTION_INTERVAL_MS,
        repaint: bool = False,
    ) -> None:
        """Record the time from `action` to the next paint under `name`, then pause for `delay_ms`.

        `repaint` forces a paint, for an action that may not change the canvas.
        """
        QApplication.processEvents()
        start_time, start_cpu = time.perf_counter(), time.process_time()
        action()
        if repaint or self.is_busy():
            self.input.wait_until(lambda: not self.is_busy())
            self.input.canvas.update()
        self._is_painted = False
        action_end_time = time.perf_counter()
        while not self._is_painted:
            QApplication.processEvents()
            if not self._is_painted and time.perf_counter() - action_end_time > PAINT_TIMEOUT_SECONDS:
                raise TimeoutError(f"Nothing was painted within {PAINT_TIMEOUT_SECONDS} s of {name!r}.")
        self.record_sample(name, time.perf_counter() - start_time, time.process_time() - start_cpu)
        self.input.pause(delay_ms)

    def record_sample(self, name: str, seconds: float, cpu_seconds: float = np.nan) -> None:
        self._samples[name].append(
            (1e3 * seconds, 1e3 * cpu_seconds, psutil.Process().memory_info().rss / 1e6)
        )

    def pop_longest_stall(self) -> float:
        """Return the longest event loop stall since the previous call, in seconds."""
        longest, self._longest_stall = self._longest_stall, 0.0
        self._last_tick_time = time.perf_counter()
        self._stall_timer.start(5)
        return longest

    def print_report(self) -> None:
        """Print JSON with each action's median ms, 95th percentile ms, median CPU ms and peak MB."""
        statistics = {}
        for name, samples in self._samples.items():
            wall, cpu, memory = np.transpose(samples)
            percentile_95 = np.percentile(wall, 95) if len(wall) > 1 else None
            statistics[name] = [
                np.median(wall),
                percentile_95,
                None if np.isnan(cpu[0]) else np.median(cpu),
                memory.max(),
            ]
        print(json.dumps(statistics), flush=True)

    def _on_timer_tick(self) -> None:
        previous, self._last_tick_time = self._last_tick_time, time.perf_counter()
        self._longest_stall = max(self._longest_stall, self._last_tick_time - previous)
