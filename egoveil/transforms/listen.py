"""Find where two recordings of one scene line up, from their sound.

Loudness in bands proposes offsets, since it is short enough to compare whole and survives drift.
The waveforms then confirm one of them, or none, in a few short windows.
"""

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
BAND_HZ = (150, 3400)  # above wind and handling noise, and within every microphone's reach
BANDS = 16
SILENT = 1e-6
PROPOSALS = 4
SHORTEST_OVERLAP_S = 1.0
WHOLE_SAMPLES = 1 << 21  # recordings this short together are also compared sample by sample
WINDOW_S = 4.0
MOST_WINDOWS = 16
SEARCH_S = 0.1
MOST_DRIFT = 200e-6
SHORTEST_DRIFT_S = 60
# The peak of unrelated sound stands 4 to 5 deviations above the rest.
LEAST_PEAK = 7.5
LEAST_LEAD = 1.5  # over the next best offset: a metronome fits at every beat


@dataclass(frozen=True, eq=False)
class Sound:
    path: Path  # mono float16 at RATE_HZ, at an even level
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
    edges = np.round(np.linspace(*BAND_HZ, BANDS + 1) * 2 * HOP / RATE_HZ).astype(int)
    taper, levels = np.hanning(2 * HOP).astype(np.float32), [np.zeros((1, BANDS), np.float32)]
    with path.open("wb") as file:
        for block in minutes(pieces):
            block = np.nan_to_num(block).clip(-4, 4)
            power = np.abs(np.fft.rfft(sliding_window_view(block, 2 * HOP)[::HOP] * taper)) ** 2
            bands = np.add.reduceat(power, edges, axis=1)[:, :BANDS]
            # A band that holds next to nothing would show only its codec's noise.
            levels.append(np.log(bands + 1e-4 * bands.mean(axis=1, keepdims=True) + SILENT))
            # At an even level, two unrelated bangs cannot pass for a match.
            hops = np.diff(block)[HOP - 1 :].reshape(-1, HOP)
            file.write((hops / (hops.std(axis=1, keepdims=True) + SILENT)).astype(np.float16))
    level = np.concatenate(levels[1:] or levels).T
    changes = np.pad(level[:, 2:] - level[:, :-2], [(0, 0), (2, 0)]).clip(-3, 3)
    changes = (changes - changes.mean(axis=1, keepdims=True)) / (changes.std() + SILENT)
    return Sound(path, path.stat().st_size // 2, changes.astype(np.float16))


def fft_size(length: int) -> int:
    return min(m << (-(-length // m) - 1).bit_length() for m in (1, 3, 5))


def whitened(first: Array, second: Array, size: int) -> Array:
    """Cross-correlation in which every frequency counts alike. Entry k: second starts k later."""
    cross = np.fft.rfft(first, size) * np.fft.rfft(second, size).conj()
    hz = np.fft.rfftfreq(size, 1 / RATE_HZ)
    cross *= ((hz > BAND_HZ[0]) & (hz < BAND_HZ[1])) / (np.abs(cross) + SILENT)
    return np.abs(np.fft.irfft(cross, size))  # a microphone may be wired either way round


def proposals(first: Sound, second: Sound) -> list[float]:
    """Times of the first at which the second may start."""
    one, other = first.loudness.shape[1], second.loudness.shape[1]
    size, cross = fft_size(one + other), np.zeros(1, np.complex64)
    for a, b in zip(first.loudness, second.loudness, strict=True):
        tick()
        spectra = [np.fft.rfft(band.astype(np.float32), size) for band in (a, b)]
        cross = cross + spectra[0] * spectra[1].conj()
    lags = np.arange(1 - other, one)
    overlap = np.minimum(one, lags + other) - np.maximum(lags, 0)
    scores = np.fft.irfft(cross, size)[lags] / np.sqrt(overlap)
    scores[overlap * HOP < SHORTEST_OVERLAP_S * RATE_HZ] = -np.inf
    offsets_s, lags_s = [], lags * HOP / RATE_HZ
    while len(offsets_s) < PROPOSALS and np.isfinite(scores.max()):
        best = scores.argmax()
        offsets_s.append(float(lags_s[best]))
        scores[np.abs(lags_s - lags_s[best]) < 2 * reach_s(overlap[best] * HOP)] = -np.inf
    if (total := first.length + second.length) <= WHOLE_SAMPLES:
        whole = (sound.window(0, sound.length) for sound in (first, second))
        lag = int(whitened(*whole, size=fft_size(total)).argmax())
        offsets_s.append((lag if lag < first.length else lag - fft_size(total)) / RATE_HZ)
    return offsets_s


def reach_s(overlap: int) -> float:
    return SEARCH_S + MOST_DRIFT * overlap / RATE_HZ


def window_peaks(first: Sound, second: Sound, offset_s: float) -> Array:
    """Rows of the second's time, the offset found there, and the height of its peak."""
    lag = round(offset_s * RATE_HZ)
    start, end = max(-lag, 0), min(second.length, first.length - lag)
    if end - start < SHORTEST_OVERLAP_S * RATE_HZ:
        return np.empty((0, 3))
    length, reach = (
        min(round(WINDOW_S * RATE_HZ), end - start),
        round(reach_s(end - start) * RATE_HZ),
    )
    count, rows = min(-((start - end) // length), MOST_WINDOWS), []
    for at in np.linspace(start, end - length, count).astype(int):
        tick()
        wide = first.window(at + lag - reach, length + 2 * reach)
        # Tapered, or the windows' own edges would match.
        pair = (
            x * np.hanning(len(x)).astype("f") ** 0.5 for x in (wide, second.window(at, length))
        )
        fits = whitened(*pair, size=fft_size(2 * length + 2 * reach))[: 2 * reach + 1]
        found_s = (lag - reach + fits.argmax()) / RATE_HZ
        height = fits.max() / (np.sqrt(np.mean(fits**2)) + SILENT)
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
    for offset_s in proposals(first, second):
        peaks = window_peaks(first, second, offset_s)
        if len(clear := peaks[peaks[:, 2] > LEAST_PEAK]):
            # People part and meet again, so the best few windows speak for the rest.
            height = float(np.sort(peaks[:, 2])[-3:].mean())
            fits.append((height, *line_through(clear)))
    if not fits:
        return None
    height, offset_s, drift = max(fits)
    rival = max((h for h, other_s, _ in fits if abs(other_s - offset_s) > SEARCH_S), default=0)
    if height < max(LEAST_PEAK, LEAST_LEAD * rival) or abs(drift) > 5 * MOST_DRIFT:
        return None
    confidence = 1 - max(rival, LEAST_PEAK / LEAST_LEAD) / height
    return Match(offset_s=offset_s, rate=1 + drift, confidence=confidence)
