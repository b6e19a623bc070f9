"""The dock's Model tab: the current model, its accuracy and any job errors."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QSizePolicy, QVBoxLayout, QWidget

from labeltool.editor.job_scheduler import FRAME_BATCH_SIZE, JobScheduler
from labeltool.editor.status_text import format_model_name
from napari_labeltool.notifications import make_plain_label, make_slot
from napari_labeltool.widgets.common import FLAGGED_COLOR, make_button, make_row_layout


class ModelPage(QWidget):
    def __init__(self, scheduler: JobScheduler) -> None:
        super().__init__()
        self._scheduler = scheduler
        self.model_selector = QComboBox()
        self.model_selector.setToolTip("The current model. Select another version to revert to it.")
        self.model_selector.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.model_selector.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.model_selector.activated.connect(make_slot(self._use_selected_model))
        self.test_set_button = make_button(
            "Test set",
            scheduler.draw_test_set,
            f"Label {FRAME_BATCH_SIZE} random frames with predictions hidden, for an unbiased test error.",
        )
        self.error_label, self.accuracy_label, self.advice_label, self.outcome_label = (
            make_plain_label(wrap=True) for _ in range(4)
        )
        self.error_label.setStyleSheet(f"color: {FLAGGED_COLOR}")
        self.setStyleSheet("QLabel { font-size: 12px }")

        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 4, 2, 2)
        layout.setSpacing(3)
        layout.addWidget(self.error_label)
        selector_row = make_row_layout(self.model_selector, self.test_set_button)
        selector_row.setStretch(0, 1)
        layout.addLayout(selector_row)
        for widget in (self.advice_label, self.accuracy_label, self.outcome_label):
            layout.addWidget(widget)
        layout.addStretch()
        scheduler.model_status_changed.connect(self._show_model_status)
        self.show_errors()

    def show_errors(self) -> None:
        self.error_label.setText("\n".join(dict.fromkeys(self._scheduler.job_errors.values())))
        self.error_label.setVisible(bool(self._scheduler.job_errors))

    def _show_model_status(self) -> None:
        status = self._scheduler.model_status
        assert status
        self.advice_label.setText(status["advice"])
        self.accuracy_label.setText(status["test"]["summary"])
        latest_model = status["models"][-1]
        self.outcome_label.setText(
            f"Model {latest_model['version']}: {latest_model['verdict']}" if latest_model["version"] else ""
        )
        self.outcome_label.setVisible(bool(latest_model["version"]))
        self.model_selector.clear()
        for model in reversed(status["models"]):
            notes = [f"{model['labelled']} labels"] if model["labelled"] else []
            if model["recipe"] != "default":
                notes.append(model["recipe"])
            if model["accepted"] is False:
                notes.append("worse")
            self.model_selector.addItem(
                ", ".join([format_model_name(model["version"]), *notes]), model["version"]
            )
            if model["current"]:
                self.model_selector.setCurrentIndex(self.model_selector.count() - 1)

    def _use_selected_model(self) -> None:
        self._scheduler.use_model(self.model_selector.currentData())
