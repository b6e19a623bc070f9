"""Matching of the keypoint records in a label file to recordings, frames and cameras."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from labeltool import progress
from labeltool.io.depth_agreement import MAX_SAMPLE_COUNT, compute_record_agreement, is_clearly_better
from labeltool.io.frame_matching import FrameMatcher
from labeltool.store import Project, Recording
from labeltool.store.color_alignment import is_color_aligned
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import EXPORTED_IMAGE_NAME
from labeltool_datasets.color_camera import COLOR_NAME_SUFFIX
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import normalize_name
from labeltool_model.array_utils import sample_evenly

NUMBERINGS = ("frame", "source")

_WORD_PATTERN = r"(?<![^\W_]){}(?![^\W_])"
_DIRECTION_NAMES = {"left", "right", "top", "bottom", "front", "back", "side", "center"}
_MIN_SERIAL_DIGITS = 6
_MAX_LAG_FRAMES = 1
"""Labels that were made on color images can fit a depth image this many frames away better."""


class LabelTarget(NamedTuple):
    recording: str
    frame: int
    view: int | None


@dataclass
class LabelMatcher:
    """The fields are the user's options.

    `recording` and `camera` apply where the file names none. `cameras` selects cameras, and maps their names
    in the file to the project's. `frames` selects frame indices. `numbering` is one of NUMBERINGS.
    `mm_per_unit` converts world positions.
    """

    project: Project
    recording: str | None = None
    camera: str | None = None
    cameras: Mapping[str, str] = field(default_factory=dict)
    frames: range | None = None
    numbering: str | None = None
    mm_per_unit: float = 1.0
    unmatched_count: int = field(default=0, init=False)
    """The number of images that a camera lag shifts out of the recording."""

    def match_records(self, records: Iterable[KeypointRecord]) -> list[tuple[LabelTarget, KeypointRecord]]:
        """Return the selected ones of `records` with their targets."""
        indices: dict[tuple[object, ...], int] = {}
        indexed_records: list[tuple[int, KeypointRecord]] = []
        images: list[KeypointRecord] = []
        image_records: dict[int, list[KeypointRecord]] = defaultdict(list)
        for record in records:
            key = (
                record.recording,
                record.camera,
                record.image,
                record.task,
                record.frame,
                record.source_frame,
                record.timestamp,
            )
            index = indices.setdefault(key, len(indices))
            if index == len(images):
                images.append(_parse_exported_image(record))
            indexed_records.append((index, record))
            image_records[index].append(record)
        images = self._resolve_recordings(images)
        color_indices: set[int] = set()
        views = self._resolve_views(images, color_indices)
        for index, view in views.items():
            image, recording = images[index], self.project.recordings[images[index].recording or ""]
            if (
                view is not None
                and (index in color_indices or image.image)
                and _has_unaligned_color(recording, view)
            ):
                image_records[index].clear()  # They may not be depth pixels, so they decide no numbering.
        targets = self._choose_targets(images, views, image_records)
        self.unmatched_count = sum(target.frame < 0 for target in targets.values())
        return [
            (target, record._replace(is_color=True) if index in color_indices else record)
            for index, record in indexed_records
            if (target := targets.get(index)) and target.frame >= 0
        ]

    def _resolve_recordings(self, images: Sequence[KeypointRecord]) -> list[KeypointRecord]:
        """Return `images`, one record per image, with `recording` set to a recording of the project."""
        names = list(self.project.recordings)
        unknown_names = (
            image.recording for image in images if image.recording and not _find_name(image.recording, names)
        )
        # The option also replaces one unknown name.
        replaced_name = next(unknown_names, None) if self.recording else None
        resolved = []
        for image in images:
            stated_name = self.recording if image.recording in (None, replaced_name) else image.recording
            try:
                name = self.project.recordings[_resolve_name("recording", stated_name, names, image)].name
            except InputError as error:
                raise InputError(f"{image.location}: {error}") from error
            resolved.append(image._replace(recording=name))
        return resolved

    def _resolve_views(
        self, images: Sequence[KeypointRecord], color_indices: set[int]
    ) -> dict[int, int | None]:
        """Return the view index by index into `images`, for the selected cameras; None for world points.

        Add the indices of those that name a view's color camera to `color_indices`.
        """
        recordings = [self.project.recordings[image.recording or ""] for image in images]
        known_names = {camera.name for recording in set(recordings) for camera in recording.cameras}
        path_names = [_search_names(self.cameras or known_names, image) for image in images]
        stated_names = {image.camera for image in images if image.camera}
        # A single name in the paths may be a coincidence, as in "left_hand/", so `camera` overrides it.
        use_paths = bool(self.cameras) or len({names[0] for names in path_names if len(names) == 1}) > 1
        views: dict[int, int | None] = {}
        unused_names = set(self.cameras)
        unnamed_videos: dict[str, str] = {}
        for index, (image, recording, names) in enumerate(zip(images, recordings, path_names, strict=True)):
            if image.coordinate_space == "xyz":
                views[index] = None
                continue
            cameras = [camera.name for camera in recording.cameras]
            names_by_color_name = {name + COLOR_NAME_SUFFIX: name for name in cameras}
            name = image.camera or (names[0] if use_paths and len(names) == 1 else self.camera)
            if self.cameras:
                if not (selected_name := _find_name(name or "", self.cameras)):
                    continue
                unused_names.discard(selected_name)
                name = self.cameras[selected_name]
            elif (
                self.camera
                and image.camera
                and not _find_name(image.camera, {*cameras, *names_by_color_name})
            ):
                if _find_name(self.camera, stated_names):
                    continue
                name = self.camera if len(stated_names) == 1 else name
            try:
                name = _resolve_name("camera", name, cameras, image)
                if name not in cameras and (color_name := _find_name(name, names_by_color_name)):
                    name = names_by_color_name[color_name]
                    color_indices.add(index)
                if name not in cameras:
                    raise InputError(
                        f"{recording.name!r} has no camera {name!r}. Its cameras are {', '.join(cameras)}. "
                        f"Select some with --cameras, or assign one with --cameras {name}={cameras[0]}."
                    )
                if image.frame is not None and image.image and not (image.camera or names or self.camera):
                    video = unnamed_videos.setdefault(recording.name, image.image)
                    if video != image.image:
                        raise InputError(
                            f"{video!r} and {image.image!r} cannot both be the video of {name!r}. Select one "
                            f"by its name, with --cameras NAME={name}."
                        )
                is_3d = image.coordinate_space == "uvd"
                views[index] = recording.get_calibrated_view_index(name) if is_3d else cameras.index(name)
            except InputError as error:
                raise InputError(f"{image.location}: {error}") from error
        if unused_names and images:
            raise InputError(
                f"{images[0].location}: the file has no labels of the camera {min(unused_names)!r}. Pass "
                "--cameras with names from its camera column, its tasks or its image paths."
            )
        return views

    def _choose_targets(
        self,
        images: Sequence[KeypointRecord],
        views: Mapping[int, int | None],
        image_records: Mapping[int, Sequence[KeypointRecord]],
    ) -> dict[int, LabelTarget]:
        """Return the targets by index into `images`, under the numbering that is valid for all.

        If both are, the depth decides. If it cannot, a table's `frame` is an index.
        """
        matchers = {
            name: FrameMatcher(recording, self.frames) for name, recording in self.project.recordings.items()
        }
        candidates, errors = {}, []
        for numbering in [self.numbering] if self.numbering else NUMBERINGS:
            targets = {}
            for index, view in views.items():
                image = images[index]
                try:
                    matcher = matchers[image.recording or ""]
                    frame = matcher.match_frame(image, view, numbering, is_explicit=bool(self.numbering))
                except InputError as error:
                    errors.append(InputError(f"{image.location}: {error}"))
                    break
                if frame is not None:
                    targets[index] = LabelTarget(matcher.recording.name, frame, view)
            else:
                candidates[numbering] = targets
        if not candidates:
            raise errors[0]
        candidates = {key: targets for key, targets in candidates.items() if targets} or candidates
        if len(candidates) == 1:
            (numbering,) = candidates
            reason = "they are not valid frame indices"
        elif differing := [i for i in views if candidates["frame"].get(i) != candidates["source"].get(i)]:
            numbering = self._compare_numberings(candidates, {i: image_records[i] for i in differing})
            reason = "only then do the labels lie on the hand"
            if not numbering:
                _report_ambiguous_numbering(images[differing[0]])
        else:
            numbering = "frame"
        if numbering == "source" and not self.numbering:
            progress.show_warning(
                f"The file's numbers were read as those of the source files, since {reason}. "
                "--numbering overrides this."
            )
        return candidates[numbering or "frame"]

    def _compare_numberings(
        self,
        candidates: Mapping[str, Mapping[int, LabelTarget]],
        image_records: Mapping[int, Sequence[KeypointRecord]],
    ) -> str:
        """Return the numbering whose targets agree clearly better with the depth, or "" if neither does."""
        indices = [
            index
            for index, records in image_records.items()
            if records
            and all(index in targets and targets[index].frame >= 0 for targets in candidates.values())
            and abs(candidates["frame"][index].frame - candidates["source"][index].frame) > _MAX_LAG_FRAMES
        ]
        by_frame, by_source = (
            [
                compute_record_agreement(
                    self.project.recordings[name], frame, view, image_records[index], self.mm_per_unit
                )
                for index in sample_evenly(np.array(indices, int), MAX_SAMPLE_COUNT).tolist()
                for name, frame, view in [candidates[numbering][index]]
            ]
            for numbering in NUMBERINGS
        )
        if is_clearly_better(by_source, by_frame):
            return "source"
        return "frame" if is_clearly_better(by_frame, by_source) else ""


def _has_unaligned_color(recording: Recording, view: int) -> bool:
    """Return whether `view` has color images whose pixel coordinates differ from the depth's."""
    return bool(recording.has_images[view]) and not is_color_aligned(recording, view)


