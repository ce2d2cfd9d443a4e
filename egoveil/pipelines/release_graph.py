"""The Beam graph of `egoveil release`: check each video's hashes, then make each of its files."""

from collections.abc import Iterator, Sequence
from typing import Any

from egoveil.manifests.dataset import Dataset
from egoveil.pipelines.local import JOBS, Advance
from egoveil.pipelines.runner import InWorkers, beam, local_pipeline
from egoveil.transforms.release import files
from egoveil.transforms.release.files import Order, Settings

STOPPED = "stopped"


def files_of(checked: tuple[Order, Any], token: str) -> Iterator[Any]:
    order, result = checked
    if isinstance(result, list):
        JOBS[token].watch(Advance(planned_frames=sum(len(wanted.frames) for wanted in result)))
        yield from result
    else:
        yield beam.pvalue.TaggedOutput(STOPPED, (order, result))


def report(finished: tuple[Any, Any], token: str) -> None:
    JOBS[token].results.append((finished[0].video_uid, finished[1]))


def release_graph(
    dataset: Dataset, settings: Settings, orders: Sequence[Order], token: str
) -> None:
    with local_pipeline() as pipeline:
        planned = (
            pipeline
            | "Approved" >> beam.Create(orders, reshuffle=False)
            | "Check" >> beam.ParDo(InWorkers(token, files.check, dataset, settings))
            | "Plan" >> beam.FlatMap(files_of, token).with_outputs(STOPPED, main="wanted")
        )
        made = (
            planned.wanted
            | "Spread" >> beam.Reshuffle()
            | "Make" >> beam.ParDo(InWorkers(token, files.make, dataset, settings))
        )
        _ = (planned[STOPPED], made) | beam.Flatten() | beam.Map(report, token)
