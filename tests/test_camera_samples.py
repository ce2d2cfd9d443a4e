"""Real files against the values that other readers found in them."""

import json
import re
import shutil
import struct
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.derive import write_manifests
from egoveil.manifests.sensors import IMU
from egoveil.transforms import listen
from egoveil.transforms.cameras import find, gpmf
from egoveil.transforms.decode import read_timeline
from egoveil.transforms.sync import check_sync
from tests import made_cameras as made
from tests.made_cameras import place
from tests.test_camera_sync import matched, microphone
from tests.tools import ffmpeg, process

G = 9.80665


@pytest.fixture(scope="module")
def samples(test_data):
    return test_data / "cameras"


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())


def as_xyz(wanted, which, name):
    if f"{which}_ZXY" in wanted:
        return np.roll(wanted[f"{which}_ZXY"], -1)
    a, b, c = wanted[f"{which}_stored"]
    return np.array([b, -a, c] if name == "Fusion.raw" else [b, c, a])


DUMPS = "hero5.raw hero6.raw hero6+ble.raw Fusion.raw hero7.raw hero8-walking.gpmf hero11.raw"


@pytest.mark.parametrize("name", [*DUMPS.split(), "hero11-timelapse.bin"])
def test_every_sample_of_each_gopro_model_is_read_in_one_set_of_axes(samples, expected, name):
    wanted = expected[f"gopro/{name}"]["gpmf"]
    parsed = [gpmf.parse(payload) for payload in made.split_dump(samples / "gopro" / name)]
    assert len(parsed) == wanted["payloads"]
    for key in ("ACCL", "GYRO"):
        values = np.concatenate([streams[key.encode()].values for streams in parsed])
        assert len(values) == wanted[key]["count"]
        assert values[0] == pytest.approx(as_xyz(wanted[key], "first", name), abs=1e-5)
        assert values[-1] == pytest.approx(as_xyz(wanted[key], "last", name), abs=1e-5)
        means = np.sort(np.abs(wanted[key]["mean_stored"]))
        assert np.sort(np.abs(values.mean(axis=0))) == pytest.approx(means, abs=1e-3)


@pytest.mark.parametrize("name", [*DUMPS.split(), "karma.mp4", "max-heromode.mp4"])
def test_gopro_tables_have_the_expected_counts_and_times(samples, expected, name, tmp_path):
    path, wanted = samples / "gopro" / name, expected[f"gopro/{name}"]["gpmf"]
    if path.suffix != ".mp4":
        fps, each, payload_s = (25, 26, 1.04) if name == "hero11.raw" else (made.NTSC, 30, 1.001)
        payloads = made.split_dump(path)
        options = {"fps": fps, "payloads": payloads, "payload_s": payload_s}
        path = made.write_video(tmp_path / "clip.mp4", each * len(payloads), **options)
    recording, sensors, imu, _ = place(path, tmp_path / "D")
    assert (recording.camera, sensors.errors, sensors.time_lapse) == ("gopro", (), False)
    assert (np.diff(imu[:, 0]) > 0).all()
    gyro = imu[~np.isnan(imu[:, 4])]
    assert len(gyro) == wanted["GYRO"]["count"]
    for row, which in ((0, "first"), (-1, "last")):
        assert gyro[row, 4:] == pytest.approx(as_xyz(wanted["GYRO"], which, name), abs=1e-5)
        for sensor in ("ACCL", "GYRO"):
            if derived := wanted[sensor].get("derived"):
                assert imu[row, 0] == pytest.approx(derived[f"{which}_s"], abs=0.005)
                assert imu[row, 1:4] == pytest.approx(as_xyz(wanted["ACCL"], which, name), abs=1e-5)


def test_a_time_lapse_has_one_reading_for_each_frame(samples, expected, tmp_path):
    payloads = made.split_dump(samples / "gopro/hero11-timelapse.bin")
    path = made.write_video(tmp_path / "a.mp4", 679, payloads=payloads, payload_s=1 / made.NTSC)
    _, sensors, imu, _ = place(path, tmp_path / "D")
    assert (sensors.time_lapse, sensors.errors) == (True, ())
    assert sensors.speedup == pytest.approx(15, rel=0.01)
    assert imu[:, 0] == pytest.approx(np.arange(679) * 1001 / 30000)
    wanted, last = expected["gopro/hero11-timelapse.bin"]["gpmf"], gpmf.parse(payloads[-1])
    captured_s = last[gpmf.GYRO].stamp_s - wanted["first_SHUT_STMP_us"] / 1e6
    assert captured_s == pytest.approx(wanted["GYRO"]["derived"]["last_s"], abs=0.005)


