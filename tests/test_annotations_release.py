"""Labels through a real release."""

import json

import pyarrow.parquet as pq
import pytest

from egoveil.errors import UsageError
from egoveil.manifests.annotations import classes
from egoveil.manifests.annotations.choices import choices_for_dataset
from egoveil.manifests.annotations.scoring import score
from egoveil.manifests.release.ledger import kept_splits
from egoveil.transforms.annotations.importing import import_files, remove_file
from egoveil.transforms.release.verify import verify
from egoveil.transforms.release.withdraw import plan_withdrawal, withdraw
from tests.annotation_tools import sheet
from tests.release_tools import holding, release_here

FAMILY = {"nlq": "em", "moments": "em", "lta": "fho", "sta": "fho", "av": "av"}


def label(study, uids, folder):
    """Each label is a word of its own, which says its video and its benchmark."""
    box = (1, 2, 30, 40)
    tables = {
        "start_s text": lambda x: [
            (0.5, f"#C C zz{x}narration"),
            (0.6, "#C C greets quillfeather"),
        ],
        "benchmark start_s label": lambda x: [("av", 0.5, f"zz{x}av")],
        "benchmark start_s end_s label": lambda x: [("moments", 0.1, 0.5, f"zz{x}moments")],
        "benchmark start_s end_s verb noun": lambda x: [("lta", 0.1, 0.5, f"zz{x}lta", "cup")],
        "benchmark frame x0 y0 x1 y1 noun": lambda x: [("sta", 3, *box, f"zz{x}sta")],
        "start_s end_s query": lambda x: [(0.123456, 0.654321, "where?")],
        "start_s end_s type question answer": lambda x: [
            (0, 1, "who", "who?", f"zz{x}vqa"),
            (0, 1, "count", "how many?", 3),
        ],
    }
    files = []
    for number, (header, rows) in enumerate(tables.items()):
        given = [(uid, "annotator-zed", *row) for x, uid in uids.items() for row in rows(x)]
        files.append(
            sheet(folder / f"secret-{number}.csv", f"video_uid annotator {header}", *given)
        )
    assert not any(result.problems for result in import_files(files, study.root))


@pytest.mark.parametrize("scheme", ["ego4d", "folds"])
def test_a_search_of_a_release_finds_no_withheld_label(study, uids, tmp_path, scheme):
    label(study, uids, tmp_path)
    layout = "ego4d" if scheme == "ego4d" else "egoveil"
    release_here(study, tmp_path / "out", layout=layout, scheme=scheme, clips=False)
    splits, outcomes = kept_splits(study), set()
    for name, uid in uids.items():
        for benchmark in ("narration", "moments", "lta", "sta", "av", "vqa"):
            family = FAMILY.get(benchmark)
            is_test = "test" in (
                [splits[uid][family]] if family in splits[uid] else splits[uid].values()
            )
            assert bool(holding(tmp_path / "out", f"zz{name}{benchmark}")) != is_test
            outcomes.add(is_test)
    assert outcomes == {True, False}
    assert not holding(tmp_path / "out", "quillfeather", "annotator-zed", "secret-")
    assert not any(verdict.faults for verdict in verify(tmp_path / "out"))

    (queries,) = (tmp_path / "out").rglob("queries.parquet")
    tasks = [row for row in pq.read_table(queries).to_pylist() if row["withheld"]]
    assert {row["start_s"] for row in tasks} == {None}
    guesses = [(row["annotation_id"], 0.12, 0.65) for row in tasks]
    scores = score(sheet(tmp_path / "s.csv", "annotation_id start_s end_s", *guesses), study.root)
    assert (scores.answers, scores.measures["recall@1, IoU 0.5"]) == (len(tasks), 1)


def test_released_narrations_reach_the_export_and_the_report(study, uids, tmp_path):
    label(study, uids, tmp_path)
    choices_for_dataset(study.root)
    release_here(study, tmp_path / "out", layout="ego4d", clips=False)
    training = {uid for uid, own in kept_splits(study).items() if "test" not in own.values()}
    (export,) = (tmp_path / "out").rglob("narration.json")
    assert set(json.loads(export.read_text())) == training
    assert any(path.endswith(".html") for path in holding(tmp_path / "out", "Narrations a minute"))


def test_labels_go_out_under_one_scheme_only(study, uids, tmp_path):
    def release(scheme):
        return release_here(study, tmp_path / scheme, scheme=scheme, clips=False).contents

    release("folds"), release("epic")  # with no labels, any number of schemes will do
    rows = [(uid, 0.5, "#C C stirs") for uid in uids.values()]
    file = sheet(tmp_path / "n.csv", "video_uid start_s text", *rows)
    import_files([file], study.root)
    with pytest.raises(UsageError, match="go with the scheme epic"):
        release("folds")
    assert "narrations" in release("epic").annotations
    remove_file(file, study.root)  # they could be imported again after a release without them
    with pytest.raises(UsageError, match="go with the scheme epic"):
        release("folds")


def test_a_withdrawal_takes_the_words_that_only_they_used_out_of_the_classes(study, uids, tmp_path):
    said = [("long", "zzwhisk", "zzblue cup"), ("long", "stir", "pot"), ("mute", "stir", "cup")]
    rows = [(uids[name], 0.1, 0.5, verb, noun) for name, verb, noun in said]
    import_files(
        [sheet(tmp_path / "a.csv", "video_uid start_s end_s verb noun", *rows)], study.root
    )
    verbs = {"zzwhisk": "zzwhisk", "stir": "mix", "unused": "mix"}
    table = classes.ClassTable(
        verb=classes.Classes(by_word=verbs, by_id={"1": "zzwhisk", "2": "mix"}),
        noun=classes.Classes(by_word={"cup:zzblue": "cup", "cup": "cup"}),
    )
    study.write(classes.CLASSES_PATH, table.model_dump_json().encode())
    withdraw(plan_withdrawal(study.root, video=uids["long"]))
    assert not holding(study.root, "zzwhisk", "zzblue")
    left = classes.kept_class_table(study)
    assert [*left.verb.by_word, *left.verb.by_id, *left.noun.by_word] == [
        "stir",
        "unused",
        "2",
        "cup",
    ]


def test_a_withdrawal_erases_the_labels_from_the_dataset(study, uids, tmp_path):
    label(study, uids, tmp_path)
    choices_for_dataset(study.root)
    assert holding(study.root, "zzlong")
    withdraw(plan_withdrawal(study.root, participant="wearer-ann", site="north"))
    assert not holding(study.root, "zzlong", "zzquiet", uids["long"] + "/")
    release_here(study, tmp_path / "out", scheme="epic", clips=False)
    assert holding(tmp_path / "out", "narration")
    assert not holding(tmp_path / "out", "zzlong", "quillfeather")
