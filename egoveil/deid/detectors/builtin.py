"""The detector that ships in the package. MODEL_CARD.md says what it is; training/ makes it."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from egoveil.deid.detectors import (
    FULL_SIZE_UP_TO_PX,
    LABELS,
    WEAKEST_SCORE,
    padded_side,
    search_scale,
)
from egoveil.deid.detectors.runtime import check_cuda_provider, open_session
from egoveil.deid.picture import BLACK, Array, Picture, shrink

MODEL = Path(__file__).with_name("builtin.onnx")
STRIDE_PX = 8
OVERLAP = 0.35  # intersection over union, from which two boxes are one object
NESTED = 0.7  # of the weaker box's area, likewise
# The model finds faces from 12 px to about this size. Larger ones are found in smaller copies.
LARGEST_PX = 160
LEVEL_RATIO = 4
SMALLEST_IN_COPY_PX = 24
# A doubtful box is judged again at the size that the model knows best, a face in a mirror. That
# halves the false masks at the same recall. Further looks, turned or at other sizes, gain nothing.
FACE = LABELS.index("face")
DOUBTFUL_BELOW = 0.6
CLOSE_UP_PX = 128
IN_CLOSE_UP_PX = (44, 64)  # by label
MOST_CLOSE_UPS = 20
# A large face has the detail to score well, and most large, weak boxes are a bowl, a fist or a
# whole room. Raising scores to a power that grows with size lowers only the weak ones.
PLAIN_UP_TO_PX, STRICTEST_FROM_PX, STRICTNESS = 100, 800, 0.25


@cache
def model_name() -> str:
    return f"builtin:{hashlib.sha256(MODEL.read_bytes()).hexdigest()[:16]}"


class BuiltinDetector:
    def __init__(
        self,
        model: Path = MODEL,
        full_size_up_to_px: int = FULL_SIZE_UP_TO_PX,
        gpu: int | None = None,
    ) -> None:
        self._full_size_up_to_px = full_size_up_to_px
        if gpu is None:
            self._session = open_session(model.read_bytes(), None)
        else:
            check_cuda_provider()
            from egoveil.deid.detectors.builtin_cuda import CudaSession

            self._session = CudaSession(model.read_bytes(), gpu)

    def detect(self, picture: Picture) -> Array:
        return self.detect_all([picture])[0]

    def detect_all(self, pictures: Sequence[Picture]) -> list[Array]:
        pyramids = [self.pyramid(picture) for picture in pictures]
        by_level = [self.search(level) for level in zip(*pyramids, strict=True)]
        found, doubts, close_ups = [], [], []
        for picture, levels, *in_levels in zip(pictures, pyramids, *by_level, strict=True):
            found.append(rows := gathered(picture, levels, in_levels))
            for index in np.flatnonzero(rows[:, 4] < DOUBTFUL_BELOW)[:MOST_CLOSE_UPS]:
                doubts.append(rows[index])
                close_ups.append(close_up(picture, levels, rows[index]))
        if doubts:
            (maps,) = self._session.run(["scores"], {"yuv": np.stack(close_ups)})
            for row, scores in zip(doubts, maps, strict=True):
                middle = slice(len(scores) // 2 - 1, len(scores) // 2 + 1)
                row[4] = (row[4] + scores[middle, middle, int(row[5])].max()) / 2
        return [outermost(rows[rows[:, 4] >= WEAKEST_SCORE]) for rows in map(calibrated, found)]

    def pyramid(self, picture: Picture) -> list[Array]:
        """The interleaved YUV copies to search, largest first."""
        scale = search_scale(picture, self._full_size_up_to_px)
        levels = [picture.yuv(math.ceil(picture.width * scale), math.ceil(picture.height * scale))]
        while min(shape := levels[-1].shape[:2]) > LARGEST_PX:
            levels.append(shrink(levels[-1], shape[1] // LEVEL_RATIO, shape[0] // LEVEL_RATIO))
        return levels

    def search(self, copies: Sequence[Array]) -> list[Array]:
        """One pass of the model over interleaved YUV pictures of one size."""
        height, width = copies[0].shape[:2]
        batch = np.empty((len(copies), padded_side(height), padded_side(width), 3), np.uint8)
        below, right = batch.shape[1] - height, batch.shape[2] - width
        for yuv, padded in zip(copies, batch, strict=True):
            cv2.copyMakeBorder(yuv, 0, below, 0, right, cv2.BORDER_CONSTANT, padded, BLACK)
        return list(map(candidates, *self._session.run(None, {"yuv": batch})))


def candidates(scores: Array, sides: Array) -> Array:
    # Every cell speaks, not only the peaks: a face close to a clearer one has no peak.
    ys, xs, labels = np.nonzero(scores >= WEAKEST_SCORE)
    reach = np.exp(sides.reshape(*scores.shape, 4)[ys, xs, labels]) * (-1, -1, 1, 1)
    corners = (np.column_stack([xs, ys, xs, ys]) + 0.5 + reach) * STRIDE_PX
    return np.column_stack([corners, scores[ys, xs, labels], labels])


def gathered(picture: Picture, levels: Sequence[Array], in_levels: Sequence[Array]) -> Array:
    """What was found in each copy, in the picture's own pixels."""
    found: list[Array] = []
    for yuv, rows in zip(levels, in_levels, strict=True):
        if found:
            rows = rows[(rows[:, 2:4] - rows[:, :2]).max(axis=1) >= SMALLEST_IN_COPY_PX]
        rows[:, :4] *= (picture.width / yuv.shape[1], picture.height / yuv.shape[0]) * 2
        found.append(rows)
    return strongest(np.vstack(found))


