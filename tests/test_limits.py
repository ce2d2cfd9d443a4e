"""Each limit that the docs state refuses what is past it, in little time and memory."""

import gzip
import os
import shutil
import zipfile

import openpyxl
import pytest
from fastapi.testclient import TestClient

from egoveil.errors import EgoveilError
from egoveil.manifests.dataset import open_dataset
from egoveil.portal.app import create_app
from egoveil.portal.uploads.tokens import add_token
from egoveil.transforms.offsets import match_group
from egoveil.transforms.review.exchange import import_masks
from tests import made_cameras as made
from tests.annotation_tools import add_video
from tests.capped import capped, command
from tests.tools import ffmpeg, process
from tests.upload_tools import HEADER, fill

GB, MB = 1 << 30, 1 << 20
VIDEOS = "video_uid,participant_id,duration_s\n"


def sparse(path, size_bytes):
    path.touch()
    os.truncate(path, size_bytes)
    return path


def checked(folder, sheet=f"{HEADER}\n.,P1,masked", files=("a.mp4",)):
    fill(folder, dict.fromkeys(files, "x") | ({"recordings.csv": sheet} if sheet else {}))
    return command("upload", folder, "--check")


def workbook(folder, far_cell):
    book = openpyxl.Workbook()
    book.active.append(HEADER.split(","))
    book.active[far_cell] = "stray"
    book.save(folder / "recordings.xlsx")
    return checked(folder, None)


def split(table):
    return command("split", table, "--scheme", "epic", "--out", table.with_name("out.csv"))


def packed_table(folder):
    (folder / "t.csv.gz").write_bytes(gzip.compress(bytes(16 * MB), 1) * 65)
    return split(folder / "t.csv.gz")


def video(folder, **options):
    return process(made.write_video(folder / "a.mp4", **options), folder / "d")


def sized(folder, size):
    ffmpeg(f"-f lavfi -i color=s={size}:d=0.04 -preset ultrafast", folder / "a.mp4")
    return process(folder / "a.mp4", folder / "d")


def long_video(folder):
    dataset = open_dataset(folder / "d", create=True)
    return dataset, add_video(dataset, {"a.mp4": 24 * 3600}, fps=None)


def masks(folder, content=None, size_bytes=0):
    dataset, uid = long_video(folder)
    file = sparse(folder / "m.xml", size_bytes)
    if content:
        file.write_text(content)
    return import_masks(dataset, dataset.record(uid), file, "one")


def packed_masks(folder):
    with zipfile.ZipFile(folder / "m.zip", "w") as archive:
        archive.writestr("annotations.xml", "")
        archive.infolist()[0].file_size = GB + 1
    dataset, uid = long_video(folder)
    return import_masks(dataset, dataset.record(uid), folder / "m.zip", "one")


def labels(folder, name, content):
    dataset, uid = long_video(folder)
    (folder / name).write_text(content.replace("UID", uid))
    return command("annotations", "import", folder / name, "--dataset", dataset.root)


def annotators(folder):
    rows = "".join(f"v,n,a{n},0,1\n" for n in range(100_000))
    fill(folder, {"a.csv": f"video_uid,narration_id,annotator,start_s,end_s\n{rows}"})
    return command("annotations", "agree", folder / "a.csv", "--out", folder / "out.csv")


def cameras(folder):
    dataset, uid = long_video(folder)
    return match_group(dataset, [dataset.record(uid).recording] * 33)


def camera_note(folder):
    sparse(made.native(folder / "in", made.NEON_SCENE, [(0, 3)]) / "gaze.dtype", 200 * MB)
    raise EgoveilError(*made.place(folder / "in", folder / "d")[1].errors)


def request(folder, path, size_bytes):
    app = create_app(open_dataset(folder / "d", create=True))
    headers = {"Authorization": f"Bearer {add_token(app.state.portal.accounts, 'site')}"}
    headers["Content-Type"] = "application/json"
    client = TestClient(app, "http://127.0.0.1", headers=headers)
    raise EgoveilError(client.post(path, content=bytes(size_bytes)).json()["error"])


