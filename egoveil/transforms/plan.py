"""What is left to do for a recording, as tasks that can run anywhere and in any order."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from egoveil.manifests.base import Span, content_key
from egoveil.manifests.dataset import Dataset, work_path
from egoveil.manifests.detection import Detection, Device
from egoveil.manifests.facts import Facts
from egoveil.manifests.recording import Recording
from egoveil.manifests.records import SOFTWARE_ENCODER, Fill, Record
from egoveil.transforms.audio import channel_count
from egoveil.transforms.encode import segments
from egoveil.transforms.revision import removed_spans

# Raise it when the same pictures and model would give other masks.
SCAN_VERSION = 1
# Each task also decodes and searches about 75 frames round its ends, which longer ones share.
MOST_SEGMENTS_PER_TASK = 16


@dataclass(frozen=True)
class Job:
    """A recording, and everything that decides its result."""

    recording: Recording
    detector: str  # the name of `detection`, with every model's hash
    fill: Fill
    facts: Facts
    detection: Detection
    # These two are in no scan's key: a rerun on another machine must not void approvals.
    device: Device = "cpu"
    encoder: str = SOFTWARE_ENCODER

    @property
    def blanked(self) -> tuple[Span, ...]:
        return removed_spans(self.facts, self.recording.num_frames, self.recording.gaps)

    @property
    def scan_key(self) -> str:
        return content_key(SCAN_VERSION, self.recording.key, self.detector)


@dataclass(frozen=True)
class Task:
    job: Job
    segments: tuple[range, ...]  # neighbours to scan; none means the sound

    @property
    def frames(self) -> int:
        return sum(map(len, self.segments))


def notes_path(job: Job, segment: range, name: str) -> str:
    return work_path(job.recording.video_uid, f"{job.scan_key}-{segment.start}-{name}.parquet")


def is_scanned(dataset: Dataset, job: Job, record: Record | None) -> bool:
    if record is None or record.scan.key != job.scan_key:
        return False
    scan = record.scan
    return all(map(dataset.exists, (scan.masks_path, scan.sightings_path, scan.motion_path)))


def plan(dataset: Dataset, job: Job, spread: int) -> list[Task]:
    """Only what is missing, in at least `spread` tasks if there are that many segments."""
    if is_scanned(dataset, job, dataset.record(job.recording.video_uid)):
        return []
    done = set(dataset.files(work_path(job.recording.video_uid)))
    everything = segments(job.recording.num_frames)
    tasks = []
    for finished, group in itertools.groupby(
        everything, lambda s: notes_path(job, s, "masks") in done
    ):
        run = [] if finished else list(group)
        count = spread * math.ceil(len(run) / MOST_SEGMENTS_PER_TASK / spread)
        for share in np.array_split(np.arange(len(run)), min(count, len(run))) if run else ():
            tasks.append(Task(job, tuple(run[number] for number in share)))
    return tasks + ([Task(job, ())] if channel_count(job.recording) else [])
