"""GoPro HERO, MAX and Fusion: chapters that follow each other, with the IMU in a track."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from egoveil.manifests.recording import Source
from egoveil.storage import Entry
from egoveil.transforms.cameras.gpmf_track import has_telemetry, read_imu
from egoveil.transforms.cameras.names import Barred, Folder, Found, Skipped, missing, named, split
from egoveil.transforms.cameras.reader import Camera, Placement, one_after_another

CHAPTER = r"(G[HXSPFB])(\d\d|[A-Z]{2})(\d{4})\.(?:mp4|360)|(GOPR)()(\d{4})\.mp4"
SIDECAR = r".*\.(?:lrv|thm)|GL(?:\d\d|[A-Z]{2})\d{4}\.mp4"
# Older cameras and the Fusion name the first chapter apart, and number the second 01.
FIRST_CHAPTERS = {"GP": "GOPR", "GF": "GPFR", "GB": "GPBK"}
CARD_FOLDER = r"(.*)\d{3}G(?:OPRO|FRNT|BACK)[/\\]"


@dataclass(frozen=True)
class Series:
    """The names of one recording's chapters."""

    family: str
    label: str  # the recording's number or, in loop mode, its letters

    @property
    def loops(self) -> bool:
        return self.label.isalpha()

    def stem(self, chapter: int) -> str:
        if self.loops:
            return f"{self.family}{self.label}{chapter:04}"
        if chapter == 0 and self.family in FIRST_CHAPTERS:
            return FIRST_CHAPTERS[self.family] + self.label
        return f"{self.family}{chapter:02}{self.label}"


@dataclass
class Chapters:
    files: dict[int, Entry] = field(default_factory=dict)
    previews: dict[int, Entry] = field(default_factory=dict)


def chapter_of(url: str) -> tuple[Series, int]:
    stem = split(url)[1].upper()
    for family, first in FIRST_CHAPTERS.items():
        if stem.startswith(first):
            return Series(family, stem[4:8]), 0
    if stem[2:4].isalpha():
        return Series(stem[:2], stem[2:4]), int(stem[4:8])
    return Series(stem[:2], stem[4:8]), int(stem[2:4])


def in_folder(folder: Folder) -> dict[Series, Chapters]:
    recordings: dict[Series, Chapters] = {}
    for entry in folder.all(CHAPTER):
        series, chapter = chapter_of(entry.url)
        recordings.setdefault(series, Chapters()).files.setdefault(chapter, entry)
    # A preview or a thumbnail is the only sign of a last chapter that was not copied.
    for entry in folder.all(r"G[HXSPFBL]\d{6}\.(?:lrv|thm)"):
        series, chapter = chapter_of(entry.url)
        for family in ("GH", "GX", "GS") if series.family == "GL" else (series.family,):
            if chapters := recordings.get(Series(family, series.label)):
                chapters.previews[chapter] = entry
    return recordings


def in_order(series: Series, chapters: Chapters) -> Found:
    files, seen = chapters.files, chapters.previews | chapters.files
    # A loop has written over its oldest pieces.
    first = min(files) if series.loops else 0 if series.family in FIRST_CHAPTERS else 1
    videos = dict(files)
    if (lost := next((n for n in range(first, max(seen) + 1) if n not in files), None)) is not None:
        later = min((n for n in files if n > lost), default=min(n for n in seen if n >= lost))
        prefix, name = split(files[min(files)].url)
        evidence = f"{split(seen[later].url)[1]} shows that the recording has this chapter"
        videos[lost] = missing(prefix + series.stem(lost) + name[8:], evidence)
    return Found("gopro", tuple(videos[number] for number in sorted(videos)))


def claim(folders: Sequence[Folder]) -> Iterator[Found | Skipped]:
    recordings: list[tuple[Series, Chapters]] = []
    latest: dict[tuple[str, Series], Chapters] = {}
    for folder in folders:
        for entry in folder.all(SIDECAR):
            yield Barred(entry.url, "an unmasked GoPro preview, which is never passed on")
        # Numbers are reused, so only a full folder of the same card runs on into the next.
        card = re.fullmatch(CARD_FOLDER, folder.prefix, re.IGNORECASE | re.DOTALL)
        place = f"{card[1]}*" if card else folder.prefix
        for series, chapters in in_folder(folder).items():
            before = latest.get((place, series))
            if before and not series.loops and max(before.files) < min(chapters.files):
                before.files |= chapters.files
                before.previews |= chapters.previews
            else:
                latest[place, series] = chapters
                recordings.append((series, chapters))
    yield from (in_order(series, chapters) for series, chapters in recordings)


def place(videos: Sequence[Source], companions: Sequence[Source]) -> Placement:
    placed = one_after_another(videos, companions)
    if named(r".*\.360", videos[0].url):
        cause = "only its first track, the strip to the left, front and right, is kept"
        cure = "For another view, export it from GoPro's software"
        return replace(placed, warnings=(f"{videos[0].url}: {cause}. {cure}.",))
    return placed


CAMERA = Camera("gopro", CHAPTER, claim, place, recognises=has_telemetry, imu=read_imu)
