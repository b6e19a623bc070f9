"""The one search for the poses that best explain a batch of frames. A `FitConfig` selects its steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.frame_batch import FrameBatch, make_temporal_targets
from labeltool_model.fitting.types import DEPTH_ENERGY, FitResults, Targets
from labeltool_model.fitting.uncertainty import estimate_fit_errors
from labeltool_model.hand.anatomy import JOINT_COUNT


@dataclass(frozen=True)
class FitConfig:
    """The steps of `fit_poses`, in their order. Candidates are tried after `schedule`."""

    schedule: np.ndarray = field(default_factory=lambda: gauss_newton.SEARCH_SCHEDULE)
    """The descent from the initial poses."""
    finger_swap_fraction: float = 0
    """The fraction of the frames, those that fit the depth worst, in which finger swaps are tried."""
    is_temporal: bool = False
    """Whether the frames are refined with a term that favors smooth motion, also in the later steps."""
    adjacent_frame_fraction: float = 0
    """The fraction of the frames, those with the largest expected error, that try adjacent frames' poses."""
    is_refined: bool = False
    """Whether a last descent uses all points."""


class PoseCandidates(NamedTuple):
    """K further initial poses. Each replaces the pose of its row if it leads to a lower energy."""

    rows: np.ndarray
    """(K,)."""
    poses: np.ndarray
    """(K, POSE_DIM)."""
    centers: np.ndarray | None = None
    """(K, 3) the centers of the candidates' own clouds in world mm, if they come from other frames."""


def fit_poses(
    batch: FrameBatch,
    initial: np.ndarray | FitResults,
    config: FitConfig,
    candidates: Iterable[PoseCandidates] = (),
    frame_indices: np.ndarray | None = None,
) -> FitResults:
    """Fit the hand model to the N frames of `batch`.

    Parameters
    ----------
    initial
        Poses (N, POSE_DIM), or an earlier fit of `batch`, which makes `config.schedule` unnecessary.
    frame_indices
        (N,) ascending. Without them no two frames count as adjacent.
    """
    fits = (
        initial.take(slice(None)) if isinstance(initial, FitResults) else batch.fit(initial, config.schedule)
    )
    frame_count = len(fits.energy)
    indices = np.zeros(frame_count, np.int64) if frame_indices is None else frame_indices

    def make_final_batch() -> FrameBatch:
        if not config.is_temporal:
            return batch
        temporal_targets = make_temporal_targets(batch.subject, fits, indices)
        return batch._replace(targets=Targets.concatenate(batch.targets, temporal_targets))

    for each in candidates:
        batch.refit_from_candidates(fits, *each)
    if config.finger_swap_fraction:
        worst_rows = np.argsort(-fits.depth_statistics[:, DEPTH_ENERGY])
        batch.try_finger_swaps(fits, worst_rows[: int(config.finger_swap_fraction * frame_count) + 1])
    final_batch = make_final_batch()
    if config.is_temporal:
        fits = final_batch.fit(fits.pose_parameters, gauss_newton.REFINEMENT_SCHEDULE)
    if config.adjacent_frame_fraction:
        is_selected = _select_uncertain_rows(batch, fits, config.adjacent_frame_fraction)
        final_batch.refit_from_adjacent_frames(fits, indices, is_selected)
    if config.is_refined:
        fits = make_final_batch().fit(fits.pose_parameters, gauss_newton.REFINEMENT_SCHEDULE)
    return fits


def _select_uncertain_rows(batch: FrameBatch, fits: FitResults, fraction: float) -> np.ndarray | None:
    """Return a mask (N,) of the `fraction` of rows with the largest expected error, or None for all rows."""
    if fraction >= 1:
        return None
    predicted = batch.targets.positions[:, :JOINT_COUNT]
    error = estimate_fit_errors(batch.subject, fits, predicted, np.zeros_like(fits.variance)).max(1)
    return np.asarray(error > np.quantile(error, 1 - fraction))
