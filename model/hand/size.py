"""The overall size of a hand, relative to the mean hand."""

import numpy as np

from labeltool_model.hand.anatomy import DIGITS, ORIGINS

SCALE_RANGE = (0.55, 1.45)
"""The supported scales, from a small child's hand to beyond the largest adult's."""
_PALM_JOINTS = [0, *DIGITS[1:]]


def measure_scales(joints: np.ndarray) -> np.ndarray:
    """Return the palm size of hands with `joints` (..., 21, 3), in mm, relative to that of the mean hand.

    Fingers are excluded, because the network underestimates the length of occluded fingers.
    """
    return np.asarray(
        np.sqrt(joints[..., _PALM_JOINTS, :].var(-2).sum(-1) / ORIGINS[_PALM_JOINTS].var(0).sum())
    )
