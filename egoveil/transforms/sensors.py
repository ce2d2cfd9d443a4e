"""Put a recording's IMU and gaze on the canonical clock, whichever camera they came from."""

import collections
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from egoveil.deid.picture import Array
from egoveil.manifests.base import FPS, content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.recording import Recording, VideoTrack
from egoveil.manifests.sensors import GAZE, IMU, Sensors, Sync
from egoveil.transforms.cameras import PLAIN, readers
from egoveil.transforms.cameras.names import split
from egoveil.transforms.cameras.reader import Block, Footage
from egoveil.transforms.decode import read_timeline
from egoveil.transforms.sync import check_sync

# Raise it when the same files would give other tables or another sync check.
SENSORS_VERSION = 1
# Sensors start before the scene camera and run on after it, but not by this much.
FARTHEST_S = 600
# Far past what any of these sensors can read: 200 g, 200 rad/s, 1000 pictures' widths.
IMU_LIMITS = np.array([2000.0] * 3 + [200.0] * 3)
GAZE_LIMITS = np.array([1000.0, 1000.0, 1.001])
# A sample may come this many rows late. It is also the size of the files' row groups.
HELD_ROWS = 1 << 16
MOST_ERRORS = 20


def upright(blocks: Iterable[Block], video: VideoTrack) -> Iterator[Block]:
    """Gaze goes through the picture's own steps: pad to even sides, mirror, turn."""
    size = np.array(video.square_size)
    for block in blocks:
        x, y = (block.rows[:, 1:3] * (size / (size + size % 2))).T
        x = 1 - x if video.mirrored else x
        for _ in range(video.quarter_turns):
            x, y = y, 1 - x
        yield Block(block.url, np.column_stack([block.rows[:, 0], x, y, block.rows[:, 3]]))


def in_order(footage: Footage, blocks: Iterable[Block], limits: Array) -> Iterator[Array]:
    """The possible rows, sorted by time. The others are counted and reported."""
    held, given_s = np.empty((0, 1 + len(limits))), -FARTHEST_S
    latest_s = footage.recording.num_frames / FPS + FARTHEST_S
    left_out: collections.Counter[tuple[str, str]] = collections.Counter()
    waiting: list[Array] = []
    for block in blocks:
        timely = (block.rows[:, 0] >= given_s) & (block.rows[:, 0] <= latest_s)
        sizes = np.abs(block.rows[:, 1:])
        possible = ~((sizes > limits).any(axis=1) | np.isnan(sizes).all(axis=1))
        left_out[block.url, "timestamp"] += int((~timely).sum())
        left_out[block.url, "value"] += int((timely & ~possible).sum())
        waiting.append(block.rows[timely & possible])
        if len(held) + sum(map(len, waiting)) >= 2 * HELD_ROWS:
            rows, waiting = by_time([held, *waiting]), []
            yield rows[:-HELD_ROWS]
            held, given_s = rows[-HELD_ROWS:], rows[-HELD_ROWS - 1, 0]
    if len(rows := by_time([held, *waiting])):
        yield rows
    for (url, what), count in (+left_out).items():
        footage.report(url, f"an impossible {what} in {count:,} of its samples left them out")


def by_time(pieces: list[Array]) -> Array:
    rows = np.concatenate(pieces)
    return rows[np.argsort(rows[:, 0], kind="stable")]


def write_rows(dataset: Dataset, path: str, schema: pa.Schema, rows: Iterator[Array]) -> str | None:
    """The path, or None if there is no row."""
    if (first := next(rows, None)) is None:
        return None
    # Noisy floats do not repeat, so a dictionary only costs time.
    options = {"compression": "zstd", "use_dictionary": False}
    with dataset.writing(path) as local, pq.ParquetWriter(local, schema, **options) as writer:
        for some in itertools.chain([first], rows):
            columns = [
                pa.array(values.astype(field.type.to_pandas_dtype()), mask=np.isnan(values))
                for field, values in zip(schema, some.T, strict=True)
            ]
            writer.write_table(pa.table(columns, schema))
    return path


def read_sensors(dataset: Dataset, recording: Recording, name: str) -> Sensors:
    """Write the tables. Damage is listed in the result, and never raised."""
    reader = readers()[recording.reader]
    footage = Footage(recording, read_timeline(dataset, recording.timeline_path))
    imu = in_order(footage, reader.imu(footage), IMU_LIMITS)
    looks = upright(reader.gaze(footage), recording.components[0].video)
    gaze = in_order(footage, looks, GAZE_LIMITS)
    folder, lens = recording_path(recording.video_uid, f"sensors-{name}"), None
    with np.errstate(invalid="ignore", over="ignore"):  # damaged floats are found by their size
        imu_path = write_rows(dataset, f"{folder}/imu.parquet", IMU, imu)
        gaze_path = write_rows(dataset, f"{folder}/gaze.parquet", GAZE, gaze)
    with footage.carrying_on():
        lens = reader.lens(footage)
    errors = list(dict.fromkeys(footage.errors))
    if len(errors) > MOST_ERRORS:
        errors[MOST_ERRORS:] = [f"{recording.source}: {len(errors) - MOST_ERRORS:,} more like it."]
    return Sensors(
        imu_path=imu_path,
        gaze_path=gaze_path,
        errors=tuple(errors),
        intrinsics=lens,
        time_lapse=footage.time_lapse,
        speedup=footage.speedup,
    )


def place_sensors(
    dataset: Dataset, recording: Recording, motion_path: str, before: Sensors | None
) -> Sensors:
    """`before` again if nothing that it was made from has changed."""
    if recording.reader == PLAIN.name:
        return Sensors()
    files = [(split(source.url)[1], source.sha256) for source in recording.companions]
    name = content_key(SENSORS_VERSION, recording.key, files)
    key = content_key(name, motion_path)
    paths = filter(None, (before.imu_path, before.gaze_path)) if before else ()
    if before and before.key == key and all(map(dataset.exists, paths)):
        return before
    sensors, sync = read_sensors(dataset, recording, name), None
    if sensors.imu_path:
        lapse = sensors.time_lapse  # one averaged reading says little of the turn between frames
        sync = Sync() if lapse else check_sync(dataset, recording, sensors.imu_path, motion_path)
    return sensors.model_copy(update={"key": key, "sync": sync})
