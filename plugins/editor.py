"""Connects a session, its job scheduler and its views to a napari viewer."""

from napari.viewer import Viewer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QMainWindow

from labeltool.editor.job_scheduler import JobScheduler
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool.editor.settings import LabelingMode
from napari_labeltool.canvas import Canvas
from napari_labeltool.keybindings import KeyEventFilter
from napari_labeltool.layers import LayerManager
from napari_labeltool.notifications import make_slot, report_errors, show_error, show_info, show_warning
from napari_labeltool.view_3d import View3D

POLL_INTERVAL_MS = 100
PREFETCH_DELAY_MS = 40
"""Prefetching waits until the current frame has been painted."""


class Editor:
    session: Session
    scene: Scene
    view_3d: View3D

    def __init__(self, viewer: Viewer, window: QMainWindow, session: Session, train: bool) -> None:
        self.viewer, self.session = viewer, session
        self.scene = Scene(session)
        self.job_scheduler = JobScheduler(session, train)
        self.layer_manager = LayerManager(viewer)
        self.canvas = Canvas(viewer, self.scene, self.layer_manager)
        self.view_3d = View3D(viewer, self.scene, self.layer_manager)
        self.key_filter = KeyEventFilter(self, window)
        session.events.message_posted.connect(show_info)
        session.events.label_flagged.connect(show_warning)
        self.job_scheduler.message_posted.connect(show_info)
        self.job_scheduler.warning_posted.connect(show_warning)
        self.job_scheduler.error_reported.connect(show_error)

        self.poll_timer, self._prefetch_timer = QTimer(window), QTimer(window)
        self.poll_timer.timeout.connect(self._poll)
        self._prefetch_timer.setSingleShot(True)
        self._prefetch_timer.timeout.connect(make_slot(self.scene.prefetch))
        self.scene.changed.connect(self._schedule_prefetch)
        session.events.overview_changed.connect(self._schedule_prefetch)
        self._last_poll_error = ""

    def start(self) -> None:
        self.canvas.show()
        self.layer_manager.finish_change()
        self.job_scheduler.start()
        self.poll_timer.start(POLL_INTERVAL_MS)
        self._schedule_prefetch()

    def close(self) -> None:
        self.job_scheduler.close()
        self.session.background_thread.close()
        self.scene.close()
        for timer in (self.poll_timer, self._prefetch_timer):
            timer.stop()
            timer.deleteLater()
        self.key_filter.close()
        self.canvas.hide()
        self.view_3d.hide()
        self.layer_manager.clear()

    def show_in_3d(self, is_enabled: bool) -> None:
        old_view, new_view = (self.canvas, self.view_3d) if is_enabled else (self.view_3d, self.canvas)
        old_view.hide()
        new_view.show()

    def cycle_mode(self) -> None:
        modes = list(LabelingMode)
        self.session.label_editor.set_mode(
            modes[(modes.index(self.session.label_editor.mode) + 1) % len(modes)]
        )

    def reset_view(self) -> None:
        self.scene.reset()
        (self.view_3d if self.view_3d.is_shown else self.canvas).fit_view()

    def handle_escape(self) -> None:
        session = self.session
        has_pending_action = session.label_editor.is_swapping or self.canvas.mouse_controller.has_gesture
        self.canvas.mouse_controller.cancel_gesture()
        session.label_editor.cancel()
        if not has_pending_action:
            session.navigator.end_review()

    def _schedule_prefetch(self) -> None:
        self._prefetch_timer.start(PREFETCH_DELAY_MS)

    def _poll(self) -> None:
        # Follow napari's 2D/3D button here: changing layers inside its event would break the sliders.
        if not self.layer_manager.is_changing and (self.viewer.dims.ndisplay == 3) != self.view_3d.is_shown:
            self.show_in_3d(not self.view_3d.is_shown)
        with report_errors(self._show_poll_error):
            self.job_scheduler.poll()

    def _show_poll_error(self, message: str) -> None:
        """Show `message` unless it repeats the last one, since a disconnected drive fails every poll."""
        if message != self._last_poll_error:
            self._last_poll_error = message
            show_error(message)
