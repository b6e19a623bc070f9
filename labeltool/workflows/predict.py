"""Prediction on recordings outside a project, and saving a model for it."""

import tempfile
from pathlib import Path
from typing import Any

from labeltool import distributed
from labeltool.artifacts.inheritance import check_learned_parameters, copy_learned_parameters
from labeltool.engine.posing.propagate import propagate
from labeltool.io import export
from labeltool.io.arguments import PathArgument, PathsArgument
from labeltool.io.export_snapshots import write_sidecar
from labeltool.io.output_files import prepare_output_path
from labeltool.store import Project, ProjectLike, as_project
from labeltool.workflows.recording_import import import_recording


def predict(
    model: ProjectLike,
    sources: PathsArgument,
    out: PathArgument,
    *,
    format: str | None = None,
    track: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Predict the poses of other recordings with a project's current model and keypoint definition.

    The hand shape is estimated anew, so the subject may differ.

    Parameters
    ----------
    model
        A project, or a directory from `save_model`. It is only read.
    sources
        The recordings, with one view or several, as for `import_recording`.
    out
        The file to write.
    format
        The output format, as for `export`.
    track
        Write only the track of this name, such as "left".
    scheduler
        The address of a Dask cluster, whose workers must have access to the directory of `out`.
    overwrite
        Replace `out` even if it is not an unmodified earlier output.
    **options
        Options of `import_recording`. With `pictures=False`, the color images are not used.

    Returns
    -------
    Path
        The written file.
    """
    model = as_project(model, migrate=False)
    path = prepare_output_path(out, overwrite)
    # Next to the output, since the system's temporary directory is often too small for a recording.
    with (
        distributed.use_scheduler(scheduler),
        tempfile.TemporaryDirectory(
            prefix=".labeltool-", dir=path.parent, ignore_cleanup_errors=True
        ) as directory,
    ):
        temporary_project = save_model(model, Path(directory) / "project")
        import_recording(temporary_project, sources, labels=False, **options)
        propagate(temporary_project)
        export(temporary_project, path, format=format, track=track, overwrite=overwrite)
        write_sidecar(temporary_project, path)
    return path


def save_model(project: ProjectLike, out: PathArgument) -> Project:
    """Save the skeleton, current model and keypoint definition, without depth or labels.

    Parameters
    ----------
    project
        The project or its directory.
    out
        A new or empty directory.

    Returns
    -------
    Project
        The saved model, a few MB in size, for `predict`.
    """
    project = as_project(project)
    check_learned_parameters(project)
    saved_model = Project.create(out, project.skeleton)
    copy_learned_parameters(project, saved_model)
    return saved_model
