"""How many people it takes to remove a mask, and who has said so."""

from datetime import UTC, datetime

from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset

POLICY = "review-policy.json"


class Setting(Frozen):
    one_reviewer: bool
    by: str
    at: str


class Policy(Frozen):
    settings: tuple[Setting, ...] = ()  # oldest first; none is ever taken away

    @property
    def one_reviewer(self) -> bool:
        return bool(self.settings) and self.settings[-1].one_reviewer


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def read_policy(dataset: Dataset) -> Policy:
    return Policy.model_validate_json(dataset.read(POLICY) or "{}")


def set_policy(dataset: Dataset, one_reviewer: bool, by: str) -> None:
    def append(stored: bytes | None) -> bytes:
        before = Policy.model_validate_json(stored or "{}").settings
        setting = Setting(one_reviewer=one_reviewer, by=by, at=now())
        return Policy(settings=(*before, setting)).model_dump_json().encode()

    dataset.update(POLICY, append)