def test_every_sample_video_keeps_its_frames_and_their_times(samples, expected, tmp_path):
    videos = {
        name: entry["video"]
        for name, entry in expected.items()
        if name[0] != "_" and "video" in entry
    }
    assert len(videos) == 11
    for name, wanted in videos.items():
        recording, *_ = place(samples / name, tmp_path)
        timeline = read_timeline(open_dataset(tmp_path), recording.timeline_path)
        assert len(timeline.time_s) == wanted["packets_shown"], name
        assert np.ptp(timeline.time_s) == pytest.approx(
            wanted["last_pts"] - wanted["first_pts"], abs=1e-3
        )
        assert recording.components[0].video.quarter_turns % 2 == bool(wanted["rotation"]), name
        assert bool(recording.components[0].audio) == ("audio" in wanted), name
        assert bool(recording.gaps) == ("slow_motion" in name or "positive_shift" in name), name


def check_times(rows, wanted, zero, per_second):
    assert len(rows) == wanted["count"]
    ends = [(wanted[end] - zero) / per_second for end in ("first", "last")]
    assert rows[[0, -1], 0] == pytest.approx(ends, abs=1e-5)


@pytest.mark.parametrize("without", ["nothing", "imu ps*", "gaze_200hz*", "*.dtype"])
def test_neon_in_three_parts(samples, expected, tmp_path, without):
    wanted = expected["neon/multi_part"]
    folder = made.with_scenes(samples / "neon/multi_part", tmp_path / "neon")
    for path in folder.glob(without):
        path.unlink()
    recording, sensors, imu, gaze = place(folder, tmp_path / "D")
    assert (recording.camera, sensors.errors, recording.warnings) == ("neon", (), ())
    scenes = [wanted["files"][f"{made.NEON_SCENE} ps{n}.time"] for n in (1, 2, 3)]
    zero = scenes[0]["first"]
    starts = [(scene["first"] - zero) / 1e9 for scene in scenes]
    assert [part.start_s for part in recording.components] == pytest.approx(starts, abs=1e-6)
    assert [(gap.start_frame, gap.end_frame) for gap in recording.gaps] == [(141, 730), (973, 1243)]
    check_times(imu, wanted["imu"], zero, 1e9)
    check_times(gaze, wanted["gaze"], zero, 1e9)
    for row, end in ((0, "first"), (-1, "last")):
        accl, gyro = wanted["imu"][f"{end}_accel_g"], wanted["imu"][f"{end}_gyro_deg_s"]
        assert imu[row, 1:4] == pytest.approx(np.multiply(accl, [-G, -G, G]), abs=1e-4)
        assert imu[row, 4:] == pytest.approx(np.radians(gyro) * [-1, -1, 1], abs=1e-5)
        assert gaze[row, 1:3] * [1600, 1200] == pytest.approx(
            wanted["gaze"][f"{end}_xy_px"], abs=0.01
        )
    assert Counter(gaze[:, 3]) == {0: wanted["worn"]["0"], 1: wanted["worn"]["255"]}
    assert np.diff(gaze[:, 0]).max() == pytest.approx(wanted["gaze"]["max_step_ms"] / 1000)
    (fx, _, cx), (_, fy, cy), _ = wanted["scene_camera_matrix"]
    lens = sensors.intrinsics
    assert (lens.fx, lens.fy, lens.cx, lens.cy) == pytest.approx((fx, fy, cx, cy), abs=1e-3)


def cloud_export(samples, folder):
    made.with_scenes(samples / "invisible/cloud_export", folder)
    return made.write_video(folder / "f04c7b44_0.0-17.637.mp4", 516, fps=30).parent


