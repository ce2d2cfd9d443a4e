"""The table that maps verbs and nouns to classes, and the classes of a video's labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.annotations import sheets
from egoveil.manifests.annotations.schema import FIELDS, cells, with_columns
from egoveil.manifests.annotations.spans import is_kind, present
from egoveil.manifests.annotations.store import labelled, path_of, read_optional
from egoveil.manifests.base import Frozen
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.typed import Row, read_rows

Part = Literal["verb", "noun"]
CLASSES_PATH = "annotations/classes.json"
WORDS_NAME = "words.parquet"
MANY_SHOT_OVER = 100
PRONOUN = "it"  # stands for any pronoun, until the noun before it is known
WORDS = pa.schema([FIELDS["text"], FIELDS["verb"], FIELDS["nouns"], ("preposition", pa.string())])

CLASS = ("class", "class_key", "key", "label")
MEMBERS = ("word", "words", "verbs", "nouns", "instances", "group", "verb", "noun")


class Words(NamedTuple):
    verb: str | None
    nouns: tuple[str, ...]
    preposition: str | None = None  # the first one after the object


class Classes(Frozen):
    """Words of one part of speech."""

    by_word: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    by_id: dict[str, str] = {}  # noqa: RUF012 (for labels that give their class as a number)

    def of(self, word: str | None) -> str | None:
        """The class of the word, or else of its head: put-down as put, pan:frying as pan."""
        head, *rest = re.split("[:]" if ":" in (word or "") else "-", word or "")
        tries = word or "", *(f"{head}:{modifier}" for modifier in reversed(rest)), head, f"{head}s"
        return next(filter(None, map(self.by_word.get, tries)), None)


class ClassTable(Frozen):
    verb: Classes = Classes()
    noun: Classes = Classes()

    def verb_of(self, words: Words) -> str | None:
        """A row for the verb with what follows it, such as put+into or open+tap, comes first."""
        after = words.preposition, *(noun.partition(":")[0] for noun in words.nouns[:1])
        special = (self.verb.by_word.get(f"{words.verb}+{word}") for word in after)
        return next(filter(None, special), None) or self.verb.of(words.verb)


class ManyShot(NamedTuple):
    verbs: Mapping[str, int]  # samples by class
    nouns: Mapping[str, int]
    actions: Mapping[tuple[str, str], int]


def many_shot(samples: Mapping[tuple[str | None, str | None], int]) -> ManyShot:
    """Classes with over 100 training samples, and the actions that pair two of them.

    `samples` counts (verb class, noun class). One that lacks either is no training sample.
    """
    actions = {(verb, noun): n for (verb, noun), n in samples.items() if verb and noun}
    totals: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for (verb, noun), count in actions.items():
        totals[0][verb] += count
        totals[1][noun] += count
    verbs, nouns = ({x: n for x, n in one.items() if n > MANY_SHOT_OVER} for one in totals)
    return ManyShot(
        verbs, nouns, {x: n for x, n in actions.items() if x[0] in verbs and x[1] in nouns}
    )


def spelled(word: str, part: Part) -> str:
    """As `Words` has it: "turn on" is turn-on, and "cutting board" is board:cutting."""
    steps = word.casefold().replace("_", " ").split()
    return "-".join(steps) if part == "verb" else ":".join(steps[-1:] + steps[:-1])


def part_of(row: Row) -> Part:
    """From the column `kind`, or else from the name of the words' column or of the file."""
    hints = [row.cells["kind"]] if "kind" in row.cells else [*row.cells, row.url.rpartition("/")[2]]
    for hint in hints:
        if len(parts := set(re.findall("verb|noun", hint.casefold()))) == 1:
            return "verb" if "verb" in parts else "noun"
    raise row.error("kind", "it says neither verb nor noun. Write one of them")


def read_class_table(urls: Sequence[str]) -> ClassTable:
    """Our table of kind, word and class; EPIC-KITCHENS' lists of classes; or Ego4D's."""
    words: dict[Part, dict[str, str]] = {"verb": {}, "noun": {}}
    ids: dict[Part, dict[str, str]] = {"verb": {}, "noun": {}}
    for url in urls:
        for row in read_rows(url, [CLASS, MEMBERS]):
            if not (name := sheets.cell(row, CLASS).casefold()):
                continue
            part, members = part_of(row), sheets.cell(row, MEMBERS)
            if sheets.cell(row, columns := (f"{part}_id", "id", "class_id")):
                ids[part][str(row.whole_in(sheets.named(row, columns) or ""))] = name
            for member in re.split("[,;]", members.strip("[]")):
                word = spelled(member.strip(" '\""), part)
                # Published lists name a few words twice. There the first class stands.
                if word and words[part].setdefault(word, name) != name and "word" in row.cells:
                    raise row.error("class", f"{word} is also in {words[part][word]}. Keep one row")
    return ClassTable(**{x: Classes(by_word=words[x], by_id=ids[x]) for x in words})


