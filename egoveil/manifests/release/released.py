"""A video as a release holds it, for those who decide which labels may go with it."""

from collections.abc import Mapping
from dataclasses import dataclass

from egoveil.manifests.base import Span


@dataclass(frozen=True, slots=True)
class Released:
    video_uid: str
    num_frames: int
    splits: Mapping[str, str]  # by family; every test split's name starts with "test"
    group: str | None = None  # the same for the cameras of one scene
    offset_s: float | None = None  # the scene's time at this video's first frame; None if unknown
    blanked: tuple[Span, ...] = ()
    muted: tuple[Span, ...] = ()
    has_audio: bool = False
    copies: tuple[str, ...] = ()  # released videos that share a source file with this one
