"""Find the recordings among the files that a user gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from egoveil import storage
from egoveil.errors import UsageError

VIDEO_SUFFIXES = frozenset(
    [
        ".3gp",
        ".asf",
        ".avi",
        ".flv",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".ts",
        ".webm",
        ".wmv",
    ]
)


@dataclass(frozen=True)
class Found:
    """One recording, known so far only by its files' names."""

    camera: str
    videos: tuple[storage.Entry, ...]  # in order
    companions: tuple[storage.Entry, ...] = ()  # the other files that its reader needs

    @property
    def source(self) -> str:
        return self.videos[0].url


@dataclass(frozen=True)
class Skipped:
    url: str
    reason: str


@dataclass(frozen=True)
class Findings:
    recordings: tuple[Found, ...]
    skipped: tuple[Skipped, ...]


def find(inputs: Sequence[str], outside: str | None = None) -> Findings:
    """Search files and folders, leaving out what lies in the folder `outside`. Reads no video."""
    recordings, skipped = {}, {}
    for given in map(storage.absolute, inputs):
        try:
            entries = list(storage.walk(given))
        except OSError as error:
            raise UsageError(f"{given}: {error.strerror}. Give a file or a folder.") from None
        for entry in entries:
            below = PurePath(entry.url).relative_to(given)
            if outside and PurePath(entry.url).is_relative_to(outside):
                continue
            if any(name.startswith(".") for name in below.parts):
                skipped[entry.url] = Skipped(entry.url, "hidden file")
            elif entry.url == given or below.suffix.lower() in VIDEO_SUFFIXES:
                recordings[entry.url] = Found("video", (entry,))
            else:
                skipped[entry.url] = Skipped(entry.url, entry.refusal or "not named as a video")
    return Findings(
        tuple(recordings[url] for url in sorted(recordings)),
        tuple(skipped[url] for url in sorted(skipped.keys() - recordings.keys())),
    )
