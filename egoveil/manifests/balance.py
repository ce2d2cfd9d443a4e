"""Share things out so that their lengths, not their number, meet given shares."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Going closer would only make the result less random.
CLOSE_ENOUGH = 0.002
MOST_SWAPS = 30
# Few things have few good arrangements, so the search starts again from other places.
TRIES_BY_SIZE = 4000
MOST_TRIES = 40


def deal(lengths: Array, held: Array, shares: Array, random: np.random.Generator) -> Array:
    """A bin for each length. `held` is what each bin has already.

    No bin stays empty if there is enough to go round.
    """
    wanted = shares * (lengths.sum() + held.sum())
    room = np.maximum(wanted - held, 1e-12)
    empty = np.flatnonzero(held == 0)
    empty = empty[np.argsort(-shares[empty], kind="stable")][: len(lengths)]

    def start() -> Array:
        if len(lengths) == len(empty):
            return random.permutation(empty)
        places = (np.arange(len(lengths)) + 0.5) / len(lengths)
        bins = np.searchsorted(np.cumsum(room / room.sum()), places)
        for missing in empty:
            if missing not in bins:
                fullest = np.argmax(np.bincount(bins, minlength=len(shares)) + (held > 0))
                bins[np.argmax(bins == fullest)] = missing
        return random.permutation(bins)

    return best_of(start, lengths, held, wanted, random)


def best_of(
    start: Callable[[], Array],
    lengths: Array,
    held: Array,
    wanted: Array,
    random: np.random.Generator,
) -> Array:
    """The nearest to the `wanted` totals that improving on `start()` gives."""
    best, least = np.zeros(0, int), np.inf
    for _ in range(np.clip(TRIES_BY_SIZE // len(lengths), 1, MOST_TRIES) if len(lengths) else 0):
        bins = start()
        excess = held + np.bincount(bins, lengths, len(held)) - wanted
        close = CLOSE_ENOUGH * wanted.sum()
        move_singly(bins, lengths, excess, held, close, random)
        for _ in range(MOST_SWAPS):
            if np.abs(excess).max() <= close or not swap_best(bins, lengths, excess):
                break
        if (miss := np.abs(excess).max()) < least:
            best, least = bins, miss
        if least <= close:
            break
    return best


def move_singly(
    bins: Array,
    lengths: Array,
    excess: Array,
    held: Array,
    close: float,
    random: np.random.Generator,
) -> None:
    """Move things to the neediest bin wherever that helps and leaves something behind."""
    counts = np.bincount(bins, minlength=len(held)) + (held > 0)
    for thing in random.permutation(len(bins)):
        source, target = bins[thing], excess.argmin()
        if max(-excess[target], excess.max()) <= close:
            return
        if counts[source] > 1 and lengths[thing] < excess[source] - excess[target]:
            bins[thing] = target
            excess[[source, target]] += -lengths[thing], lengths[thing]
            counts[[source, target]] += -1, 1


def swap_best(bins: Array, lengths: Array, excess: Array) -> bool:
    """Exchange the two things that help most. False if no exchange helps."""
    members = [np.flatnonzero(bins == number) for number in range(len(excess))]
    members = [own[np.argsort(lengths[own], kind="stable")] for own in members]
    best_gain, pair = 1e-9, None
    for a, b in itertools.combinations(range(len(excess)), 2):
        if not len(members[a]) or not len(members[b]):
            continue
        gap = excess[a] - excess[b]
        above = np.searchsorted(lengths[members[b]], lengths[members[a]] - gap / 2)
        for nearest in (above - 1, above):
            partners = members[b][nearest.clip(0, len(members[b]) - 1)]
            moved = lengths[members[a]] - lengths[partners]
            gains = moved * (gap - moved)  # half the fall in the squared excess
            if gains.max() > best_gain:
                best_gain, pair = (
                    gains.max(),
                    [members[a][gains.argmax()], partners[gains.argmax()]],
                )
    if pair is None:
        return False
    moved = lengths[pair[0]] - lengths[pair[1]]
    excess[bins[pair]] += -moved, moved
    bins[pair] = bins[pair[::-1]]
    return True
