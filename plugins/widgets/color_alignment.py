"""The dialogs that set how the color images relate to the depth."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QMessageBox, QWidget

from labeltool.editor.scene import Scene
from labeltool.store.color_alignment import get_color_alignment, list_possible_alignments
from napari_labeltool.notifications import make_plain_label, make_slot

_TITLE = "Color alignment"
_ITEMS = {
    "aligned": "Aligned with the depth",
    "unaligned": "Not aligned: display only",
    "calibrated": "Use its imported calibration",
}


def ask_color_alignment(parent: QWidget, scene: Scene, view: int) -> None:
    """Open the question whether the color images of `view` are aligned."""
    recording, buttons = scene.session.recording, QMessageBox.StandardButton
    dialog = QMessageBox(
        QMessageBox.Icon.Question,
        _TITLE,
        f"Are the images of {recording.cameras[view].name} aligned with its depth, so that the skeleton lies "
        "on the same points in both? Only then does a click on them give the right 3D position. Most cameras "
        "record unaligned color, unless alignment was switched on.\n\nThe answer is stored; the button "
        "Color alignment changes it.",
        buttons.Yes | buttons.No | buttons.Cancel,
        parent,
    )
    dialog.setTextFormat(Qt.TextFormat.PlainText)
    dialog.setDefaultButton(buttons.Cancel)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)

    def store_answer() -> None:
        answer = dialog.standardButton(dialog.clickedButton())
        if answer in (buttons.Yes, buttons.No) and scene.session.recording is recording:
            scene.set_color_alignment(view, "aligned" if answer == buttons.Yes else "unaligned")

    dialog.finished.connect(make_slot(store_answer))
    dialog.open()


class ColorAlignmentDialog(QDialog):
    """A drop-down list for each view with color images. A selection is stored and drawn at once."""

    def __init__(self, parent: QWidget, scene: Scene) -> None:
        super().__init__(parent)
        self._scene, self._recording = scene, scene.session.recording
        self.setWindowTitle(_TITLE)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        layout = QFormLayout(self)
        layout.addRow(
            make_plain_label("The skeleton must lie on the same points in the color as in the depth.")
        )
        self.selectors: dict[int, QComboBox] = {}
        for view, camera in enumerate(self._recording.cameras):
            if self._recording.has_images[view]:
                selector = self.selectors[view] = QComboBox()
                selector.setPlaceholderText("Unknown")
                for alignment in list_possible_alignments(self._recording, view):
                    selector.addItem(_ITEMS[alignment], alignment)
                selector.activated.connect(make_slot(partial(self._store_selection, view)))
                layout.addRow(make_plain_label(camera.name), selector)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        layout.addRow(buttons)
        self._refresh()

    def _refresh(self) -> None:
        for view, selector in self.selectors.items():
            selector.setCurrentIndex(selector.findData(get_color_alignment(self._recording, view)))

    def _store_selection(self, view: int) -> None:
        try:
            if self._scene.session.recording is self._recording:
                self._scene.set_color_alignment(view, self.selectors[view].currentData())
        finally:
            # After a failed write, this restores the stored value.
            self._refresh()
