from typing import Annotated

import typer

from egoveil.cli.output import DatasetOption, say

app = typer.Typer()


@app.command(epilog="Example: egoveil plot 3f2a9c1e --dataset study --start 60 --end 90")
def plot(
    uid: Annotated[str, typer.Argument(help="The recording's video_uid, or the start of it.")],
    dataset: DatasetOption,
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf: UID.png by default.")
    ] = None,
    start: Annotated[float, typer.Option(help="Seconds into the video.")] = 0,
    end: Annotated[float | None, typer.Option(help="Seconds into the video.")] = None,
) -> None:
    """Draw a recording's IMU and gaze against time."""
    from egoveil.transforms import plot as drawing

    say(f"Wrote {drawing.plot(uid, dataset, to, start_s=start, end_s=end)}")
