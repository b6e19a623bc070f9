"""Import of user labels from a table or another tool's file."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from labeltool import progress
from labeltool.io import label_plausibility
from labeltool.io.arguments import NamesArgument, PathArgument, parse_names
from labeltool.io.color_labels import convert_color_pixels, get_image_camera, mark_color_records
from labeltool.io.export_snapshots import restore_sources
from labeltool.io.hand_instances import (
    HandInstance,
    Match,
    group_instances,
)
from labeltool.io.label_matching import NUMBERINGS, LabelMatcher, LabelTarget
from labeltool.io.track_matching import TrackAssignment, assign_tracks
from labeltool.store import (
    Click,
    JointLabel,
    Label,
    Project,
    ProjectLike,
    Recording,
    as_project,
    click_resolution,
)
from labeltool.store.label import FrameId, InstanceId, LabelSource
from labeltool_datasets.annotations import read_keypoint_records
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.track_names import has_handedness, normalize_track_name
from labeltool_datasets.color_camera import COLOR_NAME_SUFFIX
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import Skeleton
from labeltool_datasets.units import get_mm_per_unit

# Keyed by joint, then by view; a world position has the view None.
FrameRecords = dict[str, dict[int | None, KeypointRecord]]


def import_labels(
    project: ProjectLike,
    file: PathArgument,
    annotator: str,
    *,
    recording: str | None = None,
    camera: str | None = None,
    unit: str | None = None,
    include_machine: bool = False,
    joint_order: PathArgument | Skeleton | None = None,
    cameras: NamesArgument = None,
    frames: str | range | None = None,
    numbering: str | None = None,
    individual: str | None = None,
    track: str | None = None,
    rescale: bool = False,
    plausibility_check: bool = True,
) -> int:
    """Import a file's labels as one undoable edit.

    They are merged with the annotator's existing labels of those frames, so that clicks from one file per
    camera are triangulated. The edit also adds the tracks that a recording lacks.

    Parameters
    ----------
    project
        The project or its directory.
    file
        A pose table, a click table or another tool's file.
    annotator
        The annotator who made the labels.
    recording
        The recording, if the file does not name it.
    camera
        The camera, if the file does not name it.
    unit
        The unit of 3D positions: "mm" (default), "cm" or "m".
    include_machine
        Import predictions too, as accepted. By default they are skipped.
    joint_order
        For numbered joints: a skeleton or its name or file, or a YAML or JSON file that maps the label
        file's numbers or names to joints.
    cameras
        Import only these cameras. "NAME=CAMERA" assigns the file's NAME to the project's CAMERA.
    frames
        Import only these frame indices: a range, or "START:STOP", which excludes STOP.
    numbering
        Whether the file's numbers are "frame" indices or the numbers of the "source" files.
    individual
        Import only this individual or track of the file.
    track
        The track of all imported labels, such as "left", instead of the one that the file names or that
        they lie on.
    rescale
        Scale pixels from the image size that the file declares to the stored image's.
    plausibility_check
        Refuse labels that contradict the depth as a whole.

    Returns
    -------
    int
        The number of labeled frames.
    """
    project, path = as_project(project), Path(file).expanduser()
    annotator = project.resolve_annotator(annotator)
    if numbering not in (None, *NUMBERINGS):
        raise InputError(f"--numbering is {numbering!r}. Pass one of: {', '.join(NUMBERINGS)}.")
    matcher = LabelMatcher(
        project, recording, camera, _parse_cameras(cameras), parse_frame_range(frames), numbering
    )
    order = (
        joint_order
        if joint_order is None or isinstance(joint_order, Skeleton)
        else Path(joint_order).expanduser()
    )
    matcher.mm_per_unit = mm_per_unit = get_mm_per_unit(unit, "--unit")
    records = _select_individual(list(read_keypoint_records(path, project.skeleton, order)), individual, path)
    records = _name_tracks(records, track, path)
    all_matches = mark_color_records(project, matcher.match_records(records), rescale)
    all_matches = restore_sources(project, path, all_matches, numbering == "frame")
    matches = [match for match in all_matches if include_machine or match[1].source != "machine"]
    if not matches:
        if all_matches:
            raise InputError(f"{path} holds only predictions. Pass --include-machine to accept them.")
        advice = (
            "in the selected frames. Check --frames"
            if records and frames is not None
            else "to import. Check that it is the right file"
        )
        raise InputError(f"{path} holds no labels {advice}.")
    matches = [
        (target, _convert_units(project, target, record, mm_per_unit, rescale)) for target, record in matches
    ]
    if plausibility_check:
        label_plausibility.check_coordinates([record for _, record in matches])
    if any(record.is_color for _, record in matches):
        matches = convert_color_pixels(project, matches, _get_surface_offsets(project.skeleton))
    instances = group_instances(project, matches, partial(_build_label, project, annotator))
    labels = [instance.label for instance in progress.track(instances, "Importing labels")]
    is_export = any(record.source == "machine" for _, record in all_matches)
    is_saved = False
    while not is_saved:
        assignment = assign_tracks(project, instances, is_export)
        is_saved = _save_labels(project, path, annotator, assignment, plausibility_check)
    for note in assignment.notes:
        progress.show_info(note)
    for warning in assignment.warnings:
        progress.show_warning(warning)
    if matcher.unmatched_count:
        progress.show_warning(
            f"The labels of {matcher.unmatched_count} images were left out: their camera has a time "
            "offset, so no frame shows them."
        )
    if skipped_count := len(all_matches) - len(matches):
        progress.show_warning(
            f"{skipped_count} predicted keypoints were skipped; --include-machine accepts them."
        )
    return len({(label.recording, label.frame) for label in labels})


class _TracksChangedError(Exception):
    """Another process changed the tracks after the labels were assigned to them."""


def _save_labels(
    project: Project, path: Path, annotator: str, assignment: TrackAssignment, plausibility_check: bool
) -> bool:
    """Save the labels and tracks of `assignment`; return False, and save nothing, if it is outdated."""
    instances_by_id: dict[InstanceId, list[HandInstance]] = defaultdict(list)
    for instance, track in assignment.track_ids.items():
        instances_by_id[instance.target.recording, instance.target.frame, track].append(instance)
    previous_labels: dict[InstanceId, Label | None] = {}
    labels: dict[InstanceId, Label] = {}

    def update_labels(instance_ids: Iterable[InstanceId]) -> list[Label]:
        """Merge the records into the current labels, unless these are unchanged since the last call."""
        for key in instance_ids:
            (recording, frame, track), instances = key, instances_by_id[key]
            current = project.labels.get(recording, frame, annotator, track)
            if key in labels and current == previous_labels[key]:
                continue
            previous_labels[key] = current
            if current is None and len(instances) == 1:
                labels[key] = replace(instances[0].label, track=track)
            else:
                records = _group_by_joint([match for instance in instances for match in instance.matches])
                labels[key] = _merge_records(
                    project, current or Label(recording, frame, annotator, track=track), records
                )
        return list(labels.values())

    def get_current_labels() -> list[Label]:
        if not assignment.is_current(project):
            raise _TracksChangedError
        # Reading the depth is slow, so only labels that another process changed are rebuilt under the lock.
        return new_labels if project.labels.revision == revision else update_labels(instances_by_id)

    revision = project.labels.revision
    new_labels = update_labels(instances_by_id)
    if plausibility_check:
        imported_labels = [
            replace(
                label,
                joints={
                    joint: label.joints[joint] for each in instances_by_id[key] for joint in each.label.joints
                },
            )
            for key, label in labels.items()
        ]
        coordinate_space = next(iter(assignment.track_ids)).matches[0][1].coordinate_space
        label_plausibility.check_labels(project, path, imported_labels, coordinate_space)
    try:
        project.labels.put_import(annotator, get_current_labels, assignment.changes)
    except _TracksChangedError:
        return False
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return True


def undo_label_import(project: ProjectLike, annotator: str) -> int:
    """Undo an annotator's latest label import that is not yet undone.

    Its frames get their earlier labels back. A frame that was edited since keeps that edit.

    Parameters
    ----------
    project
        The project or its directory.
    annotator
        The annotator whom the labels were imported for.

    Returns
    -------
    int
        The number of frames that changed.
    """
    project = as_project(project)
    annotator = project.resolve_annotator(annotator)
    edits_before = _get_edit_ids(project, annotator)
    frame_ids = project.labels.undo_import(annotator)
    if not frame_ids:
        raise InputError(f"{project.path} has no label import of {annotator!r} to undo. Check --annotator.")
    edits_after = _get_edit_ids(project, annotator)
    kept_ids = [key for key in frame_ids if edits_before[key] == edits_after[key]]
    if kept_ids:
        progress.show_warning(
            f"{len(kept_ids)} frames were edited after the import and keep that edit, among them frame "
            f"{kept_ids[0][1]} of {kept_ids[0][0]!r}."
        )
    return len(frame_ids) - len(kept_ids)


def _get_edit_ids(project: Project, annotator: str) -> dict[FrameId, set[str]]:
    """Return the IDs of the edits that made the current labels of `annotator`, for any frame."""
    edit_ids = defaultdict(set)
    for row in project.labels.list_summaries():
        if row.annotator == annotator:
            edit_ids[row.recording, row.frame].add(row.edit_id)
    return edit_ids


def _parse_cameras(cameras: NamesArgument) -> dict[str, str]:
    """Return the project's camera names by their names in the file."""
    pairs = (item.partition("=") for item in parse_names(cameras))
    return {name.strip(): (camera or name).strip() for name, _, camera in pairs}


