"""The paper's figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from labeltool.engine.selection.faiss_index import search_nearest
from labeltool.experiments.runner import ExperimentRunner
from labeltool.experiments.tables import ExperimentTable
from labeltool_model.baselines.preview.crops import BACKGROUND_VALUE

_EXAMPLE_COUNT = 8


def draw_embedding_figures(runner: ExperimentRunner, directory: Path) -> None:
    """Draw predicted views, nearest neighbors and most-activating frames of unsupervised networks."""
    preview = runner.train_network("paper")
    autoencoder = runner.train_network("paper-autoencoder")
    test_pairs = runner.test_pairs
    training_crops = runner.training_pairs.first
    examples = test_pairs.take(
        np.random.default_rng(0).permutation(len(test_pairs.has_second_view))[:_EXAMPLE_COUNT]
    )
    views = {
        "Input": examples.first.images,
        "Autoencoder": autoencoder.predict_views(examples.first),
        "Second view": examples.second,
        "PreView": preview.predict_views(examples.first),
    }
    _save_image_grids(
        directory / "predicted-views.png", {name: images[:, None] for name, images in views.items()}
    )
    nearest = {"Test frame": examples.first.images[:, None]}
    for name, network in (("the autoencoder's", autoencoder), ("PreView's", preview)):
        rows = search_nearest(
            network.predict(training_crops)[0],
            network.predict(examples.first)[0],
            min(_EXAMPLE_COUNT, len(training_crops.images)),
        )
        nearest[f"Nearest in {name} embeddings"] = training_crops.images[rows]
    _save_image_grids(directory / "nearest-neighbours.png", nearest)
    # Subsample, or the strongest activations would all come from consecutive frames.
    spaced_crops = test_pairs.first.take(
        slice(None, None, min(len(test_pairs.has_second_view) // 64 + 1, 15))
    )
    strongest = spaced_crops.images[np.argsort(-preview.predict(spaced_crops)[0].T)[:, :_EXAMPLE_COUNT]]
    half = (len(strongest) + 1) // 2
    halves = {f"Units 1 to {half}": strongest[:half], f"Units from {half + 1}": strongest[half:]}
    _save_image_grids(
        directory / "most-activating.png", {name: grid for name, grid in halves.items() if len(grid)}
    )


def draw_errors(table: ExperimentTable, column: str, path: Path) -> None:
    """Plot the mean errors of `table` against `column`, with one line per recipe, to `path`."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    rows = pd.DataFrame(table.rows)
    axes = figure.subplots()
    for name, recipe_rows in rows.groupby(rows.get("recipe", ["paper"] * len(rows)), sort=False):
        axes.plot(recipe_rows[column], recipe_rows["mean_mm"], "o-", label=name)
    axes.set(title=table.title, xlabel=column.replace("_", " "), ylabel="Mean joint error (mm)")
    axes.set_xscale("log" if column == "labels" else "linear")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)


def _save_image_grids(path: Path, grids: dict[str, np.ndarray]) -> None:
    """Save `grids` (rows, columns, CROP_SIZE, CROP_SIZE) of crops side by side, titled by their keys."""
    widths: Sequence[int] = [grid.shape[1] for grid in grids.values()]
    size = 0.9 * sum(widths) + 0.3 * len(widths), 0.9 * max(map(len, grids.values())) + 0.4
    figure = Figure(figsize=size, layout="constrained")
    for axes, (title, grid) in zip(
        figure.subplots(1, len(grids), width_ratios=widths, squeeze=False)[0], grids.items(), strict=True
    ):
        axes.imshow(
            np.block([list(row) for row in grid]), "gray", vmin=-BACKGROUND_VALUE, vmax=BACKGROUND_VALUE
        )
        axes.set_title(title, fontsize=9)
        axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=90)
