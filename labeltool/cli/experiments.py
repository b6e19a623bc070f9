"""The command that reproduces the PreView paper's experiments."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json
from labeltool.cli.pipeline import WidthOption

_ONLY_HELP = "table1, table2, table4, table6, code-size, default or pictures. Repeat it for several."


@app.command()
def experiments(
    project: ProjectArgument,
    out: Annotated[Path, Argument(metavar="OUT", help="A directory for the report and figures.")],
    only: Annotated[list[str] | None, Option(metavar="PART", help=_ONLY_HELP)] = None,
    labels: Annotated[
        list[int] | None, Option(metavar="N", help="A number of training labels. Repeat it for several.")
    ] = None,
    test: Annotated[list[str] | None, Option(metavar="RECORDING", help="A recording to test on.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="100 on a GPU, 20 on a CPU.")] = None,
    width: WidthOption = None,
    json: JsonOption = False,
) -> None:
    """Reproduce the PreView paper's experiments on a labeled project."""
    from labeltool.experiments.suite import format_report

    results = labeltool.run_experiments(
        project, out, only=only or (), labels=labels or (), test=test or (), epochs=epochs, width=width
    )
    if json:
        print_json(results)
    else:
        typer.echo(f"{format_report(results)}\nWrote {out}")
