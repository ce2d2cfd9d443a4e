"""The labels of a release: its tables, narration.json, its charts, and the check of them."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from egoveil.manifests.annotations import choices, classes
from egoveil.manifests.annotations.figures import charts
from egoveil.manifests.annotations.schema import (
    PROMPTS,
    RELEASED,
    STORED,
    WEARER,
    cells,
    conform,
    with_columns,
)
from egoveil.manifests.annotations.screening import held_texts, remember_names, screen_of
from egoveil.manifests.annotations.spans import extents, numbers, present, touches_frames
from egoveil.manifests.annotations.store import by_value, labelled, of_kind
from egoveil.manifests.annotations.tasks import CHUNK_FRAMES
from egoveil.manifests.annotations.withholding import (
    Fates,
    TestSpan,
    families,
    fates,
    near,
    own_spans,
    relatives,
    seen_from,
    unheard,
)
from egoveil.manifests.base import FPS, content_key
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.release.released import Released

__all__ = [
    "CARD_NOTE",
    "SCHEMAS",
    "charts",
    "ego4d_files",
    "erase",
    "leaks",
    "released_tables",
    "without_distractors",
]

SCHEMAS = RELEASED
CARD_NOTE = (
    "Test labels are withheld. A row marked as withheld gives its task and no answer; "
    "labels whose time is the answer have no row at all. Narrations are withheld wherever they "
    "overlap a test span, on any camera of the scene. So are labels of blanked spans, transcripts "
    "of sound that is not released, and text that may identify someone."
)
SHOWN_OF_TASKS = ("video_uid", "annotation_id", "withheld", "frame", "choices")


def scene_spans(
    videos: Sequence[Released], labels: Mapping[str, pa.Table]
) -> dict[str, list[TestSpan]]:
    """The test spans that each video shares with others of its scene."""
    others = relatives(videos)
    own = {
        x.video_uid: own_spans(x, labels.get(x.video_uid)) for x in videos if others[x.video_uid]
    }
    return {
        video.video_uid: [
            span
            for other in others[video.video_uid]
            for span in seen_from(video, other, own.get(other.video_uid) or own_spans(other, None))
        ]
        for video in videos
    }


def released_tables(dataset: Dataset, videos: Sequence[Released]) -> dict[str, pa.Table]:
    """A table for each kind of label that the videos have, with nothing withheld in it."""
    by_uid = {video.video_uid: video for video in videos}
    related = [video.video_uid for video in videos if video.group or video.copies]
    stated = {
        uid: rows.filter(present(rows, "split"))
        for uid, rows in labelled(dataset, related)
        if present(rows, "split").any()
    }
    shared, screen, table = scene_spans(videos, stated), None, classes.kept_class_table(dataset)
    parts = defaultdict(list)
    draws: dict[str, choices.Draw] = {}
    for uid, rows in labelled(dataset, by_uid):
        # Everyone's names count, released or not.
        screen = screen or screen_of(dataset, dataset.records())
        spans = own_spans(by_uid[uid], rows) + shared[uid]
        fate = fates(by_uid[uid], rows, spans, held_texts(dataset, uid, rows, screen).rows)
        going = outgoing(by_uid[uid], classes.with_label_classes(rows, table), fate)
        for kind in pc.unique(going["kind"]).to_pylist():
            own = of_kind(going, kind)
            if kind == "narrations":
                own = classes.with_narration_words(own, classes.kept_words(dataset, uid), table)
            draws |= choices.kept_draws(dataset, uid) if kind == "questions" else {}
            parts[kind].append(conform(own, RELEASED[kind]))
    tables = {kind: pa.concat_tables(parts[kind]) for kind in RELEASED if kind in parts}
    if "questions" in tables:
        tables["questions"] = with_choices(tables["questions"], draws)
    return {kind: without_answers(kind, rows) for kind, rows in tables.items()}


def outgoing(video: Released, rows: pa.Table, fate: Fates) -> pa.Table:
    """The rows that go out, whole or as tasks. Tasks still have their answers."""
    narrated = fate.near_test & pc.equal(rows["kind"], "segments").to_numpy()
    rows = with_columns(
        rows,
        video_uid=pa.repeat(video.video_uid, len(rows)),
        withheld=fate.asked,
        frame=np.rint(numbers(rows, "start_s") * FPS)
        .clip(0, video.num_frames - 1)
        .astype(np.int32),
        text=pc.if_else(narrated, None, rows["text"]),
    ).filter(fate.shown | fate.asked)
    return with_columns(rows, person=renumbered(rows, "person"), track=renumbered(rows, "track"))


def renumbered(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """Numbers in place of ids, which may be people's or files' names."""
    shown = pc.if_else(rows["withheld"], None, rows[name])
    ids = pc.unique(shown).drop_null()
    counted = iter(range(1, len(ids) + 1))
    new = [x if (name, x) == ("person", WEARER) else str(next(counted)) for x in ids.to_pylist()]
    return pa.array(new, pa.string()).take(pc.index_in(shown, ids))


def with_choices(rows: pa.Table, draws: Mapping[str, choices.Draw]) -> pa.Table:
    questions = [choices.Question(*row) for row in cells(rows, "annotation_id", "type", "answer")]
    pools = choices.pools_of(x for x in questions if x.name in draws)
    offered = [x.name in draws and choices.options(x, draws[x.name], pools) for x in questions]
    pairs = list(zip(questions, offered, strict=True))
    return with_columns(
        rows,
        choices=[five or None for five in offered],
        answer=[five[draws[x.name].answer_index] if five else x.answer for x, five in pairs],
        answer_index=[draws[x.name].answer_index if five else None for x, five in pairs],
    )


def answer_columns(kind: str) -> list[str]:
    return [x for x in RELEASED[kind].names if x not in (*PROMPTS[kind], *SHOWN_OF_TASKS)]


def without_answers(kind: str, rows: pa.Table) -> pa.Table:
    if kind not in PROMPTS:
        return rows.combine_chunks()
    tasks = rows.filter(rows["withheld"])
    tasks = conform(tasks.drop_columns(answer_columns(kind)), rows.schema)
    if kind == "boxes":
        # One row for a frame: their number would say how many objects it has.
        shown = ["video_uid", "withheld", "frame", *PROMPTS[kind]]
        tasks = conform(tasks.group_by(shown, use_threads=False).aggregate([]), rows.schema)
    # Sorted by what is shown, since an order by the answer's time would tell of it.
    order = [x for x in ("video_uid", "start_s", "annotation_id") if x in rows.column_names]
    both = pa.concat_tables([rows.filter(pc.invert(rows["withheld"])), tasks])
    return both.sort_by([(name, "ascending") for name in order]).combine_chunks()


def ego4d_files(tables: Mapping[str, pa.Table]) -> dict[str, bytes]:
    if "narrations" not in tables or not len(rows := tables["narrations"]):
        return {}
    videos = (
        to_json(uid) + b":" + to_json(ego4d_video(uid, rows.take(indices)))
        for uid, indices in by_value(rows, "video_uid")
    )
    return {"narration.json": b"{" + b",".join(videos) + b"}"}


def ego4d_video(video_uid: str, rows: pa.Table) -> dict[str, Any]:
    video: dict[str, Any] = {"status": "complete"}
    chunk_uids: dict[tuple[int, int], str] = {}
    said = cells(rows, "narration_pass", "start_s", "end_s", "text", "is_summary")
    for number, start_s, end_s, text, is_summary in said:
        lists = video.setdefault(f"narration_pass_{number}", {"narrations": [], "summaries": []})
        frame = round(start_s * FPS)
        if (chunk := (number, frame // CHUNK_FRAMES)) not in chunk_uids:
            chunk_uids[chunk] = str(uuid.UUID(content_key(video_uid, chunk), version=4))
        if is_summary:
            one = {"start_sec": start_s, "end_sec": end_s or start_s, "summary_text": text}
        else:
            one = {"timestamp_sec": start_s, "timestamp_frame": frame}
            one |= {"_unmapped_timestamp_sec": start_s, "narration_text": text}
        one["annotation_uid"] = chunk_uids[chunk]
        lists["summaries" if is_summary else "narrations"].append(one)
    return video


def leaks(tables: Mapping[str, pa.Table], videos: Sequence[Released]) -> list[str]:
    """A sentence for each kind of row that a release should not hold."""
    by_uid, shared = {video.video_uid: video for video in videos}, scene_spans(videos, {})
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for kind, table in tables.items():
        for uid, indices in by_value(table, "video_uid"):
            if uid not in by_uid:
                counts[kind, "name a video that is not in the release"] += len(indices)
                continue
            spans = own_spans(by_uid[uid], None) + shared[uid]
            for cause, wrong in row_leaks(kind, table.take(indices), by_uid[uid], spans):
                counts[kind, cause] += int(wrong.sum())
    return [f"{n:,} rows of {kind} {cause}" for (kind, cause), n in counts.items() if n]


def row_leaks(
    kind: str, given: pa.Table, video: Released, spans: Sequence[TestSpan]
) -> Iterator[tuple[str, Any]]:
    rows = conform(given, STORED)
    task = np.zeros(len(rows), bool)
    if kind in PROMPTS:
        task = given["withheld"].fill_null(False).to_numpy()
        answered = np.any([present(given, name) for name in answer_columns(kind)], axis=0)
        yield "are marked as withheld, and hold an answer", task & answered
    for family, members in families(rows):
        yield "overlap a test span", members & ~task & near(rows, spans, family)
    if kind == "segments":
        yield "hold a narration of a test span", present(rows, "text") & near(rows, spans)
    start_s, end_s = extents(rows)
    yield "lie outside their video", (start_s < 0) | (end_s > (video.num_frames + 0.5) / FPS)
    timed = present(rows, "start_s")
    yield "describe a blanked span", timed & touches_frames(rows, video.blanked)
    yield "transcribe sound that is withheld", unheard(video, rows)


def without_distractors(
    tables: Mapping[str, pa.Table], video_uids: Collection[str]
) -> dict[str, pa.Table]:
    """For a purge: a question that may offer an answer given only in these videos becomes open."""
    if "questions" not in tables:
        return dict(tables)
    rows, others = tables["questions"], set(map(str, range(choices.OPTIONS)))
    theirs: set[str] = set()
    asked = cells(rows, "video_uid", "type", "answer", "choices")
    in_category: dict[str, set[str]] = defaultdict(set)
    for _, kind, _, offered in asked:
        in_category[choices.category(kind)].update(offered or ())
    for uid, kind, answer, offered in asked:
        if uid in video_uids:
            # A test question's answer is one of its options, unless an earlier purge took those.
            possible = (
                [answer] if answer else offered or in_category.pop(choices.category(kind), ())
            )
            theirs.update(map(choices.answer_key, possible))
        elif answer:
            others.add(choices.answer_key(answer))
    theirs -= others
    offering = cells(rows, "choices", "answer_index")
    kept = [
        (None, None) if theirs & {*map(choices.answer_key, x or ())} else (x, n)
        for x, n in offering
    ]
    rows = with_columns(rows, choices=[x for x, _ in kept], answer_index=[n for _, n in kept])
    return {**tables, "questions": rows.cast(tables["questions"].schema)}


def erase(dataset: Dataset, video_uids: Collection[str]) -> None:
    """Call this before a withdrawal erases the recordings' folders, and their labels with them.

    What other videos' labels say of the wearers must stay held when their names are gone.
    """
    remember_names(dataset, filter(None, map(dataset.record, video_uids)))
    classes.forget_words(dataset, video_uids)
