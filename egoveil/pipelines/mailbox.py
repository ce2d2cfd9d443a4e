"""How a job on a cluster gets its items, and sends back its progress and its results.

Beam has no way back to the submitting machine, so these pass through the dataset. They are
encrypted with a key that only the job's graph holds: what a killed job leaves names nobody, even
after a withdrawal, and nothing that another wrote is ever unpickled.
"""

import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography.fernet import Fernet

from egoveil.errors import EgoveilError
from egoveil.pipelines.local import Advance
from egoveil.pipelines.pool import Failed, Pool, usable_cores
from egoveil.storage import Store

JOBS = "jobs"
ABANDONED_AFTER = timedelta(days=30)
NEWS_EVERY_S = 10


@dataclass(frozen=True)
class Mailbox:
    """The `Link` of a job on a cluster."""

    store: Store
    accelerator: str | None
    name: str = field(default_factory=lambda: f"{datetime.now(UTC):%F}-{uuid.uuid4().hex}")
    key: bytes = field(default_factory=Fernet.generate_key, repr=False)
    calls_ahead = 0  # the runner makes as many calls at once as it has threads

    def put(self, path: str, value: Any) -> None:
        sealed = Fernet(self.key).encrypt(pickle.dumps(value))
        self.store.write(f"{JOBS}/{self.name}/{path}", sealed)

    def get(self, path: str) -> Any:
        sealed = self.store.read(f"{JOBS}/{self.name}/{path}")
        if sealed is None:
            raise EgoveilError(f"A worker does not find this job's files in {self.store.root}.")
        return pickle.loads(Fernet(self.key).decrypt(sealed))

    def all_in(self, folder: str) -> Iterator[Any]:
        names = self.store.names(f"{JOBS}/{self.name}/{folder}")
        return self.store.each(self.get, (f"{folder}/{name}" for name in names))

    def post(self, items: Sequence[Any], pages: int) -> None:
        def write(number: int) -> None:
            self.put(f"items/{number}", items[number::pages])

        list(self.store.each(write, range(pages)))

    def page(self, number: int) -> Sequence[Any]:
        return self.get(f"items/{number}")

    def report(self, results: Sequence[Any]) -> None:
        self.put(f"results/{uuid.uuid4().hex}", results)

    def results(self) -> dict[Any, Any]:
        return dict(pair for bundle in self.all_in("results") for pair in bundle)

    def progress(self) -> Advance:
        news = list(self.all_in("progress"))
        return Advance(sum(x.planned_frames for x in news), sum(x.done_frames for x in news))

    def watch(self, advance: Advance) -> None:
        post_of(self).watch(advance)

    def submit(self, function: Callable[..., Any], arguments: Any, gpu: bool) -> Future[Any]:
        return post_of(self).submit(function, arguments, gpu)

    def clear(self) -> None:
        """Remove this job's files, and those of jobs that were killed long ago."""
        oldest = f"{datetime.now(UTC) - ABANDONED_AFTER:%F}"
        for name in self.store.names(JOBS):
            if name == self.name or name < oldest:
                list(self.store.each(self.store.delete, self.store.files(f"{JOBS}/{name}")))


class Post:
    """What the steps of one job share in one of Beam's processes."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox, self._name = mailbox, uuid.uuid4().hex
        # One process for the GPU's work, so that it holds one copy of each model.
        self._pools = {
            gpu: Pool(size, advance=lambda frames: self.watch(Advance(0, frames)), at_once=False)
            for gpu, size in ((False, usable_cores()), (True, 1))
        }
        self._lock = threading.Lock()
        self._total, self._told_s = Advance(), time.monotonic()
        mailbox.store.sweep()

    def submit(self, function: Callable[..., Any], arguments: Any, gpu: bool) -> Future[Any]:
        call = self._pools[gpu].submit(function, *arguments)
        if isinstance(call.result(), Failed):
            with suppress(OSError):
                self._mailbox.store.sweep()  # a process that crashed has left its scratch files
        return call

    def watch(self, advance: Advance) -> None:
        with self._lock:
            self._total = total = Advance(
                self._total.planned_frames + advance.planned_frames,
                self._total.done_frames + advance.done_frames,
            )
            if time.monotonic() < self._told_s + NEWS_EVERY_S:
                return
            self._told_s = time.monotonic()
        with suppress(OSError):  # the work does not depend on it
            self._mailbox.put(f"progress/{self._name}", total)


POSTS: dict[Mailbox, Post] = {}
POSTS_LOCK = threading.Lock()


def post_of(mailbox: Mailbox) -> Post:
    with POSTS_LOCK:
        if mailbox not in POSTS:
            POSTS[mailbox] = Post(mailbox)
        return POSTS[mailbox]
