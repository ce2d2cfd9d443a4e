"""What Pupil Labs' formats share: parts, a time for every frame, and packed records."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from egoveil.deid.picture import Array
from egoveil.errors import RecordingError
from egoveil.manifests.recording import Source
from egoveil.manifests.sensors import Intrinsics
from egoveil.progress import tick
from egoveil.storage import Entry
from egoveil.transforms.cameras.names import (
    VIDEO,
    Barred,
    Folder,
    Found,
    Skipped,
    missing,
    named,
    split,
)
from egoveil.transforms.cameras.reader import (
    BLOCK_ROWS,
    Block,
    Damaged,
    Footage,
    Placement,
    first_named,
    parsing,
    read_small,
)
from egoveil.transforms.media import COPY_AGAIN
from egoveil.transforms.probe import MOST_FRAMES, Probe
from egoveil.transforms.timeline import check_times

EYES = r"(?:Neon Sensor Module|PI left|PI right) v\d+ ps\d+|eye[01](?:_\w+)?|Pupil Cam\d ID[01]\w*"
# Pupil's programs write overlays and copies of the scene below a recording.
MADE_LATER = r"(?:exports|offline_data|neon_player)[/\\]"
G = 9.80665
NANOSECONDS = np.dtype("<i8")
# The app stops its files one after the other, so their counts differ a little.
USUAL_SURPLUS = 2
MOST_UNTIMED_FRAMES = 30


@dataclasses.dataclass(frozen=True)
class Glasses:
    name: str
    size_px: tuple[int, int]  # of the picture that gaze and the lens refer to
    axes: tuple[tuple[int, int, int], ...]  # a row for each of our X, Y and Z

    def imu_rows(self, times_s: Array, gyro_deg_s: Array, accl_g: Array) -> Array:
        columns = np.abs(self.axes).argmax(axis=1)
        signs = np.sum(self.axes, axis=1)
        accl, gyro = (values[:, columns] * signs for values in (accl_g, gyro_deg_s))
        return np.column_stack([times_s, accl * G, np.radians(gyro)])

    def gaze_rows(self, times_s: Array, places_px: Array, confidence: Array) -> Array:
        return np.column_stack([times_s, places_px / self.size_px, confidence])


NEON = Glasses("neon", (1600, 1200), ((-1, 0, 0), (0, -1, 0), (0, 0, 1)))
INVISIBLE = Glasses("invisible", (1088, 1080), ((-1, 0, 0), (0, 0, -1), (0, -1, 0)))


def stem_of(url: str) -> str:
    """The name without its suffix, as a pattern."""
    return re.escape(split(url)[1].rpartition(".")[0])


def eye_videos(folder: Folder) -> Iterator[Skipped]:
    for entry in folder.all(rf"(?:{EYES})(?:{VIDEO}|\.mjpeg|\.h264)"):
        yield Barred(entry.url, "an eye video, which is biometric and never passed on")


def leftovers(folder: Folder, folders: Sequence[Folder]) -> Iterator[Skipped]:
    """Everything in a recording's folder but other videos. What the recording uses is taken out."""
    for entry in folder.files:
        if not named(f".*{VIDEO}", entry.url):
            yield Skipped(entry.url, "a Pupil file that is not needed")
    start = bisect.bisect(folders, folder.prefix, key=lambda other: other.prefix)
    after = (folders[number] for number in range(start, len(folders)))
    for below in itertools.takewhile(lambda f: f.prefix.startswith(folder.prefix), after):
        if re.match(MADE_LATER, below.prefix.removeprefix(folder.prefix), re.IGNORECASE):
            for entry in below.files:
                yield Barred(entry.url, "made from the recording above it by Pupil's software")


def numbered(files: Iterable[tuple[re.Match[str], Entry]]) -> dict[int, Entry]:
    return {int(match[1] or 0): entry for match, entry in files}


def scene_parts(
    videos: dict[int, Entry],
    clocks: dict[int, Entry],
    first: int,
    names: Callable[[int], Sequence[str]],
) -> tuple[list[Entry], list[Entry]]:
    """Videos and clocks in order, with what is missing. `names` gives a part's two addresses."""
    parts: list[Entry] = []
    timing = list(clocks.values())
    last = max(videos.keys() | clocks.keys())
    for number in range(min(first, *videos, last), last + 1):
        video, clock = videos.get(number), clocks.get(number)
        if clock and not clock.size_bytes and not (video and video.size_bytes):
            continue  # the camera was unplugged before its first frame
        if video is None:
            evidence = f"{split(clock.url)[1]} lists its frames" if clock else "later parts follow"
            lost = missing(names(number)[0], evidence)
            return [*parts, lost, *(videos[n] for n in sorted(videos) if n > number)], timing
        if clock is None:
            timing.append(missing(names(number)[1], f"{split(video.url)[1]} needs its times"))
        parts.append(video)
    return parts or [missing(names(first)[0], "the recording has no other picture")], timing


