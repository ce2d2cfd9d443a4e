"""The Beam graph of `egoveil run`. It moves descriptions of work, never pixels."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from egoveil.manifests.dataset import Dataset
from egoveil.manifests.records import Failure
from egoveil.pipelines.local import JOBS, Advance
from egoveil.pipelines.pool import Failed
from egoveil.pipelines.runner import InWorkers, beam, local_pipeline
from egoveil.transforms import steps
from egoveil.transforms.plan import Job, Task
from egoveil.transforms.steps import Done, Planned, Request

FAILED, JOB = "failed", "job"


def by_content(started: tuple[Request, Planned | Failed]) -> Any:
    request, planned = started
    if isinstance(planned, Failed):
        return beam.pvalue.TaggedOutput(FAILED, steps.failure(request, planned.error))
    return planned.job.recording.video_uid, planned


def tasks_of(copies: tuple[str, Iterable[Planned]], token: str) -> Iterator[Any]:
    """The same content under several names is one recording."""
    planned = steps.merge_copies(list(copies[1]))
    JOBS[token].watch(Advance(planned_frames=sum(task.frames for task in planned.tasks)))
    yield beam.pvalue.TaggedOutput(JOB, (copies[0], planned.job))
    yield from planned.tasks


def errors_of(worked: tuple[Task, Failed | None]) -> Iterator[tuple[str, str]]:
    task, result = worked
    if result:
        yield task.job.recording.video_uid, result.error


def whole_or_failed(gathered: tuple[str, tuple[Iterable[Job], Iterable[str]]]) -> Any:
    (job,), errors = gathered[1]
    if error := min(errors, default=None):
        return beam.pvalue.TaggedOutput(FAILED, steps.failure(job, error))
    return job


def outcome(finished: tuple[Job, Done | Failed]) -> Done | Failure:
    job, result = finished
    return steps.failure(job, result.error) if isinstance(result, Failed) else result


def report(result: Done | Failure, token: str) -> None:
    JOBS[token].results.append(result)


def run_graph(dataset: Dataset, requests: Sequence[Request], token: str) -> None:
    with local_pipeline() as pipeline:
        started = (
            pipeline
            | "Found" >> beam.Create(requests, reshuffle=False)
            | "Probe" >> beam.ParDo(InWorkers(token, steps.start, dataset))
            | "Key" >> beam.Map(by_content).with_outputs(FAILED, main="planned")
        )
        planned = (
            started.planned
            | "Copies" >> beam.GroupByKey()
            | "Plan" >> beam.FlatMap(tasks_of, token).with_outputs(JOB, main="tasks")
        )
        errors = (
            planned.tasks
            | "Spread" >> beam.Reshuffle()
            | "Scan" >> beam.ParDo(InWorkers(token, steps.work, dataset))
            | "Errors" >> beam.FlatMap(errors_of)
        )
        scanned = (
            (planned[JOB], errors)
            | "Wait" >> beam.CoGroupByKey()
            | "Sort" >> beam.Map(whole_or_failed).with_outputs(FAILED, main="whole")
        )
        finished = (
            scanned.whole
            | "Join" >> beam.ParDo(InWorkers(token, steps.finish, dataset))
            | "Outcome" >> beam.Map(outcome)
        )
        _ = (started[FAILED], scanned[FAILED], finished) | beam.Flatten() | beam.Map(report, token)
