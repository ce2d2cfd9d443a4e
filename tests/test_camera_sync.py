"""The gyro against the picture, and cameras of one scene against each other."""

import itertools

import numpy as np
import pytest

from egoveil.manifests import groups
from egoveil.manifests.camera_columns import warnings_of
from egoveil.manifests.facts import Facts
from egoveil.transforms import listen, offsets
from egoveil.transforms.sync import compare
from tests import made_cameras as made
from tests.tools import egoveil, ffmpeg, process

HZ = listen.RATE_HZ


def smooth(values, width):
    return np.apply_along_axis(np.convolve, 0, values, np.hanning(width) / (width / 2), "same")


def head(seed, seconds=60, walking=0.0, turning=1.0):
    """Gyro rows at 200 Hz, frame times, and the motion that a plain camera would measure."""
    rng, times_s = np.random.default_rng(seed), np.arange(0, seconds, 1 / 200)
    rates = turning * 3 * smooth(rng.normal(size=(len(times_s), 3)), 60)
    rates[:, 0] += walking * np.sin(2 * np.pi * 1.9 * times_s)
    frames_s, angles = np.arange(0, seconds, 1001 / 30000), np.cumsum(rates, axis=0) / 200
    at_frames = np.array([np.interp(frames_s, times_s + 1 / 400, angle) for angle in angles.T])
    motion = np.diff(at_frames, prepend=0)[[2, 0, 1]] * [[0.55], [-0.55], [0.33]]
    gyro = np.column_stack([times_s, rates + rng.normal(0.01, 0.005, rates.shape)])
    return gyro, frames_s, motion + rng.normal(0, 3e-4, motion.shape)


@pytest.mark.parametrize("shift_s", [0, 0.02, -0.05, 0.09, -0.5, 0.5, 1.7])
def test_the_offset_is_measured_and_flagged_past_two_frames(shift_s):
    gyro, frames_s, motion = head(0, 20, walking=0.5)
    motion[:, 100] = 0.4  # a cut
    sync = compare([gyro + np.array([shift_s, 0, 0, 0])], frames_s, motion)
    assert sync.status == ("flagged" if abs(shift_s) > 2 / 30 else "ok")
    assert sync.offset_s == pytest.approx(shift_s, abs=0.005) and sync.confidence > 0.8


def test_one_stretch_that_is_off_is_flagged_in_a_good_recording():
    gyro, frames_s, motion = head(1, 200)
    stretch = np.flatnonzero((gyro[:, 0] > 120) & (gyro[:, 0] < 160))
    gyro[stretch, 1:] = gyro[stretch - 150, 1:]
    sync = compare(np.array_split(gyro, 7), frames_s, motion)
    assert (sync.status, sync.offset_s) == ("flagged", pytest.approx(0.75, abs=0.005))
    assert 120 < sync.at_s < 160


def stabilised(motion, lag_frames):
    """The picture follows the camera slowly, and so late."""
    pull = np.exp(-np.arange(90) / lag_frames)
    return np.array([np.convolve(row, pull / pull.sum())[: len(row)] for row in motion])


@pytest.mark.parametrize("seed", range(3))
def test_stillness_stabilisation_and_a_stranger_give_no_number(seed):
    gyro, frames_s, motion = head(seed)
    cases = [
        head(seed, turning=0),
        head(seed, turning=0, walking=1),
        (gyro, frames_s, np.zeros_like(motion)),
        (gyro, frames_s, stabilised(motion, 6)),
        (gyro, frames_s, 3 * stabilised(motion, 10)),  # through a narrow lens
        (gyro, frames_s, stabilised(motion, 20)),
        (head(seed + 9)[0], frames_s, motion),
    ]
    for number, (gyro, frames_s, motion) in enumerate(cases):
        sync = compare([gyro], frames_s, motion)
        assert (sync.status, sync.offset_s) == ("unknown", None), number


def test_a_flagged_recording_is_said_to_be(tmp_path):
    gyro, _, motion = head(2, 5, turning=0.5)
    wall = smooth(smooth(np.random.default_rng(0).normal(size=(600, 600)), 9).T, 9) * 300 + 128
    corners = np.round(220 - np.cumsum(motion[:2].T, axis=0) * 160).astype(int)
    frames = np.array([wall[y : y + 96, x : x + 160] for x, y in corners]).clip(0, 255)
    folder = made.native(tmp_path / "in", made.NEON_SCENE, [(0, len(frames))])
    raw = "-f rawvideo -pix_fmt gray -s 160x96 -r 30 -i - -pix_fmt yuv420p -preset ultrafast"
    ffmpeg(raw, [folder / f"{made.NEON_SCENE} ps1.mp4"], stdin=frames.astype(np.uint8).tobytes())
    np.pad(np.degrees(gyro[:, 1:]), [(0, 0), (2, 7)]).astype("<f4").tofile(folder / "imu ps1.raw")
    made.write_times(folder / "imu ps1.time", gyro[:, 0] + 0.5)
    _, record = process(folder, tmp_path / "D")
    assert record.sensors.sync.offset_s == pytest.approx(0.5, abs=1 / 60)
    assert "s behind the picture" in warnings_of(record)[0]


