"""Turn a drawn box into a mask on every frame, and correct or lengthen it."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from egoveil.deid.fill import covering
from egoveil.deid.follow import View, follow, views
from egoveil.errors import UsageError
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Box, Draw, Label
from egoveil.manifests.recording import Recording
from egoveil.transforms.decode import pictures

# Frames followed in one go. The first reach is short, so that the answer is quick.
REACH = 45
FURTHER = 150
SMALLEST_PX = 4

decoding = threading.Lock()  # whoever asks for the views being decoded waits, and shares them


@lru_cache(maxsize=2)
def read_views(dataset: Dataset, recording: Recording, frames: range) -> list[View]:
    return views(pictures(dataset, recording, frames), recording.width, recording.height)


def views_between(
    dataset: Dataset, recording: Recording, first: int, last: int
) -> tuple[range, list[View]]:
    frames = range(max(first, 0), min(last + 1, recording.num_frames))
    with decoding:
        return frames, read_views(dataset, recording, frames)


def get_ready(dataset: Dataset, recording: Recording, frame: int) -> tuple[range, list[View]]:
    """Call it while the person is still drawing, and `draw` has nothing left to decode."""
    if not 0 <= frame < recording.num_frames:
        raise UsageError(f"There is no frame {frame}.")
    return views_between(dataset, recording, frame - REACH, frame + REACH)


def trail(
    recording: Recording, frames: range, seen: Sequence[View], key: Box, direction: int
) -> tuple[dict[int, Box], list[Box]]:
    """The masks from a keyframe on in one direction, and their loose end if they have one."""
    masks = {}
    steps = follow(seen, key[0] - frames.start, np.array(key[1:]), backwards=direction < 0)
    for count, step in enumerate(steps):
        frame = key[0] + direction * count
        x0, y0, x1, y1 = covering(step.mask, recording.width, recording.height)[0].tolist()
        if x0 < x1 and y0 < y1:
            masks[frame] = frame, x0, y0, x1, y1
    x0, y0, x1, y1 = np.round(step.corners).astype(int).tolist()
    goes_on = step.in_sight and 0 < frame < recording.num_frames - 1
    large = min(x1 - x0, y1 - y0) >= SMALLEST_PX
    return masks, [(frame, x0, y0, x1, y1)] if goes_on and large else []


def draw(dataset: Dataset, recording: Recording, label: Label, key: Box) -> Draw:
    x0, y0, x1, y1 = key[1:]
    fits = min(x0, y0) >= 0 and x1 <= recording.width and y1 <= recording.height
    if not fits or min(x1 - x0, y1 - y0) < SMALLEST_PX:
        raise UsageError(f"A box must lie in the picture, and be {SMALLEST_PX} px or more a side.")
    frames, seen = get_ready(dataset, recording, key[0])
    before, first = trail(recording, frames, seen, key, -1)
    after, last = trail(recording, frames, seen, key, 1)
    boxes = tuple(sorted((before | after).values()))
    return Draw(label=label, boxes=boxes, keyframes=(key,), loose_ends=(*first, *last))


def carried_on(dataset: Dataset, recording: Recording, old: Draw, number: int) -> Draw:
    """The drawing, followed further from its loose ends. None of its masks changes."""
    masks = {box[0]: box for box in old.boxes}
    ends: list[Box] = []
    for end in old.loose_ends:
        direction = -1 if end[0] <= old.boxes[0][0] else 1
        first, last = sorted([end[0], end[0] + direction * FURTHER])
        frames, seen = views_between(dataset, recording, first, last)
        further, loose = trail(recording, frames, seen, end, direction)
        masks, ends = further | masks, ends + loose
    changes = {"boxes": tuple(sorted(masks.values())), "loose_ends": tuple(ends)}
    return old.model_copy(update=changes | {"replaces": number})


def corrected(old: Draw, number: int, new: Draw) -> Draw:
    """`old` with the keyframe of `new`. Each frame follows the nearer keyframe; midway, both."""
    (key,) = new.keyframes
    others = [box for box in old.keyframes if box[0] != key[0]]
    masks = {box[0]: box for box in old.boxes}
    for box in new.boxes:
        frame, was = box[0], masks.get(box[0])
        distance = abs(frame - key[0])
        rival = min((abs(frame - other[0]) for other in others), default=np.inf)
        if was is None or 2 * distance <= rival:
            masks[frame] = box
        elif distance <= 2 * rival:
            masks[frame] = union(box, was)
    extent = min(masks), max(masks)
    ends = {end[0]: end for end in old.loose_ends + new.loose_ends if end[0] in extent}
    return Draw(
        label=old.label,
        boxes=tuple(sorted(masks.values())),
        keyframes=tuple(sorted([*others, key])),
        loose_ends=tuple(ends.values()),
        replaces=number,
    )


def trimmed(old: Draw, number: int, start: int | None, end: int | None) -> Draw:
    """An end that is None stays as it is."""

    def kept(boxes: Sequence[Box]) -> tuple[Box, ...]:
        return tuple(x for x in boxes if (start or 0) <= x[0] and (end is None or x[0] < end))

    if not (boxes := kept(old.boxes)):
        raise UsageError("That would leave nothing of the box. Remove it instead.")
    keyframes, ends = kept(old.keyframes), kept(old.loose_ends)
    return Draw(label=old.label, boxes=boxes, keyframes=keyframes, loose_ends=ends, replaces=number)


def union(a: Box, b: Box) -> Box:
    return a[0], min(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3]), max(a[4], b[4])
