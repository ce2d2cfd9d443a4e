"""What the sheets and uploads say now, which may be newer than what `run` last read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from egoveil import storage
from egoveil.errors import UsageError, explain
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.facts import Facts, agreed
from egoveil.manifests.records import Record
from egoveil.manifests.uploads import sort_out
from egoveil.transforms.cameras import Found, find
from egoveil.transforms.sheets import describe, refuse_wrong
from egoveil.transforms.sheets.tables import slashed


def contents_of(record: Record) -> tuple[str, ...]:
    return tuple(component.source.sha256 for component in record.recording.components)


def read_again(folder: str, named: Sequence[tuple[str, Record]]) -> Mapping[str, Facts]:
    """By first file. The footage need not be there still."""
    try:
        next(storage.walk(folder, deep=False), None)
    except FileNotFoundError:
        return {}
    findings = find([folder])
    recordings = {found.source: found for found in findings.recordings}
    there = {entry.url for found in findings.recordings for entry in found.videos}
    for source, record in named:
        if source not in there:
            later = [part.source.url for part in record.recording.components[1:]]
            urls = [source, *later] if source == record.recording.source else [source]
            videos = tuple(storage.Entry(url, 0, "") for url in urls)
            recordings[source] = Found(record.recording.camera, videos)
    beside = (x.url for x in findings.skipped if slashed(x.url).rpartition("/")[0] == folder)
    described = describe(list(recordings.values()), beside)
    refuse_wrong(described)
    if not described.folders:
        return {}
    return {source: described.facts.get(source, Facts()) for source, _ in named}


def stated_facts(dataset: Dataset, records: Iterable[Record]) -> dict[str, Facts]:
    """By video_uid. One whose sheet is gone is left out; one whose sheet is wrong has a dispute."""
    uploaded = defaultdict(list)
    for upload in sort_out(dataset)[0]:
        uploaded[upload.sha256s].append(upload.facts)
    said: dict[str, list[Facts]] = defaultdict(list)
    folders = defaultdict(list)
    for record in records:
        said[record.video_uid] += uploaded.get(contents_of(record), ())
        for folder, source in record.facts.stated_in:
            folders[folder].append((source, record))
    for folder, named in folders.items():
        try:
            facts = read_again(folder, named)
        except (UsageError, OSError) as error:
            unread = Facts(dispute=f"its sheet cannot be read: {explain(error).splitlines()[0]}")
            facts = {source: unread for source, _ in named}
        for source, record in named:
            said[record.video_uid] += [facts[source]] if source in facts else []
    return {video_uid: agreed(rows) for video_uid, rows in said.items() if rows}
