"""Opens the window. The plugin is a higher layer, so it is resolved by name when needed."""

from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name

from labeltool.store import ProjectLike, as_project
from labeltool.workflows.diagnostics import check_window
from labeltool_datasets.errors import InputError


def open_editor(project: ProjectLike, annotator: str | None = None, train: bool = True) -> None:
    """Open the editor at the first suggested frame without a label, and block until it is closed.

    Parameters
    ----------
    project
        The project, or the path of its directory.
    annotator
        The name stored with each label. Defaults to the project's annotator, else the login name.
    train
        Whether to retrain the model automatically as labels are added.
    """
    opened_project = as_project(project)
    # Qt aborts the process if its libraries or OpenGL are missing, so check while napari is being imported.
    with ThreadPoolExecutor(1) as pool:
        findings = pool.submit(check_window)
        try:
            run_editor = resolve_name("napari_labeltool.app:run_editor")
        finally:
            if failed_check := next((finding for finding in findings.result() if not finding.ok), None):
                raise InputError(
                    f"The editor cannot start. {failed_check.name}: {failed_check.detail}\n{failed_check.fix}"
                )
    run_editor(opened_project, annotator, train)
