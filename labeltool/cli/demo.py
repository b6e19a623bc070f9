"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labeltool
from labeltool.cli.common import app


@app.command()
def demo(
    directory: Annotated[Path, Argument(metavar="[DIRECTORY]", help="The project directory.")] = Path(
        "labeltool-demo"
    ),
    gui: Annotated[bool, Option(help="Open the editor, or run the loop with a simulated annotator.")] = True,
) -> None:
    """Generate a synthetic two-view project and open it."""
    from labeltool.demo import CLICK_NOISE_MM, compile_in_background, make_demo, run_demo
    from labeltool.workflows.diagnostics import has_display

    with compile_in_background():
        project = make_demo(directory)
        if gui and has_display():
            labeltool.open_editor(project)
            return
        typer.echo(f"A simulated annotator labels {directory}, with {CLICK_NOISE_MM:g} mm noise per axis.")
        for labeled_count, error in run_demo(project):
            typer.echo(f"{labeled_count:3} labeled frames: {error:.1f} mm mean error on the others")
