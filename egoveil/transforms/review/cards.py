"""The model's tracks, and the cards on which reviewers judge them, most doubtful first.

The tracker starts a new track whenever it is unsure, so one object often has several. Pieces that
lie on each other, or that the head's motion leads into each other, share a card. A card holds no
more pieces than it has pictures, so nobody removes a mask that they have not seen.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from egoveil.deid.picture import Array
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Box
from egoveil.manifests.records import Record, Scan
from egoveil.transforms.revision import BOX_COLUMNS, is_hidden, removed_spans

PICTURES = 5
LONGEST_GAP = 60  # frames between two pieces
SAME_OVERLAP = 0.2  # intersection over union


@dataclass(frozen=True, eq=False)
class Tracks:
    """The scan's masks, and for each track in order of number, the rows that matter."""

    boxes: Array  # rows of frame, x0, y0, x1, y1, by frame
    owner: Array  # each row's track, as an index into the arrays below
    numbers: Array
    labels: Array
    scores: Array  # of the best sighting
    first: Array
    last: Array
    best_seen: Array
    first_seen: Array
    last_seen: Array


@dataclass(frozen=True)
class Card:
    tracks: tuple[int, ...]
    label: str
    score: float
    start: int  # frames
    end: int
    shown: tuple[Box, ...]  # the best sighting first


def boxes_of(table: pa.Table) -> Array:
    return np.column_stack([table[name].to_numpy() for name in BOX_COLUMNS]).astype(np.int32)


@lru_cache(maxsize=4)
def read_tracks(dataset: Dataset, scan: Scan) -> Tracks:
    masks = dataset.read_table(scan.masks_path)
    numbers, owner = np.unique(masks["track"].to_numpy(), return_inverse=True)
    scores, rows = masks["score"].fill_null(0).to_numpy(), np.arange(len(masks))

    def earliest(among: Array) -> Array:
        found = np.full(len(numbers), len(rows))
        np.minimum.at(found, owner[among], among)
        return found

    def latest(among: Array) -> Array:
        found = np.full(len(numbers), -1)
        np.maximum.at(found, owner[among], among)
        return found

    top = np.zeros(len(numbers), scores.dtype)
    np.maximum.at(top, owner, scores)
    first, best = earliest(rows), earliest(rows[scores == top[owner]])
    seen = np.union1d(rows[scores > 0], best)
    labels = np.array(masks["label"].take(first).to_pylist())
    marks = first, latest(rows), best, earliest(seen), latest(seen)
    return Tracks(boxes_of(masks), owner, numbers, labels, top, *marks)


def overlap(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """For rows of corners, the areas that they share, of `a`, and of `b`."""
    shared = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
    sides = shared.clip(0), a[:, 2:] - a[:, :2], b[:, 2:] - b[:, :2]
    both, of_a, of_b = (side.prod(axis=1, dtype=float) for side in sides)
    return both, of_a, of_b


def pairs_within(values: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Every i and j for which low[i] <= values[j] <= high[i]. `values` are sorted."""
    starts, ends = np.searchsorted(values, low), np.searchsorted(values, high, "right")
    counts = ends - starts
    asker = np.repeat(np.arange(len(low)), counts)
    return asker, np.arange(len(asker)) + np.repeat(ends - np.cumsum(counts), counts)


def carried(boxes: Array, motion: pa.Table, size: tuple[int, int], frames_on: int) -> Array:
    """Each box's corners in its own frame and those after it, as the head moves."""
    dx, dy, roll, zoom = (motion[x].to_numpy() for x in ("dx_px", "dy_px", "roll_rad", "zoom"))
    turn, shift, middle = zoom * np.exp(1j * roll), dx + 1j * dy, complex(*size) / 2
    low, high = boxes[:, 1] + 1j * boxes[:, 2], boxes[:, 3] + 1j * boxes[:, 4]
    centre, half, trail = (low + high) / 2, (high - low) / 2, []
    for step in range(1, frames_on + 2):
        low, high = centre - half, centre + half
        trail.append(np.column_stack([low.real, low.imag, high.real, high.imag]))
        frames = np.minimum(boxes[:, 0] + step, len(motion) - 1)
        centre = (centre - middle) * turn[frames] + middle + shift[frames]
        half = half * zoom[frames]
    return np.stack(trail, axis=1)


def links(tracks: Tracks, motion: pa.Table, size: tuple[int, int]) -> list[list[int]]:
    """Pairs of tracks that seem to be one object, the likeliest first."""
    boxes = tracks.boxes
    best, ends = boxes[tracks.best_seen], boxes[tracks.last_seen]
    over, under = pairs_within(boxes[:, 0], best[:, 0], best[:, 0])
    by_start = np.argsort(tracks.first_seen)
    starts = boxes[tracks.first_seen[by_start]]
    before, after = pairs_within(starts[:, 0], ends[:, 0], ends[:, 0] + LONGEST_GAP)
    arrived = carried(ends, motion, size, LONGEST_GAP)[before, starts[after, 0] - ends[before, 0]]
    both, of_a, of_b = overlap(
        np.vstack([best[over, 1:], arrived]), np.vstack([boxes[under, 1:], starts[after, 1:]])
    )
    likeness = both / (of_a + of_b - both)
    a, b = np.concatenate([over, before]), np.concatenate([tracks.owner[under], by_start[after]])
    same = (likeness > SAME_OVERLAP) & (a != b) & (tracks.labels[a] == tracks.labels[b])
    pairs: list[list[int]] = np.column_stack([a, b])[same][np.argsort(-likeness[same])].tolist()
    return pairs


@lru_cache(maxsize=4)
def read_cards(dataset: Dataset, scan: Scan, size: tuple[int, int]) -> list[Card]:
    tracks = read_tracks(dataset, scan)
    groups: list[tuple[int, ...]] = [(index,) for index in range(len(tracks.numbers))]
    for a, b in links(tracks, dataset.read_table(scan.motion_path), size):
        if b not in groups[a] and len(joined := groups[a] + groups[b]) <= PICTURES:
            for index in joined:
                groups[index] = joined
    numbers, labels, scores = (x.tolist() for x in (tracks.numbers, tracks.labels, tracks.scores))
    starts, lasts = (tracks.boxes[rows, 0].tolist() for rows in (tracks.first, tracks.last))
    kinds = tracks.best_seen, tracks.first_seen, tracks.last_seen
    sightings = [list(map(tuple, tracks.boxes[rows].tolist())) for rows in kinds]
    found = []
    for group in set(groups):
        pieces = sorted(group, key=lambda index: (-scores[index], index))
        shown = dict.fromkeys(kind[index] for kind in sightings for index in pieces)
        found.append(
            Card(
                tracks=tuple(numbers[index] for index in pieces),
                label=labels[pieces[0]],
                score=round(scores[pieces[0]], 3),
                start=min(starts[index] for index in pieces),
                end=max(lasts[index] for index in pieces) + 1,
                shown=tuple(shown)[:PICTURES],
            )
        )
    return sorted(found, key=lambda card: (card.score, card.tracks))


def cards(dataset: Dataset, record: Record) -> list[Card]:
    """Those whose masks show in the video, were nobody to remove any.

    What the wearer had removed is never pictured, so a card that needs it keeps its masks.
    """
    recording = record.recording
    gone = removed_spans(record.facts, recording.num_frames, recording.gaps)
    return [
        card
        for card in read_cards(dataset, record.scan, (recording.width, recording.height))
        if is_hidden(card.label, record.facts)
        and not any(
            span.start_frame <= box[0] < span.end_frame
            for span in gone
            for box in card.shown[: len(card.tracks)]
        )
    ]
