import shlex
import time
from typing import Annotated, Any, Literal

import typer

from egoveil.cli.beam_options import BeamOptions, JobCommand, WorkersOption
from egoveil.cli.device import DeviceOption
from egoveil.cli.output import DatasetOption, say, watching
from egoveil.cli.summary import report, report_estimate

app = typer.Typer()
MODELS = (
    "builtin (the default), a name from `egoveil models`, insightface:FILE or ultralytics:FILE. "
    "Repeat it to combine several."
)


@app.command(cls=JobCommand, epilog="Example: egoveil run /media/card --dataset study")
def run(
    dataset: DatasetOption,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Files, folders or s3:// prefixes. With none: what was uploaded."),
    ] = None,
    fill: Annotated[
        Literal["soft", "solid"] | None,
        typer.Option(help="How masks look: soft unless a recording was solid before."),
    ] = None,
    face_detector: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help=f"What finds faces: {MODELS}")
    ] = None,
    plate_detector: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="What finds plates, likewise.")
    ] = None,
    quality: Annotated[
        Literal["standard", "thorough"] | None,
        typer.Option(
            help="thorough searches every frame at full size, with the built-in model beside any "
            "other: it is meant for a GPU. With none of these three options, a recording keeps "
            "what it had."
        ),
    ] = None,
    device: DeviceOption = "auto",
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate",
            help="Process nothing. Print hours of video, core-hours and storage, from a sample.",
        ),
    ] = False,
    workers: WorkersOption = None,
    beam_options: BeamOptions = None,
) -> None:
    """Hide faces and plates, and write 30 fps video and a manifest.

    A rerun does only what is missing. Exits with 1 if a recording failed; the others are done.
    """
    started = time.monotonic()
    detectors: dict[str, Any] = {
        "face_detectors": face_detector or (),
        "plate_detectors": plate_detector or (),
        "quality": quality,
    }
    if estimate:
        from egoveil.pipelines.estimate import estimate as measure

        # Beside --runner, --workers counts a cluster's cores.
        here = None if beam_options else workers
        report_estimate(measure(inputs or [], dataset, workers=here, **detectors), workers)
        return
    from egoveil.pipelines import run as job

    with watching("Masking") as watch:
        summary = job.run(
            inputs or [],
            dataset,
            fill=fill,
            **detectors,
            device=device,
            workers=workers,
            beam_options=beam_options or (),
            watch=watch,
            tell=say,
        )
    if not (summary.done or summary.failed or summary.withdrawn):
        say("Nothing has been uploaded yet. Give files or folders, or wait for an upload.")
        return
    report(summary, time.monotonic() - started)
    if len(summary.done) == 1:
        say(f"Video: {summary.dataset}/{summary.done[0].video_path}")
    review = shlex.join(["egoveil", "serve", "--dataset", dataset])
    say(f"Next: review the masks, since no detector finds everything: {review}")
