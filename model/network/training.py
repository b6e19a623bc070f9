"""The one training loop, for pretraining and for every recipe."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from labeltool_model.network.muon import Muon

Losses = Callable[[], dict[str, Tensor]]
"""Samples a batch and returns its weighted loss terms by name."""
_MAX_GRADIENT_NORM = 50.0


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class Network(nn.Module):
    """A model that `Trainer` can train. It is in evaluation mode except during training."""

    betas = (0.9, 0.999)
    """Adam's decay rates."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def get_hidden_weights(self) -> list[Tensor]:
        """Return the weights for Muon, which needs far fewer samples than Adam. Adam trains the others."""
        return []


def average_networks(networks: Sequence[Network]) -> Network:
    """Return a copy of the first of `networks` with their mean weights, and its own buffers."""
    mean = deepcopy(networks[0])
    for parameters in zip(mean.parameters(), *(each.parameters() for each in networks), strict=True):
        parameters[0].data.copy_(torch.stack(parameters[1:]).detach().mean(0))
    return mean


class TrainingPhase(NamedTuple):
    """A loss function with its learning rate schedule."""

    losses: Losses
    rate: float
    """The peak learning rate."""
    steps: float = math.inf
    """The phase ends after this many steps, unless its time runs out first."""
    decay: bool = True
    """Whether the learning rate warms up and then falls linearly to zero."""
    on_finish: Callable[[], object] | None = None
    warm_up_steps: int = 30
    use_muon: bool = True


class _Adam:
    """`torch.optim.Adam` imports torch's compiler, which takes seconds and crashes beside Mesa's LLVM."""

    def __init__(self, parameters: list[Tensor], betas: tuple[float, float]) -> None:
        self._betas = betas
        self._states = [
            (p, torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device))
            for p in parameters
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        states = [(p, p.grad, *moments) for p, *moments in self._states if p.grad is not None]
        if states:
            parameters, gradients, means, variances, steps = map(list, zip(*states, strict=True))
            beta1, beta2 = self._betas
            options: dict[str, Any] = {
                "amsgrad": False,
                "maximize": False,
                "weight_decay": 0,
                "eps": 1e-8,
                "fused": True,
            }
            adam(
                parameters,
                gradients,
                means,
                variances,
                [],
                steps,
                beta1=beta1,
                beta2=beta2,
                lr=learning_rate,
                **options,
            )


class Trainer:
    """Muon for the network's hidden weights, if `use_muon`, and Adam for all other parameters."""

    def __init__(self, network: Network, use_muon: bool = True) -> None:
        self.network = network
        hidden = network.get_hidden_weights() if use_muon else []
        others: list[Tensor] = [p for p in network.parameters() if not any(p is weight for weight in hidden)]
        self._muon, self._adam = Muon(hidden), _Adam(others, network.betas)

    def step(self, terms: dict[str, Tensor], learning_rate: float) -> dict[str, Tensor]:
        """Update the network from one batch's loss `terms`, and return them detached."""
        self.network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        self._adam.step(learning_rate)
        self._muon.step(learning_rate)
        return {name: term.detach() for name, term in terms.items()}

    def run(
        self, phase: TrainingPhase, seconds: float = math.inf, should_stop: Callable[[], bool] = lambda: False
    ) -> Iterator[dict[str, Tensor]]:
        """Train for at most `seconds` of wall time, excluding the caller's, and yield each step's terms.

        The phase ends early once `should_stop` returns True.
        """
        elapsed = 0.0
        self.network.train()
        for step in count():
            start = time.monotonic()
            progress = max(elapsed / seconds, step / phase.steps if phase.steps else 1)
            if progress >= 1 or should_stop():
                break
            factor = min((step + 1) / phase.warm_up_steps, 1 - progress) if phase.decay else 1
            terms = self.step(phase.losses(), phase.rate * factor)
            elapsed += time.monotonic() - start
            yield terms
        self.network.eval()
        if phase.on_finish:
            phase.on_finish()
