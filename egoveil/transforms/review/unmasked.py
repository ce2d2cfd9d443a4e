"""The unmasked pictures that reviewers are shown, and the log of who saw them."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Literal

import cv2
import numpy as np
import pyarrow as pa

from egoveil.deid.picture import YUV_TO_BGR, Array
from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.decisions import Box
from egoveil.manifests.policy import now
from egoveil.manifests.records import Record
from egoveil.transforms.decode import pictures
from egoveil.transforms.encode import SEGMENT_FRAMES
from egoveil.transforms.review.cards import Card, boxes_of
from egoveil.transforms.review.crops import CROP_PX, CROPS, crops_path, cut, jpeg, window
from egoveil.transforms.revision import removed_spans
from egoveil.transforms.withdrawn import unless_withdrawn

CARD_WIDTH_PX, CARD_HEIGHT_PX = 2 * CROP_PX, CROP_PX
OUTLINE_BGR, GROUND_BGR = (181, 209, 79), (35, 27, 22)
ROUNDING_PX = 16


class View(Frozen):
    by: str
    at: str
    what: Literal["crops", "frame"]
    frames: tuple[int, ...]


def log_view(
    dataset: Dataset,
    record: Record,
    by: str,
    what: Literal["crops", "frame"],
    frames: Iterable[int],
) -> None:
    """Call it before showing: what cannot be logged is not shown."""
    view = View(by=by, at=now(), what=what, frames=tuple(sorted(set(frames))))
    name = f"views/{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    with unless_withdrawn(dataset, record.recording, record.facts):
        dataset.write(recording_path(record.video_uid, name), view.model_dump_json().encode())


def read_views(dataset: Dataset, video_uid: str, start: int, count: int) -> tuple[list[View], int]:
    """Some, counted from the newest, and how many there are."""
    paths = dataset.files(recording_path(video_uid, "views"))[::-1]
    stored = filter(None, dataset.each(dataset.read, paths[start : start + count]))
    return list(map(View.model_validate_json, stored)), len(paths)


def may_be_seen(record: Record, frame: int) -> bool:
    """What the wearer wants removed is shown to nobody."""
    gone = removed_spans(record.facts, record.recording.num_frames, record.recording.gaps)
    return not any(span.start_frame <= frame < span.end_frame for span in gone)


def source_picture(dataset: Dataset, record: Record, frame: int) -> bytes:
    (picture,) = pictures(dataset, record.recording, range(frame, frame + 1))
    return jpeg(picture.bgr(), quality=92)


def sheet(dataset: Dataset, record: Record, cards: Sequence[Card]) -> bytes:
    """A JPEG with one card under another: the best sighting large, and the others beside it."""

    def stored(segment: int) -> pa.Table:
        path = crops_path(record.video_uid, record.scan.key, segment * SEGMENT_FRAMES)
        try:
            return dataset.read_table(path)
        except FileNotFoundError:
            return CROPS.empty_table()

    wanted = {box for card in cards for box in card.shown if may_be_seen(record, box[0])}
    segments = list({box[0] // SEGMENT_FRAMES for box in wanted})
    tables = dict(zip(segments, dataset.each(stored, segments), strict=True))

    result, half = (
        np.full((len(cards), CARD_HEIGHT_PX, CARD_WIDTH_PX, 3), GROUND_BGR, np.uint8),
        CROP_PX // 2,
    )
    for face, card in zip(result, cards, strict=True):
        corners = [(top, CROP_PX + left) for left in (0, half) for top in (0, half)]
        small = (face[top : top + half - 1, left + 1 : left + half] for top, left in corners)
        for tile, box in zip((face[:, :CROP_PX], *small), card.shown, strict=False):
            if box in wanted:
                paint(tile, *crop(dataset, record, tables[box[0] // SEGMENT_FRAMES], box), record)
    return jpeg(result.reshape(-1, CARD_WIDTH_PX, 3), quality=90)


def crop(dataset: Dataset, record: Record, stored: pa.Table, box: Box) -> tuple[Array, Box]:
    """A mask's crop, and the box that it was cut round, which is the mask before rounding."""
    boxes = boxes_of(stored)
    apart_px = np.where(boxes[:, 0] == box[0], np.abs(boxes - box).max(axis=1), np.inf)
    if apart_px.min(initial=np.inf) <= ROUNDING_PX:
        content = np.frombuffer(stored["jpeg"][row := apart_px.argmin()].as_py(), np.uint8)
        return np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR)), tuple(boxes[row].tolist())
    (picture,) = pictures(dataset, record.recording, range(box[0], box[0] + 1))
    return cv2.transform(cut(picture, box[1:]), YUV_TO_BGR), box


def paint(tile: Array, crop: Array, box: Box, record: Record) -> None:
    """Fit the crop into the tile, with the mask's outline."""
    shown = window(box[1:], record.recording.width, record.recording.height)
    scale = (tile.shape[1::-1] / (shown[2:] - shown[:2])).min()
    width, height = np.maximum(((shown[2:] - shown[:2]) * scale).astype(int), 1).tolist()
    fitted = cv2.resize(
        crop,
        (width, height),
        interpolation=cv2.INTER_AREA if width < crop.shape[1] else cv2.INTER_CUBIC,
    )
    low, high = ((np.reshape(box[1:], (2, 2)) - shown[:2]) * scale).astype(int).tolist()
    cv2.rectangle(fitted, low, high, OUTLINE_BGR, 2 if tile.shape[0] == CROP_PX else 1)
    top, left = (tile.shape[0] - height) // 2, (tile.shape[1] - width) // 2
    tile[top : top + height, left : left + width] = fitted
