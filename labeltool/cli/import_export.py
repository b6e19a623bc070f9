"""Commands that import recordings and labels, and export and evaluate poses."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import labeltool
from labeltool.cli.common import JsonOption, ProjectArgument, SchedulerOption, app, print_json

SourcesArgument = Annotated[
    list[Path],
    Argument(
        metavar="SOURCE...", help="One recording's cameras, their parent directory, or a dataset's root."
    ),
]
CalibrationOption = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="The rig's calibration. Repeat it for one file per camera."),
]
IntrinsicsOption = Annotated[str | None, Option(metavar="FX,FY,CX,CY", help="Camera intrinsics, in pixels.")]
DepthScaleOption = Annotated[
    str | None,
    Option(metavar="MM", help="Millimeters per stored value: one number, or one per camera (1,0.25)."),
]
HandOption = Annotated[
    str | None, Option(metavar="left|right|both", help="The hands to track. Default: all that are detected.")
]
PicturesOption = Annotated[bool, Option(help="Read color or infrared images too.")]
CamerasOption = Annotated[
    str | None, Option(metavar="NAME,...", help="Each source's camera name in the calibration.")
]
TopicsOption = Annotated[str | None, Option(metavar="TOPIC,...", help="The depth topics to read from a bag.")]
CalibrationUnitOption = Annotated[
    str | None, Option(metavar="mm|cm|m", help="The unit of a calibration that does not state it.")
]
PairByOption = Annotated[
    str | None,
    Option(
        metavar="time|start|number|order",
        help="How to match frames across views. Default: by timestamp, else by file number.",
    ),
]
TimeOffsetsOption = Annotated[
    str | None, Option(metavar="S,...", help="Seconds to add to each camera's clock.")
]
PlausibilityCheckOption = Annotated[
    bool, Option(help="Refuse an off-center principal point, and a scale that the hand contradicts.")
]
RecordingOption = Annotated[str | None, Option(metavar="NAME", help="Only this recording.")]
TrackOption = Annotated[str | None, Option(metavar="NAME", help="Only this track, such as left.")]
RefinedOption = Annotated[bool, Option("--refined", help="Use the fitted pose on labeled frames too.")]
DraftsOption = Annotated[bool, Option("--drafts", help="Include unconfirmed labels.")]
ColorOption = Annotated[bool, Option("--color", help="Use the color images instead of the depth images.")]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace OUT even if it is not an unmodified earlier output.")
]


@app.command("import")
def import_recording(
    project: ProjectArgument,
    sources: SourcesArgument,
    calibration: CalibrationOption = None,
    intrinsics: IntrinsicsOption = None,
    depth_scale: DepthScaleOption = None,
    skeleton: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_FILE",
            help="A new project's keypoints: hand21, nyu, icvl, msra, hands17 or a file.",
        ),
    ] = None,
    hand: HandOption = None,
    name: Annotated[str | None, Option(help="The recording's name. Default: its directory's.")] = None,
    each: Annotated[bool, Option("--each", help="Import each SOURCE as a separate recording.")] = False,
    cameras: CamerasOption = None,
    topics: TopicsOption = None,
    calibration_unit: CalibrationUnitOption = None,
    pair_by: PairByOption = None,
    time_offsets: TimeOffsetsOption = None,
    pictures: PicturesOption = True,
    locate: Annotated[bool, Option(help="Detect the hand and check the rig after the import.")] = True,
    plausibility_check: PlausibilityCheckOption = True,
    scheduler: SchedulerOption = None,
) -> None:
    """Add recordings to a project, creating it if needed.

    Run the same command again to resume after an interruption, or with corrected options or repaired files
    to update a recording and keep its labels.
    """
    recordings = labeltool.import_recording(
        project,
        sources,
        calibration=calibration,
        intrinsics=intrinsics,
        depth_scale=depth_scale,
        skeleton=skeleton,
        hand=hand,
        name=name,
        each=each,
        cameras=cameras,
        topics=topics,
        calibration_unit=calibration_unit,
        pair_by=pair_by,
        time_offsets=time_offsets,
        pictures=pictures,
        find_hands=locate,
        plausibility_check=plausibility_check,
        scheduler=scheduler,
    )
    for recording in recordings:
        views = ", ".join(camera.name for camera in recording.cameras)
        typer.echo(
            f"{recording.name}: {recording.frame_count} frame{'s' * (recording.frame_count > 1)} from {views}"
        )


@app.command("import-labels")
def import_labels(
    project: ProjectArgument,
    file: Annotated[
        Path, Argument(metavar="FILE", help="A pose table, a click table or another tool's file.")
    ],
    annotator: Annotated[str, Option(metavar="NAME", help="The annotator who made the labels.")],
    recording: Annotated[
        str | None, Option(metavar="NAME", help="The recording, if the file names none.")
    ] = None,
    camera: Annotated[str | None, Option(metavar="NAME", help="The camera, if the file names none.")] = None,
    unit: Annotated[
        str | None, Option(metavar="mm|cm|m", help="The unit of 3D positions. Default: mm.")
    ] = None,
    include_machine: Annotated[
        bool, Option("--include-machine", help="Import the file's predictions too, as accepted.")
    ] = False,
    joint_order: Annotated[
        str | None,
        Option(
            metavar="SKELETON",
            help="The order of numbered keypoints: a skeleton, such as default, or a file.",
        ),
    ] = None,
    cameras: Annotated[
        str | None,
        Option(metavar="NAME,...", help="Only these cameras. NAME=CAMERA assigns the file's name."),
    ] = None,
    frames: Annotated[
        str | None, Option(metavar="START:STOP", help="Only these frames, excluding STOP.")
    ] = None,
    numbering: Annotated[
        str | None,
        Option(
            metavar="frame|source", help="Whether the file has frame indices or the source files' numbers."
        ),
    ] = None,
    individual: Annotated[
        str | None, Option(metavar="NAME", help="Only this individual or track of the file.")
    ] = None,
    track: Annotated[
        str | None, Option(metavar="NAME", help="The track of all labels. Default: as named, or by position.")
    ] = None,
    rescale: Annotated[
        bool, Option("--rescale", help="The labeled images are resized copies of the depth or color.")
    ] = False,
    plausibility_check: Annotated[
        bool, Option(help="Refuse labels that contradict the depth as a whole.")
    ] = True,
) -> None:
    """Import one annotator's labels as a single edit."""
    count = labeltool.import_labels(
        project,
        file,
        annotator,
        recording=recording,
        camera=camera,
        unit=unit,
        include_machine=include_machine,
        joint_order=joint_order,
        cameras=cameras,
        frames=frames,
        numbering=numbering,
        individual=individual,
        track=track,
        rescale=rescale,
        plausibility_check=plausibility_check,
    )
    typer.echo(f"Imported labels on {count} frame{'s' if count != 1 else ''}.")


