"""The CSV tables that Pupil's programs export, read a block at a time, by column name."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.deid.picture import Array
from egoveil.manifests.recording import Source
from egoveil.progress import tick
from egoveil.transforms.cameras.reader import Damaged, parsing

LONGEST_HEADER_BYTES = 1 << 16
MOST_TITLE_LINES = 20
BLOCK_BYTES = 1 << 20
WHOLE = r"^-?[0-9]{1,19}$"
DECIMAL = r"(?i)^(-?[0-9]+\.?[0-9]*(e[-+]?[0-9]+)?|nan)$"


def as_text(file: BinaryIO) -> TextIO:
    return io.TextIOWrapper(file, "utf-8-sig", "replace")


def header_of(text: TextIO) -> tuple[list[str], str]:
    """The column names in lower case, and their separator. A spreadsheet may have changed it."""
    lines = (text.readline(LONGEST_HEADER_BYTES).lower() for _ in range(MOST_TITLE_LINES))
    line = next((line for line in lines if "timestamp" in line), "")
    separator = max(",;\t", key=line.count)
    names = next(csv.reader([line], delimiter=separator), [])
    return [name.strip() for name in names], separator


def column_names(source: Source) -> list[str]:
    with parsing(source) as file:
        return header_of(as_text(file))[0]


def as_numbers(cells: pa.Array, *, whole: bool) -> tuple[Array, Array]:
    """The values, and which cells hold something else. An empty decimal is NaN."""
    kind = pa.int64() if whole else pa.float64()
    try:
        values = cells.cast(kind)
    except pa.ArrowInvalid:
        plain = pc.replace_substring(pc.ascii_trim_whitespace(cells), ",", ".")
        readable = pc.match_substring_regex(plain, WHOLE if whole else DECIMAL)
        values = pc.if_else(readable, plain, None).cast(kind)
    wrong = values.is_null() if whole else pc.and_(values.is_null(), cells.is_valid())
    return values.fill_null(0 if whole else np.nan).to_numpy(), np.asarray(wrong)


def read_columns(
    file: BinaryIO, wanted: Sequence[str], report: Callable[[str], None]
) -> Iterator[list[Array]]:
    """Columns in nanoseconds come as integers. Rows that cannot be read are reported."""
    import pyarrow.csv

    text = as_text(file)
    names, separator = header_of(text)
    if lacking := [name for name in wanted if name not in names]:
        raise Damaged(f"it has no column '{lacking[0]}'")
    chosen, unread = [str(names.index(name)) for name in wanted], 0

    def skip(row: Any) -> str:
        nonlocal unread
        unread += bool(row.text.strip(f"{separator} "))
        return "skip"

    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=9 * BLOCK_BYTES,
            column_names=list(map(str, range(len(names)))),
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(
            include_columns=chosen,
            column_types=dict.fromkeys(chosen, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    # Whole lines are cut here: Arrow's own streaming reads far ahead, on other threads.
    while block := text.read(BLOCK_BYTES) + text.readline(BLOCK_BYTES):
        tick()
        table = pyarrow.csv.read_csv(pa.py_buffer(block.encode()), *options)
        cells = [column.combine_chunks() for column in table.columns]
        parsed = [
            as_numbers(c, whole=name.endswith("[ns]"))
            for c, name in zip(cells, wanted, strict=True)
        ]
        filled = np.any([np.asarray(column.is_valid()) for column in cells], axis=0)
        wrong = np.any([wrong for _, wrong in parsed], axis=0)
        unread += int((wrong & filled).sum())
        yield [values[filled & ~wrong] for values, _ in parsed]
    if unread:
        report(f"{unread:,} of its rows cannot be read: it is damaged, or a spreadsheet rounded it")