def _report_ambiguous_numbering(image: KeypointRecord) -> None:
    """Raise InputError for a number in an image's name. A table's `frame` is an index by definition."""
    if image.frame is None:
        raise InputError(
            f"{image.location}: the number in {image.image!r} could be a frame index or the number of a "
            f"source file, and these differ in {image.recording!r}. Pass --numbering frame or "
            "--numbering source."
        )
    progress.show_info(
        f"The frame column was read as indices from 0, which differ from the numbers of the source files of "
        f"{image.recording!r}. If it holds those, undo the import and pass --numbering source."
    )


def _parse_exported_image(record: KeypointRecord) -> KeypointRecord:
    """Return `record` with the recording, camera and frame that the name of an exported image gives."""
    record = record._replace(image=unicodedata.normalize("NFC", record.image).replace("\\", "/"))
    match = EXPORTED_IMAGE_NAME.search(record.image)
    if not match:
        return record
    if match["camera"]:
        record = record._replace(recording=unquote(match["recording"]), camera=unquote(match["camera"]))
    return record._replace(frame=int(match["frame"]))


def _find_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` that equals `name`, exactly or else after `normalize_name`."""
    matches = [other for other in candidates if _normalize(other) == _normalize(name)]
    return name if name in matches else matches[0] if len(matches) == 1 else None


@cache
def _normalize(name: str) -> str:
    return normalize_name(unicodedata.normalize("NFC", name))


def _get_searched_path(record: KeypointRecord) -> str:
    """Return the normalized path of `record.image`, without a still image's frame number."""
    is_still_image = record.frame is None
    return normalize_name(re.sub(r"\d+(?=[^\d/]*$)", "", record.image) if is_still_image else record.image)


def _search_names(candidates: Iterable[str], record: KeypointRecord) -> list[str]:
    """Return the `candidates` that occur as words in `record.image`, or else in `record.task`."""
    if not record.image:
        return []
    # The last number may belong to the name instead, as in "0001_cam0.png".
    for path in (_get_searched_path(record), normalize_name(record.image), normalize_name(record.task)):
        if matches := [
            name for name in candidates if re.search(_WORD_PATTERN.format(re.escape(_normalize(name))), path)
        ]:
            # A path with "take 1 b" in it also matches "take 1".
            return [name for name in matches if not any(name in other for other in matches if other != name)]
    return []


def _find_sibling_name(name: str, record: KeypointRecord) -> str | None:
    """Return a word in `record.image` that names another item of the series of `name`, as cam1 for cam0."""
    name, path = _normalize(name), f"{normalize_name(record.task)}/{_get_searched_path(record)}"
    if name in _DIRECTION_NAMES:
        return next((part for part in re.split(r"[/.]", path) if part in _DIRECTION_NAMES), None)
    if not any(map(str.isalpha, name)):  # a serial number or a date
        if len(name) < _MIN_SERIAL_DIGITS:
            return None
        pattern = re.sub(r"\d", r"\\d", re.escape(name))
    elif any(map(str.isdecimal, name)):
        pattern = r"_?\d+".join(map(re.escape, re.split(r"_?\d+", name)))
    else:
        pattern = rf"{re.escape(name)}\d+"
    words = re.findall(_WORD_PATTERN.format(pattern), path)
    numbers = [list(map(int, re.findall(r"\d+", word))) for word in (name, *words)]
    return words[0] if words and numbers[0] not in numbers[1:] else None


def _resolve_name(kind: str, stated_name: str | None, names: Sequence[str], record: KeypointRecord) -> str:
    """Return `stated_name`, else the one of `names` in the path `record.image`, else the only one."""
    if stated_name is not None:
        return _find_name(stated_name, names) or stated_name
    matches = _search_names(names, record)
    if not matches and len(names) == 1:
        if sibling_name := _find_sibling_name(names[0], record):
            raise InputError(
                f"the file names the {kind} {sibling_name!r}, and the project has only {names[0]!r}. "
                f"Import that {kind} first, or pass --{kind} {names[0]} if it is the same one."
                + " --cameras selects some of the file's cameras."
                * (kind == "camera")
            )
        return names[0]
    if len(matches) != 1:
        raise InputError(
            f"the file does not say which {kind} this is. Pass --{kind}, or add a {kind} column, "
            f"with one of: {', '.join(names) or 'none yet'}."
            + " --cameras selects or assigns the file's cameras by name."
            * (kind == "camera")
        )
    return matches[0]
