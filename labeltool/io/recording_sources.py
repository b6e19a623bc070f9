"""Opening depth recordings as calibrated sources, without copying them into a project."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from labeltool import progress
from labeltool.io.arguments import (
    NamesArgument,
    NumbersArgument,
    PathsArgument,
    parse_names,
    parse_numbers,
    parse_paths,
)
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness, RecordingSource

if TYPE_CHECKING:
    from labeltool_datasets.recording_builder import ImportOptions
    from labeltool_datasets.stream import Capture


def open_sources(
    sources: PathsArgument,
    *,
    calibration: PathsArgument = None,
    intrinsics: NumbersArgument = None,
    depth_scale: NumbersArgument = None,
    hand: str | None = None,
    name: str | None = None,
    each: bool = False,
    cameras: NamesArgument = None,
    topics: NamesArgument = None,
    calibration_unit: str | None = None,
    pair_by: str | None = None,
    time_offsets: NumbersArgument = None,
    pictures: bool = True,
    validate: Callable[[RecordingSource], None] = lambda source: None,
) -> Iterator[RecordingSource]:
    """Yield the recordings in `sources` one at a time, without copying them.

    docs/importing.md explains the options. An invalid recording raises before the first is yielded, and so
    does an error of `validate`, which is called once for each recording.
    """
    from labeltool_datasets.discovery import find_captures
    from labeltool_datasets.recording_builder import ImportOptions

    if hand is not None and hand.lower() not in ("left", "right", "both"):
        raise InputError(f"--hand is {hand!r}. Pass left or right, or both, or omit it to detect the hands.")
    if hand and hand.lower() == "both":
        hand = None  # The import adds the tracks.
    options = ImportOptions(
        calibration=parse_paths(calibration),
        calibration_unit=calibration_unit,
        intrinsics=parse_numbers(intrinsics, "--intrinsics"),
        depth_scale=parse_numbers(depth_scale, "--depth-scale"),
        cameras=parse_names(cameras),
        topics=parse_names(topics),
        pair_by=pair_by,
        time_offsets=parse_numbers(time_offsets, "--time-offsets"),
        include_color_images=pictures,
    )
    captures = find_captures(parse_paths(sources), each)
    if name is not None:
        captures = {
            name if len(captures) == 1 else f"{name}/{capture_name}": captures[capture_name]
            for capture_name in captures
        }
    # macOS may return decomposed accents (NFD) in directory names, while keyboards produce NFC.
    captures = {
        unicodedata.normalize("NFC", capture_name): capture for capture_name, capture in captures.items()
    }

    if len(captures) > 1:
        for capture_name in progress.track(captures, "Checking the recordings"):
            validate(_build_source(capture_name, captures[capture_name](), each, options))
    # Cluster workers have other working directories.
    paths = [path.absolute() for path in parse_paths(sources)]
    absolute_options = replace(options, calibration=[path.absolute() for path in options.calibration])
    for index, capture_name in enumerate(captures):
        source = _build_source(capture_name, captures[capture_name](), each, options)
        if len(captures) == 1:
            validate(source)
        source = replace(
            source, reopen=partial(_reopen_source, capture_name, paths, index, each, absolute_options)
        )
        # A data set with several hands states the handedness of each.
        yield (
            replace(source, hand=cast(Handedness, hand.lower()))
            if hand and not source.further_tracks
            else source
        )


def _build_source(name: str, capture: Capture, each: bool, options: ImportOptions) -> RecordingSource:
    from labeltool_datasets.recording_builder import build_recording_source

    # With `each`, a recording's own calibration overrides the shared one.
    if each and capture.calibration:
        options = replace(options, calibration=(), intrinsics=())
    return build_recording_source(name, capture, options)


def _reopen_source(
    name: str, paths: list[Path], index: int, each: bool, options: ImportOptions
) -> RecordingSource:
    from labeltool_datasets.discovery import find_captures

    return _build_source(name, list(find_captures(paths, each).values())[index](), each, options)
