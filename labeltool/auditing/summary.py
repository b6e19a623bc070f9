"""A text summary of an audit result."""

from typing import Any

import numpy as np

_DIRECTIONS = (
    ("towards the thumb", "towards the little finger"),
    ("towards the wrist", "towards the tip"),
    ("towards the palm", "towards the back of the hand"),
)


def sort_flagged_labels(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the flagged rows of `result`, the highest score first."""
    return sorted((row for row in result["frames"] if row["flagged"]), key=lambda row: -row["score"])


def summarize_audit(result: dict[str, Any]) -> list[str]:
    if not result["frames"]:
        return ["There are no confirmed labels to audit."]
    lines = [f"{len(sort_flagged_labels(result))} of {len(result['frames'])} labels are flagged."]
    for row in result["annotators"]:
        noise = "" if row["noise_mm"] is None else f", with a noise of {row['noise_mm']:.1f} mm per axis"
        status = f"has an offset of {_format_offset(row)}" if row["biased"] else "has no significant offset"
        lines.append(f"{row['name']} {status}{noise}.")
        for joint, bias in row["habits_mm"].items():
            axis = int(np.abs(bias).argmax())
            lines.append(
                f"{row['name']} puts {joint} {np.linalg.norm(bias):.1f} mm "
                f"{_DIRECTIONS[axis][bias[axis] > 0]}, relative to the keypoint definition."
            )
    if result["shared"]["biased"] and len(result["annotators"]) > 1:
        lines.append(f"All annotators share an offset of {_format_offset(result['shared'])}.")
    for camera in result["cameras"]:
        if camera["miscalibrated"]:
            distance = np.linalg.norm(camera["offset_mm"])
            lines.append(
                f"Camera {camera['name']} of {camera['recording']} disagrees with the others "
                f"by {distance:.1f} mm. Check its calibration."
            )
    for recording, offset in result["depth_offset_mm"].items():
        if (distance := np.linalg.norm(offset)) > 2:
            lines.append(
                f"Labels and depth differ by {distance:.0f} mm in {recording}. "
                "The depth is too noisy to attribute this to annotators, so predictions follow the labels."
            )
    return lines


def _format_offset(row: dict[str, Any]) -> str:
    axes = zip("xyz", row["offset_mm"], row["interval_mm"], strict=True)
    components = ", ".join(f"{axis} {value:+.1f} ± {margin:.1f}" for axis, value, margin in axes)
    return f"{np.linalg.norm(row['offset_mm']):.1f} mm ({components})"
