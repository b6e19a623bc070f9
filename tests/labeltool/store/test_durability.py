import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import labeltool
from labeltool import Click, InputError, JointLabel, Project
from labeltool.artifacts.kinds import DETECTIONS
from labeltool.engine.pipeline import Context
from labeltool.store import backups, repair

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")

WRITER_SCRIPT = """
import itertools, sys
import numpy as np, zarr
from labeltool import JointLabel, Label, Project
from labeltool_datasets.source import RecordingSource, ViewSource

project, name, rounds = Project.open(sys.argv[1]), sys.argv[2], int(sys.argv[3])
view = ViewSource(project.recordings["walk"].cameras[0], 1.0, lambda frame: np.full((48, 64), 7, np.uint16))
for number in range(rounds):
    joints = {joint: JointLabel((number, 0, 0)) for joint in project.skeleton.joints}
    project.labels.put(Label("walk", frame, name, joints) for frame in range(12))
    project.derived.append("models", {"writer": np.array([ord(name), number])}, {})
    if number % 5 == 4:
        project.add_recording(RecordingSource(f"{name} {number}", 3, (view,)))
        project.backups.make()
"""


def start_writer(project, name, rounds):
    command = [sys.executable, "-c", WRITER_SCRIPT, project.path, name, str(rounds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def get_wrist_x_values(project, name):
    return [
        label.joints["wrist"].position[0] for label in project.labels.all("walk") if label.annotator == name
    ]


def test_project_concurrent_writer_processes_lose_no_write(empty_scene_project):
    writers = {name: start_writer(empty_scene_project, name, 10) for name in ("a", "b", "c")}
    for name, writer in writers.items():
        writer.communicate(timeout=120)
        assert writer.returncode == 0
        assert get_wrist_x_values(empty_scene_project, name) == [9] * 12
    assert empty_scene_project.labels.revision == 30
    assert empty_scene_project.derived.list_series_indices("models") == list(range(1, 31))
    assert len(Project.open(empty_scene_project.path).recordings) == 1 + 6
    assert labeltool.check(empty_scene_project) == []


def test_put_lock_timeout_raises_input_error(empty_scene_project, make_label, monkeypatch):
    monkeypatch.setattr("labeltool.store.atomic_io.LOCK_TIMEOUT_SECONDS", 0.05)
    with (
        empty_scene_project.database.open_transaction(),
        pytest.raises(InputError, match="Another program is writing"),
    ):
        empty_scene_project.labels.put([make_label(0)])


def test_build_after_concurrent_recalibration_is_discarded(empty_scene_project, stereo_cameras):
    entry = Context(empty_scene_project).open_entry(
        DETECTIONS, *empty_scene_project.recordings["walk"].tracks
    )
    with pytest.raises(InputError, match="changed the calibration"), entry:
        Project.open(empty_scene_project.path).set_cameras(
            "walk", (stereo_cameras[0], replace(stereo_cameras[1], translation=[1, 2, 3]))
        )
    assert empty_scene_project.derived.list_names() == []


def test_put_during_restore_waits_and_is_kept(empty_scene_project, make_label, monkeypatch):
    empty_scene_project.labels.put([make_label(0)])
    edit_thread = threading.Thread(target=empty_scene_project.labels.put, args=([make_label(1)],))
    rename_durably = repair.rename_durably

    def rename_during_edit(source, target):
        if target == empty_scene_project.database.path:
            edit_thread.start()
            edit_thread.join(0.1)
        rename_durably(source, target)

    monkeypatch.setattr(repair, "rename_durably", rename_during_edit)
    labeltool.restore(empty_scene_project.path, empty_scene_project.backups.list_files()[0])
    edit_thread.join()
    assert empty_scene_project.labels.all() == [make_label(0), make_label(1)]


@contextmanager
def limit_file_size(size):
    """Writes past `size` bytes fail in the kernel, as they do on a full disk."""
    import resource

    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@requires_posix
def test_writes_on_full_disk_leave_project_unchanged(empty_scene_project, make_label, make_source):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.write("poses/a", {"a": np.ones(3)})
    before = sorted(empty_scene_project.path.rglob("*"))
    with limit_file_size(empty_scene_project.database.path.stat().st_size):
        with pytest.raises(InputError, match="space"):
            empty_scene_project.labels.put(make_label(0, str(number)) for number in range(500))
        with pytest.raises(OSError), empty_scene_project.derived.build("poses/a") as entry:
            entry.allocate_array("a", 10**6, float)[:] = 2
    with limit_file_size(1100), pytest.raises(OSError):
        empty_scene_project.add_recording(make_source("more"))
    assert sorted(empty_scene_project.path.rglob("*")) == before
    assert empty_scene_project.labels.all() == [make_label(0)]
    assert empty_scene_project.derived.read("poses/a").arrays["a"].sum() == 3
    assert labeltool.check(empty_scene_project) == []


def test_backups_after_edit_are_created_and_rotated(empty_scene_project, make_label, monkeypatch):
    empty_scene_project.labels.put([make_label(0)])
    Project.open(empty_scene_project.path).labels.put([make_label(1)])
    (first,) = empty_scene_project.backups.list_files()
    for day in range(1, 21):
        for hour in (9, 17):
            shutil.copy(first, first.with_name(f"labels-202001{day:02}-{hour:02}0000-000000.sqlite"))
    first.unlink()

    monkeypatch.setattr(backups, "MAX_SYNCHRONOUS_BYTES", 0)
    reopened = Project.open(empty_scene_project.path)
    reopened.labels.put([make_label(2)])
    reopened.backups.finish()
    kept = [file.name[13:18] for file in reopened.backups.list_files()[1:]]
    assert kept == ["20-17", "20-09", "19-17", "19-09", *(f"{day:02}-17" for day in range(18, 7, -1))]


def test_backups_at_process_exit_include_last_edit(empty_scene_project, run_cli):
    labeltool.add_joint(empty_scene_project, "elbow")
    (backup,) = empty_scene_project.backups.list_files()
    shutil.copy(backup, backup.with_name("labels-20990101-000000-000000.sqlite"))  # from a wrong clock
    assert run_cli("joint", "add", empty_scene_project.path, "shoulder").returncode == 0
    for file in ("labels.sqlite", "labeltool.json"):
        (empty_scene_project.path / file).write_text("")
    with pytest.raises(InputError, match=r"labeltool\.json is missing or damaged\. Run `labeltool restore`"):
        Project.open(empty_scene_project.path)
    labeltool.restore(empty_scene_project.path)
    assert Project.open(empty_scene_project.path).skeleton.joints[-2:] == ("elbow", "shoulder")


@pytest.mark.parametrize("damage", [None, b"", b"not a database" * 500])
def test_restore_destroyed_database_uses_newest_valid_backup(empty_scene_project, make_label, damage):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.labels.put([make_label(1)])
    valid_backup = empty_scene_project.backups.make()
    empty_scene_project.backups.make().write_bytes(b"also damaged" * 500)
    empty_scene_project.database.path.unlink()
    if damage is not None:
        empty_scene_project.database.path.write_bytes(damage)

    with pytest.raises(InputError, match="labeltool restore"):
        Project.open(empty_scene_project.path)
    assert "labeltool restore" in labeltool.check(empty_scene_project.path)[0]
    assert labeltool.restore(empty_scene_project.path).backup == valid_backup
    assert Project.open(empty_scene_project.path).labels.all() == [make_label(0), make_label(1)]


def test_restore_locked_database_is_not_treated_as_corrupt(empty_scene_project, monkeypatch):
    monkeypatch.setattr("labeltool.store.database.LOCK_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(empty_scene_project.database.path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="Another program"):
            labeltool.restore(empty_scene_project.path)
    assert not empty_scene_project.backups.directory.exists()


def test_restore_recovers_edits_newer_than_backup(empty_scene_project, make_label):
    for frame in range(5):
        empty_scene_project.labels.put([make_label(frame)])
    empty_scene_project.labels.undo("ann")
    with closing(sqlite3.connect(empty_scene_project.database.path)) as connection:
        sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'heads'"
        (offset,) = connection.execute(sql).fetchone()
    with empty_scene_project.database.path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 100)

    with pytest.raises(InputError, match="damaged"):
        empty_scene_project.backups.make()
    assert labeltool.restore(empty_scene_project.path).recovered_edit_count == 5
    assert empty_scene_project.labels.all() == [make_label(frame) for frame in range(4)]


def test_restore_corrupt_page_loses_only_its_labels(empty_scene_project, make_label):
    for frame in range(12):
        empty_scene_project.labels.put(make_label(frame, f"annotator {number}") for number in range(8))
    shutil.rmtree(empty_scene_project.backups.directory)
    labels, original = empty_scene_project.labels.all(), empty_scene_project.database.path.read_bytes()
    for page in range(4096, len(original), 4096):
        empty_scene_project.database.path.write_bytes(
            original[:page] + b"\xff" * 4096 + original[page + 4096 :]
        )
        labeltool.restore(empty_scene_project.path)
        shutil.rmtree(empty_scene_project.backups.directory)
        lost = set(map(repr, labels)) - set(map(repr, empty_scene_project.labels.all()))
        # Without an interior b-tree page (type 5), no row of its table can be found.
        is_interior_page = original[page] == 5
        assert is_interior_page or len(lost) == original[page : page + 4096].count(b'{"hint"')


def read_labels(project):
    return project.labels.all()


@pytest.mark.parametrize(
    ("damage", "readers"),
    [
        ("UPDATE versions SET body = '{' WHERE frame = 1", [read_labels]),
        ("UPDATE versions SET body = replace(body, '500.0', '900.0') WHERE frame = 1", [read_labels]),
        ("UPDATE heads SET frame = 99 WHERE frame = 1", [read_labels, labeltool.status]),
        ("UPDATE heads SET state = 'x' WHERE frame = 1", [read_labels, labeltool.status]),
        ("UPDATE queue SET assignees = '[1]'", [labeltool.status]),
        ("UPDATE queue SET frame = 'x'", [labeltool.status]),
    ],
)
def test_restore_invalid_rows_are_reported_and_repaired(empty_scene_project, make_label, damage, readers):
    empty_scene_project.queue.extend([("walk", 5)])
    empty_scene_project.labels.put([make_label(0), make_label(1)])
    with empty_scene_project.database.open_transaction() as connection:
        connection.execute(damage)
    empty_scene_project.backups.make()
    for read in readers:
        with pytest.raises(InputError, match="labeltool restore"):
            read(empty_scene_project)
    assert "labeltool restore" in labeltool.check(empty_scene_project)[0]
    labeltool.restore(empty_scene_project)
    assert empty_scene_project.labels.all() == [make_label(0), make_label(1)]
    assert empty_scene_project.queue.get_pending_frames() == [("walk", 5)]


def test_restore_intact_project_requires_backup_and_is_reversible(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.labels.put([make_label(1)])
    with pytest.raises(InputError, match="are not damaged"):
        labeltool.restore(empty_scene_project)
    result = labeltool.restore(empty_scene_project, empty_scene_project.backups.list_files()[0].name)
    assert len(empty_scene_project.labels.all()) == 1
    labeltool.restore(empty_scene_project, result.replaced_path)
    assert len(empty_scene_project.labels.all()) == 2


def test_check_corrupt_depth_or_derived_data_names_it(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0)])
    empty_scene_project.derived.write("poses/a", {"a": np.ones(3)})
    next(empty_scene_project.path.glob("derived/poses/a/*/0.npy")).write_bytes(b"")
    (problem,) = labeltool.check(empty_scene_project)
    assert "'poses/a' is damaged" in problem
    next(empty_scene_project.path.glob("recordings/*/depth-1.zarr/c.*")).write_bytes(b"")
    assert "depth-1.zarr" in labeltool.check(empty_scene_project)[0]
    shutil.rmtree(empty_scene_project.recordings["walk"].path)
    assert "belong to the recording 'walk-" in labeltool.check(empty_scene_project)[0]


def test_open_format_1_project_keeps_all_data(tmp_path, make_label):
    """The archive was written by the first release. Never regenerate it: add one per format instead."""
    with ZipFile(Path(__file__).parents[2] / "data" / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    project = Project.open(tmp_path)
    recording = project.recordings["walk"]
    assert recording.read_raw_depths(0, 12, 1)[:, 5, 5].tolist() == [500, 501, 502, 0, *range(504, 512)]
    assert (project.skeleton.joints[0], project.skeleton.joints[-1]) == ("carpus", "elbow")
    joint = JointLabel((1.0, 2.0, 500.0), (Click("left", 31.9, 24.3), Click("right", 32.0, 24.0, True)))
    assert project.labels.all() == [make_label(1, "Zoë", joints={"carpus": joint}, seconds=2.5)]
    assert project.queue.get_pending_frames("bob") == [("walk", 4)]
    assert project.labels.redo("Zoë") == [("walk", 2)]
    assert labeltool.check(project) == []
