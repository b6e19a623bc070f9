"""A network's weights as plain arrays, and the pretrained weights that ship with the package."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from labeltool_model.network.architecture import HandNet, NetworkSize
from labeltool_model.network.device import get_best_device

PRETRAINED_PATH = Path(__file__).parents[1] / "weights" / "hand.safetensors"

_FORMAT_1_LAYERS = {
    "spread": "unpool",
    "middle_up": "middle_decoder.0",
    "fine_up": "fine_decoder",
    "doubts": "uncertainty",
    "code": "embedding",
    "code_joints": "embedding_joints",
    "decoder": "view_decoder",
}
"""The layer names in models that predate the segmentation and handedness outputs, and their present names."""
_FORMAT_1_SIZE = NetworkSize(fine=64, middle=96, coarse=128, pooled=320, middle_blocks=1, pooled_blocks=0)


def to_arrays(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return the state of `network`, with weights in float16 and running statistics at full precision."""
    weights = dict(network.named_parameters())
    return {
        name: (value.half() if name in weights else value).cpu().contiguous().numpy()
        for name, value in network.state_dict().items()
    }


def load_network(arrays: Mapping[str, np.ndarray] | None = None, kind: type[HandNet] = HandNet) -> HandNet:
    """Return a network of class `kind` on the best device, with `arrays` or else the pretrained weights.

    Layers that a subclass adds to the pretrained network keep their initial weights.
    """
    weights = load_file(PRETRAINED_PATH) if arrays is None else arrays
    if "spread.weight" in weights:
        weights = _migrate_format_1(weights)
    is_small = (
        "embedding.weight" in weights and weights["embedding.weight"].shape[-1] == _FORMAT_1_SIZE.pooled
    )
    network = kind(_FORMAT_1_SIZE if is_small else NetworkSize())
    network.load_state_dict(
        {"has_learned_keypoints": torch.zeros(())}
        | {name: torch.tensor(value) for name, value in weights.items()},
        strict=arrays is not None or kind is HandNet,
    )
    return network.to(get_best_device()).eval()


def _migrate_format_1(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Rename the layers, and add outputs that classify every point as hand and leave handedness open."""
    migrated = {
        "segmentation.weight": np.zeros((32, 128, 1, 1), np.float16),
        "segmentation.bias": np.full(32, 3, np.float16),
        "handedness.weight": np.zeros((1, 128), np.float16),
        "handedness.bias": np.zeros(1, np.float16),
    }
    for name, array in arrays.items():
        layer, _, suffix = name.partition(".")
        migrated[f"{_FORMAT_1_LAYERS.get(layer, layer)}.{suffix}"] = array
    return migrated
