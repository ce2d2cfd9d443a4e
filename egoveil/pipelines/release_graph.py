"""The Beam graph of `egoveil release`: check each video's hashes, then make each of its files."""

from collections.abc import Iterator
from typing import Any

from egoveil.manifests.dataset import Dataset
from egoveil.pipelines.graph import InWorkers, Link, Spread, beam, count
from egoveil.pipelines.local import Advance
from egoveil.pipelines.pool import Failed
from egoveil.transforms.release import files
from egoveil.transforms.release.files import Order, Settings, Wanted

CHECKED = "checked"


def files_of(checked: tuple[Order, Any], link: Link) -> Iterator[Any]:
    uid, result = checked[0].video_uid, checked[1]
    count("failures", isinstance(result, Failed))
    if isinstance(result, list):
        link.watch(Advance(planned_frames=sum(len(wanted.frames) for wanted in result)))
        yield uid, result
        result = len(result)
    yield beam.pvalue.TaggedOutput(CHECKED, ((uid, None), result))


def by_file(made: tuple[Wanted, Any]) -> tuple[tuple[str, str], Any]:
    wanted, result = made
    count("failures", isinstance(result, Failed))
    count("frames", len(wanted.frames) if isinstance(result, list) else 0)
    return (wanted.video_uid, wanted.names[0][1]), result


def release_graph(orders: Any, link: Link, dataset: Dataset, settings: Settings) -> Any:
    """Emits (uid, None) with how many contents a video has, and (uid, path) with their files.

    Either may have a `Refused` or a `Failed` in their place.
    """
    planned = (
        orders
        | "Check" >> InWorkers(link, files.check, dataset, settings)
        | "Plan" >> beam.FlatMap(files_of, link).with_outputs(CHECKED, main="wanted")
    )
    made = (
        planned.wanted
        | "Spread" >> Spread()
        | "Make" >> InWorkers(link, files.make, dataset, settings)
        | "Key" >> beam.Map(by_file)
    )
    return (planned[CHECKED], made) | beam.Flatten()
