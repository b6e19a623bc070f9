"""Changing how a view's color or infrared images are registered to its depth."""

from dataclasses import replace

from labeltool.store.color_registration import ColorRegistration, find_image_size
from labeltool.store.project import ProjectLike, as_project
from labeltool.store.recording import Recording
from labeltool.store.recording_edits import edit_manifest
from labeltool_datasets.color_camera import can_be_aligned, is_aligned, make_aligned_color_camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import RecordingSource

ALIGNMENTS = ("aligned", "unaligned", "calibrated")


def set_color_alignment(
    project: ProjectLike, alignment: str, recording: str | None = None, camera: str | None = None
) -> int:
    """Store how a view's color images relate to its depth.

    Parameters
    ----------
    project
        The project or its directory.
    alignment
        "aligned" if they show the same view as the depth, at any resolution; "calibrated" to use the color
        camera's imported calibration; or "unaligned" to only display them.
    recording
        Only this recording. Default: all.
    camera
        Only this camera. Default: all that have such images.

    Returns
    -------
    int
        The number of views.
    """
    if alignment not in ALIGNMENTS:
        raise InputError(f"The alignment cannot be {alignment!r}. Pass one of: {', '.join(ALIGNMENTS)}.")
    project = as_project(project)
    changes = [
        (target, view, _make_registration(target, view, alignment))
        for target in project.recordings.select(recording)
        for view, has_images in enumerate(target.has_images)
        if has_images and camera in (None, target.cameras[view].name)
    ]
    if not changes:
        raise InputError(
            f"No selected view of {project.path} has color images. Check --recording and --camera."
        )
    for change in changes:
        set_color_registration(*change)
    return len(changes)


def set_color_registration(recording: Recording, view: int, registration: ColorRegistration) -> None:
    with edit_manifest(recording) as stored:
        registration.write_to_manifest(stored["views"][view])
    recording.reload()


def is_color_aligned(recording: Recording, view: int) -> bool:
    """Return whether the color images of `view` have the viewpoint and the lens of its depth, at any size."""
    return is_aligned(recording.color_cameras[view], recording.cameras[view])


def get_color_alignment(recording: Recording, view: int) -> str | None:
    """Return the one of ALIGNMENTS that applies to `view`, or None if the registration is unknown."""
    if recording.color_cameras[view]:
        return "aligned" if is_color_aligned(recording, view) else "calibrated"
    return "unaligned" if recording.is_color_unaligned[view] else None


def list_possible_alignments(recording: Recording, view: int) -> list[str]:
    """Return the ALIGNMENTS that `set_color_alignment` accepts for `view`."""
    size = recording.find_color_size(view)
    is_possible = {
        "aligned": size is None or can_be_aligned(recording.cameras[view], size),
        "calibrated": recording.color_registrations[view].imported_camera is not None,
    }
    return [alignment for alignment in ALIGNMENTS if is_possible.get(alignment, True)]


def choose_registration(
    recording: Recording, view: int, source: RecordingSource, source_view: int
) -> ColorRegistration:
    """Return the registration of `view` after it is imported again as the view `source_view` of `source`."""
    new_view = source.views[source_view]
    old = recording.color_registrations[view].follow_lens(recording.cameras[view], new_view.camera)
    if new_view.read_image is None:
        return old
    new = ColorRegistration.from_source(new_view)
    new_size = find_image_size(new_view.read_image, source.frame_count)
    old_camera = old.camera or old.imported_camera
    return new if old_camera and new_size not in (None, old_camera.size) else old.apply_import(new)


def _make_registration(recording: Recording, view: int, alignment: str) -> ColorRegistration:
    registration, depth_camera = recording.color_registrations[view], recording.cameras[view]
    if alignment not in list_possible_alignments(recording, view):
        cause = (
            "differ in aspect ratio from its depth, so they cannot be aligned"
            if alignment == "aligned"
            else "were imported without a calibration"
        )
        raise InputError(
            f"The color images of camera {depth_camera.name!r} of {recording.name!r} {cause}. Import it "
            "again with the color camera in --calibration, or select others with --recording and --camera."
        )
    cameras = {
        "aligned": make_aligned_color_camera(depth_camera, recording.find_color_size(view)),
        "calibrated": registration.imported_camera,
    }
    return replace(
        registration, camera=cameras.get(alignment), is_unaligned=alignment == "unaligned", origin="user"
    )
