"""The export dialog's choice of a track."""

from unittest.mock import Mock

from qtpy.QtWidgets import QWidget

from labeltool.store.recording_edits import add_track
from napari_labeltool.widgets.export_dialog import ExportDialog


def test_track_choice_follows_the_recording(qtbot, empty_scene_project, make_source):
    parent, scheduler = QWidget(), Mock(project=empty_scene_project)
    qtbot.addWidget(parent)
    dialog = ExportDialog(parent, scheduler)
    assert not dialog.isAncestorOf(dialog.track.native)
    add_track(empty_scene_project.add_recording(make_source("clap")), "left")
    dialog = ExportDialog(parent, scheduler)
    assert dialog.isAncestorOf(dialog.track.native)
    dialog.recording.value = "walk"
    assert dialog.track.choices == (None, "hand")
    dialog.recording.value, dialog.track.value = "clap", "left"
    dialog.export_button.click()
    assert scheduler.export.call_args.kwargs["track"] == "left"
