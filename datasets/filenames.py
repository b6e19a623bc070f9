"""Sorting and parsing of numbered file names."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key for `name` that compares digits numerically, so that 999 precedes 1004."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def get_name_pattern(file_name: str) -> str:
    """Return `file_name` without its extension, case and digits, which is the same for a whole sequence."""
    return re.sub(r"\d+", "/", (file_name.rpartition(".")[0] or file_name).casefold())


def parse_last_number(file_name: str) -> int | None:
    """Return the last number in `file_name` before its extension, or None."""
    digits = re.findall(r"\d+", file_name.rpartition(".")[0] or file_name)
    return int(digits[-1]) if digits else None


def list_visible_paths(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the matches of `pattern` in `directory` in natural order, without hidden and macOS files."""
    paths = (path for path in directory.glob(pattern) if not path.name.startswith((".", "__MACOSX")))
    return sorted(paths, key=lambda path: get_natural_sort_key(str(path)))


def count_common_parts(paths: Sequence[PurePath]) -> int:
    """Return the number of leading `parts` that `paths` share, which is 0 across Windows drives."""
    columns = zip(*(path.parts for path in paths), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def remove_common_parts(paths: Sequence[PurePath]) -> list[list[str]]:
    """Return the `parts` of each of `paths` after those that all share. A drive is reduced to its name."""
    count = count_common_parts(paths)
    return [[part.strip("\\/:").replace("\\", "-") for part in path.parts[count:]] for path in paths]


def expand_file_numbers(description: dict[str, Any] | None) -> NDArray[np.int64] | None:
    """Return each frame's source number (frames,) in a serialized FileNumberIndex, or None if it has none."""
    steps = (description or {}).get("steps")
    return np.cumsum(np.repeat(*np.transpose(steps)), dtype=np.int64) if steps else None


class FileNumberIndex:
    """Maps imported file names to frame indices, for labels that refer to the original files."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._patterns = set(description["patterns"])
        numbers = None if description.get("is_ambiguous") else expand_file_numbers(description)
        self._frame_by_number = {
            number: frame for frame, number in enumerate([] if numbers is None else numbers.tolist())
        }

    @staticmethod
    def serialize(
        example_names: Sequence[str], file_numbers: NDArray[np.int64] | None, is_ambiguous: bool = False
    ) -> dict[str, Any]:
        """Return the JSON-serializable `description` that the constructor takes.

        `example_names` has one file name per sequence. `file_numbers` (frames,) is each frame's number, or
        None if unknown; its differences are stored run-length encoded. `is_ambiguous` means that the last
        number in a file's name does not identify its frame, as when the views number a frame differently.
        """
        steps = [] if file_numbers is None else np.diff(file_numbers, prepend=0).tolist()
        return {
            "patterns": sorted(set(map(get_name_pattern, example_names))),
            "steps": [[step, len(list(run))] for step, run in groupby(steps)],
        } | ({"is_ambiguous": True} if is_ambiguous else {})

    def matches_pattern(self, file_name: str) -> bool:
        """Return whether `file_name` has the name pattern of an imported sequence."""
        return get_name_pattern(file_name) in self._patterns

    def get_frame_index(self, file_name: str) -> int | None:
        """Return the frame index for the number in `file_name`, or None if that number was not imported."""
        return self._frame_by_number.get(parse_last_number(file_name))
