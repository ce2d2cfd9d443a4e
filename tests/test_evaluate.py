import csv

import openpyxl
import pytest

from egoveil.errors import UsageError
from egoveil.manifests.typed import read_rows
from egoveil.transforms.evaluate import evaluate
from tests.tools import egoveil, ffmpeg

HEADER = ["frame", "label", "x1", "y1", "x2", "y2", "track"]
ROWS = [[n, "face", 20, 20, 60.5, 70, "Zoë"] for n in range(10)]


def write(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """A 10 fps source, and an output that covers the box in half of it and a strip throughout."""
    folder = tmp_path_factory.mktemp("evaluate")
    noise = "color=gray:s=80x48:r=10:d=1,noise=alls=100:allf=t,scale=320:192"
    ffmpeg(f"-f lavfi -i {noise}", folder / "source.mp4")
    boxes = "drawbox=10:10:60:70:gray:fill:enable='lt(n,5)',drawbox=256:0:64:192:gray:fill"
    ffmpeg("-i", folder / "source.mp4", f"-vf {boxes}", folder / "masked.mp4")
    return folder / "source.mp4", folder / "masked.mp4"


def test_leaks_and_overmasking_come_from_the_pixels(videos, tmp_path):
    labels = write(
        tmp_path / "labels.csv", [HEADER, *ROWS, [0, "face", 100, 100, 110, 110, "tiny"]]
    )
    result = evaluate(*videos, labels)
    face = result.labels["face"]
    assert (face.sightings, face.objects, face.never_leaked) == (30, 1, 0)
    assert face.leaking_frames == tuple(range(14, 30))
    assert result.overmasked == pytest.approx(12 / 51, abs=0.02)
    untouched = evaluate(videos[0], videos[0], labels)
    assert (untouched.labels["face"].hidden, untouched.overmasked) == (0, 0)
    assert "face: 46.7% of 30 sightings hidden" in egoveil("evaluate", *videos, labels).stdout


def test_an_output_that_was_stretched_a_little_is_judged_alike(videos, tmp_path):
    ffmpeg("-i", videos[1], "-vf scale=320:200", tmp_path / "taller.mp4")
    labels = write(tmp_path / "labels.csv", [HEADER, *ROWS])
    plain, taller = (evaluate(videos[0], x, labels) for x in (videos[1], tmp_path / "taller.mp4"))
    assert 0.4 < taller.labels["face"].hidden == plain.labels["face"].hidden < 0.6


def test_another_recordings_output_is_refused(videos, street, tmp_path):
    with pytest.raises(UsageError, match="made from this source"):
        evaluate(videos[0], street, write(tmp_path / "labels.csv", [HEADER, *ROWS]))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([HEADER[:5], ROWS[0][:5]], "lacks y2"),
        ([HEADER, [10, *ROWS[0][1:]]], "row 2, column frame: source.mp4 has no frame 10"),
        (
            [HEADER, ROWS[0], [1, "face", "left", 1, 2, 3]],
            "row 3, column x1: 'left' is not a number",
        ),
        ([HEADER, [1, "face", 50, 1, 2, 3]], "reversed"),
        ([HEADER, [1, "face", "1,234", 1, 2, 3]], "ambiguous"),
        ([["file", *HEADER], ["other.mp4", *ROWS[0]]], "no row is for source.mp4"),
        ([[*HEADER, "Label"], ROWS[0]], "two columns named label"),
    ],
)
def test_bad_labels_are_named_by_row_and_column(videos, tmp_path, rows, words):
    with pytest.raises(UsageError, match=words):
        evaluate(*videos, write(tmp_path / "labels.csv", rows))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_tables_are_read_as_people_save_them(tmp_path, encoding, separator):
    cells = [[str(cell).replace(".", ",") for cell in row] for row in ROWS]
    rows = [["Labels of the walk"], [], [f" {name.upper()} " for name in HEADER], *cells, [""] * 7]
    path = write(tmp_path / "labels.csv", rows, encoding, delimiter=separator)
    read = list(read_rows(str(path), HEADER))
    assert [(r.number, r.whole_in("frame"), r.number_in("x2"), r.cells["track"]) for r in read] == [
        (n + 4, n, 60.5, "Zoë") for n in range(10)
    ]


def test_utf8_is_never_taken_for_another_encoding(tmp_path):
    path = write(tmp_path / "labels.csv", [HEADER, [0, "旷关惶互", 1, 2, 3, 4, "Zoë"]])
    assert next(read_rows(str(path), HEADER)).cells["label"] == "旷关惶互"


def test_a_workbook_is_read_from_whichever_sheet_has_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in ([], HEADER, *ROWS):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    first = next(read_rows(str(tmp_path / "labels.xlsx"), HEADER))
    assert (first.number, first.cells["x1"], first.number_in("x2")) == (3, "20", 60.5)
