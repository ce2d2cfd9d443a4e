import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.manifests.annotations.choices import choices_for_dataset
from egoveil.manifests.annotations.release import ego4d_files, erase, leaks, released_tables
from egoveil.manifests.annotations.schema import cells
from egoveil.manifests.annotations.screening import clear, list_held
from egoveil.manifests.annotations.spans import touches
from egoveil.manifests.dataset import open_dataset, recording_path
from egoveil.transforms.annotations.importing import import_files
from tests.annotation_tools import add_video, frames_of, read_sheet, released, sheet


@pytest.fixture
def store(tmp_path):
    return open_dataset(tmp_path / "dataset", create=True)


@pytest.fixture
def load(store, tmp_path):
    def load(header, *rows):
        path = sheet(tmp_path / f"{header}.csv", f"video_uid {header}", *rows)
        (result,) = import_files([path], store.root)
        assert not result.problems
        return result

    return load


def texts(tables, kind="narrations", column="text"):
    return tables[kind][column].to_pylist() if kind in tables else []


def test_a_test_video_shows_its_tasks_and_no_answer(store, load):
    uid = add_video(store, {"a.mp4": 100})
    load("start_s text", (uid, 1, "secret"))
    load("start_s label", (uid, 2, "secret"))
    load("start_s end_s label", (uid, 3, 4, "secret"))
    load("start_s end_s verb noun narration", (uid, 5, 6, "secret", "secret", "secret"))
    load("start_s end_s query", (uid, 7, 8, "where?"))
    load("start_s end_s question answer", (uid, 9, 10, "what?", "secret"))
    load(
        "frame x0 y0 x1 y1 label track",
        *[(uid, 330, 1, 2, x, 4, "secret", "secret") for x in (3, 5)],
    )
    video = released(store, uid, "test_seen")
    tables = released_tables(store, [video])
    shown = {
        kind: [
            {k: v for k, v in x.items() if v is not None and "_id" not in k and "uid" not in k}
            for x in table.to_pylist()
        ]
        for kind, table in tables.items()
    }
    task = {"withheld": True}
    assert shown == {
        "segments": [task | {"benchmark": "action", "start_s": 5, "end_s": 6}],
        "boxes": [task | {"benchmark": "objects", "frame": 330, "start_s": 11}],
        "queries": [
            task | {"benchmark": "nlq", "text": "where?", "clip_start_s": 0, "clip_end_s": 100}
        ],
        "questions": [task | {"benchmark": "vqa", "start_s": 9, "end_s": 10, "text": "what?"}],
    }
    assert leaks(tables, [video]) == []
    whole = released_tables(store, [released(store, uid)])
    assert {leak.split()[3] for leak in leaks(whole, [video])} == set(whole)
    assert len(whole) == 6


def test_a_tasks_id_does_not_depend_on_its_answer(store, load):
    uid, ids = add_video(store, {"a.mp4": 100}), []
    for verb, start_s in (("take", 1), ("open", 2)):
        load("start_s end_s verb noun", (uid, 5, 6, verb, "cup"))
        load("start_s end_s query", (uid, start_s, 8, "where?"))
        ids.append(released_tables(store, [released(store, uid, "test")]))
    assert ids[0] == ids[1]


def test_each_family_has_its_own_test_set_and_narrations_heed_all(store, load):
    uid = add_video(store, {"a.mp4": 100})
    load("start_s text", (uid, 1, "secret"))
    rows = [(uid, 1, 2, name, name, "secret") for name in ("moments", "fho", "social", "own")]
    load("start_s end_s benchmark label narration", *rows)
    tables = released_tables(
        store, [released(store, uid, {"em": "test", "fho": "train", "av": "val"})]
    )
    assert list(tables) == ["segments"]
    assert sorted(cells(tables["segments"], "label", "text")) == [("fho", None), ("social", None)]


@pytest.mark.parametrize(
    ("offset_s", "left"), [(-60.0, ["at 10", "at 50"]), (70.0, ["at 50", "at 90"]), (None, [])]
)
def test_another_camera_of_a_test_scene_loses_the_same_stretch(store, load, offset_s, left):
    tested, other = add_video(store, {"a.mp4": 100}), add_video(store, {"b.mp4": 100})
    load("start_s text", *[(other, time_s, f"at {time_s}") for time_s in (10, 50, 90)])
    videos = [released(store, tested, "test", group="g", offset_s=0.0)]
    videos += [released(store, other, group="g", offset_s=offset_s)]
    assert texts(released_tables(store, videos)) == left
    apart = released_tables(store, [videos[0], replace(videos[1], group="h")])
    assert len(texts(apart)) == 3
    assert leaks(apart, videos) == [f"{3 - len(left)} rows of narrations overlap a test span"]
    assert not released_tables(store, [videos[0], replace(videos[1], group=None, copies=(tested,))])


def test_rows_that_their_file_calls_test_are_withheld_on_any_video(store, load):
    one, other = add_video(store, {"a.mp4": 100}), add_video(store, {"b.mp4": 100})
    load(
        "start_s end_s verb noun split", (one, 40, 50, "a", "b", "Test"), (one, 0, 5, "c", "d", "")
    )
    load(
        "start_s text",
        *[
            (uid, t, f"{name} {t}")
            for uid, name in ((one, "one"), (other, "other"))
            for t in (25, 45)
        ],
    )
    videos = [released(store, x, group="g", offset_s=t) for x, t in ((one, 0.0), (other, 20.0))]
    tables = released_tables(store, videos)
    assert sorted(texts(tables)) == ["one 25", "other 45"]
    assert texts(tables, "segments", "verb") == ["c", None]
    # The place of a moment is its answer, so no gap in the narrations may mark it.
    load("start_s end_s label split", (one, 70, 71, "cook", "test"))
    assert not texts(released_tables(store, videos))


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9))),
    st.integers(0, 30),
    st.integers(0, 5),
)
def test_touching_is_as_a_plain_search_finds_it(spans, start, length):
    spans = [(a, a + n) for a, n in spans]
    assert touches([start], [start + length], spans)[0] == any(
        a <= start + length and start <= b for a, b in spans
    )


