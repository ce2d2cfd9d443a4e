"""The features job: which rows it computes, keeps and publishes. A plain sum stands in for the
network, which test_slowfast.py compares with the official one."""

import math
import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.errors import RecordingError, UsageError
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.decisions import Draw, Hide
from egoveil.manifests.derive import VIDEOS, derive
from egoveil.manifests.features import WIDTH, window_count, window_frames
from egoveil.pipelines.features import features
from egoveil.storage import Store
from egoveil.transforms import gpu_decode
from egoveil.transforms.features import steps
from egoveil.transforms.features.extract import masked_frames, rgb_of
from egoveil.transforms.features.plan import Job, Stored
from egoveil.transforms.release.withdraw import plan_withdrawal, withdraw
from egoveil.transforms.render import publish
from egoveil.transforms.withdrawn import WithdrawnError
from tests.features_tools import compute, job_for, rows_of, summing
from tests.review_tools import FRAMES, Clip

__all__ = ["summing"]
BOX = (70, 40, 120, 90)


def manifest_row(clip):
    return derive(clip.dataset)[VIDEOS].to_pylist()[0]


def edit(clip, frame):
    clip.do("one", Draw(label="face", boxes=((frame, *BOX),)))
    publish(clip.dataset, clip.uid)


@pytest.mark.parametrize(
    ("num_frames", "starts"),
    [(1, [0]), (32, [0]), (39, [0, 7]), (48, [0, 16]), (100, [0, 16, 32, 48, 64, 68])],
)
def test_windows_start_where_ego4d_starts_them(num_frames, starts):
    assert [window_frames(n, num_frames).start for n in range(window_count(num_frames))] == starts


@given(st.integers(32, 10**6))
def test_windows_are_whole_and_reach_the_end(num_frames):
    count = window_count(num_frames)
    assert count == math.ceil((num_frames - 32) / 16) + 1
    assert window_frames(count - 1, num_frames) == range(num_frames - 32, num_frames)


def test_an_edit_makes_features_stale_and_redoes_only_its_windows(clip, summing):
    assert compute(clip.dataset, clip.uid, spread=3).computed == 16
    before, row = rows_of(clip.dataset, clip.uid), manifest_row(clip)
    assert (before.shape, before.dtype) == ((16, WIDTH), np.float32)
    assert row["features_weights_sha256"] == "0" * 64
    times = clip.dataset.read_table(row["windows_path"]).to_pylist()
    assert [x["start_frame"] for x in times] == [*range(0, 225, 16), FRAMES - 32]
    assert (times[1]["start_s"], times[-1]["end_s"]) == (16 / 30, FRAMES / 30)

    clip.do("one", Draw(label="face", boxes=((250, *BOX),)))
    assert manifest_row(clip)["features_path"] is None
    publish(clip.dataset, clip.uid)
    assert manifest_row(clip)["features_path"] is None
    assert compute(clip.dataset, clip.uid).computed == 2
    after = rows_of(clip.dataset, clip.uid)
    assert (after != before).any(axis=1).tolist() == [False] * 14 + [True] * 2
    assert len(clip.dataset.files(f"recordings/{clip.uid}/features")) == 2

    # Nothing is kept from a damaged file, and doing it all again gives the same.
    clip.dataset.write(clip.record.features.path, b"damaged")
    clip.do("one", Hide(kind="mute", start_frame=0, end_frame=30))
    publish(clip.dataset, clip.uid)
    assert compute(clip.dataset, clip.uid).computed == 16
    assert np.array_equal(rows_of(clip.dataset, clip.uid), after)

    clip.do("one", Hide(kind="mute", start_frame=60, end_frame=90))
    publish(clip.dataset, clip.uid)
    assert compute(clip.dataset, clip.uid).computed == 0
    assert np.array_equal(rows_of(clip.dataset, clip.uid), after)


def test_features_are_of_the_masked_video(clip, summing):
    clip.do("one", Hide(kind="blank", start_frame=16, end_frame=48))
    publish(clip.dataset, clip.uid)
    compute(clip.dataset, clip.uid)
    rows = rows_of(clip.dataset, clip.uid)
    assert np.allclose(rows[1], -2, atol=0.03) and not np.allclose(rows[0], -2, atol=0.5)
    blanked = clip.dataset.read_table(clip.record.features.windows_path)["blanked"]
    assert blanked.to_pylist() == [True] * 3 + [False] * 13

    for change in ({"weights_sha256": "1" * 64}, {"precision": "float32"}):
        tasks = steps.start(clip.dataset, job_for(clip.dataset, clip.uid, **change))
        assert [task.windows for task in tasks] == [range(16)]
    clip.set_facts(stereo=True)
    assert clip.record.current_features is None