def parse_frame_range(frames: str | range | None) -> range | None:
    if frames is None or isinstance(frames, range):
        return frames
    if not (match := re.fullmatch(r"(\d{0,12}):(\d{0,12})", frames.strip())):
        raise InputError(f"--frames is {frames!r}. Give START:STOP, such as 0:100, which excludes STOP.")
    return range(int(match[1] or 0), int(match[2] or sys.maxsize))


def _select_individual(
    records: list[KeypointRecord], individual: str | None, path: Path
) -> list[KeypointRecord]:
    if individual is None:
        return records
    names = sorted({record.individual for record in records if record.individual})
    selected_names = {
        name for name in names if normalize_track_name(name) == normalize_track_name(individual)
    }
    if not selected_names:
        raise InputError(
            f"{path} has labels of these individuals: {', '.join(names) or 'none'}. Pass --individual with "
            "one of them, or omit it."
        )
    return [record for record in records if record.individual is None or record.individual in selected_names]


def _name_tracks(records: list[KeypointRecord], track: str | None, path: Path) -> list[KeypointRecord]:
    """Return `records` with each `individual` in the spelling of track names, or replaced by `track`."""
    names = {name: name and normalize_track_name(name) for name in {record.individual for record in records}}
    if track is not None:
        if not has_handedness(normalize_track_name(track)):
            raise InputError(
                f"--track is {track!r}. Pass left or right, or left-2 and so on for further hands."
            )
        if len(individuals := sorted(set(filter(None, names.values())))) > 1:
            raise InputError(
                f"{path} has labels of these individuals: {', '.join(individuals)}. --track names one hand, "
                "so pass --individual with one of them, or omit --track."
            )
        names = dict.fromkeys(names, normalize_track_name(track))
    return [
        record
        if names[record.individual] == record.individual
        else record._replace(individual=names[record.individual])
        for record in records
    ]


