"""Fill masks with something that does not depend on what they hide.

Blur and mosaic can be undone. The soft fill only looks like a blur: it is spread inwards from
pixels that lie outside every mask.
"""

import math

import cv2
import numpy as np

from egoveil.deid.picture import Array, Picture, shrink

GREY = 128
CELLS_ACROSS = 60
# How much each coarser level counts, so that it shows only where no finer cell is near. A fill
# that hugs its surroundings more closely changes with every frame, and makes the file larger.
COARSER_WEIGHT = 0.35


def fill(picture: Picture, boxes: Array, *, soft: bool = True) -> Picture:
    """A copy with each box (x0, y0, x1, y1) filled. Boxes may overhang the picture."""
    boxes = covering(boxes, picture.width, picture.height)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)] // 2  # now in chroma pixels
    if not len(boxes):
        return picture
    filled = Picture(picture.data.copy())
    y, u, v = filled.planes
    cell = 1 << max(round(math.log2(max(u.shape) / CELLS_ACROSS)), 1)
    soft = soft and min(u.shape) >= cell
    backdrop = surroundings(picture, boxes, cell) if soft else np.full((1, 1, 4), GREY, np.uint8)
    # Where boxes overlap the last one shows, and a render must not depend on their order.
    for x0, y0, x1, y1 in sorted(boxes.tolist()):
        to_backdrop = np.array([[1, 0, x0 - cell / 2], [0, 1, y0 - cell / 2]]) / cell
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


def covering(boxes: Array, width: int, height: int, grid_px: int = 2) -> Array:
    """The pixels that `fill` touches: clipped, and rounded outwards to whole chroma pixels."""
    steps = np.asarray(boxes, np.float64).reshape(-1, 4) / grid_px
    rounded = grid_px * np.hstack([np.floor(steps[:, :2]), np.ceil(steps[:, 2:])])
    return rounded.clip(0, (width, height, width, height)).astype(np.int32)


def surroundings(picture: Picture, boxes: Array, cell: int) -> Array:
    """A small, smooth YUV picture made from the means of the cells that no box touches.

    `cell` is a power of two, in chroma pixels, so no mean takes in a pixel of another cell.
    Single samples would be cheaper, but they flicker, and flicker costs the encoder dearly.
    """
    rows, columns = (side // cell for side in picture.planes[1].shape)
    means = [
        shrink(plane[: rows * side, : columns * side], columns, rows)
        for plane, side in zip(picture.planes, (2 * cell, cell, cell), strict=True)
    ]
    # The fourth channel is each cell's weight.
    known = cv2.merge([*means, np.ones_like(means[0])]).astype(np.float32)
    for x0, y0, x1, y1 in boxes.tolist():
        known[y0 // cell : -(-y1 // cell), x0 // cell : -(-x1 // cell)] = 0
    levels: list[Array] = [cv2.GaussianBlur(known, (5, 5), 1.5)]
    while max(levels[-1].shape[:2]) > 2:
        levels.append(cv2.pyrDown(levels[-1]))
    spread: Array = levels.pop() + np.array([GREY, GREY, GREY, 1], np.float32) * np.float32(1e-4)
    for level in reversed(levels):
        spread = cv2.scaleAdd(cv2.pyrUp(spread, dstsize=level.shape[1::-1]), COARSER_WEIGHT, level)
    return cv2.convertScaleAbs(spread / spread[..., 3:])
