"""What a site says about a recording: who wore the camera, and what they agreed to."""

from typing import Literal

from egoveil.manifests.base import Frozen

Consent = Literal["masked", "faces", "none"]


class Facts(Frozen):
    """The defaults are those of a recording that no sheet names: processed, never released."""

    participant_id: str | None = None
    consent: Consent | None = None
    audio: bool = False
    site: str | None = None
    scenario: str | None = None
    device: str | None = None
    group: str | None = None
    stereo: bool = False
    recorded_on: str | None = None  # YYYY-MM-DD
    remove_s: tuple[tuple[float, float], ...] = ()  # canonical seconds that the wearer wants gone
