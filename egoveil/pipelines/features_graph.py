"""The Beam graph of `egoveil features`. It moves descriptions of work, never pixels."""

from collections.abc import Iterable, Iterator
from typing import Any

from egoveil.manifests.dataset import Dataset
from egoveil.pipelines.graph import InWorkers, Link, Spread, beam, count
from egoveil.pipelines.local import Advance
from egoveil.pipelines.pool import Failed
from egoveil.transforms.features import steps
from egoveil.transforms.features.plan import Job, Task
from egoveil.transforms.features.steps import Done

FAILED, JOB = "failed", "job"


def tasks_of(planned: tuple[Job, list[Task] | Failed], link: Link) -> Iterator[Any]:
    job, tasks = planned
    if isinstance(tasks, Failed):
        yield beam.pvalue.TaggedOutput(FAILED, (job.record.video_uid, tasks))
        return
    link.watch(Advance(planned_frames=sum(task.frames for task in tasks)))
    yield beam.pvalue.TaggedOutput(JOB, (job.record.video_uid, job))
    yield job.record.video_uid, tasks


def by_video(worked: tuple[Task, int | Failed]) -> tuple[str, int | Failed]:
    return worked[0].job.record.video_uid, worked[1]


def whole_or_failed(gathered: tuple[str, tuple[Iterable[Job], Iterable[Any]]]) -> Iterator[Any]:
    uid, jobs, results = gathered[0], gathered[1][0], list(gathered[1][1])
    failed = next((result for result in results if isinstance(result, Failed)), None)
    for job in jobs:
        yield beam.pvalue.TaggedOutput(FAILED, (uid, failed)) if failed else (job, sum(results))


def outcome(finished: tuple[tuple[Job, int], Done | Failed]) -> tuple[str, Done | Failed]:
    (job, computed), result = finished
    count("windows", computed)
    return job.record.video_uid, result


def counted(result: tuple[str, Done | Failed]) -> tuple[str, Done | Failed]:
    count("failures", isinstance(result[1], Failed))
    return result


def features_graph(jobs: Any, link: Link, dataset: Dataset, gpu: bool) -> Any:
    """Emits each video's id with its `Done` or `Failed`."""
    planned = (
        jobs
        | "Check" >> InWorkers(link, steps.start, dataset)
        | "Plan" >> beam.FlatMap(tasks_of, link).with_outputs(FAILED, JOB, main="tasks")
    )
    worked = (
        planned.tasks
        | "Spread" >> Spread()
        | "Compute" >> InWorkers(link, steps.work, dataset, gpu=gpu)
        | "Key" >> beam.Map(by_video)
    )
    computed = (
        (planned[JOB], worked)
        | "Wait" >> beam.CoGroupByKey()
        | "Sort" >> beam.FlatMap(whole_or_failed).with_outputs(FAILED, main="whole")
    )
    finished = (
        computed.whole
        | "Join" >> InWorkers(link, steps.finish, dataset)
        | "Outcome" >> beam.Map(outcome)
    )
    ended = (planned[FAILED], computed[FAILED], finished) | "Ended" >> beam.Flatten()
    return ended | "Count" >> beam.Map(counted)
