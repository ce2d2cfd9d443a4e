"""The detector that ships in the package. MODEL_CARD.md says what it is; training/ makes it."""

import hashlib
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from egoveil.deid.detectors import LABELS
from egoveil.deid.picture import BLACK, Array, Picture, shrink

MODEL = Path(__file__).with_name("builtin.onnx")
STRIDE_PX = 8
SIDE_MULTIPLE_PX = 32
WEAKEST_SCORE = 0.12
OVERLAP = 0.35  # intersection over union, from which two boxes are one object
NESTED = 0.7  # of the weaker box's area, likewise
# The model finds faces from 12 px, so half size serves for faces from 24 px. Pictures up to this
# long are cheap enough to search as they are.
FULL_SIZE_UP_TO_PX = 960
# It finds them up to about this size. Larger ones are found in smaller copies of the picture.
LARGEST_PX = 160
LEVEL_RATIO = 4
SMALLEST_IN_COPY_PX = 24
# A doubtful face is judged again, mirrored and at the size that the model knows best. That more
# than halves the false faces at the same recall. Plates gain nothing from it.
FACE = LABELS.index("face")
DOUBTFUL_BELOW = 0.6
CLOSE_UP_PX, FACE_IN_CLOSE_UP_PX = 128, 44
MOST_CLOSE_UPS = 12


@cache
def model_name() -> str:
    return f"builtin:{hashlib.sha256(MODEL.read_bytes()).hexdigest()[:16]}"


class BuiltinDetector:
    def __init__(self, model: Path = MODEL, full_size_up_to_px: int = FULL_SIZE_UP_TO_PX) -> None:
        import onnxruntime  # only those who detect pay for the import

        self._full_size_up_to_px = full_size_up_to_px
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # there is a worker for each core
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def detect(self, picture: Picture) -> Array:
        size = np.array([picture.width, picture.height])
        scale = min(max(self._full_size_up_to_px / size.max(), 0.5), 1.0)
        levels = [picture.yuv(*np.ceil(size * scale).astype(int).tolist())]
        while min(shape := levels[-1].shape[:2]) > LARGEST_PX:
            levels.append(shrink(levels[-1], shape[1] // LEVEL_RATIO, shape[0] // LEVEL_RATIO))
        found: list[Array] = []
        for yuv in levels:
            rows = self.search(yuv)
            if found:
                rows = rows[(rows[:, 2:4] - rows[:, :2]).max(axis=1) >= SMALLEST_IN_COPY_PX]
            rows[:, :4] *= np.tile(size / yuv.shape[1::-1], 2)
            found.append(rows)
        rows = strongest(np.vstack(found))

        doubtful = np.flatnonzero((rows[:, 5] == FACE) & (rows[:, 4] < DOUBTFUL_BELOW))
        for index in doubtful[:MOST_CLOSE_UPS]:
            mirrored = cv2.flip(close_up(picture, levels, rows[index, :4]), 1)
            ((scores,),) = self._session.run(["scores"], {"yuv": mirrored[None]})
            middle = slice(len(scores) // 2 - 1, len(scores) // 2 + 1)
            rows[index, 4] = (rows[index, 4] + scores[middle, middle, FACE].max()) / 2
        return outermost(rows[rows[:, 4] >= WEAKEST_SCORE])

    def search(self, yuv: Array) -> Array:
        """One pass of the model over an interleaved YUV picture."""
        below, right = (-side % SIDE_MULTIPLE_PX for side in yuv.shape[:2])
        padded = cv2.copyMakeBorder(yuv, 0, below, 0, right, cv2.BORDER_CONSTANT, value=BLACK)
        (scores,), (sides,) = self._session.run(None, {"yuv": padded[None]})
        # Every cell speaks, not only the peaks: a face close to a clearer one has no peak.
        ys, xs, labels = np.nonzero(scores >= WEAKEST_SCORE)
        reach = np.exp(sides.reshape(*scores.shape, 4)[ys, xs, labels]) * (-1, -1, 1, 1)
        corners = (np.column_stack([xs, ys, xs, ys]) + 0.5 + reach) * STRIDE_PX
        return np.column_stack([corners, scores[ys, xs, labels], labels])


def close_up(picture: Picture, levels: list[Array], box: Array) -> Array:
    """The box with its surroundings, cut from the smallest copy that has detail enough."""
    centre = (box[:2] + box[2:]) / 2
    side_px = (box[2:] - box[:2]).max() * CLOSE_UP_PX / FACE_IN_CLOSE_UP_PX

    def cut(pixels: Array) -> Array:
        scale = pixels.shape[1] / picture.width
        side = max(round(side_px * scale), 8)
        part = cv2.getRectSubPix(pixels, (side, side), (centre * scale - 0.5).tolist())
        return shrink(part, CLOSE_UP_PX, CLOSE_UP_PX)

    for yuv in reversed(levels):
        if side_px * yuv.shape[1] / picture.width >= CLOSE_UP_PX:
            return cut(yuv)
    return cv2.merge([cut(plane) for plane in picture.planes])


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
