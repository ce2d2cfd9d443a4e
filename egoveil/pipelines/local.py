"""A job on this machine: Beam runs in memory, and hands each step to a pool of processes."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from egoveil.pipelines.pool import Failed, Pool, usable_cores


@dataclass(frozen=True)
class Advance:
    """News of a job, from any thread: frames to add to the planned total, and to those done."""

    planned_frames: int = 0
    done_frames: int = 0


Watcher = Callable[[Advance], None]


@dataclass
class LocalJob:
    """Both the `Runner` that starts a graph, and the `Link` that its steps hold."""

    token: str
    pool: Pool
    watch: Watcher
    items: Sequence[Any] = ()
    results: list[Any] = field(default_factory=list)
    begun: list[tuple[Any, Future[Any]]] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)
    is_local, is_dry = True, False
    accelerator = None

    def __reduce__(self) -> tuple[Any, ...]:
        return job_named, (self.token,)  # Beam pickles its steps, even in memory

    @property
    def size(self) -> int:
        return self.pool.size

    @property
    def calls_ahead(self) -> int:
        # Twice as many as workers, so that none waits for Beam to hand over the next.
        return 2 * self.size

    def must_reach(self, place: str) -> None:
        pass

    def use_at_most(self, workers: int) -> None:
        self.pool.shrink(workers)

    def execute(
        self, store: object, graph: Callable[..., Any], items: Sequence[Any], *arguments: Any
    ) -> dict[Any, Any]:
        from egoveil.pipelines.graph import build, counters_of, local_pipeline

        self.items, self.results = items, []
        ended = build(local_pipeline(), self, 1, graph, arguments).run()
        self.counters |= counters_of(ended)
        return dict(self.results)

    def begin(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        then: Callable[[Any], None] = lambda result: None,
    ) -> None:
        ready: Future[Any] = Future()
        self.begun.append(((function, arguments), ready))

        def ended(call: Future[Any]) -> None:
            # The graph hears last, so that it finds whatever `then` has begun.
            try:
                if not isinstance(result := call.result(), Failed):
                    then(result)
                ready.set_result(result)
            except BaseException as error:
                ready.set_exception(error)

        self.pool.submit(function, *arguments).add_done_callback(ended)

    def submit(self, function: Callable[..., Any], arguments: Any, gpu: bool) -> Future[Any]:
        for number, (call, ready) in enumerate(self.begun):
            if call == (function, arguments):
                del self.begun[number]
                return ready
        return self.pool.submit(function, *arguments)

    def page(self, number: int) -> Sequence[Any]:
        return self.items

    def report(self, results: Sequence[Any]) -> None:
        self.results += results


JOBS: dict[str, LocalJob] = {}


def job_named(token: str) -> LocalJob:
    return JOBS[token]


@contextmanager
def local_job(
    workers: int | None, preload: Sequence[str], watch: Watcher | None
) -> Iterator[LocalJob]:
    tell = watch or (lambda advance: None)
    pool = Pool(workers or usable_cores(), preload, lambda frames: tell(Advance(0, frames)))
    job = LocalJob(uuid.uuid4().hex, pool, tell)
    JOBS[job.token] = job
    try:
        yield job
    finally:
        pool.close()
        del JOBS[job.token]
