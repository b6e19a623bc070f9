"""Per-joint combination of user labels and predictions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from labeltool import progress
from labeltool.artifacts import staleness
from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.io.frame_matching import get_image_indices
from labeltool.store import Label, Project, Recording, Track
from labeltool.store.atomic_io import READ_ONLY_ERRNOS
from labeltool.store.consensus import TOLERANCE_MM, consensus
from labeltool_datasets.annotations.pose_sequence import JointSource, PoseSequence
from labeltool_datasets.annotations.track_names import normalize_track_name
from labeltool_datasets.errors import InputError


def select_recordings(project: Project, name: str | None) -> list[Recording]:
    """Return the recording `name`, or all recordings; raise InputError if there are none."""
    if name is None and not project.recordings:
        raise InputError(f"{project.path} has no recordings yet. Add one with `labeltool import`.")
    return project.recordings.select(name)


def update_stale_poses(project: Project, recordings: Iterable[Recording]) -> Project:
    """Update the poses if those of `recordings` are stale, and return the project to read them from.

    For a read-only `project`, that is a view with temporary artifacts.
    """
    # The labels of every recording affect the keypoint definition, and through it all poses.
    labeled = [
        project.recordings[name] for name, count in project.labels.count_labeled_frames().items() if count
    ]
    tracks = {track.key: track for recording in (*recordings, *labeled) for track in recording.tracks}
    are_poses_stale = any(staleness.are_poses_stale(project, track) for track in tracks.values())
    if not (are_poses_stale or staleness.is_definition_stale(project)):
        return project
    from labeltool.engine import pipeline

    progress.show_info("Updating the poses to the current labels and model.")
    fit = not staleness.has_raw_predictions(project)
    try:
        pipeline.update_poses(pipeline.Context(project), fit)
    except OSError as error:
        if error.errno not in READ_ONLY_ERRNOS:
            raise
        project = project.copy_with_temporary_stores()
        pipeline.update_poses(pipeline.Context(project), fit)
    return project


def select_tracks(
    project: Project, recordings: Sequence[Recording], name: str | None
) -> list[tuple[str, Track]]:
    """Return the tracks of `recordings` with their names: all, or those named `name`.

    Call `update_stale_poses` first, since it may add and rename tracks.
    """
    tracks = [item for recording in recordings for item in get_tracks_by_name(project, recording).items()]
    selected = [item for item in tracks if name is None or item[0] == normalize_track_name(name)]
    if not selected:
        owner = repr(recordings[0].name) if len(recordings) == 1 else project.path
        names = ", ".join(sorted({track_name for track_name, _ in tracks}))
        raise InputError(f"{owner} has no track {name!r}. Pass --track with one of: {names}.")
    return selected


def load_pose_sequence(
    project: Project,
    track_name: str,
    track: Track,
    *,
    refined: bool = False,
    people_only: bool = False,
    max_error: float | None = None,
    drafts: bool = False,
) -> PoseSequence:
    """Return the poses of `track`: user labels where they exist and predictions elsewhere.

    `store.consensus` combines the labels of several annotators. With `refined`, the fitted pose replaces user
    labels too, unless it predates them. `people_only` and `max_error` (a frame's expected error in mm) omit
    predictions, and then only frames with at least one joint are listed. Unconfirmed labels count only with
    `drafts`. Call `update_stale_poses` first.
    """
    from labeltool.artifacts.poses import load_poses

    recording = track.recording
    title = recording.name if len(recording.tracks) == 1 else f"{recording.name} (track {track_name})"
    shape = (recording.frame_count, len(project.skeleton.joints))
    joints = np.full((*shape, 3), np.nan)
    error = np.full(shape, np.nan)
    frame_error = np.full(recording.frame_count, np.nan)
    poses = load_poses(project, track) if refined or not people_only else None
    if poses is not None:
        joints[:], error[:], frame_error[:] = poses.joints, poses.error, poses.frame_error
        if np.isnan(poses.frame_error).all():
            progress.show_warning(f"No hand was found in {title}, so it has no predictions.")
        elif not poses.is_fitted:
            progress.show_warning(
                f"{title} has unfitted network predictions; `labeltool propagate` fits them."
            )
    elif refined and not any(load_poses(project, other) for other in recording.tracks):
        raise InputError(
            f"{recording.name!r} has no fitted poses to export. Run `labeltool propagate` first."
        )
    elif not people_only:
        progress.show_warning(f"{title} has only user labels; `labeltool propagate` fills in the rest.")
    if max_error is not None:
        joints[~(frame_error <= max_error)] = np.nan

    labels = _combine_labels(project, track, drafts)
    sources = np.where(np.isnan(joints[..., 0]), JointSource.NONE, JointSource.MACHINE).astype(np.uint8)
    occluded = np.zeros(shape, bool)
    refined_frames = _find_refined_frames(project, track, labels) if refined else set()
    for label in labels:
        if label.frame in refined_frames:
            sources[label.frame, sources[label.frame] > 0] = JointSource.REFINED
        for index, name in enumerate(project.skeleton.joints):
            joint = label.joints.get(name)
            cell = (label.frame, index)
            occluded[cell] = joint is not None and joint.occluded
            if label.state == "no_hand" or (joint and joint.absent):
                sources[cell] = JointSource.NONE
            elif joint and joint.position and sources[cell] != JointSource.REFINED:
                joints[cell], error[cell] = joint.position, np.nan
                sources[cell] = JointSource.HUMAN if joint.source == "placed" else JointSource.ACCEPTED
    if people_only:
        sources[sources == JointSource.MACHINE] = JointSource.NONE
    joints[sources == JointSource.NONE] = error[sources == JointSource.NONE] = np.nan
    frame_error[np.isnan(error).all(axis=1)] = np.nan

    clicks = {} if refined else _collect_clicks(project, recording, labels)
    is_listed = (sources.max(axis=1) > 0) | (not people_only and max_error is None)
    is_listed[[frame for frame, _ in clicks]] = True
    return PoseSequence(
        recording=recording.name,
        track=track_name,
        skeleton=project.skeleton,
        rig=recording.rig,
        views=tuple(view for view, camera in enumerate(recording.cameras) if camera.posed),
        frame_indices=np.flatnonzero(is_listed),
        timestamps=recording.timestamps,
        source_frames=recording.source_numbers,
        storage_indices=get_image_indices(recording),
        joints=joints,
        sources=sources,
        occluded=occluded,
        error=error,
        frame_error=frame_error,
        annotators={label.frame: label.annotator for label in labels},
        clicks=clicks,
        depth=recording.depth,
        color_cameras=recording.color_cameras,
    )


def _combine_labels(project: Project, track: Track, drafts: bool) -> list[Label]:
    """Return the consensus label of each frame, and report the drafts and conflicts that it omits."""
    recording = track.recording
    labels = project.labels.all(recording.name, track.id)
    combined = {frame: label for (_, frame), label in consensus(labels, track.id).items()}
    if not drafts and (draft_count := sum(label.state == "draft" for label in combined.values())):
        combined = {frame: label for frame, label in combined.items() if label.state != "draft"}
        progress.show_warning(
            f"The unconfirmed labels on {draft_count} frames of {recording.name} are omitted. Confirm them "
            "in the editor, or pass --drafts."
        )
    disputed_frames = {
        label.frame
        for label in labels
        if (result := combined.get(label.frame))
        and result.state == label.state != "no_hand"
        and label.joints.keys() - result.joints.keys()
    }
    if disputed_frames:
        progress.show_warning(
            f"Annotators disagree by over {TOLERANCE_MM:g} mm on {len(disputed_frames)} frames of "
            f"{recording.name}, so those keypoints count as unlabeled. `labeltool conflicts` lists them."
        )
    return list(combined.values())


def _find_refined_frames(project: Project, track: Track, labels: Iterable[Label]) -> set[int]:
    """Return the frames of `labels` whose stored poses were fitted with their current labels."""
    frames = {label.frame for label in labels}
    unapplied_frames = frames & staleness.find_frames_with_unapplied_labels(project, track)
    if unapplied_frames:
        progress.show_warning(
            f"{len(unapplied_frames)} labels of {track.recording.name} are written as they are, not refined. "
            "`labeltool propagate` fits new labels, but never those of test frames."
        )
    return frames - unapplied_frames


def _collect_clicks(
    project: Project, recording: Recording, labels: Iterable[Label]
) -> dict[tuple[int, int], dict[int, tuple[float, float, bool]]]:
    """Return the clicks of placed joints as (u, v, occluded), by (frame, view) and joint index."""
    clicks_by_view: dict[tuple[int, int], dict[int, tuple[float, float, bool]]] = defaultdict(dict)
    for label in labels:
        for index, name in enumerate(project.skeleton.joints):
            joint = label.joints.get(name)
            clicks = joint.clicks if joint and joint.source == "placed" and not joint.absent else ()
            # If several annotators clicked in one view, the projection of their consensus is used instead.
            if len({click.camera for click in clicks}) < len(clicks):
                continue
            for click in clicks:
                view = recording.get_view_index(click.camera)
                clicks_by_view[label.frame, view][index] = (click.u, click.v, click.occluded)
    return dict(clicks_by_view)
