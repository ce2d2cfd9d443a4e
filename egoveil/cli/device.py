"""The option of every command that can use a GPU."""

from typing import Annotated, Literal

import typer

DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto takes a GPU if one works, and says so. cuda without one is an error."),
]
