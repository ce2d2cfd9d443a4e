"""Follow a box that a person drew.

It is carried along the measured motion, as a detection is. No detector will meet it again to put
it right, so its own first picture does: wherever that is found near the box, the box moves there
and its doubt shrinks.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from egoveil.deid.motion import Motion, MotionMeter
from egoveil.deid.picture import Array, Picture, shrink
from egoveil.deid.tracking import boxes_of, carry

LARGEST_SIDE_PX = 960
PATCH_PX = 32  # the longer side of the picture that is looked for
SEARCH_PX = 10  # in the same scale, and further by the box's doubt
SCALES = (1.0, 0.96, 1.04)
FOUND_CORRELATION = 0.7
FLAT_DEVIATION = 3.0  # a patch with less detail would be found anywhere
MARGIN = 0.08  # of the box's width and height, on each side
DOUBT_KEPT = 0.5  # by a frame in which it is found
# A thing that no longer looks the same is turning or partly covered, and the flow slips off it.
DOUBT_UNFOUND, MOST_DOUBT_UNFOUND = 0.01, 0.4  # of the box's width and height, a frame and in all
GONE_AFTER = 30  # frames outside the picture
LOST_AFTER = 15  # frames without being found


@dataclass(frozen=True)
class View:
    luma: Array  # made smaller
    motion: Motion  # that led here from the frame before


@dataclass(frozen=True)
class Step:
    corners: Array  # of the object
    mask: Array  # the same with margins
    in_sight: bool  # it was found lately


def views(pictures: Iterable[Picture], width: int, height: int) -> list[View]:
    meter = MotionMeter(width, height)
    halvings = max(math.ceil(math.log2(max(width, height) / LARGEST_SIDE_PX)), 0)
    size = width >> halvings, height >> halvings
    return [View(np.array(shrink(p.planes[0], *size)), meter.measure(p)) for p in pictures]


def patch(view: View, centre: Array, step_px: float, roll_rad: float, size: Array) -> Array:
    """`size` samples round the centre, `step_px` canonical pixels apart, turned by the roll."""
    scale = view.luma.shape[1] / view.motion.size[0]
    fine = max(min(round(step_px * scale), 4), 1)  # sampled finer and averaged, against aliasing
    linear = turn(roll_rad) * step_px * scale / fine
    offset = centre * scale - 0.5 - linear @ ((size * fine - 1) / 2)
    sampled = cv2.warpAffine(
        view.luma,
        np.column_stack([linear, offset]),
        (size * fine).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(sampled, size.tolist(), interpolation=cv2.INTER_AREA)


def turn(roll_rad: float) -> Array:
    cos, sin = math.cos(roll_rad), math.sin(roll_rad)
    return np.array([[cos, -sin], [sin, cos]])


def find(view: View, template: Array, box: Array, roll_rad: float) -> Array | None:
    """The box, moved and scaled to where the template is, if that is near."""
    best, found = FOUND_CORRELATION, None
    search_px = SEARCH_PX + round(PATCH_PX * min(box[4:].max() / box[2:4].max(), 0.5))
    size = np.array(template.shape[::-1]) + 2 * search_px
    for scale in SCALES:
        step_px = scale * box[2:4].max() / PATCH_PX
        around = patch(view, box[:2], step_px, roll_rad, size)
        _, score, _, place = cv2.minMaxLoc(
            cv2.matchTemplate(around, template, cv2.TM_CCOEFF_NORMED)
        )
        # Another size must be clearly better, or the box would breathe.
        if score > best + (0.01 if found is not None else 0):
            shift = turn(roll_rad) @ (np.array(place) - search_px) * step_px
            doubt = box[4:] * DOUBT_KEPT + np.abs(shift) / 2
            best, found = score, np.concatenate([box[:2] + shift, box[2:4] * scale, doubt])
    return found


def follow(seen: Sequence[View], start: int, corners: Array, *, backwards: bool) -> Iterator[Step]:
    """A step for `seen[start]` and each view beyond it, until the box has left the picture."""
    corners, picture = np.asarray(corners, float), seen[start].motion.size
    box = np.concatenate([(corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2], [0, 0]])
    step_px = box[2:4].max() / PATCH_PX
    size = np.maximum(np.round(box[2:4] / step_px), 4).astype(int)
    template = patch(seen[start], box[:2], step_px, 0, size)
    # What touches the edge may go on beyond it, and that part must be covered as it comes in.
    whole = boxes_of(corners[None], picture)[0]
    offset, growth = (whole[:2] - box[:2]) / box[2:4], whole[2:4] / box[2:4]
    roll_rad, unfound, outside = 0.0, 0, 0
    for index in range(start, -1, -1) if backwards else range(start, len(seen)):
        if index != start:
            motion = seen[index + backwards].motion
            box = carry(box[None], motion, backwards=backwards)[0]
            roll_rad += -motion.roll_rad if backwards else motion.roll_rad
            inside = ((box[:2] > box[2:4] / 4) & (box[:2] < picture - box[2:4] / 4)).all()
            usable = inside and template.std() > FLAT_DEVIATION
            found = find(seen[index], template, box, roll_rad) if usable else None
            box, unfound = (box, unfound + 1) if found is None else (found, 0)
            if usable and 0 < unfound * DOUBT_UNFOUND <= MOST_DOUBT_UNFOUND:
                box[4:] += DOUBT_UNFOUND * box[2:4]
        half = np.abs(turn(roll_rad)) @ (box[2:4] * growth) * (0.5 + MARGIN) + box[4:]
        centre = box[:2] + offset * box[2:4]
        mask = np.concatenate([centre - half, centre + half])
        outside = 0 if (mask[2:] > 0).all() and (mask[:2] < picture).all() else outside + 1
        if outside > GONE_AFTER:
            return
        object_corners = np.concatenate([box[:2] - box[2:4] / 2, box[:2] + box[2:4] / 2])
        yield Step(object_corners, mask, unfound < LOST_AFTER and not outside)
