"""What the portal does about uploads while nobody asks: tidying, and running them."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from egoveil.errors import explain
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.uploads import UPLOADS
from egoveil.portal.uploads.batches import sweep

SWEEP_EVERY_S = 6 * 3600
log = logging.getLogger(__name__)


def keep_tidy(dataset: Dataset, stop: threading.Event) -> None:
    while True:
        try:
            sweep(dataset, time.time())
        except (OSError, ValueError) as error:
            log.warning("Abandoned uploads could not be cleared away: %s", explain(error))
        if stop.wait(SWEEP_EVERY_S):
            return


def keep_running(dataset: Dataset, arrived: threading.Event, stop: threading.Event) -> None:
    """One job at a time, in a process of its own, so that no footage can bring the portal down."""
    command = [sys.executable, "-m", "egoveil", "run", "--dataset", dataset.root]
    while arrived.wait() and not stop.is_set():
        arrived.clear()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as job:
            while job.poll() is None:
                if stop.wait(0.2):
                    job.kill()  # its workers go with it, and what it has finished is kept
                    return


@contextmanager
def in_background(dataset: Dataset, arrived: threading.Event, process: bool) -> Iterator[None]:
    stop = threading.Event()
    threading.Thread(target=keep_tidy, args=(dataset, stop), daemon=True).start()
    runner = threading.Thread(target=keep_running, args=(dataset, arrived, stop), daemon=True)
    if process:
        if dataset.names(UPLOADS):
            arrived.set()  # for whatever came, or was cut short, before this start
        runner.start()
    try:
        yield
    finally:
        stop.set()
        arrived.set()
        if process:
            runner.join()
