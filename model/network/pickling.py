"""Sending a network to another machine, which may have another device."""

from copy import deepcopy
from dataclasses import fields
from typing import Any

from torch import nn

from labeltool_model.network.device import get_best_device


class NetworkPicklingMixin:
    """For a dataclass that holds networks, which are unpickled onto the best device there is."""

    def __getstate__(self: Any) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {name: deepcopy(network).cpu() for name, network in _networks(state).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for network in _networks(state).values():
            network.to(get_best_device())


def _networks(state: dict[str, Any]) -> dict[str, nn.Module]:
    return {name: value for name, value in state.items() if isinstance(value, nn.Module)}
