"""Detect, track, fill and encode in one pass over the source, and gather what was found."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.deid.detectors import LABELS
from egoveil.deid.detectors.combined import Ahead
from egoveil.deid.fill import covering
from egoveil.deid.masks import DETECT_EVERY_MOVING, Masked, find_masks, frames_needed
from egoveil.deid.picture import Array, Picture
from egoveil.deid.tracking import IDS_PER_FRAME
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.detection import Detection
from egoveil.manifests.records import SOFTWARE_ENCODER, Scan
from egoveil.manifests.scan_tables import MASKS, MOTION, SIGHTINGS
from egoveil.progress import tick
from egoveil.transforms.decode import pictures
from egoveil.transforms.detection import load_detector
from egoveil.transforms.devices import own_gpu
from egoveil.transforms.encode import segments
from egoveil.transforms.encoders import encode_segment, is_usable
from egoveil.transforms.plan import Job, notes_path
from egoveil.transforms.render import hide, segment_key, segment_path
from egoveil.transforms.review.crops import cropped
from egoveil.transforms.revision import is_hidden

# Edges that lie on the encoder's blocks cost fewer bits.
MASK_GRID_PX = 8
# Until all segments are in, a mask names its sighting and the next one, in place of a track.
LINKED_MASKS = (
    MASKS.remove(1).append(pa.field("sighting", "int64")).append(pa.field("next", "int64"))
)
NOTES = {"sightings": SIGHTINGS, "motion": MOTION, "masks": LINKED_MASKS}


@dataclass(frozen=True)
class Notes:
    """The rows of one segment's tables."""

    sightings: list[tuple[Any, ...]]
    motion: list[tuple[Any, ...]]
    masks: list[tuple[Any, ...]]
    filled: list[tuple[int, ...]]


def masked_frames(dataset: Dataset, job: Job, frames: range) -> Iterator[Masked]:
    gpu, num_frames = own_gpu(job.device), job.recording.num_frames
    detector, thorough = load_detector(job.detection, gpu), job.detection.quality == "thorough"
    needed = frames_needed(frames, num_frames)
    source = pictures(dataset, job.recording, needed, gpu)
    if gpu is None:
        yield from find_masks(source, frames, num_frames, detector, every_frame=thorough)
        return
    # The tracker asks for the same frames as on a processor, and finds most of them searched.
    with closing(Ahead(detector)) as ahead:
        source = ahead.pictures(source, needed, lambda n: thorough or n % DETECT_EVERY_MOVING == 0)
        yield from find_masks(source, frames, num_frames, ahead, every_frame=thorough)


def scan(dataset: Dataset, job: Job, wanted: Sequence[range]) -> None:
    """For neighbouring segments, write the masked video and then the notes that mark them done."""
    recording, size = job.recording, (job.recording.width, job.recording.height)
    masked = masked_frames(dataset, job, range(wanted[0].start, wanted[-1].stop))
    encoder = job.encoder if is_usable(job.encoder, *size) else SOFTWARE_ENCODER
    blanked = job.blanked
    for segment in wanted:
        notes = Notes([], [], [], [])
        with dataset.scratch() as local:
            own = itertools.islice(masked, len(segment))
            own_cropped = cropped(own, dataset, recording.video_uid, job.scan_key, segment)
            hidden = noted(own_cropped, job, notes)
            encode_segment(encoder, hidden, *size, local)
            boxes = np.array(notes.filled).reshape(-1, 5)
            key = segment_key(recording, segment, boxes, blanked, job.fill, encoder)
            dataset.put(segment_path(recording, key), local)
        for name, schema in NOTES.items():
            rows = getattr(notes, name)
            table = pa.table(list(zip(*rows, strict=True)) or [()] * len(schema), schema)
            dataset.write_table(notes_path(job, segment, name), table)


def noted(frames: Iterable[Masked], job: Job, notes: Notes) -> Iterator[Picture]:
    """Each picture with its masks filled, while everything found in it is written down."""
    size = job.recording.width, job.recording.height
    blanked = job.blanked
    for one in frames:
        filled = []
        boxes = covering(
            np.array([mask.corners for mask in one.masks]), *size, MASK_GRID_PX
        ).tolist()
        for mask, box in zip(one.masks, boxes, strict=True):
            label = LABELS[mask.label]
            row = one.frame, label, *box, "model", mask.score, mask.sighting, mask.following
            notes.masks.append(row)
            if box[0] < box[2] and box[1] < box[3] and is_hidden(label, job.facts):
                filled.append(box)
        if one.detections is not None:
            in_use = {mask.sighting for mask in one.masks}
            corners = covering(one.detections[:, :4], *size).tolist()
            for number, (*_, score, kind) in enumerate(one.detections.tolist()):
                used = one.frame * IDS_PER_FRAME + number in in_use
                notes.sightings.append(
                    (one.frame, LABELS[int(kind)], *corners[number], score, used)
                )
        notes.motion.append((one.frame, *one.motion.shift, one.motion.roll_rad, one.motion.zoom))
        notes.filled.extend((one.frame, *box) for box in filled)
        yield hide(one.picture, one.frame, np.array(filled), blanked, job.fill)


def number_tracks(sightings: Array, following: Array) -> Array:
    """A track number for each row, from 0 in order of first sighting. No link is -1."""
    ids, rows = np.unique(sightings, return_inverse=True)
    linked = np.isin(following, ids)
    first = np.arange(len(ids))
    first[np.searchsorted(ids, following[linked])] = rows[linked]
    while not np.array_equal(first, earlier := first[first]):
        first = earlier
    return np.unique(first, return_inverse=True)[1][rows]


def scan_path(video_uid: str, scan_key: str) -> str:
    return recording_path(video_uid, f"scan-{scan_key}")


def gather(dataset: Dataset, job: Job) -> Scan:
    """Join the segments' notes into the recording's tables."""
    paths = {}
    for name in NOTES:
        pieces = []
        for segment in segments(job.recording.num_frames):
            pieces.append(dataset.read_table(notes_path(job, segment, name)))
            tick()
        table = pa.concat_tables(pieces)
        if name == "masks":
            tracks = number_tracks(
                table["sighting"].to_numpy(), table["next"].fill_null(-1).to_numpy()
            )
            table = table.append_column("track", pa.array(tracks)).select(MASKS.names).cast(MASKS)
            # Boxes outside the picture were kept until now because they link a track's parts.
            table = table.filter(
                (pc.field("x0") < pc.field("x1")) & (pc.field("y0") < pc.field("y1"))
            )
            table = table.sort_by([("frame", "ascending"), ("track", "ascending")])
        path = f"{scan_path(job.recording.video_uid, job.scan_key)}/{name}.parquet"
        dataset.write_table(path, table)
        paths[f"{name}_path"] = path
    chosen = None if job.detection == Detection.default() else job.detection
    return Scan(
        key=job.scan_key, detector=job.detector, detection=chosen, encoder=job.encoder, **paths
    )
