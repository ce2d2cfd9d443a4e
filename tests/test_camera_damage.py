"""Bad files are named. Damaged sensors never cost the video, and are never dropped in silence."""

import os
import pickle
import random
import shutil

import numpy as np
import pytest

from egoveil.errors import RecordingError
from egoveil.transforms.cameras import gpmf
from egoveil.transforms.cameras.reader import MISREAD
from egoveil.transforms.inspection import inspect
from tests import made_cameras as made
from tests.made_cameras import INVISIBLE_SCENE, NEON_SCENE, place
from tests.tools import egoveil, ffmpeg

MUTATIONS = int(os.environ.get("EGOVEIL_MUTATIONS", 20))  # for each file
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def payloads(seconds, **options):
    times_s, rng = np.arange(0, seconds * made.PAYLOAD_S, 1 / 200), np.random.default_rng(0)
    return made.telemetry(times_s, *rng.normal(size=(2, len(times_s), 3)), **options)


def mutated(content, rng):
    content, at = bytearray(content), rng.randrange(len(content))
    at = rng.choice([at, at % 140])  # headers matter most
    kind = rng.randrange(4)
    if kind == 0:
        del content[at : rng.choice([at + 1, at + 7, len(content)])]
    elif kind == 1:
        content[at : at + 8] = rng.choice([b"\xff" * 8, bytes(8), rng.randbytes(8)])
    else:
        for where in [at, *rng.choices(range(len(content)), k=rng.choice([0, 3, 30]))]:
            content[where] ^= 1 << rng.randrange(8)
    return bytes(content)


def check_sound(rows):
    assert rows is None or ((np.diff(rows[:, 0]) >= 0).all() and not np.isinf(rows).any())


def test_run_inspect_and_plot_on_a_card_with_good_and_bad_recordings(tmp_path):
    card, damaged = tmp_path / "card", payloads(3)
    damaged[1] = damaged[1][:90]
    made.write_video(card / "GH010001.MP4", 90, payloads=damaged)
    for name in ("GH010002.MP4", "GH030002.MP4", "GL010001.LRV"):
        made.write_video(card / name, 5)
    (card / "GH010003.MP4").write_bytes((card / "GH010001.MP4").read_bytes()[:2000])
    made.native(card / "neon", NEON_SCENE, [(0, 15), (1, 15)])

    seen = egoveil("inspect", card)
    assert seen.returncode == 1 and list(tmp_path.iterdir()) == [card]
    for words in ("gopro, 1 video, 0:00:03, 64x48, IMU", "neon, 2 videos", "IMU, gaze", "preview"):
        assert words in seen.stdout
    done = egoveil("run", card, "--dataset", tmp_path / "D", "--workers", 1)
    assert done.returncode == 1
    for words in ("GH020002.MP4: it is missing", "GH010003.MP4: it has no readable index"):
        assert words in seen.stdout and words in done.stdout
    assert "GH010001.MP4: its telemetry is damaged in 1 of its 3 payloads" in done.stdout
    rows = made.open_dataset(tmp_path / "D").read_table("manifests/videos.parquet").to_pylist()
    assert [row["status"] for row in rows] == ["needs_review", "failed", "failed", "needs_review"]
    assert rows[0]["imu_path"] and "near 1.0 s" in rows[0]["sensor_error"]

    drawn = egoveil("plot", rows[3]["video_uid"][:8], "--dataset", "D", cwd=tmp_path)
    assert drawn.returncode == 0
    assert (tmp_path / f"{rows[3]['video_uid']}.png").read_bytes().startswith(b"\x89PNG")
    assert egoveil("plot", "nothing", "--dataset", "D", cwd=tmp_path).returncode == 2


def test_inspect_sees_a_half_copied_file_whose_index_comes_first(tmp_path):
    whole, half = made.write_video(tmp_path / "a.mp4", 300), tmp_path / "b.mp4"
    ffmpeg("-i", [whole], "-c copy -movflags faststart", [half])
    half.write_bytes(half.read_bytes()[:-500])
    good, bad = inspect(tmp_path).recordings
    assert good.error is None and "cut short" in bad.error


