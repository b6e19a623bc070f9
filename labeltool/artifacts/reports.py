"""The results of the last audit and of each recording's last rig check."""

from collections.abc import Iterable
from typing import Any

from labeltool.artifacts.kinds import AUDIT, AUDIT_FLAGS, RIG_REPORT, Content
from labeltool.store import Project, Recording, Track

Report = dict[str, Any]
"""docs/auditing.md and docs/rig.md list the keys."""
AuditFlags = dict[tuple[int, str, str], list[str]]
"""The flagged joint IDs by frame, annotator and edit ID. Saving a label again therefore clears its flags."""


def serialize_report(report: Report) -> Content:
    return Content({}, {"report": report})


def load_audit(project: Project) -> Report | None:
    entry = AUDIT.read(project)
    return entry.meta["report"] if entry else None


def load_rig_report(project: Project, recording: Recording) -> Report | None:
    entry = RIG_REPORT.read(project, recording)
    return entry.meta["report"] if entry else None


def serialize_flags(project: Project, rows: Iterable[Report]) -> Content:
    """Serialize the flagged audit `rows`. Joints are stored by ID, so a rename does not affect them."""
    flags = [
        [row["frame"], row["annotator"], row["edit"], [project.joint_ids[name] for name in row["joints"]]]
        for row in rows
        if row["flagged"]
    ]
    return Content({}, {"flags": flags})


def load_flags(project: Project, track: Track) -> AuditFlags:
    entry = AUDIT_FLAGS.read(project, track)
    return {
        (frame, annotator, edit_id): joint_ids
        for frame, annotator, edit_id, joint_ids in (entry.meta["flags"] if entry else [])
    }
