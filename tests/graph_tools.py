"""A job with no video in it, for testing what every runner must do."""

import os
import signal


def square(number):
    if number == 13:
        os.kill(os.getpid(), signal.SIGSEGV)
    return number * number


def and_next(number):
    return str(number), [number, number + 1]


def squares(items, link):
    from egoveil.pipelines.graph import InWorkers, Spread, beam  # not in the workers

    return items | beam.Map(and_next) | Spread() | "Square" >> InWorkers(link, square, gpu=True)
