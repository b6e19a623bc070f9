"""Conversion of the entries in a version 1 derived/ directory to their names and stores in version 2.

Array files are numbered, so they are hard-linked, and only an entry's index and its file "current" are new.
"""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from labeltool import progress
from labeltool.store.array_store import INDEX_FILENAME
from labeltool.store.atomic_io import require_inside_project, sync_file
from labeltool.store.entry_store import VERSION_PATTERN
from labeltool.store.migration import converters
from labeltool.store.migration.converters import Meta
from labeltool.store.recording import Recording, Recordings

STORE_NAMES = ("derived", "models")
_UNCHECKSUMMED_VERSION_PATTERN = re.compile("[0-9a-f]{12}")
"""The version of an entry from a development build, which no release has read."""
_PLACEHOLDER_PATTERNS = {"key": r"(?P<key>[\w-][\w.-]*)", "number": r"(?P<number>[1-9][0-9]{0,8})"}

Converter = Callable[[list[str], Meta, "ConversionContext"], converters.Converted]


class EntryRule(NamedTuple):
    old_name: str
    store_name: str
    new_name: str
    convert: Converter


RULES = (
    EntryRule("hands/{key}", "derived", "detections/{key}/0", converters.convert_detections),
    EntryRule("poses/{key}", "derived", "poses/{key}/0", converters.convert_poses),
    EntryRule("patches/{key}", "derived", "pose-patches/{key}/0", converters.convert_patch),
    EntryRule("codes/{key}", "derived", "embeddings/{key}/0", converters.convert_embeddings),
    EntryRule("flags/{key}", "derived", "audit-flags/{key}/0", converters.convert_flags),
    EntryRule("rig/{key}", "derived", "rig-report/{key}", converters.convert_report),
    EntryRule("audit", "derived", "audit", converters.convert_report),
    EntryRule("models/{number}", "models", "networks/{number}", converters.convert_network),
    EntryRule("models-in-use", "models", "registry", converters.convert_registry),
    EntryRule("convention", "models", "keypoint-definition", converters.convert_definition),
    EntryRule("inherited", "models", "inherited-definition", converters.convert_definition),
    EntryRule("subjects/{key}", "models", "subjects/{key}/0", converters.convert_subject),
    EntryRule("sightings/{key}", "models", "inherited-anchors/{key}/0", converters.convert_anchors),
)
"""`key` is a recording's key. Entries without a rule are caches: pointers, provenance, crops and map."""


class _StoredEntry(NamedTuple):
    directory: Path
    """The version 1 directory with the array files."""
    content: bytes
    """The index file."""

    @property
    def version(self) -> str:
        return f"{self.directory.name[1:]}-{google_crc32c.value(self.content):08x}"


@dataclass(frozen=True)
class ConversionContext:
    """A converter's access to the project. Methods take version 1 names; None means missing or corrupt."""

    recording: Recording | None
    """The recording of the entry, or None if it belongs to none or that is not in the project."""
    _source: Path
    _recordings_by_key: dict[str, Recording]

    def get_version(self, name: str) -> str | None:
        """Return the version string that the entry `name` had in format version 1."""
        entry = _read_entry(self._source, name)
        return entry.version if entry else None

    def get_meta(self, name: str) -> Meta | None:
        """Return the unconverted meta of the entry `name`."""
        entry = _read_entry(self._source, name)
        return json.loads(entry.content)["meta"] if entry else None

    def get_migrated_version(self, name: str) -> str | None:
        """Return the version string that the entry `name` has after the migration."""
        entry = _convert_entry(self._source, name, self._recordings_by_key)
        return entry.version if entry else None