TRACK = '<track label="face"><box frame="0" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
SPANS = ";".join(f"{n}-{n + 1}" for n in range(5000))
# The words of each refusal, and what earns it.
LIMITS = {
    "it is 8x8": lambda f: sized(f, "8x8"),
    "it is 8200x16": lambda f: sized(f, "8200x16"),
    "lasts over 24 hours": lambda f: video(f, frames=60, fps="1/1800"),
    "its clock jumps": lambda f: video(f, frames=2, fps="1/3700"),
    "up to 32 are matched": cameras,
    "over 1 MB, far more": camera_note,
    "t.csv: it is over 1 GB": lambda f: split(sparse(f / "t.csv", GB + 1)),
    "t.csv.gz: it is over 1 GB": packed_table,
    "header row lacks": lambda f: split(fill(f, {"t.csv": "x\n" * 50 + VIDEOS}) / "t.csv"),
    "over 16,384 cells": lambda f: checked(f, HEADER + "," * 19 * MB),
    "over 20 MB": lambda f: (sparse(f / "recordings.csv", GB), checked(f, None)),
    "over 200,000 rows": lambda f: checked(f, HEADER + "\nx" * 9 * MB),
    "5,000,000 cells": lambda f: checked(
        f, HEADER + "".join(f",c{n}" for n in range(9000)) + "\nx" * MB
    ),
    "spreads over": lambda f: workbook(f, "XFD1048576"),
    "stray cells": lambda f: workbook(f, "H1048576"),
    "over 500 characters": lambda f: checked(f, f"{HEADER}\n.,{'p' * 100_000},masked"),
    "over 1,000 spans": lambda f: checked(f, f"{HEADER},remove\n.,P1,masked,{SPANS}"),
    "over 300 GB": lambda f: (sparse(f / "b.mp4", 301 * GB), checked(f)),
    "over 32 folders deep": lambda f: checked(f, files=["a/" * 200 + "a.mp4"]),
    "path is too long": lambda f: checked(f, files=[f"{'a' * 200}/" * 4 + "a.mp4"]),
    "over 2,000 files": lambda f: checked(
        f, files=[f"{made.NEON_SCENE} ps{n}.{x}" for n in range(1, 1002) for x in ("mp4", "time")]
    ),
    "over 20,000 recordings": lambda f: checked(f, files=[f"{n}.mp4" for n in range(20_001)]),
    "m.xml holds over 1 GB": lambda f: masks(f, size_bytes=GB + 1),
    "m.zip holds over 1 GB": packed_masks,
    "another kind of XML": lambda f: masks(f, "<annotations>" * MB),
    "EntitiesForbidden": lambda f: masks(
        f, f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e10;</a>'
    ),
    "over 20,000,000 boxes": lambda f: masks(f, f"<annotations>{TRACK * 999}</annotations>"),
    "over 10,000 characters": lambda f: labels(
        f, "a.csv", "video_uid,time,text\nUID,1," + "x" * 99_999
    ),
    "nested over 200 deep": lambda f: labels(f, "a.json", '{"videos":' + "[" * 20 * MB),
    "has over 1,000. Check": annotators,
    "larger than 1 MB": lambda f: request(f, f"/api/uploads/batches/{'0' * 32}", 50 * MB),
    "larger than 33,554,432 bytes": lambda f: request(f, "/api/uploads/check", 50 * MB),
}


def exceed(words, folder):
    return LIMITS[words](folder)


@pytest.mark.parametrize("words", LIMITS)
def test_what_is_past_a_limit_is_refused_under_a_cap(tmp_path, words):
    if not shutil.which("ffmpeg") and words.startswith("it is 8"):
        pytest.skip("needs the ffmpeg program")
    outcome = capped(exceed, words, tmp_path, cpu_s=15, memory_mb=1000)
    shutil.rmtree(tmp_path)
    assert (outcome.kind, words in outcome.words) == ("refused", True), outcome.words[-2000:]


@pytest.mark.parametrize(
    ("function", "argument", "kind"),
    [(sum, range(1 << 60), "over time"), (os.urandom, 600 * MB, "over memory"), (int, "", "fault")],
)
def test_the_cap_holds(function, argument, kind):
    cpu_s = 0.3 if kind == "over time" else 20
    assert capped(function, argument, cpu_s=cpu_s, memory_mb=400).kind == kind
