"""Projects from other operating systems and from untrusted sources."""

import json
import ntpath
import os
import shutil
import sqlite3
import sys
import unicodedata
from contextlib import closing, suppress
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from PIL import Image

import labeltool
from labeltool import InputError, Project
from labeltool.store import atomic_io

requires_symlinks = pytest.mark.skipif(
    sys.platform == "win32", reason="symbolic links require a privilege on Windows"
)


def attempt_all_writes(path, make_source, make_label):
    """Attempt every kind of write to the project at `path`, ignoring InputError."""
    for operation in (
        lambda project: project.labels.put([make_label(1)]),
        lambda project: project.derived.write("poses/a", {"a": np.ones(2)}),
        lambda project: project.derived.remove("poses/a"),
        lambda project: project.add_recording(make_source("run", 1)),
        lambda project: project.set_cameras("walk", project.recordings["walk"].cameras),
        lambda project: project.backups.make(),
        lambda project: labeltool.restore(project, project.backups.make()),
    ):
        with suppress(InputError):
            operation(Project.open(path))


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_project_with_os_metadata_files_and_crlf_is_unchanged(empty_scene_project, make_label, make_source):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.append("models", {"a": np.ones(2)}, {})
    before = labeltool.status(empty_scene_project)
    for path in [empty_scene_project.path, *empty_scene_project.path.rglob("*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        for metadata_name in (".DS_Store", "Thumbs.db", "desktop.ini") * path.is_dir():
            (path / metadata_name).write_bytes(b"\0\0\0\1Bud1")
        if path.suffix == ".json":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    recording = empty_scene_project.recordings["walk"].path
    shutil.copytree(recording, recording.with_name(f"{recording.name} copy"))
    shutil.copytree(
        empty_scene_project.path / "derived/models/1", empty_scene_project.path / "derived/models/1-Copy"
    )
    assert labeltool.status(empty_scene_project.path) == before
    assert labeltool.check(empty_scene_project.path) == []
    attempt_all_writes(empty_scene_project.path, make_source, make_label)
    assert empty_scene_project.labels.all() == [make_label(0), make_label(1)]


def test_project_paths_are_short_and_valid_on_windows(empty_scene_project, make_source):
    recording = empty_scene_project.add_recording(make_source("NUL." + "x" * 190, 1))
    empty_scene_project.derived.write(f"subjects/{recording.key}", {"a": np.ones(1)})
    empty_scene_project.backups.make()
    for path in empty_scene_project.path.rglob("*"):
        assert len(str(path.relative_to(empty_scene_project.path))) <= 90
        assert not ntpath.isreserved(path.name)


def test_import_recording_nfd_and_nfc_names_give_same_key(tmp_path):
    keys = set()
    for form in ("NFC", "NFD"):
        (directory := tmp_path / form / unicodedata.normalize(form, "Zoë")).mkdir(parents=True)
        Image.fromarray(np.full((48, 64), 500, np.uint16)).save(directory / "1.png")
        labeltool.import_recording(
            directory.with_name("p"), directory, intrinsics="60,60,32,24", find_hands=False
        )
        recordings = Project.open(directory.with_name("p")).recordings
        keys |= {recordings[unicodedata.normalize(typed, "Zoë")].key for typed in ("NFC", "NFD")}
    assert len(keys) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_derived_update_with_windows_file_locking_succeeds(empty_scene_project, monkeypatch):
    """On Windows a mapped file cannot be renamed or deleted, and a reader delays a replacement."""
    injected_failures = iter([True, True])

    def with_windows_locking(operation):
        def wrapper(path, *arguments, dir_fd=None):
            real = os.path.realpath(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
            if real in Path("/proc/self/maps").read_text() or (arguments and next(injected_failures, False)):
                raise PermissionError(13, "The file is being used by another process")
            operation(real, *arguments)

        return wrapper

    monkeypatch.setattr(atomic_io, "FILE_IN_USE_TIMEOUT_SECONDS", 5)
    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, with_windows_locking(getattr(os, name)))
    readers = []
    for number in range(3):
        with empty_scene_project.derived.build("poses/a") as entry:
            (array := entry.allocate_array("a", 4, int))[:] = number
        readers.append(empty_scene_project.derived.read("poses/a"))
    assert [reader.arrays["a"][0] for reader in readers] == [0, 1, 2]
    del readers, array
    empty_scene_project.derived.write("poses/a", {})
    assert len(list(empty_scene_project.path.glob("derived/poses/a/@*"))) == 1


@requires_symlinks
@pytest.mark.parametrize(
    "pattern",
    [
        "labels.sqlite",
        "backups",
        "backups/labeltool.json",
        "scratch",
        "scratch/lock",
        "scratch/labels",
        "recordings",
        "recordings/*/recording.json",
        "derived/poses",
        "derived/poses/a/current",
        "derived/poses/a/@*",
    ],
)
def test_writes_through_symlink_never_modify_external_files(
    empty_scene_project, make_source, make_label, tmp_path, pattern
):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.write("poses/a", {"a": np.ones(2)})
    (outside := tmp_path / "outside").mkdir()
    (path,) = empty_scene_project.path.glob(pattern)
    path.symlink_to(shutil.move(path, outside))
    before = read_files(outside)
    attempt_all_writes(empty_scene_project.path, make_source, make_label)
    assert read_files(outside) == before


@requires_symlinks
def test_scratch_cleanup_preserves_external_files(empty_scene_project, make_label, tmp_path):
    (external_file := tmp_path / "thesis.tex").write_text("months of work")
    (empty_scene_project.path / "scratch/...lock").touch()
    (empty_scene_project.path / "scratch/0123456789ab.lock").symlink_to(external_file)
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.write("poses/a", {})
    assert (
        empty_scene_project.labels.all() == [make_label(0)] and external_file.read_text() == "months of work"
    )


def test_open_journal_naming_external_file_does_not_delete_it(empty_scene_project, tmp_path):
    (external_file := tmp_path / "thesis.tex").write_text("months of work")
    name, magic = bytes(external_file), bytes.fromhex("d9d505f920a163d7")
    pages = empty_scene_project.database.path.stat().st_size // 4096
    header = magic + np.array([0, 0, pages, 512, 4096], ">u4").tobytes()
    trailer = name + np.array([len(name), sum(name)], ">u4").tobytes() + magic
    empty_scene_project.database.journal_path.write_bytes(header.ljust(516, b"\0") + trailer)
    with pytest.raises(InputError, match="not written by labeltool"):
        Project.open(empty_scene_project.path)
    labeltool.restore(empty_scene_project.path)
    Project.open(empty_scene_project.path)
    assert external_file.exists()


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TRIGGER tidy AFTER INSERT ON edits BEGIN DELETE FROM versions; END",
        "CREATE VIEW spin AS SELECT 1",
        "CREATE INDEX heavy ON edits (length(zeroblob(1e9) || id))",
        "ALTER TABLE edits ADD COLUMN heavy AS (zeroblob(1e9))",
    ],
)
def test_open_database_with_extra_sql_is_rejected_and_restorable(empty_scene_project, make_label, sql):
    with closing(sqlite3.connect(empty_scene_project.database.path)) as connection:
        connection.execute(sql)
    with pytest.raises(InputError, match="does not have the tables of a project"):
        Project.open(empty_scene_project.path)
    labeltool.restore(empty_scene_project.path)
    empty_scene_project.labels.put([make_label(0)])


