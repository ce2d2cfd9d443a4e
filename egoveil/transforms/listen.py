"""Find where two recordings of one scene line up, from their sound.

Loudness in bands proposes offsets, since it is short enough to compare whole and survives drift.
The waveforms then confirm one of them, or none, in a few short windows.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from egoveil.deid.picture import Array
from egoveil.manifests.groups import Match
from egoveil.progress import tick

RATE_HZ = 8000
HOP = RATE_HZ // 50
BANDS = 16
EDGES_HZ = np.linspace(100**0.5, 3400**0.5, BANDS + 1) ** 2
SILENT = 1e-6
PROPOSALS = 4
SHORTEST_OVERLAP_S = 1.0
WHOLE_SAMPLES = 1 << 21  # recordings this short together are also compared sample by sample
MOST_WINDOWS = 16
SEARCH_S = 0.1
MOST_DRIFT = 200e-6
SHORTEST_DRIFT_S = 60
# The peak of unrelated sound stands 4 to 5 deviations above the rest.
LEAST_PEAK = 7.0
LEAST_LEAD = 1.5  # over the next best offset: a metronome fits at every beat


@dataclass(frozen=True)
class Ear:
    """What is compared at once. Higher tones drift out of step sooner."""

    low_hz: int
    high_hz: int
    window_s: float


# Voices, above wind and handling noise; and engines and traffic, which hiss would drown up there.
EARS = (Ear(150, 3400, 4.0), Ear(40, 600, 12.0))


@dataclass(frozen=True, eq=False)
class Sound:
    path: Path  # mono float16 at RATE_HZ, at a more even level
    length: int
    loudness: Array  # (band, hop): changes of level, with no mean

    def window(self, start: int, length: int) -> Array:
        """Silent outside the recording."""
        low, high = np.clip([start, start + length], 0, self.length)
        samples = np.zeros(length, np.float32)
        if low < high:
            heard = np.fromfile(self.path, np.float16, high - low, offset=2 * low)
            samples[low - start : high - start] = heard
        return samples


def minutes(pieces: Iterable[Array]) -> Iterable[Array]:
    """Whole hops, about a minute at a time. Each block starts with the last hop before it."""
    waiting, count = [np.zeros(HOP, np.float32)], HOP
    for piece in pieces:
        waiting.append(piece)
        count += len(piece)
        if count >= 60 * RATE_HZ:
            samples = np.concatenate(waiting)
            whole = count - count % HOP
            yield samples[:whole]
            waiting, count = [samples[whole - HOP :]], count - whole + HOP
    if count >= 2 * HOP:
        yield np.concatenate(waiting)[: count - count % HOP]


def hear(pieces: Iterable[Array], path: Path) -> Sound:
    """Take in mono sound at RATE_HZ. The samples go to `path`, so memory need not hold them."""
    edges = np.round(EDGES_HZ * 2 * HOP / RATE_HZ).astype(int)
    taper, levels = np.hanning(2 * HOP).astype(np.float32), [np.zeros((1, BANDS), np.float32)]
    with path.open("wb") as file:
        for block in minutes(pieces):
            block = np.nan_to_num(block).clip(-4, 4)
            power = np.abs(np.fft.rfft(sliding_window_view(block, 2 * HOP)[::HOP] * taper)) ** 2
            bands = np.add.reduceat(power, edges, axis=1)[:, :BANDS]
            # A band that holds next to nothing would show only its codec's noise.
            levels.append(np.log(bands + 1e-4 * bands.mean(axis=1, keepdims=True) + SILENT))
            # Loud moments are turned down, or the wearer's own voice would drown the scene.
            hops = np.diff(block)[HOP - 1 :].reshape(-1, HOP)
            file.write((hops / (hops.std(axis=1, keepdims=True) ** 0.5 + 1e-3)).astype(np.float16))
    level = np.concatenate(levels[1:] or levels).T
    changes = np.pad(level[:, 2:] - level[:, :-2], [(0, 0), (2, 0)]).clip(-3, 3)
    changes = (changes - changes.mean(axis=1, keepdims=True)) / (changes.std() + SILENT)
    return Sound(path, path.stat().st_size // 2, changes.astype(np.float16))


def fft_size(length: int) -> int:
    return min(m << (-(-length // m) - 1).bit_length() for m in (1, 3, 5))


def likeness(first: Array, second: Array, size: int, ear: Ear) -> Array:
    """How alike the sounds are if the second starts k later, in deviations of what chance gives.

    Every frequency counts alike. Chance depends on how much loud sound meets at each k, so two
    unrelated bangs, or two abrupt starts, cannot pass for a match.
    """
    hz = np.fft.rfftfreq(size, 1 / RATE_HZ)
    heard = (hz > ear.low_hz) & (hz < ear.high_hz)
    spectra = (np.fft.rfft(sound, size) for sound in (first, second))
    a, b = (spectrum * heard / (np.abs(spectrum) + SILENT) for spectrum in spectra)
    power_a, power_b = (np.fft.rfft(np.fft.irfft(flat, size) ** 2) for flat in (a, b))
    chance = np.fft.irfft(power_a * power_b.conj(), size).clip(0) / heard.mean()
    # Without its sign: a microphone may be wired either way round.
    return np.abs(np.fft.irfft(a * b.conj(), size)) / np.sqrt(chance + 0.01 * chance.max() + 1e-20)


def proposals(first: Sound, second: Sound) -> list[float]:
    """Times of the first at which the second may start."""
    one, other = first.loudness.shape[1], second.loudness.shape[1]
    size = fft_size(one + other)
    cross = np.zeros(size // 2 + 1, np.complex64)
    for a, b in zip(first.loudness, second.loudness, strict=True):
        tick()
        spectra = [np.fft.rfft(band.astype(np.float32), size) for band in (a, b)]
        cross += spectra[0] * spectra[1].conj()
    lags = np.arange(1 - other, one)
    overlap = np.minimum(one, lags + other) - np.maximum(lags, 0)
    scores = np.fft.irfft(cross, size)[lags] / np.sqrt(overlap)
    scores[overlap * HOP < SHORTEST_OVERLAP_S * RATE_HZ] = -np.inf
    lags_s = lags * HOP / RATE_HZ
    offsets_s: list[float] = []
    while len(offsets_s) < PROPOSALS and np.isfinite(scores.max()):
        best = scores.argmax()
        offsets_s.append(float(lags_s[best]))
        scores[np.abs(lags_s - lags_s[best]) < 2 * reach_s(overlap[best] * HOP)] = -np.inf
    if (total := first.length + second.length) <= WHOLE_SAMPLES:
        a, b = (sound.window(0, sound.length) for sound in (first, second))
        for ear in EARS:
            lag = int(likeness(a, b, fft_size(total), ear).argmax())
            offsets_s.append((lag if lag < first.length else lag - fft_size(total)) / RATE_HZ)
    return offsets_s


def reach_s(overlap: int) -> float:
    return SEARCH_S + MOST_DRIFT * overlap / RATE_HZ


def window_peaks(first: Sound, second: Sound, offset_s: float, ear: Ear) -> Array:
    """Rows of the second's time, the offset found there, and the height of its peak."""
    lag = round(offset_s * RATE_HZ)
    start, end = max(-lag, 0), min(second.length, first.length - lag)
    if end - start < SHORTEST_OVERLAP_S * RATE_HZ:
        return np.empty((0, 3))
    length, reach = (
        min(round(ear.window_s * RATE_HZ), end - start),
        round(reach_s(end - start) * RATE_HZ),
    )
    count, rows = min(-((start - end) // length), MOST_WINDOWS), []
    for at in np.linspace(start, end - length, count).astype(int):
        tick()
        wide = first.window(at + lag - reach, length + 2 * reach)
        # Tapered, or the windows' own edges would match.
        a, b = (
            x * np.hanning(len(x)).astype("f") ** 0.5 for x in (wide, second.window(at, length))
        )
        fits = likeness(a, b, fft_size(2 * length + 2 * reach), ear)[: 2 * reach + 1]
        found_s = (lag - reach + fits.argmax()) / RATE_HZ
        # Sound that repeats quickly, such as a hum, fits everywhere.
        height = fits.max() / max(1.483 * np.median(fits), 1)
        rows.append(((at + length / 2) / RATE_HZ, found_s, height))
    return np.array(rows)


def line_through(peaks: Array) -> tuple[float, float]:
    """Offset at time 0 and drift, by medians: an echo or a chance peak moves neither."""
    times_s, offsets_s = peaks[:, 0], peaks[:, 1]
    apart_s, grown_s = np.subtract.outer(times_s, times_s), np.subtract.outer(offsets_s, offsets_s)
    far = apart_s > SHORTEST_DRIFT_S
    drift = float(np.median(grown_s[far] / apart_s[far])) if far.any() else 0.0
    return float(np.median(offsets_s - drift * times_s)), drift


def match(first: Sound, second: Sound) -> Match | None:
    """From the second's time to the first's, or None unless one offset clearly fits."""
    fits = []
    for offset_s, ear in itertools.product(proposals(first, second), EARS):
        peaks = window_peaks(first, second, offset_s, ear)
        if len(clear := peaks[peaks[:, 2] > LEAST_PEAK]):
            # People part and meet again, so the best few windows speak for the rest.
            height = float(np.sort(peaks[:, 2])[-3:].mean())
            fits.append((height, *line_through(clear)))
    if not fits:
        return None
    height, offset_s, drift = max(fits)
    apart_s = reach_s(second.length)
    rival = max((h for h, other_s, _ in fits if abs(other_s - offset_s) > apart_s), default=0)
    if height < max(LEAST_PEAK, LEAST_LEAD * rival) or abs(drift) > 5 * MOST_DRIFT:
        return None
    confidence = 1 - max(rival, LEAST_PEAK / LEAST_LEAD) / height
    return Match(offset_s=offset_s, rate=1 + drift, confidence=confidence)
