import shlex
import time
from typing import Annotated

import typer

from egoveil.cli.output import say, watching
from egoveil.cli.summary import report

app = typer.Typer()


@app.command(epilog="Example: egoveil demo /tmp/try-egoveil")
def demo(
    folder: Annotated[str, typer.Argument(metavar="[DIR]", help="A new folder.")] = "egoveil-demo",
) -> None:
    """Make sample recordings, mask them, and say what to open next."""
    started = time.monotonic()
    say(f"Filming two sample recordings into {folder}")
    from egoveil.pipelines import demo as job

    with watching("Masking") as watch:
        made = job.demo(folder, watch)
    report(made.summary, time.monotonic() - started)
    first = made.summary.done[0]
    masked = f"{made.summary.dataset}/{first.video_path}"
    say(f"Next: open {made.picture}")
    say(f"  play {masked}")
    say(f"  measure: {shlex.join(['egoveil', 'evaluate', first.source, masked, str(made.labels)])}")
    say(f"  review: {shlex.join(['egoveil', 'serve', '--dataset', made.summary.dataset])}")
    say("  mask your own footage: egoveil run FOLDER --dataset study")
