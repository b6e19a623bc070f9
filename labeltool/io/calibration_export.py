"""Export of a recording's calibration, with its color cameras."""

from pathlib import Path

from labeltool.io.arguments import PathArgument
from labeltool.io.output_files import open_output, prepare_output_path
from labeltool.io.pose_assembly import select_recordings
from labeltool.store import ProjectLike, as_project
from labeltool.store.color_alignment import get_color_alignment
from labeltool_datasets.calibration import anipose
from labeltool_datasets.errors import InputError


def export_calibration(
    project: ProjectLike,
    out: PathArgument,
    *,
    recording: str | None = None,
    frame: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a recording's cameras as an Anipose calibration, which `import_recording` reads.

    Parameters
    ----------
    project
        The project or its directory.
    out
        The .toml file to write.
    recording
        The recording's name. Required if the project has several.
    frame
        The frame index whose camera poses to write. Required if a camera moves during the recording.
    overwrite
        Replace `out` even if it is not an unmodified earlier output.

    Returns
    -------
    Path
        The written file.
    """
    if Path(out).suffix.lower() != ".toml":
        raise InputError(f"{out} is not a .toml file. Name one, such as calibration.toml.")
    source, *others = select_recordings(as_project(project), recording)
    if others:
        raise InputError(f"{source.name!r} is one of several recordings. Choose one with --recording.")
    if frame is None and len(source.rig.segment_starts) > 1:
        starts = ", ".join(map(str, source.rig.segment_starts))
        raise InputError(f"The cameras of {source.name!r} move. Pass --frame, such as one of {starts}.")
    source.check_frame(frame or 0)
    cameras = source.cameras_at(frame or 0)
    views = [source.get_calibrated_view_index(camera.name) for camera in cameras]
    alignments = [get_color_alignment(source, view) for view in views]
    colors = [
        source.color_cameras[view] if alignments[view] == "calibrated" else alignments[view] for view in views
    ]
    path = prepare_output_path(out, overwrite)
    with open_output(path) as temporary:
        temporary.write_text(anipose.format_calibration(cameras, colors), encoding="utf-8")
    return path
