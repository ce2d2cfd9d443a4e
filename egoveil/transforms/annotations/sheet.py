"""Labels from a plain sheet or one of EPIC-KITCHENS' tables. The columns say which kind."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from egoveil.manifests.annotations import sheets
from egoveil.manifests.annotations.schema import CORNERS
from egoveil.manifests.annotations.sheets import Problem, named, seconds_in
from egoveil.manifests.typed import Row, TableError
from egoveil.transforms.annotations.rows import Options, Raw

CLASSES = ("label", "verb", "noun", "verb_class", "noun_class")
TEXTS = {
    "video": sheets.VIDEO,
    "source_id": sheets.ID,
    "annotator": sheets.ANNOTATOR,
    "text": ("question", "query", *sheets.NARRATION, "summary"),
    "type": sheets.TYPE,
    "track": ("track", "track_id"),
    "person": ("person", "person_id", "speaker"),
    **{name: (name,) for name in (*CLASSES, "transcript", "answer", "benchmark", "split")},
}
TIMES = {
    "start_s": (*sheets.START, *sheets.INSTANT),
    "end_s": sheets.END,
    **{name: (name,) for name in ("clip_start_s", "clip_end_s", "crop_s", "time_to_contact_s")},
}
FRAMES = {"start_frame": ("start_frame", "frame"), "end_frame": ("end_frame", "stop_frame")}
COUNTS = {
    "narration_pass": ("pass", "narration_pass"),
    **{name: (name,) for name in ("frame_width", "frame_height")},
}
# Known, and not needed: they repeat what the dataset or another column says.
SPARE = {"participant_id", "all_nouns", "all_noun_classes", "task_id", "video_path", "fps"}
SPARE |= {"agreement", "annotators", "bounding_boxes", "narration_timestamp"}
SPARE |= {name for names in (*FRAMES.values(), *sheets.BOX_FORMS) for name in names}

# EPIC-KITCHENS counts frames from 1 at this rate, whatever the camera's was.
EPIC_FPS = 60
EPIC_BOX = re.compile(r"[(\[]" + ",".join([r"\s*(-?\d+(?:\.\d*)?)\s*"] * 4) + r"[)\]]")


@dataclass(frozen=True)
class Layout:
    """Which of the sheet's columns fills each of ours."""

    fixed: Raw
    texts: dict[str, str]
    times: dict[str, str]
    frames: dict[str, str]
    counts: dict[str, str]
    fps: float | None
    instant: str | None  # a narration's own time, on a row that also has its task's start and end


def kind_of(row: Row) -> str:
    has_end = named(row, (*sheets.END, *FRAMES["end_frame"]))
    if "question" in row.cells:
        return "questions"
    if "query" in row.cells:
        return "queries"
    if sheets.box_columns(row) or "bounding_boxes" in row.cells:
        return "boxes"
    if named(row, (*CLASSES, "transcript")):
        return "segments" if has_end else "instants"
    if named(row, TEXTS["text"]):
        return "narrations"
    if has_end and named(row, ("stop_timestamp", "agreement")):
        return "segments"
    needs = "text, label, verb and noun, x0 to y1, query, or question"
    raise TableError(f"{row.url}: no column holds a label. Name one {needs}.")


