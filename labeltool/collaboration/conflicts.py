"""Detection and resolution of conflicting labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.collaboration.agreement import compute_joint_distances, find_shared_instances
from labeltool.io.pose_assembly import select_tracks
from labeltool.store import Label, Project, ProjectLike, as_project
from labeltool.store.consensus import TOLERANCE_MM
from labeltool.store.track import FIRST_TRACK_ID
from labeltool_datasets.errors import InputError

_FINISHED_STATES = ("confirmed", "no_hand")


@dataclass(frozen=True)
class Conflict:
    recording: str
    frame: int
    reason: str
    joints: tuple[str, ...]
    labels: tuple[Label, Label]
    track_name: str = ""
    """Set by `conflicts`."""

    @property
    def track(self) -> int:
        return self.labels[0].track


def conflicts(project: ProjectLike, tolerance_mm: float = TOLERANCE_MM) -> list[Conflict]:
    """List the label conflicts that need a manual decision.

    Parameters
    ----------
    project
        The project or its directory.
    tolerance_mm
        The maximum distance between two labels of a joint. The default exceeds normal click noise.

    Returns
    -------
    list[Conflict]
        Conflicts ordered by recording, frame and track.
    """
    if not tolerance_mm >= 0:
        raise InputError(f"The tolerance {tolerance_mm} is not a distance. Give 0 or more millimeters.")
    project = as_project(project)
    summaries = project.labels.list_summaries()
    forked_instances = {row.instance_id for row in summaries if row.is_forked}
    shared_instances = set(find_shared_instances(row for row in summaries if row.state in _FINISHED_STATES))
    all_conflicts = [
        conflict
        for instance in forked_instances
        for conflict in find_frame_conflicts(project, *instance, tolerance_mm)
    ]
    for labels in project.labels.iterate_frame_labels(shared_instances - forked_instances):
        all_conflicts += _find_annotator_conflicts(labels, tolerance_mm)
    names = {
        (recording, track.id): name
        for recording in {conflict.recording for conflict in all_conflicts}
        for name, track in get_tracks_by_name(project, project.recordings[recording]).items()
    }
    return [
        replace(conflict, track_name=names.get((conflict.recording, conflict.track), ""))
        for conflict in sorted(all_conflicts, key=lambda conflict: conflict.labels[0].instance_id)
    ]


def find_frame_conflicts(
    project: Project,
    recording: str,
    frame: int,
    track: int = FIRST_TRACK_ID,
    tolerance_mm: float = TOLERANCE_MM,
) -> Iterator[Conflict]:
    labels = project.labels.get_frame_labels(recording, frame, track)
    for label in labels:
        yield from _find_version_conflicts(project, recording, frame, track, label.annotator)
    yield from _find_annotator_conflicts(labels, tolerance_mm)


def settle(
    project: ProjectLike,
    recording: str,
    frame: int,
    keep: str,
    *,
    older: bool = False,
    track: str | int | None = None,
) -> None:
    """Resolve a frame's conflicts by keeping one annotator's label. That annotator can undo this.

    Parameters
    ----------
    project
        The project or its directory.
    recording
        The recording's name.
    frame
        The frame index.
    keep
        The annotator whose label to keep.
    older
        If the annotator labeled the frame in two copies, keep the older version instead of the newer.
    track
        The name or ID of the track whose labels conflict; required if those of several do. Labels of other
        tracks are kept.
    """
    project = as_project(project)
    keep = project.resolve_annotator(keep)
    if not isinstance(track, int):
        track = _find_disputed_track(project, recording, frame, track)
    versions = project.labels.get_conflicting_versions(recording, frame, keep, track)
    if not versions:
        labels = project.labels.get_frame_labels(recording, frame, track)
        names = ", ".join(label.annotator for label in labels) or "nobody"
        raise InputError(f"{keep!r} has no label on frame {frame} of {recording!r}. Choose from: {names}.")
    project.labels.resolve_conflict(versions[-1 if older else 0], keep)


def _find_disputed_track(project: Project, recording: str, frame: int, name: str | None) -> int:
    """Return the ID of the track `name`, or else of the only one that needs a decision in `frame`."""
    ids = {each: track.id for each, track in select_tracks(project, [project.recordings[recording]], name)}
    label_counts = {each: len(project.labels.get_frame_labels(recording, frame, ids[each])) for each in ids}
    names = [each for each in ids if any(find_frame_conflicts(project, recording, frame, ids[each]))]
    names = names or [each for each in ids if label_counts[each] == max(label_counts.values())]
    if len(names) > 1:
        raise InputError(
            f"Frame {frame} of {recording!r} has several tracks to choose from. Pass --track with one of: "
            f"{', '.join(names)}."
        )
    return ids[names[0]]


def _find_version_conflicts(
    project: Project, recording: str, frame: int, track: int, annotator: str
) -> Iterator[Conflict]:
    current, *others = project.labels.get_conflicting_versions(recording, frame, annotator, track)
    for other in others:
        joints = tuple(
            joint for joint in project.skeleton.joints if current.joints.get(joint) != other.joints.get(joint)
        )
        if joints or current.state != other.state:
            reason = f"{annotator} changed this frame in two copies; the newer version counts"
            yield Conflict(recording, frame, reason, joints, (current, other))


def _find_annotator_conflicts(labels: list[Label], tolerance_mm: float) -> Iterator[Conflict]:
    for first, second in combinations([label for label in labels if label.state in _FINISHED_STATES], 2):
        yield from _compare_labels(first, second, tolerance_mm)


def _compare_labels(first: Label, second: Label, tolerance_mm: float) -> Iterator[Conflict]:
    def make_conflict(description: str, joints: tuple[str, ...] = ()) -> Conflict:
        reason = f"{first.annotator} and {second.annotator} {description}"
        return Conflict(first.recording, first.frame, reason, joints, (first, second))

    if first.state != second.state:
        yield make_conflict("disagree on whether there is a hand")
    elif first.state == "confirmed":
        distances = compute_joint_distances(first, second)
        distant_joints = tuple(joint for joint, distance in distances.items() if distance > tolerance_mm)
        if distant_joints:
            yield make_conflict(f"are up to {max(distances.values()):.0f} mm apart", distant_joints)
        disputed_joints = tuple(
            name
            for name, joint in first.joints.items()
            if name in second.joints and joint.absent != second.joints[name].absent
        )
        if disputed_joints:
            yield make_conflict("disagree on whether a keypoint is absent", disputed_joints)
