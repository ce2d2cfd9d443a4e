"""The sheets that a site keeps beside its footage: who wore the camera, and what they agreed to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from egoveil.manifests.facts import Facts
from egoveil.manifests.typed import Row, TableError
from egoveil.transforms.cameras import Found, Skipped
from egoveil.transforms.sheets import ego4d
from egoveil.transforms.sheets.matching import Names
from egoveil.transforms.sheets.people import People, person_of, read_people
from egoveil.transforms.sheets.rows import assign, check_spelling, facts_of, read_own, said_in
from egoveil.transforms.sheets.tables import Problem, Report, rows_of, sheets_by_folder, slashed
from egoveil.transforms.sheets.values import day_comes_first


@dataclass(frozen=True)
class Described:
    recordings: tuple[Found, ...]  # Ego4D's sheets may group the files anew
    facts: Mapping[str, Facts]  # by first file; absent where there is no sheet
    rows: Mapping[str, Row]  # likewise
    left_out: tuple[Skipped, ...]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    folders: tuple[str, ...]  # that hold sheets


@dataclass(frozen=True)
class Folder:
    """What one folder's sheets hold."""

    url: str
    own: list[Row]
    videos: ego4d.Videos
    people: People


def read_folder(
    url: str, sheets: Mapping[str, str], recordings: Sequence[Found], report: Report
) -> Folder | None:
    """None if a sheet cannot be read at all."""
    own = videos = None
    people: People = {}
    with report.catching():
        own = read_own(sheets["recordings"], report) if "recordings" in sheets else []
        check_spelling(own, report)
    is_ego4d = {"video_metadata", "video_component_file"} <= sheets.keys()
    with report.catching():
        videos = ego4d.read_videos(sheets, recordings, report) if is_ego4d else ego4d.Videos()
    with report.catching():
        if "participants" in sheets:
            people = read_people(rows_of(sheets["participants"], ["participant_id"]), report)
        elif is_ego4d:
            people = read_people(ego4d.participant_rows(sheets, report), report)
    return None if own is None or videos is None else Folder(url, own, videos, people)


def regrouped(
    recordings: Sequence[Found], videos: ego4d.Videos
) -> tuple[list[Found], list[Skipped]]:
    taken = {entry.url for found in videos.found for entry in found.videos}
    claimed = taken | videos.left_out.keys()
    kept, left_out = [*videos.found], []
    for found in recordings:
        urls = [entry.url for entry in found.videos]
        if claimed.isdisjoint(urls):
            kept.append(found)
        else:
            why = "Ego4D's sheets name the rest of its recording, but not this file"
            left_out += [Skipped(x, videos.left_out.get(x, why)) for x in urls if x not in taken]
    return sorted(kept, key=lambda found: found.source), left_out


def is_below(url: str, folder: str) -> bool:
    return slashed(url).startswith(f"{folder}/")


def stated(
    folder: Folder, recordings: Sequence[Found], site: str | None, report: Report
) -> dict[str, tuple[Row, Facts]]:
    below = [
        x for x in recordings if is_below(x.source, folder.url) or x.source in folder.videos.rows
    ]
    own = assign(folder.own, Names(folder.url, below, folder.videos.ids), report)
    day_first = day_comes_first(row.cells.get("recorded_on", "") for row in folder.own)
    every = [*folder.own, *folder.videos.rows.values()]
    said = {id(row): said_in(row, day_first, report) for row in every}
    result = {}
    for source in (found.source for found in below):
        if rows := [*filter(None, (folder.videos.rows.get(source), own.get(source)))]:
            fields = {name: value for row in rows for name, value in said[id(row)].items()}
            person = person_of(
                folder.people, fields.get("site", site), fields.get("participant_id")
            )
            fields |= {"person": person, "stated_in": ((folder.url, source),)}
            result[source] = rows[-1], facts_of(rows, fields, report)
    return result


def describe(
    recordings: Sequence[Found], files: Iterable[str], site: str | None = None
) -> Described:
    """Read the sheets among `files`. Each describes the recordings below its own folder.

    `site` picks among the rows of participants.csv where a recording's row names none.
    """
    report, folders, left_out = Report(), [], []
    located = sheets_by_folder(files, report)
    for url, sheets in located.items():
        if folder := read_folder(url, sheets, recordings, report):
            folders.append(folder)
            if folder.videos.found or folder.videos.left_out:
                recordings, others = regrouped(recordings, folder.videos)
                left_out += others
    rows: dict[str, Row] = {}
    facts: dict[str, Facts] = {}
    for folder in folders:
        for source, (row, said) in stated(folder, recordings, site, report).items():
            if other := rows.get(source):
                cause = f"{other.url}, row {other.number}, names it too. Keep it in one sheet"
                report.add(row.error("file", cause))
            rows[source], facts[source] = row, said
    readable = {folder.url for folder in folders}
    for source in (found.source for found in recordings if found.source not in facts):
        if above := [url for url in folders_above(source) if url in located]:
            facts[source] = Facts()
            if readable.issuperset(above):
                sheet = located[above[0]].get("recordings") or located[above[0]]["video_metadata"]
                cause = f"no row of {sheet} names it, so it has no consent"
                report.add(f"{source}: {cause}. Add a row, or move it away.", stops_run=False)
    problems = tuple(dict.fromkeys(report.problems))
    notes = tuple(report.notes)
    return Described(tuple(recordings), facts, rows, tuple(left_out), problems, notes, (*located,))


def folders_above(url: str) -> list[str]:
    """The nearest first."""
    steps = slashed(url).split("/")
    return ["/".join(steps[:depth]) for depth in range(len(steps) - 1, 0, -1)]


def refuse_wrong(described: Described) -> None:
    """For `run`, which must not go on with a sheet that may mean something else."""
    if wrong := [problem.text for problem in described.problems if problem.stops_run]:
        raise TableError("\n".join(wrong))
