"""Parsers for options that accept one value, a list, or comma-separated command-line text."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from labeltool_datasets.errors import InputError

PathArgument = str | PathLike[str]
PathsArgument = PathArgument | Iterable[PathArgument] | None
NumbersArgument = str | float | Iterable[float] | None
NamesArgument = str | Iterable[str] | None


def parse_paths(value: PathsArgument) -> list[Path]:
    return [
        Path(item).expanduser() for item in ([value] if isinstance(value, str | PathLike) else value or [])
    ]


def parse_names(value: NamesArgument) -> list[str]:
    return [name.strip() for name in (value.split(",") if isinstance(value, str) else value or [])]


def parse_numbers(value: NumbersArgument, option: str) -> list[float]:
    if value is None:
        return []
    if isinstance(value, str):
        items: Iterable[str | float] = value.split(",")
    else:
        items = value if isinstance(value, Iterable) else [value]
    try:
        return [float(item) for item in items]
    except ValueError as error:
        raise InputError(f"{option} is {value!r}. Give numbers separated by commas.") from error
