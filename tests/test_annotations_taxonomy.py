import csv
import gzip
import importlib.util

import pytest

from egoveil.errors import UsageError
from egoveil.manifests.annotations.release import charts, released_tables
from egoveil.manifests.annotations.schema import cells
from egoveil.manifests.dataset import open_dataset
from egoveil.transforms.annotations import words
from egoveil.transforms.annotations.importing import import_files
from egoveil.transforms.annotations.taxonomy import taxonomy
from tests.annotation_tools import add_video, read_sheet, released, sheet

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("spacy") and importlib.util.find_spec(words.MODEL)),
    reason="needs the extra `taxonomy` and spaCy's English model",
)

EXAMPLES = {
    "open door": ("open", "door"),
    "turn the tap off": ("turn-off", "tap"),
    "put knives on cutting board": ("put", "knife board:cutting"),
    "Still washing the glasses.": ("wash", "glass"),
    "take a piece of cheese": ("take", "cheese"),
    "put it down": ("put-down", "it"),
    "use a spoon to stir the sauce": ("stir", "sauce spoon"),
    "#C C picks up an egg shell with his left hand": ("pick-up", "shell:egg hand:left"),
    "#O Man X turns on the lights #unsure": ("turn-on", "light"),
    "#O A woman Y carries boxes": ("carry", "box"),
    "#c c dropped the can": ("drop", "can"),
    "#C C is looking around": ("look-around", ""),
    "#O The dog chases a ball": ("chase", "ball"),
    "#unsure": (None, ""),
}


def test_particles_compounds_collectives_and_tags():
    found = words.parse(EXAMPLES)
    assert {text: (x.verb, " ".join(x.nouns)) for text, x in found.items()} == EXAMPLES


def test_a_class_may_depend_on_the_preposition_or_the_noun(tmp_path):
    rows = [("verb", *x) for x in (("put", "put"), ("put+into", "insert"), ("open+tap", "turn-on"))]
    table = sheet(tmp_path / "table.csv", "kind word class", *rows)
    said = ["put pan on hob", "put pan into sink", "open the water tap", "open door"]
    path = sheet(tmp_path / "said.csv", "narration", *zip(said))
    taxonomy(tmp_path, file=path, class_tables=[table])
    found = [row["verb_class"] for row in read_sheet(tmp_path / "narrations.csv")]
    assert found == ["put", "insert", "turn-on", ""]


def test_a_missing_model_is_met_with_the_install_command(monkeypatch):
    monkeypatch.setattr(words, "MODEL", "en_core_web_absent")
    with pytest.raises(UsageError, match="spacy download en_core_web_sm"):
        words.language.__wrapped__()


def test_edits_to_the_table_reach_the_release_and_no_withheld_noun_does(tmp_path):
    store = open_dataset(tmp_path / "dataset", create=True)
    uid = add_video(store, {"a.mp4": 100})
    texts = ["rinse mug", "rinse frying pan", "dry it", "take the heirloom", "put it down"]
    rows = [(uid, n * 10, text, "test" if n == 3 else "") for n, text in enumerate(texts)]
    import_files([sheet(tmp_path / "n.csv", "video_uid start_s text split", *rows)], store.root)
    result = taxonomy(out := tmp_path / "taxonomy", dataset=store.root)
    assert result.unmapped[:3] == [
        ("noun", "heirloom", 2),
        ("noun", "pan:frying", 2),
        ("verb", "rinse", 2),
    ]

    table = out / "words.csv"
    table.write_text(table.read_text().replace("rinse,,", "rinse,wash,") + "Noun,pan,cookware\n")
    assert ("verb", "rinse", 2) not in taxonomy(out, dataset=store.root).unmapped
    assert read_sheet(table)[-1]["class"] == "cookware"
    tables = released_tables(store, [released(store, uid)])
    assert cells(tables["narrations"], "verb", "verb_class", "nouns", "noun_classes") == [
        ("rinse", "wash", ["mug"], [None]),
        ("rinse", "wash", ["pan:frying"], ["cookware"]),
        ("dry", None, ["pan:frying"], ["cookware"]),
        ("put-down", None, ["pan:frying"], ["cookware"]),
    ]
    *_, verbs, nouns = charts(tables, {uid: 100})
    assert (verbs.bars[0], nouns.bars[0]) == (("wash", 2), ("cookware", 3))

    edits = table.read_text()
    other = sheet(tmp_path / "verb_taxonomy.csv", "label group", ("clean", "['rinse', 'dry']"))
    assert taxonomy(out, dataset=store.root, class_tables=[other]).table.verb.of("dry") == "clean"
    assert [path.read_text() for path in out.glob("words-*.csv")] == [edits]


@pytest.fixture
def epic(test_data):
    return test_data / "metadata/epic55"


def epic_taxonomy(epic, file, out):
    tables = [epic / "EPIC_verb_classes.csv", epic / "EPIC_noun_classes.csv"]
    return taxonomy(out, file=file, class_tables=tables)


def test_epics_many_shot_classes_are_found(epic, tmp_path):
    result = epic_taxonomy(epic, epic / "EPIC_train_action_labels.csv.gz", tmp_path)
    assert [len(found) for found in result.many_shot] == [26, 71, 819]
    verbs, nouns = result.table.verb.by_id, result.table.noun.by_id
    published = read_sheet(epic / "EPIC_many_shot_actions.csv")
    assert {(verbs[x["verb_class"]], nouns[x["noun_class"]]) for x in published} == set(
        result.many_shot.actions
    )


def test_text_alone_gives_epics_classes_on_participants_that_no_rule_came_from(epic, tmp_path):
    with gzip.open(epic / "EPIC_train_action_labels.csv.gz", "rt") as file:
        header, *rows = csv.reader(file)
    # Those whose number divides by four were set aside before any narration was read.
    unseen = [row for row in rows if int(row[1][1:]) % 4 == 0]
    result = epic_taxonomy(epic, sheet(tmp_path / "s.csv", " ".join(header), *unseen), tmp_path)
    assert result.compared == 8030
    assert result.verbs_agree / result.compared >= 0.95
    assert result.nouns_agree / result.compared >= 0.90
