"""Fill masks with something that does not depend on what they hide.

Blur and mosaic can be undone. The soft fill only looks like a blur: it is spread inwards from
pixels that lie outside every mask.
"""

import cv2
import numpy as np

from egoveil.deid.picture import Array, Picture

GREY = 128
SAMPLES_ACROSS = 120


def fill(picture: Picture, boxes: Array, *, soft: bool = True) -> Picture:
    """A copy with each box (x0, y0, x1, y1) filled. Boxes may overhang the picture."""
    boxes = covering(boxes, picture.width, picture.height)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)] // 2  # now in chroma pixels
    if not len(boxes):
        return picture
    filled = Picture(picture.data.copy())
    y, u, v = filled.planes
    step = max(max(u.shape) // SAMPLES_ACROSS, 2)
    backdrop = surroundings(picture, boxes, step) if soft else np.full((1, 1, 4), GREY, np.uint8)
    for x0, y0, x1, y1 in boxes.tolist():
        to_backdrop = np.array([[1, 0, x0], [0, 1, y0]]) / step
        patch = cv2.warpAffine(
            backdrop,
            to_backdrop,
            (x1 - x0, y1 - y0),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        luma, u[y0:y1, x0:x1], v[y0:y1, x0:x1], _ = cv2.split(patch)
        y[2 * y0 : 2 * y1, 2 * x0 : 2 * x1] = cv2.resize(luma, None, fx=2, fy=2)
    return filled


def covering(boxes: Array, width: int, height: int) -> Array:
    """The pixels that `fill` touches: clipped, and rounded outwards to whole chroma pixels."""
    halves = np.asarray(boxes, np.float64).reshape(-1, 4) / 2
    rounded = 2 * np.hstack([np.floor(halves[:, :2]), np.ceil(halves[:, 2:])])
    return rounded.clip(0, (width, height, width, height)).astype(np.int32)


def surroundings(picture: Picture, boxes: Array, step: int) -> Array:
    """A small, smooth YUV picture made from every step-th chroma pixel outside the boxes."""
    y, u, v = picture.planes
    samples = [y[:: 2 * step, :: 2 * step], u[::step, ::step], v[::step, ::step]]
    # The fourth channel is each sample's weight.
    known = np.dstack([*samples, np.ones_like(samples[0])]).astype(np.float32)
    for x0, y0, x1, y1 in (-(-boxes // step)).tolist():
        known[y0:y1, x0:x1] = 0
    levels: list[Array] = [cv2.GaussianBlur(known, (5, 5), 1.5)]
    while max(levels[-1].shape[:2]) > 2:
        levels.append(cv2.pyrDown(levels[-1]))
    # Each coarser level counts a tenth as much, so it shows only where no finer sample is near.
    spread: Array = levels.pop() + np.array([GREY, GREY, GREY, 1], np.float32) * np.float32(1e-4)
    for level in reversed(levels):
        spread = cv2.scaleAdd(cv2.pyrUp(spread, dstsize=level.shape[1::-1]), 0.1, level)
    return cv2.convertScaleAbs(spread / spread[..., 3:])
