"""The text that states how an import has interpreted its source."""

import numpy as np

from labeltool.workflows.color_check import describe_color
from labeltool_datasets.filenames import expand_file_numbers
from labeltool_datasets.source import RecordingSource, ViewSource

_PAIRING_DESCRIPTIONS = {
    "time": "by timestamp",
    "start": "by the time since each camera's first image",
    "number": "by number",
    "order": "by order",
}
_MAX_LISTED_COUNT = 10
_MIN_GAP_PERIODS = 1.75


def describe_source(source: RecordingSource) -> list[str]:
    """Return lines that give the depth unit, lens, pairing, numbering and handedness of `source`."""
    frames = f"Frames 0 to {source.frame_count - 1}"
    if (numbers := expand_file_numbers(source.file_numbering)) is not None:
        frames += f" are the source numbers {numbers[0]} to {numbers[-1]}"
    pairing = "one view" if len(source.views) == 1 else f"views pair {_PAIRING_DESCRIPTIONS[source.pairing]}"
    return [
        *map(_describe_view, source.views),
        *(describe_color(view) for view in source.views if view.read_image),
        f"{frames}; {pairing}. Handedness: {source.hand or 'detected'}.",
    ]


def describe_dropped_frames(source: RecordingSource) -> str | None:
    """Return a message about the source numbers or timestamps that every view of `source` lacks, if any."""
    numbers = expand_file_numbers(source.file_numbering)
    clock = numbers if source.timestamps is None else source.timestamps
    if clock is None or len(clock) < 2:
        return None
    steps = np.diff(clock)
    # Timestamps jitter, whereas numbers allow a lower quantile, which also works if most steps are gaps.
    period = np.quantile(steps, 0.25 if source.timestamps is None else 0.5, method="lower")
    frames = (1 + np.flatnonzero(steps > _MIN_GAP_PERIODS * period)).tolist() if period > 0 else []
    if not frames:
        return None
    gaps = [
        f"{frame} (number {clock[frame - 1]} to {clock[frame]})"
        if source.timestamps is None
        else f"{frame} ({steps[frame - 1]:.3f} s)"
        for frame in frames[:_MAX_LISTED_COUNT]
    ]
    return (
        f"{source.name}: every camera lacks images before frame {', '.join(gaps)}"
        f"{f' and {len(frames) - len(gaps)} more' if len(frames) > len(gaps) else ''}. Frames are numbered "
        "consecutively, and each keeps its source number and timestamp."
    )


def _describe_view(view: ViewSource) -> str:
    camera = view.camera
    distortion = "with" if camera.distortion.any() else "no"
    return (
        f"{camera.name}: {view.mm_per_value or view.depth_scale:g} mm per stored value ({view.unit_origin}); "
        f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f}, cx {camera.cx:.1f}, "
        f"cy {camera.cy:.1f}, {distortion} distortion (from {view.intrinsics_origin or 'the source'})."
    )
