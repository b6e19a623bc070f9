"""CSV as spreadsheets write it: various separators, decimal commas, a title above the header, empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from labeltool_datasets.annotations.truncation import CONTEXT_ROW_COUNT, check_last_number
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_COLUMNS
from labeltool_datasets.skeleton import normalize_name

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")

_SEPARATORS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 50
_MISSING_VALUES = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "x", "occluded"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "visible", *_MISSING_VALUES), False),
}
_NUMBER_TRANSLATION = str.maketrans(
    {"\N{MINUS SIGN}": "-"} | dict.fromkeys(" '\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f")
)
_THOUSANDS_PATTERNS = {
    separator: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+") for separator in ".,"
}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "'")


@dataclass(frozen=True)
class CsvRow:
    """`cells` are stripped, and may be fewer than the header's. `location` is the file and line."""

    location: str
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class CsvTable:
    """A header and its rows. `columns` holds the header's cells after `normalize_name`.

    `preamble` holds the rows above the header.
    """

    def __init__(
        self,
        path: Path,
        separator: str,
        preamble: list[list[str]],
        header: list[str],
        rows: list[CsvRow],
        ends_with_newline: bool,
    ) -> None:
        self.preamble, self._unterminated_row = preamble, rows[-1] if rows and not ends_with_newline else None
        self.path, self.separator, self.header, self.rows = path, separator, header, rows
        self.columns = _normalize_header(header)

    def find_column(self, name: str) -> int | None:
        """Return the index of the column with the normalized `name`, or None."""
        if self.columns.count(name) > 1:
            raise InputError(f"{self.path} has two columns named {name}. Remove one of them.")
        return self.columns.index(name) if name in self.columns else None

    def get_text(self, row: CsvRow, column: int | None) -> str | None:
        """Return the text in `row` and `column` with `escape_formula` reversed, or None if it is empty."""
        cell = "" if column is None else row.get_cell(column)
        return (cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES) else cell) or None

    def get_boolean(self, row: CsvRow, column: int | None) -> bool:
        value = False if column is None else _BOOLEAN_VALUES.get(row.get_cell(column).casefold())
        if value is None:
            raise self._make_cell_error(row, column or 0, "Write 1 or 0")
        return value

    def get_integer(self, row: CsvRow, column: int) -> int:
        value = self.get_float(row, column)
        if not value.is_integer():
            raise self._make_cell_error(row, column, "Write an integer, or remove the row")
        return int(value)

    def get_float(self, row: CsvRow, column: int) -> float:
        """Return the number in `row` and `column`, or NaN if the cell is empty."""
        cell = row.get_cell(column)
        if cell.casefold() in _MISSING_VALUES:
            return math.nan
        if row is self._unterminated_row and column == len(row.cells) - 1:
            check_last_number([other.cells for other in self.rows[-CONTEXT_ROW_COUNT:]], row.location)
        decimal_separator = self._decimal_separator
        thousands_separator = "," if decimal_separator == "." else "."
        integer_part, separator, fraction = cell.translate(_NUMBER_TRANSLATION).partition(decimal_separator)
        if thousands_separator in integer_part:
            is_grouped = _THOUSANDS_PATTERNS[thousands_separator].fullmatch(integer_part)
            # "?" makes the conversion below fail.
            integer_part = integer_part.replace(thousands_separator, "") if is_grouped else "?"
        try:
            value = float(f"{integer_part}.{fraction}" if separator else integer_part)
        except ValueError:
            value = math.inf
        if not math.isfinite(value) or thousands_separator in fraction:
            advice = f"Write a number such as 12{decimal_separator}5, or leave the cell empty"
            raise self._make_cell_error(row, column, advice)
        return value

    def get_point(self, row: CsvRow, columns: Sequence[int]) -> tuple[float, ...] | None:
        """Return the coordinates in `columns` of `row`, or None if all are empty."""
        values = tuple(self.get_float(row, column) for column in columns)
        empty_columns = [column for column, value in zip(columns, values, strict=True) if math.isnan(value)]
        if 0 < len(empty_columns) < len(columns):
            raise self._make_cell_error(
                row, empty_columns[0], "Fill in all of a keypoint's coordinates, or none"
            )
        return None if empty_columns else values

    @cached_property
    def _decimal_separator(self) -> str:
        """The decimal separator of the first unambiguous number. A number such as 1,234 is ambiguous."""
        ambiguous_cell = None
        for row in self.rows:
            for raw_cell in row.cells:
                cell = raw_cell.translate(_NUMBER_TRANSLATION)
                match = re.fullmatch(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?", cell)
                if not match:
                    continue
                separator = match[1]
                if _THOUSANDS_PATTERNS[separator].fullmatch(cell):
                    if separator == "," and ambiguous_cell is None:
                        ambiguous_cell = f"{row.location}: {cell}"
                elif cell.count(separator) == 1:
                    return separator
        if ambiguous_cell and self.separator != ";":
            raise InputError(
                f"{ambiguous_cell} could hold a decimal comma or thousands. Use a decimal point."
            )
        return "," if ambiguous_cell else "."

    def _make_cell_error(self, row: CsvRow, column: int, advice: str) -> InputError:
        cell = row.get_cell(column)[:40]
        return InputError(f"{row.location}: {self.header[column]} is {cell!r}. {advice}.")


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> CsvTable | None:
    """Return the table in `path` below the first row whose normalized cells satisfy `is_header`, or None."""
    if path.suffix.lower() not in SUFFIXES:
        return None
    text = path.read_text(encoding="utf-8-sig")
    for separator in _SEPARATORS:
        lines = _iterate_lines(text, separator)
        preamble: list[list[str]] = []
        for _, header in islice(lines, _MAX_HEADER_SEARCH_ROWS):
            if is_header(_normalize_header(header)):
                if len(header) > MAX_COLUMNS:
                    raise InputError(f"{path} has {len(header):,} columns. Keep at most {MAX_COLUMNS:,}.")
                ends_with_newline = text.endswith("\n")
                rows = _parse_rows(path, header, lines, ends_with_newline)
                return CsvTable(path, separator, preamble, header, rows, ends_with_newline)
            preamble.append(header)
    return None


def escape_formula(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def format_csv_line(cells: Iterable[str]) -> str:
    """Return the text `cells` as one CSV line without a line terminator."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(escape_formula, cells))
    return buffer.getvalue().removesuffix("\r\n")


def format_number_cells(values: Sequence[float]) -> str:
    """Return `values` as CSV cells, empty for NaN. One format call is several times faster than pandas."""
    return (",".join(["%.3f"] * len(values)) % tuple(values)).replace("nan", "")


def _normalize_header(cells: list[str]) -> list[str]:
    return [normalize_name(cell.removeprefix("#").removeprefix("'")) for cell in cells]


def _iterate_lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each nonempty row of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for raw_cells in reader:
        if any(cells := [cell.strip() for cell in raw_cells]):
            yield reader.line_num, cells


def _parse_rows(
    path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]], ends_with_newline: bool
) -> list[CsvRow]:
    """Return the data rows of `lines`, skipping comments and repeats of `header`."""
    rows, is_incomplete = [], False
    column_count = max(index for index, cell in enumerate(header) if cell) + 1
    for line_number, cells in lines:
        location = f"{path}, line {line_number}"
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[column_count:]):
            raise InputError(
                f"{location} has more cells than the header. Use decimal points in a comma-separated file."
            )
        is_incomplete = len(cells) < column_count
        rows.append(CsvRow(location, cells))
    if is_incomplete and not ends_with_newline:
        raise InputError(f"{rows[-1].location} is truncated. Copy the file again, or complete the row.")
    return rows
