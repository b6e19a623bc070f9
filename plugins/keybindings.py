"""The editor's key bindings, and the help texts for keys and mouse."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeyEvent, QKeySequence
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from napari_labeltool.notifications import report_errors, show_info

if TYPE_CHECKING:
    from napari_labeltool.editor import Editor

NUDGE_MM = 2.0
LARGE_STEP_FRAMES = 10


class KeyBinding(NamedTuple):
    keys: str
    """Comma-separated alternatives in QKeySequence syntax. Ctrl is Cmd on macOS."""
    help: str
    action: Callable[[Editor], object]
    repeats: bool = False
    """Whether auto-repeat triggers the action. Holding Enter must not confirm unseen frames."""


KEY_BINDINGS = (
    KeyBinding(
        "Enter",
        "Confirm, and go to the next hand or suggestion",
        lambda editor: editor.session.label_editor.confirm(),
    ),
    KeyBinding(
        "Space",
        "Next suggestion, without confirming",
        lambda editor: editor.session.navigator.go_to_next_suggestion(),
    ),
    KeyBinding("A, Left", "Previous frame", lambda editor: editor.session.navigator.step_frames(-1), True),
    KeyBinding("D, Right", "Next frame", lambda editor: editor.session.navigator.step_frames(1), True),
    KeyBinding(
        "Shift+Left",
        "Ten frames back",
        lambda editor: editor.session.navigator.step_frames(-LARGE_STEP_FRAMES),
        True,
    ),
    KeyBinding(
        "Shift+Right",
        "Ten frames forward",
        lambda editor: editor.session.navigator.step_frames(LARGE_STEP_FRAMES),
        True,
    ),
    KeyBinding("W", "Previous keypoint", lambda editor: editor.session.label_editor.step_joint(-1), True),
    KeyBinding("S", "Next keypoint", lambda editor: editor.session.label_editor.step_joint(1), True),
    KeyBinding(
        "Q, Down",
        "Nudge toward the camera",
        lambda editor: editor.session.label_editor.nudge_joint(-NUDGE_MM),
        True,
    ),
    KeyBinding(
        "E, Up",
        "Nudge away from the camera",
        lambda editor: editor.session.label_editor.nudge_joint(NUDGE_MM),
        True,
    ),
    KeyBinding("V", "Visible or occluded", lambda editor: editor.session.label_editor.toggle_occluded()),
    KeyBinding("B", "Present or absent", lambda editor: editor.session.label_editor.toggle_absent()),
    KeyBinding(
        "Backspace, Del", "Clear the keypoint", lambda editor: editor.session.label_editor.clear_joint()
    ),
    KeyBinding(
        "Ctrl+Backspace, Ctrl+Del", "Clear the frame", lambda editor: editor.session.label_editor.clear_pose()
    ),
    KeyBinding("X", "Swap this finger with another", lambda editor: editor.session.label_editor.start_swap()),
    KeyBinding("Tab, T", "Next hand", lambda editor: editor.session.track_editor.select_next_track()),
    KeyBinding(
        "Ctrl+I", "Add a track for another hand", lambda editor: editor.session.track_editor.add_track()
    ),
    KeyBinding(
        "Ctrl+T",
        "Swap two tracks in a range of frames",
        lambda editor: editor.session.track_editor.request_swap(),
    ),
    KeyBinding("N", "No hand in this frame", lambda editor: editor.session.label_editor.mark_no_hand()),
    KeyBinding("K", "Skip this frame", lambda editor: editor.session.label_editor.skip()),
    KeyBinding(
        "Y", "Accept the proposed correction", lambda editor: editor.session.label_editor.accept_correction()
    ),
    KeyBinding("Ctrl+C", "Copy the pose", lambda editor: editor.session.label_editor.copy_pose()),
    KeyBinding("Ctrl+V", "Paste the pose", lambda editor: editor.session.label_editor.paste_pose()),
    KeyBinding("Ctrl+Z", "Undo", lambda editor: editor.session.history.undo(), True),
    KeyBinding("Ctrl+Shift+Z, Ctrl+Y", "Redo", lambda editor: editor.session.history.redo(), True),
    KeyBinding("Ctrl+S", "Nothing: every edit is saved", lambda _: show_info("Everything is already saved.")),
    KeyBinding("M", "Next mode", lambda editor: editor.cycle_mode()),
    KeyBinding(
        "F", "Whole frame", lambda editor: editor.scene.show_whole_frame(not editor.scene.shows_whole_frame)
    ),
    KeyBinding(
        "C",
        "Color or infrared images",
        lambda editor: editor.scene.show_color_images(not editor.scene.shows_color_images),
    ),
    KeyBinding("3", "3D view", lambda editor: editor.show_in_3d(not editor.view_3d.is_shown)),
    KeyBinding("R, Ctrl+R", "Reset zoom and side view", lambda editor: editor.reset_view()),
    KeyBinding("Esc", "Cancel a drag or swap; end a review", lambda editor: editor.handle_escape()),
)
MOUSE_BINDINGS = (
    ("Drag", "Move a keypoint"),
    ("Click", "Select a keypoint, or place the selected one"),
    ("Click a hand", "Switch to its track"),
    ("Shift+click", "Place the keypoint on another one, or on another hand"),
    ("Right click", "Place it as occluded"),
    ("Shift+drag", "Move the whole hand"),
    ("Wheel", "Zoom all views"),
    ("Shift+wheel", "Nudge along the ray"),
    ("Middle drag", "Pan"),
)


class KeyEventFilter(QObject):
    """Handles `KEY_BINDINGS` for every widget of the window except text fields.

    napari's `bind_key` applies only while one layer is active, and menu shortcuts take precedence over it.
    """

    def __init__(self, editor: Editor, window: QMainWindow) -> None:
        super().__init__(window)
        self._editor, self._window = editor, window
        self._bindings = {
            QKeySequence(name).toString(): binding
            for binding in KEY_BINDINGS
            for name in binding.keys.split(", ")
        }
        self._is_active = True
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._on_focus_changed)
        # Until a widget has the focus, key events go to the window or the canvas.
        canvas = window.centralWidget() or window
        for widget in (window, canvas, *canvas.findChildren(QWidget)):
            widget.installEventFilter(self)
        self._on_focus_changed(None, application.focusWidget())

    def close(self) -> None:
        self._is_active = False
        self.deleteLater()

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if not (self._is_active and isinstance(event, QKeyEvent)) or event.type() == QEvent.Type.KeyRelease:
            return False
        binding = self._bindings.get(_format_key_sequence(event))
        focus_widget = QApplication.focusWidget()
        if binding is None or (
            focus_widget and focus_widget.testAttribute(Qt.WidgetAttribute.WA_InputMethodEnabled)
        ):
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress and (binding.repeats or not event.isAutoRepeat()):
            with report_errors():
                binding.action(self._editor)
        return True

    def _on_focus_changed(self, _old_widget: QWidget | None, new_widget: QWidget | None) -> None:
        top_level = new_widget.window() if new_widget else None
        if new_widget and (
            top_level is self._window
            or (isinstance(top_level, QDockWidget) and top_level.parent() is self._window)
        ):
            new_widget.installEventFilter(self)


def _format_key_sequence(event: QKeyEvent) -> str:
    if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
        return "Enter"
    modifiers = event.modifiers()
    modifier_names = [
        name
        for name, flag in (
            ("Meta", Qt.KeyboardModifier.MetaModifier),
            ("Ctrl", Qt.KeyboardModifier.ControlModifier),
            ("Alt", Qt.KeyboardModifier.AltModifier),
            ("Shift", Qt.KeyboardModifier.ShiftModifier),
        )
        if modifiers & flag
    ]
    return "+".join([*modifier_names, QKeySequence(event.key()).toString()])
