"""Dividing a round's wall time between cross-validation folds and training on all labels."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import NamedTuple

from labeltool import progress
from labeltool.engine.training.interruption import stop_event
from labeltool.engine.training.recipes.recipe import PhaseFactory
from labeltool.store.label import FrameId
from labeltool_model.network.training import Network, Trainer, TrainingPhase, average_networks

CROSS_VALIDATION_SHARE = 0.4
"""The share of the first round's steps that goes to the folds."""


class Round(NamedTuple):
    seconds: float
    deadline: float
    """On the clock of `time.monotonic`."""
    min_training_seconds: float
    """The network is trained for this long even if the preparation has passed the deadline."""


def group_by_recording(frames: Iterable[FrameId]) -> dict[str, list[int]]:
    grouped = defaultdict(list)
    for name, frame in sorted(frames):
        grouped[name].append(frame)
    return dict(grouped)


def run_round(
    network: Network,
    make_phase: PhaseFactory,
    timing: Round,
    folds: Sequence[list[FrameId]],
    excluded_frames: Sequence[FrameId],
    evaluate_fold: Callable[[Network, list[FrameId]], None],
) -> None:
    """Train `network` in place on all labels but those of `excluded_frames`.

    First a copy is trained without each of `folds` and passed to `evaluate_fold`. The copies are averaged.
    A network that has already learned labels retains a third of its initial weights, as an ensemble would.
    """
    parent = deepcopy(network) if getattr(network, "has_learned_keypoints", False) else None
    duration = max(timing.deadline - time.monotonic(), timing.seconds / 4, timing.min_training_seconds)
    if folds:
        copies = [deepcopy(network) for _ in folds]
        for copy, fold in zip(copies, folds, strict=True):
            phase = make_phase(copy, group_by_recording(fold))
            _run_phase(copy, phase, CROSS_VALIDATION_SHARE * duration / len(folds), "Cross-validating")
            # A fold overshoots a trained network, so it is validated at its share of the mean below.
            evaluate_fold(average_networks([copy, *[parent] * (len(folds) - 1)]) if parent else copy, fold)
        network.load_state_dict(average_networks(copies).state_dict())
        duration = max(timing.deadline - time.monotonic(), duration / 4)
    _run_phase(network, make_phase(network, group_by_recording(excluded_frames)), duration, "Training")
    if parent:
        network.load_state_dict(average_networks([network, network, parent]).state_dict())


def _run_phase(network: Network, phase: TrainingPhase, seconds: float, description: str) -> None:
    with progress.show_bar(description, seconds) as advance:
        clock = time.monotonic()
        for _ in Trainer(network, phase.use_muon).run(phase, seconds, stop_event.is_set):
            advance(time.monotonic() - clock)
            clock = time.monotonic()
