"""The short spans in which the model most likely missed something."""

import heapq
from dataclasses import dataclass

import numpy as np

from egoveil.deid.picture import Array
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.records import Record
from egoveil.transforms.review.cards import (
    Tracks,
    boxes_of,
    cards,
    overlap,
    pairs_within,
    read_tracks,
)
from egoveil.transforms.revision import is_hidden, removed_spans

SPAN_FRAMES = 15
NEAR_FRAMES, NEAR_WORTH = 45, 0.5
SHARE = 0.2  # of the recording's time that is listed
EDGE_SHARE = 0.01  # of the picture's width: a mask this near the edge may simply have left
WEAK, ENDS, GAP, TURN = "Weak detection", "A mask starts or ends", "A mask has a gap", "Fast turn"
WEIGHTS = {WEAK: 2.0, ENDS: 0.3, GAP: 3.0, TURN: 25.0}


@dataclass(frozen=True)
class Miss:
    start: int  # frames
    end: int
    score: float
    reason: str


def spread(starts: Array, ends: Array, weights: Array, num_frames: int) -> Array:
    """For each frame, the sum of the weights whose spans hold it."""
    steps = np.zeros(num_frames + 1)
    np.add.at(steps, starts.clip(0, num_frames), weights)
    np.add.at(steps, ends.clip(0, num_frames), -weights)
    return steps.cumsum()[:-1].round(9)


def weak_detections(dataset: Dataset, record: Record, tracks: Tracks) -> Array:
    """Detections that were too weak for a mask, and that no other mask happens to cover."""
    table = dataset.read_table(record.scan.sightings_path)
    labels = table["label"].to_numpy()
    hidden = [label for label in set(labels) if is_hidden(label, record.facts)]
    weak = table.filter(~table["masked"].to_numpy() & np.isin(labels, hidden))
    boxes, covered = boxes_of(weak), np.zeros(len(weak))
    asker, row = pairs_within(tracks.boxes[:, 0], boxes[:, 0], boxes[:, 0])
    both, own, _ = overlap(boxes[asker, 1:], tracks.boxes[row, 1:])
    np.maximum.at(covered, asker, both / np.maximum(own, 1))
    weights = weak["score"].to_numpy() ** 2 * (1 - covered)
    return spread(boxes[:, 0] - 6, boxes[:, 0] + 7, weights, record.recording.num_frames)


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


def turns(dataset: Dataset, record: Record) -> Array:
    """In picture widths a frame."""
    motion = dataset.read_table(record.scan.motion_path)
    dx, dy, roll = (motion[name].to_numpy() for name in ("dx_px", "dy_px", "roll_rad"))
    return np.hypot(dx, dy) / record.recording.width + np.abs(roll) / 2


def signs(dataset: Dataset, record: Record) -> dict[str, Array]:
    tracks = read_tracks(dataset, record.scan)
    return {
        WEAK: weak_detections(dataset, record, tracks),
        ENDS: loose_ends(record, tracks),
        GAP: gaps(dataset, record, tracks),
        TURN: turns(dataset, record),
    }


def choose(doubt: Array) -> list[tuple[int, float]]:
    """The first frames and scores of spans that do not overlap, the most doubtful first."""
    scores = np.convolve(doubt, np.ones(min(SPAN_FRAMES, len(doubt))), "valid") / SPAN_FRAMES
    waiting = [(-score, start) for start, score in enumerate(scores.tolist()) if score > 0]
    heapq.heapify(waiting)
    chosen: list[tuple[int, float]] = []
    while waiting and len(chosen) < max(int(SHARE * len(doubt)) // SPAN_FRAMES, 1):
        negated, start = heapq.heappop(waiting)
        if scores[start] == -negated:
            chosen.append((start, -negated))
            # What leaks nearby is likely to show in this span too, so look elsewhere first.
            scores[max(start - NEAR_FRAMES, 0) : start + NEAR_FRAMES] *= NEAR_WORTH
            scores[max(start - SPAN_FRAMES + 1, 0) : start + SPAN_FRAMES] = 0
        elif scores[start]:
            heapq.heappush(waiting, (-scores[start], start))
    return chosen


def likely_misses(dataset: Dataset, record: Record) -> list[Miss]:
    """The likeliest first."""
    recording, by_frame = record.recording, signs(dataset, record)
    doubts = np.array([weight * by_frame[reason] for reason, weight in WEIGHTS.items()])
    for span in removed_spans(record.facts, recording.num_frames, recording.gaps):
        doubts[:, span.start_frame : span.end_frame] = 0
    misses = []
    for start, score in choose(doubts.sum(axis=0)):
        end = min(start + SPAN_FRAMES, recording.num_frames)
        reason = list(WEIGHTS)[doubts[:, start:end].sum(axis=1).argmax()]
        misses.append(Miss(start, end, round(float(score), 3), reason))
    return misses