def test_a_plot_keeps_every_spike_and_draws_no_line_over_a_gap():
    from egoveil.transforms.plot import outline

    times_s = np.append(np.arange(0, 100, 0.005), np.arange(101, 200, 0.005))
    values = np.zeros(len(times_s))
    values[12345] = 7
    x, y = outline(times_s, values, 0.5)
    assert len(x) < 1000 and np.nanmax(y) == 7 and not (np.diff(x) > 1).any()


@pytest.mark.parametrize("jump_s", [-5, 1e6])
def test_an_impossible_frame_time_fails_the_recording_and_names_the_clock(tmp_path, jump_s):
    folder = made.native(tmp_path / "in", NEON_SCENE, [(0, 30)])
    made.write_times(
        folder / f"{NEON_SCENE} ps1.time", np.arange(30) / 30 + jump_s * (np.arange(30) == 9)
    )
    with pytest.raises(RecordingError, match=r"ps1\.time: it has an impossible timestamp"):
        place(folder, tmp_path / "D")


def test_a_clock_that_is_cut_short_does_not_cut_the_video_in_silence(tmp_path):
    folder = made.native(tmp_path / "in", NEON_SCENE, [(0, 90)])
    made.write_times(folder / f"{NEON_SCENE} ps1.time", np.arange(80) / 30)
    assert "80 times for the 90 frames" in place(folder, tmp_path / "D")[0].warnings[0]
    made.write_times(folder / f"{NEON_SCENE} ps1.time", np.arange(20) / 30)
    with pytest.raises(RecordingError, match="20 times for the 90 frames"):
        place(folder, tmp_path / "D")


def link_outside(path):
    path.rename(path.parent.parent / "elsewhere")
    path.symlink_to(path.parent.parent / "elsewhere")


@pytest.mark.parametrize(
    ("name", "harm", "words", "left"),
    [
        ("imu ps1.raw", lambda p: p.write_bytes(p.read_bytes()[:4810]), "100 whole samples", 300),
        ("imu ps1.raw", lambda p: p.write_bytes(b"\x7f" * 9600), "impossible value in 200", 200),
        ("imu ps1.raw", lambda p: p.write_bytes(b"\xff" * 9600), "impossible value in 200", 200),
        ("imu ps1.raw", lambda p: p.write_bytes(b""), "imu ps1", 200),
        ("imu ps1.raw", os.unlink, "samples that it times are missing", 200),
        ("imu ps1.raw", link_outside, "cannot be read", 200),
        ("imu ps1.time", os.unlink, ".time file is missing", 200),
        ("imu ps1.time", lambda p: p.write_bytes(bytes(1600)), "impossible timestamp in 200", 200),
        ("imu.dtype", lambda p: p.write_text("[('gyro_x', 'O')]"), "unknown type", 0),
    ],
)
def test_damaged_sensors_are_named_and_the_rest_is_kept(tmp_path, name, harm, words, left):
    folder = made.native(tmp_path / "in", NEON_SCENE, [(0, 30), (2, 30)])
    harm(folder / name)
    _, sensors, imu, gaze = place(folder, tmp_path / "D")
    (error,) = sensors.errors
    assert words in error and error.startswith(str(folder / "imu"))
    assert (len(gaze), 0 if imu is None else len(imu)) == (400, left)


def test_one_bad_row_of_a_table_costs_only_that_row(tmp_path):
    table = made.cloud(tmp_path / "in") / "gaze.csv"
    table.write_text(table.read_text().replace("400.0", "4?0", 1).replace("400.0", "", 1)[:-20])
    _, sensors, _, gaze = place(table.parent, tmp_path / "D")
    assert len(gaze) == 98 and np.isnan(gaze[0, 1]) and "2 of its rows" in sensors.errors[0]


