"""The controls for a recording with several tracks, and the dialog that swaps two of them."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QSpinBox, QWidget

from labeltool.editor.session import Session
from napari_labeltool.notifications import make_plain_label, make_slot
from napari_labeltool.widgets.common import make_button, make_row_layout


class TrackBar(QWidget):
    """Hidden while the recording has one track."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._displayed_names: dict[int, str] = {}
        self.track_selector = QComboBox()
        self.track_selector.setToolTip("The track that you edit. Key: Tab, or click on another hand")
        self.track_selector.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.track_selector.activated.connect(
            make_slot(lambda: session.navigator.select_track(self.track_selector.currentData()))
        )
        self.swap_button = make_button(
            "Swap…",
            session.track_editor.request_swap,
            "Exchange the hands of two tracks in a range of frames. Key: Ctrl+T",
        )
        self.remove_button = make_button(
            "Remove", session.track_editor.remove_track, "Remove this track in all frames. Ctrl+Z undoes it."
        )
        layout = make_row_layout(self.track_selector, self.swap_button, self.remove_button)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        session.events.track_swap_requested.connect(self._show_swap_dialog)

    def refresh(self) -> None:
        navigator, selector = self._session.navigator, self.track_selector
        if navigator.tracks.names != self._displayed_names:
            self._displayed_names = navigator.tracks.names
            selector.clear()
            for track_id, name in self._displayed_names.items():
                selector.addItem(f"Track: {name}", track_id)
            self.setVisible(navigator.tracks.has_several)
        selector.setCurrentIndex(selector.findData(navigator.track_id))

    def _show_swap_dialog(self) -> None:
        self.swap_dialog = SwapDialog(self, self._session)
        self.swap_dialog.open()


class SwapDialog(QDialog):
    """Proposes the frames from the current one to the last, since an identity switch usually persists."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self._session, navigator = session, session.navigator
        self._recording_name, self._track_id = session.recording.name, navigator.track_id
        self.setWindowTitle("Swap tracks")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.other_track_selector = QComboBox()
        for hand in navigator.other_hands:
            self.other_track_selector.addItem(hand.name, hand.track_id)
        last_frame = session.recording.frame_count - 1
        self.first_frame_field, self.last_frame_field = QSpinBox(), QSpinBox()
        for field, frame in ((self.first_frame_field, session.frame), (self.last_frame_field, last_frame)):
            field.setRange(0, last_frame)
            field.setValue(frame)
        self.buttons = buttons = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel
        )
        buttons.accepted.connect(make_slot(self._swap_tracks))
        buttons.rejected.connect(self.reject)
        layout = QFormLayout(self)
        layout.addRow(make_plain_label("Labels and predictions move to the other track."))
        layout.addRow(f"Swap {navigator.track_name} with", self.other_track_selector)
        layout.addRow("First frame", self.first_frame_field)
        layout.addRow("Last frame", self.last_frame_field)
        layout.addRow(buttons)

    def _swap_tracks(self) -> None:
        first, last = sorted([self.first_frame_field.value(), self.last_frame_field.value()])
        track_ids = self._track_id, self.other_track_selector.currentData()
        # A new suggestion may have opened another recording or track behind the dialog.
        self._session.track_editor.swap_tracks(self._recording_name, track_ids, range(first, last + 1))
        self.accept()
