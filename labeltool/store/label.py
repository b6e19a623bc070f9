"""User label types. Predictions never use these types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from labeltool.store.track import FIRST_TRACK_ID

Point = tuple[float, float, float]
"""A position in the world frame, in mm."""
LabelState = Literal["draft", "confirmed", "no_hand", "skipped"]
LabelSource = Literal["placed", "accepted"]
FrameId = tuple[str, int]
"""A recording's name and a frame index."""
InstanceId = tuple[str, int, int]
"""A recording's name, a frame index and a track ID: one hand in one frame."""


@dataclass(frozen=True)
class Click:
    """A clicked pixel (`u`, `v`) in the full, uncropped depth image of `camera`."""

    camera: str
    u: float
    v: float
    occluded: bool = False


@dataclass(frozen=True)
class JointLabel:
    """The user label of one joint."""

    position: Point | None = None
    """World mm. None if only the clicks' rays are known or the joint is absent."""
    clicks: tuple[Click, ...] = ()
    source: LabelSource = "placed"
    """Whether the annotator placed the joint or accepted its prediction."""
    occluded: bool = False
    absent: bool = False


@dataclass(frozen=True)
class Label:
    """One annotator's label of one track in one frame."""

    recording: str
    frame: int
    annotator: str
    joints: Mapping[str, JointLabel] = field(default_factory=dict)
    state: LabelState = "confirmed"
    hint: Point | None = None
    """The approximate hand position in world mm, for a frame in which detection failed."""
    seconds: float = 0.0
    """The total time spent on the frame."""
    track: int = FIRST_TRACK_ID
    """The ID of the labeled hand's track."""

    @property
    def instance_id(self) -> InstanceId:
        return self.recording, self.frame, self.track

    def positions(self, joints: Sequence[str]) -> NDArray[np.float64]:
        """Return the positions of the named joints.

        Parameters
        ----------
        joints
            J joint names.

        Returns
        -------
        ndarray
            (J, 3) world mm in the order of `joints`; NaN for joints without a position.
        """
        points = (self.joints[name].position if name in self.joints else None for name in joints)
        return np.array([point or (np.nan,) * 3 for point in points], dtype=float).reshape(-1, 3)
