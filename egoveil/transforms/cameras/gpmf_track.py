"""From the telemetry tracks of a GoPro recording's chapters to IMU rows."""

import array
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from av.container import InputContainer
from av.stream import Discard
from av.stream import Stream as Track

from egoveil.deid.picture import Array
from egoveil.manifests.recording import Recording
from egoveil.progress import tick
from egoveil.transforms.cameras import gpmf
from egoveil.transforms.cameras.gpmf_clock import (
    JUMP_S,
    Heads,
    is_time_lapse,
    speedup_of,
    timing_of,
)
from egoveil.transforms.cameras.reader import MISREAD, Block, Footage
from egoveil.transforms.media import open_media, open_source

PAYLOADS_AT_ONCE = 32
USUAL_LENGTH_S = 1.001
EARLY_S = 2.0  # the track may end a payload before the picture
ROW_BYTES = 12
NAMES = {gpmf.ACCL: "accelerometer", gpmf.GYRO: "gyro"}


def telemetry_track(container: InputContainer) -> Track | None:
    """The track tagged gpmd. Handler names differ from model to model, and editors change them."""
    if "mov" not in container.format.name:
        return None
    # FFmpeg calls only gpmd and chapter titles bin_data, and marks the titles as discarded.
    tracks = (s for s in container.streams.data if s.name == "bin_data")
    return next((track for track in tracks if track.discard != Discard.all), None)


def has_telemetry(url: str) -> bool:
    with open_media(url) as container:
        return telemetry_track(container) is not None


class Sensor:
    """One stream through all chapters. Its samples wait on disk until their times are known."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._heads = spool, array.array("d")

    def add(self, place: tuple[int, int, float, float], stream: gpmf.Stream) -> None:
        self._heads.extend((*place, stream.count, stream.total, stream.stamp_s))
        if stream.values is not None:
            self._spool.write(stream.values.tobytes())

    @property
    def heads(self) -> Heads:
        return Heads(*np.array(self._heads).reshape(-1, 7).T)

    def values(self, start: int, stop: int) -> Array:
        self._spool.seek(start * ROW_BYTES)
        raw = self._spool.read((stop - start) * ROW_BYTES)
        return np.frombuffer(raw, np.float32).reshape(-1, 3)


class Timed:
    """A sensor whose payloads have their times."""

    def __init__(self, sensor: Sensor, shutter: Heads, frames_s: Array) -> None:
        self._sensor, self.heads = sensor, sensor.heads
        self._before = np.append(0, np.cumsum(self.heads.count)).astype(int)
        self.timing = timing_of(self.heads, shutter, frames_s) if len(self.heads) else None
        self.step_s = float(np.median(self.timing.step_s)) if self.timing else np.inf

    def rows(self, start: int, stop: int) -> Array:
        """Time, X, Y and Z for these payloads, in order of time."""
        low, high = np.searchsorted(self.heads.payload, [start, stop])
        if self.timing is None or low == high:
            return np.empty((0, 4))
        own = np.repeat(np.arange(low, high), np.diff(self._before[low : high + 1]))
        within = np.arange(self._before[low], self._before[high]) - self._before[own]
        times_s = self.timing.first_s[own] + within * self.timing.step_s[own]
        values = self._sensor.values(self._before[low], self._before[high])
        return np.column_stack([times_s, values])[np.argsort(times_s, kind="stable")]


def values_at(times_s: Array, rows: Array, step_s: float) -> Array:
    """A sensor's values at other times. NaN where it has a hole: nothing is made up there."""
    if not len(rows):
        return np.full((len(times_s), 3), np.nan)
    known_s = rows[:, 0]
    later = np.searchsorted(known_s, times_s).clip(0, len(rows) - 1)
    earlier = (later - 1).clip(0)
    nearest = np.where(known_s[later] - times_s < times_s - known_s[earlier], later, earlier)
    unbroken = known_s[later] - known_s[earlier] < 1.5 * step_s
    # Beside a hole, the nearest sample holds for no longer than it would have anyway.
    at_s = np.where(unbroken, times_s, known_s[nearest])
    values = np.column_stack([np.interp(at_s, known_s, rows[:, axis]) for axis in (1, 2, 3)])
    values[np.abs(times_s - known_s[nearest]) > step_s] = np.nan
    return values


def merged(accl: Timed, gyro: Timed, start: int, stop: int) -> Array:
    """A row for each sample of the faster sensor, and for the other's where that has none."""
    lead, other = (accl, gyro) if accl.step_s < 0.9 * gyro.step_s else (gyro, accl)
    own, others = lead.rows(start, stop), other.rows(start, stop)
    if np.array_equal(own[:, 0], others[:, 0]):
        rows = np.column_stack([own, others[:, 1:]])
    else:
        beside = values_at(own[:, 0], other.rows(start - 1, stop + 1), other.step_s)
        covered = values_at(others[:, 0], lead.rows(start - 1, stop + 1), lead.step_s)
        alone = np.insert(others[np.isnan(covered[:, 0])], [1, 1, 1], np.nan, axis=1)
        rows = np.vstack([np.column_stack([own, beside]), alone])
    return rows if lead is accl else rows[:, [0, 4, 5, 6, 1, 2, 3]]


