"""The short spans in which the model most likely missed something."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from egoveil.deid.detectors import LABELS
from egoveil.deid.picture import Array
from egoveil.deid.tracking import SURE_SCORES
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Box
from egoveil.manifests.records import Record
from egoveil.transforms.review.cards import (
    SAME_OVERLAP,
    Tracks,
    boxes_of,
    cards,
    carried,
    overlap,
    pairs_within,
    read_tracks,
)
from egoveil.transforms.revision import is_hidden, removed_spans

SPAN_FRAMES = 10
SHARE = 0.2  # of the recording's time that is listed, at most
# What leaks near a listed span is likely to show in it too, so other places come first.
NEAR_FRAMES, NEAR_WORTH = 45, 0.5
SHOWN_WORTH = 0.1  # of a weak detection, once a listed span shows the same thing
WEAKEST = 0.4  # of the score that is masked at one sighting
SIGHTING_FRAMES = 3  # that a sighting stands for, on each side
LINK_FRAMES = 9
MOST_COVERED = 0.8
POINTED_AT = 3  # things in a span
EDGE_SHARE = 0.01  # of the picture's width: a mask this near the edge may simply have left
WEAK, ENDS, GAP, TURN = "Weak detection", "A mask starts or ends", "A mask has a gap", "Fast turn"
WEIGHTS = {WEAK: 2.0, ENDS: 0.3, GAP: 2.0, TURN: 10.0}
# As much as one sighting at half the score that is masked, or a turn of one picture a second.
LEAST_DOUBT = 3.3


@dataclass(frozen=True)
class Miss:
    start: int  # frames
    end: int
    reason: str
    where: tuple[Box, ...]  # weak detections that are worth a look


@dataclass(frozen=True, eq=False)
class Weak:
    """Detections that were too weak for a mask, and that no other mask happens to cover."""

    boxes: Array  # by frame
    weights: Array
    things: Array  # the same number for those that seem to be of one thing

    def rows_in(self, start: int, end: int) -> Array:
        return np.arange(*np.searchsorted(self.boxes[:, 0], np.array([start, end], np.int32)))


def spread(starts: Array, ends: Array, weights: Array, num_frames: int) -> Array:
    """For each frame, the sum of the weights whose spans hold it."""
    steps = np.zeros(num_frames + 1)
    np.add.at(steps, starts.clip(0, num_frames), weights)
    np.add.at(steps, ends.clip(0, num_frames), -weights)
    return steps.cumsum()[:-1].round(9)


def things_of(boxes: Array, motion: pa.Table, size: tuple[int, int]) -> Array:
    """For each box, the row of the first one that the head's motion leads into it."""
    frames, first = boxes[:, 0], np.arange(len(boxes))
    before, after = pairs_within(frames, frames + 1, frames + LINK_FRAMES)
    arrived = carried(boxes, motion, size, LINK_FRAMES)[before, frames[after] - frames[before]]
    both, of_a, of_b = overlap(arrived, boxes[after, 1:])
    same = both > SAME_OVERLAP * (of_a + of_b - both)
    np.minimum.at(first, after[same], before[same])
    while not np.array_equal(first, earlier := first[first]):
        first = earlier
    return first


def weak_detections(dataset: Dataset, record: Record, tracks: Tracks, motion: pa.Table) -> Weak:
    table = dataset.read_table(record.scan.sightings_path)
    labels, strengths = table["label"].to_numpy(), np.zeros(len(table))
    for label, sure in zip(LABELS, SURE_SCORES, strict=True):
        if is_hidden(label, record.facts):
            strengths += (labels == label) * table["score"].to_numpy() / sure
    weak = ~table["masked"].to_numpy() & (strengths >= WEAKEST)
    boxes, covered = boxes_of(table)[weak], np.zeros(weak.sum())
    asker, row = pairs_within(tracks.boxes[:, 0], boxes[:, 0], boxes[:, 0])
    both, own, _ = overlap(boxes[asker, 1:], tracks.boxes[row, 1:])
    np.maximum.at(covered, asker, both / np.maximum(own, 1))
    weights, shows = strengths[weak].clip(max=1) ** 2 * (1 - covered), covered < MOST_COVERED
    size = record.recording.width, record.recording.height
    return Weak(
        np.asfortranarray(boxes[shows]), weights[shows], things_of(boxes[shows], motion, size)
    )


