import dataclasses
import json
from typing import Annotated

import typer

from egoveil.cli.output import count, say

app = typer.Typer()
FRAMES_SHOWN = 8


@app.command(epilog="Example: egoveil evaluate walk.mp4 masked.mp4 labels.csv")
def evaluate(
    source: Annotated[str, typer.Argument(help="The unmasked video.")],
    output: Annotated[str, typer.Argument(help="The masked video, from egoveil or another tool.")],
    labels: Annotated[
        str, typer.Argument(help="A table of frame, label, x1, y1, x2, y2 (track, ignore, file).")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure leaks and overmasking from a masked video's pixels."""
    from egoveil.transforms import evaluate as measuring

    result = measuring.evaluate(source, output, labels)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    for name, tally in result.labels.items():
        say(
            f"{name}: {tally.hidden:.1%} of {count(tally.sightings, 'sighting')} hidden; "
            f"{tally.never_leaked:.1%} of {count(tally.objects, 'object')} never leaked"
        )
        if frames := tally.leaking_frames:
            more = f" and {len(frames) - FRAMES_SHOWN:,} more" if len(frames) > FRAMES_SHOWN else ""
            say(f"  leaks in frames {', '.join(map(str, frames[:FRAMES_SHOWN]))}{more}")
    if not result.labels:
        say("No labelled box was large and detailed enough to count.")
    say(f"overmasked: {result.overmasked:.1%} of the detail away from the labels")
