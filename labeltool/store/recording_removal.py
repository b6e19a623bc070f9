"""Removing a recording from a project, and restoring it. Its labels stay in the log."""

import shutil
from pathlib import Path

from labeltool.store.atomic_io import lock_project, rename_durably, require_inside_project
from labeltool.store.project import Project, ProjectLike, as_project
from labeltool.store.recording import RECORDING_MANIFEST_FILENAME, Recording
from labeltool_datasets.errors import InputError

REMOVED_DIRECTORY_NAME = "removed"


def remove_recording(project: ProjectLike, recording: str) -> Path:
    """Remove a recording from a project. `restore_recording` restores it with its labels.

    Parameters
    ----------
    project
        The project or its directory.
    recording
        The recording's name.

    Returns
    -------
    Path
        The directory that now holds the depth. Deleting it makes the removal permanent.
    """
    project = as_project(project)
    with lock_project(project.path):
        project.recordings.rescan()
        target = project.recordings[recording]
        path = move_to_removed(project, target)
    delete_artifacts(project, target.key)
    return path


def restore_recording(project: ProjectLike, recording: str) -> Recording:
    """Restore the recording of this name that was removed last, with its labels.

    Parameters
    ----------
    project
        The project or its directory.
    recording
        The recording's name.

    Returns
    -------
    Recording
        The restored recording.
    """
    project = as_project(project)
    with lock_project(project.path):
        project.recordings.rescan()
        if recording in project.recordings:
            raise InputError(f"{project.path} has a recording {recording!r}, so there is none to restore.")
        removed = find_removed_recording(project, recording)
        if removed is None:
            raise InputError(
                f"{project.path / REMOVED_DIRECTORY_NAME} has no recording {recording!r}. Check the name."
            )
        move_to_recordings(project, removed.path)
    return project.recordings[recording]


def find_removed_recording(project: Project, name: str) -> Recording | None:
    """Return the recording `name` that was removed last, if its directory still exists."""
    manifests = (project.path / REMOVED_DIRECTORY_NAME).glob(f"*/{RECORDING_MANIFEST_FILENAME}")
    recordings = (Recording(manifest.parent) for manifest in sorted(manifests, key=_get_modification_time))
    return {recording.name: recording for recording in recordings}.get(name)


def move_to_removed(project: Project, recording: Recording) -> Path:
    """Move `recording` to the removed recordings and return its new path. The caller holds the lock."""
    path = require_inside_project(project.path, project.path / REMOVED_DIRECTORY_NAME / recording.key)
    path.parent.mkdir(exist_ok=True)
    require_inside_project(project.path, project.recordings.get_tombstone_path(recording.key)).touch()
    if recording.path != path:
        require_inside_project(project.path, recording.path / RECORDING_MANIFEST_FILENAME).touch()
        # An interrupted replacement leaves an outdated copy here.
        shutil.rmtree(path, ignore_errors=True)
        rename_durably(recording.path, path)
    project.recordings.rescan()
    return path


def move_to_recordings(project: Project, path: Path) -> None:
    """Make the directory `path`, whose name is its key, a recording. The caller holds the lock."""
    directory = require_inside_project(project.path, project.recordings.directory)
    directory.mkdir(exist_ok=True)
    rename_durably(require_inside_project(project.path, path), directory / path.name)
    project.recordings.get_tombstone_path(path.name).unlink(missing_ok=True)
    project.recordings.rescan()


def delete_artifacts(project: Project, key: str) -> None:
    """Delete the recomputable artifacts of the recording with `key`."""
    for name in project.derived.list_names():
        if key in name.split("/"):
            project.derived.remove(name)


def _get_modification_time(path: Path) -> int:
    return path.stat().st_mtime_ns
