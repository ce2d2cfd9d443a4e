import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from egoveil import storage
from egoveil.errors import UsageError
from egoveil.transforms.release.verify import verify
from tests.release_tools import folder_of
from tests.tools import egoveil, ffmpeg


class Copy:
    """A release to damage. With its hashes put right, only the check in question can tell."""

    def __init__(self, folder, uids):
        self.folder, self.uids = folder, uids

    def file(self, name, kind="full_scale", suffix="mp4"):
        return self.folder / f"{kind}/{self.uids[name]}.{suffix}"

    def edit(self, path, change):
        table = pq.read_table(path)
        pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), path)

    def set(self, manifest, name, **values):
        def change(rows):
            return [row | values if row["video_uid"] == self.uids[name] else row for row in rows]

        self.edit(self.folder / f"manifests/{manifest}.parquet", change)

    def remux(self, name, *options):
        clean = "-map_metadata -1 -fflags +bitexact -c copy"
        ffmpeg("-i", [self.file(name)], *options[:-1], clean, options[-1], [self.folder / "x.mp4"])
        (self.folder / "x.mp4").replace(self.file(name))

    def part(self, first, second):
        self.set("splits", first, split="train")
        self.set("splits", second, split="test")

    def rehash(self):
        def hashed(row):
            url = str(self.folder / row["path"])
            return row | {
                "sha256": storage.sha256(url),
                "size_bytes": storage.describe(url).size_bytes,
            }

        self.edit(files := self.folder / "manifests/files.parquet", lambda x: [*map(hashed, x)])
        info = json.loads((marker := self.folder / "release.json").read_text())
        marker.write_text(json.dumps(info | {"files_sha256": storage.sha256(str(files))}))

    def faults(self):
        return "\n".join(x for verdict in verify(self.folder.parents[1]) for x in verdict.faults)


@pytest.fixture
def copy(released, uids, tmp_path):
    return Copy(shutil.copytree(folder_of(released), tmp_path / "out/public/v1"), uids)


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def add_column(path):
    table = pq.read_table(path)
    pq.write_table(table.append_column("latitude", pa.repeat(51.5, len(table))), path)


