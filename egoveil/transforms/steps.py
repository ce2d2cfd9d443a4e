"""The steps of `egoveil run`, as workers do them. Each may be repeated, or run twice at once."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from egoveil.deid.detectors.builtin import model_name
from egoveil.manifests.dataset import Dataset, failure_path
from egoveil.manifests.facts import Facts
from egoveil.manifests.recording import Source
from egoveil.manifests.records import Failure, Fill, Record
from egoveil.transforms.cameras import Found
from egoveil.transforms.media import legible
from egoveil.transforms.plan import Job, Task, is_scanned, plan
from egoveil.transforms.prepare import prepare, uid_of
from egoveil.transforms.render import is_rendered, publish, render_audio
from egoveil.transforms.revision import removed_spans
from egoveil.transforms.scan import gather, scan


@dataclass(frozen=True)
class Request:
    found: Found
    known: Mapping[str, Source]  # its files as an earlier run hashed them
    facts: Facts | None  # None leaves what the dataset has
    fill: Fill | None  # likewise
    spread: int  # how many workers it may have to itself


@dataclass(frozen=True)
class Planned:
    job: Job
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class Done:
    video_uid: str
    source: str
    num_frames: int
    video_path: str
    already: bool  # nothing was missing


def start(dataset: Dataset, request: Request) -> Planned:
    recording = prepare(dataset, request.found, request.known)
    record = dataset.record(recording.video_uid)
    fill = request.fill or (record.fill if record else "soft")
    facts = request.facts or (record.facts if record else Facts())
    job = Job(recording, model_name(), fill, facts)
    return Planned(job, tuple(plan(dataset, job, request.spread)))


def merge_copies(copies: Sequence[Planned]) -> Planned:
    """One plan for the same content found under several names."""
    return min(copies, key=lambda planned: planned.job.recording.source)


def work(dataset: Dataset, task: Task) -> None:
    recording = task.job.recording
    if task.segments:
        scan(dataset, task.job, task.segments)
    else:
        render_audio(dataset, recording, removed_spans(task.job.facts, recording.num_frames))


def finish(dataset: Dataset, job: Job) -> Done:
    uid = job.recording.video_uid
    before = dataset.record(uid)
    try:
        scanned = (
            before.scan if before and is_scanned(dataset, job, before) else gather(dataset, job)
        )
    except FileNotFoundError:
        # A job beside this one has finished the recording, and cleared its pieces away.
        before = dataset.record(uid)
        if before is None or not is_scanned(dataset, job, before):
            raise
        scanned = before.scan

    def apply(record: Record | None) -> Record:
        fresh = Record(recording=job.recording, scan=scanned, fill=job.fill, facts=job.facts)
        kept = {"review": record.review, "render": record.render} if record else {}
        return fresh.model_copy(update=kept)

    already = is_rendered(dataset, dataset.change_record(uid, apply))
    record = publish(dataset, uid)
    assert record.render
    return Done(
        uid, job.recording.source, job.recording.num_frames, record.render.video_path, already
    )


def failure(subject: Request | Job, error: str) -> Failure:
    if isinstance(subject, Job):
        source, camera = subject.recording.source, subject.recording.camera
        uid = subject.recording.video_uid
    else:
        source, camera = legible(subject.found.source), subject.found.camera
        uid = uid_of([source])  # its content is unknown, or as empty as another's
    error = error if error.startswith(source) else f"{source}: {error}"
    facts = subject.facts or Facts()
    return Failure(video_uid=uid, source=source, camera=camera, error=error, facts=facts)


def keep_failures(dataset: Dataset, failed: Sequence[Failure], searched: Sequence[str]) -> None:
    """Earlier failures in the places just searched have been repaired or removed, or are here."""
    places = {place.rstrip("/") for place in searched}
    again = {failure.source for failure in failed}
    for old in list(dataset.failures()):
        folders = itertools.accumulate(old.source.split("/"), "{}/{}".format)
        if old.source not in again and not places.isdisjoint(folders):
            dataset.delete(failure_path(old.source))
    for failure in failed:
        dataset.write(failure_path(failure.source), failure.model_dump_json().encode())
