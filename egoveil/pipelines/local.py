"""What the steps of a job on this machine share: its workers, and whoever is watching it."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from egoveil.pipelines.pool import Pool, usable_cores


@dataclass(frozen=True)
class Advance:
    """News of a job, from any thread: frames to add to the planned total, and to those done."""

    planned_frames: int = 0
    done_frames: int = 0


Watcher = Callable[[Advance], None]


@dataclass(frozen=True)
class LocalJob:
    token: str  # Beam pickles its steps, so they hold this and look the rest up
    pool: Pool
    watch: Watcher
    results: list[object]


JOBS: dict[str, LocalJob] = {}


@contextmanager
def local_job(
    workers: int | None, preload: Sequence[str], watch: Watcher | None
) -> Iterator[LocalJob]:
    tell = watch or (lambda advance: None)
    pool = Pool(workers or usable_cores(), preload, lambda frames: tell(Advance(0, frames)))
    job = LocalJob(uuid.uuid4().hex, pool, tell, [])
    JOBS[job.token] = job
    try:
        yield job
    finally:
        pool.close()
        del JOBS[job.token]
