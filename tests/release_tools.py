"""A small study that is ready for release, and a quick way to release it."""

import shutil
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from egoveil import storage
from egoveil.errors import explain
from egoveil.manifests.dataset import open_dataset, recording_path
from egoveil.manifests.facts import Facts, Person
from egoveil.manifests.review import Approval
from egoveil.manifests.sensors import GAZE, IMU, Sensors
from egoveil.pipelines import local
from egoveil.pipelines.pool import Failed
from egoveil.pipelines.release import release
from egoveil.reader import open_release
from egoveil.transforms.render import publish
from tests.tools import ffmpeg, process

REVIEWER, BITS, CLICK_EVERY = "reviewer-rhea", 10, 20
ANN = {"participant_id": "wearer-ann", "site": "north", "person": Person(name="Ann Quillfeather")}
SCENE = {"site": "north", "group": "party-at-elm-road", "scenario": "Playing cards"}
# Frames, and facts besides the consent `masked`.
STUDY = {
    "long": (620, ANN | {"audio": True, "scenario": "Cooking; Cleaning", "remove_s": ((2, 3),)}),
    "quiet": (31, ANN | {"recorded_on": "2026-03-14", "device": "GoPro Hero 8"}),
    "left": (32, SCENE | {"participant_id": "wearer-bo", "consent": "faces", "audio": True}),
    "right": (33, SCENE | {"participant_id": "wearer-cy"}),
    "mute": (34, {"participant_id": "wearer-ann", "site": "south"}),
}
PRIVATE = ["wearer-", "Quillfeather", REVIEWER, "elm-road", "2026-03-14", "2026-05-06", "secret-"]


def film(path, frames, size=(160, 96), sound=True):
    """Each frame shows its number in bars, and every twentieth starts with a click."""
    bits = np.arange(frames)[:, None] >> np.arange(BITS) & 1
    rows = (40 + 160 * bits).astype(np.uint8)[:, np.arange(size[0]) * BITS // size[0]]
    pictures = np.repeat(rows[:, None], size[1], axis=1)
    arguments = ["-f rawvideo -pix_fmt gray -r 30", "-s {}x{} -i -".format(*size)]
    if sound:
        samples = np.zeros((frames, 1600), np.float32)
        samples[::CLICK_EVERY, :24] = 0.9
        samples.tofile(raw := path.with_suffix(".raw"))
        arguments += ["-f f32le -ar 48000 -i", [raw], "-c:a pcm_s16le"]
    ffmpeg(*arguments, "-preset ultrafast -pix_fmt yuv420p", [path], stdin=pictures.tobytes())
    path.with_suffix(".raw").unlink(missing_ok=True)
    return path


def numbers_in(frames):
    """The number that each grey picture shows. A black one shows 0."""
    centres = (np.arange(BITS) * 2 + 1) * frames.shape[2] // (2 * BITS)
    return ((frames[:, frames.shape[1] // 2, centres] > 120) << np.arange(BITS)).sum(1).tolist()


def clicks_in(sound):
    """In frames from the start."""
    loud = np.flatnonzero(np.abs(sound) > 0.4)
    return (loud[np.diff(loud, prepend=-9999) > 800] / 1600).tolist()


def change(dataset, uid, part, **values):
    def apply(record):
        return record.model_copy(update={part: getattr(record, part).model_copy(update=values)})

    return dataset.change_record(uid, apply)


def approve(dataset, uid):
    record = publish(dataset, uid)
    approval = Approval(
        reviewer=REVIEWER,
        approved_at="2026-05-06T07:08:09Z",
        source_sha256=tuple(part.source.sha256 for part in record.recording.components),
        revision=record.render.revision,
        video_sha256=record.render.video_sha256,
        consent=record.facts.consent,
        audio=record.facts.audio,
    )
    return change(dataset, uid, "review", approval=approval)


def add(dataset, path, **facts):
    """Process and approve one recording, and give its uid."""
    dataset, record = process(path, dataset, Facts(**{"consent": "masked"} | facts))
    return approve(dataset, record.video_uid).video_uid


def add_sensors(dataset, uid):
    """Each value is its own time in some form. The samples run past both ends, out of order."""
    times_s = np.roll(np.arange(-20, 2200) / 100, 7)
    paths = {name: recording_path(uid, f"{name}.parquet") for name in ("imu", "gaze")}
    imu = [times_s, *(times_s + axis for axis in range(6))]
    gaze = [times_s, times_s / 100, times_s / 50, np.ones_like(times_s)]
    dataset.write_table(paths["imu"], pa.table(imu, names=IMU.names).cast(IMU))
    dataset.write_table(paths["gaze"], pa.table(gaze, names=GAZE.names).cast(GAZE))
    sensors = Sensors(imu_path=paths["imu"], gaze_path=paths["gaze"])
    dataset.change_record(uid, lambda record: record.model_copy(update={"sensors": sensors}))
    approve(dataset, uid)


class Inline:
    """A pool with no processes to start."""

    size = 1

    def __init__(self, *arguments):
        pass

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_result(Failed(explain(error)))
        return future

    def close(self):
        pass


def release_here(dataset, to, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "Pool", Inline)
        return release(dataset.root, to, **options)


def everything_in(url):
    """Every name and byte below an address, with the text in Parquet tables unpacked."""
    import pyarrow.parquet as pq

    found = {}
    for entry in storage.walk(str(url)):
        with storage.open_read(entry.url) as file:
            content = file.read()
        if entry.url.endswith(".parquet"):
            content += repr(pq.read_table(pa.BufferReader(content)).to_pydict()).encode()
        path = entry.url.removeprefix(f"{url}/")
        found[path] = path.encode() + content
    return found


def holding(url, *words):
    return sorted(p for p, x in everything_in(url).items() if any(w.encode() in x for w in words))


@pytest.fixture(scope="session")
def approved_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    uids = {
        name: add(folder / "d", film(folder / f"secret-{name}.mov", n, sound=name != "mute"), **x)
        for name, (n, x) in STUDY.items()
    }
    add_sensors(open_dataset(folder / "d"), uids["long"])
    return folder / "d", uids


@pytest.fixture(scope="session")
def uids(approved_study):
    """By the names in STUDY."""
    return approved_study[1]


@pytest.fixture
def study(approved_study, tmp_path):
    """A dataset of the test's own, with the five videos of STUDY approved."""
    return open_dataset(shutil.copytree(approved_study[0], tmp_path / "d"))


@pytest.fixture(scope="session")
def released(approved_study, tmp_path_factory):
    """The study as released in Ego4D's format, which adds to the other. Never change it."""
    folder = tmp_path_factory.mktemp("released")
    dataset = open_dataset(shutil.copytree(approved_study[0], folder / "d"))
    return open_release(release_here(dataset, folder / "out", layout="ego4d", small=True).url)


def folder_of(released):
    return Path(released.store.root)