def _convert_units(
    project: Project, target: LabelTarget, record: KeypointRecord, mm_per_unit: float, rescale: bool
) -> KeypointRecord:
    """Return `record` in world mm, or in pixels of the stored depth or color image."""
    if target.view is None:
        return record._replace(values=tuple(mm_per_unit * value for value in record.values))
    recording = project.recordings[target.recording]
    camera = get_image_camera(recording, target.view, record)
    if record.image_size is None or record.image_size == (camera.width, camera.height):
        return record
    (width, height), (u, v) = record.image_size, record.values
    if not rescale:
        raise InputError(
            f"{record.location}: the labeled image is {width}x{height}, and the "
            f"{'color' if record.is_color else 'depth'} image of {recording.cameras[target.view].name} is "
            f"{camera.width}x{camera.height}. If it is a resized copy, pass --rescale. "
            "Labels on a crop or on another sensor's image cannot be imported."
        )
    return record._replace(
        values=((u + 0.5) * camera.width / width - 0.5, (v + 0.5) * camera.height / height - 0.5)
    )


def _group_by_joint(matches: Sequence[Match]) -> FrameRecords:
    """Return the records in `matches`, which are of one track in one frame."""
    records: FrameRecords = defaultdict(dict)
    first_records: dict[LabelTarget, KeypointRecord] = {}
    for target, record in matches:
        earlier = records[record.joint].setdefault(target.view, record)
        if earlier.values != record.values:
            raise InputError(
                f"{record.location} gives {record.joint} in frame {target.frame} a second position, after "
                f"{earlier.location}. Keep one position per keypoint, and give each hand its own track."
            )
        # A table may spread one pose over several rows.
        is_image = target.view is not None
        if (
            is_image
            and earlier is record
            and first_records.setdefault(target, record).instance != record.instance
        ):
            raise InputError(
                f"{record.location} is a second hand in frame {target.frame}, which cannot be distinguished "
                "from the first. Give each hand its own track, or keep one hand per image."
            )
    return records


