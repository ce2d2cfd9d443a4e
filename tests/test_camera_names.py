"""Which files make a recording, from names alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.storage import Entry
from egoveil.transforms.cameras import find, find_in
from tests import made_cameras as made

NEON = made.NEON_SCENE


def among(*names, root="/card"):
    return find_in([Entry(f"{root}/{name}", 8, "") for name in names], root)


def recordings(*names):
    return [[v.url.removeprefix("/card/") for v in one.videos] for one in among(*names).recordings]


@pytest.mark.parametrize(
    "chapters",
    [
        ["GOPR0042.MP4", "GP010042.MP4", "GP020042.MP4"],  # joiners have left out the first
        ["GH010042.MP4", "GH020042.MP4"],
        ["gx010042.mp4", "GX020042.mp4"],
        [f"GX{n:02}0042.MP4" for n in range(1, 13)],
        ["GS010042.360", "GS020042.360"],
        ["GPFR0042.MP4", "GF010042.MP4"],
        ["GHAA0007.MP4", "GHAA0008.MP4"],
        ["DCIM/100GOPRO/GH010999.MP4", "DCIM/101GOPRO/GH020999.MP4"],
        [f"{NEON} ps{n}.mp4" for n in range(1, 12)],
    ],
)
def test_chapters_are_one_recording_in_order(chapters):
    clocks = [name.replace(".mp4", ".time") for name in chapters if name.startswith(NEON)]
    assert recordings(*reversed(chapters), *clocks) == [chapters]
    assert among(*chapters, *clocks).recordings[0].problem is None


def test_a_number_that_is_used_again_is_another_recording():
    names = [
        "a/GH010042.MP4",
        "a/GX010042.MP4",
        "b/100GOPRO/GH010042.MP4",
        "b/101GOPRO/GH010042.MP4",
    ]
    assert recordings(*names) == [[name] for name in names]
    assert among("a/GH010042.MP4", "b/GH020042.MP4").recordings[1].problem


@pytest.mark.parametrize(
    ("names", "lost"),
    [
        (["GH010042.MP4", "GH030042.MP4"], "GH020042.MP4"),
        (["GX020042.MP4"], "GX010042.MP4"),
        (["GP010042.MP4"], "GOPR0042.MP4"),
        (["GX010042.MP4", "GL020042.LRV"], "GX020042.MP4"),
        (["GHAA0001.MP4", "GHAA0003.MP4"], "GHAA0002.MP4"),
        ([f"{NEON} ps1.mp4", f"{NEON} ps1.time", f"{NEON} ps2.time"], f"{NEON} ps2.mp4"),
        ([f"{NEON} ps2.mp4", f"{NEON} ps2.time"], f"{NEON} ps1.mp4"),
        (["PI world v1 ps1.mp4"], "PI world v1 ps1.time"),
        (["world.mp4", "gaze.pldata"], "world_timestamps.npy"),
        (["0123abcd_0.0-9.5.mp4", "gaze.csv"], "world_timestamps.csv"),
    ],
)
def test_a_missing_file_is_named_and_fails_its_recording(names, lost):
    (found,) = among(*names).recordings
    assert found.problem.startswith(f"/card/{lost}: it is missing")


PRIVATE = [
    *["GL010042.LRV", "GH010042.THM", "GL010043.MP4", "eye0.mp4", "eye1_001.mjpeg"],
    *["Neon Sensor Module v1 ps1.mp4", "PI left v1 ps1.mp4", "pi right v1 ps2.mjpeg"],
    *["wearer.json", "info.json", "android.log.zip", "user_info.csv", "pupil.pldata"],
]


@pytest.mark.parametrize(
    "recording",
    [
        [],
        ["GH010042.MP4"],
        [f"{NEON} ps1.mp4", f"{NEON} ps1.time"],
        ["world.mp4", "world_timestamps.npy"],
    ],
)
def test_previews_eye_videos_and_names_are_in_no_recording(recording):
    findings = among(*recording, *PRIVATE)
    assert {one.url for one in findings.skipped} == {f"/card/{name}" for name in PRIVATE}
    assert len(findings.recordings) == bool(recording)


def test_what_pupil_player_exported_is_not_a_second_recording():
    own = ["000/world.mp4", "000/world_timestamps.npy"]
    exported = [
        f"000/exports/000/{name}" for name in ("world.mp4", "world_timestamps.npy", "a.mp4")
    ]
    assert recordings(*own, *exported, "000 b/world.mp4") == [
        ["000 b/world.mp4"],
        ["000/world.mp4"],
    ]


def test_glasses_and_phones_are_plain_video():
    names = ["2023_0101_120000_001.MOV", "IMG_0001.MOV", "VID_20230101_120000.mp4", "world.mp4"]
    assert [one.camera for one in among(*names).recordings] == ["video"] * 4


def test_one_chapter_stands_for_its_recording_and_for_no_other(tmp_path):
    for name in ("GH010001.MP4", "GH020001.MP4", "GH010002.MP4", "other.mp4", "GL010001.LRV"):
        (tmp_path / name).write_bytes(b"x")
    for given_names in (["GH020001.MP4"], ["GH010001.MP4", "GH020001.MP4"]):
        findings = find([str(tmp_path / name) for name in given_names])
        assert [len(one.videos) for one in findings.recordings] == [2] and not findings.skipped


NAMES = [
    *PRIVATE,
    *["GH010042.MP4", "GH020042.MP4", "gh020042.mp4", "GP010042.MP4", "GOPR0042.MP4", "a.mov"],
    *[f"{NEON} ps{n}.{suffix}" for n in (1, 2) for suffix in ("mp4", "time")],
    *["imu ps1.raw", "extimu ps1.raw", "gaze ps1.raw", "gaze.csv", "world_timestamps.csv"],
    *["world.mp4", "world_001.mp4", "world_timestamps.npy", "0123abcd_0.0-1.0.mp4", ".hidden.mp4"],
]


@given(
    st.sets(st.tuples(st.sampled_from(["", "a/", "exports/"]), st.sampled_from(NAMES)), max_size=40)
)
def test_every_file_is_used_or_skipped_and_no_video_is_used_twice(files):
    names = {folder + name for folder, name in files}
    findings = among(*names, root="s3://bucket/x")
    used = {url for one in findings.recordings for url in one.urls}
    skipped = {one.url for one in findings.skipped}
    assert not used & skipped
    assert used | skipped >= {f"s3://bucket/x/{name}" for name in names}
    videos = [video.url for one in findings.recordings for video in one.videos]
    assert len(videos) == len(set(videos))
