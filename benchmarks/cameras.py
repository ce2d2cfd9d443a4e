"""How fast sensors are read, in how much memory, and how well sync and offsets are found.

python -m benchmarks.cameras make FOLDER      # writes the inputs: about 700 MB
python -m benchmarks.cameras speed FOLDER
python -m benchmarks.cameras accuracy FOLDER
python -m benchmarks.cameras hour FOLDER
"""

import resource
import struct
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.recording import Recording
from egoveil.pipelines.run import run
from egoveil.transforms import listen
from egoveil.transforms.cameras import find
from egoveil.transforms.prepare import prepare
from egoveil.transforms.sensors import read_sensors
from egoveil.transforms.sync import compare
from tests import made_cameras as made
from tests import test_camera_sync as scenes
from tests.tools import ffmpeg

HOUR_S = 3600


def neon(folder: Path, seconds: int, *, protobuf: bool = False) -> None:
    """A frame a minute: only the IMU is timed."""
    made.write_video(folder / f"{made.NEON_SCENE} ps1.mp4", seconds // 60 + 1)
    made.write_times(folder / f"{made.NEON_SCENE} ps1.time", np.arange(0, seconds + 1, 60))
    times_s = np.arange(0, seconds, 1 / 110)
    values = np.random.default_rng(0).standard_normal((len(times_s), 12), "f")
    if not protobuf:
        values.tofile(folder / "imu ps1.raw")
        made.write_times(folder / "imu ps1.time", times_s)
        return
    with (folder / "extimu ps1.raw").open("wb") as file:
        for time_s, row in zip(times_s.tolist(), values.tolist(), strict=True):
            ns = made.START_NS + round(time_s * 1e9)
            message = b"\x08" + bytes(ns >> 7 * n & 127 | 128 * (n < 8) for n in range(9))
            for tag in (0x12, 0x1A, 0x22):
                message += struct.pack("<BBBfBfBf", tag, 15, 13, row[0], 21, row[1], 29, row[2])
            file.write(struct.pack("<H", len(message)) + message)


def make(root: Path) -> None:
    # As many other streams as a HERO8 writes.
    others = made.stream("WBAL", np.zeros((60, 4)), 1, 0) * 14
    made.gopro_hour(root / "gopro-1h", lambda t: 82 + t * 1.0002, extra=others)
    minute = made.telemetry(np.arange(0, 60.06, 1 / 200), extra=others)
    for name, padding in (("gopro-1min-1MB", 0), ("gopro-1min-360MB", 200_000)):
        made.write_video(root / name / "GH010001.MP4", 1800, payloads=minute, padding=padding)
    neon(root / "neon-1h", HOUR_S)
    neon(root / "neon-10h", 10 * HOUR_S)
    neon(root / "neon-protobuf-1h", HOUR_S, protobuf=True)
    cloud = made.cloud(root / "cloud-1h", 61, 200 * HOUR_S)
    (cloud / "gaze.csv").unlink()
    rows = "".join(f"{made.START_NS + n * 60 * 10**9}\n" for n in range(61))
    (cloud / "world_timestamps.csv").write_text(f"timestamp [ns]\n{rows}")
    dataset = open_dataset(root / ".dataset", create=True)
    for found in find([str(root)]).recordings:
        described = prepare(dataset, found, {}).model_dump_json()
        Path(f"{found.folder}.json").write_text(described)


def read_one(described: Path) -> str:
    dataset = open_dataset(described.parent / ".dataset")
    recording = Recording.model_validate_json(described.read_text())
    started = time.perf_counter()
    sensors = read_sensors(dataset, recording, "benchmark")
    elapsed_s = time.perf_counter() - started
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    assert sensors.imu_path and not sensors.errors, sensors.errors
    rows = len(dataset.read_table(sensors.imu_path, columns=["time_s"]))
    return f"{described.stem:18} {rows:>10,} rows {elapsed_s:6.2f} s {peak_mb:5.0f} MB"


def speed(root: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(read_one, sorted(root.glob("*.json"))):
            print(line, flush=True)
    gyro, frames_s, motion = scenes.head(0, HOUR_S)
    started = time.perf_counter()
    sync = compare(np.array_split(gyro, 11), frames_s, motion)
    print(f"sync check of an hour: {time.perf_counter() - started:.2f} s, {sync.status}")
    sound, hz = scenes.scene(0, HOUR_S + 100), listen.RATE_HZ
    started = time.perf_counter()
    match = scenes.matched(root, sound[: HOUR_S * hz], sound[100 * hz :])
    print(f"offset of two hours' decoded sound: {time.perf_counter() - started:.2f} s, {match}")


def accuracy(root: Path) -> None:
    hz, rng = listen.RATE_HZ, np.random.default_rng(0)
    for snr_db in (10, 0, -5, -10, -15):
        errors_s = []
        for seed in range(20):
            sound, start = scenes.scene(seed, 50), rng.integers(20 * hz)
            first = scenes.microphone(sound[: 30 * hz], 2 * seed, snr_db)
            second = scenes.microphone(sound[start : start + 30 * hz], 2 * seed + 1, snr_db)
            if match := scenes.matched(root, first, second):
                errors_s.append(abs(match.offset_s - start / hz))
        worst_ms = 1000 * max(errors_s, default=np.nan)
        print(f"{snr_db:+3} dB: {len(errors_s)} of 20 matched, worst error {worst_ms:.2f} ms")
    pairs = ((scenes.scene(n, 30), scenes.scene(n + 100, 30)) for n in range(100))
    print(f"unrelated: {sum(bool(scenes.matched(root, *pair)) for pair in pairs)} of 100 matched")


def hour(root: Path) -> None:
    """The whole of `egoveil run`, judged from its output by the real ffmpeg."""
    (done,) = run(root / "gopro-1h", root / ".whole", workers=1).done
    dataset = open_dataset(root / ".whole")
    video, imu = dataset.url(done.video_path), dataset.record(done.video_uid).render.imu_path
    light = np.frombuffer(ffmpeg("-i", [video], "-s 2x2 -pix_fmt gray -f rawvideo -"), np.uint8)
    raw = ffmpeg("-i", [video], "-vn -af aresample=8000:first_pts=0 -ac 1 -f f32le -")
    sound, rows = np.abs(np.frombuffer(raw, np.float32)), made.rows_of(dataset, imu)
    print(f"flash {light.argmax() // 4 / 30:.4f} s, click {sound.argmax() / 8000:.4f} s,", end=" ")
    print(f"spike {rows[rows[:, 1].argmax(), 0]:.4f} s")


if __name__ == "__main__":
    parts = {"make": make, "speed": speed, "accuracy": accuracy, "hour": hour}
    parts[sys.argv[1]](Path(sys.argv[2]).absolute())
