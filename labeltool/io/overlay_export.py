"""Contact sheets and videos of the skeleton drawn on the depth or color images, for visual inspection."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from labeltool import progress
from labeltool.io.arguments import PathArgument
from labeltool.io.color_export import convert_to_color
from labeltool.io.output_files import open_output, prepare_output_path
from labeltool.io.pose_assembly import (
    load_pose_sequence,
    select_recordings,
    select_tracks,
    update_stale_poses,
)
from labeltool.store import ProjectLike, as_project
from labeltool.visualization.overlays import format_caption, render_hand_tile
from labeltool_datasets.annotations.pose_sequence import PoseSequence, require_single_recording
from labeltool_datasets.errors import InputError, import_optional_dependency

DEFAULT_SHEET_FRAMES = 24
MAX_SHEET_FRAMES = 500

_IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SHEET_TILE_PIXELS = 200
_VIDEO_TILE_PIXELS = 320
_TILES_PER_ROW = 8
_GUTTER_PIXELS = 4


def overlay(
    project: ProjectLike,
    out: PathArgument,
    *,
    recording: str | None = None,
    track: str | None = None,
    frames: int | Sequence[int] | None = None,
    worst: bool = False,
    color: bool = False,
    refined: bool = False,
    drafts: bool = False,
    overwrite: bool = False,
) -> Path:
    """Draw one recording's poses on its depth images, with the views side by side.

    Parameters
    ----------
    project
        The project or its directory.
    out
        A contact sheet (.png, .jpg) or a video (.mp4).
    recording
        The recording's name. Required if the project has several.
    track
        Draw only the track of this name. Default: all, each in a row of its own.
    frames
        Frame indices, or a number of evenly spaced frames. Default: 24 for a sheet, all for a video.
    worst
        If `frames` is a number, use the frames with the greatest expected error.
    color
        Draw on the color images instead.
    refined
        Draw the fitted pose on labeled frames too.
    drafts
        Include unconfirmed labels, on frames without a finished label.
    overwrite
        Replace `out` even if it is not an unmodified earlier output.

    Returns
    -------
    Path
        The written file.
    """
    project, suffix = as_project(project), Path(out).suffix.lower()
    if suffix not in (*_IMAGE_FORMATS, ".mp4"):
        raise InputError(f"{out} has no supported image or video extension. Use .png, .jpg or .mp4.")
    recordings = select_recordings(project, recording)
    path = prepare_output_path(out, overwrite)
    if len(recordings) == 1:
        project = update_stale_poses(project, recordings)
    sequences = require_single_recording(
        (
            load_pose_sequence(project, *item, refined=refined, drafts=drafts)
            for item in select_tracks(project, recordings, track)
        ),
        "overlay",
    )
    if color:
        sequences = [convert_to_color(project, each) for each in sequences]
    sequence = sequences[0]
    if frames is None:
        frames = len(sequence.joints) if suffix == ".mp4" else DEFAULT_SHEET_FRAMES
    frame_indices = _select_frames(sequences, frames, worst) if isinstance(frames, int) else list(frames)
    for frame in frame_indices:
        project.recordings[sequence.recording].check_frame(frame)
    if not frame_indices or (suffix != ".mp4" and len(frame_indices) > MAX_SHEET_FRAMES):
        raise InputError(f"A contact sheet holds 1 to {MAX_SHEET_FRAMES} frames. For more, write an .mp4.")
    tile_size = _VIDEO_TILE_PIXELS if suffix == ".mp4" else _SHEET_TILE_PIXELS
    strips = (
        _render_strip(sequences, frame, tile_size) for frame in progress.track(frame_indices, "Drawing")
    )
    with open_output(path) as temporary:
        if suffix == ".mp4":
            _write_video(temporary, strips, _compute_frame_rate(sequence))
        else:
            _build_contact_sheet(list(strips), _TILES_PER_ROW // len(sequence.views)).save(
                temporary, _IMAGE_FORMATS[suffix]
            )
    return path


def _select_frames(sequences: Sequence[PoseSequence], count: int, worst: bool) -> list[int]:
    errors = np.nan_to_num([sequence.frame_error for sequence in sequences]).max(axis=0)
    count = max(min(count, len(errors)), 0)
    if worst:
        return np.argsort(-errors, kind="stable")[:count].tolist()
    return np.linspace(0, len(errors) - 1, count).round().astype(int).tolist()


def _render_strip(sequences: Sequence[PoseSequence], frame: int, tile_size: int) -> Image.Image:
    """Render `frame` with a row for each track in `sequences` and a column for each view."""
    strip = Image.new("RGB", (tile_size * len(sequences[0].views), tile_size * len(sequences)))
    for row, sequence in enumerate(sequences):
        for column, view in enumerate(sequence.views):
            strip.paste(
                render_hand_tile(sequence, frame, view, tile_size), (column * tile_size, row * tile_size)
            )
        caption = format_caption(sequence, frame) + (f"  {sequence.track}" if len(sequences) > 1 else "")
        ImageDraw.Draw(strip).text(
            (4, row * tile_size + 2), caption, "white", font_size=13, stroke_width=1, stroke_fill="black"
        )
    return strip


def _build_contact_sheet(strips: Sequence[Image.Image], column_count: int) -> Image.Image:
    column_count = min(column_count, len(strips))
    width, height = strips[0].width + _GUTTER_PIXELS, strips[0].height + _GUTTER_PIXELS
    sheet = Image.new(
        "RGB",
        (column_count * width - _GUTTER_PIXELS, -(-len(strips) // column_count) * height - _GUTTER_PIXELS),
        "white",
    )
    for index, strip in enumerate(strips):
        sheet.paste(strip, (index % column_count * width, index // column_count * height))
    return sheet


def _compute_frame_rate(sequence: PoseSequence) -> Fraction:
    """Return the frames per second of `sequence` from its timestamps, else 30."""
    has_timestamps = sequence.timestamps is not None and len(sequence.timestamps) > 1
    period = float(np.median(np.diff(np.asarray(sequence.timestamps)))) if has_timestamps else 1 / 30
    return Fraction(round(1 / min(max(period, 1 / 120), 1)))


def _write_video(path: Path, strips: Iterable[Image.Image], frame_rate: Fraction) -> None:
    av = import_optional_dependency("av", "video")
    with av.open(str(path.absolute()), "w", format="mp4") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast"})
        for index, strip in enumerate(strips):
            if index == 0:
                stream.cctx.width, stream.cctx.height = strip.size
            container.mux(stream.encode(av.VideoFrame.from_image(strip)))
        container.mux(stream.encode())
