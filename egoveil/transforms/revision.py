"""A revision says everything that is hidden. Pixels come from the source and a revision alone."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from egoveil.deid.picture import Array
from egoveil.manifests.base import Span
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.facts import Facts
from egoveil.manifests.records import Record
from egoveil.transforms.timeline import span_of

BOX_COLUMNS = ("frame", "x0", "y0", "x1", "y1")


@dataclass(frozen=True, eq=False)
class Revision:
    masks: pa.Table  # as MASKS
    blanked: tuple[Span, ...] = ()  # no picture, sound or sensors
    muted: tuple[Span, ...] = ()

    @cached_property
    def boxes(self) -> Array:
        """Rows of frame, x0, y0, x1, y1, sorted by frame."""
        return np.column_stack([self.masks[name].to_numpy() for name in BOX_COLUMNS])

    def boxes_in(self, frames: range) -> Array:
        start, end = np.searchsorted(self.boxes[:, 0], [frames.start, frames.stop])
        return self.boxes[start:end]

    @cached_property
    def sha256(self) -> str:
        """Of the content: a Parquet file's bytes also depend on the library that wrote it."""
        digest = hashlib.sha256(to_json([self.blanked, self.muted]))
        digest.update(self.boxes.astype("<i4").tobytes())
        digest.update(self.masks["track"].to_numpy().astype("<i4").tobytes())
        for name in ("label", "origin"):
            coded = self.masks[name].combine_chunks().dictionary_encode()
            digest.update(to_json(coded.dictionary.to_pylist()))
            digest.update(coded.indices.to_numpy().astype("<i4").tobytes())
        return digest.hexdigest()


def is_hidden(label: str, facts: Facts) -> bool:
    """Whether the model's masks with this label are filled."""
    return not (label == "face" and facts.consent == "faces")


def removed_spans(facts: Facts, num_frames: int) -> tuple[Span, ...]:
    spans = (span_of(start, end, num_frames, "wearer's request") for start, end in facts.remove_s)
    return tuple(span for span in spans if span.start_frame < span.end_frame)


def wanted_revision(dataset: Dataset, record: Record) -> Revision:
    """What the record says must be hidden now."""
    masks = dataset.read_table(record.scan.masks_path)
    labels = [x for x in pc.unique(masks["label"]).to_pylist() if is_hidden(x, record.facts)]
    masks = masks.filter(pc.is_in(masks["label"], pa.array(labels, pa.string())))
    return Revision(masks, removed_spans(record.facts, record.recording.num_frames))
