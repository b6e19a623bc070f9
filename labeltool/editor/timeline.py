"""The data that the timeline displays for the active track."""

from enum import Enum

import numpy as np

from labeltool.editor.predictions import Predictions
from labeltool.editor.session import Session
from labeltool_datasets.camera import FloatArray


class TimelineMarker(Enum):
    LABELED = "labeled"
    QUEUED = "queued"
    FLAGGED = "flagged"
    SKIPPED = "skipped or without a hand"


def get_marker_frames(session: Session, track_id: int | None = None) -> dict[TimelineMarker, np.ndarray]:
    """Return the frames of each marker in the track `track_id`, by default the active one."""
    track_id = session.navigator.track_id if track_id is None else track_id
    name, states = session.recording.name, session.navigator.label_states_by_track[track_id].items()
    frames = {
        TimelineMarker.LABELED: [frame for frame, state in states if state == "confirmed"],
        TimelineMarker.QUEUED: [
            frame for recording, frame in session.navigator.pending_frames if recording == name
        ],
        TimelineMarker.FLAGGED: [
            flag.frame
            for flag in session.navigator.review_queue.open_flags
            if (flag.recording, flag.track) == (name, track_id)
        ],
        TimelineMarker.SKIPPED: [frame for frame, state in states if state in ("skipped", "no_hand")],
    }
    return {kind: np.array(frame_indices, int) for kind, frame_indices in frames.items()}


def compute_error_profile(predictions: Predictions, bin_count: int) -> FloatArray:
    """Return the mean expected error in each of `bin_count` equal frame ranges, in mm; NaN without poses."""
    if predictions.poses is None:
        return np.full(bin_count, np.nan)
    error = np.asarray(predictions.poses.frame_error)
    bin_starts = np.arange(bin_count) * len(error) // bin_count
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(error), bin_starts) / np.add.reduceat(
            np.isfinite(error), bin_starts, dtype=float
        )