def test_a_chapter_without_telemetry_is_named(tmp_path):
    made.write_video(tmp_path / "in/GH010001.MP4", 30)
    made.write_video(tmp_path / "in/GH020001.MP4", 60, payloads=payloads(2))
    _, sensors, imu, _ = place(tmp_path / "in", tmp_path / "D")
    assert "GH010001.MP4: it has no telemetry" in sensors.errors[0]
    assert imu[0, 0] == pytest.approx(1.001, abs=0.005)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled_or_evaluated(tmp_path):
    folder, sprung = made.core(tmp_path / "core", [0, 0.03]), tmp_path / "sprung"
    for name in ("gaze.pldata", "world.intrinsics"):
        (folder / name).write_bytes(pickle.dumps(Trap(sprung)))
    assert len(place(folder, tmp_path / "D")[1].errors) == 2
    np.save(folder / "world_timestamps.npy", np.array([Trap(sprung)] * 2))
    with pytest.raises(RecordingError, match="not a plain list of seconds"):
        place(folder, tmp_path / "D")
    neon = made.native(tmp_path / "neon", NEON_SCENE, [(0, 3)])
    (neon / "gaze.dtype").write_text(f"__import__('os').mkdir({str(sprung)!r})")
    assert "gaze.dtype" in place(neon, tmp_path / "D")[1].errors[0]
    assert not sprung.exists()


@pytest.mark.parametrize("stamps", [lambda t: t + 1, None])
def test_mutated_telemetry_never_costs_the_video(tmp_path, stamps):
    rng, whole, named = random.Random(1), payloads(6, stamps=stamps), 0
    for _ in range(3 * MUTATIONS):
        own = [mutated(p, rng) or b"\0" if rng.random() < 0.4 else p for p in whole]
        _, sensors, imu, _ = place(
            made.write_video(tmp_path / "a.mp4", 180, payloads=own), tmp_path / "D"
        )
        check_sound(imu)
        assert sensors.errors or (~np.isnan(imu)).sum(axis=0).min() >= 1150
        named += bool(sensors.errors)
    assert named > 20


def test_mutated_real_payloads_are_parsed_or_refused(test_data):
    rng, refused = random.Random(2), 0
    for name in ("hero5.raw", "hero6+ble.raw", "Fusion.raw", "hero8-walking.gpmf", "hero11.raw"):
        payload = made.split_dump(test_data / "cameras/gopro" / name)[0]
        for _ in range(600):
            try:
                gpmf.parse(mutated(payload, rng))
            except MISREAD:
                refused += 1
    assert 300 < refused < 2700


def real_neon(folder, samples):
    made.native(folder, NEON_SCENE, [(0, 5)])
    for name in ("calibration.bin", "gaze.dtype", "imu.dtype", "worn ps1.raw"):
        shutil.copyfile(samples / "neon/multi_part" / name, folder / name)
    protobuf = (samples / "neon/multi_part/extimu ps2.raw").read_bytes()
    (folder / "extimu ps2.raw").write_bytes(protobuf[:3000])


def real_core(folder, samples):
    made.core(folder, np.arange(5) / 30, [(n / 100, 0.5, 0.5, 1.0) for n in range(20)])
    shutil.copyfile(samples / "core/recording_v1.16/world.intrinsics", folder / "world.intrinsics")


def real_cloud(folder, samples):
    made.cloud(folder, 5, 20)
    name = "scene_camera.json"
    shutil.copyfile(samples / "invisible/cloud_export" / name, folder / name)


def invisible(folder, samples):
    made.native(folder, INVISIBLE_SCENE, [(0, 5)])


@pytest.mark.parametrize("make", [real_neon, real_core, real_cloud, invisible])
def test_mutated_pupil_files_give_a_result_or_a_named_error(test_data, tmp_path, make):
    folder, rng = tmp_path / "in", random.Random(3)
    make(folder, test_data / "cameras")
    for path in sorted(set(folder.iterdir()) - set(folder.glob("*.mp4"))):
        whole = path.read_bytes()
        for _ in range(MUTATIONS):
            path.write_bytes(mutated(whole, rng))
            try:
                _, sensors, imu, gaze = place(folder, tmp_path / "D")
            except RecordingError as error:
                assert "world" in path.name or NEON_SCENE in path.name, error
                assert str(error).startswith(str(folder))
            else:
                check_sound(imu)
                check_sound(gaze)
                assert all(error.startswith(str(folder)) for error in sensors.errors)
        path.write_bytes(whole)
