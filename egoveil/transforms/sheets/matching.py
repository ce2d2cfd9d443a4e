"""Which recordings a row's `file` means."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from egoveil.manifests.typed import Row, TableError
from egoveil.transforms.cameras import Found
from egoveil.transforms.sheets.tables import folded, slashed

FILE = 1000  # a row for a file outranks one for its folder, which ranks by its depth
SUGGEST_AMONG = 500


class NotThereError(TableError):
    """A row names no recording."""


@dataclass(frozen=True)
class Match:
    sources: tuple[str, ...]
    rank: int


def steps_of(path: str) -> list[str]:
    return [step for step in path.replace("\\", "/").split("/") if step not in ("", ".")]


def tails(steps: list[str]) -> Iterator[str]:
    """The whole path first, and the bare name last."""
    return ("/".join(steps[start:]) for start in range(len(steps)))


class Names:
    """The ways to name the recordings in a folder. Letter case and the kind of slash are free."""

    def __init__(self, folder: str, recordings: Iterable[Found], ids: Mapping[str, str]) -> None:
        """`ids` gives other names, each for the recording with that first file."""
        self.folder = folder
        self.paths: dict[str, str] = {}  # from the folder, by first file
        self.later: dict[str, str] = {}
        self.whole: dict[str, list[str]] = defaultdict(list)
        self.folders: dict[str, list[str]] = defaultdict(list)
        self.short: dict[str, set[tuple[str, bool]]] = defaultdict(set)  # and: is it a folder?
        for found in recordings:
            self.add(found)
        self.ids = {folded(name): source for name, source in ids.items()}

    def relative(self, url: str) -> str:
        return slashed(url).removeprefix(f"{self.folder}/")

    def add(self, found: Found) -> None:
        self.paths[found.source] = self.relative(found.source)
        steps = steps_of(folded(self.paths[found.source]))
        self.whole[path := "/".join(steps)].append(found.source)
        for tail in tails(steps):
            self.short[tail].add((path, False))
            self.short[tail.rpartition(".")[0]].add((path, False))  # Windows hides suffixes
        for depth in range(len(steps)):
            self.folders[folder := "/".join(steps[:depth])].append(found.source)
            for tail in tails(steps[:depth]):
                self.short[tail].add((folder, True))
        for entry in (*found.videos[1:], *found.companions):
            for tail in tails(steps_of(folded(self.relative(entry.url)))):
                self.later[tail] = self.paths[found.source]

    def match(self, row: Row) -> Match:
        typed = row.cells["file"].strip('"')  # as Windows copies a path
        if ".." in steps_of(typed):
            raise row.error("file", f"{typed} leaves the folder. Put the footage below the sheet")
        if source := self.ids.get(folded(typed)):
            return Match((source,), FILE)
        inside = (slashed(typed) + "/").removeprefix(f"{self.folder}/")
        name = "/".join(steps_of(folded(inside)))
        own, _, rest = name.partition("/")
        if not self.knows(name) and own == folded(self.folder.rpartition("/")[2]):
            name = rest  # written from the folder above
        meanings = {(name, False)} if name in self.whole else self.short.get(name, set())
        meanings = {(name, True)} if name in self.folders else meanings
        if not meanings:
            raise self.not_there(row, typed, name)
        if len(meanings) > 1:
            first, second, *_ = sorted(path for path, _ in meanings)
            raise row.error("file", f"{typed} could be {first} or {second}. Write its whole path")
        ((path, is_folder),) = meanings
        if is_folder:
            return Match(tuple(self.folders[path]), len(steps_of(path)))
        sources = self.whole[path]
        exact = [x for x in sources if steps_of(self.paths[x]) == steps_of(inside)] or sources
        if len(exact) > 1:
            both = " and ".join(self.paths[source] for source in exact[:2])
            raise row.error("file", f"{both} differ only in letter case. Rename one")
        return Match((exact[0],), FILE)

    def knows(self, name: str) -> bool:
        return name in self.short or name in self.folders

    def not_there(self, row: Row, typed: str, name: str) -> TableError:
        if first := self.later.get(name):
            cause = f"{typed} is part of the recording {first}. Keep one row, which names that"
            return row.error("file", cause)
        few = [*self.paths.values()] if len(self.paths) <= SUGGEST_AMONG else []
        close = difflib.get_close_matches(typed[-200:], few, 1, cutoff=0.75)
        cure = f"Is it {close[0]}? Correct" if close else "Write its path from the sheet's folder,"
        cause = f"there is no recording {typed[-200:]}. {cure} or remove the row"
        return NotThereError(str(row.error("file", cause)))
