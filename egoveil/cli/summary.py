"""The last lines of a run: what was done, what failed and why."""

from typing import TYPE_CHECKING

import typer

from egoveil.cli.output import clock, count, say

if TYPE_CHECKING:
    from egoveil.pipelines.run import Summary


def some(lines: list[str], most: int, noun: str) -> None:
    for line in lines[:most]:
        say(line)
    if len(lines) > most:
        say(f"... and {count(len(lines) - most, f'more {noun}')}")


def report(summary: "Summary", elapsed_s: float) -> None:
    """Ends the command with status 1 if anything failed."""
    from egoveil.manifests.base import FPS
    from egoveil.manifests.derive import VIDEOS

    some([f"Skipped {skipped.url}: {skipped.reason}" for skipped in summary.skipped], 5, "file")
    some([f"Warning: {warning}" for warning in summary.warnings], 20, "warning")
    new = [done for done in summary.done if not done.already]
    length = clock(sum(done.num_frames for done in new) / FPS)
    parts = [f"Masked {count(len(new), 'recording')} ({length} of video) in {elapsed_s:.1f} s"]
    if already := len(summary.done) - len(new):
        parts.append(f"{already:,} already done")
    if summary.copies:
        parts.append(f"{count(summary.copies, 'duplicate')} left out")
    if summary.withdrawn:
        parts.append(f"{summary.withdrawn:,} withdrawn and left out")
    say("; ".join([*parts, f"{len(summary.failed):,} failed."]))
    for failure in summary.failed:
        say(f"  {failure.error}")
    for done in summary.done:
        if done.dispute:
            say(f"  {done.source} has no consent: {done.dispute}.")
    if summary.manifest_error:
        say(f"The manifest could not be written: {summary.manifest_error}")
    else:
        say(f"Manifest: {summary.dataset}/{VIDEOS}")
    if not summary.ok:
        say("Next: put that right and run the same command again. Finished work is kept.")
        raise typer.Exit(1)