def layout_of(row: Row, options: Options) -> Layout:
    def present(table: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
        return {ours: name for ours, names in table.items() if (name := named(row, names))}

    kind, texts, times = kind_of(row), present(TEXTS), present(TIMES)
    frames = {k: v for k, v in present(FRAMES).items() if "start_s" not in times}
    fixed: Raw = {"kind": kind, "part": "row", "video": options.video}
    if texts.get("text") == "summary":
        fixed["is_summary"] = True
    if kind == "boxes" and "source_id" in texts:
        texts.setdefault("track", texts["source_id"])
    if kind == "segments" and "stop_timestamp" in row.cells and not named(row, CLASSES):
        fixed["split"] = "test"
    both = kind == "narrations" and named(row, sheets.START)
    instant = named(row, sheets.INSTANT) if both else None
    return Layout(fixed, texts, times, frames, present(COUNTS), options.fps, instant)


def label_in(row: Row, layout: Layout) -> Raw:
    cells, label = row.cells, layout.fixed.copy()
    label["number"] = row.number
    for ours, name in layout.texts.items():
        if text := cells[name]:
            label[ours] = text
    for ours, name in layout.times.items():
        if cells[name]:
            label[ours] = seconds_in(row, name)
    for ours, name in layout.counts.items():
        if cells[name]:
            label[ours] = row.whole_in(name)
            if not 0 < label[ours] < 100_000:
                raise row.error(name, f"{cells[name]} is out of range. Count from 1")
    return label | frames_in(row, layout) if layout.frames else label


def frames_in(row: Row, layout: Layout) -> Raw:
    """Times, if the frames' rate is known. Otherwise they are frames of the video or file."""
    frames = {ours: row.whole_in(name) for ours, name in layout.frames.items() if row.cells[name]}
    fps = row.number_in("fps") if row.cells.get("fps") else layout.fps
    if fps is None and "bounding_boxes" in row.cells:
        fps, frames = EPIC_FPS, {ours: frame - 1 for ours, frame in frames.items()}
    if fps is None:
        return {ours: float(frame) for ours, frame in frames.items()}
    if fps <= 0:
        raise row.error("fps", f"{fps:g} is no frame rate. Correct it")
    return {ours.replace("_frame", "_s"): frame / fps for ours, frame in frames.items()}


def boxes_in(row: Row) -> list[Raw]:
    if "bounding_boxes" not in row.cells:
        return [dict(zip(CORNERS, sheets.box_in(row) or (), strict=False))]
    text = row.cells["bounding_boxes"]
    if EPIC_BOX.sub("", text).strip("[], "):
        raise row.error("bounding_boxes", "it is not a list of (top, left, height, width). Mend it")
    boxes = (map(float, box) for box in EPIC_BOX.findall(text))
    return [{"x0": x, "y0": y, "x1": x + w, "y1": y + h} for y, x, h, w in boxes] or [{}]


def labels_in(row: Row, layout: Layout) -> list[Raw]:
    label = label_in(row, layout)
    kind = label["kind"]
    if kind in ("boxes", "queries"):
        return [label | box for box in boxes_in(row)]
    if kind == "segments" and "text" in label and row.cells.get("narration_timestamp"):
        spoken = {"kind": "narrations", "start_s": seconds_in(row, "narration_timestamp")}
        kept = ("video", "part", "number", "text", "split", "annotator")
        return [label, {name: label.get(name) for name in kept} | spoken]
    if layout.instant and row.cells[layout.instant]:
        label |= {"start_s": seconds_in(row, layout.instant), "end_s": None}
    return [label]


def goals(rows: Iterator[Row]) -> Iterator[Raw]:
    """EPIC's description of each whole video. Its `time` is the hour of the day, and stays out."""
    for row in rows:
        goal = {"kind": "narrations", "is_summary": True, "start_s": 0.0, "end_s": float("inf")}
        video, text = sheets.cell(row, sheets.VIDEO), row.cells["description"]
        yield goal | {"video": video, "text": text or None, "part": "row", "number": row.number}


def read_sheet(url: str, options: Options, unused: list[str]) -> Iterator[Raw | Problem]:
    """The names of the columns that were not read are added to `unused`."""
    when = (*TIMES["start_s"], *FRAMES["start_frame"])
    required = [when] if options.video else [sheets.VIDEO, when]
    rest = sheets.timed_rows(url, required if options.timed else [(*sheets.NARRATION, *CLASSES)])
    if (first := next(rest, None)) is None:
        return
    rows = itertools.chain([first], rest)
    if {"date", "time", "description"} <= first.cells.keys():
        yield from goals(rows)
        return
    layout = layout_of(first, options)
    read = {
        *layout.texts.values(),
        *layout.times.values(),
        *layout.counts.values(),
        *SPARE,
        layout.instant,
    }
    unused += [name for name in first.cells if name not in read]
    for row in rows:
        try:
            yield from labels_in(row, layout)
        except TableError as error:
            yield Problem.of(row, error)