def close_up(picture: Picture, levels: list[Array], row: Array) -> Array:
    """The box with its surroundings, cut from the smallest copy that has detail enough."""
    centre, label = (row[:2] + row[2:4]) / 2, int(row[5])
    side_px = (row[2:4] - row[:2]).max() * CLOSE_UP_PX / IN_CLOSE_UP_PX[label]

    def cut(pixels: Array) -> Array:
        scale = pixels.shape[1] / picture.width
        side = max(round(side_px * scale), 8)
        part = cv2.getRectSubPix(pixels, (side, side), (centre * scale - 0.5).tolist())
        part = shrink(part, CLOSE_UP_PX, CLOSE_UP_PX)
        return cv2.flip(part, 1) if label == FACE else part

    for yuv in reversed(levels):
        if side_px * yuv.shape[1] / picture.width >= CLOSE_UP_PX:
            return cut(yuv)
    return cv2.merge([cut(plane) for plane in picture.planes])


def calibrated(rows: Array) -> Array:
    sizes_px = (rows[:, 2:4] - rows[:, :2]).max(axis=1).clip(PLAIN_UP_TO_PX, STRICTEST_FROM_PX)
    rows[:, 4] **= np.where(rows[:, 5] == FACE, (sizes_px / PLAIN_UP_TO_PX) ** STRICTNESS, 1)
    return rows


def outermost(rows: Array) -> Array:
    """Without the boxes that lie inside a better one with the same label."""
    low = np.maximum(rows[:, None, :2], rows[:, :2])
    high = np.minimum(rows[:, None, 2:4], rows[:, 2:4])
    shared = (high - low).clip(0).prod(axis=2)
    inside = shared > NESTED * shared.diagonal()[:, None]
    beaten = (rows[:, None, 4] < rows[:, 4]) & (rows[:, None, 5] == rows[:, 5])
    return rows[~(inside & beaten).any(axis=1)]


def strongest(rows: Array) -> Array:
    """Of boxes with one label that overlap, the one with the best score. Best first."""
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]).tolist()
    labels = rows[:, 5].astype(int).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4].tolist(), labels, 0.0, OVERLAP)
    return rows[np.array(kept, int)]
