"""Judge from pixels alone what an output still shows of its source.

Both pictures are reduced to their fine detail and compared in small cells. A cell survives where
the output's detail still follows the source's. This shows that detail is gone. It cannot show that
another tool's blur could not be undone.
"""

import cv2
import numpy as np

from egoveil.deid.picture import Array

CELL_PX = 8
BOX_CELLS = 4
PICTURE_CELL_PX = 32
FLAT_VARIANCE = 1.0  # a cell with less detail than this says nothing
SURVIVING_GAIN, SURVIVING_CORRELATION = 0.4, 0.5
LEAKING_SHARE = 0.25


def detail(luma: Array, columns: int, rows: int) -> Array:
    """The high-passed picture, as (rows, columns, pixels of the cell)."""
    size = columns * CELL_PX, rows * CELL_PX
    small = cv2.resize(luma, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    fine = small - cv2.GaussianBlur(small, (0, 0), 1.5)
    return fine.reshape(rows, CELL_PX, columns, CELL_PX).swapaxes(1, 2).reshape(rows, columns, -1)


def cells(source: Array, output: Array, columns: int, rows: int) -> tuple[Array, Array]:
    """Which cells have detail in the source, and which have kept it."""
    before, after = detail(source, columns, rows), detail(output, columns, rows)
    variance, covariance = (before**2).mean(axis=2), (before * after).mean(axis=2)
    spread = np.sqrt(variance * (after**2).mean(axis=2))
    kept = covariance > np.maximum(SURVIVING_GAIN * variance, SURVIVING_CORRELATION * spread)
    return variance > FLAT_VARIANCE, kept


def box_leaks(source: Array, output: Array, box: tuple[int, int, int, int]) -> bool | None:
    """Whether the middle of a labelled box still shows; None if the source shows nothing there."""
    x0, y0, x1, y1 = box
    inset_x, inset_y = (x1 - x0) // 10, (y1 - y0) // 10
    middle = slice(y0 + inset_y, y1 - inset_y), slice(x0 + inset_x, x1 - inset_x)
    if not source[middle].size:
        return None
    detailed, kept = cells(source[middle], output[middle], BOX_CELLS, BOX_CELLS)
    return bool(kept[detailed].mean() > LEAKING_SHARE) if detailed.sum() >= BOX_CELLS else None


def lost_elsewhere(
    source: Array, output: Array, boxes: list[tuple[int, int, int, int]]
) -> tuple[int, int]:
    """Of the detailed cells over half a box away from every label: how many are lost, and all."""
    height, width = source.shape
    columns, rows = max(width // PICTURE_CELL_PX, 1), max(height // PICTURE_CELL_PX, 1)
    judged, kept = cells(source, output, columns, rows)
    for x0, y0, x1, y1 in boxes:
        left, right = np.array([3 * x0 - x1, 3 * x1 - x0]) / 2 * columns / width
        top, bottom = np.array([3 * y0 - y1, 3 * y1 - y0]) / 2 * rows / height
        judged[max(int(top), 0) : int(np.ceil(bottom)), max(int(left), 0) : int(np.ceil(right))] = 0
    return int((judged & ~kept).sum()), int(judged.sum())
