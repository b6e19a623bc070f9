"""Length units that a user can specify for a file that has none."""

from labeltool_datasets.errors import InputError

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}


def get_mm_per_unit(unit: str | None, option: str) -> float:
    """Return the millimeters per `unit` (None means mm). `option` is the flag that the error names."""
    if (factor := MM_PER_UNIT.get((unit or "mm").lower())) is None:
        raise InputError(f"{option} is {unit!r}. Pass one of: {', '.join(MM_PER_UNIT)}.")
    return factor
