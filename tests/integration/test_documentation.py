"""The documentation builds, and its examples work."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import labeltool
from benchmarks import recording
from labeltool import demo
from labeltool.cli import app
from labeltool.store import as_project
from labeltool.workflows.labeling_loop import train

ROOT = Path(__file__).parents[2]
FRAME_COUNT = 32


def iterate_examples(page):
    """Yield each Python block of `page` as text, and each `labeltool` shell line as an argument list."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for language, code in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", text):
        if language == "python":
            yield code
        else:
            lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
            yield from (arguments[1:] for arguments in lines if arguments[:1] == ["labeltool"])


def run_examples(page, skip=("doctor",)):
    """Run the examples of `page` in order, and return the variables that its Python blocks define."""
    variables = {}
    for example in iterate_examples(page):
        if isinstance(example, str):
            exec(example, variables)
        elif example[0] not in skip:
            assert not app(example, standalone_mode=False), example
    return variables


@pytest.fixture
def mock_editor(monkeypatch, tmp_path):
    """Use an empty working directory and short training; return a function that mocks the editor."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(labeltool), "train", lambda project, *_, **__: train(project, 0.5))
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")  # Otherwise the demo runs its simulated annotator.

    def set_editor_action(action):
        monkeypatch.setitem(
            vars(labeltool), "open_editor", lambda project, *_, **__: action(as_project(project))
        )

    return set_editor_action


def test_mkdocs_build_has_no_broken_links_and_lists_all_api_names(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    listed = re.findall(r'<h3 id="[\w.]+\.(\w+)"', (tmp_path / "api.html").read_text(encoding="utf-8"))
    assert sorted(listed) == labeltool.__all__


def test_readme_links_cover_all_pages_and_exist():
    links = set(re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - links == {"docs/index.md"}


def test_examples_on_all_pages_parse():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for example in iterate_examples(page):
            if isinstance(example, str):
                compile(example, page.name, "exec")
                continue
            command, arguments = get_command(app), list(example)
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            command.make_context(page.name, arguments)


def test_tutorial_with_one_wrong_label_flags_it_and_poses_every_frame(mock_editor, monkeypatch, capsys):
    monkeypatch.setattr(demo, "FRAME_COUNT", FRAME_COUNT)
    truth, frames = demo.performance().joints, []

    def annotate(project):
        if not frames:
            frames.extend(row["frame"] for row in labeltool.select(project, 10))
            demo.simulate_labels(project, demo.RECORDING_NAME, truth, frames[:9])
            demo.simulate_labels(project, demo.RECORDING_NAME, truth + np.array([18, 0, 0]), frames[9:])
        else:
            assert re.findall(r"(?m)^\s*demo\s+(\d+)\s+right\s+simulated", capsys.readouterr().out) == [
                str(frames[9])
            ]
            demo.simulate_labels(project, demo.RECORDING_NAME, truth, frames[9:])

    mock_editor(annotate)
    poses = run_examples("docs/tutorial.md")["poses"]
    assert sorted(poses.index[poses["source"] == "human"]) == sorted(frames)
    assert poses["error_mm"].count() == FRAME_COUNT and poses["error_mm"].max() < 5
    assert Path("audit.html").stat().st_size and Path("worst.png").stat().st_size


def test_readme_and_api_examples_run_on_synthetic_recording(mock_editor, tmp_path):
    truth = recording.read_truth(recording.render_recording(tmp_path, 20) / recording.TRUTH_FILENAME)

    def annotate(project):
        selected = labeltool.select(project, 10)
        demo.simulate_labels(project, selected[0]["recording"], truth, [row["frame"] for row in selected])

    mock_editor(annotate)
    clicks = [(c.name, *c.project(truth[0, 8])) for c in demo.performance().cameras]
    Path("clicks.csv").write_text(
        "frame,camera,joint,u,v\n" + "".join("0,{},index_tip,{},{}\n".format(*click) for click in clicks)
    )
    run_examples("README.md", skip=("doctor", "demo"))
    assert labeltool.evaluate("poses.csv", recording.TRUTH_FILENAME)["mean_mm"] < 3
    assert run_examples("docs/api.md")["depth"].shape == (300, 400)
    run_examples("docs/commands.md")
    np.testing.assert_allclose(run_examples("docs/conventions.md")["pixel"], [370, 265])
