"""Comparison of predicted poses with ground truth, using the metrics of the hand pose literature."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labeltool import progress
from labeltool.io.arguments import NumbersArgument, PathArgument, PathsArgument, parse_numbers, parse_paths
from labeltool.io.frame_matching import compute_time_tolerance
from labeltool.io.output_files import open_output, prepare_output_path
from labeltool_datasets.annotations import pose_table, uvd
from labeltool_datasets.annotations.pose_table import RowKey
from labeltool_datasets.annotations.track_names import normalize_track_name
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.skeleton import ICVL16, NYU14
from labeltool_datasets.synchronization import find_matches

THRESHOLD_MM = 80.0

_MISSING_COST_MM = 200.0
_TrackPair = tuple[str | Path, str | Path]
"""A true track and a predicted one."""

# Text files have no joint names. 21 joints could be in any of three orders, so they are numbered.
_JOINTS_BY_COUNT = {len(skeleton.joints): skeleton.joints for skeleton in (NYU14, ICVL16)}


class _Poses(NamedTuple):
    """`values` is (rows, joints, 3) mm. `keys` identifies each row's frame; text files have none.

    `tracks` has each row's track name, or else its file.
    """

    joints: Sequence[str]
    values: FloatArray
    keys: list[RowKey] | None
    tracks: list[str | Path]


def evaluate(
    predicted: PathArgument,
    truth: PathsArgument,
    *,
    intrinsics: NumbersArgument = None,
    plot: PathArgument | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compare predicted poses with ground truth.

    Tracks pair by name. A true track whose name has no counterpart pairs with the nearest remaining one.

    Parameters
    ----------
    predicted
        A pose table or a u,v,d text file.
    truth
        One or more files of the same format, concatenated in order.
    intrinsics
        fx, fy, cx, cy in pixels. Required for u,v,d files.
    plot
        An image file to write with the success curves and per-joint errors.
    overwrite
        Replace `plot` even if it is not an unmodified earlier output.

    Returns
    -------
    dict[str, Any]
        `mean_mm` and `per_joint_mm` cover the ground-truth joints that have a prediction, and `missing` is
        the fraction that have none. `js80` and `fs80` are the areas under the joint and frame success curves
        up to 80 mm, where missing joints fail at every threshold. `frames` counts the frames with ground
        truth, once for each hand.
    """
    camera_intrinsics = parse_numbers(intrinsics, "--intrinsics")
    paths = parse_paths(truth)
    predictions, truth_parts = (
        _read_poses(Path(predicted), camera_intrinsics),
        [_read_poses(path, camera_intrinsics) for path in paths],
    )
    for path, part in zip(paths, truth_parts, strict=True):
        if (part.keys is None) != (predictions.keys is None):
            raise InputError(f"{predicted} and {path} must both be pose tables, or both u,v,d text files.")
        if part.joints != truth_parts[0].joints or (part.keys is None and part.joints != predictions.joints):
            raise InputError(f"{path} has other keypoints than the rest. Compare files of the same skeleton.")
    keys = None if predictions.keys is None else [key for part in truth_parts for key in part.keys or []]
    tracks = [track for part in truth_parts for track in part.tracks]
    ground_truth = _Poses(
        truth_parts[0].joints, np.concatenate([part.values for part in truth_parts]), keys, tracks
    )
    has_truth = np.isfinite(ground_truth.values.sum(axis=-1))
    aligned = _align_predictions(predictions, ground_truth, predicted)
    error = np.linalg.norm(aligned - ground_truth.values, axis=-1)
    has_error = np.isfinite(error)
    if not has_error.any():
        raise InputError(
            f"{predicted} has no frames and keypoints in common with {paths[0]}. Check the files."
        )
    per_joint = {
        name: float(error[has_error[:, i], i].mean())
        for i, name in enumerate(ground_truth.joints)
        if has_error[:, i].any()
    }
    missing = 1 - has_error.sum() / has_truth.sum()
    if missing > 0:
        progress.show_warning(
            f"{missing:.1%} of the true keypoints have no prediction, and are not in the mean."
        )
    if plot is not None:
        _plot_errors(prepare_output_path(plot, overwrite), *_collect_errors(error, has_truth), per_joint)
    return {
        **compute_scores(aligned, ground_truth.values),
        "per_joint_mm": per_joint,
        "frames": int(has_truth.any(axis=1).sum()),
        "missing": float(missing),
    }


