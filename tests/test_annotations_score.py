import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, top_k_accuracy_score

from egoveil.errors import UsageError
from egoveil.manifests.annotations.choices import choices_for_dataset
from egoveil.manifests.annotations.measures import Found, box_map, segment_map
from egoveil.manifests.annotations.release import released_tables
from egoveil.manifests.annotations.scoring import score
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.release.ledger import assign_for_good, kept_splits
from egoveil.manifests.splits import Item
from egoveil.transforms.annotations.importing import import_files
from tests.annotation_tools import add_video, released, sheet
from tests.tools import egoveil


@pytest.fixture
def store(tmp_path):
    return open_dataset(tmp_path / "dataset", create=True)


@pytest.fixture
def uid(store):
    return add_video(store, {"a.mp4": 1000})


def withhold(store, uid, tmp_path, header, *rows):
    """Import test labels, and give the tables that a release has of them."""
    path = sheet(
        tmp_path / "truth.csv", f"video_uid split {header}", *[(uid, "test", *x) for x in rows]
    )
    assert not import_files([path], store.root)[0].problems
    return released_tables(store, [released(store, uid)])


def test_top_k_is_scikit_learns(store, uid, tmp_path):
    chance = np.random.default_rng(0)
    verbs, nouns = chance.integers(0, 8, 60), chance.integers(0, 9, 60)
    rows = [(n, n + 1, verbs[n], nouns[n]) for n in range(60)]
    tasks = withhold(store, uid, tmp_path, "start_s end_s verb_class noun_class", *rows)["segments"]
    p, q = chance.dirichlet(np.ones(8), 60), chance.dirichlet(np.ones(9), 60)
    results = {
        name: {"verb": dict(enumerate(p[n])), "noun": dict(enumerate(q[n]))}
        for n, name in enumerate(tasks["annotation_id"].to_pylist())
    }
    (path := tmp_path / "submission.json").write_text(json.dumps({"results": results}))
    both = (p[:, :, None] * q[:, None]).reshape(60, -1)
    parts = {"verb": (verbs, p), "noun": (nouns, q), "action": (verbs * 9 + nouns, both)}
    assert score(path, store.root).measures == pytest.approx(
        {
            f"{part} top-{k}": top_k_accuracy_score(true, given, k=k, labels=range(given.shape[1]))
            for part, (true, given) in parts.items()
            for k in (1, 5)
        }
    )


def test_a_missing_prediction_is_wrong_and_a_stray_one_is_named(store, uid, tmp_path):
    rows = [("x1", 0, 1, "take", "cup"), ("x2", 2, 3, "open", "door")]
    withhold(store, uid, tmp_path, "id start_s end_s verb noun", *rows)
    guesses = [("x1", "Take", "pan"), ("x1", "take", "cup"), ("x9", "open", "door")]
    path = sheet(tmp_path / "s.csv", "annotation_id verb noun", *guesses)
    done = egoveil("annotations", "score", path, "--dataset", store.root, "--json")
    result = json.loads(done.stdout)
    assert (result["unanswered"], result["unmatched"]) == (1, [4])
    assert [result["measures"][x] for x in ("verb top-1", "action top-1", "action top-5")] == [
        0.5,
        0,
        0.5,
    ]
    with pytest.raises(UsageError, match="no row names a test task"):
        score(sheet(path, "annotation_id verb noun", guesses[2]), store.root)


def test_recall_of_answer_windows(store, uid, tmp_path):
    rows = [(10, 20, "where?"), (30, 40, "what?")]
    tasks = withhold(store, uid, tmp_path, "start_s end_s query", *rows)["queries"].to_pylist()
    ids = {task["text"]: task["annotation_id"] for task in tasks}
    guesses = [(ids["where?"], 10, 20, 0.1), (ids["where?"], 10, 14, 0.9), (ids["what?"], 0, 9, 1)]
    path = sheet(tmp_path / "s.csv", "annotation_id start_s end_s score", *guesses)
    assert score(path, store.root).measures == {
        "recall@1, IoU 0.3": 0.5,
        "recall@1, IoU 0.5": 0,
        "recall@5, IoU 0.3": 0.5,
        "recall@5, IoU 0.5": 0.5,
        "mean IoU": 0.2,
    }


