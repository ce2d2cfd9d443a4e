"""The steps of `features` in this process, with a plain sum of pixels in the network's place."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from egoveil.transforms.features import extract, steps
from egoveil.transforms.features.plan import Job


@pytest.fixture
def summing(monkeypatch):
    """Lists how many windows each call of the network was given."""
    calls = []

    def rows(pictures, windows):
        calls.append(len(windows))
        return np.stack([np.mean([pictures[n] for n in window], axis=0) for window in windows])

    def few_pixels(rgb, stereo):
        return (np.resize(rgb[::4, ::4, 0], 2304) / 255 - 0.45) / 0.225

    monkeypatch.setattr(extract, "network_input", few_pixels)
    monkeypatch.setattr(steps, "model_for", lambda job: SimpleNamespace(rows=rows))
    return calls


def job_for(dataset, uid, **changes):
    return replace(Job(dataset.record(uid), "none", "0" * 64, "fast", "cpu"), **changes)


def compute(dataset, uid, **changes):
    job = job_for(dataset, uid, **changes)
    computed = sum(steps.work(dataset, task) for task in steps.start(dataset, job))
    return steps.finish(dataset, (job, computed))


def rows_of(dataset, uid):
    with dataset.open(dataset.record(uid).current_features.path) as file:
        return np.load(file)
