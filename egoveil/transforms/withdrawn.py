"""Keep what was withdrawn out of the dataset, also while work on it is under way."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from egoveil.errors import EgoveilError, RecordingError
from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset, recording_path, work_path
from egoveil.manifests.facts import Facts
from egoveil.manifests.recording import Recording, Source
from egoveil.manifests.records import Record
from egoveil.manifests.withdrawals import read_withdrawals

REFUSAL = "it was withdrawn, so it is left out. Delete your copy of it."
CONTESTED = "its row was changed to name a participant who has withdrawn"
CURE = "Correct the row, or have the operator withdraw this video too"
BEGUN = "begun.json"


class Begun(Frozen):
    """Whose recording unfinished work is of. If its job is killed, nothing else says so."""

    video_uid: str
    sources: tuple[Source, ...]
    facts: Facts


def unfinished_work(dataset: Dataset) -> Iterator[Begun]:
    stored = dataset.each(dataset.read, (work_path(uid, BEGUN) for uid in dataset.names("work")))
    return map(Begun.model_validate_json, filter(None, stored))


class WithdrawnError(EgoveilError):
    """No failure is kept for this: it would name the file and the participant."""

    def __str__(self) -> str:
        return REFUSAL


def is_refusal(error: str) -> bool:
    return error.endswith(REFUSAL)


def erase_recording(dataset: Dataset, video_uid: str) -> None:
    # The record goes first, so that nothing is served or rendered from half of the files.
    for path in (recording_path(video_uid, "record.json"), recording_path(video_uid)):
        dataset.erase(path)
    dataset.erase(work_path(video_uid))


def contested(facts: Facts) -> Facts:
    """The new row may be a slip, and releases may hold the video: erasing it takes a person."""
    dispute = f"{CONTESTED}. {CURE}"
    return facts.model_copy(update={"consent": None, "audio": False, "dispute": dispute})


def refuse_withdrawn(
    dataset: Dataset, video_uid: str, sources: Iterable[Source], facts: Facts | None
) -> None:
    """If the content or its wearer was withdrawn, erase whatever is there of it, and raise.

    One that is on record as somebody else's loses its consent instead.
    """
    facts, hashes = facts or Facts(), [source.sha256 for source in sources]
    withdrawals = read_withdrawals(dataset)
    if not withdrawals.refuses(facts.site, facts.participant_id, video_uid, hashes):
        return
    record = dataset.record(video_uid)
    if (
        record is None
        or not (wearer := record.facts.participant_id)
        or withdrawals.refuses(record.facts.site, wearer, video_uid, hashes)
    ):
        erase_recording(dataset, video_uid)
        raise WithdrawnError

    def hold(now: Record | None) -> Record:
        if now is None:
            raise WithdrawnError
        return now.model_copy(update={"facts": contested(now.facts)})

    dataset.change_record(video_uid, hold)
    raise RecordingError(record.recording.source, CONTESTED, CURE)


@contextmanager
def unless_withdrawn(dataset: Dataset, recording: Recording, facts: Facts) -> Iterator[None]:
    """For work that writes a recording's files.

    A withdrawal is recorded before it erases. So either it finds what the work wrote, or the work
    finds the withdrawal when it ends, and erases that itself.
    """
    uid, sources = recording.video_uid, [component.source for component in recording.components]
    refuse_withdrawn(dataset, uid, sources, facts)
    try:
        if facts.participant_id and not dataset.exists(recording_path(uid, "record.json")):
            begun = Begun(video_uid=uid, sources=tuple(sources), facts=facts)
            dataset.write(work_path(uid, BEGUN), begun.model_dump_json().encode())
        yield
    finally:
        refuse_withdrawn(dataset, uid, sources, facts)