PLAIN = {
    "SHA-256 is not the one in the manifest": lambda c: rewrite(
        c.file("long"), lambda b: b[:-9] + bytes(9)
    ),
    "bytes, not": lambda c: rewrite(c.folder / "README.md", lambda b: b + b" "),
    "it is missing": lambda c: c.file("long", "imu", "csv").unlink(),
    "GX01.MP4: it is a stray": lambda c: (c.folder / "clips/GX01.MP4").write_text("raw"),
    ".hidden: it is a stray": lambda c: (c.folder / ".hidden").write_text("raw"),
    "ids.csv: it is a stray": lambda c: (c.folder.parents[1] / "ids.csv").write_text("raw"),
    "has no release.json": lambda c: shutil.copytree(c.folder / "imu", c.folder.with_name("v2")),
    "not the one in release.json": lambda c: c.set("files", "mute", size_bytes=1),
    "release.json is damaged": lambda c: rewrite(c.folder / "release.json", lambda b: b[:50]),
    "clips.parquet: it is damaged": lambda c: rewrite(
        c.folder / "manifests/clips.parquet", lambda b: b[:50]
    ),
    "outside the release": lambda c: c.set("files", "mute", path="../../x"),
}
REHASHED = {
    "it has 20 frames": lambda c: c.remux("mute", "-frames:v 20"),
    "cut short": lambda c: rewrite(c.file("long"), lambda b: b[:-99]),
    "cannot be opened": lambda c: rewrite(c.file("long"), lambda b: b[:99]),
    "someone (uuid)": lambda c: rewrite(c.file("long"), lambda b: b + b"\0\0\0\x0cuuidname"),
    "location": lambda c: c.remux("mute", "-metadata location=+51.5-000.1/"),
    "creation_time": lambda c: c.remux("mute", "-metadata creation_time=2026-03-14T10:00:00Z"),
    "streams beside": lambda c: c.remux("mute", "-timecode 10:00:00:00"),
    "it has sound": lambda c: c.remux("quiet", "-i", [c.file("left")], "-map 0:v -map 1:a"),
    "0 channels of sound": lambda c: c.remux("long", "-an"),
    "not 320x96": lambda c: c.set("videos", "mute", width=320),
    "not listed in": lambda c: c.set("videos", "mute", imu_path="imu/other.parquet"),
    "names it as its own": lambda c: c.set("videos", "long", imu_path=None),
    "not released: ghost": lambda c: c.set("redactions", "long", video_uid="ghost"),
    "frames outside the video": lambda c: c.set("clips", "mute", end_frame=99),
    "two rows": lambda c: c.set("videos", "mute", video_uid=c.uids["left"]),
    "does not agree with the videos": lambda c: c.set("videos", "left", group=None),
    "make no sense": lambda c: c.set("videos", "left", num_frames=None),
    "cameras of one scene": lambda c: c.part("left", "right"),
    "duplicate uploads": lambda c: [
        c.part("long", "mute"),
        *(c.set("components", x, source_id="a") for x in ("long", "mute")),
    ],
    "no valid split": lambda c: c.set("splits", "left", family="em"),
    "holds more than pseudonyms": lambda c: c.set("videos", "left", participant_id="P01"),
    "site holds an e-mail": lambda c: c.set("videos", "left", site="someone@example.org"),
    "scenarios holds an exact date": lambda c: c.set("videos", "left", scenarios=["2026-03-14"]),
    "device holds a file name": lambda c: c.set("videos", "left", device="GX010042.MP4"),
    "not a release's (latitude)": lambda c: add_column(c.folder / "manifests/videos.parquet"),
    "not those of imu": lambda c: add_column(c.file("long", "imu", "parquet")),
    "out of order": lambda c: c.edit(c.file("long", "imu", "parquet"), lambda rows: rows[::-1]),
    "masks from a span": lambda c: c.edit(
        c.file("long", "masks", "parquet"),
        lambda _: [{"frame": 60, "label": "face", "x0": 0, "y0": 0, "x1": 9, "y1": 9}],
    ),
    "span that is withheld": lambda c: c.set("redactions", "long", end_frame=120),
}


def test_a_sound_release_has_no_faults(copy):
    copy.rehash()
    assert copy.faults() == ""


@pytest.mark.parametrize("words", [*PLAIN, *REHASHED])
def test_each_kind_of_damage_is_caught(copy, words):
    (PLAIN | REHASHED)[words](copy)
    if words in REHASHED:
        copy.rehash()
    assert words in copy.faults()


def test_a_video_that_moved_between_versions_is_caught(copy):
    copy.part("long", "mute")
    copy.rehash()
    later = Copy(shutil.copytree(copy.folder, copy.folder.with_name("v2")), copy.uids)
    later.part("mute", "long")
    later.rehash()
    assert "have moved" in later.faults()


def test_an_unseen_participant_who_is_in_training_is_caught(copy):
    def as_epic(rows):
        names = {copy.uids["long"]: "test_unseen"}
        em = (row for row in rows if row["family"] == "em")
        return [x | {"family": "epic", "split": names.get(x["video_uid"], "train")} for x in em]

    copy.edit(copy.folder / "manifests/splits.parquet", as_epic)
    rewrite(
        copy.folder / "release.json", lambda b: b.replace(b'scheme": "ego4d', b'scheme": "epic')
    )
    copy.rehash()
    assert "test_unseen are in another split" in copy.faults()


def test_the_command_exits_with_1_for_damage_and_a_wrong_place_is_a_wrong_call(copy, tmp_path):
    copy.file("mute").unlink()
    done = egoveil("verify", copy.folder)
    assert (done.returncode, "it is missing" in done.stdout) == (1, True)
    with pytest.raises(UsageError, match="holds no release"):
        verify(tmp_path / "nothing")
