"""Seeded damage to every kind of input gives a result or a clear error: no crash, and no hang.

`EGOVEIL_FULL_COUNT=1 pytest tests/test_mutations.py` tries 1,000, and the suite the first 50.
"""

import io
import json
import random
import re
import shutil
import zipfile
from collections import Counter
from functools import partial

import numpy as np
import openpyxl
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

from egoveil.errors import EgoveilError
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.release.clips import read_clips
from egoveil.portal.app import create_app
from egoveil.portal.uploads.tokens import add_token
from egoveil.reader import open_release
from egoveil.transforms.review.exchange import export_masks, import_masks
from tests import made_cameras as made
from tests.capped import FULL_COUNT, capped, command
from tests.release_tools import add, film, release_here
from tests.test_camera_damage import mutated, payloads
from tests.test_sheets import EGO4D, FOOTAGE, PARTICIPANTS, RECORDINGS, saved
from tests.test_upload import BATCH, offer
from tests.tools import ffmpeg, process
from tests.upload_tools import fill

EACH = 40 if FULL_COUNT else 2
ODD = [
    "",
    "-1",
    "0",
    "1e999",
    "nan",
    "9" * 25,
    "9" * 5000,
    "0.5",
    "..",
    "²",
    "\0",
    '"',
    "[]",
    "null",
]
TEXT = (".csv", ".json", ".sbv", ".xml", ".rels", ".dtype")


def damaged(name, content, rng):
    """Bytes are broken, or in a text a word becomes an odd one. Archives are damaged inside."""
    if zipfile.is_zipfile(io.BytesIO(content)) and rng.random() < 0.8:
        with (
            zipfile.ZipFile(io.BytesIO(content)) as old,
            zipfile.ZipFile(new := io.BytesIO(), "w") as to,
        ):
            victim = rng.choice([x for x in old.namelist() if re.search("sheet|work|annot", x)])
            for member in old.namelist():
                whole = old.read(member)
                to.writestr(member, damaged(member, whole, rng) if member == victim else whole)
        return new.getvalue()
    if name.endswith(TEXT) and rng.random() < 0.7:
        words = list(re.finditer(rb"[\d.]+|[\w.]+", content))
        word = rng.choice(rng.choice([words, [x for x in words if x[0][:1].isdigit()] or words]))
        return content[: word.start()] + rng.choice(ODD).encode() + content[word.end() :]
    return mutated(content, rng)


def run(own, dataset):
    _, record = process(own, own.with_name("made"))
    assert record.current_render


def check(own, dataset):
    return command("upload", own, "--check")


def split(own, dataset):
    return command("split", *own.iterdir(), "--scheme", "folds", "--out", own / "out.csv")


def annotations(verb, own, dataset):
    rest = ("--dataset", dataset.root) if verb == "import" else ("--out", own / "out.csv")
    return command("annotations", verb, *own.iterdir(), *rest)


def masks(own, dataset):
    return import_masks(dataset, next(dataset.records()), *own.iterdir(), "one")


def clips(own, dataset):
    return read_clips(str(own / "c.csv"), dataset)


def evaluate(own, dataset):
    source = next(dataset.records()).recording.source
    return command("evaluate", source, source, own / "labels.csv")


def read(own, dataset):
    for video in open_release(own).filter(split=["train", "val", "test"]):
        list(video.frames()), video.sound(), video.masks(), video.withheld(), video.clips()


def verify(own, dataset):
    return command("verify", own)


def announce(own, dataset):
    app = create_app(dataset)
    headers = {"Authorization": f"Bearer {add_token(app.state.portal.accounts, 'site')}"}
    client = TestClient(
        app, "http://127.0.0.1", headers=headers | {"Content-Type": "application/json"}
    )
    path = f"/api/uploads/batches/{BATCH}/recordings"
    if (answer := client.post(path, content=(own / "offer.json").read_bytes())).is_error:
        raise EgoveilError(answer.json()["error"])


# What is done with each folder of valid files, and which of them may be damaged.
KINDS = {
    **dict.fromkeys(["mp4", "mkv", "avi", "ts", "gopro", "neon", "core", "cloud"], (run, "*")),
    "sheets": (check, "*.csv"),
    "workbook": (check, "*.xlsx"),
    "ego4d sheets": (check, "*.csv"),
    "offer": (announce, "*"),
    "videos.csv": (split, "*"),
    "videos.parquet": (split, "*"),
    "clips": (clips, "*"),
    "cvat xml": (masks, "*"),
    "cvat zip": (masks, "*"),
    "labels": (evaluate, "*"),
    "annotation sheets": (partial(annotations, "import"), "*"),
    "narration.json": (partial(annotations, "import"), "*"),
    "captions": (partial(annotations, "import"), "*"),
    "agreement": (partial(annotations, "agree"), "*"),
    "questions": (partial(annotations, "choices"), "*"),
    "release to read": (read, "[mrv]*/*"),
    "release to verify": (verify, "**/*.*"),
}


