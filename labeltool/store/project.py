"""The Project class: one self-contained, relocatable directory."""

import shutil
import tempfile
import unicodedata
import weakref
from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from labeltool.store import limits, migration, skeleton_history
from labeltool.store.atomic_io import (
    create_staging_directory,
    lock_project,
    read_json,
    rename_durably,
    require_inside_project,
    write_json,
)
from labeltool.store.backups import Backups
from labeltool.store.database import DATABASE_FILENAME, Database, check_schema
from labeltool.store.entry_store import EntryStore
from labeltool.store.ingest import write_recording
from labeltool.store.label_log import LabelLog
from labeltool.store.manifest import MANIFEST_FILENAME, Manifest, is_project, read_manifest, write_manifest
from labeltool.store.queue import FrameQueue
from labeltool.store.recording import RECORDING_MANIFEST_FILENAME as RECORDING_MANIFEST
from labeltool.store.recording import Recording, Recordings
from labeltool.store.track_changes import TrackJournal
from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.rig import Rig
from labeltool_datasets.skeleton import HAND21, Skeleton
from labeltool_datasets.source import RecordingSource

_WINDOWS_METADATA_FILES = ("desktop.ini", "Thumbs.db")
"""Files that Windows creates in directories. On other systems, such names start with a dot."""


