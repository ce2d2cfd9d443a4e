"""What the dataset remembers of its releases: each video's split, and where its files went."""

import io
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from egoveil.errors import UsageError
from egoveil.manifests.annotations.store import imports
from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.splits import SCHEMES, Assignment, Item, assign

LAST_SCHEME = "releases/scheme"
LABELLED_SCHEME = "releases/labelled-scheme"  # of the first release that had labels
SPLITS = pa.schema(
    [
        ("video_uid", pa.string()),
        ("person", pa.string()),
        ("ties", pa.list_(pa.string())),
        ("label", pa.list_(pa.string())),
    ]
)


class Copy(Frozen):
    """A file that was written into a release."""

    release: str  # the address of the version's folder
    path: str
    size_bytes: int
    sha256: str


def splits_path(scheme: str) -> str:
    return f"releases/splits-{scheme}.parquet"


def parse_splits(stored: bytes | None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(stored)).read() if stored else SPLITS.empty_table()


def parquet_bytes(table: pa.Table) -> bytes:
    content = io.BytesIO()
    pq.write_table(table, content, compression="zstd", row_group_size=100_000)
    return content.getvalue()


def last_scheme(dataset: Dataset) -> str | None:
    return (dataset.read(LAST_SCHEME) or b"").decode() or None


def refuse_second_scheme(dataset: Dataset, scheme: str) -> None:
    """Each scheme has its own test videos, so labels go out under one only."""
    fixed = (dataset.read(LABELLED_SCHEME) or b"").decode()
    if not fixed and (last := last_scheme(dataset)) not in (None, scheme):
        labelled = any(imports(dataset, uid) for uid in dataset.names("recordings"))
        fixed = str(last) if labelled else ""
    if fixed not in ("", scheme):
        raise UsageError(
            f"This dataset's annotations go with the scheme {fixed}. A release by {scheme} would "
            f"publish that one's test labels. Keep to {fixed}; for other splits of its videos, "
            "run `egoveil split` on the release's manifests/videos.parquet."
        )


def fix_labelled_scheme(dataset: Dataset, scheme: str) -> None:
    """Call this before labels go out. It holds even if they are later taken out of the dataset."""
    dataset.update(LABELLED_SCHEME, lambda stored: stored or scheme.encode())
    refuse_second_scheme(dataset, scheme)


def kept_splits(dataset: Dataset, scheme: str | None = None) -> dict[str, dict[str, str]]:
    """Each released video's split by family. The default scheme is the one last released."""
    if (scheme := scheme or last_scheme(dataset)) is None:
        return {}
    rows = parse_splits(dataset.read(splits_path(scheme))).select(["video_uid", "label"])
    return {
        row["video_uid"]: dict(zip(SCHEMES[scheme], row["label"], strict=True))
        for row in rows.to_pylist()
    }


def assign_for_good(dataset: Dataset, items: Sequence[Item], scheme: str, seed: int) -> Assignment:
    """Split the items, keeping every split that was ever given, and remember the new ones."""
    results = []

    def apply(stored: bytes | None) -> bytes:
        uids, people, ties, labels = parse_splits(stored).to_pydict().values()
        kept = dict(zip(uids, map(tuple, labels), strict=True))
        known = {u: Item(u, 0, p, tuple(t)) for u, p, t in zip(uids, people, ties, strict=True)}
        results.append(result := assign(items, scheme, seed, kept, known.values()))
        known |= {item.video_uid: item for item in items if item.video_uid in result.labels}
        kept |= result.labels
        columns = [
            list(known),
            [item.person for item in known.values()],
            [item.ties for item in known.values()],
            [kept[uid] for uid in known],
        ]
        return parquet_bytes(pa.table(columns, schema=SPLITS))

    dataset.update(splits_path(scheme), apply)
    dataset.write(LAST_SCHEME, scheme.encode())
    return results[-1]


def forget_splits(dataset: Dataset, video_uids: Collection[str]) -> None:
    def apply(stored: bytes | None) -> bytes:
        table = parse_splits(stored)
        gone = pc.is_in(table["video_uid"], pa.array(list(video_uids), pa.string()))
        return parquet_bytes(table.filter(pc.invert(gone)))

    for path in filter(dataset.exists, map(splits_path, SCHEMES)):
        dataset.update(path, apply)
        dataset.erase_history(path)


def copies_path(video_uid: str, key: str) -> str:
    return recording_path(video_uid, f"released/{key}.json")


COPIES = TypeAdapter(list[Copy])


def copies_of(dataset: Dataset, video_uid: str, key: str) -> list[Copy]:
    """Where the file with this key has been written, the latest first."""
    return COPIES.validate_json(dataset.read(copies_path(video_uid, key)) or b"[]")


def all_copies(dataset: Dataset, video_uid: str) -> Iterator[Copy]:
    for path in dataset.files(recording_path(video_uid, "released")):
        yield from COPIES.validate_json(dataset.read(path) or b"[]")


def note_copies(dataset: Dataset, video_uid: str, key: str, new: Sequence[Copy]) -> None:
    """Call this before the files are written, so that a withdrawal always knows of them."""
    places = {(copy.release, copy.path) for copy in new}

    def apply(stored: bytes | None) -> bytes:
        older = COPIES.validate_json(stored or b"[]")
        return COPIES.dump_json([*new, *(x for x in older if (x.release, x.path) not in places)])

    dataset.update(copies_path(video_uid, key), apply)