def _build_label(project: Project, annotator: str, matches: Sequence[Match]) -> Label:
    recording, frame, _ = matches[0][0]
    return _merge_records(project, Label(recording, frame, annotator), _group_by_joint(matches))


def _merge_records(project: Project, label: Label, records: FrameRecords) -> Label:
    """Return `label` with the joints in `records`. A prediction never changes a placed joint."""
    recording, joints = project.recordings[label.recording], dict(label.joints)
    for name, all_views in records.items():
        placed_views = {view: record for view, record in all_views.items() if record.source == "human"}
        source: LabelSource = "placed" if placed_views else "accepted"
        existing = joints.get(name, JointLabel(source=source))
        if existing.source == "placed" and not placed_views:
            continue
        views = placed_views or all_views
        view, record = next(iter(views.items()))
        if record.coordinate_space == "uv":
            clicks = existing.clicks if existing.source == source else ()
            joint = _resolve_joint_clicks(project, recording, label.frame, views, clicks)
        else:
            x, y, z = record.values
            if view is not None:
                x, y, z = recording.cameras_at(label.frame)[view].unproject((x, y), z).tolist()
            joint = JointLabel((x, y, z), occluded=record.occluded)
        joints[name] = replace(joint, source=source)
    return replace(label, joints=joints, state="confirmed")


def _resolve_joint_clicks(
    project: Project,
    recording: Recording,
    frame: int,
    views: Mapping[int | None, KeypointRecord],
    existing_clicks: Iterable[Click],
) -> JointLabel:
    clicks = list(existing_clicks)
    for view, record in views.items():
        camera, (u, v) = recording.cameras[view or 0], record.values
        # Annotators also estimate joints that are just outside the image.
        if not camera.is_near_image(u, v):
            raise InputError(
                f"{record.location}: ({u:g}, {v:g}) lies far outside the {camera.width}x{camera.height} "
                f"depth image of {camera.name}. Give pixels of the depth image, or name the camera "
                f"{camera.name}{COLOR_NAME_SUFFIX} for its color image."
            )
        clicks.append(Click(camera.name, u, v, record.occluded))
    return click_resolution.resolve_clicks(
        recording, frame, clicks, _get_surface_offsets(project.skeleton)[record.joint]
    )


@cache
def _get_surface_offsets(skeleton: Skeleton) -> dict[str, float]:
    from labeltool_model.hand.keypoint_markers import compute_surface_offsets

    return dict(zip(skeleton.joints, compute_surface_offsets(skeleton).tolist(), strict=True))
