"""The dock's tabs: the queue, the labels to review, the model and the keys."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QGridLayout, QListWidget, QScrollArea, QTabWidget, QVBoxLayout, QWidget

from labeltool.editor.job_scheduler import JobScheduler
from labeltool.editor.review import ReviewFlag
from labeltool.store.label import FrameId
from napari_labeltool.keybindings import KEY_BINDINGS, MOUSE_BINDINGS
from napari_labeltool.notifications import make_plain_label, make_slot
from napari_labeltool.widgets.common import make_button, make_row_layout
from napari_labeltool.widgets.model_page import ModelPage

MAX_ROWS = 100
"""Further rows appear as the first ones are completed."""


class PanelTabs(QTabWidget):
    def __init__(self, scheduler: JobScheduler) -> None:
        super().__init__()
        self._session = session = scheduler.session
        self.model_page = ModelPage(scheduler)
        self.queue_list = _make_list_widget(
            lambda index: session.navigator.open_queued_frame(session.navigator.pending_frames[index])
        )
        self.flagged_list = _make_list_widget(
            lambda index: session.navigator.review_flag(session.navigator.review_queue.open_flags[index])
        )
        self.start_button = make_button(
            "Start", session.navigator.start_review, "Go through the conflicts, then the flagged labels."
        )
        self.keep_button = make_button(
            "Keep this",
            session.label_editor.confirm,
            "Keep only the label that the skeleton shows. Key: Enter",
        )
        self.keep_other_button = make_button(
            "Keep + (Y)", session.label_editor.accept_correction, "Keep only the label that the crosses show."
        )
        self.accept_button = make_button(
            "Correct (Y)",
            session.label_editor.accept_correction,
            "Apply the correction that the crosses show.",
        )
        self.accept_all_button = make_button(
            "Correct all", session.label_editor.accept_all_corrections, "Ctrl+Z undoes them all."
        )
        review_page = QWidget()
        layout = QVBoxLayout(review_page)
        layout.setContentsMargins(0, 0, 0, 2)
        layout.setSpacing(2)
        layout.addWidget(self.flagged_list)
        layout.addLayout(
            make_row_layout(
                self.start_button,
                self.keep_button,
                self.keep_other_button,
                self.accept_button,
                self.accept_all_button,
            )
        )
        pages = {
            "Queue": self.queue_list,
            "Review": review_page,
            "Model": _make_scroll_area(self.model_page),
            "Keys": _make_scroll_area(_build_key_help_page()),
        }
        for title, page in pages.items():
            self.addTab(page, title)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._flag_count = 0
        session.events.overview_changed.connect(self._update_lists)
        session.events.frame_changed.connect(self._update_selection)
        self._update_lists()

    def _update_lists(self) -> None:
        navigator = self._session.navigator
        pending_frames, test_frames = navigator.pending_frames, navigator.test_frames
        flags = navigator.review_queue.open_flags
        _set_rows(
            self.queue_list,
            [
                self._format_frame_id(frame_id) + " (test)" * (frame_id in test_frames)
                for frame_id in pending_frames[:MAX_ROWS]
            ],
        )
        _set_rows(self.flagged_list, [self._format_flag(flag) for flag in flags[:MAX_ROWS]])
        self.setTabText(0, f"Queue ({len(pending_frames)})")
        self.setTabText(1, f"Review ({len(flags)})")
        if flags and not self._flag_count:
            self.setCurrentIndex(1)
        self._flag_count = len(flags)
        self._update_selection()

    def _update_selection(self) -> None:
        session = self._session
        pending_frames = session.navigator.pending_frames[:MAX_ROWS]
        flags = session.navigator.review_queue.open_flags[:MAX_ROWS]
        self.queue_list.setCurrentRow(
            pending_frames.index(session.frame_id) if session.frame_id in pending_frames else -1
        )
        open_flag = session.navigator.open_flag
        self.flagged_list.setCurrentRow(flags.index(open_flag) if open_flag and open_flag in flags else -1)
        self.start_button.setEnabled(bool(flags))
        self.accept_button.setEnabled(bool(open_flag and open_flag.correction))
        self.accept_all_button.setEnabled(
            any(flag.correction and not flag.conflicting_label for flag in flags)
        )
        is_conflict = bool(open_flag and open_flag.conflicting_label)
        for button in (self.keep_button, self.keep_other_button):
            button.setVisible(is_conflict)
        for button in (self.accept_button, self.accept_all_button):
            button.setVisible(not is_conflict)

    def _format_flag(self, flag: ReviewFlag) -> str:
        track_suffix = self._session.navigator.review_queue.format_track_suffix(flag)
        return f"{self._format_frame_id(flag.frame_id)}{track_suffix}: {'; '.join(flag.reasons)}"

    def _format_frame_id(self, frame_id: FrameId) -> str:
        return (
            f"{frame_id[0]}, frame {frame_id[1]}"
            if len(self._session.project.recordings) > 1
            else f"Frame {frame_id[1]}"
        )


def _make_list_widget(on_row_clicked: Callable[[int], None]) -> QListWidget:
    list_widget = QListWidget()
    list_widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    list_widget.setUniformItemSizes(True)
    list_widget.setMinimumHeight(40)
    list_widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    list_widget.itemClicked.connect(make_slot(lambda: on_row_clicked(list_widget.currentRow())))
    return list_widget


def _set_rows(widget: QListWidget, rows: list[str]) -> None:
    if rows != [item.text() for item in map(widget.item, range(widget.count())) if item]:
        widget.clear()
        widget.addItems(rows)


def _build_key_help_page() -> QWidget:
    page = QWidget()
    grid = QGridLayout(page)
    grid.setContentsMargins(4, 4, 4, 4)
    grid.setVerticalSpacing(3)
    grid.setColumnStretch(1, 1)
    native_format = QKeySequence.SequenceFormat.NativeText
    keys = [(QKeySequence(key.keys.split(", ")[0]).toString(native_format), key.help) for key in KEY_BINDINGS]
    for row, (key, help_text) in enumerate([*MOUSE_BINDINGS, *keys]):
        key_label = make_plain_label(key)
        key_label.setStyleSheet("font-weight: bold")
        grid.addWidget(key_label, row, 0, Qt.AlignmentFlag.AlignTop)
        grid.addWidget(make_plain_label(help_text, wrap=True), row, 1)
    page.setStyleSheet("QLabel { font-size: 11px }")
    return page


def _make_scroll_area(page: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setWidget(page)
    area.setWidgetResizable(True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return area
