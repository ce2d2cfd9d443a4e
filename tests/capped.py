"""Run something in a process of its own, under a cap on its memory and time.

The processes are forks of one that has done the imports, so each starts in milliseconds.
"""

import io
import multiprocessing
import os
import sys
import time
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass

import psutil

from egoveil.cli import main
from egoveil.errors import EgoveilError

FULL_COUNT = bool(os.environ.get("EGOVEIL_FULL_COUNT"))
STUCK_AFTER_S = 240  # for a hang that uses no processor
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])


@dataclass(frozen=True)
class Outcome:
    kind: str  # result, refused, fault, killed, over time or over memory
    words: str = ""


def command(*arguments):
    """The command line, in this process. A status other than 0 is raised, with what it printed."""
    sys.argv = ["egoveil", *map(str, arguments)]
    with redirect_stdout(out := io.StringIO()), redirect_stderr(out):
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise EgoveilError(out.getvalue()) from None
    return out.getvalue()


def attempt(answer, environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    try:
        outcome = Outcome("result", str(function(*arguments)))
    except EgoveilError as error:
        outcome = Outcome("refused", str(error))
    except BaseException:
        outcome = Outcome("fault", traceback.format_exc())
    if "report this as a fault" in outcome.words:
        outcome = Outcome("fault", outcome.words)
    answer.send(outcome)
    os._exit(0)


def family(pid):
    with suppress(psutil.Error):
        return [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return []


def kill_all(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def forked(function, *arguments):
    """The process, and the pipe on which its Outcome comes."""
    answers, answer = FORKS.Pipe(duplex=False)
    child = FORKS.Process(target=attempt, args=(answer, dict(os.environ), function, arguments))
    with answers:
        with answer:
            child.start()
        try:
            yield child, answers
        finally:
            kill_all(family(child.pid) if child.is_alive() else ())
            child.join()


def capped(function, *arguments, cpu_s=20, memory_mb=1000):
    """Processor time counts, so a loaded machine changes nothing. The imports take 250 MB."""
    with forked(function, *arguments) as (child, answers):
        deadline = time.monotonic() + STUCK_AFTER_S
        while not answers.poll(0.15):
            with suppress(psutil.Error):
                everyone = family(child.pid)
                if sum(one.memory_info().rss for one in everyone) > memory_mb * 1e6:
                    return Outcome("over memory")
                if sum(sum(one.cpu_times()[:4]) for one in everyone) > cpu_s:
                    return Outcome("over time")
            if time.monotonic() > deadline:
                return Outcome("over time")
        try:
            return answers.recv()
        except EOFError:
            child.join()
            return Outcome("killed", f"signal {-child.exitcode}")
