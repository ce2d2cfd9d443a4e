from contextlib import suppress
from typing import Annotated

import typer

from egoveil.cli.output import DatasetOption, say

app = typer.Typer()


@app.command(epilog="Example: egoveil serve --dataset study")
def serve(
    dataset: DatasetOption,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The https:// address of your TLS proxy.")
    ] = None,
    process: Annotated[
        bool, typer.Option("--process", help="Run new uploads as they arrive.")
    ] = False,
) -> None:
    """Start the portal for uploads and review, on 127.0.0.1.

    The first start prints a one-time link that creates the administrator.
    """
    from egoveil.portal import serve as portal

    with suppress(KeyboardInterrupt):
        portal.serve(dataset, port, public_url, process, say)
