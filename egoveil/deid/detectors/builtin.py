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
WEAKEST_SCORE = 0.15
# The model finds faces from 12 px, so half size serves for faces from 24 px. Pictures up to this
# long are cheap enough to search as they are.
FULL_SIZE_UP_TO_PX = 960
# It finds them up to about this size. Larger ones are found in smaller copies of the picture.
LARGEST_PX = 160
LEVEL_RATIO = 4
SMALLEST_IN_COPY_PX = 24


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
        yuv = picture.yuv(*np.ceil(size * scale).astype(int).tolist())
        found: list[Array] = []
        while True:
            rows = self.search(yuv)
            if found:
                rows = rows[(rows[:, 2:4] - rows[:, :2]).max(axis=1) >= SMALLEST_IN_COPY_PX]
            rows[:, :4] *= np.tile(size / yuv.shape[1::-1], 2)
            found.append(rows)
            if min(yuv.shape[:2]) <= LARGEST_PX:
                return strongest(np.vstack(found))
            yuv = shrink(yuv, yuv.shape[1] // LEVEL_RATIO, yuv.shape[0] // LEVEL_RATIO)

    def search(self, yuv: Array) -> Array:
        """One pass of the model over an interleaved YUV picture."""
        below, right = (-side % SIDE_MULTIPLE_PX for side in yuv.shape[:2])
        padded = cv2.copyMakeBorder(yuv, 0, below, 0, right, cv2.BORDER_CONSTANT, value=BLACK)
        (scores,), (sides,) = self._session.run(None, {"yuv": padded[None]})
        rows = []
        for label in range(len(LABELS)):
            heat = np.ascontiguousarray(scores[..., label])
            ys, xs = np.nonzero(
                (heat >= WEAKEST_SCORE) & (heat == cv2.dilate(heat, np.ones((3, 3))))
            )
            reach = np.exp(sides[ys, xs, 4 * label : 4 * label + 4]) * (-1, -1, 1, 1)
            corners = (np.column_stack([xs, ys, xs, ys]) + 0.5 + reach) * STRIDE_PX
            rows.append(np.column_stack([corners, heat[ys, xs], np.full(len(xs), label)]))
        return np.vstack(rows)


def strongest(rows: Array) -> Array:
    """Of boxes with one label that overlap, the one with the best score."""
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]).tolist()
    labels = rows[:, 5].astype(int).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4].tolist(), labels, 0.0, 0.4)
    return rows[np.array(kept, int)]
