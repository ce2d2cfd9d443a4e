"""Find a folder's sheets and read their rows, keeping every problem instead of the first."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from egoveil import storage
from egoveil.manifests.facts import folded as folded
from egoveil.manifests.typed import WORKBOOKS, Row, TableError, read_rows
from egoveil.manifests.workbook import MOST_CELLS

SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)
LARGEST_BYTES = 20 << 20
MOST_ROWS = 200_000
OWN = ("recordings", "participants")
EGO4D = (
    "video_metadata",
    "video_component_file",
    "auxiliary_video_component_data_file",
    "participant_data",
    "participant",
    "participant_metadata",
    "synchronized_videos",
    "device",
    "scenario",
)


@dataclass(frozen=True)
class Problem:
    text: str  # the file, row and column, the cause and the cure
    # Otherwise `run` can go on, since all that follows is that something is never released.
    stops_run: bool = True


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, problem: object, stops_run: bool = True) -> None:
        self.problems.append(Problem(str(problem), stops_run))

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except TableError as error:
            self.add(error)


def slashed(url: str) -> str:
    return url.replace(os.sep, "/")


def sheet_kind(url: str) -> str | None:
    """Which sheet a file is, by its name."""
    stem, dot, suffix = folded(slashed(url)).rpartition("/")[2].rpartition(".")
    return stem if dot + suffix in SUFFIXES and stem in OWN + EGO4D else None


def sheets_by_folder(urls: Iterable[str], report: Report) -> dict[str, dict[str, str]]:
    """For each folder that describes recordings, the address of each kind of sheet in it."""
    folders: dict[str, dict[str, list[str]]] = {}
    for url in sorted(set(urls)):
        if kind := sheet_kind(url):
            folders.setdefault(slashed(url).rpartition("/")[0], {}).setdefault(kind, []).append(url)
    describing = {
        folder: kinds
        for folder, kinds in folders.items()
        if "recordings" in kinds or {"video_metadata", "video_component_file"} <= kinds.keys()
    }
    for kinds in describing.values():
        for first, *others in kinds.values():
            if others:
                report.add(f"{first}: {others[0]} is beside it, and one may be old. Keep one.")
    return {
        folder: {kind: found[0] for kind, found in kinds.items()}
        for folder, kinds in describing.items()
    }


def rows_of(url: str, required: Sequence[str]) -> list[Row]:
    if storage.describe(url).size_bytes > LARGEST_BYTES:
        raise TableError(f"{url}: it is over {LARGEST_BYTES >> 20} MB. Split it by folder.")
    rows: list[Row] = []
    for row in read_rows(url, required):
        rows.append(row)
        if len(rows) > MOST_ROWS or len(rows) * len(row.cells) > MOST_CELLS:
            limit = f"{MOST_ROWS:,} rows or {MOST_CELLS:,} cells"
            raise TableError(f"{url}: it has over {limit}. Split it by folder.")
    return rows


def in_known_columns(
    rows: Sequence[Row], known: Sequence[str], aliases: Mapping[str, str], report: Report
) -> list[Row]:
    """Other columns are left out, but one that looks like a known one mistyped is a problem."""
    if not rows:
        return []
    url, given = rows[0].url, rows[0].cells
    names = {name: aliases.get(name, name) for name in given if aliases.get(name, name) in known}
    if twice := [
        name for name in names if name != names[name] and [*names.values()].count(names[name]) > 1
    ]:
        raise TableError(f"{url}: two columns mean {names[twice[0]]}. Remove {twice[0]}.")
    absent = [name for name in known if name not in names.values()]
    for name in given:
        if name in names or not any(row.cells[name] for row in rows):
            continue
        if meant := difflib.get_close_matches(name, absent, 1, cutoff=0.8):
            cure = f"Rename it to {meant[0]} if that is meant, or else to notes"
            report.add(f"{url}, column {name}: there is no such column. {cure}.")
        else:
            report.notes.append(f"{url}, column {name}: it is neither read nor kept.")
    return [replace(row, cells={new: row.cells[old] for old, new in names.items()}) for row in rows]
