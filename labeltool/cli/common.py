"""The Typer application, and options and output helpers that its commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Label 3D hand keypoints in multi-view depth recordings.",
    no_args_is_help=True,
    add_completion=False,
    # Plain help starts several times faster, and never parses user text as markup.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

ProjectArgument = Annotated[Path, typer.Argument(metavar="PROJECT", help="The project directory.")]
SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, which must share the file system."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


@app.callback(invoke_without_command=True)
def _handle_global_options(
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if show_version:
        from importlib.metadata import version

        typer.echo(version("napari-labeltool"))
        raise typer.Exit


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print `rows` under `header`, unless there are none. Text is never parsed as markup."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.1f}"
        if isinstance(value, int):
            return f"{value:,}"
        return "-" if value is None else str(value)

    if rows:
        table = Table(*(Column(title, overflow="fold") for title in header), box=SIMPLE_HEAD)
        for row in rows:
            table.add_row(*map(format_cell, row))
        Console(markup=False, emoji=False, highlight=False).print(table)
