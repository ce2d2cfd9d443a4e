"""Where the review of a recording stands."""

from egoveil.manifests.base import Frozen
from egoveil.manifests.facts import Consent


class Approval(Frozen):
    """Holds only while the source, the revision and the video still have these hashes."""

    reviewer: str
    approved_at: str
    source_sha256: tuple[str, ...]
    revision: str
    video_sha256: str
    consent: Consent | None = None  # the terms that it was watched under
    audio: bool = False


class Review(Frozen):
    edits: str = ""  # changes whenever reviewers change what is to be hidden
    withheld: bool = False
    approval: Approval | None = None
