"""The Muon optimizer (Jordan et al. 2024), at the precision that is fastest on the device.

`torch.optim.Muon` always orthogonalizes in bfloat16, which dominates a training step on CPUs that emulate it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from labeltool_model.network.device import has_bfloat16

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices` (N, rows, columns) with all singular values moved close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Muon:
    """Nesterov momentum with orthogonalized updates. Weights of equal shape are updated as one batch."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._groups: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            self._groups.setdefault(weight.shape, []).append(weight)
        self._momenta: dict[torch.Size, Tensor] = {}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the weights. `learning_rate` is scaled to give the same update size as in Adam."""
        for shape, weights in self._groups.items():
            gradients = torch.stack(
                [_as_matrix(torch.zeros_like(w) if w.grad is None else w.grad) for w in weights]
            )
            if shape not in self._momenta:
                self._momenta[shape] = torch.zeros_like(gradients)
            momentum = self._momenta[shape].lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, _MOMENTUM))
            step_size = learning_rate * 0.2 * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                _as_matrix(weight).mul_(1 - learning_rate * _WEIGHT_DECAY).add_(update, alpha=-step_size)


def _as_matrix(weight: Tensor) -> Tensor:
    """Return a 2D view of a linear weight or of a channels-last convolution weight."""
    return weight.movedim(1, -1).view(len(weight), -1)
