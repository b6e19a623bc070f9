"""Storing the results of an audit and of a rig check, which run only on request."""

from collections.abc import Mapping

from labeltool.artifacts.kinds import AUDIT, AUDIT_FLAGS, RIG_REPORT
from labeltool.artifacts.reports import Report, serialize_flags, serialize_report
from labeltool.engine.pipeline.context import Context
from labeltool.store import Recording, Track


def save_audit(context: Context, report: Report, rows_by_track: Mapping[Track, list[Report]]) -> None:
    """Store an audit. Its flags are inputs of all later fits, in which they reduce those labels' weights."""
    for track, rows in rows_by_track.items():
        context.write(AUDIT_FLAGS, track, serialize_flags(context.project, rows))
    context.write(AUDIT, None, serialize_report(report))


def save_rig_report(context: Context, recording: Recording, report: Report) -> None:
    context.write(RIG_REPORT, recording, serialize_report(report))
