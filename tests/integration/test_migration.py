"""The migration from format version 1, on the project in `format-1-trained.zip`.

`format-1-entries.zip` adds the kinds of entry that the project lacks. The same release wrote them, with
`check_rig`, `refresh` of frames 3 and 7, and `take_away`.
"""

import errno
import json
import os
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from fault_injection import (
    drop_capabilities,
    fill_disk,
    inject_at_step,
    kill_process,
    run_command,
    start_command,
)

import labeltool
from labeltool import InputError, JointLabel, Label, Project
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.label_index import load_inherited_anchors
from labeltool.artifacts.learned_parameters import (
    load_inherited_definition,
    load_keypoint_definition,
    load_subject,
)
from labeltool.artifacts.poses import load_poses
from labeltool.artifacts.reports import load_audit, load_rig_report
from labeltool.store.migration import entries
from labeltool.store.recording_edits import add_track

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and Linux capabilities")

KEY = "take-d5b5ec6b05"
NEW_NAMES = {
    "derived": {
        f"hands/{KEY}": f"detections/{KEY}/0",
        f"poses/{KEY}": f"poses/{KEY}/0",
        f"patches/{KEY}": f"pose-patches/{KEY}/0",
        f"codes/{KEY}": f"embeddings/{KEY}/0",
        f"flags/{KEY}": f"audit-flags/{KEY}/0",
        f"rig/{KEY}": f"rig-report/{KEY}",
        "audit": "audit",
    },
    "models": {
        "models/1": "networks/1",
        "models-in-use": "registry",
        "convention": "keypoint-definition",
        "inherited": "inherited-definition",
        f"subjects/{KEY}": f"subjects/{KEY}/0",
        f"sightings/{KEY}": f"inherited-anchors/{KEY}/0",
    },
}
NEW_LABEL = Label("take", 1, "ann", {"wrist": JointLabel((1.0, 2.0, 500.0))})


@pytest.fixture
def old_path(tmp_path):
    """The directory of the version 1 project. Its saved model is beside it, without weight files."""
    for archive_name, directory in (("trained", "release"), ("entries", "release/project")):
        with ZipFile(Path(__file__).parents[1] / "data" / f"format-1-{archive_name}.zip") as archive:
            archive.extractall(tmp_path / directory)
    return tmp_path / "release/project"


@pytest.fixture
def small_old_path(old_path):
    """`old_path` with at most two array files per entry, so that the migration has fewer equal steps."""
    for path in list(old_path.glob("derived/**/*.npy")):
        if int(path.stem) > 1:
            path.unlink()
    return old_path


@pytest.fixture
def reference(old_path):
    """A migrated copy of the project."""
    return Project(copy_directory(old_path))


def copy_directory(path):
    return shutil.copytree(path, Path(tempfile.mkdtemp(dir=path.parent)) / "copy")


def read_files(directory, patterns=("**/*",)):
    paths = (path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
    contents = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in contents.items() if not name.startswith("scratch/")}


def read_rows(project):
    with project.database.connect() as connection:
        tables = ("edits", "versions", "heads", "queue")
        return [sorted(connection.execute(f"SELECT * FROM {table}")) for table in tables]


def read_state(path):
    """Open the project at `path`, and return everything that the migration writes."""
    project = Project(path)
    patterns = (
        "labeltool.json",
        "backups/labeltool.json",
        "derived/**/*",
        "models/**/*",
        "backups/v1*/derived/**/*",
    )
    files = read_files(path, patterns)
    # A kill just after the backup leaves it unused, and the next attempt makes another.
    return read_rows(project), {re.sub(r"v1-\d+/", "v1/", name): content for name, content in files.items()}


def assert_entries_equal(project, reference):
    for store_name, names in NEW_NAMES.items():
        store, expected_store = getattr(project, store_name), getattr(reference, store_name)
        assert store.list_names() == sorted(names.values())
        for name in names.values():
            entry, expected = store.read(name), expected_store.read(name)
            np.testing.assert_equal((entry.arrays, entry.meta), (expected.arrays, expected.meta))


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)


def raise_cross_device_error(source, target):
    raise OSError(errno.EXDEV, "Invalid cross-device link")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_open_version_1_project_moves_every_entry(old_path, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_cross_device_error)
    project = Project(old_path)
    for store_name, names in NEW_NAMES.items():
        store = getattr(project, store_name)
        assert store.list_names() == sorted(names.values())
        for old_name, new_name in names.items():
            (old_directory,) = (old_path / "backups/v1/derived" / old_name).glob("@*")
            arrays = store.read(new_name, verify_checksums=True).arrays
            assert len(arrays) == len(list(old_directory.glob("*.npy")))
            for index, array in enumerate(arrays.values()):
                old_file = old_directory / f"{index}.npy"
                np.testing.assert_array_equal(array, np.load(old_file))
                assert old_file.stat().st_nlink == 1 + has_hard_links
    assert json.loads((old_path / "labeltool.json").read_text())["format_version"] == 2
    assert max(len(name) for name in read_files(old_path)) <= 90
    assert labeltool.check(project) == []


