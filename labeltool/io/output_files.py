"""Output files, which never replace a project's files, or content that labeltool did not write.

A hidden checksum file beside each output identifies it as labeltool's own and unmodified.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labeltool.io.arguments import PathArgument
from labeltool.store import is_project
from labeltool.store.atomic_io import replace_atomically
from labeltool.store.database import DATABASE_FILENAME
from labeltool.store.manifest import MANIFEST_FILENAME
from labeltool_datasets.errors import InputError

_PROJECT_ITEMS = (
    MANIFEST_FILENAME,
    DATABASE_FILENAME,
    "recordings",
    "backups",
    "models",
    "derived",
    "removed",
    "scratch",
)


def prepare_output_path(out: PathArgument, overwrite: bool = False) -> Path:
    """Return `out` as a path, creating its parent.

    Reject a directory, a part of any project and, unless `overwrite`, what `check_replaceable` rejects.
    """
    path = Path(out).expanduser()
    resolved = path.resolve()
    if path.is_dir() or any(
        item.name.lower() in _PROJECT_ITEMS and is_project(item.parent)
        for item in (resolved, *resolved.parents)
    ):
        raise InputError(
            f"{path} is a directory or a part of the project. Name a file to write, such as poses.csv."
        )
    if not overwrite:
        check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_replaceable(path: Path, advice: str = "Choose another name, or pass --overwrite.") -> None:
    """Raise InputError with `advice`, unless `path` is missing, empty or as `open_output` wrote it."""
    if not path.is_file() or not path.stat().st_size:
        return
    checksum_path = _get_checksum_path(path)
    if not checksum_path.is_file():
        raise InputError(f"{path} exists, and has no record of being an earlier export. {advice}")
    if _compute_checksum(path) not in checksum_path.read_bytes().split():
        raise InputError(f"{path} was changed after it was exported. {advice}")


@contextmanager
def open_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and record its checksum."""
    checksum_path = _get_checksum_path(path)
    with replace_atomically(path) as temporary:
        yield temporary
        checksum = _compute_checksum(temporary)
        # The previous checksum stays valid until the rename, in case the process is killed before it.
        previous_checksums = checksum_path.read_bytes().split()[:1] if checksum_path.is_file() else []
        _write_checksums(checksum_path, [*previous_checksums, checksum])
    _write_checksums(checksum_path, [checksum])


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _compute_checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _write_checksums(path: Path, checksums: list[bytes]) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(b"\n".join(checksums))
