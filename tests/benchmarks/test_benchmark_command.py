import json
import subprocess
import sys
import time
from importlib import import_module

import numpy as np
import pytest

from benchmarks import __main__ as benchmark_cli
from benchmarks.labels import compute_interpolation_error
from benchmarks.peers.selection_methods import SELECTION_COUNT, SELECTION_METHODS
from benchmarks.resource_usage import REPOSITORY_ROOT, get_process_tree, measure_command

TIMEOUT_SECONDS = 10


def test_sections_are_importable_and_documented():
    page = (REPOSITORY_ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    for name in benchmark_cli.SECTIONS:
        assert callable(import_module(f"benchmarks.{name}").run) and f"| `{name}` |" in page


def test_main_with_json_prints_and_writes_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "audit", "--frames", "40", "--json", str(tmp_path / "out.json")])
    benchmark_cli.main()
    by_error_type, totals = json.loads((tmp_path / "out.json").read_text())["sections"]["audit"]
    assert [row[1] for row in by_error_type["rows"]] == [2, 2, 2, 2, 32]
    precision, recall, offset_error = totals["rows"][0]
    assert precision > 0.8 and recall > 0.8 and offset_error < 2
    output = capsys.readouterr().out
    assert output.startswith("Hardware: ") and "| Precision | Recall |" in output


def test_main_without_truth_file_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "labels", "--recording", str(tmp_path)])
    with pytest.raises(benchmark_cli.InputError, match=r"truth\.csv"):
        benchmark_cli.main()


def test_interpolation_error_is_zero_only_for_linear_motion():
    linear_motion = np.arange(9.0)[:, None, None] * np.ones((9, 21, 3))
    assert compute_interpolation_error(linear_motion, 3) == pytest.approx(0)
    assert compute_interpolation_error(linear_motion**2, 3) == pytest.approx(np.mean([3, 4, 3]) * np.sqrt(3))


def build_parent_command(child_script):
    """Return a command that runs `child_script` in a child process."""
    parent_script = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    return [sys.executable, "-c", parent_script, child_script]


def test_measure_command_with_child_process_counts_its_memory():
    command = build_parent_command("import time; data = b'x' * 200_000_000; time.sleep(0.5)")
    assert 200 < measure_command(command).peak_mb < 300


def test_measure_command_on_timeout_kills_child_processes():
    command = build_parent_command("import os, time; print(os.getpid(), flush=True); time.sleep(60)")
    with pytest.raises(subprocess.TimeoutExpired) as error:
        measure_command(command, timeout=2)
    assert error.value.timeout == 2
    child_pid = int(error.value.output)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while get_process_tree(child_pid):
        assert time.monotonic() < deadline, f"process {child_pid} is still running"
        time.sleep(0.05)


def test_measure_command_on_failure_raises_with_stderr():
    with pytest.raises(RuntimeError, match="status 1:\nno such thing"):
        measure_command([sys.executable, "-c", "raise SystemExit('no such thing')"])


@pytest.mark.parametrize(
    "name", [name for name, method in SELECTION_METHODS.items() if not method.needs_peers]
)
def test_selection_method_without_peers_returns_distinct_rows(name):
    method = SELECTION_METHODS[name]
    embeddings = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    rows = method.select(import_module(method.library), embeddings).tolist()
    # k-means may leave a few clusters empty.
    assert 0.9 * SELECTION_COUNT <= len(set(rows)) == len(rows) <= SELECTION_COUNT