def payloads(footage: Footage, chapter: int) -> Iterator[tuple[float, float, bytes]]:
    """The canonical start, the length and the bytes of each."""
    component = footage.recording.components[chapter]
    with footage.carrying_on(), open_source(component.source) as container:
        track = telemetry_track(container)
        if track is None:
            return
        for stream in container.streams:
            stream.discard = Discard.default if stream is track else Discard.all
        for packet in container.demux(track):
            tick()
            if packet.size and packet.pts is not None:
                start_s = float(packet.pts * packet.time_base) + component.offset_s
                length_s = float((packet.duration or 0) * packet.time_base)
                yield start_s, length_s if length_s > 0 else USUAL_LENGTH_S, bytes(packet)


def gather(footage: Footage, sensors: dict[bytes, Sensor]) -> list[range]:
    """Parse every payload. Returns the numbers of each chapter's."""
    chapters: list[range] = []
    number = 0
    for chapter, component in enumerate(footage.recording.components):
        first, damaged_s = number, []
        for start_s, length_s, payload in payloads(footage, chapter):
            try:
                for key, stream in gpmf.parse(payload).items():
                    sensors[key].add((number, chapter, start_s, length_s), stream)
            except MISREAD:
                damaged_s.append(start_s - component.start_s)
            number += 1
        if damaged_s:
            share = f"{len(damaged_s):,} of its {number - first:,} payloads"
            cause = f"its telemetry is damaged in {share}, first near {damaged_s[0]:.1f} s"
            footage.report(component.source.url, cause)
        chapters.append(range(first, number))
    for component, numbers in zip(footage.recording.components, chapters, strict=True):
        if number and not numbers:
            footage.report(component.source.url, "it has no telemetry, unlike the other chapters")
    return chapters


def covers(heads: Heads, payloads: range, end_s: float) -> bool:
    """Whether a stream is there at both ends of its chapter."""
    if not len(heads) or heads.payload[0] != payloads[0]:
        return len(payloads) == 1  # too short to hold a sample
    slack_s = EARLY_S if heads.payload[-1] == payloads[-1] else JUMP_S
    return bool(heads.start_s[-1] + heads.length_s[-1] > end_s - slack_s)


def flaws(
    recording: Recording, name: str, sensor: Timed, chapters: list[range]
) -> Iterator[tuple[str, str]]:
    """The file and the cause, for whatever is wrong with payloads that could be parsed."""
    heads = sensor.heads
    lost = np.append(False, np.diff(heads.first) != heads.count[:-1])
    lost &= np.append(False, np.diff(heads.chapter) == 0)
    causes = {f"its telemetry has lost {name} samples": lost}
    if sensor.timing:
        causes[f"its {name} has an impossible timestamp"] = sensor.timing.impossible
    for chapter, component in enumerate(recording.components):
        own, numbers = heads.chapter == chapter, chapters[chapter]
        if numbers and not covers(heads[own], numbers, component.end_s):
            yield component.source.url, f"its {name} is missing at the start or the end"
        for cause, where in causes.items():
            if len(at_s := heads.start_s[own & where] - component.start_s):
                yield component.source.url, f"{cause} near {at_s[0]:.1f} s"


def read_imu(footage: Footage) -> Iterator[Block]:
    with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as another:
        sensors = {gpmf.ACCL: Sensor(one), gpmf.GYRO: Sensor(another), gpmf.SHUT: Sensor(one)}
        chapters = gather(footage, sensors)
        shutter, frames_s = sensors[gpmf.SHUT].heads, footage.timeline.time_s
        timed = {key: Timed(sensors[key], shutter, frames_s) for key in NAMES}
        heads = max((sensor.heads for sensor in timed.values()), key=len)
        if not len(heads):
            return
        if is_time_lapse(heads):
            footage.time_lapse, footage.speedup = True, speedup_of(heads)
        damaged = tuple(footage.errors)
        for key, sensor in timed.items():
            for url, cause in flaws(footage.recording, NAMES[key], sensor, chapters):
                # One cause is enough: damage also loses samples.
                if not any(error.startswith(url) for error in damaged):
                    footage.report(url, cause)
        for component, numbers in zip(footage.recording.components, chapters, strict=True):
            for start in numbers[::PAYLOADS_AT_ONCE]:
                stop = min(start + PAYLOADS_AT_ONCE, numbers.stop)
                rows = merged(timed[gpmf.ACCL], timed[gpmf.GYRO], start, stop)
                yield Block(component.source.url, rows)
