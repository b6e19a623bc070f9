"""The reader, writer and sample data contributions. napari imports this for any path, so imports are lazy."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import labeltool
from labeltool.store import Project, is_project
from labeltool.store.manifest import MANIFEST_FILENAME
from labeltool_datasets.errors import InputError
from napari_labeltool import PROJECT_KEY

LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    directory = Path(path if isinstance(path, str) else path[0])
    directory = directory.parent if directory.name == MANIFEST_FILENAME else directory
    return (lambda _: _make_placeholder_layer(Project.open(directory))) if is_project(directory) else None


def make_sample_data() -> list[LayerData]:
    from platformdirs import user_data_path

    from labeltool.demo import make_demo

    return _make_placeholder_layer(make_demo(user_data_path("labeltool", appauthor=False) / "demo"))


def write_poses(path: str, layers: list[LayerData]) -> list[str]:
    """Export the project that `layers` belong to, to `path`. The layers' data is ignored."""
    from napari_labeltool.process_call import call_in_process

    for _, attributes, _ in layers:
        if project := attributes["metadata"].get(PROJECT_KEY):
            # Updating the poses needs torch, which the window must not load. napari confirms a replacement.
            export = partial(labeltool.export, project, path, overwrite=True)
            return [str(call_in_process(export, f"Exporting {Path(path).name}"))]
    raise InputError("None of these layers shows a labeltool project. Select one of the editor's layers.")


def _make_placeholder_layer(project: Project) -> list[LayerData]:
    """Return the first depth image of `project`, since a reader must return layers.

    The editor replaces this layer as soon as a viewer has added it.
    """
    from qtpy.QtCore import QCoreApplication, QTimer

    if not project.recordings:
        raise InputError(f"{project.path} has no recording yet. Import one first.")
    if QCoreApplication.instance():
        QTimer.singleShot(0, lambda: _replace_placeholder_layer(project))
    depth = next(iter(project.recordings.values())).depth(0, 0)
    return [(depth, {"name": project.path.name, "metadata": {PROJECT_KEY: str(project.path)}}, "image")]


def _replace_placeholder_layer(project: Project) -> None:
    import napari

    from napari_labeltool.dock import get_dock
    from napari_labeltool.notifications import report_errors

    viewer = napari.current_viewer()
    if viewer and viewer.layers and viewer.layers[-1].metadata.get(PROJECT_KEY) == str(project.path):
        viewer.layers.pop()
        with report_errors():
            get_dock(viewer).open_project(project)
