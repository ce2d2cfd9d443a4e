"""The record of who and what has been withdrawn. It names no participant and no file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pydantic import TypeAdapter, ValidationError

from egoveil.errors import EgoveilError
from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.pseudonyms import Pseudonyms, pseudonyms_of

WITHDRAWALS = "withdrawals.json"


class Holding(Frozen):
    """One version of a release, and the files in it that came from withdrawn videos."""

    release: str
    paths: tuple[str, ...]
    purged: bool = False


class Withdrawal(Frozen):
    subject: str  # a participant's pseudonym, or a video's uid
    site: str | None = None  # the participant's, without which their id gives no pseudonym
    asked_on: str
    video_uids: tuple[str, ...] = ()
    contents: tuple[str, ...] = ()  # pseudonyms of the source files' hashes
    holdings: tuple[Holding, ...] = ()
    erased: bool = False  # false until nothing is left in the dataset


@dataclass(frozen=True)
class Withdrawals:
    entries: tuple[Withdrawal, ...] = ()
    pseudonyms: Pseudonyms | None = None

    @cached_property
    def video_uids(self) -> frozenset[str]:
        return frozenset(uid for entry in self.entries for uid in entry.video_uids)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(x for entry in self.entries for x in (entry.subject, *entry.contents))

    def of(self, subject: str) -> Withdrawal | None:
        return next((entry for entry in self.entries if entry.subject == subject), None)

    def has_person(self, site: str | None, participant_id: str | None) -> bool:
        if self.pseudonyms is None or not participant_id:
            return False
        return self.pseudonyms.person(site, participant_id) in self._names

    def has_content(self, sha256: str) -> bool:
        return self.pseudonyms is not None and self.pseudonyms.content(sha256) in self._names

    def refuses(
        self,
        site: str | None,
        participant_id: str | None,
        video_uid: str | None = None,
        sha256s: Iterable[str] = (),
    ) -> bool:
        """`sha256s` are of video files: a withdrawn chapter is refused in any company."""
        return (
            self.has_person(site, participant_id)
            or video_uid in self.video_uids
            or any(map(self.has_content, sha256s))
        )


def parse(dataset: Dataset, stored: bytes) -> tuple[Withdrawal, ...]:
    try:
        return TypeAdapter(tuple[Withdrawal, ...]).validate_json(stored)
    except ValidationError:
        raise EgoveilError(
            f"{dataset.url(WITHDRAWALS)} is damaged, so nobody can tell who has withdrawn. "
            "Restore it from a backup."
        ) from None


@lru_cache(maxsize=2)
def _parsed(dataset: Dataset, stored: bytes) -> Withdrawals:
    return Withdrawals(parse(dataset, stored), pseudonyms_of(dataset))


def read_withdrawals(dataset: Dataset) -> Withdrawals:
    """As they stand now. This is one small read."""
    stored = dataset.read(WITHDRAWALS)
    return Withdrawals() if stored is None else _parsed(dataset, stored)


def change_withdrawal(
    dataset: Dataset, subject: str, change: Callable[[Withdrawal | None], Withdrawal]
) -> Withdrawal:
    results = []

    def apply(stored: bytes | None) -> bytes:
        entries = {entry.subject: entry for entry in parse(dataset, stored or b"[]")}
        results.append(change(entries.get(subject)))
        entries[subject] = results[-1]
        return TypeAdapter(list[Withdrawal]).dump_json(list(entries.values()), indent=1)

    dataset.update(WITHDRAWALS, apply)
    return results[-1]
