"""The review list: conflicts between labels, followed by the labels that the audit flagged."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from labeltool.artifacts.reports import load_audit
from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.collaboration.conflicts import Conflict, conflicts, find_frame_conflicts
from labeltool.store import Label, Project, Track
from labeltool.store.label import FrameId, InstanceId, Point
from labeltool.store.track import FIRST_TRACK_ID

LabelKey = tuple[str, int, str, int]
"""A recording, a frame, an annotator and a track ID."""


@dataclass(frozen=True)
class ReviewFlag:
    recording: str
    frame: int
    annotator: str
    track: int
    reasons: list[str]
    correction: dict[str, Point]
    """The joint positions that the audit or the conflicting label proposes, in world mm."""
    conflicting_label: Label | None = None
    """The other label of a conflict; None for an audit flag."""

    @property
    def frame_id(self) -> FrameId:
        return self.recording, self.frame

    @property
    def instance_id(self) -> InstanceId:
        return self.recording, self.frame, self.track

    @property
    def label_key(self) -> LabelKey:
        return self.recording, self.frame, self.annotator, self.track

    @property
    def key(self) -> InstanceId | LabelKey:
        """An identifier that is stable while the label is edited."""
        return self.instance_id if self.conflicting_label else self.label_key

    @property
    def label_names(self) -> tuple[str, str]:
        """The display names of this label and of `conflicting_label`."""
        other_annotator = self.conflicting_label.annotator if self.conflicting_label else ""
        return (
            ("the newer", "the older")
            if other_annotator == self.annotator
            else (f"{self.annotator}'s", f"{other_annotator}'s")
        )


class ReviewItems(NamedTuple):
    conflicts: dict[InstanceId, ReviewFlag | None]
    """None marks a resolved conflict."""
    audit_flags: dict[LabelKey, tuple[ReviewFlag, str]]
    """The audit's flags by descending score, each with the ID of the audited edit."""
    versions: dict[LabelKey, str]
    """The edit ID of each current label, in the recordings that have flags."""
    track_names: dict[tuple[str, int], str]
    """The names by recording and track ID, in the recordings that have flags and several tracks."""


def find_review_items(project: Project) -> ReviewItems:
    """Return the conflicts and audit flags of `project`. The time is linear in the label count."""
    audit, joint_names, audit_flags = load_audit(project), set(project.skeleton.joints), {}
    rows = [row for row in (audit["frames"] if audit else []) if row["flagged"]]
    for row in sorted(rows, key=lambda row: -row["score"]):
        correction = {
            name: tuple(position) for name, position in row["correction"].items() if name in joint_names
        }
        track_id = row.get("track_id", FIRST_TRACK_ID)  # An audit by an earlier release has none.
        flag = ReviewFlag(
            row["recording"], row["frame"], row["annotator"], track_id, row["reasons"], correction
        )
        audit_flags[flag.label_key] = flag, row["edit"]
    conflict_flags: dict[InstanceId, ReviewFlag | None] = {}
    for conflict in conflicts(project):
        flag = _make_conflict_flag(conflict)
        conflict_flags.setdefault(flag.instance_id, flag)
    flagged_recordings = {label_key[0] for label_key in audit_flags}
    track_names: dict[tuple[str, int], str] = {}
    for recording in ({key[0] for key in conflict_flags} | flagged_recordings) & set(project.recordings):
        if len(tracks := get_tracks_by_name(project, project.recordings[recording])) > 1:
            track_names |= {(recording, track.id): name for name, track in tracks.items()}
    versions = _get_label_versions(project, flagged_recordings)
    return ReviewItems(conflict_flags, audit_flags, versions, track_names)


class ReviewQueue:
    """The open flags. A flag is open while its label is the audited version, so an undo reopens it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._items = ReviewItems({}, {}, {}, {})
        self._edited_ids: set[InstanceId] = set()
        self.open_flags: list[ReviewFlag] = []

    def set_items(self, items: ReviewItems) -> None:
        """Replace the flags with `items`, then reapply the edits made while `items` was being computed."""
        edited_ids, self._edited_ids = self._edited_ids, set()
        self._items = items
        self._update_open_flags(edited_ids)

    def update(self, instance_ids: Iterable[InstanceId]) -> None:
        """Update the flags after an edit of `instance_ids`."""
        edited_ids = set(instance_ids)
        self._edited_ids |= edited_ids
        self._update_open_flags(edited_ids)

    def get_flag(self, instance_id: InstanceId) -> ReviewFlag | None:
        return next((flag for flag in self.open_flags if flag.instance_id == instance_id), None)

    def format_track_suffix(self, flag: ReviewFlag) -> str:
        """Return the name of the track of `flag` in parentheses, or "" if its recording has one track."""
        name = self._items.track_names.get((flag.recording, flag.track))
        return f" ({name})" if name else ""

    def get_next_flag(self, flag: ReviewFlag | None) -> ReviewFlag | None:
        """Return the open flag that follows `flag`, or the first one if `flag` is None."""
        ranking = [*self._items.conflicts, *self._items.audit_flags]
        open_flags_by_key = {open_flag.key: open_flag for open_flag in self.open_flags}
        start_index = ranking.index(flag.key) + 1 if flag and flag.key in ranking else 0
        return next(
            (open_flags_by_key[key] for key in ranking[start_index:] if key in open_flags_by_key), None
        )

    def _update_open_flags(self, instance_ids: set[InstanceId]) -> None:
        conflict_flags, audit_flags, versions, _ = self._items
        for instance_id in instance_ids:
            flag = next(map(_make_conflict_flag, find_frame_conflicts(self._project, *instance_id)), None)
            if flag and Track(self._project.recordings[flag.recording], flag.track).is_removed:
                flag = None
            if flag or instance_id in conflict_flags:
                conflict_flags[instance_id] = flag
        if edited_keys := [key for key, (flag, _) in audit_flags.items() if flag.instance_id in instance_ids]:
            current_versions = _get_label_versions(self._project, {label_key[0] for label_key in edited_keys})
            versions.update({label_key: current_versions.get(label_key, "") for label_key in edited_keys})
        self.open_flags = [flag for flag in conflict_flags.values() if flag]
        self.open_flags += [
            flag for label_key, (flag, edit_id) in audit_flags.items() if versions.get(label_key) == edit_id
        ]


def _make_conflict_flag(conflict: Conflict) -> ReviewFlag:
    displayed_label, other_label = conflict.labels
    if displayed_label.annotator != other_label.annotator and not displayed_label.joints:
        displayed_label, other_label = other_label, displayed_label
    joints = {name: joint.position for name, joint in other_label.joints.items() if joint.position}
    return ReviewFlag(
        conflict.recording,
        conflict.frame,
        displayed_label.annotator,
        conflict.track,
        [conflict.reason],
        joints,
        other_label,
    )


def _get_label_versions(project: Project, recordings: set[str]) -> dict[LabelKey, str]:
    return {
        (summary.recording, summary.frame, summary.annotator, summary.track): summary.edit_id
        for name in recordings & set(project.recordings)
        for summary in project.labels.list_summaries(name)
    }
