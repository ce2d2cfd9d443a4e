"""Public names for private things. Without the dataset's secret they lead nowhere."""

import hmac
import secrets
from dataclasses import dataclass, field
from functools import lru_cache
from unicodedata import normalize

from egoveil.errors import EgoveilError
from egoveil.manifests.dataset import Dataset

SECRET = "releases/secret"
# These hold names made with the secret, so a new one would not know its own people.
DEPENDENTS = ("withdrawals.json", "releases/scheme")
PERSON_PATTERN = r"p[0-9a-f]{13}"
GROUP_PATTERN = r"g[0-9a-f]{13}"


@dataclass(frozen=True)
class Pseudonyms:
    """The same id at two sites is two people. Letter case does not count."""

    secret: bytes = field(repr=False)

    def _of(self, *parts: str | None) -> str:
        message = "\0".join((part or "").strip().casefold() for part in parts)
        return hmac.digest(self.secret, normalize("NFC", message).encode(), "sha256").hex()

    @lru_cache(maxsize=4096)  # noqa: B019 (a process has one of these for each dataset)
    def person(self, site: str | None, participant_id: str) -> str:
        # 52 bits: Ego4D wants a number, and JavaScript reads no more.
        return f"p{self._of('person', site, participant_id)[:13]}"

    def group(self, site: str | None, group: str) -> str:
        return f"g{self._of('group', site, group)[:13]}"

    def content(self, sha256: str) -> str:
        return self._of("content", sha256)[:24]

    @property
    def dataset(self) -> str:
        return self._of("dataset")[:24]


def pseudonyms_of(dataset: Dataset) -> Pseudonyms:
    """The secret is made on first use."""
    if (secret := dataset.read(SECRET)) is None:
        if any(map(dataset.exists, DEPENDENTS)) and not dataset.exists(SECRET):
            raise EgoveilError(
                f"{dataset.url(SECRET)} is missing, and pseudonyms and withdrawals depend on it. "
                "Restore it from a backup."
            )
        dataset.update(SECRET, lambda stored: stored or secrets.token_hex(32).encode())
        secret = dataset.read(SECRET)
    if secret is None or len(secret.strip()) != 64:
        raise EgoveilError(f"{dataset.url(SECRET)} is damaged. Restore it from a backup.")
    return Pseudonyms(secret.strip())
