"""Any YOLO face or plate weights, through ultralytics."""

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egoveil.deid.detectors import LABELS, WEAKEST_SCORE, in_picture, padded_side, search_sizes
from egoveil.deid.detectors.runtime import GpuError, need, open_session
from egoveil.deid.picture import YUV_TO_BGR, Array, Picture
from egoveil.errors import UsageError

# Read at import: no analytics, crash reports or DNS probe, no pip, and no code from a pickle.
SWITCHES = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "ULTRALYTICS_SAFE_LOAD": "1",
    "YOLO_VERBOSE": "0",
}
CLASS_NAMES = {
    "face": r"(human|person)?(face|head)s?",
    "plate": r"(car|vehicle)?((licen[cs]e|number|reg|registration)?plates?|licen[cs]es?)|lp",
}
MOST_BOXES = 3000  # its default of 300 would leave part of a crowd showing
# After this long its overlap removal gives up, and the rest of the batch comes back empty.
NMS_LIMIT_S = 2.0


def labels_of(names: Mapping[int, str], wanted: Sequence[str]) -> dict[int, int]:
    """From the model's class numbers to indices into LABELS, going by the classes' names."""
    plain = {number: re.sub("[^a-z]", "", name.lower()) for number, name in names.items()}
    labels: dict[int, int] = {}
    for label in wanted:
        numbers = [n for n, name in plain.items() if re.fullmatch(CLASS_NAMES[label], name)]
        if not numbers:
            some = ", ".join(map(repr, list(names.values())[:8]))
            raise ValueError(f"it has no class for a {label}, only {some}")
        labels |= dict.fromkeys(numbers, LABELS.index(label))
    return labels


def import_yolo(settings_folder: Path) -> Any:
    need("ultralytics", "ultralytics")
    if "ultralytics" not in sys.modules:
        os.environ.update(SWITCHES, YOLO_CONFIG_DIR=str(settings_folder))
    from ultralytics import YOLO, utils

    if utils.ONLINE or utils.AUTOINSTALL or not utils.SAFE_LOAD:
        switches = " ".join(map("=".join, SWITCHES.items()))
        raise UsageError(
            f"ultralytics was imported before egoveil could set it up. Set {switches}."
        )
    return YOLO


class YoloDetector:
    def __init__(
        self, weights: Path, labels: Sequence[str], gpu: int | None, *, full_size: bool
    ) -> None:
        """`weights` must have a plain name: ultralytics swaps some names for a download."""
        yolo = import_yolo(weights.parent)
        import torch

        is_onnx = weights.suffix == ".onnx"
        self._full_size, self._batches = full_size, gpu is not None and not is_onnx
        if self._batches and not torch.cuda.is_available():
            raise GpuError("this build of torch cannot use it")
        self._options = {
            "conf": WEAKEST_SCORE,
            "max_det": MOST_BOXES,
            "device": f"cuda:{gpu}" if self._batches else "cpu",
            "quantize": 16 if self._batches else None,
            "save": False,
            "verbose": False,
        }
        self._model = yolo(str(weights), task="detect")
        threads = torch.get_num_threads()
        self._model.predict(np.zeros((64, 64, 3), np.uint8), **self._options)
        torch.set_num_threads(threads)  # it takes every core, and there is a worker for each
        self._labels = labels_of(self._model.names, labels)
        self._fixed_size = False
        if is_onnx:
            # Its own session takes every core too, and leaves a GPU silently for the processor.
            backend = self._model.predictor.model.backend
            backend.session = open_session(weights.read_bytes(), gpu)
            self._fixed_size = not backend.dynamic

    def detect_all(self, pictures: Sequence[Picture]) -> list[Array]:
        first = pictures[0]
        sizes = search_sizes(first, full_size=self._full_size)
        found: list[list[Array]] = [[] for _ in pictures]
        for width, height in sizes[:1] if self._fixed_size else sizes:
            bgr = [cv2.transform(picture.yuv(width, height), YUV_TO_BGR) for picture in pictures]
            for own, rows in zip(found, self._predict(bgr), strict=True):
                rows[:, 5] = [self._labels[int(number)] for number in rows[:, 5]]
                own.append(in_picture(rows, first, (width, height)))
        return [np.vstack(own) for own in found]

    def _predict(self, bgr: list[Array]) -> list[Array]:
        if self._batches or len(bgr) == 1:
            size = {} if self._fixed_size else {"imgsz": [*map(padded_side, bgr[0].shape[:2])]}
            started = time.time()  # the clock that its limit uses
            results = self._model.predict(bgr, classes=[*self._labels], **size, **self._options)
            if len(bgr) == 1 or time.time() - started < NMS_LIMIT_S:
                return [np.array(result.boxes.data.float().cpu().numpy()) for result in results]
        return [self._predict([one])[0] for one in bgr]
