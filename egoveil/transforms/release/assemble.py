"""The end of a release: the last look at the gate, the splits, the documents, and the marker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version

from egoveil import storage
from egoveil.collecting import seldom_collecting
from egoveil.errors import EgoveilError
from egoveil.manifests.annotations.release import released_tables
from egoveil.manifests.annotations.store import imports
from egoveil.manifests.audit import leak_rate
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.pseudonyms import pseudonyms_of
from egoveil.manifests.release.contents import Audit, Contents, Info
from egoveil.manifests.release.destination import Destination
from egoveil.manifests.release.documents import write_documents
from egoveil.manifests.release.ego4d import BUCKET
from egoveil.manifests.release.ledger import fix_labelled_scheme, forget_splits
from egoveil.manifests.withdrawals import read_withdrawals
from egoveil.transforms.release.files import File, Settings
from egoveil.transforms.release.selection import (
    Selection,
    look_again,
    split,
    tables_of,
)


@dataclass(frozen=True)
class Terms:
    name: str
    license: str
    scheme: str
    seed: int


def describe(
    dataset: Dataset, to: Destination, selection: Selection, settings: Settings, terms: Terms
) -> Info:
    detectors, fills = zip(*{one.method for one in selection.chosen.values()}, strict=True)
    address = to.url if storage.is_s3(to.url) else f"s3://{BUCKET}/{to.folder}"
    audit = leak_rate(filter(None, dataset.each(dataset.record, selection.audited)))
    return Info.model_validate(
        vars(terms)
        | {
            "dataset_id": pseudonyms_of(dataset).dataset,
            "version": to.version,
            "released_on": datetime.now(UTC).date().isoformat(),
            "software": f"egoveil {version('egoveil')}",
            "layout": settings.layout,
            "address": address if settings.layout == "ego4d" else "",
            "codec": settings.codec,
            "detectors": sorted(set(detectors)),
            "fills": sorted(set(fills)),
            "one_reviewer": any(one.alone for one in selection.chosen.values()),
            "audit": audit and {name: getattr(audit, name) for name in Audit.model_fields},
            "released_videos": len(selection.chosen),
        }
    )


@seldom_collecting()
def assemble(
    dataset: Dataset,
    to: Destination,
    selection: Selection,
    files: Sequence[File],
    settings: Settings,
    terms: Terms,
) -> Contents | None:
    """What the version holds but for labels, once its files are made. None if no video is left."""
    look_again(dataset, selection)
    if not selection.chosen:
        return None
    labels = split(dataset, selection, files, terms.scheme, terms.seed)
    if not selection.chosen:
        return None
    files = sorted((x for x in files if x.video_uid in selection.chosen), key=lambda x: x.path)
    tables = tables_of(dataset, selection.chosen, files, labels, terms.scheme, settings)
    return Contents(describe(dataset, to, selection, settings, terms), tables, {})


@seldom_collecting()
def with_labels(dataset: Dataset, contents: Contents) -> Contents:
    if not any(dataset.each(lambda uid: imports(dataset, uid), contents.seconds)):
        return contents
    if tables := released_tables(dataset, contents.released()):
        fix_labelled_scheme(dataset, contents.info.scheme)
    return replace(contents, annotations=tables)


def publish(dataset: Dataset, to: Destination, contents: Contents) -> Contents:
    to.keep_only(set(contents.tables["files"]["path"].to_pylist()))
    info = write_documents(to.work, contents)
    if late := read_withdrawals(dataset).video_uids & contents.seconds.keys():
        forget_splits(dataset, late)
        raise EgoveilError(
            f"{min(late)} has just been withdrawn, so nothing was released. Run it again."
        )
    to.publish(info)
    return replace(contents, info=info)
