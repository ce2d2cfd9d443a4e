"""Where the review of a recording stands. The decisions themselves are in its log."""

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
    watched_by: tuple[str, ...] = ()


class Review(Frozen):
    head: str = ""  # the name of the latest decision
    edits: str = ""  # changes whenever reviewers change what is to be hidden
    withheld: bool = False
    approval: Approval | None = None

    # The rest sums up the log and the watching, so that lists need read nothing else.
    scan_key: str = ""  # the scan that `tracks_waiting` counts in
    tracks_waiting: int = 0  # for a second person to agree to their removal
    additions_waiting: int = 0
    alone: bool = False  # a removal in force was made by one person
    sent_back: bool = False  # an audit has found a leak since the last approval
    audited_frames: int = 0  # over all of its approvals
    audit_leaks: int = 0
    audit_left: int = 0  # frames of the present approval's sample
    watched_share: float = 0.0
    active_s: float = 0.0  # that reviewers and auditors have spent on it
