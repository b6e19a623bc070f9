"""Commands that list and select models and report their test error."""

from typing import Annotated

import typer
from typer import Option

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json, print_table


@app.command()
def models(
    project: ProjectArgument,
    use: Annotated[
        int | None, Option(metavar="N", help="Make this the current model; 0 is the pretrained model.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """List the model versions, or select one."""
    if use is not None:
        labeltool.use_model(project, use)
    rows = labeltool.models(project)
    if json:
        print_json(rows)
    elif use is not None:
        typer.echo(f"Model {use} is the current one. Run `labeltool propagate` to update the poses.")
    else:
        print_table(
            ["Model", "Recipe", "Labels", "Outcome"],
            [
                [
                    f"{row['version']}{' (current)' * row['current']}",
                    row["recipe"],
                    row["labelled"],
                    row["verdict"],
                ]
                for row in rows
            ],
        )


@app.command()
def accuracy(
    project: ProjectArgument,
    draw: Annotated[
        int | None, Option(metavar="N", help="First add N random frames to the test set.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Report the error on a random test set, and whether more labels still reduce it."""
    sampled_frames = [] if draw is None else labeltool.draw_test_set(project, draw)
    report = labeltool.accuracy(project)
    if json:
        print_json(report | {"drawn_now": sampled_frames})
        return
    print_table(
        ["Recording", "Test frame"], [[row["recording"], str(row["frame"])] for row in sampled_frames]
    )
    test = report["test"]
    typer.echo(test["summary"])
    if test["waiting"]:
        typer.echo("`labeltool open` shows the test frames first, with the prediction hidden.")
    elif not test["drawn"]:
        typer.echo("Pass --draw 10 for one, and label it in the editor.")
    if test["mean_mm"] is not None:
        typer.echo("That is the mean distance to user labels, so it includes labeling error.")
    typer.echo(report["advice"])
