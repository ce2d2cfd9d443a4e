"""The main job: raw footage in, masked 30 fps video and manifests out."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from egoveil import storage
from egoveil.errors import UsageError, explain
from egoveil.manifests.dataset import Dataset, open_dataset
from egoveil.manifests.derive import write_manifests
from egoveil.manifests.detection import DeviceChoice, Quality
from egoveil.manifests.records import Failure, Fill
from egoveil.pipelines.local import Watcher, local_job
from egoveil.pipelines.pool import Failed, Pool
from egoveil.transforms.cameras import Skipped, find
from egoveil.transforms.detection import choose_detection, try_out
from egoveil.transforms.devices import choose_device
from egoveil.transforms.inputs import Inputs, uploaded, with_sheets
from egoveil.transforms.offsets import match_group, unmeasured_groups
from egoveil.transforms.steps import Done, Request, keep_failures
from egoveil.transforms.withdrawn import is_refusal

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Summary:
    dataset: str
    done: tuple[Done, ...] = ()
    failed: tuple[Failure, ...] = ()
    copies: int = 0  # recordings with the same content as another
    withdrawn: int = 0  # recordings that were left out for that reason
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    manifest_error: str | None = None

    @property
    def ok(self) -> bool:
        return not (self.failed or self.manifest_error or any(done.dispute for done in self.done))


def run(
    inputs: Place | Sequence[Place],
    dataset: Place,
    *,
    fill: Fill | None = None,
    face_detectors: str | Sequence[str] = (),
    plate_detectors: str | Sequence[str] = (),
    quality: Quality | None = None,
    device: DeviceChoice = "auto",
    workers: int | None = None,
    watch: Watcher | None = None,
    tell: Callable[[str], None] = lambda line: None,
) -> Summary:
    """Process the recordings in these files and folders, doing only what the dataset lacks.

    With no inputs it takes what was uploaded. A recording that fails is listed in the summary, and
    the others go on. A wrong call raises UsageError. `fill` defaults to what a recording had
    before, or else to soft. So do the detectors and `quality`, unless one of the three is given.
    `tell` hears which device was chosen.
    """
    if fill is not None and fill not in get_args(Fill):
        raise UsageError(f"There is no fill {fill!r}. Choose soft or solid.")
    if workers is not None and workers < 1:
        raise UsageError("Give at least one worker.")
    detection = choose_detection(face_detectors, plate_detectors, quality)
    chosen_device, why = choose_device(device, partial(try_out, detection))
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    store, found = gather_inputs([storage.absolute(place) for place in given], dataset)
    if not found.recordings:
        return Summary(store.root)
    tell(why)
    store.sweep()
    with local_job(workers, ["egoveil.transforms.steps"], watch) as job:
        # Beam is slow to import, so that happens while the workers start.
        from egoveil.pipelines.run_graph import run_graph

        asked = [
            replace(request, detection=detection, device=chosen_device)
            for request in requests(store, found, fill, job.pool.size)
        ]
        run_graph(store, asked, job.token)
        unmatched = match_groups(store, job.pool)
    done = sorted((x for x in job.results if isinstance(x, Done)), key=lambda x: x.source)
    stopped = sorted((x for x in job.results if isinstance(x, Failure)), key=lambda x: x.source)
    failed = [failure for failure in stopped if not is_refusal(failure.error)]
    return Summary(
        store.root,
        tuple(done),
        tuple(failed),
        copies=len(found.recordings) - len(job.results),
        withdrawn=len(stopped) - len(failed),
        skipped=found.skipped,
        warnings=(*(line for x in done for line in x.warnings), *unmatched, *found.warnings),
        manifest_error=write_down(store, failed, found.searched),
    )


def gather_inputs(places: Sequence[str], dataset: Place) -> tuple[Dataset, Inputs]:
    if not places:
        store = open_dataset(dataset)
        return store, uploaded(store)
    root = storage.absolute(dataset)
    # A dataset kept in an input folder is not input, unless the user names something in it.
    named = any(f"{place}/".startswith(f"{root}/") for place in places)
    found = with_sheets(find(places, outside=None if named else root), places)
    if not found.recordings:
        raise UsageError("No video was found. Give video files, or folders that hold them.")
    return open_dataset(dataset, create=True), found


def match_groups(dataset: Dataset, pool: Pool) -> list[str]:
    """Find the offsets between cameras of one scene. Returns what could not be matched."""
    groups = unmeasured_groups(dataset)
    matching = {name: pool.submit(match_group, dataset, group) for name, group in groups.items()}
    warnings = []
    for name, future in matching.items():
        result = future.result()
        warnings += [f"Group {name}: {result.error}"] if isinstance(result, Failed) else result
    return warnings


def requests(dataset: Dataset, inputs: Inputs, fill: Fill | None, workers: int) -> list[Request]:
    recordings = inputs.recordings
    known = dict(inputs.known)
    known |= {file.url: file for record in dataset.records() for file in record.recording.files}
    sizes = [sum(entry.size_bytes for entry in found.videos) for found in recordings]
    total = max(sum(sizes), 1)
    return [
        Request(
            found,
            {e.url: known[e.url] for e in found.videos + found.companions if e.url in known},
            inputs.facts.get(found.source),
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
