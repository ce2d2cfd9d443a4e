"""recordings.csv, participants.csv and Ego4D's sheets, as sites really keep them."""

import csv
import io
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil import partner
from egoveil.errors import UsageError
from egoveil.manifests.facts import Facts, Person, agreed
from egoveil.manifests.typed import Row, TableError
from egoveil.transforms.cameras import find
from egoveil.transforms.inputs import with_sheets
from egoveil.transforms.sheets.values import END_S, date_in, day_comes_first, spans_in
from tests.tools import egoveil
from tests.upload_tools import HEADER, clip, fill

FOOTAGE = {"day 1/GX010007.MP4": 10, "day 1/GX020007.MP4": 11, "café.mov": 12}
RECORDINGS = [
    ["file", "participant_id", "consent", "audio", "scenario", "recorded_on", "remove"],
    [
        "day 1/GX010007.MP4",
        "P01",
        "masked",
        "yes",
        "Cooking, Müller's",
        "2024-03-25",
        "0:05-0:07.5",
    ],
    ["café.mov", "12", "faces", "", "", "2024-02-01", ""],
]
PARTICIPANTS = [["participant_id", "age", "country"], ["P01", "34", "España"], ["12", "30-39", ""]]
EXPECTED = {
    "GX010007.MP4": Facts(
        participant_id="P01",
        consent="masked",
        audio=True,
        scenario="Cooking, Müller's",
        recorded_on="2024-03-25",
        remove_s=((5, 7.5),),
        person=Person(age="34", country="España"),
    ),
    "café.mov": Facts(
        participant_id="12", consent="faces", recorded_on="2024-02-01", person=Person(age="30-39")
    ),
}


def inputs_of(folder):
    return with_sheets(find([str(folder)]), [str(folder)])


def facts_in(folder):
    said = inputs_of(folder).facts
    return {Path(url).name: x.model_copy(update={"stated_in": ()}) for url, x in said.items()}


def saved(rows, separator=",", encoding="utf-8", above="", respell=None):
    text = io.StringIO()
    lines = [[(respell or {}).get(cell, cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=separator).writerows([*lines[:2], [""] * len(rows[0]), *lines[2:]])
    return (above + text.getvalue()).encode(encoding)


def cell(text):
    return Row("sheet", 2, {"x": text}, False), "x"


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"encoding": "utf-8-sig"},
        {"separator": ";", "encoding": "cp1252", "respell": {"0:05-0:07.5": "5-7,5"}},
        {"separator": "\t", "encoding": "utf-16"},
        {"above": "Our study, spring\r\n\r\n"},
        {"above": "sep=;\r\n", "separator": ";"},
        {"respell": {"participant_id": "Participant ID", "masked": " MASKED ", "yes": "TRUE"}},
        {"respell": {"2024-03-25": "25/03/2024", "2024-02-01": "01/02/2024"}},
        {"respell": {"2024-03-25": "3/25/24", "2024-02-01": "2/1/24"}},
        {"respell": {"2024-03-25": "25-Mar-24", "2024-02-01": "1.2.2024"}},
        {"respell": {"2024-03-25": "March 25, 2024", "2024-02-01": "45323"}},
        {"respell": {"2024-03-25": "2024/3/25 0:00", "2024-02-01": "20240201"}},
        {"respell": {"day 1/GX010007.MP4": ".\\Day 1\\gx010007.mp4", "café.mov": "cafe\u0301"}},
        {"respell": {"day 1/GX010007.MP4": "day 1/", "remove": "Spans to cut"}},
        {"respell": {"day 1/GX010007.MP4": "GX010007.MP4", "34": "34.0"}},
    ],
    ids=str,
)
def test_sheets_mean_the_same_however_they_are_saved(tmp_path, way):
    sheets = {
        "Recordings.CSV": saved(RECORDINGS, **way),
        "participants.csv": saved(PARTICIPANTS, **way),
    }
    assert facts_in(fill(tmp_path, FOOTAGE | sheets)) == EXPECTED


def test_workbooks_with_real_dates_and_numbers_are_read(tmp_path):
    typed = {"2024-03-25": datetime(2024, 3, 25), "12": 12, "34": 34, "yes": True}
    for name, rows in (("recordings", RECORDINGS), ("participants", PARTICIPANTS)):
        book = openpyxl.Workbook()
        for row in [["A title"], [], *rows]:
            book.active.append([typed.get(text, text) for text in row])
        book.save(tmp_path / f"{name}.xlsx")
    assert facts_in(fill(tmp_path, FOOTAGE)) == EXPECTED


