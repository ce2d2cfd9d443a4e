"""Made-up recordings in each camera's format, written from the formats' descriptions."""

import functools
import io
import shutil
import struct
from fractions import Fraction

import av
import msgpack
import numpy as np

from egoveil.manifests.dataset import open_dataset
from egoveil.transforms.cameras import find
from egoveil.transforms.prepare import prepare
from egoveil.transforms.sensors import read_sensors

NTSC = Fraction(30000, 1001)
PAYLOAD_S = 1.001
START_NS = 1_760_000_000_123_456_789
NEON_SCENE, INVISIBLE_SCENE = "Neon Scene Camera v1", "PI world v1"
SOUND_HZ, AAC_FRAME = 8000, 1024


def place(path, folder):
    """Timeline and sensors without the scan: the recording, its Sensors, and IMU and gaze rows."""
    dataset = open_dataset(folder, create=True)
    (found,) = find([str(path)]).recordings
    recording = prepare(dataset, found, {})
    sensors = read_sensors(dataset, recording, "test")
    return (
        recording,
        sensors,
        rows_of(dataset, sensors.imu_path),
        rows_of(dataset, sensors.gaze_path),
    )


def rows_of(dataset, path):
    return path and np.column_stack([c.to_numpy() for c in dataset.read_table(path).columns])


@functools.cache
def stock(size):
    """An MP4 of two key frames, dark and bright, and of silence followed by a click."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        options = {"g": "1", "preset": "ultrafast", "tune": "zerolatency"}
        video = container.add_stream("libx264", 30, options, width=size[0], height=size[1])
        sound = container.add_stream("aac", SOUND_HZ, layout="mono")
        for level in (40, 230):
            picture = np.full((size[1], size[0], 3), level, np.uint8)
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        samples = np.zeros((1, 8 * AAC_FRAME), np.float32)
        samples[0, 4 * AAC_FRAME : 4 * AAC_FRAME + 8] = 0.9
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        frame.rate, frame.pts = SOUND_HZ, 0
        container.mux(sound.encode(frame) + sound.encode() + video.encode())
    return file.getvalue()


def write_video(
    path, frames, *, fps=NTSC, size=(64, 48), flash=None, sound_s=0, click=None, payloads=(), **more
):
    """Copies of stock packets, so that an hour takes seconds. `click` counts AAC frames.

    `more` may hold `payload_s`, `handler`, `rotation` and `padding`, the bytes added to each frame.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(io.BytesIO(stock(size))) as source, av.open(path, "w", "mp4") as out:
        packets = [(p.stream.type, bytes(p)) for p in source.demux() if p.size]
        (dark, bright), aac = ([b for k, b in packets if k == kind] for kind in ("video", "audio"))
        if padding := more.get("padding"):
            dark += struct.pack(">I", padding + 2) + b"\x0c" + b"\xff" * padding + b"\x80"
        video = out.add_stream_from_template(source.streams.video[0])
        video.time_base = Fraction(1, 30000)
        if "rotation" in more:
            video.set_display_rotation(*more["rotation"])
        tracks = [
            (video, 1 / Fraction(fps), [bright if n == flash else dark for n in range(frames)])
        ]
        if sound_s:
            heard = [aac[2]] * round(sound_s * SOUND_HZ / AAC_FRAME)
            if click:
                heard[click - 2 : click + 3] = aac[3:8]
            track = out.add_stream_from_template(source.streams.audio[0])
            tracks.append((track, Fraction(AAC_FRAME, SOUND_HZ), heard))
        if payloads:
            track = out.add_data_stream("bin_data")
            track.time_base = Fraction(1, 30000)
            track.metadata["handler_name"] = more.get("handler", "\tGoPro MET")
            step = Fraction(more.get("payload_s", PAYLOAD_S)).limit_denominator(30000)
            tracks.append((track, step, payloads))
        order = [(n * float(t[1]), k, n) for k, t in enumerate(tracks) for n in range(len(t[2]))]
        for _, k, n in sorted(order):
            packet = av.Packet(tracks[k][2][n])
            packet.stream, packet.time_base, packet.is_keyframe = *tracks[k][:2], True
            packet.pts, packet.dts, packet.duration = n, n, 1
            out.mux(packet)
    return path


