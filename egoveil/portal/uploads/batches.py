"""A batch from its first offer to its close. Everything is in the dataset, so restarts are free."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Literal

from fastapi import HTTPException

from egoveil import storage
from egoveil.manifests import uploads
from egoveil.manifests.dataset import Dataset, failure_path
from egoveil.manifests.derive import write_manifests
from egoveil.manifests.facts import Facts, folded
from egoveil.manifests.uploads import Held, Offer, Statement, Upload, batch_path, row_path
from egoveil.manifests.withdrawals import read_withdrawals
from egoveil.transforms.cameras import find_in, readers
from egoveil.transforms.prepare import uid_of
from egoveil.transforms.sheets.values import END_S
from egoveil.transforms.withdrawn import CONTESTED, CURE, contested, erase_recording

ABANDONED_AFTER_S = 14 * 24 * 3600
OPEN_STATEMENTS = 8  # of batches that never closed, for one recording
News = Literal["new", "corrected", "known"]


class UnknownUploadError(HTTPException):
    def __init__(self) -> None:
        super().__init__(404, "This site has no such upload. Start the upload again.")


def upload_at(dataset: Dataset, site: str, upload_id: str) -> Upload:
    if upload := uploads.read_upload(dataset, row_path(site, upload_id)):
        return upload
    raise UnknownUploadError


def change(
    dataset: Dataset, upload: Upload, edit: Callable[[Upload], Upload], *, create: bool = False
) -> Upload:
    results = []

    def apply(stored: bytes | None) -> bytes:
        if not (stored or create):
            raise UnknownUploadError
        results.append(edit(Upload.model_validate_json(stored) if stored else upload))
        return results[-1].model_dump_json().encode()

    dataset.update(upload.paths[1], apply)
    return results[-1]


def refuse_withdrawn(dataset: Dataset, upload: Upload) -> None:
    """Called after each write: either a withdrawal finds what was written, or this finds it."""
    if read_withdrawals(dataset).refuses(
        upload.site, upload.facts.participant_id, None, upload.sha256s
    ):
        uploads.erase(dataset, upload)
        raise HTTPException(410, f"{upload.name}: it was withdrawn. Delete your copy and its row.")


def refuse_changed_wearer(dataset: Dataset, offered: Upload, facts: Facts) -> None:
    """For footage that is here already, under a participant who has not withdrawn."""
    withdrawals = read_withdrawals(dataset)
    if not withdrawals.has_person(facts.site, facts.participant_id):
        return
    stored = uploads.read_upload(dataset, offered.paths[1])
    if not (counted := stored and stored.counted(dataset.exists)):
        return
    if not withdrawals.refuses(facts.site, counted.facts.participant_id, None, counted.sha256s):
        held = counted.statements[0].model_copy(update={"facts": contested(counted.facts)})
        change(dataset, counted, lambda old: old.model_copy(update={"statements": (held,)}))
        raise HTTPException(410, f"{offered.videos[0].path}: {CONTESTED}. {CURE}.")


def checked_facts(offer: Offer, site: str) -> Facts:
    """Our own senders have checked all this, but the server relies on nobody."""
    facts, name = offer.facts, offer.videos[0].path
    if facts.site and folded(facts.site) != folded(site):
        raise HTTPException(403, f"{name}: its row is for {facts.site}, but you send for {site}.")
    if not ((facts.participant_id or "").strip() and facts.consent):
        raise HTTPException(422, f"{name}: it needs a participant_id and a consent.")
    spans = all(0 <= start_s < end_s <= END_S for start_s, end_s in facts.remove_s)
    if not spans or not re.fullmatch(r"(\d{4}-\d\d-\d\d)?", facts.recorded_on or ""):
        raise HTTPException(422, f"{name}: its spans or its date are wrong. Check the sheet.")
    if offer.camera not in readers():
        raise HTTPException(422, f"{name}: the server does not know {offer.camera}. Upgrade it.")
    for other in find_in(storage.Entry(x.path, x.size_bytes, "") for x in offer.files).skipped:
        raise HTTPException(422, f"{other.url} is not taken: {other.reason}. Leave it out.")
    return facts.model_copy(update={"site": site, "stated_in": (), "dispute": None})


def announce(dataset: Dataset, site: str, batch: str, offer: Offer) -> tuple[Upload, News]:
    """Take a recording into a batch. Its row counts only once the batch is closed."""
    said = Statement(batch=batch, name=offer.videos[0].path, facts=checked_facts(offer, site))
    if dataset.exists(batch_path(site, batch)):
        raise HTTPException(400, "That batch is closed. Start the upload again.")
    fresh = Upload(
        id=offer.id,
        site=site,
        camera=offer.camera,
        videos=tuple(Held(**file.model_dump()) for file in offer.videos),
        companions=tuple(Held(**file.model_dump()) for file in offer.companions),
        duration_s=offer.duration_s,
        statements=(),
        touched_s=time.time(),
    )

    def add(old: Upload) -> Upload:
        twin = next((x for x in old.statements if x.batch == batch), said)
        if twin.facts != said.facts:
            cause = f"{twin.name} is the same footage, but their rows differ"
            raise HTTPException(422, f"{said.name}: {cause}. Make them agree, or remove a copy.")
        counted = old.counted(dataset.exists)
        kept = counted.statements if counted else ()
        start = old.statements.index(kept[0]) + 1 if kept else 0
        others = [x for x in old.statements[start:] if x.batch != batch][-OPEN_STATEMENTS:]
        statements = (*kept, *others, twin)
        return old.model_copy(update={"statements": statements, "touched_s": fresh.touched_s})

    refuse_changed_wearer(dataset, fresh, said.facts)
    upload = change(dataset, fresh, add, create=True)
    refuse_withdrawn(dataset, upload)
    if (counted := upload.counted(dataset.exists)) is None:
        return upload, "new"
    return upload, "known" if counted.facts == said.facts else "corrected"


def close(dataset: Dataset, site: str, batch: str, upload_ids: Sequence[str]) -> None:
    """Make the batch visible to `run`, in one write, if all of it is here."""
    found = list(dataset.each(lambda one: upload_at(dataset, site, one), set(upload_ids)))
    for upload in found:
        if not upload.has_arrived or all(x.batch != batch for x in upload.statements):
            raise HTTPException(400, f"{upload.name} has not all arrived. Start the upload again.")
    dataset.write(batch_path(site, batch), b"")
    by_footage: dict[str, list[str]] = {}
    for name in dataset.names(f"{uploads.site_path(site)}/rows"):
        by_footage.setdefault(name[:16], []).append(name.removesuffix(".json"))

    def settle(upload: Upload) -> None:
        if len(upload.statements) > 1:
            change(dataset, upload, lambda old: since(old, batch))
        for other_id in set(by_footage.get(upload.id[:16], ())) - sent:
            if other := uploads.read_upload(dataset, row_path(site, other_id)):
                keep_one(dataset, since(upload, batch), other)

    sent = set(upload_ids)
    list(dataset.each(settle, found))


def keep_one(dataset: Dataset, newer: Upload, older: Upload) -> None:
    """Of the same footage with other sensor files. A bare copy must not cost it its sensors."""
    new, old = ({folded(PurePosixPath(x.path).name) for x in y.companions} for y in (newer, older))
    if new < old and older.has_arrived:
        change(dataset, older, lambda x: x.model_copy(update={"statements": newer.statements}))
        uploads.erase(dataset, newer)
    else:
        uploads.erase(dataset, older)


def since(upload: Upload, batch: str) -> Upload:
    start = max((n for n, x in enumerate(upload.statements) if x.batch == batch), default=0)
    return upload.model_copy(update={"statements": upload.statements[start:]})


def remove(dataset: Dataset, upload: Upload) -> None:
    """Erase an upload that is unfinished or has failed. Unlike a withdrawal, it may come again."""
    if not upload.counted(dataset.exists):
        uploads.erase(dataset, upload)
        return
    video_uid, failure = uid_of(upload.sha256s), failure_path(upload.source(dataset))
    record = dataset.record(video_uid)
    if record is None and dataset.exists(failure):
        erase_recording(dataset, video_uid)
        dataset.erase(failure)
        write_manifests(dataset)
    elif not (record and record.facts.dispute and has_copy(dataset, upload)):
        cure = "Upload it again with a corrected row, or ask the operator to withdraw it"
        raise HTTPException(400, f"{upload.name} is in the dataset. {cure}.")
    uploads.erase(dataset, upload)


def has_copy(dataset: Dataset, upload: Upload) -> bool:
    whole, _ = uploads.sort_out(dataset)
    return any(x.sha256s == upload.sha256s and x.paths != upload.paths for x in whole)


def sweep(dataset: Dataset, now_s: float) -> None:
    """Erase uploads whose senders have given up, with their parts."""
    for upload in uploads.sort_out(dataset)[1]:
        if now_s - upload.touched_s > ABANDONED_AFTER_S:
            uploads.erase(dataset, upload)
    dataset.sweep()
