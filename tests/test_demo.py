import json

import cv2

from egoveil.manifests.dataset import open_dataset
from tests.tools import egoveil


def test_the_demo_hides_what_it_drew_and_says_what_to_open(tmp_path):
    done = egoveil("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "egoveil-demo"
    assert f"open {folder / 'before-and-after.jpg'}" in done.stdout
    assert cv2.imread(str(folder / "before-and-after.jpg")).shape == (450, 1608, 3)

    dataset = open_dataset(folder / "dataset")
    rows = dataset.read_table("manifests/videos.parquet").to_pylist()
    assert [row["status"] for row in rows] == ["needs_review"] * 2
    labels = folder / "labels/street-1.csv"
    masked = dataset.url(rows[0]["video_path"])
    result = json.loads(egoveil("evaluate", rows[0]["source"], masked, labels, "--json").stdout)
    assert result["labels"]["face"]["hidden"] == result["labels"]["plate"]["hidden"] == 1
    assert result["overmasked"] < 0.06


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = egoveil("demo", tmp_path)
    assert done.returncode == 2
    assert "holds other files" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
