"""Read a table that a person typed or a spreadsheet saved: CSV in any usual form, or a workbook."""

import csv
import gzip
import io
import itertools
import json
import math
import os
import re
import subprocess
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from egoveil import storage
from egoveil.errors import UsageError
from egoveil.manifests import workbook

LARGEST_BYTES = 1 << 30
HEADER_WITHIN_ROWS = 50
MOST_COLUMNS = 16_384  # as in Excel
SEPARATORS = ",;\t|"
ENCODINGS = ["utf-8", "cp1252"]  # in this order, unless a byte order mark says otherwise
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PLAIN_NUMBER = re.compile(r"\d{1,15}(\.\d*)?")
COMMA_NUMBER = re.compile(rb";[\d.]{1,20},\d+(?:;|\r?$)", re.MULTILINE)
# Whether a comma is the decimal sign: perhaps if semicolons part the cells, yes if a cell shows it.
DecimalComma = Literal[False, "perhaps", "yes"]


class TableError(UsageError):
    """Names the file, the place in it, the cause and the cure."""


@dataclass(frozen=True)
class Row:
    url: str
    number: int  # as the spreadsheet shows it, from 1
    cells: dict[str, str]  # by `column_name`, trimmed; every column is present
    decimal_comma: DecimalComma

    def error(self, column: str, cause: str) -> TableError:
        return TableError(f"{self.url}, row {self.number}, column {column}: {cause}.")

    def number_in(self, column: str) -> float:
        text = self.cells[column]
        if self.decimal_comma == "yes" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
            raise self.error(column, f"{text} is ambiguous. Write it with no thousands separator")
        if PLAIN_NUMBER.fullmatch(text):
            return float(text)
        plain = re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", text).replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", plain) and not self.decimal_comma:
            raise self.error(column, f"{text} is ambiguous. Write it with no thousands separator")
        if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", plain):
            plain = plain.replace(",", "")
        elif re.fullmatch(r"-?\d{1,3}(\.\d{3})+,\d+", plain):
            plain = plain.replace(".", "")
        try:
            value = float(plain.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(column, f"{text!r} is not a number. Write one such as 12 or 12.5")
        return value

    def whole_in(self, column: str) -> int:
        value = self.number_in(column)
        if not value.is_integer():
            raise self.error(column, f"{self.cells[column]} must be a whole number")
        return int(value)

    def yes_in(self, column: str) -> bool:
        """An empty or absent cell is no."""
        text = self.cells.get(column, "")
        if text.casefold() in ("yes", "y", "true", "1", "1.0"):
            return True
        if text.casefold() in ("no", "n", "false", "0", "0.0", ""):
            return False
        raise self.error(column, f"{text!r} is neither yes nor no. Write one of them")


def column_name(heading: str) -> str:
    """`Participant ID` and `participant-id` are both participant_id."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def read_rows(url: str, required: Sequence[str | tuple[str, ...]]) -> Iterator[Row]:
    """The rows below the first one that names the required columns. Empty rows are left out.

    A tuple is one column that goes by several names, the usual one first.
    """
    wanted = [(names,) if isinstance(names, str) else names for names in required]
    lacking = wanted
    for lines, decimal_comma in readings(url):
        numbered = within_width(url, lines)
        try:
            for _, line in itertools.islice(numbered, HEADER_WITHIN_ROWS):
                names = [column_name(cell) for cell in line]
                absent = [one for one in wanted if set(one).isdisjoint(names)]
                if not absent:
                    yield from rows_below(url, names, numbered, decimal_comma)
                    return
                lacking = min(lacking, absent, key=len)
        except csv.Error as error:
            raise TableError(f"{url}: it is not a table ({error}). Save it as CSV.") from None
    missing, needed = (", ".join(one[0] for one in some) for some in (lacking, wanted))
    raise TableError(f"{url}: the header row lacks {missing}. It needs {needed}.")


def within_width(url: str, lines: Iterable[Sequence[str]]) -> Iterator[tuple[int, Sequence[str]]]:
    for number, line in enumerate(lines, 1):
        if len(line) > MOST_COLUMNS:
            cause = f"it has over {MOST_COLUMNS:,} cells. Give a table with a line for each row"
            raise TableError(f"{url}, row {number}: {cause}.")
        yield number, line


def rows_below(
    url: str,
    names: list[str],
    lines: Iterable[tuple[int, Sequence[str]]],
    decimal_comma: DecimalComma,
) -> Iterator[Row]:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise TableError(f"{url}: there are two columns named {twice[0]}. Remove one.")
    named = [(place, name) for place, name in enumerate(names) if name]
    for number, line in lines:
        cells = [unicodedata.normalize("NFC", cell).strip() for cell in line]
        if any(cells[len(names) :]):
            cause = "it has more cells than the header. Put quotes round a cell with a separator"
            raise TableError(f"{url}, row {number}: {cause}.")
        # A header comes again where two files were pasted together.
        repeated = (
            cells
            and len(cells[0]) <= len(names[0]) + 4
            and column_name(cells[0]) == names[0]
            and [*map(column_name, cells)] == names
        )
        if any(cells) and not repeated:
            width = len(cells)
            filled = {name: cells[place] if place < width else "" for place, name in named}
            yield Row(url, number, filled, decimal_comma)


def read_content(url: str) -> bytes:
    """The file's bytes, unpacked if its name ends in .gz."""
    try:
        with storage.open_read(url) as file:
            packed = url.casefold().endswith(".gz")
            opened = gzip.GzipFile(fileobj=file) if packed else file
            # Seeking unpacks it without keeping it.
            size_bytes = opened.seek(LARGEST_BYTES + 1) if packed else opened.seek(0, io.SEEK_END)
            if size_bytes > LARGEST_BYTES:
                raise TableError(f"{url}: it is over {LARGEST_BYTES >> 30} GB. Split it.")
            opened.seek(0)
            return opened.read()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TableError(f"{url}: {cause}. Give a CSV file or a workbook.") from None


def read_utf8(url: str) -> bytes:
    """A text file's content as UTF-8, however it was saved."""
    from bs4 import UnicodeDammit

    content = read_content(url)
    text = content and UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup
    return text.encode() if text else b""


def readings(url: str) -> Iterator[tuple[Iterable[Sequence[str]], DecimalComma]]:
    """The file's lines with each separator, or each sheet of a workbook."""
    if url.casefold().endswith(WORKBOOKS):
        yield from ((sheet, False) for sheet in workbook_sheets(url, read_content(url)))
    elif url.casefold().endswith(".parquet"):
        yield parquet_lines(url), False
    else:
        content = read_utf8(url)
        for separator in SEPARATORS:
            lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
            comma: DecimalComma = False
            if separator == ";":
                comma = "yes" if COMMA_NUMBER.search(content) else "perhaps"
            yield csv.reader(lines, delimiter=separator, skipinitialspace=True), comma


def parquet_lines(url: str) -> Iterator[Sequence[str]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        stored = pq.ParquetFile(pa.BufferReader(read_content(url)))
        yield stored.schema_arrow.names
        for batch in stored.iter_batches():
            for line in zip(*batch.to_pydict().values(), strict=True):
                yield ["" if cell is None or cell != cell else str(cell) for cell in line]
    except (OSError, pa.ArrowException) as error:
        raise TableError(f"{url}: it is not a Parquet file ({error}). Save it again.") from None


def workbook_sheets(url: str, content: bytes) -> Iterator[list[list[str]]]:
    with subprocess.Popen(
        [sys.executable, "-P", workbook.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    ) as reader:
        assert reader.stdin and reader.stdout
        with suppress(BrokenPipeError), reader.stdin:
            reader.stdin.write(content)
        for sheet in (json.loads(line) for line in reader.stdout if line.endswith(b"\n")):
            if isinstance(sheet, str):
                raise TableError(f"{url}: {sheet}.")
            yield sheet
    if reader.returncode:
        raise TableError(f"{url}: {workbook.TOO_LARGE}.")
