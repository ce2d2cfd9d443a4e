"""Put a file's rows on a video's canonical clock, and find those that do not belong there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.annotations.schema import CORNERS, with_columns
from egoveil.manifests.annotations.spans import Array, is_kind, numbers, present, touches_frames
from egoveil.manifests.base import FPS
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.records import Record
from egoveil.transforms.timeline import Timeline, span_of

LONGEST_TEXT = 10_000
TEXTS = ("text", "label", "verb", "noun", "transcript", "answer", "type", "benchmark")


@dataclass(frozen=True)
class Target:
    record: Record
    component: int | None  # the source file that times are given on, if any


def targets(records: Iterable[Record]) -> dict[str, list[Target]]:
    """By video_uid, and by every ending of a source file's path, with or without its suffix."""
    found: dict[str, list[Target]] = defaultdict(list)
    by_uid = {}
    for record in records:
        by_uid[record.video_uid] = [Target(record, None)]
        for number, component in enumerate(record.recording.components):
            parts = PurePosixPath(component.source.url).parts
            endings = [PurePosixPath(*parts[n:]) for n in range(len(parts)) if parts[n:] != ("/",)]
            for name in {name_key(str(x)) for e in endings for x in (e, e.parent / e.stem)}:
                found[name].append(Target(record, number))
    return found | by_uid