def test_open_version_1_project_backs_up_every_changed_file(old_path):
    before = read_files(old_path)
    Project(old_path)
    after = read_files(old_path)
    changed = {name: content for name, content in before.items() if after.get(name) != content}
    del changed["backups/labeltool.json"]
    assert {"labeltool.json", "labels.sqlite"} < changed.keys()
    assert changed.items() <= read_files(old_path / "backups/v1").items()
    Project(old_path)
    assert read_files(old_path) == after


def test_converter_renames_arrays_and_reads_other_entries(old_path, monkeypatch):
    old_version = (old_path / f"derived/poses/{KEY}/current").read_text()

    def convert_poses(array_names, meta, context):
        return [name.upper() for name in array_names], {"frame_count": context.recording.frame_count}

    def convert_patch(array_names, meta, context):
        name = f"poses/{context.recording.key}"
        assert meta["poses"] == context.get_version(name) == old_version
        assert context.get_meta(name)["model_version"] == 1 and context.get_meta("missing") is None
        return array_names, {"poses": context.get_migrated_version(name)}

    converters = {"poses/{key}": convert_poses, "patches/{key}": convert_patch}
    rules = [rule._replace(convert=converters.get(rule.old_name, rule.convert)) for rule in entries.RULES]
    monkeypatch.setattr(entries, "RULES", rules)
    store = Project(old_path).derived
    poses = store.read(f"poses/{KEY}/0")
    assert (poses.arrays["JOINTS"].shape, poses.meta) == ((12, 21, 3), {"frame_count": 12})
    assert store.read(f"pose-patches/{KEY}/0").meta["poses"] == poses.version != old_version


def test_open_version_1_project_with_corrupt_entries_reports_them(old_path, capsys):
    next(old_path.glob("derived/convention/@*/entry.json")).write_text("{")
    next(old_path.glob("derived/models/1/@*/0.npy")).write_text("")
    project = Project(old_path)
    assert "convention is damaged" in capsys.readouterr().err
    assert project.models.read("keypoint-definition") is None and project.models.read("registry")
    (problem,) = labeltool.check(project)
    assert "'networks/1' is damaged" in problem and str(old_path / "models/networks/1") in problem


def test_migration_model_without_checksum_is_refused_as_unsupported_version(old_path, capsys):
    current_file = old_path / "derived/models/1/current"
    current_file.write_text(current_file.read_text().partition("-")[0])
    project = Project(old_path)
    assert "models/1 was written by an older, unsupported version" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"unsupported version.*--use"):
        labeltool.save_model(project, old_path.parent / "saved")


