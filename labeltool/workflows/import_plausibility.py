"""The plausibility check of every import: the principal point, and the scale measured by the hand."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labeltool_datasets.errors import InputError
from labeltool_datasets.source import RawDepth, RecordingSource, ViewSource
from labeltool_model.array_utils import sample_evenly

if TYPE_CHECKING:
    from labeltool_model.detection.measurement import HandMeasurement

MAX_PRINCIPAL_POINT_OFFSET = 0.12
"""As a fraction of the image size. An Azure Kinect's is about 0.08; 640x480 intrinsics on 848x480, 0.123."""
_SAMPLE_COUNT = 8
_COMMON_UNITS_MM = (1.0, 0.25, 0.2, 0.125, 0.1, 10.0, 1000.0)
_MIN_UNIT_RATIO = 3.0
"""Hand size varies too much to distinguish closer units. Millimeters are tried from a ratio of 2."""
_CANDIDATE_NEAREST_RANGE_MM = (70.0, 1600.0)
"""A unit is tried if it puts the nearest surface in this range."""
_TYPICAL_NEAREST_RANGE_MM = (70.0, 2500.0)
"""If the nearest surface lies outside this range, no camera resolves a hand, so _RELAXED_SCORE suffices."""
_RELAXED_SCORE = 5.0
_SCORE_MARGIN = 2.0
_RETRY_SAMPLE_COUNT = 32
_RETRY_SCORE = 7.0
"""Scenes without a hand have scored up to 5.9 in a sample of this size."""
_RETRY_SCORE_MARGIN = 3.0
_HAND_LENGTH_RANGE_MM = (80.0, 300.0)
_REAL_LENGTH_RANGE_MM = (110.0, 290.0)
"""A focal length is refused only if it puts the hand outside this range."""
_COMMON_FIELDS_DEGREES = (70.0, 57.0, 87.0)
"""Horizontal fields of view: Kinect v2 and Senz3D; Kinect v1 and RealSense color; RealSense D435 and D455."""
_MIN_FOCAL_RATIO = 1.6
_OVERRIDE_ADVICE = "To import it as it is, pass --no-plausibility-check."


class _ViewResult(NamedTuple):
    length_mm: float | None = None
    """The hand's length if it is reliably detected, with `focal_ratio` applied."""
    lengths_by_unit: Mapping[float, float] = {}
    """The hand's length in mm at each better-scoring depth unit, the most likely unit first."""
    focal_ratio: float = 1.0
    """The factor that corrects the focal length."""


def check_principal_points(source: RecordingSource) -> None:
    """Raise InputError if intrinsics that `source` does not contain itself are for another image size."""
    for view in source.views:
        camera = view.camera
        offset = max(
            abs((camera.cx + 0.5) / camera.width - 0.5), abs((camera.cy + 0.5) / camera.height - 0.5)
        )
        if view.intrinsics_origin and offset > MAX_PRINCIPAL_POINT_OFFSET:
            raise InputError(
                f"{source.name}: the principal point of {camera.name} in {view.intrinsics_origin} is "
                f"({camera.cx:g}, {camera.cy:g}), far from the center of its {camera.width}x{camera.height} "
                f"images. These intrinsics are probably for images of about {2 * camera.cx:.0f}x"
                f"{2 * camera.cy:.0f}. Pass those of the depth camera at the recorded resolution. If the "
                "images are cropped, pass --no-plausibility-check."
            )


def check_hand_size(source: RecordingSource) -> float | None:
    """Return the hand's length in mm, or None if no view of `source` has a reliable detection.

    Raise InputError if a view shows a hand of normal size only with another depth unit or focal length.
    """
    lengths, corrections = {}, {}
    for index, view in enumerate(source.views):
        length_mm, lengths_by_unit, focal_ratio = _measure_view(view, source.frame_count)
        if length_mm and focal_ratio != 1:
            raise InputError(_format_focal_error(source, view, length_mm, focal_ratio))
        if length_mm:
            lengths[index] = length_mm
        if lengths_by_unit:
            corrections[index] = lengths_by_unit
    if corrections:
        raise InputError(_format_unit_error(source, corrections, set(lengths)))
    return float(np.median(list(lengths.values()))) if lengths else None


def _sample_images(view: ViewSource, frame_count: int, sample_count: int) -> list[RawDepth]:
    """Return evenly spaced images of `view`, without those that are planes and so contain no hand."""
    frames = sample_evenly(np.arange(frame_count), sample_count).tolist()
    return [image for image in map(view.read, frames) if image is not None and not _is_plane(image)]


def _is_plane(image: RawDepth) -> bool:
    """Return whether all but a few pixels of `image` are within 1% of a linear function of the position."""
    sample = image[::2, ::2].astype(np.float32)
    if min(sample.shape) < 8 or not sample.any():
        return True
    sample -= np.median(sample, axis=0)
    sample -= np.median(sample, axis=1, keepdims=True)
    return bool((np.abs(sample) > 0.01 * np.median(image[::2, ::2])).sum() < 25)


