"""Keeps the editor's layers in the viewer, whatever the user does to the layer list."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from napari.layers import Layer
from napari.viewer import Viewer
from qtpy.QtCore import QTimer

STEP_INTERVAL_MS = 5


class LayerManager:
    """Adds and removes layers one per timer event, so that input is handled in between.

    napari takes about 0.1 s to add a layer and paint it for the first time.
    """

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._added_layers: list[Layer] = []
        self._target: tuple[Sequence[Layer], int, Callable[[], object]] = ((), 2, lambda: None)
        self._steps: Iterator[bool] | None = None
        self._timer = QTimer()
        self._timer.timeout.connect(self._run_next_step)

    @property
    def is_changing(self) -> bool:
        return self._steps is not None

    def set_layers(
        self, layers: Sequence[Layer], ndisplay: int, on_layer_added: Callable[[], object]
    ) -> None:
        """Start replacing the managed layers with `layers`, calling `on_layer_added` after each."""
        self._target = layers, ndisplay, on_layer_added
        self._steps = self._generate_steps()
        self._timer.start(STEP_INTERVAL_MS)

    def finish_change(self) -> None:
        """Run the remaining steps of a change synchronously."""
        deque(self._steps or (), maxlen=0)
        self._run_next_step()

    def restore_layers(self) -> None:
        """If the user has deleted any of the layers, add them all again in their order."""
        if not self.is_changing and not all(layer in self._viewer.layers for layer in self._added_layers):
            self.set_layers(*self._target)
            self.finish_change()

    def clear(self) -> None:
        self.set_layers((), 2, lambda: None)
        self.finish_change()

    def _run_next_step(self) -> None:
        if not (self._steps and next(self._steps, False)):
            self._steps = None
            self._timer.stop()

    def _generate_steps(self) -> Iterator[bool]:
        layers, ndisplay, on_layer_added = self._target
        while self._added_layers:
            if (layer := self._added_layers.pop()) in self._viewer.layers:
                self._viewer.layers.remove(layer)
                yield True
        self._viewer.dims.ndisplay = ndisplay
        for layer in layers:
            self._added_layers.append(layer)
            self._viewer.layers.append(layer)
            on_layer_added()
            yield True


def update_layer(layer: Layer, **arrays: Any) -> None:
    """Set the attributes of `layer` to `arrays`, of which `data` must be the first.

    Each napari setter redraws the layer and its thumbnail. If the shape is unchanged, the arrays are
    therefore overwritten in place, and the layer is redrawn at most once.
    """
    if layer.data.shape != arrays["data"].shape:
        for name, values in arrays.items():
            setattr(layer, name, values)
    elif not all(np.array_equal(getattr(layer, name), values) for name, values in arrays.items()):
        for name, values in arrays.items():
            getattr(layer, name)[...] = values
        layer.refresh(thumbnail=False, extent=False, highlight=False)
