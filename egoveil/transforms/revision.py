"""A revision says everything that is hidden. Pixels come from the source and a revision alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from egoveil.deid.picture import Array
from egoveil.manifests.base import Span
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Draw, Hide
from egoveil.manifests.facts import Facts
from egoveil.manifests.ledger import Ledger, read_ledger
from egoveil.manifests.records import Record
from egoveil.manifests.scan_tables import MASKS
from egoveil.transforms.timeline import span_of, with_held_frames

BOX_COLUMNS = ("frame", "x0", "y0", "x1", "y1")
FIRST_DRAWN_TRACK = 1_000_000_000  # plus its decision's number: beyond any track of the model


@dataclass(frozen=True, eq=False)
class Revision:
    masks: pa.Table  # as MASKS
    blanked: tuple[Span, ...] = ()  # no picture, sound or sensors
    muted: tuple[Span, ...] = ()

    @cached_property
    def boxes(self) -> Array:
        """Rows of frame, x0, y0, x1, y1, sorted by frame."""
        return np.column_stack([self.masks[name].to_numpy() for name in BOX_COLUMNS])

    @cached_property
    def frames(self) -> Array:
        return self.boxes[:, 0].astype(np.int64)  # or every search would convert them

    def rows_in(self, frames: range) -> slice:
        return slice(*np.searchsorted(self.frames, [frames.start, frames.stop]).tolist())

    def boxes_in(self, frames: range) -> Array:
        return self.boxes[self.rows_in(frames)]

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


def removed_spans(facts: Facts, num_frames: int, gaps: Sequence[Span] = ()) -> tuple[Span, ...]:
    spans = (span_of(start, end, num_frames, "wearer's request") for start, end in facts.remove_s)
    return tuple(
        with_held_frames(span, gaps) for span in spans if span.start_frame < span.end_frame
    )


def drawn_masks(ledger: Ledger, num_frames: int) -> pa.Table:
    rows = [
        (frame, FIRST_DRAWN_TRACK + decision.number, decision.action.label, *box, "person", None)
        for decision in ledger.in_force()
        if isinstance(decision.action, Draw)
        for frame, *box in decision.action.boxes
        if frame < num_frames
    ]
    return pa.table(list(zip(*rows, strict=True)) or [()] * len(MASKS), MASKS)


def reviewers_spans(ledger: Ledger, kind: str, num_frames: int) -> tuple[Span, ...]:
    """Their notes may name what was hidden, so those stay in the log."""
    actions = (decision.action for decision in ledger.in_force(kind))
    spans = {(x.start_frame, min(x.end_frame, num_frames)) for x in actions if isinstance(x, Hide)}
    return tuple(
        Span(start_frame=a, end_frame=b, reason="reviewer") for a, b in sorted(spans) if a < b
    )


def wanted_revision(dataset: Dataset, record: Record) -> Revision:
    """What the record says must be hidden now."""
    ledger, num_frames = read_ledger(dataset, record), record.recording.num_frames
    masks = dataset.read_table(record.scan.masks_path)
    labels = [x for x in pc.unique(masks["label"]).to_pylist() if is_hidden(x, record.facts)]
    masks = masks.filter(pc.is_in(masks["label"], pa.array(labels, pa.string())))
    if removed := ledger.removed_tracks(record.scan.key):
        masks = masks.filter(pc.invert(pc.is_in(masks["track"], pa.array(removed, pa.int32()))))
    if len(drawn := drawn_masks(ledger, num_frames)):
        masks = pa.concat_tables([masks, drawn])
        masks = masks.sort_by([("frame", "ascending"), ("track", "ascending")])
    blanked = removed_spans(record.facts, num_frames, record.recording.gaps)
    blanked += reviewers_spans(ledger, "blank", num_frames)
    return Revision(masks, blanked, reviewers_spans(ledger, "mute", num_frames))
