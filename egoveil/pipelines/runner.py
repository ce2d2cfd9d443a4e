"""Beam on this machine: a runner that opens no port and downloads nothing, and a pooled step."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

# Without its Google extra, importing Beam logs a warning that means nothing to our users.
logging.disable(logging.WARNING)
import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.runners.portability.fn_api_runner import FnApiRunner  # noqa: E402
from apache_beam.transforms.window import GlobalWindows  # noqa: E402

logging.disable(logging.NOTSET)

from egoveil.pipelines.local import JOBS  # noqa: E402

__all__ = ["InWorkers", "beam", "local_pipeline"]


def local_pipeline() -> beam.Pipeline:
    # The default runner downloads a program, and the other modes listen on every interface.
    options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=1)
    return beam.Pipeline(runner=FnApiRunner(), options=options)


class InWorkers(beam.DoFn):  # type: ignore[misc]
    """Emit (element, result) for `function(*first, element)`. The result may be `Failed`."""

    def __init__(self, token: str, function: Callable[..., Any], *first: Any) -> None:
        self._token, self._function, self._first = token, function, first

    def start_bundle(self) -> None:
        self._running: dict[Future[Any], Any] = {}

    def process(self, element: Any) -> Iterator[tuple[Any, Any]]:
        pool = JOBS[self._token].pool
        self._running[pool.submit(self._function, *self._first, element)] = element
        # Twice as many as workers, so that none waits for Beam to hand over the next.
        yield from self._collect(leaving=2 * pool.size)

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._collect(leaving=0))

    def _collect(self, leaving: int) -> Iterator[tuple[Any, Any]]:
        while len(self._running) > leaving:
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                yield self._running.pop(future), future.result()