@pytest.mark.parametrize(
    "change", [{"edges": [[0, 99]]}, {"fingers": ["toe"] * 21}, {"anchors": [[1]] * 21}, {"name": "\x1b[2J"}]
)
def test_open_inconsistent_skeleton_raises_input_error(empty_scene_project, change):
    stored = atomic_io.read_json(path := empty_scene_project.path / "labeltool.json")
    path.write_text(json.dumps(stored | {"skeleton": stored["skeleton"] | change}))
    with pytest.raises(InputError):
        Project.open(empty_scene_project.path)


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_project_pickle_or_custom_codec_is_never_executed(empty_scene_project, tmp_path):
    payload = np.array([PicklePayload(tmp_path / "executed")])
    recording = empty_scene_project.recordings["walk"].path
    (recording / "depth-0.zarr/zarr.json").write_text(json.dumps({"codecs": [{"name": "numcodecs.pickle"}]}))
    assert Project.open(empty_scene_project.path).recordings["walk"].depth(1, 0)[0, 0] == 501
    np.save(recording / "present.npy", payload)
    with pytest.raises(InputError, match=r"present\.npy"):
        labeltool.status(empty_scene_project.path)
    with empty_scene_project.derived.build("models/1") as entry:
        entry.write_array("weights", np.ones(1))
        np.save(next(empty_scene_project.path.glob("derived/models/1/@*/0.npy")), payload)
    assert empty_scene_project.derived.read("models/1") is None
    assert not (tmp_path / "executed").exists()


def test_depth_chunk_with_wrong_declared_size_raises_input_error(empty_scene_project):
    shard = empty_scene_project.recordings["walk"].path / "depth-0.zarr/c.0.0.0"
    data = bytearray(shard.read_bytes())
    start, length = np.frombuffer(data[-1028:-1012], "<u8").tolist()
    data[start + 12 : start + 16] = (1 << 30).to_bytes(4, "little")
    end = start + length - 4
    data[end : end + 4] = google_crc32c.value(bytes(data[start:end])).to_bytes(4, "little")
    shard.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        empty_scene_project.recordings["walk"].depth(0, 0)
