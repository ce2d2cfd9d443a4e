"""participants.csv: what participants say of themselves."""

import re
from collections.abc import Mapping, Sequence

from egoveil.manifests.facts import Person
from egoveil.manifests.typed import Row
from egoveil.transforms.sheets.tables import Report, folded, in_known_columns
from egoveil.transforms.sheets.values import text_in

COLUMNS = ("participant_id", "site", *Person.model_fields)
ALIASES = {
    "age_years": "age",
    "age_range": "age",
    "age_group": "age",
    "full_name": "name",
    "sex": "gender",
    "country_of_residence": "country",
    "job": "occupation",
    "profession": "occupation",
    "native_language": "language",
}
OLDEST = 120
UNKNOWN = Person()
People = Mapping[tuple[str, str], Person]  # by site ("" for any) and id, folded


def age_in(row: Row) -> str | None:
    text = text_in(row, "age")
    if text is None or not re.search(r"\d", text):
        return text  # such as "prefer not to say"
    if re.fullmatch(r"\d[\d.,]*(e\+?\d\d?)?", text, re.IGNORECASE):
        text = str(int(row.number_in("age")))
    plain = re.sub(r" ?[-\u2010-\u2015] ?", "-", text)
    if max(map(int, re.findall(r"\d+", plain))) > OLDEST:
        raise row.error("age", f"{text} is no age. Write years, such as 34 or 30-39")
    return plain


def read_people(rows: Sequence[Row], report: Report) -> People:
    people: dict[tuple[str, str], Person] = {}
    seen: dict[tuple[str, str], int] = {}
    for row in in_known_columns(rows, COLUMNS, ALIASES, report):
        with report.catching():
            if not (participant_id := text_in(row, "participant_id")):
                raise row.error("participant_id", "it is empty. Write the id that the site uses")
            key = folded(text_in(row, "site") or ""), folded(participant_id)
            if (first := seen.setdefault(key, row.number)) != row.number:
                cause = f"{participant_id} is in row {first} too. Keep one row for each person"
                raise row.error("participant_id", cause)
            said = {name: text_in(row, name) for name in Person.model_fields}
            people[key] = Person(**said | {"age": age_in(row)})
    return people


def person_of(people: People, site: str | None, participant_id: str | None) -> Person:
    wanted = folded(participant_id or "")
    return people.get((folded(site or ""), wanted)) or people.get(("", wanted)) or UNKNOWN
