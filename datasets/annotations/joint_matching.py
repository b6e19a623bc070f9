"""Matching of the joint names or numbers in a label file to a skeleton's joints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.skeleton import Skeleton, load_skeleton, normalize_name
from labeltool_datasets.structured_files import read_document

_NUMBERED_NAME = re.compile(r"(?:(?:joint|keypoint|landmark|point|bodypart|node|kp|lm|pt|[jkp])_?)?(\d{1,4})")


@dataclass(frozen=True)
class JointMatcher:
    """`order` lists joint names by their number in the file. `aliases` maps the file's names to joints."""

    skeleton: Skeleton
    order: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, skeleton: Skeleton, joint_order: str | Path | Skeleton | None) -> Self:
        """Return the matcher for `joint_order`: a skeleton, or a file that maps names to joints."""
        if joint_order is None:
            return cls(skeleton)
        if not isinstance(joint_order, Skeleton) and (path := Path(joint_order)).is_file():
            with translate_read_errors(path, "a keypoint order"):
                document = read_document(path)
                if "joints" not in document:
                    aliases = {
                        _get_alias_key(name): skeleton.match_joint(joint, path)
                        for name, joint in document.items()
                    }
                    return cls(skeleton, aliases=aliases)
        return cls(skeleton, load_skeleton(joint_order).joints)

    def match_joints(self, locations: Mapping[str, object]) -> dict[str, str]:
        """Return the joint for each name in a file. `locations` maps each name to its error prefix."""
        joints = {name: self.aliases.get(_get_alias_key(name), name) for name in locations}
        known_names = set(map(normalize_name, self.skeleton.joints))
        numbers = {
            name: number
            for name, joint in joints.items()
            if (self.order or normalize_name(joint) not in known_names)
            and (number := _parse_joint_number(joint)) is not None
        }
        if numbers:
            first_number = self._find_first_number(set(numbers.values()), locations[next(iter(numbers))])
            joints |= {name: self.order[number - first_number] for name, number in numbers.items()}
        return {name: self.skeleton.match_joint(joint, locations[name]) for name, joint in joints.items()}

    def _find_first_number(self, numbers: set[int], location: object) -> int:
        """Return 0 or 1, the base of the joint `numbers`. `location` prefixes errors."""
        prefix = f"{location}: the keypoints are numbered from {min(numbers)} to {max(numbers)}"
        advice = "a YAML file that maps each number to a keypoint, with lines such as `4: thumb_tip`"
        if not self.order:
            raise InputError(f"{prefix}. Pass --joint-order with a skeleton, such as default, or {advice}.")
        candidates = [
            first for first in (0, 1) if first <= min(numbers) <= max(numbers) < first + len(self.order)
        ]
        if len(candidates) != 1:
            cause = (
                "so they could count from 0 or 1" if candidates else f"and the order has {len(self.order)}"
            )
            raise InputError(f"{prefix}, {cause}. Pass --joint-order with {advice}.")
        return candidates[0]


def _parse_joint_number(name: str) -> int | None:
    return int(match[1]) if (match := _NUMBERED_NAME.fullmatch(normalize_name(name))) else None


def _get_alias_key(name: str) -> str:
    number = _parse_joint_number(name)
    return normalize_name(name) if number is None else str(number)
