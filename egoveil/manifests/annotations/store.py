"""Where labels are kept: with their recording, so that its withdrawal takes them along."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.annotations.schema import PROMPTS, STORED, cells, conform, with_columns
from egoveil.manifests.annotations.spans import Array
from egoveil.manifests.base import content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.progress import tick

NAMED_KINDS = ("segments", "queries", "questions")


def path_of(video_uid: str, name: str) -> str:
    return recording_path(video_uid, f"annotations/{name}")


def import_path(video_uid: str, url: str) -> str:
    """Where the rows that one file gave for one video are."""
    return path_of(video_uid, f"imports/{content_key(os.fsencode(url))}.parquet")


def imports(dataset: Dataset, video_uid: str) -> list[str]:
    return dataset.files(path_of(video_uid, "imports"))


def read_optional(dataset: Dataset, path: str) -> pa.Table | None:
    try:
        return dataset.read_table(path)
    except FileNotFoundError:
        return None


def write_rows(dataset: Dataset, path: str, rows: pa.Table) -> None:
    if len(rows):
        used = [f.name for f in STORED if rows[f.name].null_count < len(rows)]
        dataset.write_table(path, rows.select(used))
    else:
        dataset.delete(path)


def replace_import(dataset: Dataset, video_uid: str, url: str, rows: pa.Table) -> int:
    """Keep a file's rows in place of those that it gave before, and say how many those were.

    Equal rows from other files pass to this one, so that a moved file doubles nothing.
    """
    own, replaced = import_path(video_uid, url), 0
    earlier = {
        path: conform(dataset.read_table(path), STORED) for path in imports(dataset, video_uid)
    }
    write_rows(dataset, own, rows)
    for path, old in earlier.items():
        if path == own:
            replaced += len(old)
        elif pc.any(pc.is_in(old["kind"], pc.unique(rows["kind"]))).as_py():
            new = set(cells(rows, *STORED.names))
            others = old.filter(pa.array([row not in new for row in cells(old, *STORED.names)]))
            if len(others) < len(old):
                write_rows(dataset, path, others)
                replaced += len(old) - len(others)
    return replaced


def remove_import(dataset: Dataset, url: str) -> int:
    """Take out every row that a file gave, and say how many."""

    def remove(video_uid: str) -> int:
        rows = read_optional(dataset, import_path(video_uid, url))
        if rows is None:
            return 0
        dataset.delete(import_path(video_uid, url))
        return len(rows)

    return sum(dataset.each(remove, dataset.names("recordings")))


def read_labels(dataset: Dataset, video_uid: str) -> pa.Table | None:
    """All of a video's labels in time order, as STORED and with `annotation_id`."""
    parts = [conform(dataset.read_table(path), STORED) for path in imports(dataset, video_uid)]
    if not parts:
        return None
    rows = numbered_passes(pa.concat_tables(parts).sort_by("start_s"))
    return with_columns(rows, annotation_id=annotation_ids(video_uid, rows))


def labelled(
    dataset: Dataset, video_uids: Iterable[str] | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """Each video that has labels, with them."""
    wanted = dataset.names("recordings") if video_uids is None else video_uids
    for video_uid, rows in dataset.each(lambda uid: (uid, read_labels(dataset, uid)), wanted):
        tick()
        if rows is not None:
            yield video_uid, rows


def of_kind(rows: pa.Table, kind: str) -> pa.Table:
    return rows.filter(pc.equal(rows["kind"], kind))


def numbered_passes(rows: pa.Table) -> pa.Table:
    """Narrators with no stated pass get the free numbers, since their names are never released."""
    narrations = of_kind(rows.select(["kind", "annotator", "narration_pass"]), "narrations")
    if not narrations["narration_pass"].null_count:
        return rows
    pairs = set(cells(narrations, "annotator", "narration_pass"))
    stated = {number for _, number in pairs}
    names = sorted({name or "" for name, number in pairs if number is None})
    free = [number for number in range(1, len(pairs) + 1) if number not in stated]
    numbers = pa.array(free, pa.int32()).take(
        pc.index_in(rows["annotator"].fill_null(""), pa.array(names))
    )
    return with_columns(rows, narration_pass=pc.coalesce(rows["narration_pass"], numbers))


def annotation_ids(video_uid: str, rows: pa.Table) -> list[str | None]:
    """Made from what a test row shows: a hash that covered the answer could be guessed back."""
    ids: list[str | None] = [None] * len(rows)
    seen: Counter[tuple[object, ...]] = Counter()
    for kind in NAMED_KINDS:
        at = pc.indices_nonzero(pc.equal(rows["kind"], kind))
        if not len(at):
            continue
        for index, shown in zip(at.to_pylist(), cells(rows.take(at), *PROMPTS[kind]), strict=True):
            seen[shown] += 1
            # The letter keeps a spreadsheet from taking it for a number.
            ids[index] = kind[0] + content_key(video_uid, kind, shown, seen[shown])[:19]
    return ids


def by_value(rows: pa.Table, name: str) -> Iterator[tuple[str, Array]]:
    """Each text in a column, with the indices of its rows. Null is the empty text."""
    coded = rows[name].fill_null("").combine_chunks().dictionary_encode()
    codes = coded.indices.to_numpy()
    groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return zip(coded.dictionary.to_pylist(), groups, strict=False)
