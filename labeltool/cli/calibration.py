"""Commands that check and calibrate a camera rig, with the hand as the target, and export its calibration."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, app, print_json
from labeltool.cli.import_export import OverwriteOption, RecordingOption


@app.command("check-rig")
def check_rig(project: ProjectArgument, recording: RecordingOption = None, json: JsonOption = False) -> None:
    """Report the misalignment between the views, and its likely cause."""
    from labeltool.calibration.report import format_report

    reports = labeltool.check_rig(project, recording)
    if json:
        print_json(reports)
    else:
        typer.echo(
            "\n".join(line for report in reports for line in format_report(report))
            or "There is only one view."
        )


@app.command()
def calibrate(
    project: ProjectArgument,
    recording: RecordingOption = None,
    revert: Annotated[bool, Option("--revert", help="Restore the recording's previous calibration.")] = False,
    json: JsonOption = False,
) -> None:
    """Estimate extrinsics, camera motion and time offsets from the hand. Labels follow their clicks."""
    from labeltool.calibration.update import format_rig_change

    changes = labeltool.calibrate(project, recording, revert=revert)
    if json:
        print_json(changes)
    else:
        typer.echo("\n".join(line for change in changes for line in format_rig_change(change)))


@app.command("export-calibration")
def export_calibration(
    project: ProjectArgument,
    out: Annotated[Path, Argument(metavar="OUT", help="The .toml file to write.")],
    recording: RecordingOption = None,
    frame: Annotated[int | None, Option(metavar="N", help="The frame, if a camera moves.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a recording's depth and color cameras as a file for --calibration."""
    path = labeltool.export_calibration(project, out, recording=recording, frame=frame, overwrite=overwrite)
    typer.echo(f"Wrote {path}")