def scene(seed, seconds):
    """Bursts of coloured noise, at about the pace of syllables."""
    rng, count = np.random.default_rng(seed), round(seconds * HZ)
    loudness = np.repeat(rng.random(count // 1500 + 1) ** 3, 1500)[:count]
    sound = np.convolve(rng.normal(size=count), [1, 0.8, 0.4], "same") * loudness
    return (0.1 * sound / sound.std()).astype(np.float32)


def microphone(sound, seed, snr_db):
    """With echoes and noise of its own."""
    rng = np.random.default_rng([seed, 1])
    heard = sound + sum(0.35 * np.roll(sound, delay) for delay in rng.integers(40, 900, 3))
    return (heard + rng.normal(0, heard.std() * 10 ** (-snr_db / 20), len(heard))).astype("f")


def matched(folder, first, second):
    sounds = (
        listen.hear(np.array_split(x, 9), folder / str(n)) for n, x in enumerate([first, second])
    )
    return listen.match(*sounds)


@pytest.mark.parametrize("snr_db", [20, 0, -6])
@pytest.mark.parametrize("offset_s", [0, 3.217, -11.4])
def test_audio_offsets_come_within_10_ms_under_noise(tmp_path, snr_db, offset_s):
    sound, start = scene(0, 50), round((12 + offset_s) * HZ)
    first = microphone(sound[12 * HZ : 32 * HZ], 1, snr_db)
    match = matched(tmp_path, first, -0.1 * microphone(sound[start : start + 25 * HZ], 2, snr_db))
    assert match.offset_s == pytest.approx(offset_s, abs=0.010) and match.confidence > 0.5


def test_clocks_that_drift_apart_are_followed(tmp_path):
    sound, times = scene(0, 400), np.arange(330 * HZ)
    second = np.interp(60.5 * HZ + times * 1.00008, np.arange(len(sound)), sound)
    match = matched(tmp_path, microphone(sound, 1, 0), microphone(second, 2, 0))
    assert match.offset_s == pytest.approx(60.5, abs=0.002)
    assert (match.rate - 1) * 1e6 == pytest.approx(80, abs=5)


def unrelated_pairs():
    rng, times_s = np.random.default_rng(5), np.arange(15 * HZ) / HZ

    def hiss():
        return rng.normal(0, 0.003, len(times_s))

    def bang(at_s):
        return hiss() * (1 + 200 * np.exp(-np.abs(times_s - at_s) * 30))

    hum, tick = 0.2 * np.sin(2 * np.pi * 440 * times_s), np.resize(scene(0, 0.5), len(times_s))

    def bursts():
        return hiss() * 100 * np.repeat(rng.random(len(times_s) // 200) < 0.02, 200)

    yield from ((scene(n, 15), scene(n + 50, 12)) for n in range(6))
    yield from [(hum + hiss(), hum + hiss()), (hum, np.roll(hum, 7)[:-900]), (bang(3), bang(9))]
    yield from [
        (hum, 0.2 * np.sin(2 * np.pi * 660 * times_s)),
        (hum, bursts()),
        (bursts(), bursts()),
    ]
    yield from [(tick + hiss(), np.roll(tick, 700) + hiss()), (0 * hum, 0 * hum), (hum[:80], hum)]


def test_a_few_claps_are_enough(tmp_path):
    rng, claps = np.random.default_rng(0), np.zeros(20 * HZ, "f")
    for at in rng.integers(3 * HZ, 19 * HZ, 8):
        claps[at : at + 160] = rng.normal(0, 0.2, 160)
    match = matched(tmp_path, microphone(claps, 1, 0), microphone(claps[HZ:], 2, 0))
    assert match.offset_s == pytest.approx(1, abs=0.010)


def test_unrelated_repeating_or_silent_sound_is_no_match(tmp_path):
    results = [matched(tmp_path, *(x.astype("f") for x in pair)) for pair in unrelated_pairs()]
    assert results == [None] * len(results)


def test_a_group_gets_one_clock_even_where_two_cameras_never_overlap(tmp_path):
    sound = scene(0, 12)
    cameras = {"a": (0, sound), "b": (2.345, sound), "c": (4.5, sound), "d": (0, scene(1, 4))}
    uids = {}
    for seed, (name, (start_s, heard)) in enumerate(cameras.items()):
        own = microphone(heard[round(start_s * HZ) :][: 4 * HZ], seed, 10)
        inputs = f"-f lavfi -i color=s=32x32:d=4 -f f32le -ar {HZ} -i - -ar 44100"
        ffmpeg(inputs, [tmp_path / f"{name}.mp4"], stdin=own.tobytes())
    made.write_video(tmp_path / "e.mp4", 3)
    made.write_video(tmp_path / "f.mp4", 4)
    for name in "abcdef":
        facts = Facts(group="kitchen", site="south" if name == "f" else "north")
        dataset, record = process(tmp_path / f"{name}.mp4", tmp_path / "D", facts)
        uids[name] = record.video_uid

    done = egoveil("run", tmp_path / "a.mp4", "--dataset", dataset.root, "--workers", 1)
    assert done.returncode == 0 and "d.mp4: its sound matches no other" in done.stdout
    table = dataset.read_table("manifests/groups.parquet").to_pylist()
    rows = [next(row for row in table if row["video_uid"] == uids[name]) for name in "abcde"]
    assert [row["status"] for row in rows] == ["matched"] * 3 + ["no match", "no sound"]
    assert [row["offset_s"] for row in rows] == pytest.approx([0, 2.345, 4.5, None, None], abs=0.01)
    assert {row["reference_uid"] for row in rows[:3]} == {uids["a"]}
    assert not offsets.unmeasured_groups(dataset)
    rest = groups.groups_table(dataset, [dataset.record(uids[name]) for name in "bc"])
    assert sorted(rest["offset_s"].to_pylist()) == pytest.approx([0, 2.155], abs=0.01)
    assert uids["a"] not in itertools.chain(*rest.to_pydict().values())