def test_segment_map_by_hand(store, uid, tmp_path):
    withhold(store, uid, tmp_path, "start_s end_s label", (0, 10, "a"), (20, 30, "a"), (0, 9, "b"))
    guesses = [(0, 10, "a", 0.9), (0, 10, "a", 0.8), (20, 23.5, "a", 0.7), (0, 9, "c", 1)]
    path = sheet(
        tmp_path / "s.csv", "video_uid start_s end_s label score", *[(uid, *x) for x in guesses]
    )
    measures = score(path, store.root).measures
    assert measures["mAP, IoU 0.3"] == pytest.approx((1 + 2 / 3) / 2 / 2)
    assert measures["mAP, IoU 0.4"] == pytest.approx(1 / 2 / 2)


def test_segment_map_agrees_with_pycocotools_and_scikit_learn():
    chance = np.random.default_rng(1)
    truth = [
        Found(n % 7, "abc"[n % 3], (x, x + 5)) for n, x in enumerate(chance.uniform(0, 200, 300))
    ]
    predicted = [
        Found(x.place, x.label, tuple(x.extent + chance.uniform(-2.4, 2.4, 2)), chance.random())
        for x in truth * 2
    ]
    flat = [
        [x._replace(extent=(x.extent[0], 0, x.extent[1], 1)) for x in y] for y in (truth, predicted)
    ]
    # COCO reads the curve at 101 points, where the segment challenges take its whole area.
    assert segment_map(truth, predicted, [0.3, 0.7]) == pytest.approx(
        box_map(*flat, [0.3, 0.7]), abs=1 / 101
    )

    # scikit-learn does not interpolate, which is the same while precision only falls.
    hits = [1, 1, 0, 1, 0, 0, 1, 0]
    ranks = [Found(n, "a", (0, 1), -n) for n in range(8)]
    true = [x for x, hit in zip(ranks, hits, strict=True) if hit]
    assert segment_map(true, ranks, [0.5])[0] == pytest.approx(
        average_precision_score(hits, -np.arange(8))
    )


def test_boxes_are_scored_only_in_labelled_frames(store, uid, tmp_path):
    rows = [(30, "cup", 0, 0, 100, 100), (30, "pan", 0, 0, 50, 50), (60, "cup", "", "", "", "")]
    tasks = withhold(store, uid, tmp_path, "frame label x0 y0 x1 y1", *rows)["boxes"]
    assert tasks["frame"].to_pylist() == [30, 60]
    guesses = [(90, "cup", 0, 0, 9, 9, 1), (60, "cup", 0, 0, 9, 9, 0.9)]
    guesses += [(30, "cup", 0, 0, 100, 100, 0.8), (30, "pan", 0, 0, 50, 31, 0.8)]
    header = "video_uid frame label x y width height score"
    result = score(sheet(tmp_path / "s.csv", header, *[(uid, *x) for x in guesses]), store.root)
    assert result.unmatched == [2]
    assert list(result.measures.values()) == pytest.approx([0.75, 0.75, 0.25, (0.5 + 0.3) / 2])


def test_questions_are_scored_by_type_and_fold(store, tmp_path):
    uids = [add_video(store, {f"{n}.mp4": 100}, fps=0) for n in range(8)]
    rows = [(x, 0, 50, "count", "how many?", 2) for x in uids]
    rows += [(x, 50, 99, "object", "what?", f"thing {n + 5}") for n, x in enumerate(uids)]
    import_files(
        [sheet(tmp_path / "q.csv", "video_uid start_s end_s type question answer", *rows)],
        store.root,
    )
    with pytest.raises(UsageError, match="make a release"):
        score(sheet(tmp_path / "s.csv", "annotation_id answer", ("q", "x")), store.root)
    choices_for_dataset(store.root)
    assign_for_good(store, [Item(x, 100, x, ()) for x in uids], "folds", 0)
    splits = kept_splits(store)
    tables = released_tables(store, [released(store, x, splits[x]) for x in uids])
    guesses = [
        (
            x["annotation_id"],
            "",
            (x["choices"].index("2") + (splits[x["video_uid"]]["fold_1"] == "test")) % 5,
        )
        if x["type"] == "count"
        else (x["annotation_id"], f"The Thing {uids.index(x['video_uid']) + 5}", "")
        for x in tables["questions"].to_pylist()
        if x["withheld"]
    ]
    result = score(sheet(tmp_path / "s.csv", "annotation_id answer choice", *guesses), store.root)
    assert result.by_split["fold_1"] == {
        "accuracy": 0.5,
        "accuracy, count": 0,
        "accuracy, object": 1,
    }
    assert result.by_split["fold_2"]["accuracy"] == result.by_split["fold_3"]["accuracy"] == 1
    assert result.by_split["mean of folds"]["accuracy"] == pytest.approx(2.5 / 3)
