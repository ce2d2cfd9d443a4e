"""From the user's choice of detectors to one that is loaded, and has been seen to work."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import get_args

import cv2

from egoveil.deid.detectors import LABELS, Backend
from egoveil.deid.detectors.builtin import BuiltinDetector
from egoveil.deid.detectors.combined import Combined
from egoveil.deid.picture import Picture
from egoveil.errors import EgoveilError, UsageError
from egoveil.manifests.detection import Detection, Model, Quality
from egoveil.progress import tick

SUFFIXES = {"insightface": (".onnx",), "ultralytics": (".pt", ".onnx")}
PORTRAIT_SCORE = 0.3


def choose_detection(
    faces: str | Sequence[str] = (),
    plates: str | Sequence[str] = (),
    quality: Quality | None = None,
) -> Detection | None:
    """None if nothing was chosen. A class that is given no detector gets the built-in one."""
    if not (faces or plates or quality):
        return None
    if quality not in (None, *get_args(Quality)):
        raise UsageError(f"There is no quality {quality!r}. Choose standard or thorough.")
    chosen: dict[tuple[str, str], Model] = {}
    for label, given in zip(LABELS, (faces, plates), strict=True):
        names = [given] if given and isinstance(given, str) else [*given]
        for name in names + (["builtin"] if quality == "thorough" or not names else []):
            model = model_named(name, label)
            before = chosen.get(key := (model.backend, model.sha256))
            labels = tuple(dict.fromkeys([*(before.labels if before else ()), label]))
            chosen[key] = model.model_copy(update={"labels": labels})
    models = tuple(chosen[key] for key in sorted(chosen))
    return Detection(models=models, quality=quality or "standard")


def model_named(name: str, label: str) -> Model:
    if name == "builtin":
        return Model()
    from egoveil.transforms.models import known, locate

    listed = known().get(name)
    backend, _, weights = (listed.backend or "", "", name) if listed else name.partition(":")
    if backend not in SUFFIXES or not weights:
        raise UsageError(
            f"There is no detector {name!r}. Give builtin, a detector that `egoveil models` "
            "lists, or insightface: or ultralytics: followed by a file or a name of your own."
        )
    if backend == "insightface" and label != "face":
        raise UsageError(f"{name} finds only faces. Choose another detector for plates.")
    url, sha256 = locate(weights)
    if Path(url).suffix.lower() not in SUFFIXES[backend]:
        kinds = " or ".join(SUFFIXES[backend])
        raise UsageError(f"{weights} is not a model for {backend}. Give a {kinds} file.")
    return Model.model_validate({"backend": backend, "url": url, "sha256": sha256})


def load_outside(model: Model, gpu: int | None, *, full_size: bool) -> Backend:
    from egoveil.deid.detectors.scrfd import ScrfdDetector
    from egoveil.deid.detectors.yolo import YoloDetector
    from egoveil.transforms.models import own_copy

    with own_copy(model.url, model.sha256) as local:
        try:
            backend: Backend = (
                ScrfdDetector(local, gpu, full_size=full_size)
                if model.backend == "insightface"
                else YoloDetector(local, model.labels, gpu, full_size=full_size)
            )
            if "face" in model.labels:
                check_finds_faces(backend)
        except EgoveilError:
            raise
        except Exception as error:  # these libraries raise every kind for a file that is not theirs
            cause = str(error).replace(str(local), "it").removeprefix("ERROR ❌️ ")
            cause = cause.strip().partition("\n")[0][:300].rstrip(".")
            raise UsageError(
                f"{model.url} cannot be used with {model.backend}: {cause}. Give other weights."
            ) from error
    return backend


def check_finds_faces(backend: Backend) -> None:
    """A model that wants its input in another form runs without complaint, and finds nothing."""
    from egoveil.transforms.demo.street import portrait

    photo = portrait()
    both = cv2.copyMakeBorder(photo, 0, 0, 0, photo.shape[1] // 4, cv2.BORDER_CONSTANT)
    small = cv2.resize(photo, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    both[: len(small), photo.shape[1] :] = small
    (rows,) = backend.detect_all([Picture.from_bgr(both)])
    if not ((rows[:, 5] == LABELS.index("face")) & (rows[:, 4] >= PORTRAIT_SCORE)).any():
        raise ValueError("it finds no face in a plain portrait")


@lru_cache(maxsize=2)
def load_detector(detection: Detection, gpu: int | None) -> BuiltinDetector | Combined:
    """Once for each worker."""
    if detection == Detection.default():
        return BuiltinDetector(gpu=gpu)
    thorough = detection.quality == "thorough"
    members: list[tuple[Backend, Sequence[str]]] = []
    for model in detection.models:
        if model.backend != "builtin":
            members.append((load_outside(model, gpu, full_size=thorough), model.labels))
        else:
            members.append((BuiltinDetector(gpu=gpu), model.labels))
            if thorough:
                full_size = BuiltinDetector(full_size_up_to_px=sys.maxsize, gpu=gpu)
                members.append((full_size, model.labels))
        tick()
    return Combined(members)


def try_out(detection: Detection | None, gpu: int | None) -> None:
    """Raise now whatever would stop every recording later."""
    detection = detection or Detection.default()
    if gpu is None and all(model.backend == "builtin" for model in detection.models):
        return
    # Not kept: the workers load their own.
    detector = load_detector.__wrapped__(detection, gpu)
    detector.detect(Picture.black(64, 64))
