"""`egoveil run --estimate`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.errors import EgoveilError
from egoveil.pipelines import estimate as job
from egoveil.pipelines import local
from egoveil.transforms.sampling import cost_of, draw
from tests.capped import command
from tests.made_cameras import write_video
from tests.release_tools import Inline
from tests.tools import ffmpeg, process


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    monkeypatch.setattr(local, "Pool", Inline)


@given(st.lists(st.integers(1, 10**10), min_size=1, max_size=50), st.integers(1, 9))
def test_a_sample_stands_for_the_whole(weights, most):
    drawn = draw(list(enumerate(weights)), most)
    assert len(dict(drawn)) == len(drawn) <= most
    assert sum(weight for _, weight in drawn) == pytest.approx(sum(weights))


def test_it_counts_only_what_is_missing_and_writes_nothing(tmp_path):
    for name, frames in {"done": 3, "a": 30, "b": 60}.items():
        write_video(tmp_path / f"{name}.mp4", frames, fps=30)
    (tmp_path / "bad.mp4").write_text("no")
    dataset, _ = process(tmp_path / "done.mp4", tmp_path / "d")
    before = dataset.files()
    said = command("run", tmp_path, "--dataset", dataset.root, "--estimate", "--workers", 64)
    for words in ("bad.mp4: it is not a video", "3 recordings", "1 already done", "0.00083 hours"):
        assert words in said
    assert "core-hours" in said and "on 64 cores" in said and "Storage: " in said
    assert dataset.files() == before


def test_many_files_are_scaled_up_from_a_few(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MOST_HEADERS", 2)
    ffmpeg("-f lavfi -i testsrc2=64x48:30:1 -f lavfi -i sine=d=1", first := tmp_path / "0.mp4")
    for number in range(1, 100):
        (tmp_path / f"{number}.mp4").hardlink_to(first)
    found = job.estimate(tmp_path, tmp_path / "new")
    dataset, _ = process(first, tmp_path / "d")
    stored_bytes = sum(len(dataset.read(path)) for path in dataset.files())
    assert (found.headers, found.files, found.video_s) == (2, 100, pytest.approx(100, rel=0.03))
    assert found.stored_bytes == pytest.approx(100 * stored_bytes, rel=0.15)
    assert not (tmp_path / "new").exists()


def test_only_a_piece_of_a_long_file_is_masked(tmp_path):
    write_video(tmp_path / "long.mp4", 9000, fps=30, size=(32, 32))
    assert cost_of(str(tmp_path / "long.mp4"), None).video_s == pytest.approx(8, abs=0.2)


def test_with_nothing_readable_it_says_why(tmp_path):
    (tmp_path / "a.mp4").touch()
    with pytest.raises(EgoveilError, match=r"a\.mp4: it is empty"):
        job.estimate(tmp_path, tmp_path / "d")
