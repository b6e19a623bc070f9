"""The audit report, as a self-contained HTML page."""

import base64
import io
from html import escape
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from labeltool import progress
from labeltool.artifacts.detections import load_detections
from labeltool.auditing.summary import sort_flagged_labels, summarize_audit
from labeltool.io.output_files import prepare_output_path
from labeltool.store import Project, Track
from labeltool.store.atomic_io import replace_atomically
from labeltool.visualization.depth_rendering import CROP_RADIUS_MM, render_grayscale, splat_points
from labeltool.visualization.overlays import OverlayTile

MAX_FIGURE_COUNT = 24
MAX_TABLE_ROW_COUNT = 2000
_LABEL_COLOR, _CORRECTION_COLOR = "#e69f00", "#0072b2"
_TILE_PIXELS = 216
_SIDE_DISTANCE_MM = 1000.0
_HTML_HEAD = f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>Label audit</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }}
img {{ max-width: 100% }} figure {{ margin: 1.2rem 0 }} td, th {{ padding-right: 1rem; text-align: left }}
.label {{ color: {_LABEL_COLOR} }} .correction {{ color: {_CORRECTION_COLOR} }}
</style>"""


def write_report(project: Project, result: dict[str, Any], output_path: str | PathLike[str]) -> None:
    """Write the summary, an offset plot, figures of the worst labels and a table of flagged labels."""
    flagged = sort_flagged_labels(result)
    page = [
        _HTML_HEAD,
        f"<h1>Label audit of {escape(project.path.name)}</h1><ul>",
        *(f"<li>{escape(line)}</li>" for line in summarize_audit(result)),
        "</ul>",
    ]
    if result["annotators"]:
        page += ["<h2>Offsets</h2><p>Labels minus fitted hand, in the world frame, with 95% intervals.</p>"]
        page += [_embed_figure(_plot_offsets(result["annotators"]), "Each annotator's offset")]
    if flagged:
        page += ['<h2>The worst labels</h2><p>The <b class="label">label</b> and its proposed']
        page += ['<b class="correction">correction</b>, in each view and from the side.</p>']
        for row in progress.track(flagged[:MAX_FIGURE_COUNT], "Drawing the report"):
            title = "{recording}, frame {frame}, {track} hand, by {annotator}: ".format(**row) + "; ".join(
                row["reasons"]
            )
            page += [f"<figure><figcaption>{escape(title)}</figcaption>"]
            page += [f"{_embed_figure(_render_label(project, row), title)}</figure>"]
        page += [
            "<h2>Flagged labels</h2><table><tr>",
            "<th>Recording<th>Frame<th>Track<th>Annotator<th>Score<th>Reason",
        ]
        for row in flagged[:MAX_TABLE_ROW_COUNT]:
            cells = (
                row["recording"],
                row["frame"],
                row["track"],
                row["annotator"],
                f"{row['score']:.3f}",
                "; ".join(row["reasons"]),
            )
            page += ["<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in cells)]
        page.append("</table>")
        if len(flagged) > MAX_TABLE_ROW_COUNT:
            page.append(f"<p>{len(flagged) - MAX_TABLE_ROW_COUNT} more are in <code>audit --json</code>.</p>")
    with replace_atomically(prepare_output_path(output_path, overwrite=True)) as temporary_path:
        temporary_path.write_text("\n".join(page), encoding="utf-8")


def _embed_figure(figure: Figure | Image.Image, alt_text: str) -> str:
    buffer = io.BytesIO()
    if isinstance(figure, Figure):
        figure.savefig(buffer, format="png", dpi=90)
    else:
        figure.save(buffer, "png")
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(alt_text)}" src="data:image/png;base64,{data}">'


def _plot_offsets(annotators: list[dict[str, Any]]) -> Figure:
    figure = Figure((10, 0.9 + 0.35 * len(annotators)), layout="constrained")
    for axis, axes in enumerate(figure.subplots(1, 3, sharex=True, sharey=True)):
        offsets, intervals = ([row[key][axis] for row in annotators] for key in ("offset_mm", "interval_mm"))
        axes.axvline(0, color="0.7")
        axes.errorbar(
            offsets, range(len(annotators)), xerr=intervals, fmt="o", color=_CORRECTION_COLOR, capsize=3
        )
        axes.set_yticks(range(len(annotators)), [row["name"] for row in annotators], parse_math=False)
        axes.set(xlabel=f"{'xyz'[axis]} (mm)", ylim=(len(annotators) - 0.5, -0.5))
    return figure


def _render_label(project: Project, row: dict[str, Any]) -> Image.Image:
    """Render the label of audit `row` in each view, and in a side view that shows depth errors."""
    recording = project.recordings[row["recording"]]
    frame = row["frame"]
    names = project.skeleton.joints
    label = project.labels.get(recording.name, frame, row["annotator"], track=row["track_id"])
    detections = load_detections(project, Track(recording, row["track_id"]))
    labeled_joints = label.positions(names) if label else np.full((len(names), 3), np.nan)
    corrected_joints = np.array(
        [row["correction"].get(name, point) for name, point in zip(names, labeled_joints, strict=True)]
    )
    center = np.ma.masked_invalid(corrected_joints).mean(0).filled(0)
    joints = np.array([corrected_joints, labeled_joints])

    def draw_skeletons(tile: OverlayTile, pixels: np.ndarray) -> np.ndarray:
        for joint_pixels, color in zip(pixels, (_CORRECTION_COLOR, _LABEL_COLOR), strict=True):
            tile.draw_skeleton(project.skeleton, joint_pixels, [color] * len(names), line_scale=0.5)
        return np.asarray(tile.to_image())

    views = [(view, camera) for view, camera in enumerate(recording.cameras_at(frame)) if camera.posed][:4]
    images = []
    for view, camera in views:
        tile = OverlayTile.from_depth(recording.depth(frame, view), camera, center, _TILE_PIXELS)
        images.append(draw_skeletons(tile, camera.project(joints)))
    # The side view looks along the first camera's x axis, with pixels of 1 mm.
    radius, first_camera = int(CROP_RADIUS_MM), views[0][1]
    cloud, side_joints = (
        (first_camera.to_camera(points) - first_camera.to_camera(center))[..., ::-1]
        + (radius, radius, _SIDE_DISTANCE_MM)
        for points in (detections.clouds.get_points(frame) if detections else np.empty((0, 3)), joints)
    )
    side_image = render_grayscale(splat_points(cloud, (2 * radius, 2 * radius), 2), _SIDE_DISTANCE_MM)
    side_tile = OverlayTile(side_image, np.full(2, radius), radius, _TILE_PIXELS)
    return Image.fromarray(np.hstack([*images, draw_skeletons(side_tile, side_joints[..., :2])]))
