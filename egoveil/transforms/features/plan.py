"""Which rows of a video's features are there already, and which have to be computed."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from egoveil import storage
from egoveil.manifests.base import content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.detection import Device
from egoveil.manifests.features import STRIDE_FRAMES, Precision, window_count, window_frames
from egoveil.manifests.records import Record, Render
from egoveil.transforms.encode import SEGMENT_FRAMES

# Raise it when the same video and weights would give other features.
FEATURES_VERSION = 1
# A task decodes from the key frame before it, and is lost whole if the job is stopped.
MOST_WINDOWS_PER_TASK, FEWEST_WINDOWS_PER_TASK = 120, 4


@dataclass(frozen=True)
class Job:
    record: Record  # with a current render
    weights_url: str
    weights_sha256: str
    precision: Precision
    device: Device
    spread: int = 1  # how many workers it may have to itself
    threads: int = 1  # for each worker

    @property
    def render(self) -> Render:
        assert self.record.render
        return self.record.render

    @property
    def recipe(self) -> str:
        """Everything but the pictures that decides a row."""
        stereo = self.record.facts.stereo
        return content_key(FEATURES_VERSION, self.weights_sha256, self.precision, stereo)

    @property
    def windows(self) -> range:
        return range(window_count(self.record.recording.num_frames))

    def frames_of(self, window: int) -> range:
        return window_frames(window, self.record.recording.num_frames)

    def segments_of(self, windows: range) -> slice:
        first, last = self.frames_of(windows[0])[0], self.frames_of(windows[-1])[-1]
        return slice(first // SEGMENT_FRAMES, last // SEGMENT_FRAMES + 1)


@dataclass(frozen=True)
class Task:
    job: Job
    windows: range

    @property
    def frames(self) -> int:
        """Its share of the progress bar."""
        return len(self.windows) * STRIDE_FRAMES


@dataclass(frozen=True)
class Stored:
    """A .npy file whose rows start at this window."""

    path: str
    first_window: int


def features_path(job: Job, name: str = "") -> str:
    return recording_path(job.record.video_uid, f"features/{name}")


def piece_path(job: Job, windows: range) -> str:
    key = content_key(job.recipe, job.render.segment_keys[job.segments_of(windows)])
    return features_path(job, f"pieces/{windows.start}-{windows.stop}-{key}.npy")


def is_sound(dataset: Dataset, path: str, sha256: str) -> bool:
    return dataset.exists(path) and storage.sha256(dataset.url(path)) == sha256


def is_done(dataset: Dataset, job: Job, record: Record | None) -> bool:
    features = record.features if record else None
    return (
        features is not None
        and (features.recipe, features.video_sha256) == (job.recipe, job.render.video_sha256)
        and all(map(dataset.exists, (features.path, features.windows_path)))
    )


def stored_rows(dataset: Dataset, job: Job) -> list[Stored | None]:
    """For each window, where its row is: in a finished piece, or in the features before an edit."""
    found: list[Stored | None] = [None] * len(job.windows)
    before = job.record.features
    if before and before.recipe == job.recipe and is_sound(dataset, before.path, before.sha256):
        for window in job.windows:
            own = job.segments_of(range(window, window + 1))
            # A segment's key names its recording's timeline too, so the windows have not moved.
            if before.segment_keys[own] == job.render.segment_keys[own]:
                found[window] = Stored(before.path, 0)
    for path in dataset.files(features_path(job, "pieces")):
        named = re.search(r"/(\d+)-(\d+)-\w+\.npy$", path)
        windows = range(int(named[1]), int(named[2])) if named else range(0)
        if windows and path == piece_path(job, windows):
            found[windows.start : windows.stop] = [Stored(path, windows.start)] * len(windows)
    return found


def runs(places: Sequence[Stored | None]) -> Iterator[tuple[Stored | None, range]]:
    start = 0
    for place, group in itertools.groupby(places):
        yield place, range(start, start := start + len(list(group)))


def missing(job: Job, places: Sequence[Stored | None]) -> list[Task]:
    tasks = []
    for gap in (windows for place, windows in runs(places) if place is None):
        count = job.spread * math.ceil(len(gap) / MOST_WINDOWS_PER_TASK / job.spread)
        for share in np.array_split(gap, min(count, math.ceil(len(gap) / FEWEST_WINDOWS_PER_TASK))):
            tasks.append(Task(job, range(int(share[0]), int(share[-1]) + 1)))
    return tasks