def test_a_stopped_job_goes_on_and_a_lost_task_is_made_up(clip, summing):
    job = job_for(clip.dataset, clip.uid, spread=4)
    first, second, *_ = steps.start(clip.dataset, job)
    assert [steps.work(clip.dataset, task) for task in (second, second, first)] == [4, 0, 4]
    again = steps.start(clip.dataset, job_for(clip.dataset, clip.uid))
    assert [task.windows for task in again] == [range(8, 16)]
    assert steps.finish(clip.dataset, (job, 8)) == steps.finish(clip.dataset, (job, 8))
    assert sum(summing) == 16 and len(rows_of(clip.dataset, clip.uid)) == 16


def test_an_edit_during_the_job_never_gets_the_old_features(clip, summing):
    job = job_for(clip.dataset, clip.uid, spread=2)
    tasks = steps.start(clip.dataset, job)
    steps.work(clip.dataset, tasks[0])
    edit(clip, 250)
    for step, subject in ((steps.work, tasks[1]), (steps.finish, (job, 8))):
        with pytest.raises(RecordingError, match="edited meanwhile"):
            step(clip.dataset, subject)
    assert clip.record.current_features is None
    assert compute(clip.dataset, clip.uid).computed == 8


def test_a_video_that_is_not_the_rendered_one_is_refused(clip, clip_folder):
    clip.dataset.copy(str(clip_folder.parent / "walk.mp4"), clip.record.render.video_path)
    with pytest.raises(RecordingError, match="not the video that was rendered"):
        steps.start(clip.dataset, Job(clip.record, "", "", "fast", "cpu"))


def test_a_withdrawal_during_the_job_leaves_no_features(clip, summing):
    job = job_for(clip.dataset, clip.uid, spread=4)
    tasks = steps.start(clip.dataset, job)
    steps.work(clip.dataset, tasks[0])
    withdraw(plan_withdrawal(clip.dataset.root, video=clip.uid))
    with pytest.raises(WithdrawnError):
        steps.work(clip.dataset, tasks[1])
    assert not [path for path in clip.dataset.files() if "features" in path]


def test_there_are_no_features_without_weights(clip, tmp_path, monkeypatch):
    monkeypatch.setenv("EGOVEIL_MODELS", str(tmp_path / "models"))
    for options, words in (
        ({}, r"egoveil models fetch slowfast-r101\n.*--weights"),
        ({"weights": tmp_path / "absent.pyth"}, "absent.pyth: No such file"),
        ({"videos": ["other"]}, "no video other"),
        ({"precision": "int8"}, "no precision"),
    ):
        with pytest.raises(UsageError, match=words):
            features(clip.dataset.root, **options)
    assert clip.record.features is None


def test_joining_an_hour_of_rows_takes_little_memory(clip, tmp_path):
    rows = np.lib.format.open_memmap(clip.dataset.url("x.npy"), "w+", "<f4", (7000, WIDTH))
    rows[:, 0] = np.arange(7000)
    tracemalloc.start()
    steps.join(clip.dataset, [Stored("x.npy", 0)] * 7000, tmp_path / "joined")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 5
    assert np.array_equal(np.load(tmp_path / "joined", "r")[:, 0], np.arange(7000))


@pytest.mark.parametrize("gives_up_after", [0, 5, 99])
def test_the_gpu_decoder_gives_the_same_frames(clip, monkeypatch, gives_up_after):
    given = []

    def until_it_gives_up(frame, decoder):
        if len(given) == gives_up_after:
            raise av.error.MemoryError(12, "no memory")
        given.append(frame.pts)
        return frame

    monkeypatch.setattr(gpu_decode, "accelerator", lambda gpu: None)
    monkeypatch.setattr(gpu_decode, "as_from_processor", until_it_gives_up)
    url = clip.dataset.url(clip.record.render.video_path)
    both = (map(rgb_of, masked_frames(url, range(240, FRAMES), gpu)) for gpu in (0, None))
    assert all(np.array_equal(a, b) for a, b in zip(*both, strict=True))
    assert len(given) == min(gives_up_after, 31)


def test_features_on_s3(clip, s3_url, summing):
    for path in clip.dataset.files():
        Store(s3_url).copy(clip.dataset.url(path), path)
    clips = clip, Clip(open_dataset(s3_url), clip.uid)
    for one in clips:
        compute(one.dataset, one.uid, spread=2)
        edit(one, 250)
        assert compute(one.dataset, one.uid).computed == 2
    assert np.array_equal(*(rows_of(one.dataset, one.uid) for one in clips))
