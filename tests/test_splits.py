import csv
import random
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.errors import UsageError
from egoveil.manifests.split_files import read_items, split
from egoveil.manifests.splits import SCHEMES, UNSEEN, Item, assign, is_label, shares_of
from tests.tools import egoveil

ROWS = st.lists(
    st.tuples(st.floats(1, 4000), st.integers(0, 9), st.sets(st.integers(0, 25), max_size=2)),
    min_size=1,
    max_size=40,
)
ANY_SCHEME = st.sampled_from(list(SCHEMES))


def items_of(rows):
    return [Item(f"v{n}", s, f"p{p}", tuple(map(str, ties))) for n, (s, p, ties) in enumerate(rows)]


def assert_whole(items, labels, scheme):
    together, sides = defaultdict(set), defaultdict(set)
    for item in (item for item in items if item.video_uid in labels):
        assert is_label(scheme, labels[item.video_uid])
        sides[item.person].add(labels[item.video_uid] == UNSEEN)
        for tie in item.ties:
            together[tie].add(labels[item.video_uid])
    assert all(len(found) == 1 for found in [*together.values(), *sides.values()])


def shares(scheme, items, labels):
    return shares_of(scheme, [(labels[item.video_uid], item.duration_s) for item in items])


@given(ROWS, ANY_SCHEME, st.integers(0, 99))
def test_no_group_is_ever_parted_and_the_order_of_rows_does_not_count(rows, scheme, seed):
    items = items_of(rows)
    result = assign(items, scheme, seed)
    assert len(result.labels) == len(items)
    assert_whole(items, result.labels, scheme)
    assert assign(reversed(items), scheme, seed) == result


@given(ROWS, ANY_SCHEME, st.data())
def test_adding_videos_moves_none_and_parts_no_group(rows, scheme, data):
    items = items_of(rows)
    old = items[: data.draw(st.integers(1, len(items)))]
    before = assign(old, scheme, 1).labels
    after = assign(items, scheme, 2, before)
    assert before.items() <= after.labels.items()
    assert len(after.labels) + len(after.torn) == len(items)
    assert_whole(items, after.labels, scheme)


def test_a_video_that_is_away_still_holds_its_scene_and_its_person():
    away = [Item("a", 0, "ann", ("scene",)), Item("b", 0, "bo")]
    kept = {"a": ("test_seen",), "b": UNSEEN}
    now = [Item("c", 9, "cy", ("scene",)), Item("d", 9, "bo")]
    assert assign(now, "epic", 0, kept, away).labels == {"c": ("test_seen",), "d": UNSEEN}


def test_a_new_video_that_ties_two_splits_is_left_out():
    items = [Item("a", 9, "p", ("x",)), Item("b", 9, "q", ("y",)), Item("0", 9, "r", ("x", "y"))]
    kept = {"a": ("train",) * 3, "b": ("test",) * 3}
    result = assign(items, "ego4d", 0, kept)
    assert (result.labels, result.torn) == (kept, ["0"])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_shares_are_of_hours_and_stay_met_as_the_dataset_grows(scheme):
    draw = random.Random(1)
    items = [Item(f"v{n:03}", draw.lognormvariate(6, 1.2), f"p{n // 10}") for n in range(600)]
    labels = {}
    for size in (300, 450, 600):
        labels = assign(items[:size], scheme, 3, labels).labels
        assert all(share.met for share in shares(scheme, items[:size], labels))
    assert assign(items, scheme, 4).labels != assign(items, scheme, 5).labels


def test_with_too_few_videos_training_comes_first():
    for size in (1, 2):
        labels = assign([Item(f"v{n}", 9 + n, "p") for n in range(size)], "ego4d", 0).labels
        assert all("train" in family for family in zip(*labels.values(), strict=True))


