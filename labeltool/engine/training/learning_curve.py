"""The prediction error against the number of labels, and its trend.

Each point compares the joints that a user placed with the prediction from before the frame was labeled.
Accepted joints are excluded, since the user may not have checked them.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from labeltool.artifacts.kinds import list_tracks
from labeltool.store import Project, evaluation_log
from labeltool_model.array_utils import sample_evenly

MAX_POINT_COUNT = 400
"""With more frames, an evenly spaced sample is used."""
MIN_POINT_COUNT = 12
MIN_GAIN_PER_DOUBLING = 0.15
"""The curve is flat if doubling the labels reduces the error by less than this fraction."""
CONFIDENCE = 0.95
"""One-sided."""
UNCHECKED_FRAME_COUNT = 15
"""After this many frames without a placed joint, the curve no longer describes the current model."""

Trend = Literal["early", "paying", "unclear", "flat", "unchecked"]
ADVICE: dict[Trend, str] = {
    "early": "Too few corrections to estimate whether more labels reduce the error.",
    "paying": "More labels still reduce the error.",
    "unclear": "It is not clear yet whether more labels reduce the error.",
    "flat": f"Doubling the labels would reduce the error by less than {MIN_GAIN_PER_DOUBLING:.0%}.",
    "unchecked": "All recent predictions were accepted unchanged. Label a test set to measure the error.",
}


class CurvePoint(NamedTuple):
    """One labeled frame."""

    label_count: int
    """The number of frames labeled before this one."""
    placed_joint_count: int
    """The number of joints that the user placed."""
    error_mm: float | None
    """The mean distance of the prediction from those joints."""

    def to_json(self) -> dict[str, float | None]:
        """Return the point as an element of "curve" in `accuracy --json`."""
        return {"labels": self.label_count, "placed": self.placed_joint_count, "error_mm": self.error_mm}


def compute_learning_curve(project: Project) -> list[CurvePoint]:
    """Return a point for each hand that was confirmed in the editor, by the label count of its track."""
    track_ids = sorted({track.id for track in list_tracks(project)})
    predictions = [
        (id_, each) for id_ in track_ids for each in evaluation_log.read_prior_predictions(project, id_)
    ]
    predictions.sort(key=lambda pair: pair[1].label_count)
    points = []
    for row in sample_evenly(np.arange(len(predictions)), MAX_POINT_COUNT):
        track_id, (frame_id, label_count, joints) = predictions[row]
        errors = evaluation_log.compute_placed_joint_errors(project, frame_id, joints, track_id)
        if errors is not None:
            finite_errors = errors[np.isfinite(errors)]
            points.append(
                CurvePoint(
                    label_count,
                    len(finite_errors),
                    float(finite_errors.mean()) if len(finite_errors) else None,
                )
            )
    return points


def classify_trend(points: list[CurvePoint]) -> Trend:
    """Classify the slope of log error against log label count, over the last 75% of the labels."""
    if len(points) >= UNCHECKED_FRAME_COUNT and not any(
        point.placed_joint_count for point in points[-UNCHECKED_FRAME_COUNT:]
    ):
        return "unchecked"
    recent = [point for point in points if 4 * point.label_count >= points[-1].label_count]
    label_counts, placed_counts, error = np.array(recent, float).reshape(-1, 3).T
    is_measured = placed_counts > 0
    doublings = np.log2(label_counts + 1)
    if is_measured.sum() < MIN_POINT_COUNT:
        return "early"
    regression = stats.linregress(doublings[is_measured], np.log(error[is_measured].clip(0.1)))
    margin = stats.t.ppf(CONFIDENCE, is_measured.sum() - 2) * regression.stderr
    slope_threshold = np.log(1 - MIN_GAIN_PER_DOUBLING)
    # Users correct only errors above their tolerance, so a better model may show only as fewer corrections.
    # That does not prove a gain, but it rules out "flat".
    has_steady_corrections = (
        stats.linregress(doublings, placed_counts / placed_counts.mean()).slope > slope_threshold / 2
    )
    if regression.slope - margin > slope_threshold and has_steady_corrections:
        return "flat"
    return "paying" if regression.slope + margin < 0 else "unclear"
