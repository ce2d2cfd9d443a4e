import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.errors import UsageError
from egoveil.manifests.annotations.agreement import agree, merge_boxes, merge_segments
from egoveil.manifests.annotations.choices import CHOICE_COLUMNS, answer_key, choices_for_file
from tests.annotation_tools import read_sheet, sheet
from tests.tools import egoveil

HEADER = "video_uid narration_id annotator start_s end_s"
SEGMENTS = st.tuples(st.integers(0, 9), st.integers(0, 6)).map(lambda x: (x[0] / 10, sum(x) / 10))


def test_the_two_closest_annotators_are_joined(tmp_path):
    times = [(0, 4), (1, 4), (1, 5), (8, 9)]
    rows = [("v", "n1", name, *span) for name, span in zip("abcd", times, strict=True)]
    rows += [("v", "n2", "a", "not visible", ""), ("v", "n3", "a", 0, 2), ("v", "n3", "b", "", "")]
    path = sheet(tmp_path / "in.csv", HEADER, *rows, ("v", "n3", "c", 5, 4))
    done = egoveil("annotations", "agree", path, "--out", tmp_path / "out.csv")
    assert done.returncode == 1
    assert "No annotator saw n2" in done.stdout
    assert "row 9: column end_s: it ends at 4 s" in done.stdout
    columns = ("start_s", "end_s", "agreement")
    merged = [[float(row[name]) for name in columns] for row in read_sheet(tmp_path / "out.csv")]
    assert merged == [[0, 4, 0.625], [0, 2, 0.5]]


def test_an_overlap_of_exactly_a_half_is_not_joined():
    assert merge_segments([(0.1, 0.3), (0.1, 0.5)])[0] == (0.1, 0.3)
    assert merge_segments([(0.1, 0.31), (0.1, 0.5)])[0] == (0.1, 0.5)


@given(st.lists(SEGMENTS, min_size=1, max_size=5), st.randoms())
def test_the_order_of_annotators_changes_nothing(segments, chance):
    (start_s, end_s), agreement = merged = merge_segments(segments)
    assert merge_segments(chance.sample(segments, len(segments))) == merged
    assert any(start_s <= a and b <= end_s for a, b in segments)
    assert 0 < agreement <= 1


def test_boxes_are_those_of_the_annotator_nearest_the_others(tmp_path):
    edges = {"a": (0, 12), "b": (2, 10), "c": (40, 50)}
    rows = [("v", "cup", x, f, a, 0, b, 10) for x, (a, b) in edges.items() for f in (0, 15)]
    path = sheet(tmp_path / "in.csv", "video_uid narration_id annotator frame x0 y0 x1 y1", *rows)
    merged = agree(path, tmp_path / "out.parquet").rows
    # a and b agree equally, and b's boxes are tighter.
    assert [(x["frame"], x["annotator"], x["x0"]) for x in merged] == [(0, "b", 2), (15, "b", 2)]
    assert merged[0]["agreement"] == pytest.approx(8 / 12, abs=1e-6)
    assert merge_boxes({"z": {0: [(0, 0, 1, 1)]}, "y": {0: [(0, 0, 1, 1)]}}) == ("y", 1)


def test_agree_guesses_nothing_and_spares_its_input(tmp_path):
    path = sheet(tmp_path / "in.csv", HEADER, ("v", "n", "a", 0, 1), ("v", "n", "A", 0, 2))
    with pytest.raises(UsageError, match="other times in row 2"):
        agree(path, tmp_path / "out.csv")
    with pytest.raises(UsageError, match="would replace"):
        agree(path, path)


@pytest.fixture
def questions(tmp_path):
    chance, types = random.Random(1), {"Action 1st": "act", "action_3rd": "act", "Color": "hue"}
    rows = [
        (
            kind,
            f"question {n}",
            chance.choice(["{}", "The {}.", "{} "]).format(f"{stem} {n % 7 + 10}"),
        )
        for n in range(100)
        for kind, stem in types.items()
    ]
    rows += [("count", f"how many {n}", ["0", "one", "Two", "3.0", "4"][n % 5]) for n in range(100)]
    return sheet(tmp_path / "questions.csv", "type question answer", *rows)


def test_five_distinct_options_from_the_types_own_pool_in_no_favoured_place(questions, tmp_path):
    drawn = choices_for_file(questions, tmp_path / "out.csv", seed=3)
    assert not drawn.problems
    for row in drawn.rows:
        keys = [answer_key(row[name]) for name in CHOICE_COLUMNS]
        assert len(set(keys)) == 5
        assert keys[row["answer_index"]] == answer_key(row["answer"])
        if row["type"] == "count":
            assert sorted(keys) == list("01234")
        else:
            assert len({key.split()[0] for key in keys}) == 1
    assert set(Counter(row["answer_index"] for row in drawn.rows).values()) == {80}
    assert set(Counter(x["answer_index"] for x in drawn.rows if x["type"] == "Color").values()) == {
        20
    }


def test_the_seed_decides_the_draw(questions, tmp_path):
    one, again, other = (choices_for_file(questions, tmp_path / "o.csv", x).rows for x in (1, 1, 2))
    assert one == again != other


def test_questions_that_cannot_have_five_options_are_reported(tmp_path):
    rows = [("who", "who?", "a man"), ("count", "how many?", 7), ("count", "how many?", 1)]
    path = sheet(tmp_path / "questions.csv", "type question answer", *rows)
    done = egoveil("annotations", "choices", path, "--out", tmp_path / "out.csv")
    assert done.returncode == 1
    assert "row 2: its type has 1 distinct" in done.stdout
    assert "row 3: a count is offered as 0 to 4" in done.stdout
    assert [bool(row["choice_0"]) for row in read_sheet(tmp_path / "out.csv")] == [
        False,
        False,
        True,
    ]
