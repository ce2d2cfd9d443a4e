from typing import Annotated

import typer

from egoveil.cli.output import count, say, watching

app = typer.Typer()
FAULTS_SHOWN = 100


@app.command(epilog="Example: egoveil verify s3://shared/study")
def verify(
    release: Annotated[
        str, typer.Argument(metavar="DEST", help="A release, or one version's folder in it.")
    ],
) -> None:
    """Check a release: hashes, frame counts, references, split leaks, stray files and metadata.

    Exits with 1 if anything is wrong.
    """
    from egoveil.pipelines.local import Advance
    from egoveil.transforms.release import verify as checks

    with watching("Checking") as watch:
        verdicts = checks.verify(release, lambda planned, done: watch(Advance(planned, done)))
    for verdict in verdicts:
        if not verdict.faults:
            files = count(verdict.files, "file")
            say(f"{verdict.url} is sound: {count(verdict.videos, 'video')}, {files}.")
            say(f"  SHA-256 of its release.json, which covers them all: {verdict.sha256}")
            continue
        say(f"{verdict.url} has {count(len(verdict.faults), 'fault')}:")
        for fault in verdict.faults[:FAULTS_SHOWN]:
            say(f"  {fault}")
        if more := verdict.faults[FAULTS_SHOWN:]:
            say(f"  and {len(more):,} more")
    if any(verdict.faults for verdict in verdicts):
        say("Do not share it. Remove strays, and fetch damaged files again or release anew.")
        raise typer.Exit(1)
