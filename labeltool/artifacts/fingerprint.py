"""The invalidation rule: an artifact stores a fingerprint of its inputs, and is stale once one differs."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from labeltool.artifacts.kinds import Content, Owner, get_rig_key
from labeltool.store import Entry
from labeltool.store.array_store import EntryBuilder

InputValues = Mapping[str, Any]
"""A stored fingerprint: by input name, an array or a value that JSON preserves."""
_ARRAY_PREFIX = "fingerprint/"


class Input(NamedTuple):
    """The current value of one input of an artifact."""

    value: Any
    differs: Callable[[Any, Any], object] = operator.ne
    """Compares the stored value with `value`. It may tolerate a change too small to affect the artifact."""


class Fingerprint(dict[str, Input]):
    """The current inputs of an artifact, by name."""

    def find_changes(self, stored: InputValues) -> set[str]:
        """Return the names of the inputs that `stored` lacks, or that differ from it."""
        return {
            name
            for name, (value, differs) in self.items()
            if name not in stored or differs(stored[name], value)
        }

    def get_values(self, retained: InputValues | None = None) -> dict[str, Any]:
        """Return the values to store with the artifact.

        For a partial update, pass the stored fingerprint as `retained`. Inputs within their tolerance then
        keep the stored value, so that small changes accumulate.
        """
        changes = self.find_changes(retained := retained or {})
        return {name: self[name].value if name in changes else retained[name] for name in self}


def serialize_fingerprint(values: InputValues) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the metadata that add the fingerprint `values` to an entry."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in values.items() if name not in arrays}
    return {_ARRAY_PREFIX + name: array for name, array in arrays.items()}, {"fingerprint": others}


def fill_entry(builder: EntryBuilder, owner: Owner, content: Content, values: InputValues) -> None:
    """Write `content` and the fingerprint `values`, to which the calibration of `owner` is added."""
    arrays, meta = serialize_fingerprint({**values, "rig": get_rig_key(owner)})
    builder.meta.update({**content.meta, **meta})
    for key, array in {**content.arrays, **arrays}.items():
        builder.write_array(key, array)


def read_fingerprint(entry: Entry | None) -> InputValues:
    """Return the fingerprint of `entry`. That of a missing entry is empty, so every input differs."""
    if entry is None:
        return {}
    return entry.meta.get("fingerprint", {}) | {
        name.removeprefix(_ARRAY_PREFIX): array
        for name, array in entry.arrays.items()
        if name.startswith(_ARRAY_PREFIX)
    }
