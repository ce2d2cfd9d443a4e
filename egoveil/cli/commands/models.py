import json
from typing import Annotated

import typer

from egoveil.cli.output import say

app = typer.Typer()
models = typer.Typer(rich_markup_mode=None)
app.add_typer(models, name="models")


@models.callback(invoke_without_command=True, epilog="Example: egoveil models fetch slowfast-r101")
def list_models(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the models with their sources, hashes and licences, or fetch one."""
    if context.invoked_subcommand:
        return
    from egoveil.transforms.models import listing

    rows = listing()
    if as_json:
        print(json.dumps(rows))
        return
    for row in rows:
        backend = row["backend"] if row["backend"] in ("insightface", "ultralytics") else None
        say(f"{row['name']}: {row['finds'] or 'your own'}{f', with {backend}' if backend else ''}")
        say(f"  licence  {row['licence']}")
        say(f"  source   {row['source']}")
        say(f"  sha256   {row['sha256'] or 'none is published: it is noted when fetched'}")
        say(f"  file     {row['file'] or 'not fetched'}")


@models.command(epilog="Example: egoveil models fetch scrfd-10g")
def fetch(
    name: Annotated[str, typer.Argument(help="A listed model, or a new name for one of yours.")],
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="URL", help="A mirror, a hub's file, or a file you have."),
    ] = None,
    sha256: Annotated[
        str | None, typer.Option(metavar="HEX", help="What it must hash to: needed for your own.")
    ] = None,
) -> None:
    """Download one model. Nothing else in egoveil downloads anything."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from egoveil.transforms import fetch as fetching
    from egoveil.transforms.models import model_store

    say(f"Licence of {name}: {fetching.wanted_model(name, source, sha256).licence}")
    console = Console(stderr=True)
    columns = BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(name, total=None)
        model = fetching.fetch(
            name, source, sha256, lambda done, size: bar.update(task, completed=done, total=size)
        )
    say(f"File: {model_store().url(model.file_name)}")
    say(f"SHA-256: {model.sha256}")
