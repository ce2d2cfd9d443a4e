"""Labels as a file gives them, before they are put on a video's clock."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from egoveil.manifests.annotations.schema import STORED
from egoveil.manifests.annotations.sheets import Problem
from egoveil.progress import tick

# Keys are columns of RAW. There are millions, so they are plain dicts.
Raw = dict[str, Any]

RAW = pa.schema(
    [
        *STORED,
        ("video", pa.string()),  # a video_uid, or the name of a source file
        ("part", pa.string()),  # "row", "line", or the list in a JSON file
        ("number", pa.int64()),  # in that part
        ("start_frame", pa.float64()),  # in place of times: frames of what `video` names
        ("end_frame", pa.float64()),
        ("frame_width", pa.float64()),  # of the picture that the box was drawn on
        ("frame_height", pa.float64()),
    ]
)
BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Options:
    """What the caller says of a file that does not say it itself."""

    video: str | None = None
    benchmark: str | None = None
    annotator: str | None = None
    fps: float | None = None
    timed: bool = True  # whether a sheet must name videos and times


def to_table(rows: list[Raw]) -> pa.Table:
    used = set().union(*rows)
    fields = [field for field in RAW if field.name in used]
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(fields)))


def collect(read: Iterable[Raw | Problem]) -> tuple[pa.Table | None, list[Problem]]:
    """A reader's rows as columns, which take a tenth of the memory."""
    tables, rows, problems = [], [], []
    for item in read:
        if isinstance(item, Problem):
            problems.append(item)
            continue
        rows.append(item)
        if len(rows) == BATCH_ROWS:
            tables.append(to_table(rows))
            rows = []
            tick()
    tables += [to_table(rows)] if rows else []
    return pa.concat_tables(tables, promote_options="default") if tables else None, problems
