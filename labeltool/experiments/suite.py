"""Running the experiments and writing their report."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from labeltool.engine.training.recipes import find_recipe
from labeltool.engine.training.recipes.preview import EMBEDDING_SIZE, PUBLISHED_SETTINGS
from labeltool.experiments import ablation, figures, tables
from labeltool.experiments.runner import ExperimentRunner
from labeltool.experiments.split import split_train_test
from labeltool.experiments.tables import ExperimentTable
from labeltool.io.arguments import PathArgument
from labeltool.io.output_files import prepare_output_path
from labeltool.store import ProjectLike, as_project
from labeltool_datasets.errors import InputError
from labeltool_model.network.device import get_best_device

TABLES: dict[str, Callable[[ExperimentRunner], ExperimentTable]] = {
    "table1": tables.build_table1,
    "table2": tables.build_table2,
    "table4": tables.build_table4,
    "table6": tables.build_table6,
    "code-size": tables.build_embedding_size_table,
    "default": ablation.run_view_prediction_ablation,
}
EXPERIMENT_NAMES = (*TABLES, "pictures")
PUBLISHED_LABEL_COUNTS = (100, 1000, 10_000, 43_640)
CPU_EPOCHS = 20
_PLOT_COLUMNS = {"table2": "labels", "code-size": "code_size"}


def run_experiments(
    project: ProjectLike,
    out: PathArgument,
    *,
    only: Sequence[str] = (),
    labels: Sequence[int] = (),
    test: Sequence[str] = (),
    epochs: float | None = None,
    width: int | None = None,
) -> dict[str, Any]:
    """Run the paper's experiments. The project's labels and models are not changed.

    Parameters
    ----------
    project : ProjectLike
        A labeled project with at least two views, or its directory.
    out : str or PathLike
        The directory for report.md, results.json and the figures.
    only : sequence of str
        The experiments to run, as docs/recipes.md names them. By default, all.
    labels : sequence of int
        The numbers of labels to train with. By default, the paper's.
    test : sequence of str
        The names of the recordings to test on.
    epochs : float, optional
        The epochs per network. By default, 100 on a GPU and 20 on a CPU.
    width : int, optional
        The number of channels in the first layer.

    Returns
    -------
    dict
        The contents of results.json.
    """
    if unknown := sorted({*only} - {*EXPERIMENT_NAMES}):
        raise InputError(
            f"There is no experiment {unknown[0]!r}. Pass some of: {', '.join(EXPERIMENT_NAMES)}."
        )
    if min(labels, default=2) < 2 or epochs == math.inf:
        raise InputError("Pass at least 2 as --labels, and a finite number as --epochs.")
    if epochs is None:
        epochs = CPU_EPOCHS if get_best_device().type == "cpu" else PUBLISHED_SETTINGS["epochs"]
    options = {"epochs": epochs, "width": width, "code_size": EMBEDDING_SIZE}
    find_recipe("paper", **options)
    project = as_project(project)
    splits = split_train_test(project, test)
    if all(len(subset.detections.track.recording.cameras) < 2 for subset in splits[0]):
        raise InputError(f"The experiments predict a second view, and {project.path} has only one.")
    directory = prepare_output_path(Path(out) / "report.md", overwrite=True).parent
    runner = ExperimentRunner(project, splits, labels or PUBLISHED_LABEL_COUNTS, options)
    results: dict[str, Any] = {
        "epochs": epochs,
        "learned_frames": len(runner.training_pairs.has_second_view),
        "tested_frames": len(runner.test_pairs.has_second_view),
        "tables": {},
    }
    for name in only or EXPERIMENT_NAMES:
        if name in TABLES:
            table = TABLES[name](runner)
            results["tables"][name] = table.to_json()
            if name in _PLOT_COLUMNS:
                figures.draw_errors(table, _PLOT_COLUMNS[name], directory / f"{name}.png")
        else:
            figures.draw_embedding_figures(runner, directory)
        # Save after each experiment, since one can take hours.
        (directory / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
        (directory / "report.md").write_text(format_report(results), encoding="utf-8")
    return results


def format_report(results: dict[str, Any]) -> str:
    """Return `results` as Markdown."""
    lines = [
        "# PreView's experiments",
        "",
        "{epochs:g} epochs over {learned_frames} frames, tested on {tested_frames} others.".format(**results),
    ]
    for table in results["tables"].values():
        header = list(table["rows"][0]) if table["rows"] else []
        cells = [
            [f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values()]
            for row in table["rows"]
        ]
        rows = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)]
        lines += ["", f"## {table['title']}", "", *rows, "", *(f"- {line}" for line in table["findings"])]
    return "\n".join(lines) + "\n"