def migrate_entries(source: Path, root: Path, store_name: str, recordings: Recordings) -> None:
    """Write the entries of `source` that belong in the store `store_name` of `root`, leaving `source`."""
    recordings_by_key = {recording.key: recording for recording in recordings.values()}
    for current_file in sorted([*source.glob("*/current"), *source.glob("*/*/current")]):
        name = current_file.parent.relative_to(source).as_posix()
        rule, fields = _find_rule(name)
        if rule is None or rule.store_name != store_name:
            continue
        if entry := _convert_entry(source, name, recordings_by_key):
            directory = root / store_name / rule.new_name.format_map(fields)
            _write_entry(root, directory, entry, sync=store_name == "models")
        else:
            is_unsupported = _UNCHECKSUMMED_VERSION_PATTERN.fullmatch(_read_version(source, name))
            cause = (
                "was written by an older, unsupported version of labeltool"
                if is_unsupported
                else "is damaged"
            )
            progress.show_warning(f"{current_file.parent} {cause}, and was not converted.")
            if rule.new_name.startswith("networks/"):
                # An invalid entry keeps another model from silently becoming the current one.
                directory = require_inside_project(root, root / store_name / rule.new_name.format_map(fields))
                directory.mkdir(parents=True, exist_ok=True)
                (directory / "current").touch()


def _find_rule(name: str) -> tuple[EntryRule | None, dict[str, str]]:
    """Return the rule for the version 1 entry `name`, and the values of its placeholders."""
    for rule in RULES:
        if match := re.fullmatch(rule.old_name.format_map(_PLACEHOLDER_PATTERNS), name, re.ASCII):
            return rule, match.groupdict()
    return None, {}


def _read_version(source: Path, name: str) -> str:
    current_file = source / name / "current"
    return current_file.read_bytes().decode("ascii", "replace") if current_file.is_file() else ""


def _read_entry(source: Path, name: str) -> _StoredEntry | None:
    if not VERSION_PATTERN.fullmatch(version := _read_version(source, name)):
        return None
    index_file = source / name / f"@{version[:12]}" / INDEX_FILENAME
    # A symbolic link could bring any file of this computer into the project.
    if not index_file.is_file() or not index_file.parent.resolve().is_relative_to(source.parent.resolve()):
        return None
    entry = _StoredEntry(index_file.parent, index_file.read_bytes())
    return entry if entry.version == version else None


def _convert_entry(source: Path, name: str, recordings_by_key: dict[str, Recording]) -> _StoredEntry | None:
    rule, fields = _find_rule(name)
    if rule is None or (entry := _read_entry(source, name)) is None:
        return None
    context = ConversionContext(recordings_by_key.get(fields.get("key", "")), source, recordings_by_key)
    try:
        index = json.loads(entry.content)
        array_names, meta = rule.convert(list(index["arrays"]), dict(index["meta"]), context)
        arrays = dict(zip(array_names, index["arrays"].values(), strict=True))
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None  # A checksum does not validate an untrusted project.
    return entry._replace(content=json.dumps(index | {"arrays": arrays, "meta": meta}).encode())


def _write_entry(root: Path, directory: Path, entry: _StoredEntry, sync: bool) -> None:
    """Make `entry` the current version in `directory`, replacing what an interrupted migration left."""
    version_directory = require_inside_project(root, directory) / entry.directory.name
    (directory / "current").unlink(missing_ok=True)
    shutil.rmtree(version_directory, ignore_errors=True)
    version_directory.mkdir(parents=True)
    new_files = [version_directory / INDEX_FILENAME, directory / "current"]
    # A missing or corrupt array is detected when the entry is read, as before.
    for path in entry.directory.glob("[0-9]*.npy"):
        if path.is_file(follow_symlinks=False):
            try:
                os.link(path, version_directory / path.name)
            except OSError:  # Another file system, or one without hard links.
                new_files.append(shutil.copyfile(path, version_directory / path.name))
                # With its modification time preserved, a large array is not checksummed again.
                os.utime(new_files[-1], (path.stat().st_atime, path.stat().st_mtime))
    (version_directory / INDEX_FILENAME).write_bytes(entry.content)
    (directory / "current").write_text(entry.version, encoding="ascii")
    for path in new_files if sync else ():
        sync_file(path)