def native_names(start: str, number: int) -> tuple[str, str]:
    return f"{start} ps{number}.mp4", f"{start} ps{number}.time"


def claim_native(
    camera: str, scene: str, sensors: Callable[[Folder], list[Entry]], folders: Sequence[Folder]
) -> Iterator[Found | Skipped]:
    """Folders as the Companion app writes them. `scene` is how its scene files' names start."""
    for folder in folders:
        videos = numbered(folder.matching(rf"{scene} ps(\d{{1,4}})\.mp4"))
        clocks = numbered(folder.matching(rf"{scene} ps(\d{{1,4}})\.time"))
        if not videos and not clocks:
            continue
        parts, timing = scene_parts(videos, clocks, 1, partial(native_names, folder.prefix + scene))
        spare = folder.all(rf"{scene} ps\d+\.time_aux")
        yield Found(camera, tuple(parts), (*timing, *spare, *sensors(folder)))
        yield from leftovers(folder, folders)
        yield from (Skipped(e.url, "an empty part") for e in videos.values() if e not in parts)


def gaze_files(folder: Folder) -> list[Entry]:
    """The gaze that Pupil Cloud computed at the full rate, or else the phone's."""
    full = [entry for entry in folder.all(r"gaze_200hz\.(?:raw|time)") if entry.size_bytes]
    chosen = "_200hz" if len(full) == 2 else r" ps\d+"
    return folder.all(rf"gaze{chosen}\.(?:raw|time|time_aux)|worn{chosen}\.raw|gaze\.dtype")


def take(file: BinaryIO, dtype: np.dtype[Any], count: int) -> Array:
    raw = file.read(count * dtype.itemsize)
    return np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)


def clock_of(sources: Sequence[Source], url: str) -> Source | None:
    """A file's times. The software clock stands in when the hardware clock is far from it."""
    clock, spare = (first_named(sources, rf"{stem_of(url)}\.{s}") for s in ("time", "time_aux"))
    if not clock or not spare or not spare.sha256 or spare.size_bytes != clock.size_bytes:
        return clock
    with parsing(clock) as one, parsing(spare) as other:
        apart_ns = take(one, NANOSECONDS, 9) - take(other, NANOSECONDS, 9)
    return spare if len(apart_ns) and abs(np.median(apart_ns)) > 0.5e9 else clock


