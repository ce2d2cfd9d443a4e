import time
from typing import Annotated, Literal

import typer

from egoveil.cli.beam_options import BeamOptions, JobCommand, WorkersOption
from egoveil.cli.device import DeviceOption
from egoveil.cli.output import DatasetOption, count, say, watching

app = typer.Typer()


@app.command(cls=JobCommand, epilog="Example: egoveil features --dataset study --approved")
def features(
    dataset: DatasetOption,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="SLOWFAST_8x8_R101.pyth. Default: what `egoveil models fetch slowfast-r101` got.",
        ),
    ] = None,
    video: Annotated[
        list[str] | None, typer.Option(metavar="UID", help="Only this video. It can be repeated.")
    ] = None,
    approved: Annotated[bool, typer.Option("--approved", help="Only approved videos.")] = False,
    precision: Annotated[
        Literal["fast", "float32"] | None,
        typer.Option(
            help="fast takes half precision where checks show it within 1%. "
            "Default: what a video had, or else fast."
        ),
    ] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    beam_options: BeamOptions = None,
) -> None:
    """Compute Ego4D's SlowFast features of the masked videos.

    A rerun does only the windows that an edit touched. Exits with 1 if a video failed.
    """
    started = time.monotonic()
    from egoveil.manifests.derive import VIDEOS
    from egoveil.pipelines import features as job

    with watching("Analysing") as watch:
        summary = job.features(
            dataset,
            weights,
            videos=video or (),
            approved=approved,
            precision=precision,
            device=device,
            workers=workers,
            beam_options=beam_options or (),
            watch=watch,
            tell=say,
        )
    if not (summary.done or summary.failed):
        say(f"The dataset has no {'approved' if approved else 'masked'} video yet.")
        return
    new = [done for done in summary.done if not done.already]
    computed = sum(done.computed for done in new)
    parts = [
        f"Computed {count(computed, 'window')} of {count(len(new), 'video')} "
        f"in {time.monotonic() - started:.1f} s"
    ]
    if kept := sum(done.windows for done in new) - computed:
        parts.append(f"{count(kept, 'window')} kept")
    if already := len(summary.done) - len(new):
        parts.append(f"{count(already, 'video')} already done")
    say("; ".join([*parts, f"{len(summary.failed):,} failed."]))
    for uid, error in summary.failed:
        say(f"  {uid}: {error}")
    say(f"Manifest: {summary.dataset}/{VIDEOS}")
    if len(summary.done) == 1:
        say(f"Features: {summary.dataset}/{summary.done[0].features_path}")
    if not summary.ok:
        raise typer.Exit(1)
