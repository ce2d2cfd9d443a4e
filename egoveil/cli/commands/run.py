import shlex
import time
from typing import Annotated, Literal

import typer

from egoveil.cli.output import DatasetOption, say, watching
from egoveil.cli.summary import report

app = typer.Typer()


@app.command(epilog="Example: egoveil run /media/card --dataset study")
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
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker processes: one for each core by default.")
    ] = None,
) -> None:
    """Hide faces and plates, and write 30 fps video and a manifest.

    A rerun does only what is missing. Exits with 1 if a recording failed; the others are done.
    """
    started = time.monotonic()
    from egoveil.pipelines import run as job

    with watching("Masking") as watch:
        summary = job.run(inputs or [], dataset, fill=fill, workers=workers, watch=watch)
    if not (summary.done or summary.failed or summary.withdrawn):
        say("Nothing has been uploaded yet. Give files or folders, or wait for an upload.")
        return
    report(summary, time.monotonic() - started)
    if len(summary.done) == 1:
        say(f"Video: {summary.dataset}/{summary.done[0].video_path}")
    review = shlex.join(["egoveil", "serve", "--dataset", dataset])
    say(f"Next: review the masks, since no detector finds everything: {review}")