@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(1, 999)), max_size=4), st.data())
def test_spans_are_read_back_in_any_spelling(spans, data):
    def spelt(s):
        ways = [f"{s}", f"{s // 60}:{s % 60:02}", f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}.0"]
        return data.draw(st.sampled_from(ways))

    dash = data.draw(st.sampled_from(["-", " - ", "\N{EN DASH}", " to "]))
    between = data.draw(st.sampled_from([";", "; ", ", ", "\n"]))
    text = between.join(f"{spelt(start)}{dash}{spelt(start + n)}" for start, n in spans)
    assert spans_in(*cell(text)) == tuple(sorted({(start, start + n) for start, n in spans}))


def test_what_is_not_surely_a_span_or_a_date_is_refused():
    assert spans_in(*cell("5:00-end")) == ((300, END_S),)
    for text in (
        "20-Oct",
        "2027-10-20",
        "10",
        "20-10",
        "1:75-2:00",
        "10-20 and the end",
        "10-20-30",
    ):
        with pytest.raises(TableError, match="row 2, column x"):
            spans_in(*cell(text))
    for text in (
        "01/02/2024",
        "24-03-04",
        "March 2024",
        "2024",
        "2024-02-30",
        "soon",
        "2024-25-03",
    ):
        with pytest.raises(TableError, match="Write it as 2024-03-25"):
            date_in(*cell(text), day_comes_first([text]))


def test_check_lists_every_problem_at_once_with_its_place(tmp_path):
    for number, name in enumerate("abcdef"):
        clip(tmp_path / f"{name}.mp4", seconds=0.1 + number / 10)
    (tmp_path / "link.mp4").symlink_to(__file__)
    rows = [
        f"{HEADER},audio,remove,sterio",
        "a.mp4,P1,yes,maybe,,yes",
        "b.mp4,,,",
        "c.mp4,p1,masked,,1:00:00-1:01:00",
        "c.mp4,P1,masked,,1:00:00-1:01:00",
        "../d.mp4,P1,masked",
        "e.mp5,P1,masked",
        "f.mp4,P2,masked\ncopy.mp4,P3,masked\ncut.mp4,P3,none",
    ]
    sheets = {"recordings.csv": "\n".join(rows), "participants.csv": "participant_id,age\nP1,1990"}
    fill(tmp_path, sheets | {"copy.mp4": (tmp_path / "f.mp4").read_bytes(), "cut.mp4": 9})
    done = egoveil("upload", tmp_path, "--check")
    assert done.returncode == 1
    for expected in (
        "recordings.csv, column sterio: there is no such column. Rename it to stereo",
        "recordings.csv, row 2, column consent: 'yes' is no consent. Write masked",
        "row 2, column audio",
        "row 3, column participant_id: it is empty",
        "row 3, column consent: it is empty",
        "row 4, column participant_id: p1 is P1 in row 2",
        "row 5, column file: row 4 names c.mp4 too",
        "row 5, column remove: a span to remove starts at 3600 s",
        "row 6, column file: ../d.mp4 leaves the folder",
        "row 7, column file: there is no recording e.mp5. Is it e.mp4?",
        "row 8, column file: copy.mp4 is the same footage",
        "participants.csv, row 2, column age",
        "d.mp4: no row of recordings.csv names it",
        "link.mp4: it is a link to a place outside",
        "cut.mp4: it is not a video",
    ):
        assert expected in done.stdout


def test_a_template_is_filled_from_the_footage_and_passes_once_consent_is_given(tmp_path):
    clip(tmp_path / "=a.mp4", options="-metadata creation_time=2024-03-25T10:00:00Z")
    assert partner.write_template(tmp_path) == (f"{tmp_path}/recordings.csv", 1)
    sheet = tmp_path / "recordings.csv"
    (row,) = csv.DictReader(io.StringIO(sheet.read_text("utf-8-sig")))
    assert (row["file"], row["recorded_on"], row["length"]) == ("./=a.mp4", "2024-03-25", "0:00:01")
    assert facts_in(tmp_path)["=a.mp4"].consent is None
    assert len(partner.check(tmp_path).problems) == 2
    sheet.write_bytes(sheet.read_bytes().replace(b"mp4,,", b"mp4,P1,masked"))
    assert partner.check(tmp_path).ok
    with pytest.raises(UsageError, match="never overwritten"):
        partner.write_template(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["=a.mp4", "recordings.csv"]


def test_a_row_for_a_file_is_the_exception_to_its_folders_row(tmp_path):
    rows = f"{HEADER}\nday,P1,faces\nday/b.mp4,P1,none\n"
    fill(tmp_path, {"day/a.mp4": 1, "day/b.mp4": 2, "c.mp4": 3, "recordings.csv": rows})
    consents = {name: facts.consent for name, facts in facts_in(tmp_path).items()}
    assert consents == {"a.mp4": "faces", "b.mp4": "none", "c.mp4": None}
    assert "c.mp4: no row" in inputs_of(tmp_path).warnings[0]
    fill(tmp_path, {"recordings.csv": rows.replace("b.mp4", "bb.mp4")})
    with pytest.raises(TableError, match=r"no recording day/bb\.mp4"):
        inputs_of(tmp_path)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"recordings.csv": "file,consent\na.mp4,masked"}, "lacks participant_id"),
        ({"recordings.csv": HEADER, "recordings.xlsx": ""}, "is beside it"),
        ({"recordings.csv": f"{HEADER}\na.mp4,P1,faces", "1/a.mp4": 1, "2/a.mp4": 2}, "could be"),
        ({"recordings.csv": f"{HEADER}\nGX020007.MP4,P1,none"} | FOOTAGE, "is part of the"),
        ({"recordings.csv": f"{HEADER},remove\n.,P1,masked,1-2"} | FOOTAGE, "covers 2 recordings"),
    ],
)
def test_run_refuses_a_sheet_that_may_mean_something_else(tmp_path, files, words):
    with pytest.raises(TableError, match=words):
        inputs_of(fill(tmp_path, files))


