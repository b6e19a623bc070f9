"""A preview of a recording before it is imported."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labeltool.io.arguments import PathsArgument
from labeltool.io.recording_sources import open_sources
from labeltool.visualization import depth_rendering
from labeltool.workflows.import_summary import describe_source

PREVIEW_HEIGHT = 150


@dataclass(frozen=True)
class ImportPreview:
    summary: str
    images: list[depth_rendering.RgbImage]
    """The middle frame of each view."""


def build_import_preview(sources: PathsArgument, **options: Any) -> ImportPreview:
    """Preview the first recording that `import_recording` would create from `sources` and `options`."""
    source = next(open_sources(sources, **options))
    images, lines = [], [f"{source.name}: {source.frame_count:,} frames"]
    for view in source.views:
        camera, raw_depth = view.camera, view.read(source.frame_count // 2)
        depth = (
            np.zeros((camera.height, camera.width), np.float32)
            if raw_depth is None
            else raw_depth * np.float32(view.depth_scale)
        )
        nearest_mm, median_mm = np.percentile(depth[depth > 0], [1, 50]) if depth.any() else (0.0, 1000.0)
        stride = max(camera.height // (2 * PREVIEW_HEIGHT), 1)
        image = depth_rendering.shade_depth(depth[::stride, ::stride], stride * median_mm / camera.fx, None)
        size = round(PREVIEW_HEIGHT * camera.width / camera.height), PREVIEW_HEIGHT
        images.append(depth_rendering.resample_image(image, size, (0, 0, image.shape[1], image.shape[0])))
        description = f"nearest surface {nearest_mm:,.0f} mm" if nearest_mm else "no depth in this frame"
        description += "" if camera.posed else ", position unknown"
        lines.append(f"{camera.name}: {camera.width}x{camera.height}, {description}")
    return ImportPreview("\n".join([*lines, *describe_source(source)]), images)
