"""Commands for frame selection, training, propagation, auditing and prediction."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labeltool
from labeltool.cli import import_export
from labeltool.cli.common import JsonOption, ProjectArgument, SchedulerOption, app, print_json, print_table

WidthOption = Annotated[int | None, Option(metavar="N", help="paper: channels in the first layer.")]


@app.command()
def select(
    project: ProjectArgument,
    n: Annotated[int, Option("-n", metavar="N", help="The number of frames.")] = 10,
    method: Annotated[
        str, Option(metavar="coverage|random|even|kmeans", help="The selection method.")
    ] = "coverage",
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    json: JsonOption = False,
) -> None:
    """Select the most informative frames to label, and queue them."""
    frames = labeltool.select(project, n, method, seed)
    if json:
        print_json(frames)
    else:
        rows = [[row["recording"], str(row["frame"]), f"{row['coverage']:.1%}"] for row in frames]
        print_table(["Recording", "Frame", "Coverage reached"], rows)


@app.command()
def train(
    project: ProjectArgument,
    seconds: Annotated[float, Option(metavar="S", help="The time budget.")] = 60,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="default, paper, generative, or a variant in docs/recipes.md. Default: the current model's.",
        ),
    ] = None,
    rate: Annotated[float | None, Option(metavar="R", help="The learning rate.")] = None,
    width: WidthOption = None,
    code_size: Annotated[int | None, Option(metavar="N", help="paper: the embedding size.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="paper: frames per step.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="paper: the maximum number of epochs.")] = None,
    schedule: Annotated[
        str | None, Option(metavar="constant|linear", help="paper: the learning rate schedule.")
    ] = None,
    check: Annotated[
        bool, Option(help="Validate on held-out labels, and keep the current model if it is better.")
    ] = True,
) -> None:
    """Fine-tune the network on the project's frames and labels. Labels are optional.

    Ctrl+C ends the training early, and keeps the model trained so far.
    """
    sizes = {"width": width, "code_size": code_size, "batch_size": batch_size}
    version = labeltool.train(
        project, seconds, recipe, check, rate=rate, epochs=epochs, schedule=schedule, **sizes
    )
    (model,) = (row for row in labeltool.models(project) if row["version"] == version)
    if model["current"]:
        typer.echo(f"Published model {version}. {model['verdict']}")
    else:
        typer.echo(
            f"The current model stays. To use the new one anyway: labeltool models PROJECT --use {version}"
        )


@app.command()
def propagate(
    project: ProjectArgument,
    fit: Annotated[
        bool, Option(help="Fit the hand model to the depth, or use the network's raw predictions.")
    ] = True,
    scheduler: SchedulerOption = None,
) -> None:
    """Predict a pose and an expected error for every frame with a hand."""
    labeltool.propagate(project, fit, scheduler=scheduler)


@app.command()
def audit(
    project: ProjectArgument,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a self-contained HTML report.")
    ] = None,
    json: JsonOption = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Check user labels against the depth data. Needs no training and changes no label."""
    result = labeltool.audit(project, report, scheduler=scheduler)
    if json:
        print_json(result)
        return
    from labeltool.auditing.summary import sort_flagged_labels, summarize_audit

    flagged_labels = sort_flagged_labels(result)[:20]
    print_table(
        ["Recording", "Frame", "Track", "Annotator", "Reason"],
        [
            [row["recording"], str(row["frame"]), row["track"], row["annotator"], "; ".join(row["reasons"])]
            for row in flagged_labels
        ],
    )
    typer.echo("\n".join(summarize_audit(result)))


@app.command()
def predict(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A trained project, or a directory from save-model.")
    ],
    sources: import_export.SourcesArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT", help="The file to write.")],
    format: Annotated[str | None, Option(metavar="F", help="As for export.")] = None,
    track: import_export.TrackOption = None,
    overwrite: import_export.OverwriteOption = False,
    calibration: import_export.CalibrationOption = None,
    intrinsics: import_export.IntrinsicsOption = None,
    depth_scale: import_export.DepthScaleOption = None,
    hand: import_export.HandOption = None,
    cameras: import_export.CamerasOption = None,
    topics: import_export.TopicsOption = None,
    calibration_unit: import_export.CalibrationUnitOption = None,
    pair_by: import_export.PairByOption = None,
    time_offsets: import_export.TimeOffsetsOption = None,
    pictures: import_export.PicturesOption = True,
    plausibility_check: import_export.PlausibilityCheckOption = True,
    scheduler: SchedulerOption = None,
) -> None:
    """Run a trained model on another recording, with one view or several."""
    path = labeltool.predict(
        model,
        sources,
        out,
        format=format,
        track=track,
        overwrite=overwrite,
        calibration=calibration,
        intrinsics=intrinsics,
        depth_scale=depth_scale,
        hand=hand,
        cameras=cameras,
        topics=topics,
        calibration_unit=calibration_unit,
        pair_by=pair_by,
        time_offsets=time_offsets,
        pictures=pictures,
        plausibility_check=plausibility_check,
        scheduler=scheduler,
    )
    typer.echo(f"Wrote {path}")


@app.command("save-model")
def save_model(
    project: ProjectArgument, out: Annotated[Path, Argument(metavar="OUT", help="A new directory.")]
) -> None:
    """Save the current model for predict, without the project's depth or labels."""
    typer.echo(f"Wrote {labeltool.save_model(project, out).path}")
