"""Pictures in, and the same pictures out with their masks, a bounded number of frames later."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from egoveil.deid.detectors import Detector
from egoveil.deid.motion import Motion, MotionMeter
from egoveil.deid.picture import Array, Picture
from egoveil.deid.tracking import AHEAD, BEHIND, Mask, Tracker

# Frames are chosen by their number and by recent motion, never by where the work began.
DETECT_EVERY = 6
DETECT_EVERY_MOVING = 3
MOVING_SHARE = 0.02  # of the picture's long side, since the last chance to detect
CHANGED_SHARE = 0.3  # of the picture, not explained by motion


@dataclass(frozen=True)
class Masked:
    frame: int
    picture: Picture
    masks: list[Mask]
    motion: Motion
    detections: Array | None


def frames_needed(wanted: range, num_frames: int) -> range:
    """The frames that decide the masks of the wanted ones."""
    first = wanted.start - BEHIND - DETECT_EVERY_MOVING - 1
    return range(max(first, 0), min(wanted.stop + AHEAD, num_frames))


def worth_detecting(frame: int, recent: deque[Motion]) -> bool:
    if frame % DETECT_EVERY == 0:
        return True
    # The first picture after a cut, a light switched on, or a hand taken away.
    if len(recent) > 1 and recent[-1].mismatch - recent[-2].mismatch > CHANGED_SHARE:
        return True
    moved_px = np.abs(sum(motion.shift for motion in recent)).max()
    changing = (
        moved_px > MOVING_SHARE * recent[-1].size.max() or recent[-1].mismatch > CHANGED_SHARE
    )
    return frame % DETECT_EVERY_MOVING == 0 and bool(changing)


def find_masks(
    pictures: Iterable[Picture],
    wanted: range,
    num_frames: int,
    detector: Detector,
    *,
    every_frame: bool = False,
) -> Iterator[Masked]:
    """`pictures` are those of `frames_needed`. A source frame shown again is the same object."""
    waiting: deque[Masked] = deque()
    recent: deque[Motion] = deque(maxlen=DETECT_EVERY_MOVING)
    searched, found = None, np.empty((0, 6))
    needed = frames_needed(wanted, num_frames)
    for frame, picture in zip(needed, pictures, strict=True):
        if frame == needed.start:
            meter = MotionMeter(picture.width, picture.height)
            tracker = Tracker(picture.width, picture.height)
        motion = meter.measure(picture)
        recent.append(motion)
        last = frame == num_frames - 1
        detections = None
        if frame >= wanted.start - BEHIND and (
            every_frame or last or worth_detecting(frame, recent)
        ):
            if picture is not searched:
                searched, found = picture, detector.detect(picture)
            detections = found
        tracker.add(frame, motion, detections)
        if frame in wanted:
            waiting.append(Masked(frame, picture, [], motion, detections))
        while waiting and (last or waiting[0].frame + AHEAD == frame):
            due = waiting.popleft()
            yield replace(due, masks=tracker.masks(due.frame))
