"""What of a partner's folder is to be sent, and all that is wrong with it. Reads only sheets."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from egoveil.manifests import uploads
from egoveil.manifests.facts import Facts, folded
from egoveil.storage import Entry
from egoveil.transforms.cameras import Found, find_in, is_hidden
from egoveil.transforms.sheets import Described, describe
from egoveil.transforms.sheets.rows import OPTIONAL, REQUIRED
from egoveil.transforms.sheets.tables import sheet_kind

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Parcel:
    root: str
    described: Described
    recordings: tuple[Found, ...]  # each with exactly the files to send
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    staying: int  # how many other files there are

    @property
    def size_bytes(self) -> int:
        return sum(
            x.size_bytes for found in self.recordings for x in found.videos + found.companions
        )

    def path(self, url: str) -> str:
        return url.removeprefix(f"{self.root}/")

    def facts(self, found: Found) -> Facts:
        """Without the place of the sheet, which is nobody else's business."""
        return self.described.facts.get(found.source, Facts()).model_copy(update={"stated_in": ()})


def short(lines: Iterable[str], root: str) -> tuple[str, ...]:
    """Each message once, with paths from the partner's folder."""
    return tuple(dict.fromkeys(line.replace(f"{root}/", "") for line in lines))


def file_problems(recordings: Sequence[Found], root: str) -> Iterator[str]:
    seen: dict[str, str] = {}
    for found in recordings:
        if found.problem:
            yield found.problem
        if len(found.urls) > uploads.MOST_FILES:
            yield f"{found.source}: it has over {uploads.MOST_FILES:,} files. Send it in pieces."
        for entry in found.videos + found.companions:
            if fault := uploads.path_fault(entry.url.removeprefix(f"{root}/")):
                yield f"{entry.url}: {fault}. Rename it."
            if entry.size_bytes > uploads.LARGEST_FILE_BYTES:
                yield f"{entry.url}: it is over {uploads.LARGEST_FILE_BYTES >> 30} GB. Split it."
            if other := seen.get(folded(entry.url)):
                yield f"{entry.url}: {other} has the same name. Rename one."
            seen[folded(entry.url)] = entry.url
    if len(recordings) > uploads.MOST_RECORDINGS:
        yield f"There are over {uploads.MOST_RECORDINGS:,} recordings. Send them folder by folder."


def sheet_problems(described: Described, site: str | None) -> Iterator[str]:
    yield from (problem.text for problem in described.problems)
    stated = {source: facts.site for source, facts in described.facts.items() if facts.site}
    own = site or next(iter(stated.values()), "")
    for source, named in stated.items():
        if folded(named) != folded(own):
            cause = f"it is {named}, but this upload is for {own}. Send each site's footage apart"
            yield str(described.rows[source].error("site", cause))
    for found in described.recordings:
        if found.source not in described.facts:
            if not described.folders:
                yield "There is no recordings.csv. Fill in the template, and save it in the folder."
                return
            yield f"{found.source}: no recordings.csv is in its folder or above it. Add one."


def pack(entries: Sequence[Entry], root: str, site: str | None) -> Parcel:
    """`entries` are all the files below `root`, with forward slashes."""
    findings = find_in(entries, root)
    shown = [entry for entry in entries if not is_hidden(entry.url, root)]
    sheets = [entry for entry in shown if sheet_kind(entry.url)]
    described = describe(findings.recordings, (x.url for x in sheets if not x.refusal), site)
    problems = [f"{x.url}: {x.refusal}. Put a copy in its place." for x in sheets if x.refusal]
    if not described.recordings:
        problems.append("No video was found. Give the folder that holds the footage.")
    problems += [*sheet_problems(described, site), *file_problems(described.recordings, root)]
    recordings = tuple(
        replace(found, companions=tuple(x for x in found.companions if not x.refusal))
        for found in described.recordings
    )
    sent = {url for found in recordings for url in found.urls}
    left = [
        (x.url, x.refusal) for x in shown if x.refusal and x.url not in sent and x not in sheets
    ]
    left += [(x.url, x.reason) for x in described.left_out]
    notes = [*described.notes, *(f"{url} is not sent: {why}." for url, why in left)]

    staying = max(len(shown) - len(sent) - len(sheets), 0)
    return Parcel(root, described, recordings, short(problems, root), short(notes, root), staying)


def template(parcel: Parcel, seen: Mapping[str, Mapping[str, str]]) -> str:
    """A recordings.csv. `seen` holds cells that were read from the footage, by first file."""
    text = io.StringIO()
    sheet = csv.DictWriter(text, REQUIRED + OPTIONAL + ("length",), extrasaction="ignore")
    sheet.writeheader()
    for found in parcel.recordings:
        cells = {"audio": "no", "device": "" if found.camera == "video" else found.camera}
        cells |= seen.get(found.source, {})
        if row := parcel.described.rows.get(found.source):
            cells |= {name: cell for name, cell in row.cells.items() if cell}
        # A spreadsheet would run a cell that starts like a formula.
        cells = {name: cell for name, cell in cells.items() if not cell.startswith(FORMULA_SIGNS)}
        path = parcel.path(found.source)
        sheet.writerow(cells | {"file": f"./{path}" if path.startswith(FORMULA_SIGNS) else path})
    return f"\ufeff{text.getvalue()}"  # without the mark, Excel does not take it for UTF-8
