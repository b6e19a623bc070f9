"""The dialog for the export path and options."""

from pathlib import Path

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, FloatSpinBox
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QMessageBox, QPushButton, QVBoxLayout, QWidget

from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.editor.job_scheduler import JobScheduler
from labeltool_datasets.annotations import WRITERS
from napari_labeltool.notifications import make_plain_label

_SUFFIXES = {name: module.SUFFIX for name, module in WRITERS.items()}


class ExportDialog(QDialog):
    def __init__(self, parent: QWidget, scheduler: JobScheduler) -> None:
        super().__init__(parent)
        self._scheduler = scheduler
        self.setWindowTitle("Export the poses")
        self.setMinimumWidth(520)
        project_path = scheduler.project.path
        self.file = FileEdit(
            mode=FileDialogMode.OPTIONAL_FILE,
            value=project_path.with_name(f"{project_path.name}-poses.csv"),
            label="File",
        )
        self.format = ComboBox(choices=list(_SUFFIXES), label="Format")
        recording_choices = [("all", None), *((name, name) for name in scheduler.project.recordings)]
        self.recording = ComboBox(choices=recording_choices, label="Recording")
        self.track = ComboBox(choices=self._list_track_choices, label="Track")
        self.recording.changed.connect(self.track.reset_choices)
        self.max_error = FloatSpinBox(min=0, max=100, step=0.5, label="Expected error up to")
        self.max_error.native.setSpecialValueText("any")
        self.max_error.native.setSuffix(" mm")
        self.images = CheckBox(text="Write the images that a 2D format refers to")
        self.color = CheckBox(text="In a 2D format, use the color images instead of the depth")
        self.refined = CheckBox(text="Use the fitted pose on labeled frames too")
        self.people_only = CheckBox(text="User labels only")
        self.drafts = CheckBox(text="Include unconfirmed labels")
        self.format.changed.connect(self._update_suffix)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.export_button = QPushButton("Export")
        buttons.addButton(self.export_button, QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self._submit_export)
        buttons.rejected.connect(self.reject)
        self._form = Container(
            widgets=[
                self.file,
                self.format,
                self.recording,
                self.track,
                self.max_error,
                self.refined,
                self.people_only,
                self.drafts,
                self.images,
                self.color,
            ]
        )
        if all(len(recording.tracks) == 1 for recording in scheduler.project.recordings.values()):
            self._form.remove(self.track)
        layout = QVBoxLayout(self)
        layout.addWidget(
            make_plain_label("User labels are exported where they exist, and predictions elsewhere.")
        )
        layout.addWidget(self._form.native)
        layout.addWidget(buttons)

    def _list_track_choices(self, _: object) -> list[tuple[str, str | None]]:
        project = self._scheduler.project
        recordings = project.recordings.select(self.recording.value)
        names = sorted({name for recording in recordings for name in get_tracks_by_name(project, recording)})
        return [("all", None), *((name, name) for name in names)]

    def _get_output_path(self) -> Path:
        return Path(str(self.file.value)).expanduser().absolute()

    def _update_suffix(self, format_name: str) -> None:
        self.file.value = self._get_output_path().with_suffix(_SUFFIXES[format_name])

    def _submit_export(self) -> None:
        output_path = self._get_output_path()
        question = "That file exists. Replace it?"
        if (
            output_path.is_file()
            and QMessageBox.question(self, "Export", question) != QMessageBox.StandardButton.Yes
        ):
            return
        # "table" is also the default selection, so the file extension may override it.
        use_extension = self.format.value == "table" and output_path.suffix.lower() in _SUFFIXES.values()
        self._scheduler.export(
            str(output_path),
            format=None if use_extension else self.format.value,
            recording=self.recording.value,
            track=self.track.value,
            max_error=self.max_error.value or None,
            images=self.images.value,
            color=self.color.value,
            refined=self.refined.value,
            people_only=self.people_only.value,
            drafts=self.drafts.value,
            overwrite=output_path.is_file(),
        )
        self.accept()
