"""A job on Spark or Dataflow: check the options, submit the graph, and fetch its results."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from egoveil import storage
from egoveil.errors import EgoveilError, UsageError
from egoveil.pipelines.dataflow import Dataflow
from egoveil.pipelines.graph import beam, build, counters_of, options_of
from egoveil.pipelines.launch import DryRun
from egoveil.pipelines.local import Advance, Watcher
from egoveil.pipelines.mailbox import NEWS_EVERY_S, Mailbox
from egoveil.pipelines.spark import Spark

SPREAD_OVER = 8
MOST_PAGES = 2000
SECRET_OPTIONS = ("s3_access_key_id", "s3_secret_access_key", "s3_session_token")
SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class Service(Protocol):
    accelerator: str | None
    is_dry: bool
    shares_files: bool  # with this machine

    def run(self, make: Callable[[Any], Any], size: int, items: int) -> Any:
        """Run the pipeline that `make` builds on an empty one, to its end."""
        ...

    def close(self) -> None: ...


SERVICES: dict[str, Callable[[Any], Service]] = {"sparkrunner": Spark, "dataflowrunner": Dataflow}


def parse(words: Sequence[str]) -> Any:
    """Beam would only warn of a misspelt option, and would log a secret one."""
    secrets = [*SECRET_OPTIONS, *SECRET_VARIABLES, *filter(None, map(os.getenv, SECRET_VARIABLES))]
    if any(secret in word for word in words for secret in secrets):
        raise UsageError(
            "Pipeline options are logged and shown, so they must hold no S3 key. "
            "Give each worker its own credentials: see docs/clusters.md."
        )
    parsers: list[Any] = []
    options_of([]).get_all_options(add_extra_args_fn=parsers.append)

    def refuse(message: str) -> None:
        raise UsageError(f"Beam's options: {message}.")

    parsers[0].error = refuse
    if unknown := parsers[0].parse_known_args(words)[1]:
        raise UsageError(
            f"{unknown[0]} is an option of neither egoveil nor Beam. "
            "Check its spelling, and put inputs before --runner."
        )
    return options_of(words)


@dataclass
class ClusterJob:
    service: Service
    size: int
    watch: Watcher | None
    counters: dict[str, int] = field(default_factory=dict)
    is_local = False

    @property
    def is_dry(self) -> bool:
        return self.service.is_dry

    def must_reach(self, place: str) -> None:
        if not (self.service.shares_files or storage.is_s3(place)):
            raise UsageError(
                f"{place} is a path on this machine, which a cluster's workers cannot reach. "
                "Give an s3:// address."
            )

    def use_at_most(self, workers: int) -> None:
        pass

    def begin(self, function: Callable[..., Any], *arguments: Any, then: Any = None) -> None:
        pass

    def execute(
        self, store: storage.Store, graph: Callable[..., Any], items: Sequence[Any], *arguments: Any
    ) -> dict[Any, Any]:
        mailbox, pages = Mailbox(store, self.service.accelerator), min(len(items), MOST_PAGES)

        def run() -> Any:
            return self.service.run(
                lambda empty: build(empty, mailbox, pages, graph, arguments), self.size, len(items)
            )

        if self.is_dry:
            raise DryRun(run().job.proto_pipeline)
        try:
            mailbox.post(items, pages)
            with relaying(mailbox, self.watch):
                self.counters |= counters_of(run())
            return mailbox.results()
        finally:
            with suppress(OSError):  # the next job's turn, then
                mailbox.clear()


@contextmanager
def relaying(mailbox: Mailbox, watch: Watcher | None) -> Iterator[None]:
    """Pass on what the workers say of their progress."""
    ended = threading.Event()

    def relay() -> None:
        told = Advance()
        while watch and not ended.wait(NEWS_EVERY_S):
            with suppress(OSError, EgoveilError):
                now = mailbox.progress()
                planned = now.planned_frames - told.planned_frames
                watch(Advance(planned, now.done_frames - told.done_frames))
                told = now

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def cluster_job(
    workers: int | None, words: Sequence[str], watch: Watcher | None
) -> Iterator[ClusterJob]:
    options = parse(words)
    name = options.get_all_options()["runner"] or ""
    if name.lower() not in SERVICES:
        raise UsageError(
            "Beam's options need --runner SparkRunner or --runner DataflowRunner. "
            "To run on this machine, give none."
        )
    # It runs pip, and sends the list of this machine's packages along.
    options.view_as(beam.options.pipeline_options.DebugOptions).add_experiment(
        "disable_logging_submission_environment"
    )
    service = SERVICES[name.lower()](options)
    try:
        yield ClusterJob(service, workers or SPREAD_OVER, watch)
    finally:
        service.close()
