"""What the sheets and uploads say now, which may be newer than what `run` last read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from egoveil import storage
from egoveil.errors import UsageError, explain
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.facts import Facts, agreed
from egoveil.manifests.records import Record
from egoveil.manifests.uploads import site_paths, sort_out
from egoveil.transforms.cameras import Found, find
from egoveil.transforms.sheets import describe, refuse_wrong
from egoveil.transforms.sheets.tables import sheet_kind, slashed

Stamps = dict[str | None, frozenset[storage.Entry]]  # by a sheet's folder; None is the uploads


class Named(NamedTuple):
    """A recording as one sheet knew it. Whole records would not fit in memory."""

    video_uid: str
    camera: str
    urls: tuple[str, ...]

    @property
    def source(self) -> str:
        return self.urls[0]


def read_again(folder: str, named: Sequence[Named]) -> Mapping[str, Facts]:
    """By first file. The footage need not be there still."""
    try:
        next(storage.walk(folder, deep=False), None)
    except FileNotFoundError:
        return {}
    findings = find([folder])
    recordings = {found.source: found for found in findings.recordings}
    there = {entry.url for found in findings.recordings for entry in found.videos}
    for one in named:
        if one.source not in there:
            videos = tuple(storage.Entry(url, 0, "") for url in one.urls)
            recordings[one.source] = Found(one.camera, videos)
    beside = (x.url for x in findings.skipped if slashed(x.url).rpartition("/")[0] == folder)
    described = describe(list(recordings.values()), beside)
    refuse_wrong(described)
    if not described.folders:
        return {}
    return {one.source: described.facts.get(one.source) or Facts() for one in named}


def stamps_in(folder: str, *, only_sheets: bool) -> frozenset[storage.Entry]:
    with suppress(OSError):
        listed = storage.walk(folder, deep=False)
        return frozenset(x for x in listed if not only_sheets or sheet_kind(x.url))
    return frozenset()


def upload_stamps(dataset: Dataset) -> frozenset[storage.Entry]:
    folders = (f"{site}/{x}" for site in site_paths(dataset, None) for x in ("rows", "batches"))
    return frozenset().union(*(stamps_in(dataset.url(x), only_sheets=False) for x in folders))


def has_changed(dataset: Dataset, stamps: Stamps) -> bool:
    """Whether a sheet or an upload is not as `stated_facts` found it."""
    return any(
        before != (stamps_in(folder, only_sheets=True) if folder else upload_stamps(dataset))
        for folder, before in stamps.items()
    )


def stated_facts(
    dataset: Dataset, records: Iterable[Record], stamps: Stamps | None = None
) -> dict[str, Facts]:
    """By video_uid. One whose sheet is gone is left out; one whose sheet is wrong has a dispute.

    `stamps` is filled for `has_changed`.
    """
    stamps = {} if stamps is None else stamps
    stamps[None], uploaded = upload_stamps(dataset), defaultdict(list)
    for upload in sort_out(dataset)[0]:
        uploaded[upload.sha256s].append(upload.facts)
    said: dict[str, list[Facts]] = defaultdict(list)
    folders = defaultdict(list)
    for record in records:
        files = [component.source for component in record.recording.components]
        said[record.video_uid] += uploaded.get(tuple(file.sha256 for file in files), ())
        for folder, source in record.facts.stated_in:
            urls = tuple(file.url for file in files) if source == files[0].url else (source,)
            folders[folder].append(Named(record.video_uid, record.recording.camera, urls))
    for folder, named in folders.items():
        stamps[folder] = stamps_in(folder, only_sheets=True)
        try:
            facts = read_again(folder, named)
        except (UsageError, OSError) as error:
            unread = Facts(dispute=f"its sheet cannot be read: {explain(error).splitlines()[0]}")
            facts = {one.source: unread for one in named}
        for one in named:
            said[one.video_uid] += [facts[one.source]] if one.source in facts else []
    return {video_uid: agreed(rows) for video_uid, rows in said.items() if rows}
