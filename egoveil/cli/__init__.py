"""The command line: it parses, calls and prints. Commands import their work only when they run."""

import importlib
import io
import pkgutil
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from egoveil.cli import commands
from egoveil.cli.output import complain
from egoveil.errors import EgoveilError, UsageError, explain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def show_version(asked: bool) -> None:
    if asked:
        print(version("egoveil"))
        raise typer.Exit


@app.callback(epilog="Example: egoveil demo")
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn head-mounted camera footage into a dataset that is safe to share."""


for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    try:
        app(prog_name="egoveil")
    except (EgoveilError, OSError) as error:
        for line in explain(error).split("\n"):
            complain(line)
        sys.exit(2 if isinstance(error, UsageError) else 1)
