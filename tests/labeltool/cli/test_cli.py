import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import labeltool
from labeltool import progress
from labeltool.cli import app


def test_help_imports_no_heavy_library():
    code = """
import sys
from labeltool.cli import app
app(["--help"], standalone_mode=False)
print(sorted({"numpy", "torch", "faiss", "napari", "qtpy", "rich"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "status" in output and output.endswith("[]\n")


def test_commands_page_lists_every_command():
    page = (Path(__file__).parents[3] / "docs/commands.md").read_text(encoding="utf-8")
    assert set(get_command(app).commands) <= set(re.findall(r"(?m)^\| `([\w-]+)", page))


def test_package_getattr_returns_api_function_or_raises_attribute_error(empty_scene_project):
    assert labeltool.status(empty_scene_project) == labeltool.status(empty_scene_project.path)
    with pytest.raises(AttributeError, match="nonsense"):
        _ = labeltool.nonsense


def test_status_json_has_documented_fields(empty_scene_project, make_source, make_label, run_cli):
    empty_scene_project.add_recording(make_source("run", frames=5, gaps={(2, 1)}))
    empty_scene_project.labels.put([make_label(0), make_label(0, "bob"), make_label(1, state="draft")])
    empty_scene_project.labels.put([make_label(2, state="skipped"), make_label(3, state="draft", joints={})])
    report = json.loads(run_cli("status", empty_scene_project.path, "--json").stdout)
    counts = [report[key] for key in ("format_version", "frames", "with_hand", "labelled", "model_version")]
    assert counts == [2, 17, 0, 2, 0]
    assert report["joints"][:2] == ["wrist", "thumb_cmc"]
    view = report["recordings"][1]["views"][1]
    assert [view[key] for key in ("name", "frames", "fx", "fy", "cx", "cy")] == [
        "right",
        4,
        200,
        200,
        31.5,
        23.5,
    ]


def test_collaboration_commands_with_markup_in_annotator_name_succeed(
    empty_scene_project, make_label, tmp_path
):
    def run_successfully(command, *arguments):
        command_line = [*command.split(), str(empty_scene_project.path), *map(str, arguments)]
        result = CliRunner().invoke(app, command_line, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    bob = "[/b]:cat:"
    empty_scene_project.queue.extend([("walk", 1), ("walk", 2)])
    assert bob in run_successfully("split", "ann", bob, "--overlap", 1)
    assert "Copied 2 frames" in run_successfully("take-away", tmp_path / "away", "--annotator", bob)
    labeltool.Project.open(tmp_path / "away").labels.put([make_label(1, bob, 30)])
    empty_scene_project.labels.put([make_label(1)])
    assert "Conflicts: 1" in run_successfully("merge", tmp_path / "away")
    assert json.loads(run_successfully("conflicts", "--json"))[0]["annotators"] == [bob, "ann"]
    run_successfully("settle", "walk", 1, "--keep", bob)
    run_successfully("joint add", "elbow", "--link", "wrist")
    assert "22 keypoints" in run_successfully("status")
    assert "Nothing is damaged" in run_successfully("check")


def test_cli_bad_input_or_disk_error_prints_one_line(empty_scene_project, run_cli, tmp_path):
    result = run_cli("status", tmp_path / "nowhere")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"Error: {tmp_path / 'nowhere'} does not exist.")
    (empty_scene_project.path / "backups").write_text("not a directory")
    result = run_cli("backup", empty_scene_project.path)
    assert result.returncode == 1
    assert (
        result.stderr.startswith(f"Error: {empty_scene_project.path / 'backups'}: ")
        and result.stderr.count("\n") == 1
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the simulated problems are specific to Linux")
def test_doctor_broken_environment_reports_each_problem_and_fix(run_cli, tmp_path):
    (tmp_path / "opencv_python-4.0.dist-info").mkdir()
    (tmp_path / "opencv_python-4.0.dist-info/METADATA").write_text("Name: opencv-python\nVersion: 4.0\n")
    (tmp_path / "faiss.py").write_text("raise ImportError('libcublas is missing')")
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path, "DISPLAY": "", "WAYLAND_DISPLAY": ""}
    result = run_cli("doctor", env=environment)
    assert result.returncode == 1
    for text in (
        "no display",
        "opencv-python-headless",
        "libcublas is missing",
        "faiss-cpu",
        "ok      torch",
    ):
        assert text in result.stdout


def test_check_window_missing_qt_binding_suggests_install(monkeypatch):
    from labeltool.workflows.diagnostics import QT_BINDINGS, check_window

    for binding in QT_BINDINGS:
        monkeypatch.setitem(sys.modules, binding, None)
    assert [result.fix for result in check_window()] == ["Run: pip install PyQt6"]


@pytest.mark.skipif(sys.platform != "linux" or not os.environ.get("DISPLAY"), reason="needs X")
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"QT_XCB_GL_INTEGRATION": "none"}, "libgl1-mesa-dri"),
        ({"QT_QPA_PLATFORM": "nonsense"}, 'plugin "nonsense"'),
    ],
)
def test_open_broken_qt_setup_reports_cause(empty_scene_project, run_cli, setting, cause):
    result = run_cli("open", empty_scene_project.path, env=os.environ | setting, timeout=100)
    assert result.returncode == 1 and "The editor cannot start" in result.stderr and cause in result.stderr


@pytest.mark.skipif(not os.environ.get("DISPLAY"), reason="needs a display")
def test_doctor_working_environment_passes_all_checks():
    results = labeltool.doctor()
    assert [result.name for result in results if result.ok] == [
        "Qt",
        "OpenGL",
        "OpenCV",
        "torch",
        "FAISS",
    ]


def test_progress_track_reports_to_stderr_or_listener(capsys):
    assert list(progress.track("ab", "Reading [/x]")) == ["a", "b"]
    output = capsys.readouterr()
    assert output.out == "" and "Reading [/x]" in output.err
    reports = []
    with progress.redirect(lambda *report: reports.append(report)):
        list(progress.track("ab", "Reading"))
    assert reports == [("Reading", 0, 2), ("Reading", 1, 2), ("Reading", 2, 2)]
    assert capsys.readouterr().err == ""
