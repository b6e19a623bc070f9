"""The invalidation rule."""

import numpy as np

from labeltool.artifacts.fingerprint import Fingerprint, Input, read_fingerprint
from labeltool.artifacts.kinds import AUDIT, Content
from labeltool.engine.pipeline import Context


def make_fingerprint(position_mm, model=0):
    return Fingerprint(position=Input(position_mm, lambda old, new: abs(new - old) > 1), model=Input(model))


def test_find_changes_returns_inputs_beyond_their_tolerance():
    stored = make_fingerprint(0).get_values()
    assert make_fingerprint(0.9).find_changes(stored) == set()
    assert make_fingerprint(1.1).find_changes(stored) == {"position"}
    assert make_fingerprint(0.9, model=1).find_changes(stored) == {"model"}


def test_find_changes_missing_input_differs_despite_tolerance():
    fingerprint = Fingerprint(tolerant=Input(0, lambda old, new: False), optional=Input(None))
    assert fingerprint.find_changes(read_fingerprint(None)) == {"tolerant", "optional"}
    assert fingerprint.find_changes({"optional": None, "unused": 1}) == {"tolerant"}


def test_get_values_partial_updates_accumulate_tolerated_changes():
    stored = make_fingerprint(0.6, model=1).get_values(make_fingerprint(0).get_values())
    assert stored == {"position": 0, "model": 1}
    second_step = make_fingerprint(1.2, model=1)
    assert second_step.find_changes(stored) == {"position"}
    assert second_step.get_values(stored) == {"position": 1.2, "model": 1}
    # A full update resets the reference value.
    assert not second_step.find_changes(make_fingerprint(0.6, model=1).get_values())


def test_read_fingerprint_returns_written_arrays_and_json_values(empty_scene_project):
    values = {"hashes": np.array([2**64 - 1], np.uint64), "digest": 2**64 - 1, "identity": [3, "left", None]}
    Context(empty_scene_project).write(AUDIT, None, Content({"hashes": np.zeros(2)}, {}), values)
    np.testing.assert_equal(read_fingerprint(AUDIT.read(empty_scene_project)), values | {"rig": None})
