"""The editor's controls, from top to bottom: the current frame, the queue and review tabs, and the jobs."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QProgressBar, QSizePolicy, QSpinBox, QVBoxLayout, QWidget

from labeltool.editor import status_text
from labeltool.editor.jobs import TrainJob
from labeltool.editor.settings import LabelingMode
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import make_plain_label, make_slot
from napari_labeltool.widgets.color_alignment import ColorAlignmentDialog, ask_color_alignment
from napari_labeltool.widgets.common import make_button, make_row_layout
from napari_labeltool.widgets.export_dialog import ExportDialog
from napari_labeltool.widgets.hand_diagram import HandDiagram
from napari_labeltool.widgets.tabs import PanelTabs
from napari_labeltool.widgets.track_bar import TrackBar

ADVICE_LINE_COUNT = 3


class Panel(QWidget):
    def __init__(self, editor: Editor, close_project: Callable[[], None]) -> None:
        super().__init__()
        self._editor = editor
        session, scene, scheduler = editor.session, editor.scene, editor.job_scheduler

        self.recording_selector, self.frame_selector = QComboBox(), QSpinBox()
        self.recording_selector.addItems(list(session.project.recordings))
        self.recording_selector.activated.connect(
            make_slot(lambda: session.navigator.go_to(0, self.recording_selector.currentText()))
        )
        self.frame_selector.setKeyboardTracking(False)
        self.frame_selector.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.frame_selector.valueChanged.connect(
            make_slot(lambda: session.navigator.go_to(self.frame_selector.value()))
        )
        self.frame_selector.valueChanged.connect(self._release_focus)
        self.frame_selector.editingFinished.connect(self._release_focus)
        self.add_track_button = make_button(
            "+ Hand", session.track_editor.add_track, "Add a track, then click on its hand. Key: Ctrl+I"
        )
        self.state_label, self.advice_label = make_plain_label(), make_plain_label(wrap=True)
        self.state_label.setStyleSheet("font-weight: bold")
        self.advice_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.track_bar, self.hand_diagram = TrackBar(session), HandDiagram(editor)

        self.mode_selector = QComboBox()
        self.mode_selector.addItems([mode.value for mode in LabelingMode])
        self.mode_selector.setToolTip(
            "Correct predictions, click the wrist and fingertips, or click all keypoints in order. Key: M"
        )
        self.mode_selector.activated.connect(
            make_slot(lambda: session.label_editor.set_mode(LabelingMode(self.mode_selector.currentText())))
        )
        self.assisted_checkbox = QCheckBox("Assisted")
        self.assisted_checkbox.setToolTip(
            "After each click, the hand model refits the keypoints that you have not placed."
        )
        self.assisted_checkbox.clicked.connect(session.label_editor.set_assisted)
        self.whole_frame_button = make_button(
            "Whole frame", lambda: scene.show_whole_frame(not scene.shows_whole_frame), "Key: F", True
        )
        self.view_3d_button = make_button(
            "3D view", lambda: editor.show_in_3d(not editor.view_3d.is_shown), "Key: 3", True
        )
        self.color_images_button = make_button(
            "Images", lambda: scene.show_color_images(not scene.shows_color_images), "Key: C", True
        )
        self.color_alignment_button = make_button(
            "Color alignment…",
            lambda: ColorAlignmentDialog(self, scene).open(),
            "Set how the images relate to the depth.",
        )
        session.events.color_alignment_requested.connect(partial(ask_color_alignment, self, scene))
        self.confirm_button = make_button(
            "Confirm (Enter)", session.label_editor.confirm, "Accept the pose and go to the next suggestion."
        )
        self.confirm_button.setStyleSheet("font-weight: bold")
        self.skip_button = make_button("Skip", session.label_editor.skip, "Key: K")
        self.no_hand_button = make_button("No hand", session.label_editor.mark_no_hand, "Key: N")
        self.tabs = PanelTabs(scheduler)

        self.suggest_button = make_button(
            "Suggest", scheduler.suggest_frames, "Queue ten more informative frames to label."
        )
        self.retrain_button = make_button(
            "Retrain", scheduler.retrain, "Train on the user labels, and update all predictions."
        )
        self.audit_button = make_button("Audit", scheduler.audit, "Check the labels against the depth.")
        self.export_button = make_button(
            "Export…", self._show_export_dialog, "Write the keypoints of every frame to a file."
        )
        self.activity_label, self.progress_bar = make_plain_label(), QProgressBar()
        self.progress_bar.setFixedHeight(4)
        self.progress_bar.setTextVisible(False)
        self.stop_button = make_button(
            "Stop", scheduler.stop, "Cancel all background jobs. No label is lost."
        )
        self.pause_button = make_button(
            "Pause",
            lambda: scheduler.set_paused(not scheduler.is_paused),
            "Pause or resume training.",
            True,
        )
        self.auto_train_checkbox = QCheckBox("Retrain as I label")
        self.auto_train_checkbox.setChecked(scheduler.auto_train)
        self.auto_train_checkbox.toggled.connect(
            lambda is_checked: setattr(scheduler, "auto_train", is_checked)
        )

        for control in (
            self.recording_selector,
            self.mode_selector,
            self.assisted_checkbox,
            self.auto_train_checkbox,
        ):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        # Long names and changing texts must never widen the dock, which would resize the canvas.
        for widget in (self.recording_selector, self.state_label, self.activity_label):
            widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        stretching_widgets = (
            self.recording_selector,
            self.confirm_button,
            self.mode_selector,
            self.activity_label,
            self.auto_train_checkbox,
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 6, 2)
        layout.setSpacing(5)
        for widgets in (
            (self.recording_selector, self.frame_selector),
            (self.track_bar,),
            (self.state_label,),
            (self.advice_label,),
            (self.hand_diagram,),
            (self.confirm_button, self.skip_button, self.no_hand_button),
            (self.mode_selector, self.assisted_checkbox),
            (self.whole_frame_button, self.view_3d_button, self.color_images_button, self.add_track_button),
            (self.tabs,),
            (self.color_alignment_button,),
            (self.suggest_button, self.retrain_button, self.audit_button, self.export_button),
            (self.activity_label, self.pause_button, self.stop_button),
            (self.progress_bar,),
            (
                self.auto_train_checkbox,
                make_button("Close project", close_project, "Import or open another. Everything is saved."),
            ),
        ):
            row = make_row_layout(*widgets)
            row.setStretch(0, widgets[0] in stretching_widgets)
            layout.addLayout(row, widgets[0] is self.tabs)

        for signal in (scene.changed, session.events.pose_changed, session.events.overview_changed):
            signal.connect(self._update_controls)
        editor.poll_timer.timeout.connect(self._update_status)
        self._update_controls()

    def _update_controls(self) -> None:
        editor, session = self._editor, self._editor.session
        if not self.frame_selector.hasFocus():
            with QSignalBlocker(self.frame_selector):
                self.frame_selector.setMaximum(session.recording.frame_count - 1)
                self.frame_selector.setValue(session.frame)
        suffix = f" / {session.recording.frame_count - 1}"
        if self.frame_selector.suffix() != suffix:
            self.frame_selector.setSuffix(suffix)
        selector, names = self.recording_selector, list(session.project.recordings)
        if selector.count() != len(names) or selector.findText(session.recording.name) < 0:
            selector.clear()
            selector.addItems(names)
        selector.setCurrentText(session.recording.name)
        self.state_label.setText(status_text.describe_frame_state(session))
        self.mode_selector.setCurrentText(session.label_editor.mode.value)
        self.assisted_checkbox.setChecked(
            session.settings.assistance_enabled and not session.frame_state.is_test_frame
        )
        for control in (self.mode_selector, self.assisted_checkbox):
            control.setEnabled(not session.frame_state.is_test_frame)
        self.color_alignment_button.setVisible(any(session.recording.has_images))
        self.whole_frame_button.setChecked(editor.scene.shows_whole_frame)
        self.color_images_button.setChecked(editor.scene.shows_color_images)
        self.color_images_button.setVisible(any(session.recording.has_images))
        self.track_bar.refresh()
        self.hand_diagram.refresh()
        self._update_status()

    def _update_status(self) -> None:
        editor, scheduler = self._editor, self._editor.job_scheduler
        advice_3d = "Drag to rotate the hand. Press 3 to go back to the views, where you can edit it."
        self.advice_label.setText(
            advice_3d if editor.view_3d.is_shown else status_text.describe_next_step(editor.scene, scheduler)
        )
        # Reserve height, so that the buttons do not move. Recompute it, since a theme can change the font.
        self.advice_label.setMinimumHeight(
            ADVICE_LINE_COUNT * self.advice_label.fontMetrics().lineSpacing() + 14
        )
        self.view_3d_button.setChecked(editor.view_3d.is_shown)
        self.activity_label.setText(status_text.describe_activity(scheduler))
        worker = scheduler.active_worker
        self.progress_bar.setValue(int(100 * (worker.progress_fraction or 0)) if worker else 0)
        self.pause_button.setChecked(scheduler.is_paused)
        self.pause_button.setText("Resume" if scheduler.is_paused else "Pause")
        self.stop_button.setEnabled(bool(scheduler.jobs))
        self.tabs.model_page.show_errors()
        self.retrain_button.setEnabled(not scheduler.has_job(TrainJob))

    def _release_focus(self) -> None:
        if self.frame_selector.hasFocus() and (window := self.window()):
            window.setFocus()

    def _show_export_dialog(self) -> None:
        self.export_dialog = ExportDialog(self, self._editor.job_scheduler)
        self.export_dialog.open()