def compute_scores(predicted: FloatArray, true: FloatArray) -> dict[str, float]:
    """Return `mean_mm`, `js80` and `fs80` of `predicted` against `true`, (N, J, 3) mm, NaN if unknown."""
    error = np.linalg.norm(predicted - true, axis=-1)
    joint_errors, frame_errors = _collect_errors(error, np.isfinite(true.sum(axis=-1)))
    return {
        "mean_mm": float(np.nanmean(error)),
        "js80": _compute_auc(joint_errors),
        "fs80": _compute_auc(frame_errors),
    }


def _collect_errors(error: FloatArray, has_truth: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """Return the `error` (N, J) values with ground truth, and each frame's maximum; missing is infinite."""
    errors = np.where(np.isfinite(error), error, np.inf)
    return errors[has_truth], np.where(has_truth, errors, 0).max(axis=1)[has_truth.any(axis=1)]


def _compute_auc(errors: FloatArray) -> float:
    """Return the exact area under the success curve of `errors` up to THRESHOLD_MM, normalized to 1."""
    return float(1 - np.minimum(errors, THRESHOLD_MM).mean() / THRESHOLD_MM)


def _read_poses(path: Path, intrinsics: Sequence[float]) -> _Poses:
    with translate_read_errors(path, "poses"):
        path.stat()
        table = pose_table.find_table(path)
    if table is None:
        values = uvd.read_lines(path).values
        if len(intrinsics) != 4:
            raise InputError(f"{path} holds pixels and depths. Pass the camera's --intrinsics FX,FY,CX,CY.")
        fx, fy, cx, cy = intrinsics
        points = Camera("of --intrinsics", 0, 0, fx, fy, cx, cy).unproject(values[..., :2], values[..., 2])
        count = points.shape[1]
        return _Poses(_JOINTS_BY_COUNT.get(count) or [f"joint_{i}" for i in range(count)], points, None, [])
    columns, rows = pose_table.find_joint_columns(table), {}
    track_column = table.find_column(pose_table.TRACK_COLUMN)
    for key, row in pose_table.iterate_frame_rows(table):
        track = normalize_track_name(table.get_text(row, track_column) or "") or path
        if (key, track) in rows:
            number = next(value for value in key[1:] if value is not None)
            raise InputError(f"{row.location} repeats frame {number}. Keep one row for each frame and track.")
        rows[key, track] = np.array(
            [table.get_point(row, axes) or (np.nan,) * 3 for axes in columns.values()]
        )
    values = np.reshape(list(rows.values()), (-1, len(columns), 3))
    return _Poses(list(columns), values, [key for key, _ in rows], [track for _, track in rows])


def _align_predictions(predictions: _Poses, ground_truth: _Poses, predicted_path: object) -> FloatArray:
    """Return `predictions` in the row and joint order of `ground_truth`, NaN where missing."""
    if predictions.keys is None or ground_truth.keys is None:
        if len(predictions.values) != len(ground_truth.values):
            raise InputError(
                f"{predicted_path} has {len(predictions.values)} poses, and the truth has "
                f"{len(ground_truth.values)}. "
                "Text files pair by line: pass all the true files, in order."
            )
        return predictions.values
    recordings = [{key.recording for key in keys} for keys in (predictions.keys, ground_truth.keys)]
    use_recording_names = max(map(len, recordings)) > 1
    if use_recording_names and any(None in names for names in recordings):
        raise InputError(
            f"Of {predicted_path} and the truth, one has several recordings. Give both a recording column."
        )
    columns = {joint: column for column, joint in enumerate(predictions.joints)}
    # Index -1, used for missing predictions, selects the NaN padding.
    padded = np.pad(predictions.values, ((0, 1), (0, 1), (0, 0)), constant_values=np.nan)
    values = padded[:, [columns.get(joint, -1) for joint in ground_truth.joints]]
    predicted_groups, true_groups = (
        _group_keys(poses, use_recording_names) for poses in (predictions, ground_truth)
    )
    rows = np.full(len(ground_truth.keys), -1)
    for recording, true_tracks in true_groups.items():
        matches, costs = {}, {}
        for true_track, true_keys in true_tracks.items():
            for track, keys in predicted_groups[recording].items():
                matches[true_track, track] = _match_rows(keys, list(true_keys.values()), predicted_path)
                offsets = values[matches[true_track, track]] - ground_truth.values[list(true_keys)]
                costs[true_track, track] = float(
                    np.fmin(np.linalg.norm(offsets, axis=-1), _MISSING_COST_MM).mean()
                )
        for pair in _pair_tracks(costs):
            rows[list(true_tracks[pair[0]])] = matches[pair]
    return values[rows]


def _group_keys(
    poses: _Poses, use_recording_names: bool
) -> dict[str | None, dict[str | Path, dict[int, RowKey]]]:
    """Return the keys of `poses` by recording, track and row."""
    groups: dict[str | None, dict[str | Path, dict[int, RowKey]]] = defaultdict(lambda: defaultdict(dict))
    for row, (key, track) in enumerate(zip(poses.keys or [], poses.tracks, strict=True)):
        groups[key.recording if use_recording_names else None][track][row] = key
    return groups


def _pair_tracks(costs: Mapping[_TrackPair, float]) -> list[_TrackPair]:
    """Return the pairs of equal names, and then the remaining ones of the lowest `costs`."""
    pairs: dict[str | Path, str | Path] = {}
    for true_track, track in sorted(costs, key=lambda pair: (pair[0] != pair[1], costs[pair])):
        # Several files without track names may be consecutive parts of one track.
        if true_track not in pairs and (isinstance(true_track, Path) or track not in pairs.values()):
            pairs[true_track] = track
    return list(pairs.items())


def _match_rows(
    predicted_keys: dict[int, RowKey], true_keys: list[RowKey], predicted_path: object
) -> np.ndarray:
    """Return the row of `predicted_keys` for each of `true_keys` of one recording, or -1."""
    for field in ("source_frame", "timestamp", "frame"):
        predicted, true = (
            np.array([getattr(key, field) for key in keys], float)
            for keys in (predicted_keys.values(), true_keys)
        )
        if np.isfinite([*predicted, *true]).all() and len(np.unique(predicted)) == len(predicted):
            order = np.argsort(predicted)
            # Either table may omit frames, so the period is the shorter one.
            tolerance = (
                min(map(compute_time_tolerance, (predicted[order], np.sort(true))))
                if field == "timestamp"
                else 0
            )
            matches = find_matches(predicted[order], true, tolerance)
            return np.where(matches >= 0, np.array(list(predicted_keys))[order[matches]], -1)
    raise InputError(
        f"{predicted_path} and the truth have none of the columns frame, source_frame and timestamp_s in "
        "common. Fill in one of them in both."
    )


def _plot_errors(
    path: Path, joint_errors: FloatArray, frame_errors: FloatArray, per_joint: dict[str, float]
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    thresholds = np.linspace(0, THRESHOLD_MM, 321)
    for name, errors in (("Keypoints", joint_errors), ("Frames, by their worst keypoint", frame_errors)):
        fraction = np.searchsorted(np.sort(errors), thresholds, side="right") / len(errors)
        curves.plot(thresholds, fraction, label=f"{name} (area {_compute_auc(errors):.3f})")
    curves.set(
        xlabel="Threshold (mm)", ylabel="Fraction within threshold", xlim=(0, THRESHOLD_MM), ylim=(0, 1.01)
    )
    curves.grid(alpha=0.3)
    curves.legend(loc="lower right")
    bars.bar(range(len(per_joint)), list(per_joint.values()))
    bars.set_xticks(range(len(per_joint)), list(per_joint), rotation=60, ha="right", parse_math=False)
    bars.set_ylabel("Mean error (mm)")
    try:
        with open_output(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:] or "png", dpi=130)
    except ValueError as error:
        raise InputError(f"{path} has no supported image extension. Use .png, .svg or .pdf.") from error
