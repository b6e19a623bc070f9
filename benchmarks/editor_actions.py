"""Perform every editor action while the worker trains, and print the latencies.

    python -m benchmarks.editor_actions PROJECT ROUNDS

This adds labels to PROJECT. labeltool is imported lazily, so that its import time counts toward opening the
project.
"""

import sys
import time
from functools import partial

import numpy as np
from qtpy.QtCore import Qt

from benchmarks.event_timer import CLICK, DRAG, OPEN, WINDOW_SIZE, EventTimer
from benchmarks.window_driver import (
    LEFT_BUTTON,
    MIDDLE_BUTTON,
    NO_MODIFIER,
    RIGHT_BUTTON,
    SHIFT_MODIFIER,
    WindowDriver,
)

FINGERTIPS = ("thumb_tip", "index_tip", "middle_tip", "ring_tip", "pinky_tip")
CYCLE_LENGTH_BY_KEY = {"M": 3, "F": 2, "C": 2, "3": 2}
"""The number of presses of a key that restores the window's initial state."""


def measure_mouse_actions(driver: WindowDriver, timer: EventTimer, rng: np.random.Generator) -> None:
    session, label_editor = driver.session, driver.session.label_editor

    def measure_drag(
        name: str,
        position: np.ndarray,
        button: Qt.MouseButton = LEFT_BUTTON,
        modifiers: Qt.KeyboardModifier = NO_MODIFIER,
    ) -> None:
        driver.press(position, button, modifiers)
        for step in range(1, 4):
            driver.pause(10)
            timer.measure_action(name, partial(driver.move, position + 4 * step, modifiers), delay_ms=0)
        timer.measure_action("Release", partial(driver.release, position + 12, modifiers), repaint=True)

    for assisted, suffix in ((False, ""), (True, ", assisted")):
        label_editor.set_assisted(assisted)
        label_editor.select_joint(session.skeleton.joints.index(rng.choice(FINGERTIPS)))
        target = driver.get_joint_position(label_editor.joint_name) + rng.normal(0, 6, 2)
        timer.measure_action(CLICK + suffix, partial(driver.click, target, modifiers=SHIFT_MODIFIER))
        measure_drag(DRAG + suffix, driver.get_joint_position(label_editor.joint_name, tile=1))
    position = driver.get_joint_position(label_editor.joint_name)
    timer.measure_action("Right click", partial(driver.click, position, RIGHT_BUTTON))
    timer.measure_action("Shift+wheel", partial(driver.scroll_wheel, position, 1, SHIFT_MODIFIER))
    timer.measure_action("Wheel", partial(driver.scroll_wheel, position, 1))
    measure_drag("Shift+drag", driver.get_joint_position("wrist"), modifiers=SHIFT_MODIFIER)
    measure_drag("Middle drag", position, button=MIDDLE_BUTTON)


def measure_key_actions(driver: WindowDriver, timer: EventTimer) -> None:
    from napari_labeltool.keybindings import KEY_BINDINGS

    for binding in KEY_BINDINGS:
        first_key = binding.keys.split(", ")[0]
        for _ in range(CYCLE_LENGTH_BY_KEY.get(first_key, 1)):
            timer.measure_action(binding.help, partial(driver.press_key, first_key), repaint=True)


def main(project: str, round_count: int) -> None:
    timer = EventTimer()
    docks = []

    def open_project() -> None:
        from labeltool.store import Project
        from napari_labeltool.app import show_editor

        docks.append(show_editor(timer.input.viewer, Project.open(project), "benchmark", train=False))
        timer.input.viewer.window.resize(*WINDOW_SIZE)

    start_time = time.perf_counter()
    timer.measure_action(OPEN, open_project, delay_ms=0)
    timer.pop_longest_stall()
    driver = WindowDriver(docks[0])
    rng = np.random.default_rng(0)
    session, scheduler = driver.session, driver.editor.job_scheduler
    timer.is_busy = lambda: driver.editor.layer_manager.is_changing
    driver.wait_until(lambda: session.background_thread.is_ready)
    timer.record_sample("Open, until assisted editing is ready", time.perf_counter() - start_time)
    scheduler.train_seconds = 3600
    scheduler.retrain()
    driver.wait_until(lambda: scheduler.training_worker.activity and not scheduler.interactive_worker.jobs)
    timer.record_sample("The longest stall while starting", timer.pop_longest_stall())
    for _ in range(round_count):
        frame = int(rng.integers(20, session.recording.frame_count - 20))
        timer.measure_action("Jump to any frame", partial(session.navigator.go_to, frame))
        measure_mouse_actions(driver, timer, rng)
        measure_key_actions(driver, timer)
    timer.record_sample("The longest stall", timer.pop_longest_stall())
    from labeltool.editor.jobs import TrainJob

    if not scheduler.training_worker.has_job(TrainJob):
        raise RuntimeError("Training ended early, so these times would underestimate the latency.")
    timer.print_report()
    driver.viewer.close()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
