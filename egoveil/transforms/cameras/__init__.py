"""Find the recordings among the files that a user gives. Each camera's reader is one module."""

import importlib
import pkgutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath

from egoveil import storage
from egoveil.errors import UsageError
from egoveil.storage import Entry
from egoveil.transforms.cameras.names import VIDEO, Barred, folders_of, named, split
from egoveil.transforms.cameras.names import Findings as Findings
from egoveil.transforms.cameras.names import Found as Found
from egoveil.transforms.cameras.names import Skipped as Skipped
from egoveil.transforms.cameras.reader import NOTHING, Camera

# Vuzix, ZShades, ORDRO, iVue, Weeview and phones: whatever video no reader claims.
PLAIN = Camera("video", NOTHING, claim=lambda folders: ())


@cache
def readers() -> dict[str, Camera]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    return {m.CAMERA.name: m.CAMERA for m in modules if hasattr(m, "CAMERA")} | {"video": PLAIN}


def reader_for(found: Found) -> Camera:
    """The reader that claimed it by name or, for a plain video, one that knows it by content."""
    if found.camera != PLAIN.name:
        return readers()[found.camera]
    return next((c for c in readers().values() if c.recognises(found.source)), PLAIN)


def is_hidden(url: str, root: str) -> bool:
    return any(name.startswith(".") for name in PurePath(url.removeprefix(root)).parts)


def find_in(entries: Iterable[Entry], root: str = "") -> Findings:
    """The recordings among files below `root`, from their names and sizes. Opens nothing."""
    entries = list(entries)
    hidden = {entry.url for entry in entries if is_hidden(entry.url, root)}
    return sort_out([entry for entry in entries if entry.url not in hidden], hidden)


def sort_out(
    entries: Collection[Entry], hidden: Collection[str], chosen: Collection[str] = ()
) -> Findings:
    """A file in `chosen` is tried as a video whatever its name, unless a reader knows better."""
    folders = folders_of(entries)
    claims = [claim for camera in readers().values() for claim in camera.claim(folders)]
    reasons = {claim.url: claim.reason for claim in claims if isinstance(claim, Skipped)}
    barred = {claim.url: claim.reason for claim in claims if isinstance(claim, Barred)}
    found = [c for c in claims if isinstance(c, Found) and barred.keys().isdisjoint(c.urls)]
    used = {url for one in found for url in one.urls}
    for entry in entries:
        if entry.url in used or entry.url in reasons:
            continue
        if entry.url in chosen or named(f".*{VIDEO}", entry.url):
            found.append(Found(PLAIN.name, (entry,)))
        else:
            reasons[entry.url] = entry.refusal or "not named as a video"
    reasons |= barred | dict.fromkeys(hidden, "hidden file")
    return Findings(
        tuple(sorted(found, key=lambda one: one.source)),
        tuple(Skipped(url, reasons[url]) for url in sorted(reasons.keys() - used)),
    )


def neighbours(chosen: Iterable[str]) -> dict[str, Entry]:
    """The files beside those that are named as parts of a recording."""
    parts = (url for url in chosen if any(named(c.videos, url) for c in readers().values()))
    beside = {}
    for prefix in {split(url)[0] for url in parts}:
        with suppress(OSError):
            for entry in storage.walk(storage.absolute(prefix), deep=False):
                if not is_hidden(entry.url, prefix):
                    beside[entry.url] = entry
    return beside


def find(inputs: Sequence[str], outside: str | None = None) -> Findings:
    """Search files and folders, leaving out what lies in the folder `outside`. Reads no video.

    One chapter or part stands for its whole recording.
    """
    asked, hidden, chosen = {}, set(), set()
    for given in map(storage.absolute, inputs):
        try:
            entries = list(storage.walk(given))
        except OSError as error:
            raise UsageError(f"{given}: {error.strerror}. Give a file or a folder.") from None
        for entry in entries:
            if outside and PurePath(entry.url).is_relative_to(outside):
                continue
            if is_hidden(entry.url, given):
                hidden.add(entry.url)
                continue
            if entry.url == given:
                chosen.add(given)
            if entry.url == given or entry.url not in chosen:
                asked[entry.url] = entry
    findings = sort_out((neighbours(chosen) | asked).values(), hidden - asked.keys(), chosen)
    return Findings(
        tuple(one for one in findings.recordings if not asked.keys().isdisjoint(one.urls)),
        tuple(one for one in findings.skipped if one.url in asked or one.url in hidden),
    )