def _measure_view(view: ViewSource, frame_count: int) -> _ViewResult:
    if not (images := _sample_images(view, frame_count, _SAMPLE_COUNT)):
        return _ViewResult()
    from labeltool_model.detection.measurement import MEAN_HAND_LENGTH_MM, RELIABLE_SCORE, measure_hand
    from labeltool_model.detection.tracking import CONFIDENT_SCORE
    from labeltool_model.network.serialization import load_network

    network, unit = load_network(), view.mm_per_value or view.depth_scale

    def measure(images: list[RawDepth], unit_ratio: float = 1, focal_ratio: float = 1) -> HandMeasurement:
        camera = replace(view.camera, fx=view.camera.fx * focal_ratio, fy=view.camera.fy * focal_ratio)
        return measure_hand(network, camera, images, view.depth_scale * unit_ratio)

    nominal = measure(images)
    if _is_hand(nominal, RELIABLE_SCORE):
        return _ViewResult(nominal.length_mm)
    readings = np.concatenate([image[image > 0][::7] for image in images])
    nearest_mm = float(np.percentile(readings, 0.5)) * view.depth_scale
    nominal_score = nominal.score if _is_hand(nominal) else -math.inf
    measurements = {
        candidate: measure(images, candidate / unit)
        for candidate in _COMMON_UNITS_MM
        if max(candidate / unit, unit / candidate) >= (2 if candidate == 1 else _MIN_UNIT_RATIO)
        and _CANDIDATE_NEAREST_RANGE_MM[0] < nearest_mm * candidate / unit < _CANDIDATE_NEAREST_RANGE_MM[1]
    }
    scores = {candidate: each.score for candidate, each in measurements.items() if _is_hand(each)}
    best_score = max(scores.values(), default=-math.inf)
    if _TYPICAL_NEAREST_RANGE_MM[0] < nearest_mm < _TYPICAL_NEAREST_RANGE_MM[1]:
        min_score = max(RELIABLE_SCORE, nominal_score + _SCORE_MARGIN)
        for ratio in _list_focal_ratios(view):
            corrected = measure(images, focal_ratio=ratio)
            if (
                _is_hand(corrected, max(min_score, best_score))
                and not _REAL_LENGTH_RANGE_MM[0] < corrected.length_mm * ratio < _REAL_LENGTH_RANGE_MM[1]
                # An infant's hand is small along all three axes, and a focal length scales only x and y.
                and (ratio > 1 or corrected.score > measure(images, 1 / ratio).score + _SCORE_MARGIN / 2)
            ):
                return _ViewResult(corrected.length_mm, focal_ratio=ratio)
        if nominal.score < CONFIDENT_SCORE and _RELAXED_SCORE <= best_score < min_score:
            # A hand that is mostly occluded scores high only in a few frames.
            images = _sample_images(view, frame_count, _RETRY_SAMPLE_COUNT)
            candidate = max(scores, key=scores.__getitem__)
            measurements = {candidate: measure(images, candidate / unit)}
            min_score = max(_RETRY_SCORE, measure(images).score + _RETRY_SCORE_MARGIN)
    else:
        min_score = max(RELIABLE_SCORE if best_score >= RELIABLE_SCORE else _RELAXED_SCORE, nominal_score)
    lengths = {key: each.length_mm for key, each in measurements.items() if _is_hand(each, min_score)}
    units = sorted(lengths, key=lambda each: (each != 1, abs(math.log(lengths[each] / MEAN_HAND_LENGTH_MM))))
    return _ViewResult(lengths_by_unit={candidate: lengths[candidate] for candidate in units})


def _list_focal_ratios(view: ViewSource) -> list[float]:
    """Return the factors on the focal length that give `view` a common, clearly different field of view."""
    if not view.intrinsics_origin or view.camera.distortion_model == "fisheye":
        return []
    side = max(view.camera.width, view.camera.height)
    ratios = [
        side / 2 / math.tan(math.radians(angle / 2)) / view.camera.fx for angle in _COMMON_FIELDS_DEGREES
    ]
    return [ratio for ratio in ratios if max(ratio, 1 / ratio) >= _MIN_FOCAL_RATIO]


def _is_hand(measurement: HandMeasurement, min_score: float = -math.inf) -> bool:
    """Return whether `measurement` has a hand's size and at least `min_score`."""
    min_length, max_length = _HAND_LENGTH_RANGE_MM
    return measurement.score >= min_score and min_length <= measurement.length_mm <= max_length


def _format_focal_error(source: RecordingSource, view: ViewSource, length_mm: float, ratio: float) -> str:
    return (
        f"{source.name}: the focal length of {view.camera.name} in {view.intrinsics_origin} is probably "
        f"wrong. With fx {view.camera.fx:.0f}, the hand would be {length_mm * ratio:.0f} mm long; with "
        f"about {view.camera.fx * ratio:.0f}, a hand of normal size and shape is found. Pass the intrinsics "
        f"of the depth camera at the recorded resolution, {view.camera.width}x{view.camera.height}, and "
        f"check --depth-scale. {_OVERRIDE_ADVICE}"
    )


def _format_unit_error(
    source: RecordingSource, corrections: dict[int, Mapping[float, float]], confirmed_views: set[int]
) -> str:
    """`corrections` maps view indices to the hand's length in mm by unit, the most likely unit first."""
    units = [view.mm_per_value or view.depth_scale for view in source.views]
    index, lengths = next(iter(corrections.items()))
    (best_unit, length_mm), *alternatives = lengths.items()
    # A view without a reliable detection probably shares the error of one with the same unit.
    corrected = [
        next(iter(corrections.get(view, [best_unit])))
        if view in corrections or (unit == units[index] and view not in confirmed_views)
        else unit
        for view, unit in enumerate(units)
    ]
    option = ",".join(f"{unit:g}" for unit in (corrected if len(set(corrected)) > 1 else [best_unit]))
    others = ", ".join(f"{unit:g} ({length:.0f} mm)" for unit, length in alternatives)
    return (
        f"{source.name}: the depth unit of {source.views[index].camera.name} is probably wrong. At "
        f"{units[index]:g} mm per stored value, the hand would be "
        f"{length_mm * units[index] / best_unit:,.0f} mm long. Pass --depth-scale {option}, with which a "
        f"hand of {length_mm:.0f} mm is found."
        + (f" Check the sensor's unit, since a hand is also found with {others}." if others else "")
        + f" {_OVERRIDE_ADVICE}"
    )
