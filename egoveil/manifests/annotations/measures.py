"""Overlap and average precision, over plain arrays."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
DIGITS = 9  # overlaps that agree this far are equal: 0.1 + 0.2 must not decide a tie


class Found(NamedTuple):
    """A true or predicted segment or box."""

    place: Hashable  # its video, or its video and frame
    label: str
    extent: tuple[float, ...]  # start and end, or x0, y0, x1, y1
    score: float = 1.0


def overlaps(some: npt.ArrayLike, others: npt.ArrayLike) -> Floats:
    """Intersection over union of each with each: segments as (start, end), or boxes as corners."""
    a, b = np.asarray(some, float)[:, None], np.asarray(others, float)[None]
    half = a.shape[-1] // 2
    low, high = np.maximum(a, b)[..., :half], np.minimum(a, b)[..., half:]
    shared = (high - low).clip(0).prod(-1)
    union = sum((x[..., half:] - x[..., :half]).prod(-1) for x in (a, b)) - shared
    same = (a == b).all(-1).astype(float)
    return np.divide(shared, union, out=same, where=union > 0).round(DIGITS)


def by_label(items: Sequence[Found]) -> Mapping[str, list[Found]]:
    grouped = defaultdict(list)
    for item in items:
        grouped[item.label].append(item)
    return grouped


def average_precision(
    truth: Sequence[Found], predicted: Sequence[Found], thresholds: Sequence[float]
) -> Floats:
    """For one class, at each threshold: the area under the interpolated precision-recall curve.

    In order of score, each prediction takes the free true segment that it overlaps most.
    """
    extents = defaultdict(list)
    for item in truth:
        extents[item.place].append(item.extent)
    least = np.asarray(thresholds)
    free = {place: np.ones((len(least), len(some)), bool) for place, some in extents.items()}
    hits = np.zeros((len(least), len(predicted)), bool)
    for rank, item in enumerate(sorted(predicted, key=lambda item: -item.score)):
        if item.place in extents:
            left = np.where(free[item.place], overlaps([item.extent], extents[item.place]), -1)
            hits[:, rank] = hit = left.max(1) >= least
            free[item.place][hit, left.argmax(1)[hit]] = False
    precision = hits.cumsum(1) / np.arange(1, len(predicted) + 1)
    best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (best_from_here * hits).sum(1) / len(truth)


def segment_map(
    truth: Sequence[Found], predicted: Sequence[Found], thresholds: Sequence[float]
) -> Floats:
    """Mean over the true classes, as in the challenges of Ego4D and EPIC-KITCHENS."""
    guesses = by_label(predicted)
    each = [average_precision(t, guesses[name], thresholds) for name, t in by_label(truth).items()]
    return np.mean(each, axis=0)


def box_map(
    truth: Sequence[Found], predicted: Sequence[Found], thresholds: Sequence[float]
) -> Floats:
    """COCO's mean average precision at each threshold, by pycocotools."""
    from pycocotools.cocoeval import COCOeval

    guesses, each = by_label(predicted), []
    # A class at a time: together, pycocotools visits every frame once for every class.
    for name, true in by_label(truth).items():
        places = dict.fromkeys(item.place for item in [*true, *guesses[name]])
        images = {place: number for number, place in enumerate(places, 1)}
        with contextlib.redirect_stdout(io.StringIO()):
            job = COCOeval(as_coco(true, images), as_coco(guesses[name], images), "bbox")
            job.params.iouThrs, job.params.maxDets = np.asarray(thresholds), [100]
            job.params.areaRng, job.params.areaRngLbl = [[0, np.inf]], ["all"]
            job.evaluate()
            job.accumulate()
        each.append(job.eval["precision"].reshape(len(thresholds), -1).mean(1))
    return np.mean(each, axis=0)


def as_coco(items: Sequence[Found], images: Mapping[Hashable, int]) -> Any:
    from pycocotools.coco import COCO

    boxes = []
    for number, (place, _, (x0, y0, x1, y1), score) in enumerate(items, 1):
        shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
        boxes.append(
            {"id": number, "image_id": images[place], "category_id": 1, "score": score, **shape}
        )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in images.values()],
        "categories": [{"id": 1}],
        "annotations": boxes,
    }
    coco.createIndex()
    return coco
