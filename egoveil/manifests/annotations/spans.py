"""Columns of labels as arrays, and which labels touch a stretch of time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.base import FPS, Span

Array = npt.NDArray[Any]
ROUNDING_S = 1e-3  # times are typed to the millisecond


def numbers(rows: pa.Table, name: str) -> Array:
    """Null is NaN."""
    return rows[name].to_numpy().astype(float)


def present(rows: pa.Table, name: str) -> Array:
    return rows[name].is_valid().to_numpy()


def among(rows: pa.Table, name: str, values: Iterable[str]) -> Array:
    return pc.is_in(rows[name], pa.array(list(values), pa.string())).to_numpy()


def is_kind(rows: pa.Table, *kinds: str) -> Array:
    return among(rows, "kind", kinds)


def extents(rows: pa.Table) -> tuple[Array, Array]:
    """Starts and ends in seconds. An instant ends where it starts."""
    start_s = numbers(rows, "start_s")
    return start_s, np.fmax(
        numbers(rows, "end_s"), start_s
    ) if "end_s" in rows.column_names else start_s


def touches(start_s: Array, end_s: Array, spans_s: npt.ArrayLike) -> Array:
    """Which closed intervals meet any of the closed (start, end) pairs."""
    spans = np.asarray(spans_s, float).reshape(-1, 2)
    spans = spans[spans[:, 0].argsort()]
    reach_s = np.concatenate([[-np.inf], np.maximum.accumulate(spans[:, 1])])
    return reach_s[np.searchsorted(spans[:, 0], end_s, "right")] >= start_s


def touches_frames(rows: pa.Table, spans: Iterable[Span]) -> Array:
    """Which rows describe any of the frames. One that ends as they start does not."""
    start_s, end_s = extents(rows)
    end_s = np.maximum(start_s, end_s - 2 * ROUNDING_S)
    spans_s = np.array([(x.start_frame, x.end_frame) for x in spans if x.end_frame > x.start_frame])
    spans_s = spans_s / FPS - ROUNDING_S
    hit = touches(start_s, end_s, spans_s)
    if "crop_s" in rows.column_names:
        hit |= touches(crop_s := numbers(rows, "crop_s"), crop_s, spans_s)
    return hit
