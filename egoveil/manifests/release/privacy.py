"""What may be said in public: of text that people typed, and of who the participants are."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

import pyarrow as pa

from egoveil.manifests.facts import Facts, Person
from egoveil.manifests.release.schemas import MANIFESTS

IDENTIFYING = {
    "an e-mail address": r"[\w.+-]@[\w-]+\.\w",
    "a path": r"^/\w|\w://|\b[a-z]:\\|\\\\",
    "a file name": r"\w\.(mp4|mov|mkv|avi|mts|webm|lrv|360|csv|xlsx|json)\b",
    "an exact date": r"(?<!\d)((19|20)\d\d[-/._]\d\d?[-/._]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d)",
    "a long number": r"\d{7}|\+\d[\d ()-]{7}",
}
# Reviewers can type their own words, which may say what it was that they hid.
LABELS = frozenset({"face", "plate", "screen", "document", "address", "tattoo", "reflection"})
REASONS = frozenset({"wearer's request", "reviewer"})
SMALLEST_GROUP = 5
ATTRIBUTES = ("age", "gender", "country", "occupation", "language", "ethnicity", "handedness")
OTHER, NOT_STATED = "other", "not stated"


@lru_cache(maxsize=4096)
def identifying(text: str) -> str | None:
    """What the text holds that could point to a person, if anything."""
    found = (what for what, form in IDENTIFYING.items() if re.search(form, text, re.IGNORECASE))
    return next(found, None)


@lru_cache(maxsize=4096)
def words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def sayable(text: str | None, facts: Facts) -> str | None:
    """A cell of the site's sheet, unless it gives away the wearer, a file or a day."""
    if not text or identifying(text):
        return None
    # A bare number or letter as an id is in too many innocent texts, such as GoPro 7.
    own = (x for x in (facts.participant_id, facts.person.name) if x and x[1:] and not x.isdigit())
    return None if any(words(x) in words(text) for x in own) else text


def age_band(age: str) -> str:
    """The decade of an age. A range that was typed stays as it is."""
    if re.fullmatch(r"\d{1,3}([.,]\d+)?", age):
        decade = min(int(re.split("[.,]", age)[0]) // 10 * 10, 80)
        return "80 or more" if decade == 80 else f"{decade}-{decade + 9}"
    return re.sub(r"\s*(?:[-\N{EN DASH}]|to)\s*(?=\d)", "-", age)


def answer(people: Iterable[Person], attribute: str) -> str:
    """From all copies of one person's answers, since not every sheet may have had them."""
    text = min(filter(None, (getattr(person, attribute) for person in people)), default="")
    text = " ".join(text.casefold().split())
    if not text or identifying(text):
        return NOT_STATED
    return age_band(text) if attribute == "age" else text


def merged(counts: Counter[str]) -> dict[str, int]:
    """With no group under the limit, also none that subtracting from the total would show."""
    ranked = [name for name, _ in sorted(counts.items(), key=lambda x: (-x[1], x[0]))]
    shown = [name for name in ranked if counts[name] >= SMALLEST_GROUP and name != OTHER]
    while shown and 0 < counts.total() - sum(counts[name] for name in shown) < SMALLEST_GROUP:
        shown.pop()
    if not set(shown) - {NOT_STATED}:
        return {}
    groups = {name: counts[name] for name in sorted(shown)}
    rest = counts.total() - sum(groups.values())
    return groups | ({OTHER: rest} if rest else {})


def demographics(people: Iterable[tuple[str, Person]]) -> pa.Table:
    """From the pseudonym and the answers that each video carries."""
    copies: Mapping[str, set[Person]] = defaultdict(set)
    for pseudonym, person in people:
        copies[pseudonym].add(person)
    rows = [
        {"attribute": attribute, "value": value, "participants": number}
        for attribute in ATTRIBUTES
        for value, number in merged(Counter(answer(x, attribute) for x in copies.values())).items()
    ]
    return pa.Table.from_pylist(rows, MANIFESTS["demographics"])