def valid_media(folder):
    for kind in ("mp4", "mkv", "avi", "ts"):
        (folder / kind).mkdir()
        source = "-f lavfi -i testsrc2=64x48:25:0.4 -f lavfi -i sine=d=0.4 -b:a 32k"
        ffmpeg(source, "-fflags +bitexact", folder / f"{kind}/a.{kind}")
    made.write_video(folder / "gopro/GH010001.MP4", 30, payloads=payloads(1))
    made.native(folder / "neon", made.NEON_SCENE, [(0, 5)])
    made.core(folder / "core", np.arange(5) / 30, [(n / 100, 0.5, 0.5, 1.0) for n in range(20)])
    made.cloud(folder / "cloud", 5, 20)


def valid_sheets(folder):
    sheets = {"recordings.csv": saved(RECORDINGS), "participants.csv": saved(PARTICIPANTS)}
    fill(folder / "sheets", sheets)
    book = openpyxl.Workbook()
    for row in RECORDINGS:
        book.active.append(row)
    (folder / "workbook").mkdir()
    book.save(folder / "workbook/recordings.xlsx")
    consent = {"recordings.csv": "file,participant_id,consent\n.,,masked"}
    fill(folder / "ego4d sheets", EGO4D | consent)
    videos = [folder / kind / name for kind in ("sheets", "workbook") for name in FOOTAGE]
    for frames, path in enumerate([*videos, *sorted(folder.glob("ego4d sheets/*/*.mp4"))], 200):
        made.write_video(path, frames)
    fill(folder / "offer", {"offer.json": json.dumps(offer("a.mp4", remove_s=[[1, 2]]))})


def valid_tables(folder, uid):
    videos = "".join(f"v{n},P{n % 3},{60 + n}.5,g{n // 2}\n" for n in range(8))
    asked = "".join(f"{uid},0.1,0.5,object,What?,cup {n}\n" for n in range(6))
    asked = f"video_uid,start_s,end_s,type,question,answer\n{asked}"
    said = {"timestamp_sec": 0.2, "narration_text": "#C C stirs"}
    files = {
        "videos.csv/t.csv": f"video_uid,participant_id,duration_s,group\n{videos}",
        "clips/c.csv": f"video_uid,start_s,end_s,start_frame,end_frame\n{uid},0.1,0.5,3,15",
        "labels/labels.csv": "frame,label,x1,y1,x2,y2,track\n1,face,2,3,60,70,4",
        "annotation sheets/a.csv": f"video_uid,time,text,pass\n{uid},0:00.5,#C C stirs,1",
        "annotation sheets/b.csv": "file,frame,x,y,width,height,label\nwalk.mov,3,1,2,30,40,cup",
        "annotation sheets/c.csv": asked,
        "narration.json/n.json": json.dumps({uid: {"narration_pass_1": {"narrations": [said]}}}),
        "captions/walk.sbv": "0:00:00.100,0:00:00.300\nopen\n\n0:00:00.300,0:00:00.500\nrinse\n",
        "agreement/a.csv": "video_uid,narration_id,annotator,start_s,end_s\nv,1,a,0,4\nv,1,b,1,4.5",
        "questions/q.csv": asked,
    }
    fill(folder, files)
    (folder / "videos.parquet").mkdir()
    table = pyarrow.csv.read_csv(folder / "videos.csv/t.csv")
    pq.write_table(table, folder / "videos.parquet/t.parquet")


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("valid")
    uid = add(folder / "d", film(folder / "walk.mov", 20), participant_id="p", audio=True)
    dataset = open_dataset(folder / "d")
    valid_media(folder), valid_sheets(folder), valid_tables(folder, uid)
    version = release_here(dataset, folder / "out").url
    for kind in ("read", "verify"):
        shutil.copytree(version, folder / f"release to {kind}")
    export_masks(dataset, dataset.record(uid), xml := folder / "cvat xml/masks.xml")
    shape = '<box frame="{}" outside="0" keyframe="1" xtl="1.5" ytl="2" xbr="30" ybr="40"/>'
    track = f'<track id="1" label="face">{shape.format(2)}{shape.format(9)}</track></annotations>'
    xml.write_text(xml.read_text().replace("</annotations>", track))
    shutil.rmtree(xml.with_name(".partial"), ignore_errors=True)
    (folder / "cvat zip").mkdir()
    with zipfile.ZipFile(folder / "cvat zip/task.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(xml, "annotations.xml")
    return folder


def attempt(kind, own, dataset):
    return KINDS[kind][0](own, open_dataset(dataset))


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_input_gives_a_result_or_a_clear_error(valid, tmp_path, kind):
    outcomes, faults = Counter(), []
    for seed in (None, *range(EACH)):
        own, dataset = (
            shutil.copytree(valid / name, tmp_path / str(seed) / name) for name in (kind, "d")
        )
        if seed is None:
            outcome = capped(attempt, kind, own, dataset)
            assert outcome.kind == "result", outcome.words
            continue
        rng = random.Random(f"{kind} {seed}")
        victim = rng.choice(sorted(own.glob(KINDS[kind][1])))
        victim.write_bytes(damaged(victim.name, victim.read_bytes(), rng))
        outcome = capped(attempt, kind, own, dataset)
        outcomes[outcome.kind] += 1
        if outcome.kind not in ("result", "refused"):
            faults.append(f"{victim}: {outcome.kind}\n{outcome.words[-900:]}")
    print(kind, dict(outcomes))
    assert not faults, "\n".join(faults)
