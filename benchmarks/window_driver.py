"""Automation of a real window with Qt mouse and key events, for the benchmarks and the tests."""

# The peers' interpreter imports this module too, and may predate deferred annotations.
from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QKeySequence, QMouseEvent, QWheelEvent
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QWidget

if TYPE_CHECKING:
    from napari import Viewer

    from napari_labeltool.dock import Dock

LEFT_BUTTON, RIGHT_BUTTON, MIDDLE_BUTTON = (
    Qt.MouseButton.LeftButton,
    Qt.MouseButton.RightButton,
    Qt.MouseButton.MiddleButton,
)
NO_MODIFIER, SHIFT_MODIFIER = Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.ShiftModifier
MOVE_THROTTLE_MS = 8
"""napari forwards at most one mouse move event every 5 ms."""
_qtest: Any = QTest  # PyQt6's stubs declare its static functions as methods.


class InputDriver:
    """Sends mouse and key events to any napari window. Positions are scene coordinates (x, y)."""

    def __init__(self, viewer: Viewer, window: QWidget | None) -> None:
        canvas = window.findChild(QOpenGLWidget) if window else None
        assert window and canvas
        self.viewer, self.window, self.canvas = viewer, window, canvas
        self._pressed_button = Qt.MouseButton.NoButton

    def to_widget_position(self, xy: np.ndarray) -> QPointF:
        camera = self.viewer.scene.camera
        canvas_center = np.array([self.canvas.width(), self.canvas.height()]) / 2
        return QPointF(*np.floor((xy - camera.center[:0:-1]) * camera.zoom + canvas_center))

    def press(
        self,
        xy: np.ndarray,
        button: Qt.MouseButton = LEFT_BUTTON,
        modifiers: Qt.KeyboardModifier = NO_MODIFIER,
    ) -> None:
        self._pressed_button = button
        self._send_mouse_event(QEvent.Type.MouseButtonPress, xy, button, modifiers)

    def move(self, xy: np.ndarray, modifiers: Qt.KeyboardModifier = NO_MODIFIER) -> None:
        self._send_mouse_event(QEvent.Type.MouseMove, xy, Qt.MouseButton.NoButton, modifiers)

    def release(self, xy: np.ndarray, modifiers: Qt.KeyboardModifier = NO_MODIFIER) -> None:
        button, self._pressed_button = self._pressed_button, Qt.MouseButton.NoButton
        self._send_mouse_event(QEvent.Type.MouseButtonRelease, xy, button, modifiers)

    def click(
        self,
        xy: np.ndarray,
        button: Qt.MouseButton = LEFT_BUTTON,
        modifiers: Qt.KeyboardModifier = NO_MODIFIER,
    ) -> None:
        self.press(xy, button, modifiers)
        self.release(xy, modifiers)

    def drag(
        self,
        start: np.ndarray,
        end: np.ndarray,
        button: Qt.MouseButton = LEFT_BUTTON,
        modifiers: Qt.KeyboardModifier = NO_MODIFIER,
    ) -> None:
        self.press(start, button, modifiers)
        # The offset midpoint makes even the shortest movement register as a drag.
        for point in ((start + end) / 2 + 6, end):
            self.move(point, modifiers)
            self.pause(MOVE_THROTTLE_MS)
        self.release(end, modifiers)

    def scroll_wheel(
        self, xy: np.ndarray, notches: int, modifiers: Qt.KeyboardModifier = NO_MODIFIER
    ) -> None:
        position = self.to_widget_position(xy)
        angle_delta = QPoint(0, 120 * notches)
        phase = Qt.ScrollPhase.NoScrollPhase
        event = QWheelEvent(
            position, position, QPoint(), angle_delta, self._pressed_button, modifiers, phase, False
        )
        QApplication.sendEvent(self.canvas, event)

    def press_key(self, keys: str) -> None:
        """Send the key combination `keys`, such as "Ctrl+Z", to the focused widget."""
        combination = QKeySequence(keys)[0]
        _qtest.keyClick(
            QApplication.focusWidget() or self.window, combination.key(), combination.keyboardModifiers()
        )

    def click_widget(self, widget: QWidget, position: QPoint | None = None) -> None:
        _qtest.mouseClick(widget, LEFT_BUTTON, NO_MODIFIER, position or widget.rect().center())

    def pause(self, milliseconds: float) -> None:
        end_time = time.monotonic() + milliseconds / 1000
        self.wait_until(lambda: time.monotonic() >= end_time)

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float = 120) -> None:
        """Process events until `condition()` is true. Unlike `QTest.qWait`, this lets other threads run."""
        deadline = time.monotonic() + timeout_seconds
        while QApplication.processEvents() or not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Timed out after {timeout_seconds} s; {self.describe_state()}")
            time.sleep(0.002)

    def describe_state(self) -> str:
        """Return diagnostic information for a timeout message."""
        return f"layers: {[layer.name for layer in self.viewer.layers]}"

    def _send_mouse_event(
        self, event_type: QEvent.Type, xy: np.ndarray, button: Qt.MouseButton, modifiers: Qt.KeyboardModifier
    ) -> None:
        position = self.to_widget_position(xy)
        event = QMouseEvent(
            event_type, position, self.canvas.mapToGlobal(position), button, self._pressed_button, modifiers
        )
        QApplication.sendEvent(self.canvas, event)


class WindowDriver(InputDriver):
    """Sends events to the editor's window, at positions that it projects with the scene's tiles."""

    def __init__(self, dock: Dock) -> None:
        assert dock.editor
        super().__init__(dock.editor.viewer, dock.window())
        self.dock, self.editor = dock, dock.editor
        self.session, self.scene = self.editor.session, self.editor.scene

    def project_point(self, world: np.ndarray, tile: int = 0) -> np.ndarray:
        return self.scene.tiles[tile].project(np.asarray(world, float))

    def get_joint_position(self, name: str, tile: int = 0) -> np.ndarray:
        return self.project_point(self.session.pose.joints[self.session.skeleton.joints.index(name)], tile)

    def describe_state(self) -> str:
        return f"jobs: {self.editor.job_scheduler.jobs}"
