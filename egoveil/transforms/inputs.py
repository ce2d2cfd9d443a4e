"""What `run` works on: recordings with what their sheets say, from folders or from uploads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from egoveil import storage
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.facts import Facts
from egoveil.manifests.recording import Source
from egoveil.manifests.uploads import UPLOADS, Held, Upload, sort_out
from egoveil.transforms.cameras import Findings, Found, Skipped, is_hidden
from egoveil.transforms.sheets import describe, refuse_wrong
from egoveil.transforms.sheets.tables import sheet_kind


@dataclass(frozen=True)
class Inputs:
    recordings: tuple[Found, ...]
    facts: Mapping[str, Facts]  # by first file; absent where there is no sheet
    searched: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()  # gaps in the sheets, which keep recordings from a release
    known: Mapping[str, Source] = field(default_factory=dict)  # files that need no hashing


def with_sheets(findings: Findings, places: Sequence[str]) -> Inputs:
    """Raises TableError, with every problem, if a sheet is wrong."""
    sheets = {
        url
        for url in filter(sheet_kind, (skipped.url for skipped in findings.skipped))
        if any(url.startswith(place) and not is_hidden(url, place) for place in places)
    }
    described = describe(findings.recordings, sheets)
    refuse_wrong(described)
    skipped = (x for x in findings.skipped if not (described.folders and x.url in sheets))
    return Inputs(
        described.recordings,
        described.facts,
        tuple(places),
        (*described.left_out, *skipped),
        tuple(problem.text for problem in described.problems),
    )


def uploaded(dataset: Dataset) -> Inputs:
    """The recordings of every batch that is whole."""
    uploads, _ = sort_out(dataset)
    # On S3 one listing is far quicker than asking after each file.
    listed = {x.url: x for x in storage.walk(dataset.url(UPLOADS))} if uploads else {}

    def entry(upload: Upload, file: Held) -> storage.Entry:
        url = dataset.url(upload.path_of(file))
        return listed.get(url) or storage.Entry(url, 0, "", "it is no longer in the dataset")

    def found(upload: Upload) -> Found:
        videos = tuple(entry(upload, file) for file in upload.videos)
        return Found(upload.camera, videos, tuple(entry(upload, x) for x in upload.companions))

    sources = (
        Source(
            url=dataset.url(upload.path_of(file)),
            size_bytes=file.size_bytes,
            sha256=file.sha256,
            stamp=file.stamp,
        )
        for upload in uploads
        for file in upload.files
        if file.sha256
    )
    return Inputs(
        tuple(map(found, uploads)),
        {upload.source(dataset): upload.facts for upload in uploads},
        (dataset.url(UPLOADS),),
        known={source.url: source for source in sources},
    )