def loose_ends(record: Record, tracks: Tracks) -> Array:
    """The frames before and after masks that start or end inside the picture."""
    recording = record.recording
    rows = np.concatenate([tracks.first, tracks.last])
    boxes, edge_px = tracks.boxes[rows], EDGE_SHARE * recording.width
    far = np.array([recording.width, recording.height]) - edge_px
    inside = (boxes[:, 1:3] > edge_px).all(axis=1) & (boxes[:, 3:] < far).all(axis=1)
    hidden = np.array([is_hidden(label, record.facts) for label in tracks.labels], bool)
    weights = np.tile(tracks.scores**2 * hidden, 2) * inside
    starts = boxes[:, 0] + np.repeat([-10, 1], len(tracks.numbers))
    return spread(starts, starts + 10, weights, recording.num_frames)


def gaps(dataset: Dataset, record: Record, tracks: Tracks) -> Array:
    """The frames between the pieces of one card."""
    starts, lasts = tracks.boxes[tracks.first, 0], tracks.boxes[tracks.last, 0]
    spans = dict(
        zip(tracks.numbers.tolist(), np.column_stack([starts, lasts]).tolist(), strict=True)
    )
    doubt = np.zeros(record.recording.num_frames)
    for card in cards(dataset, record):
        reached = card.start
        for start, last in sorted(spans[track] for track in card.tracks):
            doubt[reached:start] += card.score**2
            reached = max(reached, last + 1)
    return doubt


def turns(record: Record, motion: pa.Table) -> Array:
    """In picture widths a frame."""
    dx, dy, roll = (motion[name].to_numpy() for name in ("dx_px", "dy_px", "roll_rad"))
    return np.hypot(dx, dy) / record.recording.width + np.abs(roll) / 2


def pointed_at(weak: Weak, start: int, end: int) -> tuple[Box, ...]:
    rows = weak.rows_in(start, end)
    _, own = np.unique(weak.things[rows], return_inverse=True)
    likeliest = np.argsort(-np.bincount(own, weak.weights[rows]))[:POINTED_AT]
    return tuple(map(tuple, weak.boxes[rows[np.isin(own, likeliest)]].tolist()))


def choose(doubts: Array, weak: Weak) -> Iterator[Miss]:
    """Spans that do not overlap, the most doubtful first.

    `doubts` has a row for each of WEIGHTS. Each span lowers them: what it shows has been seen.
    """
    length, frames = min(SPAN_FRAMES, doubts.shape[1]), weak.boxes[:, 0]
    worth = np.ones(doubts.shape[1] - length + 1)  # of each first frame
    by_thing, unshown = np.argsort(weak.things, kind="stable"), set(weak.things.tolist())
    in_order, scores = weak.things[by_thing], np.zeros(len(worth))

    def score(first: int, last: int) -> None:
        first, last = max(first, 0), min(last, len(worth))
        sums = np.convolve(doubts[:, first : last + length - 1].sum(axis=0), [1] * length, "valid")
        scores[first:last] = (sums >= LEAST_DOUBT) * sums * worth[first:last]

    score(0, len(worth))
    while scores[start := int(scores.argmax())] > 0:
        end = start + length
        reason = list(WEIGHTS)[doubts[:, start:end].sum(axis=1).argmax()]
        yield Miss(start, end, reason, pointed_at(weak, start, end))
        first, last = start - NEAR_FRAMES, start + NEAR_FRAMES
        worth[max(first, 0) : last] *= NEAR_WORTH
        worth[max(start - length + 1, 0) : end] = 0
        for thing in unshown.intersection(weak.things[weak.rows_in(start, end)].tolist()):
            unshown.remove(thing)
            for row in by_thing[slice(*np.searchsorted(in_order, [thing, thing + 1]))].tolist():
                low, high = max(frames[row] - SIGHTING_FRAMES, 0), frames[row] + SIGHTING_FRAMES + 1
                doubts[0, low:high] -= (1 - SHOWN_WORTH) * WEIGHTS[WEAK] * weak.weights[row]
                first, last = min(first, low - length), max(last, high)
        score(first, last)


def likely_misses(dataset: Dataset, record: Record) -> list[Miss]:
    """The likeliest first."""
    recording, num_frames = record.recording, record.recording.num_frames
    tracks, motion = read_tracks(dataset, record.scan), dataset.read_table(record.scan.motion_path)
    weak = weak_detections(dataset, record, tracks, motion)
    starts = weak.boxes[:, 0] - SIGHTING_FRAMES
    signs = {
        WEAK: spread(starts, starts + 2 * SIGHTING_FRAMES + 1, weak.weights, num_frames),
        ENDS: loose_ends(record, tracks),
        GAP: gaps(dataset, record, tracks),
        TURN: turns(record, motion),
    }
    doubts = np.array([weight * signs[reason] for reason, weight in WEIGHTS.items()])
    for span in removed_spans(record.facts, num_frames, recording.gaps):
        doubts[:, span.start_frame : span.end_frame] = 0
    return list(islice(choose(doubts, weak), max(int(SHARE * num_frames) // SPAN_FRAMES, 1)))
