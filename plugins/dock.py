"""The plugin's dock: a welcome page while no project is open, and otherwise the editor's controls."""

import getpass
from pathlib import Path

from napari.viewer import Viewer
from qtpy.QtCore import QCoreApplication, QEvent, QObject, Qt
from qtpy.QtWidgets import QDockWidget, QFileDialog, QLineEdit, QMainWindow, QVBoxLayout, QWidget

from labeltool.editor.session import Session
from labeltool.store import ProjectLike, as_project
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import make_plain_label
from napari_labeltool.widgets.common import make_button
from napari_labeltool.widgets.import_dialog import ImportDialog
from napari_labeltool.widgets.overview import Overview
from napari_labeltool.widgets.panel import Panel

PLUGIN_NAME = "napari-labeltool"
DOCK_WIDTH = 300
_LAYER_DOCKS = ("layer list", "layer controls")


def get_dock(viewer: Viewer) -> Dock:
    """Return the dock of `viewer`, adding it if necessary."""
    dock_widget, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Label hands")
    dock_widget.show()
    assert isinstance(dock, Dock)
    return dock


class Dock(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.editor: Editor | None = None
        self.annotator_field = QLineEdit(getpass.getuser())
        self.welcome_page = self._build_welcome_page()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.addWidget(self.welcome_page)
        self.setMinimumWidth(DOCK_WIDTH)

    def get_main_window(self) -> QMainWindow:
        """Return napari's main window, even while the dock is floating."""
        window = self.parentWidget()
        while window and not isinstance(window, QMainWindow):
            window = window.parentWidget()
        assert isinstance(window, QMainWindow)
        return window

    def open_project(self, project: ProjectLike, annotator: str | None = None, train: bool = True) -> None:
        project = as_project(project)
        if project.annotator and not self.annotator_field.isModified():
            annotator = annotator or project.annotator
        session = Session(project, annotator or self.annotator_field.text().strip())
        self.close_project()
        dock_widget, window = self.parentWidget(), self.get_main_window()
        assert isinstance(dock_widget, QDockWidget)
        self._window = window
        # Hide the layer docks to widen the canvas, unless the user has other layers to manage.
        layer_docks = [dock for dock in window.findChildren(QDockWidget) if dock.objectName() in _LAYER_DOCKS]
        self._hidden_docks = (
            [] if self.viewer.layers else [dock for dock in layer_docks if not dock.isHidden()]
        )
        for dock in self._hidden_docks:
            dock.hide()
        self.editor = Editor(self.viewer, window, session, train)
        self.panel, self.overview = Panel(self.editor, self.close_project), Overview(self.editor)
        self.welcome_page.hide()
        self._layout.addWidget(self.panel)
        # The timeline spans the width under the canvas, and the dock keeps the window's full height.
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        overview_dock = self.viewer.window.add_dock_widget(self.overview, name="timeline", area="bottom")
        overview_dock.setTitleBarWidget(QWidget())
        window.resizeDocks([dock_widget], [DOCK_WIDTH], Qt.Orientation.Horizontal)
        window.installEventFilter(self)
        QCoreApplication.sendPostedEvents(window, QEvent.Type.LayoutRequest)
        window.setFocus()
        self.editor.start()

    def close_project(self) -> None:
        editor, self.editor = self.editor, None
        if editor:
            editor.close()
            self._window.removeEventFilter(self)
            # When the application quits, napari has already released its window.
            if self._window.isVisible():
                self.viewer.window.remove_dock_widget(self.overview)
            for widget in (self.panel, self.overview):
                widget.hide()
                widget.deleteLater()
            self.welcome_page.show()
            for dock in self._hidden_docks:
                dock.show()

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        # A Close event can be rejected, so wait for Hide. Minimizing sends a spontaneous Hide.
        if event and event.type() == QEvent.Type.Hide and not event.spontaneous():
            self.close_project()
        return False

    def changeEvent(self, event: QEvent | None) -> None:
        # napari closes a dock by unparenting its widget.
        if event and event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.close_project()
        super().changeEvent(event)

    def _build_welcome_page(self) -> QWidget:
        page = QWidget()
        layout = QVBoxLayout(page)
        text = "Label the keypoints of a hand in depth recordings. Import a recording, or try the demo."
        for widget in (
            make_plain_label(text, wrap=True),
            make_button("Import a recording…", self.show_import),
            make_button("Open a project…", self._choose_project),
            make_button("Try the demo", lambda: self.viewer.open_sample(PLUGIN_NAME, "demo")),
            make_plain_label("Annotator name, stored with your labels:"),
            self.annotator_field,
        ):
            layout.addWidget(widget)
        layout.addStretch()
        return page

    def show_import(self) -> None:
        self.import_dialog = ImportDialog(self, self.open_project)
        self.import_dialog.open()

    def _choose_project(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Open a labeltool project"):
            self.open_project(Path(directory))