class Project:
    """A project directory. No file stays open, and several processes may use one project at once.

    Parameters
    ----------
    path
        The directory of an existing project.
    migrate
        Whether to convert a project of an older format. If false, or if the directory is read-only, such a
        project is left unchanged and opens read-only.
    """

    def __init__(self, path: str | PathLike[str], *, migrate: bool = True) -> None:
        self.path = Path(path).expanduser().absolute()
        if migrate:
            migration.migrate_if_writable(self.path)
        self._manifest, self._migrate = read_manifest(self.path), migrate
        self.first_skeleton, self.annotator = self._manifest.skeleton, self._manifest.annotator
        """`annotator` is the annotator of a project subset made by `take_away`, else None."""
        self.database = Database(require_inside_project(self.path, self.path / DATABASE_FILENAME))
        if self._manifest.needs_migration:
            self.database = migration.create_database_view(self.database)
        self.backups = Backups(self.database)
        self.recordings = Recordings(self.path / "recordings")
        self.queue = FrameQueue(self.database, self.recordings)
        self.reload_skeleton()
        if migrate:
            TrackJournal(self.database, self.recordings).recover()

    @cached_property
    def derived(self) -> EntryStore:
        """Artifacts that can be recomputed, so that their directory is safe to delete."""
        return self._open_entry_store("derived")

    @cached_property
    def models(self) -> EntryStore:
        """Trained networks and learned parameters."""
        return self._open_entry_store("models")

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Open an existing project.

        Parameters
        ----------
        path
            The project directory.

        Returns
        -------
        Project
            The opened project.
        """
        return cls(path)

    @classmethod
    def create(
        cls, path: str | PathLike[str], skeleton: Skeleton = HAND21, annotator: str | None = None
    ) -> Self:
        """Create a project.

        Parameters
        ----------
        path
            A new or empty directory.
        skeleton
            The joints to label.
        annotator
            The annotator of a project subset; see `take_away`.

        Returns
        -------
        Project
            The new project.
        """
        directory = Path(path).expanduser()
        limits.check_joints(skeleton.joints)
        if is_project(directory):
            raise InputError(f"{directory} is already a project. Open it, or choose another directory.")
        # The manifest is written last, so a process killed in this method leaves only these files.
        if directory.is_file() or any(
            item.name not in ("scratch", DATABASE_FILENAME, MANIFEST_FILENAME, *_WINDOWS_METADATA_FILES)
            and not item.name.startswith(".")
            for item in directory.glob("*")
        ):
            raise InputError(
                f"{directory} holds other files. Choose a new or empty directory for the project."
            )
        directory.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(directory) as staging_directory:
            Database(staging_directory / DATABASE_FILENAME).create()
            with lock_project(directory):
                if not (directory / DATABASE_FILENAME).exists():
                    rename_durably(staging_directory / DATABASE_FILENAME, directory / DATABASE_FILENAME)
                if not is_project(directory):
                    write_manifest(directory, Manifest(skeleton, annotator))
        return cls(directory)

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), migrate=self._migrate), (self.path,)

    def reload_skeleton(self) -> None:
        """Load joint edits from the log. Until then this object keeps using the previous joint names."""
        with self.database.connect() as connection:
            check_schema(connection)
            changes = skeleton_history.read_changes(connection)
        with translate_read_errors(self.database.path, "a log of edits"):
            self.skeleton, self.joint_ids = skeleton_history.replay_changes(self.first_skeleton, changes)
            limits.check_skeleton(self.skeleton)
        self.labels = LabelLog(self.database, self.recordings, self.joint_ids, self.backups)

    def resolve_annotator(self, annotator: str) -> str:
        """Return the spelling under which an annotator's labels are stored.

        Parameters
        ----------
        annotator
            A name, which is compared ignoring case, spacing and Unicode normalization.

        Returns
        -------
        str
            The matching name in the project, or `annotator` if there is none.
        """

        def normalize(name: str) -> list[str]:
            return unicodedata.normalize("NFC", name).casefold().split()

        with self.database.connect() as connection:
            existing_names = {
                str(name) for (name,) in connection.execute("SELECT DISTINCT annotator FROM heads")
            }
        existing_names.update(*self.queue.get_assignments().values())
        matches = sorted(name for name in existing_names if normalize(name) == normalize(annotator))
        return annotator if annotator in existing_names or not matches else matches[0]

    def add_recording(self, source: RecordingSource, *, part_of: Recording | None = None) -> Recording:
        """Copy a recording into the project atomically.

        Parameters
        ----------
        source
            The depth frames and their calibration.
        part_of
            The recording of another project that `source` is a subset of. Its key and calibrations are kept.

        Returns
        -------
        Recording
            The new recording.
        """
        cameras, scales = [view.camera for view in source.views], [view.depth_scale for view in source.views]
        limits.check_recording(source.name, source.frame_count, cameras, scales)
        limits.check_color_cameras(source.name, [view.color_camera for view in source.views])
        if self._has_recording(source.name):
            raise InputError(
                f"{self.path} already has a recording {source.name!r}. Pass another name with --name."
            )
        with create_staging_directory(self.path) as staging_directory:
            key = write_recording(staging_directory, source, part_of.rigs if part_of else [source.rig])
            with lock_project(self.path):
                if self._has_recording(source.name):
                    raise InputError(
                        f"Another program has meanwhile imported a recording {source.name!r} into "
                        f"{self.path}. If this is a different one, pass another name with --name."
                    )
                require_inside_project(self.path, self.recordings.directory).mkdir(exist_ok=True)
                key = part_of.key if part_of else self.recordings.make_unused_key(key)
                rename_durably(staging_directory, self.recordings.directory / key)
        return self.recordings[source.name]

    def set_cameras(self, recording: Recording | str, cameras: Rig | Sequence[Camera]) -> None:
        """Replace a recording's calibration, which makes its computed data stale.

        Labeled joints are then read in the new world frame, as docs/rig.md describes.

        Parameters
        ----------
        recording
            The recording or its name.
        cameras
            The new calibration, with the same camera names, image sizes and order.
        """
        target = self.recordings[recording if isinstance(recording, str) else recording.name]
        target.reload()
        rig = cameras if isinstance(cameras, Rig) else Rig.from_cameras(cameras)
        new_views = [(camera.name, camera.width, camera.height) for camera in rig.segment_cameras[0]]
        if new_views != [(camera.name, camera.width, camera.height) for camera in target.cameras]:
            raise InputError(
                f"The new cameras do not match those of {target.name!r}. Give the same names and sizes, "
                f"in this order: {', '.join(camera.name for camera in target.cameras)}."
            )
        manifest = require_inside_project(self.path, target.path / RECORDING_MANIFEST)
        with lock_project(self.path):
            # Labels refer to earlier calibrations, so keep any that another process has just added.
            target.reload()
            rig = rig.with_depth_gains(target.rig.depth_gains)
            rigs = [entry.to_dict() for entry in (*target.rigs, rig)]
            write_json(manifest, read_json(manifest) | {"rigs": rigs})
        target.reload()

    def copy_with_temporary_stores(self) -> Self:
        """Return this project with writable copies of `derived` and `models`, which are deleted with it.

        Returns
        -------
        Project
            A view in which the artifacts of a read-only project can be updated.
        """
        view, root = copy(self), Path(tempfile.mkdtemp(prefix="labeltool-"))
        weakref.finalize(view, shutil.rmtree, root, ignore_errors=True)
        view.derived, view.models = self.derived.copy_to(root), self.models.copy_to(root)
        return view

    def _open_entry_store(self, directory_name: str) -> EntryStore:
        if not self._manifest.needs_migration:
            return EntryStore(self.path, directory_name, is_durable=directory_name == "models")
        return migration.create_entry_store_view(self.path, directory_name, self.recordings)

    def _has_recording(self, name: str) -> bool:
        self.recordings.rescan()
        return name in self.recordings


ProjectLike = Project | str | PathLike[str]


def as_project(project: ProjectLike, *, migrate: bool = True) -> Project:
    return project if isinstance(project, Project) else Project(project, migrate=migrate)