def frame_times(sources: Sequence[Source], video: Source) -> tuple[Source, Array]:
    clock = clock_of(sources, video.url)
    assert clock  # `claim` has refused a video without one
    with parsing(clock) as file:
        return clock, take(file, NANOSECONDS, min(clock.size_bytes // 8, MOST_FRAMES))


def on_clock(probes: Sequence[Probe], clocks: Sequence[tuple[Source, Array]]) -> Placement:
    """Frame k of a video is at entry k of its clock, whatever the video itself says."""
    kept: list[Probe] = []
    times_s, warnings, zero_ns, previous_s = [], [], 0, 0.0
    for probe, (clock, times_ns) in zip(probes, clocks, strict=True):
        frames, count = len(probe.pts), min(len(probe.pts), len(times_ns))
        cause = f"it holds {len(times_ns):,} times for the {frames:,} frames of its video"
        if not count or frames - count > MOST_UNTIMED_FRAMES:
            raise RecordingError(clock.url, cause, COPY_AGAIN)
        if abs(frames - len(times_ns)) > USUAL_SURPLUS:
            warnings.append(str(RecordingError(clock.url, cause, COPY_AGAIN)))
        zero_ns = zero_ns if kept else int(times_ns[0])
        times = (times_ns[:count] - zero_ns) / 1e9
        check_times(clock.url, np.append(previous_s, times))
        previous_s = times[-1]
        timed = {name: getattr(probe, name)[:count] for name in ("pts", "key_pts", "key_dts")}
        step_s = float(np.median(np.diff(times))) if count > 1 else probe.last_duration_s
        kept.append(dataclasses.replace(probe, last_duration_s=step_s, **timed))
        times_s.append(times)
    return Placement(kept, times_s, zero_ns, warnings=tuple(warnings))


def record_type(footage: Footage, stream: str, usual: np.dtype[Any]) -> np.dtype[Any]:
    """The layout that the recording states for a stream. It must have the usual fields."""
    source = footage.file(rf"{stream}\.dtype")
    if source is None:
        return usual
    with parsing(source) as file:
        # It is a Python literal, but is only ever searched.
        stated = re.findall(rb"""["'](\w+)["']\s*,\s*["']([^"']*)["']""", read_small(file))
        if not all(re.fullmatch(rb"u?int(8|16|32|64)|float(32|64)", kind) for _, kind in stated):
            raise Damaged("it names an unknown type")
        layout = np.dtype([(name.decode(), kind.decode()) for name, kind in stated])
        if not set(usual.names or ()) <= set(layout.names or ()):
            raise Damaged(f"it lacks one of the fields {', '.join(usual.names or ())}")
    return layout.newbyteorder("<")


def columns(records: Array, *names: str) -> Array:
    with np.errstate(invalid="ignore"):  # damage can make a signalling NaN
        return np.column_stack([records[name] for name in names]).astype(float)


def stream_parts(footage: Footage, stream: str) -> Iterator[Source]:
    """The record files of a stream, in order. Says which are missing."""
    files = {}
    for source in footage.recording.companions:
        if match := named(rf"(?:{stream})(?: ps(\d{{1,4}})|_200hz)\.(raw|time)", source.url):
            files[int(match[1] or 1), match[2].lower()] = source
    for number in range(1, max((number for number, _ in files), default=0) + 1):
        raw, clock = files.get((number, "raw")), files.get((number, "time"))
        if raw:
            yield raw
        elif clock and clock.size_bytes:
            footage.report(clock.url, "the samples that it times are missing")
        elif not clock:
            footage.report(files[max(files)].url, f"part {number} before it is missing")


def timed_records(
    footage: Footage, raw: Source, layout: np.dtype[Any], *, align_ends: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Canonical times and records, a block at a time. Surplus times are last, or else first."""
    clock = clock_of(footage.recording.companions, raw.url)
    if clock is None:
        if raw.size_bytes:
            footage.report(raw.url, "its .time file is missing")
        return
    count, times = raw.size_bytes // layout.itemsize, clock.size_bytes // NANOSECONDS.itemsize
    with parsing(raw) as records, parsing(clock) as stamps:
        if abs(count - times) > USUAL_SURPLUS or raw.size_bytes % layout.itemsize:
            footage.report(raw.url, f"it holds {count:,} whole samples for {times:,} times")
        stamps.seek(max(times - count, 0) * NANOSECONDS.itemsize if align_ends else 0)
        for start in range(0, min(count, times), BLOCK_ROWS):
            tick()
            size = min(BLOCK_ROWS, min(count, times) - start)
            yield footage.seconds(take(stamps, NANOSECONDS, size)), take(records, layout, size)


def native_gaze(glasses: Glasses, footage: Footage) -> Iterator[Block]:
    """Confidence is whether the glasses were worn. They measure no other."""
    with footage.carrying_on():
        layout = record_type(footage, "gaze", np.dtype([("x", "<f4"), ("y", "<f4")]))
        for raw in stream_parts(footage, "gaze"):
            with footage.carrying_on():
                flags = worn_flags(footage, raw, raw.size_bytes // layout.itemsize)
                for times_s, records in timed_records(footage, raw, layout):
                    worn = np.append(next(flags, ()), np.full(len(times_s), np.nan))[: len(times_s)]
                    yield Block(
                        raw.url, glasses.gaze_rows(times_s, columns(records, "x", "y"), worn)
                    )


def worn_flags(footage: Footage, gaze: Source, count: int) -> Iterator[Array]:
    worn = footage.file(rf"worn{stem_of(gaze.url)[len('gaze') :]}\.raw")
    if worn is None:
        yield from itertools.repeat(np.ones(BLOCK_ROWS))
        return
    with footage.carrying_on(), parsing(worn) as file:
        if worn.size_bytes < count - USUAL_SURPLUS:
            footage.report(worn.url, f"it holds {worn.size_bytes:,} of {count:,} samples")
        while len(flags := take(file, np.dtype("u1"), BLOCK_ROWS)):
            yield flags / 255


def lens_from(matrix: Any, distortion: Any, size_px: Sequence[int], model: Any) -> Intrinsics:
    (fx, _, cx), (_, fy, cy), _ = matrix = np.array(matrix, float)
    distortion = np.array(distortion, float).ravel()
    if not (np.isfinite([*matrix.flat, *distortion]).all() and min(fx, fy, cx, cy) > 0):
        raise Damaged("its calibration is impossible")
    width, height = size_px
    return Intrinsics(
        model=model,
        width=width,
        height=height,
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        distortion=distortion.tolist(),
    )