def test_copies_whose_rows_disagree_have_no_consent_and_lose_every_span():
    one = Facts(participant_id="P1", consent="faces", audio=True, remove_s=((1, 2),))
    other = Facts(participant_id="P1", consent="masked", remove_s=((5, 6),))
    assert agreed([one, Facts(), one]) == one
    both = agreed([one, other])
    assert both == agreed([other, one])
    assert (both.consent, both.audio, both.remove_s) == (None, False, ((1, 2), (5, 6)))
    assert "consent" in both.dispute


EGO4D = {
    "v1/second.mp4": 1,
    "v1/start.mp4": 2,
    "v1/secret.mp4": 3,
    "v1/gaze_overlay.mp4": 4,
    "v2/start.mp4": 5,
    "video_metadata.csv": "university_video_id,university_video_folder_path,"
    "number_video_components,start_date_recorded_utc,recording_participant_id,device_id,"
    "video_device_settings,physical_setting_id,video_scenario_ids\n"
    'one,s3://their-bucket/raw/v1,3.0,2020-11-03 10:00:00.5,P7,2,{},,"[1, 9]"\n'
    "two,/data/v2/,1,,P8,,,,\n",
    "video_component_file.csv": "university_video_id,video_component_relative_path,"
    "component_index,is_redacted\n"
    "one,second.mp4,2,false\none,start.mp4,0,\none,secret.mp4,1,TRUE\ntwo,start.mp4,0,0\n",
    "auxiliary_video_component_data_file.csv": "university_video_id,component_index,"
    "component_type_id,video_component_relative_path\none,0,5,gaze_overlay.mp4\n",
    "participant_data.csv": 'participant_id,participant_metadata\nP7,"{""Age"": 41}"\n',
    "synchronized_videos.csv": "video_grouping_id,synchronization_metadata,associated_videos\n"
    'g,{},"{""one"": 0, ""two"": 1.5}"\n',
    "scenario.csv": "scenario_id,name\n1,Washing up\n",
}


def test_ego4d_sheets_are_read_and_consent_must_be_added(tmp_path):
    found = inputs_of(fill(tmp_path, EGO4D))
    names = [[url.removeprefix(f"{tmp_path}/") for url in x.urls] for x in found.recordings]
    assert names == [["v1/start.mp4", "v1/second.mp4"], ["v2/start.mp4"]]
    assert [facts.consent for facts in found.facts.values()] == [None, None]
    assert "Ego4D's sheets state none" in partner.check(tmp_path).problems[0]

    partner.write_template(tmp_path)
    sheet = tmp_path / "recordings.csv"
    sheet.write_bytes(sheet.read_bytes().replace(b"P7,", b"P7,masked"))
    assert "row 3, column consent" in partner.check(tmp_path).problems[0]
    fill(tmp_path, {"recordings.csv": f"{HEADER}\none,,masked\nv2,,none"})
    checked = partner.check(tmp_path)
    assert not checked.problems
    assert checked.parcel.facts(checked.parcel.recordings[0]) == Facts(
        participant_id="P7",
        consent="masked",
        device="Ego4D device 2",
        scenario="Washing up; Ego4D scenario 9",
        group="g",
        recorded_on="2020-11-03",
        person=Person(age="41"),
    )


def test_an_ego4d_video_that_lacks_a_component_is_a_problem(tmp_path):
    listed = EGO4D["video_component_file.csv"].replace("one,second.mp4,2,false\n", "")
    with pytest.raises(TableError, match="row 2, column number_video_components"):
        inputs_of(fill(tmp_path, EGO4D | {"video_component_file.csv": listed}))
