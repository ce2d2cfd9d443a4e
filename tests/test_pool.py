"""A decoder that crashes or hangs takes only its own work with it."""

import os
import signal
import time

import pytest

from egoveil.pipelines.pool import Failed, Pool
from egoveil.progress import tick


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def crash_once(marker):
    if not marker.exists():
        marker.touch()
        crash()
    return "second try"


def slow_but_alive(seconds):
    for _ in range(10 * seconds):
        time.sleep(0.1)
        tick(frames=1)
    print("a library's chatter")
    return "finished"


@pytest.fixture
def pool():
    frames = []
    pool = Pool(2, advance=frames.append, silence_limit_s=8)
    pool.frames = frames
    yield pool
    pool.close()


def test_a_crash_an_error_and_a_hang_each_fail_alone(pool):
    calls = [(slow_but_alive, 9), (crash,), (int, "x"), (time.sleep, 999), (abs, -3)]
    alive, crashed, raised, hung, after = [f.result() for f in [pool.submit(*c) for c in calls]]
    assert (alive, after) == ("finished", 3)
    assert "crashed" in crashed.error
    assert "ValueError" in raised.error
    assert "hung" in hung.error
    assert sum(pool.frames) == 90


def test_a_worker_that_dies_once_gets_another_try(pool, tmp_path):
    assert pool.submit(crash_once, tmp_path / "marker").result() == "second try"


def test_closing_ends_running_work_and_its_process(pool):
    pids = {pool.submit(os.getpid).result() for _ in range(2)}
    running = pool.submit(time.sleep, 999)
    pool.close()
    assert running.cancelled() or isinstance(running.result(), Failed)
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