def item(key, kind, size, body):
    head = struct.pack(">4ssBH", key.encode(), kind.encode(), size, len(body) // size)
    return head + body + bytes(-len(body) % 4)


def nest(key, *parts):
    return item(key, "\0", 4, b"".join(parts))


def stream(key, values, total, stamp_s, scale=400, order="ZXY"):
    """`values` are in the order stored."""
    stamp = (
        b"" if stamp_s is None else item("STMP", "J", 8, struct.pack(">Q", round(stamp_s * 1e6)))
    )
    return nest(
        "STRM",
        stamp,
        item("TSMP", "L", 4, struct.pack(">I", total)),
        item("ORIN", "c", 3, order.encode()) if order else b"",
        item("SCAL", "s", 2, struct.pack(">h", scale)),
        item(key, "s", 2 * values.shape[1], np.round(values * scale).astype(">i2").tobytes()),
    )


def telemetry(times_s, gyro=None, accl=None, stamps=lambda t: t + 0.086, extra=b""):
    """Payloads for samples at these true times, as X, Y, Z. `stamps` is the camera's clock."""
    gyro = np.zeros((len(times_s), 3)) if gyro is None else gyro
    accl = np.tile([0, 0, 9.8], (len(times_s), 1)) if accl is None else accl
    count = int(times_s[-1] / PAYLOAD_S) + 1
    edges, payloads = np.searchsorted(times_s, np.arange(count + 1) * PAYLOAD_S), []
    for k in range(count):
        own, stamp_s = slice(edges[k], edges[k + 1]), stamps and stamps(times_s[edges[k]])
        streams = [
            stream("ACCL", accl[own][:, [2, 0, 1]], edges[k + 1], stamp_s),
            stream("GYRO", gyro[own][:, [2, 0, 1]], edges[k + 1], stamp_s, 939),
            stream("SHUT", np.zeros((30, 1)), 30 * k + 30, stamps and stamps(k * PAYLOAD_S)),
        ]
        payloads.append(nest("DEVC", item("DVID", "L", 4, struct.pack(">I", 1)), *streams, extra))
    return payloads


def split_dump(path):
    """The payloads of a bare dump. Each starts with the camera's own device."""
    data, start, payloads = path.read_bytes(), 0, []
    while start < len(data):
        size, repeat = struct.unpack_from(">BH", data, start + 5)
        device = data[start : (start := start + 8 + size * repeat)]
        if device[16:20] == b"\0\0\0\1":
            payloads.append(device)
        else:
            payloads[-1] += device
    return payloads


def gopro_hour(folder, stamps, size=(32, 32), extra=b""):
    """Three chapters, whose sound is longer than their picture. Returns the time of the event.

    The IMU runs at 197.5 Hz and speeds up as it warms; `stamps` is its clock, or None for a HERO5.
    """
    payloads_each = 1199
    chapter_s, click = payloads_each * PAYLOAD_S, 9350
    event_s = 2 * chapter_s + click * AAC_FRAME / SOUND_HZ
    times_s = np.cumsum(1 / np.linspace(197.5, 197.7, 712_000))
    times_s = times_s[times_s < 3 * chapter_s]
    accl = np.random.default_rng(0).normal([0, 0, 9.8], 0.2, (len(times_s), 3))
    accl[np.searchsorted(times_s, event_s), 0] = 40
    payloads = telemetry(times_s, accl / 100, accl, stamps, extra)
    for n in range(3):
        event = {"flash": round((event_s - 2 * chapter_s) * NTSC), "click": click} if n == 2 else {}
        own = payloads[n * payloads_each : (n + 1) * payloads_each]
        name, frames = f"GH0{n + 1}0042.MP4", 30 * payloads_each
        write_video(
            folder / name, frames, size=size, sound_s=chapter_s + 0.4, payloads=own, **event
        )
    return event_s


def with_scenes(sample, folder, scene=NEON_SCENE):
    """A copy of a native folder, with a video for each of its scene clocks."""
    shutil.copytree(sample, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    for clock in folder.glob(f"{scene} ps*.time"):
        write_video(clock.with_suffix(".mp4"), clock.stat().st_size // 8, fps=30)
    return folder


def write_times(path, times_s):
    (START_NS + np.round(np.asarray(times_s) * 1e9).astype("<i8")).tofile(path)


def native(folder, scene, parts, **video):
    """`parts` are (start, frames). Gaze x is 100 px, and gyro x 1 deg/s, for each second gone."""
    folder.mkdir(parents=True, exist_ok=True)
    for n, (start_s, frames) in enumerate(parts, 1):
        write_video(folder / f"{scene} ps{n}.mp4", frames, fps=30, **video)
        write_times(folder / f"{scene} ps{n}.time", start_s + np.arange(frames) / 30)
        times_s = start_s + np.arange(0, frames / 30, 1 / 200)
        gaze = np.column_stack([100 * times_s, np.full(len(times_s), 270)])
        gaze.astype("<f4").tofile(folder / f"gaze ps{n}.raw")
        imu = np.tile([0, 2, 3, 0.1, 0.2, 0.3], (len(times_s), 1)).astype("<f4")
        imu[:, 0] = times_s
        name = "imu" if scene == NEON_SCENE else "extimu"
        (np.pad(imu, [(0, 0), (2, 4)]) if name == "imu" else imu).tofile(
            folder / f"{name} ps{n}.raw"
        )
        for kind in ("gaze", name):
            write_times(folder / f"{kind} ps{n}.time", times_s)
    return folder


def core(folder, world_s, gaze=()):
    """`gaze` has rows of Pupil time, x, y and confidence."""
    write_video(folder / "world.mp4", len(world_s), fps=30)
    np.save(folder / "world_timestamps.npy", np.asarray(world_s, float))
    with (folder / "gaze.pldata").open("wb") as file:
        for time_s, x, y, confidence in gaze:
            datum = {"norm_pos": [x, y], "confidence": confidence, "timestamp": time_s, 0: "eye"}
            file.write(msgpack.packb(["gaze.3d.01.", msgpack.packb(datum)]))
    return folder


def cloud(folder, frames=30, rows=100, size=(64, 48)):
    """A Neon export."""
    write_video(folder / "0123abcd_0.0-1.0.mp4", frames, fps=30, size=size)
    imu = [f"gyro {a} [deg/s]" for a in "xyz"] + [f"acceleration {a} [g]" for a in "xyz"]
    tables = {
        "world_timestamps": ("", frames, 30, ""),
        "gaze": (",gaze x [px],gaze y [px],worn,blink id", rows, 200, ",400.0,900.0,1.0,"),
        "imu": (f",{','.join(imu)},quaternion w", rows, 200, ",10.5,20.25,30.125,0.1,0.2,1.0,1.0"),
    }
    for name, (header, count, hz, values) in tables.items():
        lines = [f"section id,recording id,timestamp [ns]{header}"]
        lines += [
            f"{'s' * 36},{'r' * 36},{START_NS + n * 10**9 // hz}{values}" for n in range(count)
        ]
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return folder