def test_migration_killed_at_a_file_operation_is_completed(small_old_path, request):
    """With `--kills 200` every operation is tested. By default, every fourth is."""
    complete_path = copy_directory(small_old_path)
    step_count = run_command(complete_path, ["backup", "."]).write_count
    expected, old_files = read_state(complete_path), read_files(small_old_path, ["label*"])
    assert step_count > 100
    for step in range(1, step_count + 1, 1 if request.config.getoption("--kills") >= 200 else 4):
        path = copy_directory(small_old_path)
        result = run_command(path, ["backup", "."], inject_at_step(step, kill_process))
        assert result.exit_code == -signal.SIGKILL
        # An earlier release either refuses the project or finds it unchanged.
        if json.loads((path / "labeltool.json").read_text())["format_version"] == 1:
            assert read_files(path, ["label*"]) == old_files and (path / "derived/hands").exists()
        if step % 5 == 0:
            view = Project(path, migrate=False)
            assert read_rows(view) == expected[0]
            assert view.models.list_names() == sorted(NEW_NAMES["models"].values())
            run_command(path, ["backup", "."], inject_at_step(step // 2, kill_process))
        assert read_state(path) == expected, step
        assert read_files(path / "backups/v1", ["label*"]) == old_files
        shutil.rmtree(path)


def test_migration_in_concurrent_processes_runs_once(old_path, reference):
    processes = [start_command(old_path, ["backup", "."]) for _ in range(4)]
    results = [wait_for_result() for wait_for_result in processes]
    assert [result.exit_code for result in results] == [0] * 4
    assert sum("was converted" in result.output for result in results) == 1
    assert read_state(old_path) == read_state(reference.path)


@pytest.mark.parametrize("step", [0, 15, 40, 80])
def test_migration_on_full_disk_fails_and_can_be_repeated(old_path, reference, step):
    before = read_files(old_path)
    assert run_command(old_path, ["backup", "."], inject_at_step(step, fill_disk)).exit_code == 1
    assert step or read_files(old_path) == before
    assert read_state(old_path) == read_state(reference.path)


def test_view_shows_migrated_data_refuses_entry_writes_and_is_deleted(
    old_path, reference, tmp_path, monkeypatch
):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    before = read_files(old_path)
    view = Project(old_path, migrate=False)
    assert read_rows(view) == read_rows(reference)
    assert_entries_equal(view, reference)
    with pytest.raises(InputError, match="writable directory"):
        view.labels.put([NEW_LABEL])
    with pytest.raises(PermissionError):
        view.models.write("registry", {})
    assert read_files(old_path) == before
    assert list(temporary_directory.iterdir())
    del view
    assert not list(temporary_directory.iterdir())


def test_view_after_migration_by_other_process_raises_input_error(old_path):
    view = Project(old_path, migrate=False)
    Project(old_path)
    with pytest.raises(InputError, match="meanwhile converted"):
        view.models.list_names()


def test_read_only_version_1_project_exports_and_refuses_changes(old_path, reference, tmp_path):
    before = read_files(old_path)
    make_read_only(old_path)
    fault = inject_at_step(0, drop_capabilities)
    for arguments in (["export", ".", str(tmp_path / "out.csv")], ["check", "."], ["status", "."]):
        result = run_command(old_path, arguments, fault)
        assert result.exit_code == 0, result.output
    assert (tmp_path / "out.csv").read_text() == labeltool.export(reference, tmp_path / "ref.csv").read_text()
    for arguments in (
        ["joint", "add", ".", "elbow"],
        ["set-hand", ".", "left"],
        ["models", ".", "--use", "0"],
    ):
        result = run_command(old_path, arguments, fault)
        assert result.exit_code == 1 and "writable directory" in result.output, result.output
    assert read_files(old_path) == before


def test_open_permission_error_during_migration_is_reported_and_keeps_the_backups(old_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    backup_names = []
    with monkeypatch.context() as patch:
        patch.setattr(entries, "migrate_entries", raise_permission_error)
        for _ in range(2):
            with pytest.raises(InputError, match="is unfinished"):
                Project(old_path)
            backup_names.append(sorted(path.name for path in (old_path / "backups").iterdir()))
    assert backup_names[0] == backup_names[1]
    assert labeltool.status(old_path)["model_version"] == 1


def test_open_version_1_saved_model_moves_its_entries(old_path):
    model = Project(old_path.with_name("saved-model"))
    assert model.models.list_names() == [
        "inherited-definition",
        "keypoint-definition",
        "networks/1",
        "registry",
    ]
    assert model.derived.list_names() == []


def test_merge_version_1_copy_works_in_both_directions(old_path, reference):
    with closing(sqlite3.connect(old_path / "labels.sqlite")) as connection, connection:
        # What the earlier release writes when the annotator redoes their undone edit.
        target = connection.execute("SELECT target FROM edits WHERE kind = 'undo'").fetchone()[0]
        redo = "09000000000000000-000000000000", "simulated-b", "redo", target
        connection.execute("INSERT INTO edits VALUES (?, ?, ?, ?, NULL)", redo)
        connection.execute("UPDATE heads SET edit = ? WHERE frame = 10", [target])
        connection.execute(
            "UPDATE heads SET seconds = (SELECT seconds FROM versions WHERE edit = ?) WHERE frame = 10",
            [target],
        )
    track = add_track(reference.recordings["take"], "left")
    reference.labels.put([NEW_LABEL, replace(NEW_LABEL, track=track.id)])
    before = read_files(old_path)

    assert labeltool.merge(reference, old_path).edits == 1
    assert read_files(old_path) == before and not (old_path / "scratch").exists()
    assert not reference.labels.get_history("take", 10)[-1].undone
    assert labeltool.merge(old_path, reference).edits == 1
    project = Project(old_path)
    assert read_rows(project) == read_rows(reference)
    assert project.recordings["take"].tracks[1].hand == "left"
    assert labeltool.check(project) == labeltool.check(reference) == []


@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.parametrize(
    "filenames", [["labels.sqlite"], ["labeltool.json"], ["labels.sqlite", "labeltool.json"]]
)
def test_restore_destroyed_files_uses_version_1_backups(old_path, reference, filenames, is_migrated):
    if is_migrated:
        Project(old_path).backups.list_files()[0].unlink()
    for filename in filenames:
        (old_path / filename).write_text("damaged" * 1000)
    before = read_files(old_path)
    with pytest.raises(InputError, match="labeltool restore"):
        Project(old_path)
    assert read_files(old_path) == before
    labeltool.restore(old_path)
    assert read_state(old_path) == read_state(reference.path)
    assert labeltool.check(old_path) == []


def test_restore_corrupt_version_1_database_without_backup_recovers_its_rows(old_path, reference):
    shutil.rmtree(old_path / "backups")
    with closing(sqlite3.connect(old_path / "labels.sqlite")) as connection:
        sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'heads'"
        (offset,) = connection.execute(sql).fetchone()
    with (old_path / "labels.sqlite").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 100)
    assert "labeltool restore" in labeltool.check(old_path)[0]
    assert labeltool.restore(old_path).backup is None
    assert read_state(old_path) == read_state(reference.path)


def test_restore_intact_version_1_project_needs_a_named_backup(old_path, reference):
    with pytest.raises(InputError, match="are not damaged"):
        labeltool.restore(old_path)
    Project(old_path).labels.put([NEW_LABEL])
    labeltool.restore(old_path, "v1/labels.sqlite")
    assert read_rows(Project(old_path)) == read_rows(reference)


@pytest.mark.parametrize(
    ("pattern", "is_refused"),
    [
        ("labels.sqlite", True),
        ("backups", True),
        ("scratch", True),
        ("derived", True),
        ("models", True),
        ("models/networks", True),
        ("labeltool.json", False),
        ("backups/labeltool.json", False),
        ("backups/v1", False),
        ("recordings", False),
        ("derived/models", False),
        ("derived/models/1/@*", False),
        ("derived/models/1/@*/0.npy", False),
    ],
)
def test_migration_with_symlink_neither_modifies_nor_links_external_files(
    old_path, tmp_path, pattern, is_refused
):
    (outside := tmp_path / "outside").mkdir()
    path = next(old_path.glob(pattern), old_path / pattern)
    if not path.exists():
        path.mkdir(parents=True)
    path.symlink_to(shutil.move(path, outside))
    before = read_files(outside)
    if is_refused:
        with pytest.raises(InputError, match="Replace the link"):
            Project(old_path)
    else:
        assert Project(old_path).labels.all()
    assert read_files(outside) == before
    assert all((outside / name).stat().st_nlink == 1 for name in before)


@pytest.mark.parametrize("fields", [{"migration_backup": "../.."}, {"format_version": 0}])
def test_open_invalid_migration_state_raises_input_error(old_path, fields):
    manifest = old_path / "labeltool.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | fields))
    with pytest.raises(InputError, match="damaged"):
        Project(old_path)


def test_open_version_1_database_with_a_trigger_is_rejected(old_path):
    with closing(sqlite3.connect(old_path / "labels.sqlite")) as connection:
        connection.execute("CREATE TRIGGER tidy AFTER INSERT ON edits BEGIN DELETE FROM versions; END")
    with pytest.raises(InputError, match="does not have the tables of a project"):
        Project(old_path)


def load_old_arrays(path, name):
    """Return the arrays and the meta of the version 1 entry `name` in the backup of the project at `path`."""
    (directory,) = (path / "backups/v1/derived" / name).glob("@*")
    index = json.loads((directory / "entry.json").read_bytes())
    return {key: np.load(directory / f"{row}.npy") for row, key in enumerate(index["arrays"])}, index["meta"]


def test_load_artifacts_migrated_project_returns_the_stored_values(old_path):
    project = Project(old_path)
    (track,) = project.recordings["take"].tracks
    detections, definition = load_detections(project, track), load_keypoint_definition(project)
    subject, anchors = load_subject(project, detections), load_inherited_anchors(project, track)
    for name, key, loaded in (
        (f"hands/{KEY}", "packed", detections.clouds.packed),
        (f"hands/{KEY}", "eyes", detections.clouds.camera_centers),
        (f"codes/{KEY}", "neighbours", load_embeddings(project, track).neighbors),
        (f"subjects/{KEY}", "change", subject.shape.deformation),
        (f"subjects/{KEY}", "precision", subject.prior.precision),
        ("convention", "local", definition.markers.local_positions),
        ("convention", "offsets", list(definition.offsets.values())),
        ("inherited", "local", load_inherited_definition(project).markers.local_positions),
        (f"sightings/{KEY}", "centres", [anchor.position for anchor in anchors]),
        (f"patches/{KEY}", "joints", load_poses(project, track).joints[[3, 7]]),
    ):
        np.testing.assert_array_equal(loaded, load_old_arrays(old_path, name)[0][key], f"{name} {key}")
    assert load_audit(project) == load_old_arrays(old_path, "audit")[1]
    assert load_rig_report(project, track.recording) == load_old_arrays(old_path, f"rig/{KEY}")[1]