def name_key(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/").casefold()))


class Clock:
    """From the times and frames of what a row names, to canonical seconds. NaN is outside."""

    def __init__(self, dataset: Dataset, target: Target) -> None:
        recording, self.number = target.record.recording, target.component
        self.start_s, self.end_s = 0.0, recording.num_frames / FPS
        if self.number is not None:
            self.component = recording.components[self.number]
            self.timeline = Timeline.from_table(dataset.read_table(recording.timeline_path))
            self.start_s = self.component.start_s
            self.end_s = min(self.end_s, self.component.end_s)

    def times(self, given_s: Array) -> Array:
        if self.number is None:
            # A last frame is rounded one way by one tool, and the other way by the next.
            placed_s = np.where((given_s >= 0) & (given_s <= self.end_s + 1 / FPS), given_s, np.nan)
        else:
            placed_s = self.timeline.from_file_times(self.number, self.component, given_s)
        return np.minimum(placed_s, self.end_s)

    def frames(self, given: Array) -> Array:
        if self.number is None:
            return np.where((given >= 0) & (given < self.end_s * FPS - 0.5), given / FPS, np.nan)
        return self.timeline.from_file_frames(
            self.number, np.nan_to_num(given, nan=-1).clip(-1, 1e9)
        )

    def ends(self, given: Array) -> Array:
        """For frames one past a span's last, which may be one past the file's last."""
        placed_s = self.frames(given)
        return np.where(
            np.isnan(placed_s) & ~np.isnan(self.frames(given - 1)), self.end_s, placed_s
        )


def place(dataset: Dataset, target: Target, given: pa.Table) -> tuple[pa.Table, dict[int, str]]:
    """The rows that stay, and by index what is wrong with each that is left out or cut."""
    clock, recording = Clock(dataset, target), target.record.recording
    by_frame = present(given, "start_frame")
    start, end = (
        np.where(by_frame, numbers(given, f"{x}_frame"), numbers(given, f"{x}_s"))
        for x in ("start", "end")
    )
    start_s = np.where(by_frame, clock.frames(start), clock.times(start))
    end_s = np.where(by_frame, clock.ends(end), clock.times(end))
    narration, query = is_kind(given, "narrations"), is_kind(given, "queries")
    # Speech runs on after the picture has stopped, so a caption that starts inside is kept.
    cut = narration & np.isnan(end_s) & (end > start)
    rows = with_columns(
        scaled(given, recording.width, recording.height),
        start_s=start_s,
        end_s=np.where(cut, clock.end_s, np.where(is_kind(given, "boxes"), np.nan, end_s)),
        crop_s=clock.times(numbers(given, "crop_s")),
        **{
            name: np.where(query & np.isnan(placed_s), default_s, placed_s)
            for name, default_s in (("clip_start_s", clock.start_s), ("clip_end_s", clock.end_s))
            for placed_s in [clock.times(numbers(given, name))]
        },
    )
    causes: dict[int, str] = {}
    unit = "frame {:g}" if by_frame.any() else "{:g} s"
    for wrong, cause in faults(given, rows, start, end, target, clock.end_s - clock.start_s):
        for index in np.flatnonzero(wrong).tolist():
            values = {"start": unit.format(start[index]), "end": unit.format(end[index])}
            causes.setdefault(index, cause.format(**values))
    kept = np.ones(len(rows), bool)
    kept[list(causes)] = False
    for index in np.flatnonzero(cut & kept & np.isfinite(end)).tolist():
        causes[index] = (
            f"it ends at {unit.format(end[index])}, after the video. It is kept, and cut"
        )
    return rows.filter(kept), causes


def scaled(rows: pa.Table, width: int, height: int) -> pa.Table:
    """Boxes that were drawn on a picture of another size, in canonical pixels."""
    if not present(rows, "x0").any():
        return rows
    scale = {}
    for axis, name, side in (("x", "frame_width", width), ("y", "frame_height", height)):
        drawn = numbers(rows, name)
        scale[axis] = side / np.where(drawn > 0, drawn, side)
    corners = {x: (numbers(rows, x) * scale[x[0]]).astype(np.float32) for x in CORNERS}
    return with_columns(rows, **corners)


def faults(
    given: pa.Table, rows: pa.Table, start: Array, end: Array, target: Target, length_s: float
) -> Iterator[tuple[Array, str]]:
    """Which rows each cause applies to. A row is reported with the first that does."""
    record, recording = target.record, target.record.recording
    whole = "video" if target.component is None else "file"
    outside = f"outside the {whole}, which lasts {length_s:.3f} s. Check the time and the video"
    spans = is_kind(rows, "segments", "queries", "questions")
    yield np.isnan(start), "it has no time. Give one"
    yield spans & np.isnan(end), "it has no end. Give one"
    yield end < start, "it is reversed: it starts at {start} and ends at {end}. Swap them"
    yield ~present(rows, "start_s"), "{start} is " + outside
    lost_end = ~np.isnan(end) & ~present(rows, "end_s") & ~is_kind(rows, "boxes")
    yield lost_end, "its end at {end} is " + outside
    yield present(given, "crop_s") & ~present(rows, "crop_s"), "its crop is " + outside
    written = is_kind(rows, "narrations", "queries", "questions")
    yield written & ~present(rows, "text"), "it has no text. Write one, or remove the row"
    yield is_kind(rows, "questions") & ~present(rows, "answer"), "it has no answer. Give one"
    for name in TEXTS:
        if rows[name].null_count < len(rows):
            long = pc.greater(pc.utf8_length(rows[name]), LONGEST_TEXT).fill_null(False)
            yield (
                long.to_numpy(),
                f"its {name} is over {LONGEST_TEXT:,} characters. Check its quotes",
            )
    if present(given, "x0").any():
        x0, y0, x1, y1 = (numbers(rows, name) for name in CORNERS)
        boxed = present(given, "x0")
        yield boxed & ~((x0 <= x1) & (y0 <= y1)), "its box is reversed or incomplete. Correct it"
        off = (x1 < 0) | (y1 < 0) | (x0 > recording.width) | (y0 > recording.height)
        size = f"{recording.width}x{recording.height}"
        yield off, f"its box is outside the picture of {size}. Give frame_width and frame_height"
    removed = [span_of(*x, recording.num_frames, "wearer's request") for x in record.facts.remove_s]
    for span in (*(record.render.blanked if record.render else ()), *removed):
        where = f"{span.start_frame / FPS:.2f} to {span.end_frame / FPS:.2f} s"
        yield touches_frames(rows, [span]), f"it reaches into the blanked span from {where}"