@app.command("undo-import-labels")
def undo_label_import(
    project: ProjectArgument,
    annotator: Annotated[str, Option(metavar="NAME", help="The annotator whom they were imported for.")],
) -> None:
    """Undo an annotator's latest label import. Repeat it to undo earlier ones."""
    count = labeltool.undo_label_import(project, annotator)
    typer.echo(f"Undid the import on {count} frame{'s' if count != 1 else ''}.")


@app.command()
def export(
    project: ProjectArgument,
    out: Annotated[Path, Argument(metavar="OUT", help="The file to write.")],
    format: Annotated[
        str | None,
        Option(
            metavar="F",
            help="Such as coco, deeplabcut, sleap, movement or cvat. Default: by the extension.",
        ),
    ] = None,
    refined: RefinedOption = False,
    recording: RecordingOption = None,
    track: TrackOption = None,
    camera: Annotated[str | None, Option(metavar="NAME", help="Only this camera, in 2D formats.")] = None,
    people_only: Annotated[bool, Option("--people-only", help="Export only user labels.")] = False,
    max_error: Annotated[
        float | None,
        Option(metavar="MM", min=0, help="Omit predictions with a greater expected error."),
    ] = None,
    images: Annotated[bool, Option("--images", help="Write the images that a 2D format refers to.")] = False,
    color: ColorOption = False,
    drafts: DraftsOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Export user labels where they exist and predictions elsewhere."""
    path = labeltool.export(
        project,
        out,
        format=format,
        refined=refined,
        recording=recording,
        track=track,
        camera=camera,
        people_only=people_only,
        max_error=max_error,
        images=images,
        color=color,
        drafts=drafts,
        overwrite=overwrite,
    )
    typer.echo(f"Wrote {path}")


@app.command()
def overlay(
    project: ProjectArgument,
    out: Annotated[Path, Argument(metavar="OUT", help="A contact sheet (.png, .jpg) or a video (.mp4).")],
    recording: RecordingOption = None,
    track: TrackOption = None,
    frames: Annotated[
        int | None, Option("-n", min=1, help="The number of frames. Default: 24, or all in a video.")
    ] = None,
    worst: Annotated[
        bool, Option("--worst", help="Use the frames with the greatest expected error.")
    ] = False,
    color: ColorOption = False,
    refined: RefinedOption = False,
    drafts: DraftsOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw the poses on the depth or color images for visual inspection."""
    path = labeltool.overlay(
        project,
        out,
        recording=recording,
        track=track,
        frames=frames,
        worst=worst,
        color=color,
        refined=refined,
        drafts=drafts,
        overwrite=overwrite,
    )
    typer.echo(f"Wrote {path}")


@app.command()
def evaluate(
    predicted: Annotated[Path, Argument(metavar="PREDICTED", help="A pose table or u,v,d text file.")],
    truth: Annotated[
        list[Path],
        Argument(metavar="TRUTH...", help="Ground truth of the same format; several files are concatenated."),
    ],
    intrinsics: IntrinsicsOption = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the success curves and keypoint errors.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the plot even if it is not an unmodified earlier output.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Compare two pose tables, or two u,v,d text files."""
    result = labeltool.evaluate(predicted, truth, intrinsics=intrinsics, plot=plot, overwrite=overwrite)
    if json:
        print_json(result)
        return
    typer.echo(
        "{mean_mm:.3f} mm mean error, JS80 {js80:.3f}, FS80 {fs80:.3f}, on {frames} frames".format(**result)
    )
    for joint, error in result["per_joint_mm"].items():
        typer.echo(f"{error:9.3f}  {joint}")
