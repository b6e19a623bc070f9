"""Train the pretrained weights on procedural scenes: `python -m labeltool_model.net.pretrain --help`."""

import os
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import torch
import typer
from safetensors.numpy import load_file, save_file
from threadpoolctl import threadpool_limits

from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import make_procedural_batch
from labeltool_model.network.device import get_best_device
from labeltool_model.network.loss import compute_losses
from labeltool_model.network.serialization import load_network, to_arrays
from labeltool_model.network.training import Trainer, TrainingPhase
from labeltool_model.parallel import map_ordered

_REPORT_INTERVAL_STEPS = 500


def _limit_threads() -> None:
    threadpool_limits(1)


def pretrain(
    out: Path,
    minutes: float = 60,
    rate: float = 2e-3,
    seed: int = 0,
    start: Path | None = None,
    scan_count: int = 32,
    repeat_count: int = 4,
) -> None:
    """Train a network, new or from the weights START, and write its weights to OUT.

    Each batch projects --scan-count new scans --repeat-count times. Worker processes render the scans.
    """
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    network = load_network(load_file(start)) if start else HandNet().to(get_best_device())
    # Compile the kernels once, so that the workers load them from the cache.
    make_procedural_batch([seed], 64, 1)
    worker_count = max((os.cpu_count() or 1) - 1, 1)
    with ProcessPoolExecutor(worker_count, get_context("spawn"), _limit_threads) as pool:
        seeds = ([seed, step] for step in count(1))
        make_batch = partial(make_procedural_batch, scan_count=scan_count, repeat_count=repeat_count)
        batches = map_ordered(pool, make_batch, seeds, 3 * worker_count)
        phase = TrainingPhase(lambda: compute_losses(network, next(batches)), rate, warm_up_steps=200)
        recent: deque[dict[str, torch.Tensor]] = deque(maxlen=100)
        for step, terms in enumerate(Trainer(network).run(phase, 60 * minutes), 1):
            recent.append(terms)
            if step % _REPORT_INTERVAL_STEPS == 0:
                means = (
                    f"{name} {torch.stack([each[name] for each in recent]).mean():.2f}" for name in terms
                )
                typer.echo(f"{step * scan_count} scans: {', '.join(means)}")
                save_file(to_arrays(network), out)
        save_file(to_arrays(network), out)
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    typer.run(pretrain)
