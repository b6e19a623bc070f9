"""The question whether a view's color images are aligned with its depth."""

from dataclasses import replace

import numpy as np
from qtpy.QtWidgets import QMessageBox, QPushButton

from labeltool import Project
from napari_labeltool.widgets.color_alignment import ColorAlignmentDialog


def test_click_on_color_tile_asks_and_the_dialog_changes_the_answer(open_window, dock, make_source, tmp_path):
    source, project = make_source(), Project.create(tmp_path / "project")
    view = replace(source.views[0], read_image=lambda _: np.zeros((48, 64, 3), np.uint8))
    project.add_recording(replace(source, views=(view,)))
    window = open_window(project)
    window.click(window.scene.tiles[1].box.center)
    dock.window().findChild(QMessageBox).button(QMessageBox.StandardButton.Yes).click()
    assert project.labels.all() == []
    assert Project(project.path).recordings["walk"].color_cameras == (view.camera,)
    buttons = {button.text(): button for button in dock.findChildren(QPushButton)}
    window.click_widget(buttons["Color alignment…"])
    dialog = dock.findChild(ColorAlignmentDialog)
    selector = dialog.selectors[0]
    assert (selector.currentData(), selector.count()) == ("aligned", 2)
    selector.setCurrentIndex(selector.findData("unaligned"))
    selector.activated.emit(selector.currentIndex())
    dialog.close()
    assert Project(project.path).recordings["walk"].is_color_unaligned == (True,)
    assert window.scene.get_caption(window.scene.tiles[1]) == "left image, not aligned"
