"""recordings.csv: from its rows to the facts of each recording."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from egoveil.manifests.facts import Facts
from egoveil.manifests.typed import Row, TableError
from egoveil.transforms.sheets import values
from egoveil.transforms.sheets.matching import Match, Names, NotThereError
from egoveil.transforms.sheets.tables import Report, folded, in_known_columns, rows_of

REQUIRED = ("file", "participant_id", "consent")
OPTIONAL = ("audio", "site", "scenario", "device", "group", "stereo", "recorded_on", "remove")
UNREAD = ("length", "notes")  # for the site's own eyes
ALIASES = {"date": "recorded_on", "recorded": "recorded_on", "scenarios": "scenario"}
# Whatever a site calls the spans to remove, they must not pass for a column of notes.
REMOVAL = re.compile(r"remov|redact|span|blank|delet|eras|exclu|omit|(^|_)(cuts?|trim)(_|$)")


def read_own(url: str, report: Report) -> list[Row]:
    rows = rows_of(url, REQUIRED)
    removal = {name: "remove" for row in rows[:1] for name in row.cells if REMOVAL.search(name)}
    aliases = {
        name: meant for name, meant in ALIASES.items() if rows and meant not in rows[0].cells
    }
    return in_known_columns(rows, REQUIRED + OPTIONAL + UNREAD, aliases | removal, report)


def said_in(row: Row, day_first: bool | None, report: Report) -> dict[str, Any]:
    """Fields of Facts, from the cells that are filled."""
    readers: dict[str, Callable[[Row, str], Any]] = {
        "consent": values.consent_in,
        "audio": Row.yes_in,
        "stereo": Row.yes_in,
        "recorded_on": lambda row, column: values.date_in(row, column, day_first),
        "remove": values.spans_in,
    }
    said = {}
    for column, text in row.cells.items():
        if text and column not in ("file", *UNREAD):
            try:
                value = readers.get(column, values.text_in)(row, column)
                said["remove_s" if column == "remove" else column] = value
            except TableError as error:
                report.add(error)
    return said


def assign(rows: Sequence[Row], names: Names, report: Report) -> dict[str, Row]:
    """The row of each recording, by its first file. One for the file wins over its folder's."""
    matches: list[tuple[Row, Match]] = []
    missing: list[TableError] = []
    for row in rows:
        try:
            if not row.cells["file"]:
                raise row.error("file", "it is empty. Name a recording's first file or its folder")
            matches.append((row, names.match(row)))
        except NotThereError as error:
            missing.append(error)
        except TableError as error:
            report.add(error)
    # A row that was meant as the exception to its folder's must not be lost to a slip.
    shared = any(len(match.sources) > 1 for _, match in matches)
    for absent in missing:
        report.add(absent, stops_run=shared)
    chosen: dict[str, Row] = {}
    seen: dict[tuple[str, ...], int] = {}
    for row, match in sorted(matches, key=lambda pair: pair[1].rank):
        if (other := seen.setdefault(match.sources, row.number)) != row.number:
            cause = f"row {other} names {names.paths[match.sources[0]]} too. Keep one row for it"
            report.add(row.error("file", cause))
        if len(match.sources) > 1 and row.cells.get("remove"):
            cause = (
                f"the row covers {len(match.sources)} recordings. Give the one meant its own row"
            )
            report.add(row.error("remove", cause))
        chosen |= dict.fromkeys(match.sources, row)
    return chosen


def facts_of(rows: Sequence[Row], said: dict[str, Any], report: Report) -> Facts:
    """`said` is what the rows say together. The last of them is where a gap is to be filled."""
    row = rows[-1]
    if not any(one.cells.get("participant_id") for one in rows):
        cause = "it is empty. Write the id that the site uses for the wearer"
        report.add(row.error("participant_id", cause), stops_run=False)
        said = said | {"consent": None}  # or nobody could ever withdraw it
    if not any(one.cells.get("consent") for one in rows):
        cause = f"it is empty. Write {values.CONSENTS}"
        if "file" not in row.cells:
            cause = "Ego4D's sheets state none. `egoveil upload FOLDER --template` writes a "
            cause += "recordings.csv to give it in"
        report.add(row.error("consent", cause), stops_run=False)
    return Facts(**said)


def check_spelling(rows: Sequence[Row], report: Report) -> None:
    first: dict[tuple[str, str], Row] = {}
    for row in rows:
        typed = row.cells["participant_id"]
        other = first.setdefault((folded(row.cells.get("site", "")), folded(typed)), row)
        if other.cells["participant_id"] != typed:
            cause = f"{typed} is {other.cells['participant_id']} in row {other.number}"
            report.add(row.error("participant_id", f"{cause}. Spell each person's id one way"))
