import os
import shutil
import sys
import threading

import numpy as np
import psutil
import pytest

from labeltool import InputError
from labeltool.store.array_store import CHECKSUM_LIMIT_BYTES


def test_build_entry_is_published_atomically(empty_scene_project):
    derived = empty_scene_project.derived
    assert derived.read("poses/a") is derived.get_version("poses/a") is None
    with derived.build("poses/a") as entry:
        entry.allocate_array("joints", (4, 3), np.float32)[1] = 7
        entry.write_array("columns", np.asfortranarray(np.arange(6).reshape(2, 3)))
        entry.write_array("empty", np.zeros((0, 3)))
        entry.meta["version"] = np.int64(2)
        assert derived.read("poses/a") is None
    with pytest.raises(ZeroDivisionError), derived.build("poses/a") as entry:
        entry.allocate_array("joints", 3, float)[0] = 1 / 0

    loaded = derived.read("poses/a")
    assert (loaded.arrays["joints"].sum(), loaded.meta) == (21, {"version": 2})
    assert loaded.arrays["columns"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert loaded.arrays["empty"].shape == (0, 3)
    assert not loaded.arrays["joints"].flags.writeable

    derived.write("poses/a", {"joints": np.ones(1)})
    assert derived.get_version("poses/a") != loaded.version
    assert loaded.arrays["joints"].sum() == 21
    assert derived.list_names("poses/") == ["poses/a"]
    derived.remove("poses/a")
    assert derived.list_names() == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may lack sparse files")
def test_allocate_array_unused_rows_take_no_space(empty_scene_project):
    used = np.arange(1000) % 500 == 499
    with empty_scene_project.derived.build("hands/a") as entry:
        entry.allocate_array("points", (1000, 2048), float, used)[used] = 1
    assert empty_scene_project.derived.read("hands/a").arrays["points"].sum() == 2 * 2048
    assert (
        next(empty_scene_project.path.glob("derived/hands/a/@*/0.npy")).stat().st_blocks * 512 < 1000 * 2048
    )


def test_read_many_entries_keeps_no_file_open(empty_scene_project):
    empty_scene_project.derived.write("big", {"a": np.arange(1000), "b": np.arange(9)})
    before = len(psutil.Process().open_files())
    entries = [empty_scene_project.derived.read("big") for _ in range(200)]
    assert len(psutil.Process().open_files()) <= before
    assert {entry.arrays["a"][-1] for entry in entries} == {999}


@pytest.mark.parametrize("file", ["current", "@*/entry.json", "@*/0.npy"])
@pytest.mark.parametrize("corrupt", [None, lambda b: b"", lambda b: b[:-3], lambda b: b[:-1] + b"\xff"])
def test_read_corrupt_entry_returns_none_until_rewritten(empty_scene_project, file, corrupt):
    empty_scene_project.derived.write("codes/a", {"codes": np.arange(100.0)})
    (path,) = (empty_scene_project.path / "derived/codes/a").glob(file)
    data = path.read_bytes()
    path.unlink()
    if corrupt:
        path.write_bytes(corrupt(data))
    assert empty_scene_project.derived.read("codes/a") is None
    empty_scene_project.derived.write("codes/a", {"codes": np.arange(3)})
    assert empty_scene_project.derived.read("codes/a").arrays["codes"].tolist() == [0, 1, 2]


def test_read_large_array_with_changed_value_returns_none(empty_scene_project):
    derived, values = empty_scene_project.derived, np.arange(CHECKSUM_LIMIT_BYTES)
    derived.write("hands/a", {"points": values})
    (path,) = empty_scene_project.path.glob("derived/hands/a/@*/0.npy")
    verified_mtime = path.stat().st_mtime
    path.touch()  # as copying the project does
    assert derived.read("hands/a") and path.stat().st_mtime == verified_mtime
    np.load(path, mmap_mode="r+")[len(values) // 2] = -1
    assert derived.read("hands/a") is None
    os.utime(path, (verified_mtime, verified_mtime))  # bit rot does not change the modification time
    assert derived.read("hands/a", verify_checksums=True) is derived.read("hands/a") is None


def test_read_corrupt_model_warns_once(empty_scene_project, capsys):
    assert empty_scene_project.models.append("networks", {"a": np.ones(3)}, {}) == 1
    next(empty_scene_project.path.glob("models/networks/1/@*/0.npy")).unlink()
    assert (
        empty_scene_project.models.read("networks/1") is empty_scene_project.models.read("networks/1") is None
    )
    assert capsys.readouterr().err.count("is damaged") == 1


def test_derived_directory_deleted_keeps_labels(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.write("models/1", {})
    shutil.rmtree(empty_scene_project.path / "derived")
    assert empty_scene_project.derived.list_names() == []
    assert empty_scene_project.labels.all() == [make_label(0)]


def test_read_during_concurrent_writes_gives_consistent_version(empty_scene_project):
    def write_versions(numbers):
        for number in numbers:
            empty_scene_project.derived.write(
                "poses/a", {key: np.full(500, number) for key in "ab"}, {"n": number}
            )

    write_versions([0])
    writers = [threading.Thread(target=write_versions, args=(range(start, 40, 2),)) for start in (1, 2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        entry = empty_scene_project.derived.read("poses/a")
        assert entry.arrays["a"][0] == entry.arrays["b"][-1] == entry.meta["n"]
    assert len(list((empty_scene_project.path / "derived/poses/a").glob("@*"))) == 1


def test_write_path_outside_project_raises_input_error(empty_scene_project, tmp_path):
    with pytest.raises(InputError, match="cannot hold an entry"):
        empty_scene_project.derived.write("../escape", {})
    (tmp_path / "elsewhere").mkdir()
    (empty_scene_project.path / "derived").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="outside the project"):
        empty_scene_project.derived.write("poses/a", {})
    assert not list((tmp_path / "elsewhere").iterdir())
