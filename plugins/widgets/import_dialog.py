"""The dialog that previews and imports a recording."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QListWidget,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from labeltool.artifacts.reports import load_rig_report
from labeltool.calibration.report import FIXABLE_FINDING_KINDS, format_report
from labeltool.editor.import_preview import PREVIEW_HEIGHT, ImportPreview, build_import_preview
from labeltool.editor.jobs import CalibrateJob, ImportJob
from labeltool.jobs.messages import Notice
from labeltool.jobs.worker import Job, Worker
from labeltool.store import Project
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import SKELETONS
from labeltool_datasets.synchronization import PAIRING_METHODS
from labeltool_datasets.units import MM_PER_UNIT
from napari_labeltool.notifications import make_plain_label, report_errors, show_info, show_warning
from napari_labeltool.widgets.common import convert_to_qimage, make_button, make_row_layout

WIDTH = 620
POLL_INTERVAL_MS = 100
_MAX_REPORT_LINES = 8
_INSTRUCTIONS = "Add the recording's directory, or each camera's directory or file."
_FIELD_NAMES_BY_OPTION = {
    "--calibration-unit": "Calibration unit",
    "--calibration FILE": "a calibration file",
    "--calibration ": "the calibration ",
    "--intrinsics FX,FY,CX,CY": "the intrinsics",
    "--intrinsics": "Intrinsics",
    "Pass --depth-scale": "Set Depth scale to",
    "--depth-scale": "Depth scale",
    "--pair-by": "Pair views by",
    "pass --no-plausibility-check": "clear Check plausibility",
    "--each": "the box for separate recordings",
    "Run `labeltool calibrate`": "Press Calibrate",
    "run `labeltool calibrate`": "press Calibrate",
}
"""Error messages name command-line options, which the dialog replaces with its field names."""


class ImportDialog(QDialog):
    def __init__(self, parent: QWidget, open_project: Callable[[Path], None]) -> None:
        super().__init__(parent)
        self._open_project = open_project
        self.setWindowTitle("Import a recording")
        self.setMinimumWidth(WIDTH)
        self.sources = QListWidget()
        self.sources.setFixedHeight(64)
        self.calibration = FileEdit(
            label="Calibration", tooltip="Leave it empty if the file is in the recording's directory."
        )
        self.unit = _make_combo_box("Calibration unit", "as stated, else mm", MM_PER_UNIT)
        self.intrinsics_field = LineEdit(label="Intrinsics")
        self.intrinsics_field.native.setPlaceholderText("fx,fy,cx,cy, if there is no calibration file")
        self.depth_scale = LineEdit(label="Depth scale")
        self.depth_scale.native.setPlaceholderText("millimeters per count, if the files do not say")
        self.pair_by = _make_combo_box("Pair views by", "time, else number", PAIRING_METHODS)
        self.each = CheckBox(text="These are separate recordings")
        self.skeleton = _make_combo_box("Skeleton", "default", SKELETONS)
        self.hand = _make_combo_box("Hand", "detect", ("left", "right", "both"))
        self.plausibility_check = CheckBox(
            value=True,
            text="Check plausibility",
            tooltip="Refuse an off-center principal point, and a scale that the hand contradicts.",
        )
        self.project_field = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY,
            label="Project directory",
            tooltip="A new directory, or an existing project to add to.",
        )
        reader_fields = (
            self.each,
            self.calibration,
            self.unit,
            self.intrinsics_field,
            self.depth_scale,
            self.pair_by,
        )
        self._form = Container(
            widgets=[*reader_fields, self.skeleton, self.hand, self.plausibility_check, self.project_field]
        )
        self.preview_label = make_plain_label()
        self.message_label = make_plain_label(_INSTRUCTIONS, wrap=True)
        self.preview_label.setFixedHeight(PREVIEW_HEIGHT)
        self.preview_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.progress_bar = QProgressBar()
        self.progress_bar.hide()
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.import_button = QPushButton("Import")
        buttons.addButton(self.import_button, QDialogButtonBox.ButtonRole.AcceptRole)
        self.import_button.setEnabled(False)
        self.calibrate_button = make_button(
            "Calibrate", self._start_calibration, "Estimate the camera poses from the hand."
        )
        self.open_button = make_button("Open as it is", self._accept_and_open)
        for button in (self.calibrate_button, self.open_button):
            buttons.addButton(button, QDialogButtonBox.ButtonRole.ActionRole)
            button.hide()
        buttons.accepted.connect(self._start_import)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(self.sources)
        add_buttons = (
            make_button("Add a directory…", self._add_directory),
            make_button("Add files…", self._add_files),
        )
        layout.addLayout(make_row_layout(*add_buttons, make_button("Clear", self._clear_sources)))
        for widget in (self._form.native, self.preview_label, self.message_label, self.progress_bar, buttons):
            layout.addWidget(widget)

        self._preview_executor = ThreadPoolExecutor(1, "labeltool-preview")
        self._preview_future: Future[ImportPreview] | None = None
        self._worker: Worker | None = None
        self._project_path: Path | None = None
        self._notices: list[Notice] = []
        """The messages of the current job."""
        self._faulty_recording_names: list[str] = []
        """The recordings whose rig check has findings."""
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self._timer.start(POLL_INTERVAL_MS)
        for field in (*reader_fields, self.hand):
            field.changed.connect(self._start_preview)
        self.finished.connect(self._release_resources)

    def add_sources(self, paths: list[str]) -> None:
        self.sources.addItems(paths)
        if paths and not self.project_field.line_edit.value:
            self.project_field.value = Path.home() / f"{Path(paths[0]).stem}-labels"
        self._start_preview()

    def _add_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "A recording, a camera or a dataset"):
            self.add_sources([directory])

    def _add_files(self) -> None:
        self.add_sources(QFileDialog.getOpenFileNames(self, "One file for each camera")[0])

    def _clear_sources(self) -> None:
        self.sources.clear()
        self._start_preview()

    def _get_reader_options(self) -> dict[str, Any]:
        text_options = {
            "calibration": self.calibration.line_edit.value,
            "intrinsics": self.intrinsics_field.value,
            "depth_scale": self.depth_scale.value,
        }
        paths = [item.text() for item in self.sources.findItems("", Qt.MatchFlag.MatchContains)]
        choice_fields = {
            "hand": self.hand,
            "each": self.each,
            "calibration_unit": self.unit,
            "pair_by": self.pair_by,
        }
        return (
            {"sources": paths}
            | {option: field.value for option, field in choice_fields.items()}
            | {option: text.strip() or None for option, text in text_options.items()}
        )

    def _start_preview(self) -> None:
        if self._preview_future:
            self._preview_future.cancel()
        self._preview_future = (
            self._preview_executor.submit(build_import_preview, **self._get_reader_options())
            if self.sources.count()
            else None
        )
        self.import_button.setEnabled(False)
        self.calibrate_button.hide()
        self.preview_label.clear()
        self.message_label.setText("Reading…" if self._preview_future else _INSTRUCTIONS)

    def _poll(self) -> None:
        if self._worker:
            self.progress_bar.setValue(int(100 * (self._worker.progress_fraction or 0)))
            self.message_label.setText(self._worker.activity or "Importing…")
            self._worker.poll()
        elif self._preview_future and self._preview_future.done():
            future, self._preview_future = self._preview_future, None
            try:
                self._show_preview(future.result())
            except (InputError, OSError) as error:
                self._show_message(str(error))

    def _show_preview(self, preview: ImportPreview) -> None:
        pixmap = QPixmap.fromImage(
            convert_to_qimage(
                np.hstack([np.pad(image, ((0, 0), (2, 2), (0, 0))) for image in preview.images])
            )
        )
        self.preview_label.setPixmap(
            pixmap.scaledToWidth(min(pixmap.width(), WIDTH - 30), Qt.TransformationMode.SmoothTransformation)
        )
        self._show_message(preview.summary)
        self.import_button.setEnabled(True)

    def _show_message(self, message: str) -> None:
        for option, field in _FIELD_NAMES_BY_OPTION.items():
            message = message.replace(option, field)
        self.message_label.setText(message)

    def _start_import(self) -> None:
        if not self.project_field.line_edit.value.strip():
            self.message_label.setText("Choose a new or empty directory for the project.")
            return
        project_path = Path(str(self.project_field.value)).expanduser().absolute()
        options = {"skeleton": self.skeleton.value, "plausibility_check": self.plausibility_check.value}
        self._start_job(project_path, ImportJob(self._get_reader_options() | options))

    def _start_calibration(self) -> None:
        assert self._project_path
        self._start_job(self._project_path, CalibrateJob(self._faulty_recording_names))

    def _start_job(self, project_path: Path, job: ImportJob | CalibrateJob) -> None:
        self._worker, self._notices = Worker(project_path), []
        self._worker.finished.connect(self._on_job_finished)
        self._worker.failed.connect(self._on_job_failed)
        self._worker.notice_received.connect(self._notices.append)
        self._set_busy(True)
        self._worker.submit(job)

    def _on_job_finished(self, job: Job, recording_names: list[str]) -> None:
        """Open the project, unless the rig check of one of `recording_names` has findings."""
        assert self._worker
        self._project_path = self._worker.project_path
        self._stop_worker()
        self._set_busy(False)
        project = Project(self._project_path)
        stored_reports = (load_rig_report(project, project.recordings[name]) for name in recording_names)
        reports = [report for report in stored_reports if report]
        faulty_reports = [report for report in reports if report["findings"]]
        self._faulty_recording_names = [report["recording"] for report in faulty_reports]
        if faulty_reports:
            kinds = {finding["kind"] for report in faulty_reports for finding in report["findings"]}
            is_fixable = isinstance(job, ImportJob) and bool(kinds & FIXABLE_FINDING_KINDS)
            self.calibrate_button.setVisible(is_fixable)
            self.open_button.show()
            lines = [line for report in faulty_reports for line in format_report(report)]
            self._show_message("\n".join(lines[:_MAX_REPORT_LINES]))
            return
        lines = [notice.text for notice in self._notices] or [report["summary"] for report in reports]
        if lines:
            has_warning = any(notice.is_warning for notice in self._notices)
            (show_warning if has_warning else show_info)("\n".join(lines))
        self._accept_and_open()

    def _accept_and_open(self) -> None:
        assert self._project_path
        self.accept()
        with report_errors():
            self._open_project(self._project_path)

    def _on_job_failed(self, _job: Job, message: str) -> None:
        self._stop_worker()
        self._set_busy(False)
        self._show_message(message)

    def _set_busy(self, is_busy: bool) -> None:
        self.progress_bar.setVisible(is_busy)
        for control in (self.import_button, self.calibrate_button, self.open_button):
            control.setEnabled(not is_busy)
        self._form.enabled = not is_busy

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None

    def _release_resources(self) -> None:
        self._timer.stop()
        self._stop_worker()
        self._preview_executor.shutdown(wait=False, cancel_futures=True)


def _make_combo_box(label: str, default: str, choices: Iterable[str]) -> ComboBox:
    return ComboBox(label=label, choices=[(default, None), *((choice, choice) for choice in choices)])
