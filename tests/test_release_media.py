import numpy as np
import pytest

from egoveil.errors import UsageError
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.release import clips as clip_lists
from egoveil.reader import open_release
from egoveil.transforms.release import cut
from egoveil.transforms.release.verify import verify
from tests.release_tools import CLICK_EVERY, add, clicks_in, film, numbers_in, release_here
from tests.tools import ffprobe, read_frames, read_sound

BLANK = range(60, 90)


def assert_exact(url, frames):
    assert numbers_in(read_frames(url)) == [0 if n in BLANK else n for n in frames]
    clicks = [n - frames.start for n in frames if n % CLICK_EVERY == 0 and n not in BLANK]
    assert clicks_in(read_sound(url)) == pytest.approx(clicks, abs=0.03)  # a millisecond
    for stream in ffprobe(url)["streams"]:
        assert float(stream["start_time"]) == 0
        assert float(stream["duration"]) == pytest.approx(len(frames) / 30, abs=0.001)


@pytest.mark.parametrize("codec", ["h264", "vp9"])
def test_listed_clips_are_frame_exact_with_their_sound_in_step(study, uids, tmp_path, codec):
    spans = [(0, 240), (17, 50), (100, 101), (239, 481), (300, 620)][:: 1 if codec == "h264" else 2]
    rows = [f"{uids['long']},{start},{end}" for start, end in spans]
    (tmp_path / "c.csv").write_text("\n".join(["video_uid,start_frame,end_frame", *rows]))
    summary = release_here(study, tmp_path / "out", clips=tmp_path / "c.csv", codec=codec)
    clips = summary.contents.tables["clips"].to_pylist()
    assert [(clip["start_frame"], clip["end_frame"]) for clip in clips] == spans
    for clip, span in zip(clips, spans, strict=True):
        assert_exact(f"{summary.url}/{clip['clip_path']}", range(*span))
    video = open_release(summary.url)[uids["long"]]
    assert_exact(url := f"{summary.url}/{video.row['video_path']}", range(620))
    assert ffprobe(url)["streams"][0]["codec_name"] == codec
    assert numbers_in(np.array(list(video.frames(8, 8.1)))[..., 0]) == [240, 241, 242]
    assert not verify(summary.url)[0].faults


def test_even_clips_cover_the_video_and_only_their_ends_are_encoded(
    study, uids, tmp_path, monkeypatch
):
    assert clip_lists.even_clips(18_001) == (
        range(9000),
        range(9000, 18_000),
        range(18_000, 18_001),
    )
    monkeypatch.setattr(clip_lists, "CLIP_FRAMES", 300)
    encoded, encode = [], cut.encode_range
    monkeypatch.setattr(cut, "encode_range", lambda *x: encoded.append(x[1]) or encode(*x))
    video = open_release(release_here(study, tmp_path / "out").url)[uids["long"]]
    assert [(x["start_s"], x["end_frame"]) for x in video.clips()] == [
        (0, 300),
        (10, 600),
        (20, 620),
    ]
    assert set(encoded) == {range(240, 300), range(300, 600), range(600, 620)}


def test_small_copies_have_a_short_side_of_540(tmp_path):
    uid = add(tmp_path / "d", film(tmp_path / "tall.mov", 3, (600, 1064)), participant_id="p")
    video = open_release(
        release_here(open_dataset(tmp_path / "d"), tmp_path / "o", small=True).url
    )[uid]
    for path in (video.row["video_540_path"], video.clips()[0]["clip_540_path"]):
        frames = read_frames(tmp_path / "o/v1" / path)
        assert (frames.shape, numbers_in(frames)) == ((3, 958, 540), [0, 1, 2])
    assert not verify(tmp_path / "o")[0].faults


def test_times_and_frames_name_the_same_clip(study, uids, tmp_path):
    rows = f"{uids['long'].upper()};1,033;2;;\n{uids['long']};;;31;60"
    (tmp_path / "c.csv").write_text(f"Video UID;Start s;End s;start_frame;end_frame\n{rows}")
    assert clip_lists.read_clips(str(tmp_path / "c.csv"), study) == {uids["long"]: (range(31, 60),)}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("{},5,5,,", "before its end"),
        ("{},0,21,,", "past the end of the video"),
        ("{},1,2,5,10", "Frames count at 30"),  # as at an annotation rate of 5 a second
        ("{},1,2,60,120", "Frames count at 30"),  # as in a resample at 60
        ("{},,,,", "give start_s and end_s"),
        ("../x,1,2,,", "has no video"),
    ],
)
def test_a_wrong_clip_is_refused_by_row_before_any_work(study, uids, tmp_path, row, words):
    header = "video_uid,start_s,end_s,start_frame,end_frame"
    (tmp_path / "c.csv").write_text(f"{header}\n{row.format(uids['long'])}")
    with pytest.raises(UsageError, match=f"row 2.*{words}"):
        release_here(study, tmp_path / "out", clips=tmp_path / "c.csv")
    assert not (tmp_path / "out").exists()
