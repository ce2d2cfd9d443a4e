"""What is known about recordings from their files' names and sizes alone."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from egoveil.errors import RecordingError
from egoveil.storage import Entry

VIDEO = r"\.(?:3gp|asf|avi|flv|m2ts|m4v|mkv|mov|mp4|mpeg|mpg|mts|ts|webm|wmv)"
MISSING = "missing"  # the stamp of a file that ought to be there


def split(url: str) -> tuple[str, str]:
    """The folder with its last separator, and the name."""
    cut = max(url.rfind("/"), url.rfind(os.sep)) + 1
    return url[:cut], url[cut:]


def named(pattern: str, url: str) -> re.Match[str] | None:
    """Cards and copying programs change the case of names, so it never counts."""
    return re.fullmatch(pattern, split(url)[1], re.IGNORECASE | re.DOTALL | re.ASCII)


def missing(url: str, evidence: str) -> Entry:
    return Entry(url, 0, MISSING, f"it is missing, but {evidence}")


def refused(entry: Entry) -> RecordingError:
    whole = "Copy the whole recording into one folder"
    cure = whole if entry.stamp == MISSING else "Put a readable copy in its place"
    return RecordingError(entry.url, entry.refusal or "it cannot be read", cure)


@dataclass(frozen=True)
class Found:
    """One recording. A file that it lacks is listed in its place, with a refusal."""

    camera: str
    videos: tuple[Entry, ...]  # in order
    companions: tuple[Entry, ...] = ()  # the other files that its reader needs

    @property
    def source(self) -> str:
        return self.videos[0].url

    @property
    def urls(self) -> list[str]:
        return [entry.url for entry in self.videos + self.companions]

    @property
    def folder(self) -> str:
        return split(self.source)[0][:-1]

    @property
    def refusal(self) -> RecordingError | None:
        lacking = [entry for entry in self.videos if entry.refusal]
        lacking += [entry for entry in self.companions if entry.stamp == MISSING]
        return refused(lacking[0]) if lacking else None

    @property
    def problem(self) -> str | None:
        """Why it is bound to fail, and the cure."""
        return str(self.refusal) if self.refusal else None


@dataclass(frozen=True)
class Skipped:
    url: str
    reason: str


class Barred(Skipped):
    """A file that no reader may use."""


@dataclass(frozen=True)
class Findings:
    recordings: tuple[Found, ...]
    skipped: tuple[Skipped, ...]


@dataclass(frozen=True)
class Folder:
    """The files directly in one folder."""

    prefix: str
    files: tuple[Entry, ...]

    def matching(self, pattern: str) -> Iterator[tuple[re.Match[str], Entry]]:
        return ((match, entry) for entry in self.files if (match := named(pattern, entry.url)))

    def all(self, pattern: str) -> list[Entry]:
        return [entry for _, entry in self.matching(pattern)]


def folders_of(entries: Iterable[Entry]) -> list[Folder]:
    files: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.url):
        files.setdefault(split(entry.url)[0], []).append(entry)
    return [Folder(prefix, tuple(files[prefix])) for prefix in sorted(files)]