def test_eight_scenes_fold_as_four_two_two():
    items = [Item(f"v{n}", 400 + 9 * (n // 2), f"p{n % 2}", (f"s{n // 2}",)) for n in range(16)]
    labels = assign(items, "folds", 0).labels
    for fold in range(3):
        assert Counter(x[fold] for x in labels.values()) == {"train": 8, "val": 4, "test": 4}
    assert all(label.count("test") <= 1 for label in labels.values())


def test_epic_meets_the_papers_shares_on_its_own_videos(test_data):
    with (test_data / "metadata/epic55/EPIC_video_info.csv").open() as file:
        items = [
            Item(r["video"], float(r["duration"]), r["video"][:3]) for r in csv.DictReader(file)
        ]
    assert len(items) == 432
    for seed in range(20):
        labels = assign(items, "epic", seed).labels
        found = {share.split: share.share for share in shares("epic", items, labels)}
        assert found["test_seen"] == pytest.approx(0.20, abs=0.01)
        assert found["test_unseen"] == pytest.approx(0.07, abs=0.01)
        people = defaultdict(set)
        for item in items:
            people[labels[item.video_uid][0]].add(item.person)
        assert not people["test_unseen"] & (people["train"] | people["test_seen"])
        assert people["test_seen"] <= people["train"]
        assert len(people["test_seen"]) >= 0.85 * len(people["train"])


def write_table(path, size):
    rows = [f"v{n},P{n % 7},{60 + n * 37 % 500},{f'g{n // 2}' * (n < 8)}" for n in range(size)]
    path.write_text("\n".join(["video_uid,participant_id,duration_s,group", *rows]))
    return path


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_splitting_a_grown_table_into_the_same_file_moves_nothing(tmp_path, scheme, name):
    before = split(write_table(tmp_path / "t.csv", 30), tmp_path / name, scheme=scheme, seed=1)
    after = split(write_table(tmp_path / "t.csv", 60), tmp_path / name, scheme=scheme, seed=2)
    assert before.labels.items() <= after.labels.items()
    assert (after.kept, len(after.labels)) == (30, 60)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "t.csv"]


def test_the_command_writes_folds_and_says_which_shares_it_missed(tmp_path):
    table, out = write_table(tmp_path / "t.csv", 6), tmp_path / "out.csv"
    done = egoveil("split", table, "--scheme", "folds", "--seed", 1, "--out", out)
    assert done.returncode == 0, done.stderr
    assert "not met: 25% wanted" in done.stdout
    assert list(read(out)[0]) == ["video_uid", "split", "fold"]
    assert Counter(row["fold"] for row in read(out)) == {"1": 6, "2": 6, "3": 6}


def test_parquet_with_numbers_for_ids_splits_as_its_csv_does(tmp_path):
    rows = [{"Video UID": n, "participant_id": n % 5, "duration_s": 9.5 + n} for n in range(30)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    lines = [";".join(map(str, row.values())).replace(".", ",") for row in rows]
    (tmp_path / "t.csv").write_text("\n".join(["video_uid;participant_id;duration_s", *lines]))
    for name in ("t.parquet", "t.csv"):
        split(tmp_path / name, tmp_path / f"{name}.csv", scheme="epic")
    assert read(tmp_path / "t.parquet.csv") == read(tmp_path / "t.csv.csv")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a,,5", "row 2, column participant_id: it is empty"),
        ("a,p,-5", "row 2, column duration_s"),
        ("a,p,long", "not a number"),
        ("a,p,5\na,q,5", "row 3, column video_uid: a has two rows"),
        ("", "no rows"),
    ],
)
def test_a_bad_table_is_refused_by_row(tmp_path, rows, words):
    (tmp_path / "t.csv").write_text(f"video_uid,participant_id,duration_s\n{rows}")
    with pytest.raises(UsageError, match=words):
        split(tmp_path / "t.csv", tmp_path / "out.csv", scheme="epic")
    assert not (tmp_path / "out.csv").exists()


def test_a_point_among_decimal_commas_is_not_taken_for_a_decimal_point(tmp_path):
    header, table = "video_uid;participant_id;duration_s", tmp_path / "t.csv"
    table.write_text(f"{header}\na;p;12.125\nb;p;1.5")
    assert [item.duration_s for item in read_items(str(table))] == [12.125, 1.5]
    table.write_text(f"{header}\na;p;12.125\nb;p;1,5")
    with pytest.raises(UsageError, match=r"row 2.*12\.125 is ambiguous"):
        read_items(str(table))


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "mine.csv").write_text("a,b\n1,2")
    with pytest.raises(UsageError, match="--fresh"):
        split(write_table(tmp_path / "t.csv", 9), tmp_path / "mine.csv", scheme="epic")
    assert (tmp_path / "mine.csv").read_text() == "a,b\n1,2"
