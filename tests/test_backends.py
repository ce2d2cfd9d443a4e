"""Other people's detectors, through their real libraries, alone and combined."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from egoveil.deid.detectors import LABELS
from egoveil.deid.detectors.combined import merged
from egoveil.deid.detectors.yolo import import_yolo, labels_of
from egoveil.deid.picture import Picture
from egoveil.errors import UsageError
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.detection import Detection
from egoveil.pipelines.run import run
from egoveil.transforms import steps
from egoveil.transforms.cameras import find
from egoveil.transforms.demo import film
from egoveil.transforms.demo.street import draw_car
from egoveil.transforms.detection import choose_detection, load_detector
from egoveil.transforms.evaluate import evaluate
from tests.model_tools import RunsCode, plate_weights, watched_network, write_scrfd
from tests.test_detector import face, placed
from tests.tools import egoveil


@pytest.fixture(scope="module")
def scrfd(tmp_path_factory):
    return write_scrfd(tmp_path_factory.mktemp("scrfd") / "det.onnx")


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    video = tmp_path_factory.mktemp("short") / "short.mp4"
    film(video, video.with_suffix(".csv"), seed=1, frames=12, size=(640, 360))
    return video


def car(size):
    road = np.full((500, 700, 3), 110, np.uint8)
    plate = draw_car(road, 350, 280, (142, 88, 44), "KM 482 TX")
    return placed(road, plate, 90 / (plate[2] - plate[0]), np.array(size) * 0.6, size)


def best_overlap(detection, label, picture, box):
    rows = load_detector(detection, None).detect(picture)
    rows = rows[(rows[:, 5] == LABELS.index(label)) & (rows[:, 4] > 0.3)]
    shared = (np.minimum(rows[:, 2:4], box[2:]) - np.maximum(rows[:, :2], box[:2])).clip(0)
    areas = (rows[:, 2:4] - rows[:, :2]).prod(axis=1) + (box[2] - box[0]) * (box[3] - box[1])
    return max(shared.prod(axis=1) / (areas - shared.prod(axis=1)), default=0)


def scan(video, folder, detection, device="cpu"):
    dataset = open_dataset(folder, create=True)
    (found,) = find([str(video)]).recordings
    planned = steps.start(dataset, steps.Request(found, {}, None, None, 1, detection, device))
    for task in planned.tasks:
        steps.work(dataset, task)
    return dataset, dataset.record(steps.finish(dataset, planned.job).video_uid)


@pytest.mark.parametrize(
    ("size", "height_px"), [((1920, 1080), 70), ((1920, 1080), 800), ((700, 1250), 90)]
)
def test_insightface_boxes_land_on_the_face(scrfd, size, height_px):
    picture, box = face("hopper", height_px, np.array(size) * 0.55, size=size)
    assert best_overlap(choose_detection(f"insightface:{scrfd}"), "face", picture, box) > 0.5


def test_an_insightface_model_of_fixed_size(tmp_path):
    chosen = choose_detection(f"insightface:{write_scrfd(tmp_path / 'x.onnx', (320, 320))}")
    assert best_overlap(chosen, "face", *face("hopper", 400, (1300, 600))) > 0.5


@pytest.mark.parametrize("size", [(1280, 720), (500, 1100)])
def test_ultralytics_boxes_land_on_the_plate(size):
    chosen = choose_detection(plates=f"ultralytics:{plate_weights()}")
    assert best_overlap(chosen, "plate", *car(size)) > 0.5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamic", [False, True])
def test_ultralytics_takes_onnx(dynamic, tmp_path):
    weights = shutil.copy(plate_weights(), tmp_path / "plates.pt")
    model = import_yolo(tmp_path)(weights)
    exported = model.export(format="onnx", imgsz=480, dynamic=dynamic, simplify=False)
    chosen = choose_detection(plates=f"ultralytics:{exported}")
    assert best_overlap(chosen, "plate", *car((640, 360))) > 0.5


def test_classes_are_mapped_by_name():
    names = {0: "sign", 1: "License_Plate", 2: "Human face", 3: "template", 4: "number-plates"}
    assert labels_of(names, LABELS) == {2: 0, 1: 1, 4: 1}
    assert labels_of(names, ["face"]) == {2: 0}
    with pytest.raises(UsageError, match=r"best\.pt .* no class for a face"):
        load_detector(choose_detection(f"ultralytics:{plate_weights()}"), None)


def test_no_detector_overrules_another():
    tight, wide, plate = (12, 12, 28, 28, 0.9, 0), (10, 8, 30, 30, 0.5, 0), (10, 8, 30, 30, 0.4, 1)
    assert merged(np.array([tight, wide, plate])).tolist() == [[10, 8, 30, 30, 0.9, 0], [*plate]]
    assert merged(np.empty((0, 6))).shape == (0, 6)


def test_a_run_with_both_libraries_hides_all_and_tries_no_connection(short, scrfd, tmp_path):
    environment, attempts = watched_network(tmp_path / "watch")
    # ultralytics would swap this name for a download.
    plates = shutil.copy(plate_weights(), tmp_path / "it's yolov5n.pt")
    chosen = "--face-detector", f"insightface:{scrfd}", "--plate-detector", f"ultralytics:{plates}"
    home = {"HOME": str(tmp_path / "home")}
    folder = tmp_path / "D"
    done = egoveil(
        "run", short, "--dataset", folder, "--workers", 1, *chosen, env=environment | home
    )
    assert done.returncode == 0, done.stderr + done.stdout
    assert "Device: " in done.stdout
    assert attempts.read_text() == ""
    assert not list(tmp_path.glob("home/**/Ultralytics"))

    (row,) = open_dataset(folder).read_table("manifests/videos.parquet").to_pylist()
    assert row["detector"].startswith("insightface:") and "/" not in row["detector"]
    tallies = evaluate(short, folder / row["video_path"], short.with_suffix(".csv")).labels
    assert {name: tally.hidden > 0.9 for name, tally in tallies.items()} == dict.fromkeys(LABELS, 1)

    # The watch itself works: without our switches, the import alone tries the network.
    settings = {"YOLO_CONFIG_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", "import ultralytics"], env=environment | settings)
    assert attempts.read_text()


def test_thorough_searches_every_frame_and_a_plain_rerun_keeps_it(short, scrfd, tmp_path):
    thorough = choose_detection(f"insightface:{scrfd}", quality="thorough")
    assert [(x.backend, x.labels) for x in thorough.models] == [
        ("builtin", LABELS),
        ("insightface", ("face",)),
    ]
    dataset, record = scan(short, tmp_path, thorough)
    assert set(dataset.read_table(record.scan.sightings_path)["frame"].to_pylist()) == {*range(12)}
    assert scan(short, tmp_path, None)[1] == record

    standard = choose_detection(quality="standard")
    assert standard == Detection.default()
    dataset, record = scan(short, tmp_path, standard)
    assert len(set(dataset.read_table(record.scan.sightings_path)["frame"].to_pylist())) < 12
    assert record.scan.detection is None


def test_weights_are_known_by_content(scrfd, tmp_path):
    moved = shutil.copy(scrfd, tmp_path / "moved.onnx")
    first, second = (choose_detection(f"insightface:{path}") for path in (scrfd, moved))
    assert first.name("builtin") == second.name("builtin")
    write_scrfd(moved, gain=127.0)
    assert choose_detection(f"insightface:{moved}").name("builtin") != first.name("builtin")
    with pytest.raises(UsageError, match="has changed since it was chosen"):
        load_detector(second, None).detect(Picture.black(64, 64))


def test_a_wrong_choice_is_refused_before_any_work(short, scrfd, tmp_path, monkeypatch):
    monkeypatch.setenv("EGOVEIL_MODELS", str(tmp_path / "models"))
    plate_weights()
    import torch

    for name in ("text.onnx", "text.pt"):
        (tmp_path / name).write_text("not a model")
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "code.pt")
    wrong = {
        "yunet": "There is no detector",
        "ultralytics:": "There is no detector",
        "slowfast-r101": "There is no detector",
        "scrfd-10g": "non-commercial.*egoveil models fetch scrfd-10g",
        "ultralytics:yolov8n.pt": "No such file",
        "ultralytics:https://models.invalid/x.pt": "only `egoveil models fetch` downloads",
        f"insightface:{tmp_path}": "Give a model's file",
        f"insightface:{tmp_path}/text.pt": r"Give a \.onnx file",
        f"insightface:{tmp_path}/text.onnx": "text.onnx cannot be used",
        f"ultralytics:{tmp_path}/text.pt": "text.pt cannot be used",
        f"ultralytics:{tmp_path}/code.pt": "code.pt cannot be used",
        f"ultralytics:{scrfd}": "det.onnx cannot be used",
        f"insightface:{write_scrfd(tmp_path / 'blind.onnx', gain=0.5)}": "finds no face",
    }
    for name, words in wrong.items():
        with pytest.raises(UsageError, match=words):
            run(short, tmp_path / "D", face_detectors=name)
    with pytest.raises(UsageError, match="only faces"):
        run(short, tmp_path / "D", plate_detectors=[f"insightface:{scrfd}"])
    assert not (tmp_path / "D").exists() and not (tmp_path / "ran").exists()


def test_a_missing_library_names_its_extra(scrfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "insightface", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[insightface\]"'):
        load_detector.__wrapped__(choose_detection(f"insightface:{scrfd}"), None)