def test_an_invisible_cloud_export(samples, expected, tmp_path):
    wanted = expected["invisible/cloud_export"]
    recording, sensors, imu, gaze = place(cloud_export(samples, tmp_path / "in"), tmp_path / "D")
    assert (recording.camera, sensors.errors) == ("invisible", ())
    assert [(gap.start_frame, gap.end_frame) for gap in recording.gaps] == [(0, 40)]
    frames = read_timeline(open_dataset(tmp_path / "D"), recording.timeline_path).time_s[:, None]
    for rows, name in ((frames, "world_timestamps"), (imu, "imu"), (gaze, "gaze")):
        check_times(rows, wanted[name], wanted["start_time"], 1e9)
    for row, end in ((0, "first_values"), (-1, "last_values")):
        gyro, accl = -np.reshape(wanted["imu"][end], (2, 3))[:, [0, 2, 1]]
        assert imu[row, 1:] == pytest.approx([*accl * G, *np.radians(gyro)], abs=1e-5)
        assert gaze[row, 1:3] * [1088, 1080] == pytest.approx(wanted["gaze"][end], abs=0.01)
    assert np.median(imu[:, 3]) > 9  # up is up, as for a GoPro
    assert sensors.intrinsics.fx == pytest.approx(758.4497)


def test_core_with_a_hole_in_its_picture_and_gaze_out_of_order(samples, expected, tmp_path):
    wanted, sample = expected["core/recording_v1.16"], samples / "core/recording_v1.16"
    gaze = [(time_s, 0.5, 0.5, 1.0) for time_s in np.load(sample / "gaze_timestamps.npy").tolist()]
    folder = made.with_scenes(sample, tmp_path / "000")
    made.core(folder, np.load(sample / "world_timestamps.npy"), gaze)
    recording, sensors, _, gaze = place(folder, tmp_path / "D")
    assert (len(gaze), sensors.errors) == (wanted["gaze"]["count"], ())
    assert (np.diff(gaze[:, 0]) >= 0).all()
    assert gaze[0, 0] == pytest.approx(
        wanted["gaze"]["first"] - wanted["world"]["first"], abs=0.005
    )
    assert max(gap.end_frame - gap.start_frame for gap in recording.gaps) in (39, 40)
    assert (sensors.intrinsics.model, sensors.intrinsics.width) == ("fisheye", 1280)


@pytest.mark.parametrize(
    ("name", "as_name"),
    [("binocular_only_gaze.pldata", "gaze.pldata"), ("gaze_positions.csv",) * 2],
)
def test_core_gaze_is_turned_to_an_origin_at_the_top(samples, expected, tmp_path, name, as_name):
    wanted = expected[f"core/{name}"]
    folder = made.core(tmp_path / "000", wanted["first"] + np.arange(30) / 30)
    (folder / "gaze.pldata").unlink()
    shutil.copyfile(samples / "core" / name, folder / as_name)
    _, sensors, _, gaze = place(folder, tmp_path / "D")
    assert sensors.errors == ()
    check_times(gaze, wanted, wanted["first"], 1)
    for row, end in ((0, "first"), (-1, "last")):
        assert [gaze[row, 1], 1 - gaze[row, 2]] == pytest.approx(
            wanted[f"{end}_norm_pos"], abs=1e-5
        )
    assert (gaze[:, 3] < 0.6).sum() == wanted.get("confidence_below_0_6", (gaze[:, 3] < 0.6).sum())


@pytest.fixture(scope="module")
def processed(samples, tmp_path_factory):
    """A dataset of every sample that holds a serial, a position or a name."""
    folder = tmp_path_factory.mktemp("samples")
    neon = made.with_scenes(samples / "neon/multi_part", folder / "neon")
    for path in neon.glob("* ps[23].*"):
        path.unlink()
    made.write_video(neon / "Neon Sensor Module v1 ps1.mp4", 3)
    core = made.core(made.with_scenes(samples / "core/recording_v1.16", folder / "000"), range(2))
    inputs = [neon, core, cloud_export(samples, folder / "cloud")]
    inputs += [samples / name for name in ("gopro/karma.mp4", "gopro/max-heromode.mp4")]
    records = {}
    for path in [*inputs, samples / "phone/dolbyVision-hdr.MOV"]:
        dataset, records[path.stem] = process(path, folder / "D")
    write_manifests(dataset)
    return dataset, records


