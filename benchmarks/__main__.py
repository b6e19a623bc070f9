"""Run sections of the benchmark and print their tables as Markdown.

Each section is a module in this package with an entry in SECTIONS and a function `run(context)` that yields
tables.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from dataclasses import asdict, fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from benchmarks.context import QUICK_SIZES, BenchmarkContext, BenchmarkSizes
from labeltool import progress
from labeltool_datasets.errors import InputError

SECTIONS = {
    "labels": "error by label count, compared with the paper recipe and simple baselines",
    "training": "error by training time, compared with the paper recipe",
    "audit": "precision and recall on injected label errors",
    "codes": "nearest-neighbor error of the embeddings, compared with an untrained encoder and PCA",
    "picks": "selected frames, compared with twice as many random frames",
    "selection": "selecting 100 embeddings, compared with scikit-activeml and DeepLabCut's k-means",
    "start": "time to the first window and the first suggested frame after installation",
    "commands": "time and peak memory of every command, on a small and a large project",
    "scale": "time, memory and open files of the commands, up to a million frames",
    "editor_latency": "time and memory of every editor action, compared with napari-deeplabcut",
    "editor_clicks": "clicks per frame of a simulated annotator",
    "editor_retraining": "delay until a correction improves the next frames, while the model trains",
}
# The JSON report's keys for the fields of BenchmarkSizes that it names differently.
_REPORT_KEY_BY_FIELD = {"embeddings": "codes", "timeout": "patience"}


def describe_hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.processor())
    return (
        f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}; "
        f"load {psutil.getloadavg()[0]:.1f} at the start"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog="sections:\n"
        + "\n".join(f"  {name:<20}{description}" for name, description in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    add_argument(
        "--recording", type=Path, metavar="DIR", help="contains cam*/, calibration.toml and truth.csv"
    )
    add_argument(
        "--peers",
        type=Path,
        metavar="PYTHON",
        help="an interpreter that has benchmarks/peers/requirements.txt",
    )
    add_argument("--json", type=Path, metavar="FILE", help="also write the tables to FILE")
    add_argument("--quick", action="store_true", help="use small sizes, as a smoke test")
    for size in fields(BenchmarkSizes):
        if isinstance(size.default, tuple):
            nargs, default_text = "+", " ".join(map(str, size.default))
        else:
            nargs, default_text = None, str(size.default)
        description = f"{size.metadata['help']} (default: {default_text})"
        add_argument(f"--{size.name.replace('_', '-')}", type=int, nargs=nargs, metavar="N", help=description)
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown_sections.pop()!r}; choose from {', '.join(SECTIONS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    options = {size.name: getattr(arguments, size.name) for size in fields(BenchmarkSizes)}
    overrides = {name: value for name, value in options.items() if value}
    sizes = replace(QUICK_SIZES if arguments.quick else BenchmarkSizes(), **overrides)
    report_sizes = {_REPORT_KEY_BY_FIELD.get(name, name): value for name, value in asdict(sizes).items()}
    report: dict[str, Any] = {"hardware": describe_hardware(), "sizes": report_sizes, "sections": {}}
    print(f"Hardware: {report['hardware']}.\n", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="labeltool-") as scratch_directory,
        progress.redirect(lambda *_: None),
    ):
        context = BenchmarkContext(Path(scratch_directory), sizes, arguments.recording, arguments.peers)
        for name in arguments.sections or SECTIONS:
            start_time = time.monotonic()
            for table in import_module(f"benchmarks.{name}").run(context):
                print(table.to_markdown(), flush=True)
                report["sections"].setdefault(name, []).append(asdict(table))
                if arguments.json:
                    arguments.json.write_text(json.dumps(report, indent=1))
            progress.show_info(f"{name} took {time.monotonic() - start_time:.0f} s.\n")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
