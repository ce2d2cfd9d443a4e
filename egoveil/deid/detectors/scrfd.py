"""insightface's SCRFD face detector. Nothing of that library that recognises people is used."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egoveil.deid.detectors import LABELS, WEAKEST_SCORE, in_picture, padded_side, search_sizes
from egoveil.deid.detectors.runtime import need, open_session
from egoveil.deid.picture import YUV_TO_BGR, Array, Picture

OUTPUT_COUNTS = (6, 9, 10, 15)
SHAPES_KEPT = 4


class ScrfdDetector:
    def __init__(self, weights: Path, gpu: int | None, *, full_size: bool) -> None:
        need("insightface", "insightface")
        self._model, self._gpu, self._full_size = weights.read_bytes(), gpu, full_size
        # On a GPU each shape has a session: cuDNN plans anew whenever a shape changes.
        self._scrfd = lru_cache(SHAPES_KEPT)(self._load)
        self._fixed_size = self._scrfd(None).static_input_size

    def _load(self, shape: tuple[int, int] | None) -> Any:
        # Given a session, it looks for no file. FaceAnalysis and get_model may download one.
        from insightface.model_zoo.scrfd import SCRFD

        session = open_session(self._model, self._gpu)
        if len(session.get_outputs()) not in OUTPUT_COUNTS:
            raise ValueError("it is not an SCRFD detector, such as det_10g.onnx")
        return SCRFD(session=session)

    def detect_all(self, pictures: Sequence[Picture]) -> list[Array]:
        """One by one: the published models take no batches."""
        return [self._detect(picture) for picture in pictures]

    def _detect(self, picture: Picture) -> Array:
        sizes = search_sizes(picture, full_size=self._full_size)
        found = []
        for width, height in sizes[:1] if self._fixed_size else sizes:
            shape = padded_side(width), padded_side(height)
            bgr = cv2.transform(picture.yuv(width, height), YUV_TO_BGR)
            scrfd = self._scrfd(None if self._gpu is None or self._fixed_size else shape)
            rows, _ = scrfd.detect(bgr, input_size=shape, det_thresh=WEAKEST_SCORE)
            rows = np.insert(rows, 5, LABELS.index("face"), axis=1)
            found.append(in_picture(rows, picture, (width, height)))
        return np.vstack(found)