def test_the_sync_check_reads_under_a_frame_on_a_real_gopro(processed):
    dataset, records = processed
    sync = records["karma"].sensors.sync
    assert sync.status == "ok" and abs(sync.offset_s) < 1 / 30
    rows = dataset.read_table("manifests/videos.parquet").to_pylist()
    (row,) = [row for row in rows if row["source"].endswith("karma.mp4")]
    assert (row["sync_offset_s"], row["sync_confidence"]) == (sync.offset_s, sync.confidence)


def test_a_stabilised_gopro_is_unknown(processed):
    sync = processed[1]["max-heromode"].sensors.sync
    assert (sync.status, sync.offset_s) == ("unknown", None)


@pytest.mark.parametrize("shift_s", [0.5, -0.5, 0.12, -1.5])
def test_the_sync_check_finds_a_planted_shift(processed, tmp_path, shift_s):
    dataset, record = processed[0], processed[1]["karma"]
    dataset = open_dataset(shutil.copytree(dataset.root, tmp_path / "D"))
    table = dataset.read_table(record.sensors.imu_path)
    moved = table.set_column(0, IMU.field(0), [table["time_s"].to_numpy() + shift_s])
    dataset.write_table("moved.parquet", moved)
    sync = check_sync(dataset, record.recording, "moved.parquet", record.scan.motion_path)
    assert sync.status == "flagged"
    assert sync.offset_s == pytest.approx(shift_s, abs=1 / 30)


def secrets_in(samples):
    """Each is checked to be in the inputs, so that a search that finds nothing means something."""
    patterns = {
        "gopro/karma.mp4": [rb"C3\d{12}"],
        "gopro/max-heromode.mp4": [rb"C3\d{12}", rb"\+33\.\d{4}", rb"-117\.\d{4}"],
        "phone/dolbyVision-hdr.MOV": [rb"[-+]\d\d\.\d{4}[-+]\d{3}\.\d{4}"],
        "neon/multi_part/wearer.json": [rb"Alex Example", rb"dff285ee-9064"],
        "neon/multi_part/calibration.bin": [rb"578846"],
        "neon/multi_part/info.json": [rb"e5ebe313d6c572a2", rb"cf68b177-a72a"],
        "invisible/cloud_export/info.json": [rb"mwbzd", rb"rx7vp", rb"b2345e8e-d5d9"],
        "core/recording_v1.16/info.player.json": [rb"test_user"],
        "gopro/max-heromode.mp4 ": [re.escape(struct.pack(">ii", 331267700, -1173273436))],
    }
    for name, wanted in patterns.items():
        content = (samples / name.strip()).read_bytes()
        yield from (re.search(pattern, content)[0] for pattern in wanted)


def test_no_output_holds_a_serial_a_position_or_a_name(samples, processed):
    dataset, _ = processed
    secrets = list(secrets_in(samples))
    for path in dataset.files():
        content = dataset.read(path)
        if path.endswith(".parquet"):  # compression would hide them
            table = pq.read_table(dataset.url(path))
            assert not any("gps" in name or "lat" in name.split("_") for name in table.column_names)
            chunks = (chunk for column in table.columns for chunk in column.chunks)
            content += b"".join(bytes(b) for chunk in chunks for b in chunk.buffers() if b)
        assert not [secret for secret in secrets if secret in content], path
        assert b"Sensor Module" not in content, path


def test_a_thumbnail_is_no_recording(samples):
    findings = find([str(samples / "gopro/GX012299.THM")])
    assert not findings.recordings and "preview" in findings.skipped[0].reason


def test_real_sound_is_matched_under_noise_and_not_with_another_place(samples, tmp_path):
    def heard(name, start_s, seed):
        raw = ffmpeg("-i", [samples / name], f"-vn -ac 1 -ar {listen.RATE_HZ} -f f32le -")
        sound = np.frombuffer(raw, np.float32)[round(start_s * listen.RATE_HZ) :]
        return microphone(sound, seed, snr_db=0)

    names = ("gopro/karma.mp4", "gopro/max-heromode.mp4")
    for name in names:
        match = matched(tmp_path, heard(name, 0, 1), heard(name, 2.3456, 2))
        assert match.offset_s == pytest.approx(2.3456, abs=0.010)
    assert matched(tmp_path, heard(names[0], 0, 1), heard(names[1], 0, 2)) is None
