"""Formatting of the rig check's report. Does not import torch."""

from typing import Any

RigReport = dict[str, Any]
"""docs/rig.md lists its fields."""

FIXABLE_FINDING_KINDS = {"unit", "inverted", "swapped", "bump", "clock", "calibration"}
"""The kinds of finding that `calibrate` corrects."""


def format_report(report: RigReport) -> list[str]:
    """Return `report` as lines of text."""
    return [report["summary"], *(f"  {finding['message']}" for finding in report["findings"])]
