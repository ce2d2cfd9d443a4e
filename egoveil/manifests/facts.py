"""What a site says about a recording: who wore the camera, and what they agreed to."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

from egoveil.manifests.base import Frozen

Consent = Literal["masked", "faces", "none"]


def folded(name: str) -> str:
    """The same for two names that people, Windows and macOS take to be one."""
    return unicodedata.normalize("NFC", name).casefold()


class Person(Frozen):
    """What a participant says of themselves. Each of their recordings carries a copy."""

    name: str | None = None  # never released: kept so that free text can be searched for it
    age: str | None = None  # as typed: 34, or a range such as 30-39
    gender: str | None = None
    country: str | None = None
    occupation: str | None = None
    language: str | None = None
    ethnicity: str | None = None
    handedness: str | None = None


class Facts(Frozen):
    """The defaults are those of a recording that no sheet names: processed, never released."""

    participant_id: str | None = None  # names one person within one site
    consent: Consent | None = None
    audio: bool = False
    site: str | None = None
    scenario: str | None = None  # several are parted by "; "
    device: str | None = None
    group: str | None = None  # names one scene within one site
    stereo: bool = False
    recorded_on: str | None = None  # YYYY-MM-DD
    remove_s: tuple[tuple[float, float], ...] = ()  # canonical seconds that the wearer wants gone
    person: Person = Person()
    dispute: str | None = None  # why no consent counts although a sheet states one
    stated_in: tuple[tuple[str, str], ...] = ()  # a sheet's folder, and the file that it named


def within(facts: Facts, duration_s: float) -> Facts:
    """A span after the end is a slip, so what the wearer wanted removed is still there."""
    if all(start_s < duration_s for start_s, _ in facts.remove_s):
        return facts
    dispute = (
        f"a span to remove starts at {max(facts.remove_s)[0]:g} s, but the recording ends at "
        f"{duration_s:.1f} s. Write times as h:mm:ss from its start"
    )
    return facts.model_copy(update={"consent": None, "audio": False, "dispute": dispute})


def agreed(rows: Sequence[Facts]) -> Facts:
    """The facts of one content that is found under several names, some perhaps with no row.

    Rows that disagree give no consent, and every span that either wants removed goes.
    """
    if len(rows) == 1:
        return rows[0]
    given = set(rows)
    stated_in = {"stated_in": tuple(sorted({place for x in given for place in x.stated_in}))}
    said = {facts.model_copy(update=stated_in) for facts in given - {Facts()}}
    first, *others = sorted(said, key=Facts.model_dump_json) or [Facts()]
    differing = [name for name, value in first if any(getattr(x, name) != value for x in others)]
    if not differing:
        return first
    dispute = (
        f"copies of it have rows that differ in {', '.join(differing)}. "
        "Make the rows agree, or remove a copy"
    )
    spans = tuple(sorted({span for facts in (first, *others) for span in facts.remove_s}))
    return first.model_copy(
        update={"consent": None, "audio": False, "remove_s": spans, "dispute": dispute}
    )
