"""Integrity checks of a project, and restoring its labels from a backup."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from labeltool import progress
from labeltool.store import migration
from labeltool.store.atomic_io import (
    create_staging_directory,
    rename_durably,
    replace_atomically,
    require_inside_project,
    sync_file,
)
from labeltool.store.backups import Backups
from labeltool.store.database import DATABASE_FILENAME, Database, DatabaseUnavailableError
from labeltool.store.manifest import (
    MANIFEST_FILENAME,
    NewerFormatError,
    is_project,
    read_manifest,
    write_manifest,
)
from labeltool.store.project import Project, ProjectLike
from labeltool.store.recording import Recording, Recordings
from labeltool.store.recovery import recover_rows
from labeltool.store.transfer import DatabaseRows, merge_rows
from labeltool.store.validation import DatabaseValidator
from labeltool_datasets.errors import InputError


@dataclass(frozen=True)
class RestoreResult:
    backup: Path | None
    """None if there was no valid backup, and all labels were recovered from the corrupt file."""
    replaced_path: Path | None = None
    """The path where the replaced database is kept."""
    recovered_edit_count: int = 0
    """The number of edits newer than the backup that were recovered from the corrupt file."""


def check(project: ProjectLike, depth: bool = True) -> list[str]:
    """Check a project for damaged files.

    Parameters
    ----------
    project
        The project or its directory.
    depth
        Whether to read every depth frame too.

    Returns
    -------
    list[str]
        One message per problem, each with its fix.
    """
    directory = _get_project_directory(project)
    may_be_outdated = read_manifest(directory).needs_migration
    problems = _collect_errors(
        lambda: _validate_database(
            Database(require_inside_project(directory, directory / DATABASE_FILENAME)),
            _create_validator(directory),
            may_be_outdated,
        )
    )
    for path in sorted(directory.glob("recordings/[!.]*/")):
        problems += _collect_errors(_read_recording, path, depth)
    if problems:
        return list(dict.fromkeys(problems))
    opened = Project(directory)
    # A project subset lacks recordings by design.
    if not opened.annotator:
        problems += _describe_orphaned_labels(opened)
    for store, description, advice in (
        (opened.derived, "derived data", "Delete {path}: it is recomputed on demand."),
        (opened.models, "model data", "Replace {path} from another copy of the project, or delete it."),
    ):
        problems += [
            f"The {description} {name!r} is damaged. "
            + advice.format(path=directory / store.directory.name / name)
            for name in store.list_names()
            if store.read(name, verify_checksums=True) is None
        ]
    return problems


def restore(project: ProjectLike, backup: str | PathLike[str] | None = None) -> RestoreResult:
    """Restore damaged labels from the newest valid backup, plus all later edits that can be read.

    The replaced database is kept. The replacement is atomic, and other processes wait for it.

    Parameters
    ----------
    project
        The project or its directory.
    backup
        A backup file to restore exactly, without later edits, even if the labels are not damaged.

    Returns
    -------
    RestoreResult
        The backup used, the path of the replaced database and the number of recovered edits.
    """
    directory = _get_project_directory(project)
    database = Database(require_inside_project(directory, directory / DATABASE_FILENAME))
    backups = Backups(database)
    manifest_restored = _restore_manifest(directory, backups)
    validator = _create_validator(directory)
    with database.lock_writes():
        if backup is not None:
            source = Path(backup) if Path(backup).exists() else backups.directory / backup
            if not source.is_file() or _collect_errors(_validate_database, Database(source), validator):
                raise InputError(f"{backup} is not a valid backup. Choose one from {backups.directory}.")
            result = _replace_database(database, source, DatabaseRows((), (), ()), validator)
        elif _collect_errors(
            _validate_database, database, validator, read_manifest(directory).needs_migration
        ):
            candidates = (Database(require_inside_project(directory, file)) for file in backups.list_files())
            valid_backup = next(
                (
                    candidate.path
                    for candidate in candidates
                    if not _collect_errors(_validate_database, candidate, validator)
                ),
                None,
            )
            result = _replace_database(database, valid_backup, recover_rows(database, validator), validator)
        elif manifest_restored:
            return RestoreResult(backups.directory / MANIFEST_FILENAME)
        else:
            raise InputError(
                f"The labels of {directory} are not damaged. To restore a backup anyway, pass --backup."
            )
    migration.migrate_if_writable(directory)
    # Otherwise a later restore would start from a backup of the replaced state.
    backups.make()
    return result


def _get_project_directory(project: ProjectLike) -> Path:
    return project.path if isinstance(project, Project) else Path(project).expanduser()


def _describe_orphaned_labels(project: Project) -> list[str]:
    names, problems = project.recordings.get_names_by_key(), []
    for (key, track_id), count in project.labels.count_orphaned_labels().items():
        if key not in names and project.recordings.get_tombstone_path(key).exists():
            continue
        problems.append(
            f"{count:,} labels belong to the track {track_id} of {names[key]!r}, which does not exist. "
            "Merge a copy of the project that has the track."
            if key in names
            else f"{count:,} labels belong to the recording {key!r}, which is not in "
            f"{project.recordings.directory}. Copy its directory from another copy of the project, or import "
            "the same files under the same name."
        )
    return problems


def _create_validator(directory: Path) -> DatabaseValidator:
    return DatabaseValidator(
        read_manifest(directory).skeleton, Recordings(directory / "recordings"), directory / DATABASE_FILENAME
    )


def _validate_database(
    database: Database, validator: DatabaseValidator, may_be_outdated: bool = True
) -> None:
    validator.validate_database(migration.create_database_view(database) if may_be_outdated else database)


def _collect_errors(operation: Callable[..., object], *arguments: object) -> list[str]:
    try:
        operation(*arguments)
    except DatabaseUnavailableError:
        raise
    except InputError as error:
        return [str(error)]
    return []


def _read_recording(path: Path, depth: bool) -> None:
    recording = Recording(path)
    blocks = range(0, len(recording.is_present), recording.block_size)
    for start in progress.track(blocks, f"Checking {recording.name}") if depth else ():
        for view in range(len(recording.cameras)):
            recording.read_raw_depths(start, start + recording.block_size, view)


def _restore_manifest(directory: Path, backups: Backups) -> bool:
    """Restore a missing or corrupt manifest from `backups`; return whether that was necessary."""
    try:
        read_manifest(directory)
    except InputError as error:
        if isinstance(error, NewerFormatError) or not is_project(backups.directory):
            raise
        write_manifest(directory, read_manifest(backups.directory))
        return True
    return False


def _replace_database(
    database: Database, source: Path | None, recovered_rows: DatabaseRows, validator: DatabaseValidator
) -> RestoreResult:
    """Replace `database` with the backup `source`, or an empty log, plus `recovered_rows`."""
    directory = database.path.parent
    replaced_path = (
        require_inside_project(directory, directory / "backups")
        / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.sqlite"
    )
    replaced_path.parent.mkdir(exist_ok=True)
    with create_staging_directory(directory) as staging_directory:
        new_database = Database(staging_directory / DATABASE_FILENAME)
        if source is None:
            new_database.create()
        else:
            migration.copy_database(Database(source), new_database.path)
        recovered_count = merge_rows(new_database, recovered_rows, validator)
        sync_file(new_database.path)
        with suppress(FileNotFoundError), replace_atomically(replaced_path) as temporary:
            shutil.copyfile(database.path, temporary)
        # A journal belongs to the old file; SQLite would replay it into the new one.
        with suppress(FileNotFoundError):
            rename_durably(database.journal_path, Database(replaced_path).journal_path)
        rename_durably(new_database.path, database.path)
    return RestoreResult(source, replaced_path if replaced_path.exists() else None, recovered_count)