def test_what_was_blanked_or_muted_after_import_is_not_told(store, load):
    uid = add_video(store, {"a.mp4": 100})
    load(
        "start_s text annotator",
        (uid, 5, "seen", "narrator-one"),
        (uid, 15, "blanked", "narrator-one"),
    )
    load(
        "start_s end_s transcript person",
        (uid, 30, 31, "heard", "guest"),
        (uid, 40, 41, "muted", "C"),
    )
    video = released(store, uid, blanked=frames_of([(10, 20)]), muted=frames_of([(40, 45)]))
    assert list(released_tables(store, [video])) == ["narrations"]
    tables = released_tables(store, [replace(video, has_audio=True)])
    assert texts(tables) == ["seen"]
    assert cells(tables["segments"], "transcript", "person") == [("heard", "1")]
    assert "narrator-one" not in str(tables["narrations"].to_pylist())


HELD = [
    "#C C waves at zoe",
    "#C C takes TESTPERSON's cup",
    "#C C reads P07 aloud",
    "#C C greets 测试者",
    "#C C types a.b@example.org",
    "#C C types ab (at) example (dot) org",
    "#C C dials +1 (555) 010-0199",
    "#C C dials 5 5 5 0 1 9 9",
    "#O Unlisted opens the door",
    "#C C hands a cup to Unlisted",
]
HARMLESS = [
    "#C C opens the zoetrope",
    "#O Man X talks to Woman Y",
    "#Summary C cooks. The oven is at 180 for 25 minutes",
    "#C C Picks 2 or 3 nuts",
]


def test_text_that_may_identify_someone_is_held_until_it_is_cleared(store, load, tmp_path):
    uid = add_video(store, {"a.mp4": 100}, participant_id="P07", name="测试者")
    add_video(store, {"b.mp4": 100}, name="Zoë van Testperson", consent="none")
    assert load("start_s text", *[(uid, n, x) for n, x in enumerate(HELD + HARMLESS)]).held == len(
        HELD
    )
    assert texts(released_tables(store, [released(store, uid)])) == HARMLESS

    path = tmp_path / "held.csv"
    assert [row["text"] for row in list_held(store.root, path)] == HELD
    rows = read_sheet(path)
    rows[-1]["clear"] = "Yes"
    assert clear(sheet(path, " ".join(rows[0]), *[x.values() for x in rows]), store.root) == (1, [])
    assert texts(released_tables(store, [released(store, uid)])) == HELD[-1:] + HARMLESS
    add_video(store, {"c.mp4": 100}, name="Unlisted")
    assert texts(released_tables(store, [released(store, uid)])) == HARMLESS


def test_a_withdrawn_person_stays_out_of_others_labels(store, load):
    gone = add_video(store, {"a.mp4": 100}, name="Testperson")
    stays = add_video(store, {"b.mp4": 100})
    load("start_s text", (stays, 1, "greets testperson"), (stays, 2, "sits"))
    answers = [(stays, n, 50, "object", "what?", f"thing {n}") for n in range(5)]
    answers += [
        (gone, 0, 9, "object", "what?", "heirloom"),
        (stays, 9, 50, "object", "?", "a@b.org"),
    ]
    load("start_s end_s type question answer", *answers)
    assert "heirloom" in str(
        [x for x in choices_for_dataset(store.root).rows if x["video_uid"] == stays]
    )

    erase(store, [gone])
    store.erase(recording_path(gone))
    kept = [
        store.read_table(x).to_pylist() if x.endswith("parquet") else store.read(x)
        for x in store.files()
    ]
    assert "heirloom" not in str(kept)
    assert str(kept).casefold().count("testperson") == 1
    tables = released_tables(store, [released(store, stays)])
    assert texts(tables) == ["sits"]
    for offered, answer, index in cells(tables["questions"], "choices", "answer", "answer_index"):
        assert sorted(offered) == [f"thing {n}" for n in range(5)]
        assert offered[index] == answer


def test_narration_json_reads_back_as_it_went_out(store, load, tmp_path):
    uid = add_video(store, {"a.mp4": 400})
    rows = [
        (uid, 0, 300, "#summary C cooks", 1),
        (uid, 2.5, "", '#C C says "hé"', 1),
        (uid, 301, "", "#O X sits", 2),
    ]
    load("start_s end_s text pass", *rows)
    tables = released_tables(store, [released(store, uid)])
    (path := tmp_path / "narration.json").write_bytes(ego4d_files(tables)["narration.json"])
    (one,) = json.loads(path.read_text())[uid]["narration_pass_1"]["narrations"]
    assert (one["timestamp_sec"], one["timestamp_frame"]) == (2.5, 75)

    again = open_dataset(tmp_path / "again", create=True)
    add_video(again, {"a.mp4": 400})
    import_files([path], again.root)
    assert released_tables(again, [released(again, uid)]) == tables
