"""The manifest file, which marks a directory as a project and holds its immutable properties."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from labeltool.store.atomic_io import read_json, write_json
from labeltool.store.limits import check_name, check_skeleton
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.skeleton import Skeleton

FORMAT_VERSION = 2
MANIFEST_FILENAME = "labeltool.json"


class Manifest(NamedTuple):
    skeleton: Skeleton
    """The initial skeleton, before any joint edits."""
    annotator: str | None
    """The annotator of a project subset made by `take_away`, else None."""
    format_version: int = FORMAT_VERSION
    migration_backup: str | None = None
    """During a migration, the name of its directory in backups/."""

    @property
    def needs_migration(self) -> bool:
        return self.format_version < FORMAT_VERSION or self.migration_backup is not None


class NewerFormatError(InputError):
    """The project has a newer format version. It is not corrupt and must not be repaired."""


def is_project(path: str | PathLike[str]) -> bool:
    return (Path(path).expanduser() / MANIFEST_FILENAME).is_file()


def write_manifest(directory: Path, manifest: Manifest) -> None:
    stored = {"skeleton": manifest.skeleton.to_dict(), "annotator": manifest.annotator}
    if manifest.migration_backup:
        stored["migration_backup"] = manifest.migration_backup
    write_json(directory / MANIFEST_FILENAME, {"format_version": manifest.format_version, **stored})


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`; raise InputError if this release cannot read it."""
    try:
        return _parse_manifest(directory)
    except InputError as error:
        if isinstance(error, NewerFormatError) or not is_project(directory / "backups"):
            raise
        raise InputError(
            f"{directory / MANIFEST_FILENAME} is missing or damaged. Run `labeltool restore` on the project."
        ) from error


def _parse_manifest(directory: Path) -> Manifest:
    if not is_project(directory):
        cause = f"is not a project: it has no {MANIFEST_FILENAME}" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {cause}. Check the path, or start a project with `labeltool import`.")
    with translate_read_errors(directory / MANIFEST_FILENAME, "a project's description"):
        stored = read_json(directory / MANIFEST_FILENAME)
        if stored["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{directory} has format version {stored['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade labeltool to open it; the project has not been changed."
            )
        manifest = Manifest(
            Skeleton.from_dict(stored["skeleton"]),
            stored.get("annotator"),
            stored["format_version"],
            stored.get("migration_backup"),
        )
        if manifest.format_version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"there is no format version {manifest.format_version!r}")
        if manifest.migration_backup is not None and not re.fullmatch(
            r"v1(-\d{1,9})?", manifest.migration_backup
        ):
            raise ValueError(f"{manifest.migration_backup!r} is not the name of a migration's backup")
        check_skeleton(manifest.skeleton)
        if manifest.annotator is not None:
            check_name(manifest.annotator, "an annotator")
        return manifest