def kept_class_table(dataset: Dataset) -> ClassTable:
    return ClassTable.model_validate_json(dataset.read(CLASSES_PATH) or b"{}")


def with_antecedents(parsed: Iterable[tuple[object, Words | None]]) -> Iterator[Words | None]:
    """A pronoun, or no noun at all, means the first noun of the same narrator's last narration."""
    last: dict[object, str] = {}
    for narrator, words in parsed:
        if words is None:
            yield None
            continue
        meant = (last.get(narrator) if x == PRONOUN else x for x in words.nouns or (PRONOUN,))
        if nouns := tuple(dict.fromkeys(filter(None, meant))):
            last[narrator] = nouns[0]
        yield words._replace(nouns=nouns)


def kept_words(dataset: Dataset, video_uid: str) -> dict[str, Words]:
    """What was found in each text on its own, by text."""
    stored = read_optional(dataset, path_of(video_uid, WORDS_NAME))
    found = [] if stored is None else cells(stored, *WORDS.names)
    return {text: Words(verb, tuple(nouns), after) for text, verb, nouns, after in found}


def pieces(word: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", word.casefold()))


def pieces_used(dataset: Dataset, video_uids: Iterable[str]) -> Iterator[set[str]]:
    """For each video, the pieces of the verbs and nouns in its labels."""
    for uid, rows in labelled(dataset, video_uids):
        found = set(kept_words(dataset, uid).values())
        said = {x for words in found for x in (words.verb, words.preposition, *words.nouns)}
        said.update(x for part in ("verb", "noun") for x in pc.unique(rows[part]).to_pylist())
        yield pieces(" ".join(filter(None, said)))


def forget_words(dataset: Dataset, video_uids: Collection[str]) -> None:
    """Take the words out of the table that these videos use, and no other does."""
    table = kept_class_table(dataset)
    listed = pieces(" ".join([*table.verb.by_word, *table.noun.by_word]))
    theirs = listed and listed & set().union(*pieces_used(dataset, video_uids))
    others = sorted(set(dataset.names("recordings")).difference(video_uids)) if theirs else ()
    for used in pieces_used(dataset, others):
        if not (theirs := theirs - used):
            break

    def without(classes: Classes) -> Classes:
        by_word = {x: name for x, name in classes.by_word.items() if theirs.isdisjoint(pieces(x))}
        emptied = set(classes.by_word.values()) - set(by_word.values())
        by_id = {x: name for x, name in classes.by_id.items() if name not in emptied}
        return Classes(by_word=by_word, by_id=by_id)

    def apply(stored: bytes | None) -> bytes:
        now = ClassTable.model_validate_json(stored or b"{}")
        return ClassTable(verb=without(now.verb), noun=without(now.noun)).model_dump_json().encode()

    if theirs:
        dataset.update(CLASSES_PATH, apply)


def with_narration_words(rows: pa.Table, known: Mapping[str, Words], table: ClassTable) -> pa.Table:
    """Narrations, in time order, with their words and classes. A noun comes from no other row."""
    if not known:
        return rows
    said = cells(rows, "narration_pass", "text", "is_summary")
    found = list(with_antecedents((n, None if sums else known.get(x)) for n, x, sums in said))
    classes = {
        words: (table.verb_of(words), [table.noun.of(noun) for noun in words.nouns])
        for words in set(found)
        if words
    }
    return with_columns(
        rows,
        verb=[words and words.verb for words in found],
        nouns=[words and words.nouns for words in found],
        verb_class=[words and classes[words][0] for words in found],
        noun_classes=[words and classes[words][1] for words in found],
    )


def with_label_classes(rows: pa.Table, table: ClassTable) -> pa.Table:
    """Labels that came with words and no classes get them from the table."""
    lacking = ~(
        is_kind(rows, "narrations") | present(rows, "verb_class") | present(rows, "noun_class")
    )
    parts: dict[Part, Classes] = {"verb": table.verb, "noun": table.noun}
    for part, classes in parts.items():
        if classes.by_word and len(words := pc.unique(rows[part]).drop_null()):
            names = pa.array([classes.of(spelled(x, part)) for x in words.to_pylist()], pa.string())
            looked_up = names.take(pc.index_in(rows[part], words))
            column = f"{part}_class"
            rows = with_columns(rows, **{column: pc.if_else(lacking, looked_up, rows[column])})
    return rows
