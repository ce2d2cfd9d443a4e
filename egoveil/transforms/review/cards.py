"""The model's tracks as cards, most doubtful first, and the sheet of their crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import cv2
import numpy as np
import pyarrow as pa

from egoveil.deid.picture import YUV_TO_BGR, Array
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Box
from egoveil.manifests.records import Record, Scan
from egoveil.transforms.decode import pictures
from egoveil.transforms.encode import SEGMENT_FRAMES
from egoveil.transforms.review.crops import CROP_PX, crops_path, cut, jpeg, window
from egoveil.transforms.revision import BOX_COLUMNS, is_hidden, removed_spans

CARD_WIDTH_PX, CARD_HEIGHT_PX = CROP_PX * 3 // 2, CROP_PX
OUTLINE_BGR = (181, 209, 79)


@dataclass(frozen=True)
class Track:
    number: int
    label: str
    score: float  # of its best sighting
    sightings: int
    first: Box  # its first and last mask
    last: Box
    shown: tuple[Box, Box, Box]  # its best, first and last sighting


def boxes_of(table: pa.Table) -> Array:
    return np.column_stack([table[name].to_numpy() for name in BOX_COLUMNS]).astype(np.int32)


@lru_cache(maxsize=8)
def read_tracks(dataset: Dataset, scan: Scan) -> dict[int, Track]:
    masks = dataset.read_table(scan.masks_path)
    order = np.argsort(masks["track"].to_numpy(), kind="stable")
    numbers, starts = np.unique(masks["track"].to_numpy()[order], return_index=True)
    boxes, scores = boxes_of(masks)[order], masks["score"].fill_null(0).to_numpy()[order]
    labels = masks["label"].take(order[starts]).to_pylist()
    ends = np.append(starts[1:], len(order))[: len(starts)]
    tracks = {}
    for number, label, start, end in zip(numbers.tolist(), labels, starts, ends, strict=True):
        own = scores[start:end]
        seen, best = own.nonzero()[0], own.argmax()
        rows = [0, len(own) - 1, best, *(seen[[0, -1]] if len(seen) else (best, best))]
        first, last, *shown = map(tuple, boxes[start:end][rows].tolist())
        pictured = shown[0], shown[1], shown[2]
        tracks[number] = Track(number, label, float(own[best]), len(seen), first, last, pictured)
    return tracks


def cards(dataset: Dataset, record: Record) -> list[Track]:
    """The tracks whose masks show in the video, were nobody to remove any."""
    gone = removed_spans(record.facts, record.recording.num_frames)
    tracks = [
        track
        for track in read_tracks(dataset, record.scan).values()
        if is_hidden(track.label, record.facts)
        and not any(s.start_frame <= track.first[0] and track.last[0] < s.end_frame for s in gone)
    ]
    return sorted(tracks, key=lambda track: (track.score, track.number))


def may_be_seen(record: Record, frame: int) -> bool:
    """What the wearer wants removed is shown to nobody."""
    gone = removed_spans(record.facts, record.recording.num_frames)
    return not any(span.start_frame <= frame < span.end_frame for span in gone)


def source_picture(dataset: Dataset, record: Record, frame: int) -> bytes:
    (picture,) = pictures(dataset, record.recording, range(frame, frame + 1))
    return jpeg(picture.bgr(), quality=92)


def sheet(dataset: Dataset, record: Record, tracks: Sequence[Track]) -> bytes:
    """A JPEG with one card under another: the best sighting large, the first and last beside it."""

    def stored(segment: int) -> dict[Box, bytes]:
        path = crops_path(record.video_uid, record.scan.key, segment * SEGMENT_FRAMES)
        try:
            table = dataset.read_table(path)
        except FileNotFoundError:
            return {}
        boxes = map(tuple, boxes_of(table).tolist())
        return dict(zip(boxes, table["jpeg"].to_pylist(), strict=True))

    wanted = {box for track in tracks for box in track.shown if may_be_seen(record, box[0])}
    segments = {box[0] // SEGMENT_FRAMES for box in wanted}
    jpegs = {box: x for part in dataset.each(stored, segments) for box, x in part.items()}

    @cache
    def crop(box: Box) -> Array:
        if box in jpegs:
            return np.asarray(cv2.imdecode(np.frombuffer(jpegs[box], np.uint8), cv2.IMREAD_COLOR))
        (picture,) = pictures(dataset, record.recording, range(box[0], box[0] + 1))
        return cv2.transform(cut(picture, box[1:]), YUV_TO_BGR)

    result, half = np.zeros((len(tracks), CARD_HEIGHT_PX, CARD_WIDTH_PX, 3), np.uint8), CROP_PX // 2
    for card, track in zip(result, tracks, strict=True):
        tiles = card[:, : CROP_PX - 1], card[: half - 1, CROP_PX:], card[half:, CROP_PX:]
        for tile, box in zip(tiles, track.shown, strict=True):
            if box in wanted:
                paint(tile, crop(box), box, record)
    return jpeg(result.reshape(-1, CARD_WIDTH_PX, 3), quality=90)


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
    cv2.rectangle(fitted, low, high, OUTLINE_BGR)
    top, left = (tile.shape[0] - height) // 2, (tile.shape[1] - width) // 2
    tile[top : top + height, left : left + width] = fitted
