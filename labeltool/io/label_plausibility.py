"""The plausibility check of imported labels, for every format.

It finds errors that affect a whole file, such as another unit, coordinate frame or camera. It accepts a
minority of wrong labels and offsets of a few centimeters, which the audit reports.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labeltool.io.depth_agreement import Agreement, compute_click_agreement, is_clearly_better
from labeltool.store import JointLabel, Label, Project, Recording
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.errors import InputError
from labeltool_model.array_utils import sample_evenly

MAX_SURFACE_DISTANCE_MM = 100.0
MAX_OCCLUDER_DISTANCE_MM = 300.0
"""A joint up to this far behind a surface may be occluded by it."""
MAX_RAY_DISTANCE_MM = 40.0
"""The limit on the distance of a triangulated joint from its clicks' rays."""
MAX_HAND_RADIUS_MM = 200.0
"""The limit on the median distance of a hand's joints from their center."""

_SAMPLE_SIZE = 15
_CLOUD_WIDTH_PIXELS = 160
_MIN_CAMERA_DISTANCE_MM = 100.0
# (joint count, minimum extent in mm). A child's fist is about 60 mm across, and a pinch 10 mm.
_MIN_EXTENTS_MM = ((12, 35.0), (2, 3.0))
_SCALE_CAUSES = {
    10.0: "Their unit is probably centimeters: pass --unit cm.",
    25.4: "Their unit is probably inches: convert them to millimeters.",
    1000.0: "Their unit is probably meters: pass --unit m.",
    0.1: "They are probably 10 times too large: check --unit.",
    0.001: "They are probably 1000 times too large: check --unit.",
}
_SKIP_ADVICE = "If the labels are right, pass --no-plausibility-check."


class _DepthFrame(NamedTuple):
    """One frame's views with depth, by camera name: images (H, W) in mm, and points (N, 3) in world mm."""

    cameras: dict[str, Camera]
    depths: dict[str, FloatArray]
    clouds: dict[str, FloatArray]


def check_coordinates(records: Sequence[KeypointRecord]) -> None:
    """Raise InputError if `records` of one file have placeholders, or pixels normalized to 0 to 1."""
    pixels = [record for record in records if record.coordinate_space != "xyz"]
    if len(pixels) > 1 and all(abs(value) <= 1.5 for record in pixels for value in record.values[:2]):
        raise InputError(
            f"{pixels[0].location}: all image coordinates are between about 0 and 1, so they are probably "
            "normalized. Multiply them by the depth image's width and height."
        )
    for location, group in groupby(records, lambda record: record.location):
        pose = list(group)
        placeholders = [record for record in pose if _is_placeholder(record)]
        if len(placeholders) == 1 and len(pose) > 1 and pose[0].coordinate_space == "xyz":
            # The world origin may lie on one joint, such as the wrist.
            others = [record.values for record in pose if record is not placeholders[0]]
            if np.linalg.norm(np.median(others, axis=0) - placeholders[0].values) < MAX_HAND_RADIUS_MM:
                continue
        if placeholders:
            coordinates = ", ".join(f"{value:g}" for value in placeholders[0].values)
            raise InputError(
                f"{location}: {placeholders[0].joint} is at ({coordinates}), which is probably a placeholder "
                "for a missing keypoint. Leave its coordinates empty, or omit it."
            )


def check_labels(project: Project, path: Path, labels: Sequence[Label], coordinate_space: str) -> None:
    """Raise InputError if most `labels` of a recording contradict its depth.

    `coordinate_space` is that of the KeypointRecords in `path`, which the labels were built from.
    """
    hand_joints = {
        joint
        for joint, anchor in zip(project.skeleton.joints, project.skeleton.anchors, strict=True)
        if np.isfinite(anchor).all()
    }
    for name in dict.fromkeys(label.recording for label in labels):
        recording = project.recordings[name]
        candidates = [
            label for label in labels if label.recording == name and recording.is_present[label.frame].any()
        ]
        indices = sample_evenly(np.arange(len(candidates)), _SAMPLE_SIZE)
        samples = [
            (candidates[index], _load_depth_frame(recording, candidates[index].frame)) for index in indices
        ]
        if coordinate_space == "uv":
            _check_camera_assignment(path, recording, candidates, hand_joints)
            _check_clicks(path, samples, hand_joints)
        else:
            _check_positions(path, samples, coordinate_space == "xyz")


