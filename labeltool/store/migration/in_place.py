"""Migration of a project directory.

1. The manifest and the labels are copied to a backup directory.
2. The manifest gets the new version, so that older releases refuse the project, and the backup's name.
3. The labels are replaced, derived/ is moved into the backup, and its entries are linked to their new names.
4. The backup's name is removed from the manifest.

Each part of step 3 can be repeated, so the next process completes an interrupted migration.
"""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from labeltool import progress
from labeltool.store.atomic_io import (
    READ_ONLY_ERRNOS,
    create_staging_directory,
    lock_project,
    rename_durably,
    require_inside_project,
    sync_file,
)
from labeltool.store.backups import Backups
from labeltool.store.database import DATABASE_FILENAME, Database
from labeltool.store.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    Manifest,
    read_manifest,
    write_manifest,
)
from labeltool.store.migration import entries, labels
from labeltool.store.recording import Recordings
from labeltool_datasets.errors import InputError


def migrate_if_writable(root: Path) -> None:
    """Convert the project at `root` to the current format, unless it has that format or is read-only."""
    if not read_manifest(root).needs_migration:
        return
    paths = (root / name for name in (".", DATABASE_FILENAME, "backups", *entries.STORE_NAMES))
    if any(path.exists() and not os.access(path, os.W_OK) for path in paths):
        return
    try:
        with lock_project(root, "migration"):
            # Another process may have held the lock.
            if (manifest := read_manifest(root)).needs_migration:
                _migrate_project(root, manifest)
    except OSError as error:
        if error.errno not in READ_ONLY_ERRNOS:
            raise
        if read_manifest(root).migration_backup:
            raise InputError(
                f"The conversion of {root} to format version {FORMAT_VERSION} is unfinished: {error}. "
                "Make the whole directory writable, and open it again."
            ) from error


def find_version_1_entries(root: Path, manifest: Manifest) -> Path:
    """Return the directory of the unconverted entries of a project whose `manifest` needs a migration."""
    if manifest.migration_backup:
        directory = require_inside_project(root, root / "backups" / manifest.migration_backup / "derived")
        if directory.exists():
            return directory
    return root / "derived"


def _migrate_project(root: Path, manifest: Manifest) -> None:
    for name in (DATABASE_FILENAME, "backups", *entries.STORE_NAMES):
        if (root / name).is_symlink():
            raise InputError(
                f"{root} cannot be converted to format version {FORMAT_VERSION}, because {root / name} is a "
                "symbolic link. Replace the link with a copy."
            )
    database, recordings = Database(root / DATABASE_FILENAME), Recordings(root / "recordings")
    backups = Backups(database)
    with database.lock_writes(), create_staging_directory(root) as staging_directory:
        # First, so that a corrupt database or a full disk leaves the project unchanged.
        labels.copy_database(database, new_database := staging_directory / DATABASE_FILENAME)
        sync_file(new_database)
        shutil.copymode(database.path, new_database)
        backup_name = manifest.migration_backup or _create_backup(root, staging_directory / "backup")
        manifest = manifest._replace(format_version=FORMAT_VERSION, migration_backup=backup_name)
        write_manifest(root, manifest)
        rename_durably(new_database, database.path)
    # This includes the manifest, so that `restore` of a lost manifest continues the same migration.
    if _read_backup_name(backups.directory) != backup_name:
        backups.make()
    source = require_inside_project(root, backups.directory / backup_name / "derived")
    if not source.exists() and (root / "derived").exists():
        source.parent.mkdir(exist_ok=True)
        rename_durably(root / "derived", source)
    for store_name in entries.STORE_NAMES:
        entries.migrate_entries(source, root, store_name, recordings)
    for directory in (backups.directory, root):
        write_manifest(directory, manifest._replace(migration_backup=None))
    progress.show_warning(
        f"{root} was converted to format version {FORMAT_VERSION}, which earlier releases cannot open. "
        f"Its previous files are in {source.parent}."
    )


def _read_backup_name(directory: Path) -> str | None:
    """Return `migration_backup` of the manifest in `directory`, or None if that is missing or damaged."""
    with suppress(InputError):
        return read_manifest(directory).migration_backup
    return None


def _create_backup(root: Path, temporary_directory: Path) -> str:
    """Copy the manifest and the labels to a new directory in backups/, and return its name."""
    temporary_directory.mkdir()
    for filename in (MANIFEST_FILENAME, DATABASE_FILENAME):
        sync_file(shutil.copyfile(root / filename, temporary_directory / filename))
    (root / "backups").mkdir(exist_ok=True)
    names = (f"v1-{index}" if index > 1 else "v1" for index in count(1))
    name = next(name for name in names if not os.path.lexists(root / "backups" / name))
    rename_durably(temporary_directory, root / "backups" / name)
    return name
