"""The report's charts, as data. `report.py` draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str  # of the values, such as "hours"
    bars: Sequence[tuple[str, float]]
    note: str = ""


def ranked(title: str, unit: str, values: Mapping[str, float], most: int = 15) -> Chart:
    """The largest values first. What is left over shares one last bar."""
    bars = sorted(values.items(), key=lambda bar: (-bar[1], bar[0]))
    if len(bars) > most + 1:
        bars[most:] = [(f"{len(bars) - most:,} others", sum(value for _, value in bars[most:]))]
    return Chart(title, unit, bars)


def histogram(title: str, unit: str, values: npt.ArrayLike, edges: Sequence[float]) -> Chart:
    """How many values lie below, between and above the edges. Empty ends are left out."""
    bins = np.searchsorted(edges, np.asarray(values, float), side="right")
    counts = np.bincount(bins, minlength=len(edges) + 1).tolist()
    between = [f"{edges[n]:g} to {edges[n + 1]:g}" for n in range(len(edges) - 1)]
    bars = list(
        zip([f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"], counts, strict=True)
    )
    return Chart(title, unit, bars[bins.min() : bins.max() + 1] if bins.size else [])
