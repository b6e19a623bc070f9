"""The `open` command, which starts the editor."""

from typing import Annotated

import typer

import labeltool
from labeltool.cli.common import ProjectArgument, app


@app.command("open")
def open_editor(
    project: ProjectArgument,
    annotator: Annotated[
        str | None, typer.Option(metavar="NAME", help="The annotator's name. Default: the login name.")
    ] = None,
    no_train: Annotated[bool, typer.Option("--no-train", help="Disable automatic retraining.")] = False,
) -> None:
    """Open the editor at the first suggested frame that has no label."""
    labeltool.open_editor(project, annotator, train=not no_train)
