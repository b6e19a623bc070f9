"""Public data sets, recognized by their directory layout.

Each layout is a module whose `find_captures(directory)` returns the recordings by name, or an empty
dictionary for another layout.
"""

from pathlib import Path

from labeltool_datasets.benchmarks import dexycb, hands17, ho3d, icvl, msra, mvhands, nyu
from labeltool_datasets.errors import translate_read_errors
from labeltool_datasets.stream import Captures

LAYOUTS = (dexycb, nyu, mvhands, icvl, msra, hands17, ho3d)


def find_captures(directory: Path) -> Captures:
    """Return the recordings of the data set in `directory`, or an empty dictionary if it is unknown."""
    with translate_read_errors(directory, "a data set"):
        for module in LAYOUTS:
            if captures := module.find_captures(directory):
                return captures
    return {}
