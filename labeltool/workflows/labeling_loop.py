"""The commands that find the hand, select frames to label, and train on the labels."""

import math
from functools import partial
from typing import Any

from labeltool import progress
from labeltool.artifacts.model_registry import get_current_recipe
from labeltool.engine import pipeline
from labeltool.engine.selection.select_frames import MAX_PICK_COUNT, METHODS, select_frames
from labeltool.store import Project, ProjectLike, as_project
from labeltool_datasets.errors import InputError


def locate(project: ProjectLike, only: str | None = None) -> None:
    """Detect the hands in new recordings, and repair tracks that disagree with labels or location hints.

    A further hand gets a new track. Detection uses the pretrained model, so crops do not depend on training.

    Parameters
    ----------
    project
        A project or its path.
    only
        The name of a recording. Default: all recordings.
    """
    pipeline.update_detections(pipeline.Context(as_project(project)), only)


def select(project: ProjectLike, n: int, method: str = "coverage", seed: int = 0) -> list[dict[str, Any]]:
    """Queue frames that have a hand and are neither labeled nor queued.

    Parameters
    ----------
    project
        A project or its path.
    n
        The number of frames, from 1 to 5000.
    method
        `coverage` first selects the middle of segments in which the pose has failed or the hand is lost. It
        then extends what the labeled and queued frames cover in embedding space and in time, weighting each
        frame by its expected error. `random`, `even` and `kmeans` are baselines.
    seed
        The same project and seed give the same frames.

    Returns
    -------
    list of dict
        In the order to label them: `recording`, `frame`, and the `coverage` reached with it, from 0 to 1.
    """
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Pass one of: {', '.join(METHODS)}.")
    if not 1 <= n <= MAX_PICK_COUNT:
        raise InputError(f"Cannot select {n} frames. Ask for 1 to {MAX_PICK_COUNT} at a time.")
    context = pipeline.Context(as_project(project))
    detections = [inputs.detections for inputs in pipeline.update_detections(context)]
    selected = select_frames(
        context.project, detections, partial(pipeline.update_embeddings, context), n, method, seed
    )
    context.project.queue.extend([frame_id for frame_id, _ in selected])
    return [
        {"recording": name, "frame": frame, "coverage": round(float(coverage), 4)}
        for (name, frame), coverage in selected
    ]


def train(
    project: ProjectLike, seconds: float = 60.0, recipe: str | None = None, check: bool = True, **options: Any
) -> int:
    """Train a new model, starting from the recipe's current one.

    Ctrl+C ends the training early: the model is validated and stored, and then KeyboardInterrupt is raised.

    Parameters
    ----------
    project
        A project or its path.
    seconds
        The approximate wall time to train for.
    recipe
        The name of the training method. Default: that of the current model. A model of another recipe cannot
        be compared with the current one, and replaces it.
    check
        Whether the new model becomes current only if it is no worse on held-out labels; `models` gives the
        result. If False, it is trained on every label and not compared.
    **options
        `rate`, and for the paper's recipes `width`, `code_size`, `batch_size`, `epochs` and `schedule`.

    Returns
    -------
    int
        The new model's version.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"Cannot train for {seconds} seconds. Pass a positive number.")
    return _train_model(as_project(project), seconds, recipe, check, options, is_automatic=False)


def train_automatically(project: ProjectLike, seconds: float, check: bool) -> int:
    """Continue the current model for the editor. Later trainings delete the result, unless it is selected."""
    return _train_model(as_project(project), seconds, None, check, {}, is_automatic=True)


def _train_model(
    project: Project,
    seconds: float,
    recipe: str | None,
    check: bool,
    options: dict[str, Any],
    is_automatic: bool,
) -> int:
    recipe = get_current_recipe(project) if recipe is None else recipe
    version, meta = pipeline.train_model(
        pipeline.Context(project), recipe, options, seconds, check, is_automatic
    )
    if not meta["accepted"]:
        progress.show_warning(f"Model {version} did not become the current model. {meta['verdict']}")
    return version
