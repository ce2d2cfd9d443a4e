"""Who has which recording open, and which recordings a user may open."""

import math
import threading
import time
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from egoveil.errors import UsageError
from egoveil.manifests.base import FPS
from egoveil.manifests.records import Record
from egoveil.portal.review.jobs import Jobs
from egoveil.portal.web import Reviewer, ThePortal
from egoveil.transforms.review.decide import ConflictError, MissingError, existing

CLAIM_S = 10 * 60
FASTEST_FRAMES_PER_S = 8 * FPS * 1.1


@dataclass
class Claim:
    name: str
    since_s: float
    used_s: float
    frames_played: int = 0


@dataclass
class Claims:
    """A courtesy that saves double work, so it is kept in memory. The log keeps edits safe."""

    _claims: dict[str, Claim] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def holder(self, video_uid: str) -> str | None:
        claim = self._claims.get(video_uid)
        return claim.name if claim and time.monotonic() - claim.used_s < CLAIM_S else None

    def take(self, video_uid: str, name: str, *, over: bool = False) -> Claim:
        with self._lock:
            holder, now = self.holder(video_uid), time.monotonic()
            if holder not in (None, name) and not over:
                raise ConflictError(f"{holder} has this recording open.")
            if video_uid not in self._claims or self._claims[video_uid].name != name:
                self._claims[video_uid] = Claim(name, now, now)
            self._claims[video_uid].used_s = now
            return self._claims[video_uid]

    def release(self, video_uid: str, name: str) -> None:
        with self._lock:
            if self.holder(video_uid) == name:
                self._claims[video_uid].used_s = -math.inf

    def count_played(self, video_uid: str, name: str, frames: int) -> None:
        claim = self.take(video_uid, name)
        possible = FPS + (time.monotonic() - claim.since_s) * FASTEST_FRAMES_PER_S
        if claim.frames_played + frames > possible:
            raise UsageError("That is more than can be watched in this time, even at 8x.")
        claim.frames_played += frames


@dataclass(frozen=True)
class Desk:
    jobs: Jobs
    claims: Claims = field(default_factory=Claims)


async def desk_of(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


def permitted(portal: ThePortal, user: Reviewer, video_uid: str) -> Record:
    """The record as stored now. Another site's recording looks the same as none."""
    record = existing(portal.dataset, video_uid)
    if not user.sees(record.facts.site):
        raise MissingError(video_uid)
    return record


TheDesk = Annotated[Desk, Depends(desk_of)]
TheRecord = Annotated[Record, Depends(permitted)]
