"""Read-only, converted copies of the parts of a version 1 project that must stay unchanged.

Each is in the system's temporary directory until its object is garbage-collected or the process exits.
"""

import shutil
import tempfile
import weakref
from pathlib import Path

from labeltool.store.atomic_io import read_only_views
from labeltool.store.database import DATABASE_FILENAME, Database
from labeltool.store.entry_store import EntryStore
from labeltool.store.manifest import read_manifest
from labeltool.store.migration import entries, labels
from labeltool.store.migration.in_place import find_version_1_entries
from labeltool.store.recording import Recordings
from labeltool_datasets.errors import InputError


def create_database_view(database: Database) -> Database:
    """Return a converted view of `database` if it is of version 1, else `database` itself."""
    if not labels.is_version_1(database):
        return database
    directory = Path(tempfile.mkdtemp(prefix="labeltool-"))
    view = Database(database.path, directory / DATABASE_FILENAME)
    weakref.finalize(view, _delete_view, directory)
    labels.copy_database(database, directory / DATABASE_FILENAME)
    return view


def create_entry_store_view(root: Path, store_name: str, recordings: Recordings) -> EntryStore:
    """Return a view of the store `store_name` that a migration of the project at `root` would create."""
    directory = Path(tempfile.mkdtemp(prefix="labeltool-"))
    view = EntryStore(directory, store_name)
    weakref.finalize(view, _delete_view, directory)
    read_only_views[directory] = root
    source = find_version_1_entries(root, read_manifest(root))
    entries.migrate_entries(source, directory, store_name, recordings)
    manifest = read_manifest(root)
    if not manifest.needs_migration or source != find_version_1_entries(root, manifest):
        raise InputError(f"Another program has meanwhile converted {root} to a new format. Try again.")
    return view


def _delete_view(directory: Path) -> None:
    read_only_views.pop(directory, None)
    shutil.rmtree(directory, ignore_errors=True)
