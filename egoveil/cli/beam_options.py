"""Let a command take Beam's own options beside its own, without importing Beam."""

import atexit
import gc
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

RUNNER = "--runner"
BeamOptions = Annotated[
    list[str] | None,
    typer.Option(
        RUNNER,
        metavar="NAME",
        help="SparkRunner or DataflowRunner, with Beam's own options after it. "
        "Default: this machine.",
    ),
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1, help="Worker processes: one for each core by default. On a cluster: its cores."
    ),
]


class JobCommand(TyperCommand):
    """Hands `--runner` and every unknown option to the `BeamOptions` parameter, word by word."""

    def invoke(self, ctx: Any) -> Any:
        atexit.register(gc.freeze)  # or Python ends by searching all of Beam for cycles
        return super().invoke(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if RUNNER not in (word.partition("=")[0] for word in args[:end]):
            return super().parse_args(ctx, args)
        own = {name for x in self.get_params(ctx) for name in x.opts + x.secondary_opts} - {RUNNER}
        words, value_may_follow = [], False
        for word in args[:end]:
            is_option = word.startswith("--")
            theirs = word.partition("=")[0] not in own if is_option else value_may_follow
            words.append(f"{RUNNER}={word}" if theirs else word)
            value_may_follow = theirs and is_option and "=" not in word
        return super().parse_args(ctx, words + args[end:])
