"""Detection of a text file that ends inside its last number."""

import re
from collections.abc import Sequence

from labeltool_datasets.errors import InputError

CONTEXT_ROW_COUNT = 50
"""The number of final rows that `check_last_number` needs."""

_NUMBER = re.compile(r"[-+]?(\d+)(?:[.,](\d*))?")
_MIN_REFERENCE_COUNT = 10
_MAX_COMPARED_DECIMALS = 3


def check_last_number(rows: Sequence[Sequence[str]], location: str) -> None:
    """Raise InputError if the last cell of `rows`, which no line break follows, appears to have lost digits.

    Many valid files lack the final line break, so the cell is compared with the other numbers.
    """
    *earlier_rows, last_row = rows
    column = len(last_row) - 1
    if not (last := _NUMBER.fullmatch(last_row[column])):
        return
    numbers = [
        (index, match)
        for row in (*earlier_rows, last_row[:column])
        for index, cell in enumerate(row)
        if (match := _NUMBER.fullmatch(cell))
    ]
    fractional_columns = {index for index, match in numbers if match[2]}
    decimals = [len(match[2] or "") for index, match in numbers if index in fractional_columns]
    last_decimals = len(last[2] or "")
    lacks_decimals = (
        (column in fractional_columns or not earlier_rows)
        and len(decimals) >= _MIN_REFERENCE_COUNT
        and last_decimals < _MAX_COMPARED_DECIMALS
        and sum(count > last_decimals for count in decimals) >= 0.95 * len(decimals)
    )
    # A lost integer digit divides the value by 10.
    previous = [float(match[1]) for index, match in numbers if index == column][-3:]
    lacks_integer_digits = not last_decimals and bool(previous) and 3 * (float(last[1]) + 1) < min(previous)
    if lacks_decimals or lacks_integer_digits:
        raise InputError(
            f"{location} is truncated: the file ends in {last[0]!r}, which has fewer digits than the other "
            "numbers. Copy the file again or, if the number is complete, add a line break after it."
        )
