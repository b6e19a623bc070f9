"""The user's labeling options for one session."""

from dataclasses import dataclass
from enum import Enum


class LabelingMode(Enum):
    FIX_JOINTS = "Correct predictions"
    SIX_CLICKS = "Six clicks"
    EVERY_JOINT = "All keypoints"


@dataclass
class LabelingSettings:
    mode: LabelingMode = LabelingMode.FIX_JOINTS
    assistance_enabled: bool = True

    @property
    def needs_fitter(self) -> bool:
        """Whether edits refit the hand model. `SIX_CLICKS` always does."""
        return self.assistance_enabled or self.mode is LabelingMode.SIX_CLICKS
