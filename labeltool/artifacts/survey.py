"""The candidate hands of a recording with several hands or tracks, before they are assigned to tracks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.kinds import Content
from labeltool.store import Entry
from labeltool_model.detection.observations import Observations


class Survey(NamedTuple):
    observations: Observations
    backgrounds: Sequence[np.ndarray]
    """As in `HandDetections`."""
    scale: float
    """The hand size that the detector assumed."""

    @classmethod
    def from_entry(cls, entry: Entry) -> Survey:
        observations = Observations(*(np.array(entry.arrays[key]) for key in Observations._fields))
        backgrounds = [array for key, array in entry.arrays.items() if key.startswith("background")]
        return cls(observations, backgrounds, entry.meta["scale"])

    def serialize(self) -> Content:
        backgrounds = {f"background{view}": array for view, array in enumerate(self.backgrounds)}
        return Content(self.observations._asdict() | backgrounds, {"scale": self.scale})
