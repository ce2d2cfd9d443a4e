"""A small recording whose every frame and mask is known, and ways to decide about it."""

import shutil
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import pytest

from egoveil.manifests.dataset import Dataset, open_dataset, recording_path
from egoveil.manifests.decisions import Vote
from egoveil.manifests.facts import Facts
from egoveil.manifests.ledger import read_ledger
from egoveil.manifests.scan_tables import MASKS
from egoveil.transforms.render import publish
from egoveil.transforms.review.decide import Sender, approving, decide
from egoveil.transforms.review.watching import add_progress
from tests.tools import ffmpeg, process, read_frames

WIDTH, HEIGHT, FRAMES = 192, 112, 270  # two segments
TRACKS = {0: (16, 24, 40, 48), 1: (140, 24, 164, 48)}  # the model's masks, in the first second
BITS, BIT_PX = 9, 16  # each frame shows its number along the top


def badge_at(frame):
    """The corners of a thing that moves by itself, and that the model has missed."""
    x, y = round(84 + 60 * np.sin(frame / 25)), round(72 + 8 * np.sin(frame / 9))
    return x, y, x + 24, y + 24


def texture(seed, width, height):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def filmed():
    frames = np.repeat(texture(1, WIDTH, HEIGHT)[None] // 2 + 64, FRAMES, axis=0)
    for number, frame in enumerate(frames):
        x0, y0, x1, y1 = badge_at(number)
        frame[y0:y1, x0:x1] = texture(2, 24, 24)
        frame[:BIT_PX, : BITS * BIT_PX] = np.repeat(number >> np.arange(BITS) & 1, BIT_PX) * 255
    return frames


def scanned_as(dataset, uid, key, tracks):
    """Put other masks in the scan's place, as a new model would."""
    rows = [
        (frame, track, "face", *box, "model", 0.5 + track / 10 if frame % 6 == 0 else None)
        for frame in range(30)
        for track, box in tracks.items()
    ]
    path = recording_path(uid, f"scan-{key}/masks.parquet")
    dataset.write_table(path, pa.table(list(zip(*rows, strict=True)), MASKS))
    scan = dataset.record(uid).scan.model_copy(update={"key": key, "masks_path": path})
    dataset.change_record(uid, lambda record: record.model_copy(update={"scan": scan}))


@dataclass
class Clip:
    dataset: Dataset
    uid: str

    @property
    def record(self):
        return self.dataset.record(self.uid)

    @property
    def ledger(self):
        return read_ledger(self.dataset, self.record)

    def do(self, name, *actions, **sender):
        decide(self.dataset, self.uid, Sender(name, **sender), lambda *_: actions)
        return self.ledger.number

    def vote(self, name, kind="remove", tracks=(), additions=(), **sender):
        vote = Vote(kind=kind, scan_key=self.record.scan.key, tracks=tracks, additions=additions)
        return self.do(name, vote, **sender)

    def watch(self, name, start=0, end=FRAMES):
        add_progress(self.dataset, publish(self.dataset, self.uid), name, [(start, end)])

    def approve(self, name):
        plan = approving(self.dataset, name, self.record.render.video_sha256)
        return decide(self.dataset, self.uid, Sender(name), plan)

    def set_facts(self, **changes):
        facts = self.record.facts.model_copy(update=changes)
        self.dataset.change_record(self.uid, lambda x: x.model_copy(update={"facts": facts}))

    def pixels(self):
        return read_frames(self.dataset.url(publish(self.dataset, self.uid).render.video_path))


def shows(pixels, frame, box):
    """Whether the detail that was filmed in a box can still be seen there."""
    x0, y0, x1, y1 = box
    parts = (x[frame, y0:y1, x0:x1].astype(np.float32) for x in (SOURCE, pixels))
    before, after = (part - cv2.GaussianBlur(part, (0, 0), 2) for part in parts)
    return (before * after).sum() / (before**2).sum() > 0.15


SOURCE = filmed()


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    picture = f"-f rawvideo -pix_fmt gray -s {WIDTH}x{HEIGHT} -r 30 -i -"
    sound = f"-f lavfi -i sine=440:d={FRAMES / 30}"
    coding = "-pix_fmt yuv420p -crf 12 -preset ultrafast -g 30"
    ffmpeg(picture, sound, coding, folder / "walk.mp4", stdin=SOURCE.tobytes())
    facts = Facts(participant_id="p1", consent="masked", site="North")
    dataset, record = process(folder / "walk.mp4", folder / "dataset", facts)
    scanned_as(dataset, record.video_uid, "first", TRACKS)
    publish(dataset, record.video_uid)
    return folder / "dataset"


@pytest.fixture
def clip(clip_folder, tmp_path):
    dataset = open_dataset(shutil.copytree(clip_folder, tmp_path / "dataset"))
    return Clip(dataset, dataset.names("recordings")[0])
