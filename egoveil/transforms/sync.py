"""Check that the IMU is on the picture's clock: a turning camera shifts and rolls its picture.

Each stretch of the recording is judged alone, so that one bad chapter cannot hide in a good hour.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from egoveil.deid.picture import Array
from egoveil.manifests.base import FPS
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.recording import Recording
from egoveil.manifests.sensors import Sync
from egoveil.progress import tick
from egoveil.transforms.decode import read_timeline

FLAG_S = 2 / FPS
STRETCH_FRAMES = 20 * FPS
FEWEST_FRAMES = 2 * FPS
REACH_S = 2.0
LAGS_S = np.linspace(-REACH_S, REACH_S, round(4 * REACH_S * FPS) + 1)
GRID_HZ = 480
LONGEST_STEP_S = 0.2  # a longer step of the picture or the gyro is a gap
# Slow pans match at any offset, and survive stabilisation. Only quicker movement is compared.
SLOW_FRAMES = 21
LEAST_CONFIDENCE = 0.5
# Even a fisheye shifts its picture by over a third of its length for each radian. A picture that
# moves much less than its camera was stabilised, and follows it late or not at all.
LEAST_GAIN = 0.25
SMEAR_LAGS = np.array([-12, -6, 0, 6])
WILD = 0.03  # picture lengths
STILL_RAD = 2e-4  # in a frame


@dataclass(frozen=True)
class Estimate:
    at_s: float
    offset_s: float
    confidence: float


def quick_part(steps: Array, usable: Array) -> Array:
    """Each step less the mean of the usable ones round it, along the last axis."""

    def sums(values: Array) -> Array:
        pad = [(0, 0)] * (values.ndim - 1) + [(SLOW_FRAMES // 2 + 1, SLOW_FRAMES // 2)]
        running = np.cumsum(np.pad(values, pad), axis=-1, dtype=np.float32)
        return running[..., SLOW_FRAMES:] - running[..., :-SLOW_FRAMES]

    return (steps - sums(steps * usable) / sums(usable).clip(1)) * usable


def turns(gyro: Array, edges_s: Array) -> tuple[Array, Array]:
    """The angles turned between frames, as (lag, axis, frame), and where the gyro had no gap."""
    times_s, steps_s = gyro[:, 0], np.diff(gyro[:, 0])
    grid_s = np.arange(edges_s[0] - REACH_S, edges_s[-1] + REACH_S + 2 / GRID_HZ, 1 / GRID_HZ)
    rates = (gyro[1:, 1:] + gyro[:-1, 1:]).T / 2
    totals = np.pad(
        np.cumsum([*rates, steps_s <= LONGEST_STEP_S] * steps_s, axis=1), [(0, 0), (1, 0)]
    )
    on_grid = np.array([np.interp(grid_s, times_s, total) for total in totals], np.float32)
    cells = np.round((edges_s + LAGS_S[:, None] - grid_s[0]) * GRID_HZ).astype(int)
    steps = np.diff(on_grid.take(cells, axis=1), axis=-1)
    return steps[:3].swapaxes(0, 1), steps[3] > np.diff(edges_s) - 2 / GRID_HZ


def is_wild(motion: Array) -> Array:
    """A lone step far from its neighbours is a cut or a misreading, and would outweigh the rest."""
    around = np.median([np.roll(motion, by, axis=1) for by in (-1, 0, 1)], axis=0)
    apart = np.abs(motion - around).max(axis=0)
    return apart > max(WILD, 8 * np.median(apart))


def fit(x: Array, y: Array, counts: Array) -> tuple[Array, Array]:
    """For each lag, the share of the motion `y` that the turns `x` explain, and the gain.

    The map from turn to motion is fitted, so neither the lens nor the mounting need be known.
    """
    xx, xy = (x @ other.swapaxes(1, 2) for other in (x, y))
    xx = xx + np.eye(x.shape[1]) * STILL_RAD**2 * counts.clip(1)[:, None, None]
    fitted = (np.linalg.solve(xx, xy) * xy).sum(axis=(1, 2)).clip(0)
    busiest = np.linalg.eigvalsh(xx)[:, -1]
    return fitted / (np.square(y).sum(axis=(1, 2)) + 1e-12), np.sqrt(fitted / busiest)


def is_smeared(x: Array, y: Array, counts: Array, best: int, explained: float) -> bool:
    """A stabiliser follows late too, but by many delays at once, and a wrong clock by one."""
    several = np.concatenate(x[(best + SMEAR_LAGS).clip(0, len(x) - 1)])
    (together,), _ = fit(several[None], y[None, best], counts[None, best])
    return bool(together - explained > max(0.1, (1 - explained) / 2))


def estimate(gyro: Array, edges_s: Array, motion: Array) -> Estimate | None:
    """`motion` has rows of shifts and roll between the times `edges_s`, in picture lengths."""
    turned, covered = turns(gyro, edges_s)
    usable = covered & ~is_wild(motion) & (np.diff(edges_s) <= LONGEST_STEP_S)
    x, y = (quick_part(steps, usable[:, None]) for steps in (turned, motion.astype(np.float32)))
    counts = usable.sum(axis=1)
    explained, gain = fit(x, y, counts)
    explained[counts < max(FEWEST_FRAMES, 0.6 * counts.max())] = 0
    best = int(explained.argmax())
    if best in (0, len(LAGS_S) - 1) or not explained[best - 1 : best + 2].all():
        return None
    if gain[best] < LEAST_GAIN or is_smeared(x, y, counts, best, explained[best]):
        return None
    # Walking repeats itself, and then another offset fits as well.
    inner = explained[1:-1]
    peaks = np.flatnonzero((inner >= explained[:-2]) & (inner >= explained[2:])) + 1
    peaks = np.append(peaks, len(LAGS_S) // 2)  # and to be flagged, it must beat no offset at all
    rival = explained[peaks[np.abs(LAGS_S[peaks] - LAGS_S[best]) > FLAG_S]].max(initial=0)
    before, peak, after = explained[best - 1 : best + 2]
    between = (before - after) / (2 * (before - 2 * peak + after) - 1e-12)
    offset_s = LAGS_S[best] + between * (LAGS_S[1] - LAGS_S[0])
    # The share of what the next best offset leaves unexplained that this one explains.
    confidence = (peak - rival) / (1 - rival + 0.02)
    return Estimate(float(edges_s.mean()), float(offset_s), float(confidence))


def stretches(
    gyro: Iterable[Array], times_s: Array, motion: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """The arguments of `estimate`. `gyro` is read as needed, and `motion[:, n]` led to frame n."""
    batches, held = iter(gyro), np.empty((0, 4))
    count = max(round(len(times_s) / STRETCH_FRAMES), 1)
    for frames in np.array_split(np.arange(len(times_s)), count):
        for run in np.split(frames, np.flatnonzero(np.diff(times_s[frames]) > 2 * REACH_S) + 1):
            tick()
            start_s, end_s = times_s[run[0]] - REACH_S, times_s[run[-1]] + REACH_S
            while (not len(held) or held[-1, 0] < end_s) and (
                more := next(batches, None)
            ) is not None:
                held = np.concatenate([held[held[:, 0] >= start_s], more])
            near = held[slice(*np.searchsorted(held[:, 0], [start_s, end_s]))]
            if len(run) > FEWEST_FRAMES and len(near) > FEWEST_FRAMES:
                yield near, times_s[run], motion[:, run[1:]]


def verdict(estimates: Sequence[Estimate]) -> Sync:
    sure = [one for one in estimates if one.confidence >= LEAST_CONFIDENCE]
    if not sure:
        return Sync()
    if off := [one for one in sure if abs(one.offset_s) > FLAG_S]:
        surest = max(off, key=lambda one: one.confidence)
        return Sync(status="flagged", **vars(surest))
    offset_s, confidence = np.median([(one.offset_s, one.confidence) for one in sure], axis=0)
    return Sync(status="ok", offset_s=float(offset_s), confidence=float(confidence))


def compare(gyro: Iterable[Array], times_s: Array, motion: Array) -> Sync:
    estimates = (estimate(*stretch) for stretch in stretches(gyro, times_s, motion))
    return verdict(list(filter(None, estimates)))


def gyro_batches(dataset: Dataset, imu_path: str) -> Iterator[Array]:
    with dataset.open(imu_path) as file:
        table, names = pq.ParquetFile(file), ["time_s", "gyro_x", "gyro_y", "gyro_z"]
        for number in range(table.num_row_groups):
            group = table.read_row_group(number, names, use_threads=False).drop_null()
            yield np.column_stack([column.to_numpy() for column in group.columns])


def check_sync(dataset: Dataset, recording: Recording, imu_path: str, motion_path: str) -> Sync:
    timeline, table = (
        read_timeline(dataset, recording.timeline_path),
        dataset.read_table(motion_path),
    )
    # Motion was measured between source frames, whose times are not quite n / 30.
    rows, frames = np.unique(timeline.rows(table["frame"].to_numpy()), return_index=True)
    length_px = max(recording.width, recording.height)
    # A roll moves the picture's points by about a third of its length for each radian.
    scales = {"dx_px": 1 / length_px, "dy_px": 1 / length_px, "roll_rad": 1 / 3}
    motion = np.array([table[name].to_numpy()[frames] * scale for name, scale in scales.items()])
    return compare(gyro_batches(dataset, imu_path), timeline.time_s[rows], motion)
