"""The last lines of a run: what was done, what failed and why."""

from typing import TYPE_CHECKING

import typer

from egoveil.cli.output import clock, count, say

if TYPE_CHECKING:
    from egoveil.pipelines.run import Summary

SKIPPED_SHOWN = 5


def report(summary: "Summary", elapsed_s: float) -> None:
    """Ends the command with status 1 if anything failed."""
    from egoveil.manifests.base import FPS
    from egoveil.manifests.derive import VIDEOS

    for skipped in summary.skipped[:SKIPPED_SHOWN]:
        say(f"Skipped {skipped.url}: {skipped.reason}")
    if len(summary.skipped) > SKIPPED_SHOWN:
        say(f"Skipped {count(len(summary.skipped) - SKIPPED_SHOWN, 'more file')}")
    new = [done for done in summary.done if not done.already]
    length = clock(sum(done.num_frames for done in new) / FPS)
    parts = [f"Masked {count(len(new), 'recording')} ({length} of video) in {elapsed_s:.1f} s"]
    if already := len(summary.done) - len(new):
        parts.append(f"{already:,} already done")
    if summary.copies:
        parts.append(f"{count(summary.copies, 'duplicate')} left out")
    say("; ".join([*parts, f"{len(summary.failed):,} failed."]))
    for failure in summary.failed:
        say(f"  {failure.error}")
    if summary.manifest_error:
        say(f"The manifest could not be written: {summary.manifest_error}")
    else:
        say(f"Manifest: {summary.dataset}/{VIDEOS}")
    if not summary.ok:
        say("Next: put that right and run the same command again. Finished work is kept.")
        raise typer.Exit(1)