def _is_placeholder(record: KeypointRecord) -> bool:
    """Return whether all coordinates of `record` have one value, such as 0, -1 or 9999."""
    first, *others = record.values
    is_sentinel = first <= 0 or (first >= 999 and record.coordinate_space == "xyz")
    return is_sentinel and all(value == first for value in others)


def _load_depth_frame(recording: Recording, frame: int) -> _DepthFrame:
    depth_frame = _DepthFrame({}, {}, {})
    for view, camera in enumerate(recording.cameras_at(frame)):
        if not camera.posed:
            continue
        depth, step = recording.depth(frame, view), max(camera.width // _CLOUD_WIDTH_PIXELS, 1)
        v, u = np.multiply(np.nonzero(depth[::step, ::step]), step)
        points = camera.unproject(np.stack([u, v], axis=1), depth[v, u])
        points = points[np.isfinite(points).all(axis=1)]
        if len(points):
            depth_frame.cameras[camera.name], depth_frame.depths[camera.name] = camera, depth.astype(float)
            depth_frame.clouds[camera.name] = points
    return depth_frame


def _get_positions(joints: Mapping[str, JointLabel]) -> FloatArray:
    """Return the (N, 3) positions in world mm of the `joints` that have one."""
    return np.reshape([joint.position for joint in joints.values() if joint.position], (-1, 3))


def _exceeds_limit(values: Sequence[float], limit: float) -> bool:
    """Return whether most `values`, not counting NaN, exceed `limit`."""
    return bool(np.sum(np.greater(values, limit)) > np.sum(~np.isnan(values)) / 2)


def _compute_median(values: Sequence[float] | FloatArray) -> float:
    """Return the lower median of `values` without NaN, or NaN if there are none."""
    known_values = np.asarray(values, float)[~np.isnan(values)]
    return float(np.quantile(known_values, 0.5, method="lower")) if len(known_values) else np.nan


def _compute_surface_distance(depth_frame: _DepthFrame, points: FloatArray) -> float:
    """Return the median distance in mm of `points` (N, 3), world mm, from the surfaces in `depth_frame`.

    A point that may be occluded counts as 0. One just outside the fields of view is ignored.
    """
    if not depth_frame.cameras or not len(points):
        return np.nan
    distances = np.full(len(points), np.inf)
    is_in_view, is_next_to_view = np.zeros((2, len(points)), bool)
    for name, camera in depth_frame.cameras.items():
        cloud = depth_frame.clouds[name]
        squared = (cloud**2).sum(axis=1) - 2 * points @ cloud.T + (points**2).sum(axis=1)[:, None]
        distances = np.minimum(distances, np.sqrt(squared.min(axis=1).clip(0)))
        pixels, z = camera.project(points), camera.to_camera(points)[:, 2]
        offsets = np.abs((pixels + 0.5) / (camera.width, camera.height) - 0.5).max(axis=1)
        is_inside = offsets < 0.5
        u, v = np.where(is_inside[:, None], pixels, 0).round().astype(int).T
        surface_z = np.where(is_inside, depth_frame.depths[name][v, u], 0)
        distances[(surface_z > 0) & (z > surface_z) & (z < surface_z + MAX_OCCLUDER_DISTANCE_MM)] = 0
        is_in_view |= is_inside
        is_next_to_view |= (offsets < 1.5) & (z > _MIN_CAMERA_DISTANCE_MM)
    distances[is_next_to_view & ~is_in_view & (distances > MAX_SURFACE_DISTANCE_MM)] = np.nan
    return _compute_median(distances)


def _find_small_extent(poses: Sequence[FloatArray]) -> float | None:
    """Return the median extent in mm of `poses`, each (N, 3) in mm, if it is too small for a hand."""
    for joint_count, min_extent in _MIN_EXTENTS_MM:
        extents = [
            np.linalg.norm(pose[:, None] - pose, axis=-1).max() for pose in poses if len(pose) >= joint_count
        ]
        if extents and np.median(extents) < min_extent:
            return float(np.median(extents))
    return None


def _check_positions(path: Path, samples: Sequence[tuple[Label, _DepthFrame]], is_world_frame: bool) -> None:
    poses = [_get_positions(label.joints) for label, _ in samples]
    depth_frames = [depth_frame for _, depth_frame in samples]
    distances = list(map(_compute_surface_distance, depth_frames, poses, strict=True))
    if (extent := _find_small_extent(poses)) is not None:
        symptom = f"the labeled hands are only {extent:.3g} mm across"
    elif _exceeds_limit(distances, MAX_SURFACE_DISTANCE_MM):
        symptom = f"the labels are about {np.nanmedian(distances):,.0f} mm from any surface in the depth"
    else:
        return
    cause = (
        "Check their unit (--unit), their coordinate frame, and that they are of this recording and camera."
    )
    best_distance = MAX_SURFACE_DISTANCE_MM / 2
    for description, transform in _iterate_corrections(depth_frames) if is_world_frame else ():
        corrected = list(map(transform, depth_frames, poses, strict=True))
        distances = list(map(_compute_surface_distance, depth_frames, corrected, strict=True))
        if _find_small_extent(corrected) is None and (distance := _compute_median(distances)) < best_distance:
            cause, best_distance = description, distance
    raise InputError(f"{path}: {symptom}. {cause} {_SKIP_ADVICE}")


def _iterate_corrections(
    depth_frames: Sequence[_DepthFrame],
) -> Iterator[tuple[str, Callable[[_DepthFrame, FloatArray], FloatArray]]]:
    """Yield each common error's description, and a function that corrects it in (N, 3) points."""

    def scale_points(factors: float | Sequence[float], _: _DepthFrame, points: FloatArray) -> FloatArray:
        return points * factors

    def convert_to_world(camera: str, depth_frame: _DepthFrame, points: FloatArray) -> FloatArray:
        return depth_frame.cameras[camera].to_world(points) if camera in depth_frame.cameras else points[:0]

    for factor, description in _SCALE_CAUSES.items():
        yield description, partial(scale_points, factor)
    for axes, signs in {"y": (1, -1, 1), "z": (1, 1, -1), "y and z": (1, -1, -1)}.items():
        yield (
            f"Their axes probably differ from the world frame's: negate {axes}.",
            partial(scale_points, signs),
        )
    for camera in dict.fromkeys(name for depth_frame in depth_frames for name in depth_frame.cameras):
        description = (
            f"They are probably in the frame of the camera {camera!r}: convert them to the world frame."
        )
        yield description, partial(convert_to_world, camera)


def _check_camera_assignment(
    path: Path, recording: Recording, labels: Sequence[Label], hand_joints: set[str]
) -> None:
    """Raise InputError if the clicks of a camera lie on a hand only in another camera's depth."""
    cameras, assignments = recording.cameras, {}
    for view, camera in enumerate(cameras if len(cameras) > 1 else ()):
        clicked = [
            (label.frame, pixels)
            for label in labels
            if recording.is_present[label.frame, view]
            and (pixels := _get_visible_pixels(label, camera.name, hand_joints))
        ]
        samples = [clicked[index] for index in sample_evenly(np.arange(len(clicked)), _SAMPLE_SIZE)]
        stated = _compute_agreements(recording, view, samples)
        if not samples or np.concatenate(stated).all():
            continue
        hit_counts = {
            other.name: np.concatenate(agreements).sum()
            for index, other in enumerate(cameras)
            if index != view
            and is_clearly_better(agreements := _compute_agreements(recording, index, samples), stated)
        }
        if hit_counts:
            assignments[camera.name] = max(hit_counts, key=hit_counts.__getitem__)
    if assignments:
        stated_name, name = next(iter(assignments.items()))
        raise InputError(
            f"{path}: the clicks given for {stated_name} lie on the hand in the images of {name} instead, so "
            "the cameras are probably misnamed. Correct --camera, or assign the file's names as in --cameras "
            f"{','.join(map('='.join, assignments.items()))}, and list its other cameras too. {_SKIP_ADVICE}"
        )


def _get_visible_pixels(label: Label, camera: str, joints: set[str]) -> list[tuple[float, float]]:
    return [
        (click.u, click.v)
        for name, joint in label.joints.items()
        for click in joint.clicks
        if name in joints and click.camera == camera and not click.occluded
    ]


def _compute_agreements(
    recording: Recording, view: int, samples: Sequence[tuple[int, list[tuple[float, float]]]]
) -> list[Agreement]:
    """Return the agreement with `view` of each sample, which is a frame and its clicked pixels."""
    return [
        compute_click_agreement(recording.cameras[view], recording.depth(frame, view), np.array(pixels))
        for frame, pixels in samples
    ]


def _check_clicks(path: Path, samples: Sequence[tuple[Label, _DepthFrame]], hand_joints: set[str]) -> None:
    ray_distances, surface_distances, radii = [], [], []
    for label, depth_frame in samples:
        click_ray_distances, click_surface_distances = [], []
        for joint in label.joints.values():
            clicks = [click for click in joint.clicks if click.camera in depth_frame.cameras]
            for click in clicks:
                camera = depth_frame.cameras[click.camera]
                measure = partial(
                    _compute_ray_distance, camera.center, camera.compute_ray((click.u, click.v))
                )
                if joint.position and len(clicks) > 1:
                    click_ray_distances.append(measure(np.array([joint.position])))
                elif not joint.position and not click.occluded:
                    click_surface_distances.append(measure(depth_frame.clouds[click.camera]))
        positions = _get_positions(label.joints)
        ray_distances.append(_compute_median(click_ray_distances))
        surface_distances.append(
            _compute_median(click_surface_distances)
            if len(click_surface_distances) > len(positions)
            else _compute_surface_distance(depth_frame, positions)
        )
        hand = _get_positions({name: joint for name, joint in label.joints.items() if name in hand_joints})
        offsets = hand - np.median(hand, axis=0) if len(hand) >= 5 else hand[:0]
        radii.append(_compute_median(np.linalg.norm(offsets, axis=1)))
    for values, limit, symptom in (
        (
            ray_distances,
            MAX_RAY_DISTANCE_MM,
            "the rays of a keypoint's clicks miss their intersection by {} mm",
        ),
        (
            surface_distances,
            MAX_SURFACE_DISTANCE_MM,
            "the clicks are about {} mm from any surface in the depth",
        ),
        (radii, MAX_HAND_RADIUS_MM, "the clicked surfaces form a hand with a radius of {} mm"),
    ):
        if _exceeds_limit(values, limit):
            raise InputError(
                f"{path}: {symptom.format(round(np.nanmedian(values)))}. They are probably of another camera "
                "or recording, or of images of another size. Check --camera, --cameras and --recording, and "
                f"the calibration with `labeltool check-rig`. {_SKIP_ADVICE}"
            )


def _compute_ray_distance(origin: FloatArray, direction: FloatArray, points: FloatArray) -> float:
    """Return the least distance in mm of `points` (N, 3) from the line along the unit vector `direction`."""
    return float(np.linalg.norm(np.cross(points - origin, direction), axis=1).min())
