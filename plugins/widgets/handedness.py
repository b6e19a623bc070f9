"""The drop-down list that sets the active track's handedness."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QComboBox

from labeltool.editor.session import Session
from napari_labeltool.notifications import make_slot

_ITEMS = {None: "Auto", "left": "Left hand", "right": "Right hand"}


class HandednessSelector(QComboBox):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        for hand, text in _ITEMS.items():
            self.addItem(text, hand)
        self.setToolTip(
            "Which hand this track follows. Auto detects it. A change recomputes the predictions."
        )
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setStyleSheet("font-size: 11px")  # As in the legend of the hand diagram.
        self.activated.connect(make_slot(self._store_selection))

    def refresh(self) -> None:
        predictions = self._session.predictions
        detected_side = None if predictions.stored_handedness else predictions.handedness
        self.setItemText(0, f"Auto ({detected_side})" if detected_side else _ITEMS[None])
        self.setCurrentIndex(list(_ITEMS).index(predictions.stored_handedness))

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        # QComboBox would select another item, and an accidental scroll would redo every detection.
        if event:
            event.ignore()

    def _store_selection(self) -> None:
        try:
            self._session.set_handedness(self.currentData())
        finally:
            # After a failed write, this restores the stored value.
            self.refresh()
