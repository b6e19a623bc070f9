"""The standalone application that `labeltool open` starts."""

import gc
import sys

import napari
from qtpy.QtCore import QSize

from labeltool.store import Project
from napari_labeltool.dock import Dock, get_dock

PREFERRED_SIZE = QSize(1600, 900)
SWITCH_INTERVAL_SECONDS = 0.0002
"""Painting releases the GIL at each of hundreds of OpenGL calls. While another thread runs, Python's default
switch interval of 5 ms would add up to seconds per paint."""


def run_editor(project: Project, annotator: str | None, train: bool) -> None:
    """Show the editor on `project` until its window closes, then restore the interpreter's settings."""
    previous_switch_interval = sys.getswitchinterval()
    try:
        dock = show_editor(napari.Viewer(show=False), project, annotator, train)
        try:
            napari.run()
        finally:
            dock.close_project()
    finally:
        sys.setswitchinterval(previous_switch_interval)
        gc.unfreeze()


def show_editor(viewer: napari.Viewer, project: Project, annotator: str | None, train: bool) -> Dock:
    """Turn `viewer` into the standalone editor on `project`, and return its dock.

    This changes the process-wide GIL switch interval and freezes the garbage collector's current objects.
    The plugin does neither inside a user's own napari.
    """
    dock = get_dock(viewer)
    window = dock.get_main_window()
    viewer.title = f"{project.path.name} - labeltool"
    viewer.show()
    screen = window.screen()
    available_area = screen.availableGeometry() if screen else window.geometry()
    window.resize(window.size().expandedTo(PREFERRED_SIZE).boundedTo(available_area.size()))
    window.move(available_area.center() - window.rect().center())
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    # Removing a layer triggers a full collection, which stalls the window unless napari's objects are frozen.
    gc.freeze()
    dock.open_project(project, annotator, train)
    window.activateWindow()
    return dock
