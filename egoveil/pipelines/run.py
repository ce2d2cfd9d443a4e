"""The main job: raw footage in, masked 30 fps video and manifests out."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from egoveil import storage
from egoveil.errors import UsageError, explain
from egoveil.manifests.dataset import Dataset, open_dataset
from egoveil.manifests.derive import write_manifests
from egoveil.manifests.records import Failure, Fill
from egoveil.pipelines.local import Watcher, local_job
from egoveil.transforms.cameras import Found, Skipped, find
from egoveil.transforms.steps import Done, Request, keep_failures

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Summary:
    dataset: str
    done: tuple[Done, ...]
    failed: tuple[Failure, ...]
    copies: int  # recordings with the same content as another
    skipped: tuple[Skipped, ...]
    manifest_error: str | None

    @property
    def ok(self) -> bool:
        return not self.failed and not self.manifest_error


def run(
    inputs: Place | Sequence[Place],
    dataset: Place,
    *,
    fill: Fill | None = None,
    workers: int | None = None,
    watch: Watcher | None = None,
) -> Summary:
    """Process the recordings in these files and folders, doing only what the dataset lacks.

    A recording that fails is listed in the summary, and the others go on. A wrong call raises
    UsageError. `fill` defaults to what a recording had before, or else to soft.
    """
    if fill is not None and fill not in get_args(Fill):
        raise UsageError(f"There is no fill {fill!r}. Choose soft or solid.")
    if workers is not None and workers < 1:
        raise UsageError("Give at least one worker.")
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    places = [storage.absolute(place) for place in given]
    root = storage.absolute(dataset)
    # A dataset kept in an input folder is not input, unless the user names something in it.
    named = any(f"{place}/".startswith(f"{root}/") for place in places)
    findings = find(places, outside=None if named else root)
    if not findings.recordings:
        raise UsageError("No video was found. Give video files, or folders that hold them.")
    store = open_dataset(dataset, create=True)
    store.sweep()
    with local_job(workers, ["egoveil.transforms.steps"], watch) as job:
        # Beam is slow to import, so that happens while the workers start.
        from egoveil.pipelines.run_graph import run_graph

        run_graph(store, requests(store, findings.recordings, fill, job.pool.size), job.token)
    done = sorted((x for x in job.results if isinstance(x, Done)), key=lambda x: x.source)
    failed = sorted((x for x in job.results if isinstance(x, Failure)), key=lambda x: x.source)
    copies = len(findings.recordings) - len(job.results)
    error = write_down(store, failed, places)
    return Summary(store.root, tuple(done), tuple(failed), copies, findings.skipped, error)


def requests(
    dataset: Dataset, recordings: Sequence[Found], fill: Fill | None, workers: int
) -> list[Request]:
    known = {file.url: file for record in dataset.records() for file in record.recording.files}
    sizes = [sum(entry.size_bytes for entry in found.videos) for found in recordings]
    total = max(sum(sizes), 1)
    return [
        Request(
            found,
            {e.url: known[e.url] for e in found.videos + found.companions if e.url in known},
            None,
            fill,
            spread=max(math.ceil(workers * size / total), 1),
        )
        for found, size in zip(recordings, sizes, strict=True)
    ]


def write_down(dataset: Dataset, failed: Sequence[Failure], searched: Sequence[str]) -> str | None:
    """Keep the failures and write the manifests. On a full disk the summary must still appear."""
    try:
        dataset.sweep()
        keep_failures(dataset, failed, searched)
        write_manifests(dataset)
    except OSError as error:
        return explain(error)
    return None
