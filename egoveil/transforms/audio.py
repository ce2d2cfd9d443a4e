"""A recording's sound on the canonical clock, as long as its picture."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.audio import AudioStream

from egoveil.deid.picture import Array
from egoveil.manifests.base import FPS, Span
from egoveil.manifests.recording import Component, Recording
from egoveil.progress import tick
from egoveil.transforms.media import open_source

RATE_HZ = 48_000
SAMPLES_PER_FRAME = RATE_HZ // FPS
BITS_PER_CHANNEL = 64_000
AAC = {"aac_coder": "fast", "flags": "+bitexact"}
# Sound runs on unbroken until its own timestamps are this far from where it has got to.
DRIFT_S = 0.010
LAYOUTS = {1: "mono", 2: "stereo"}


def channel_count(recording: Recording) -> int:
    """0 without sound. More than two channels are mixed down."""
    return min(max((c.audio.channels for c in recording.components if c.audio), default=0), 2)


def decoded(
    component: Component, layout: str, rate_hz: int
) -> Iterator[tuple[float | None, Array]]:
    """Pieces of one file's sound as (channels, samples), with their canonical times if known."""
    if component.audio is None:
        return
    source, offset_s = component.sound
    with open_source(source) as container:
        stream = container.streams[component.audio.stream]
        assert isinstance(stream, AudioStream)
        frames = container.decode(stream)
        for _, alike in itertools.groupby(frames, lambda f: (f.rate, f.layout.name, f.format.name)):
            resampler = av.AudioResampler("fltp", layout, rate_hz)
            for frame in itertools.chain(alike, [None]):
                tick()
                for piece in resampler.resample(frame):
                    time_s = None if piece.time is None else piece.time + offset_s
                    yield time_s, piece.to_ndarray()


def samples(recording: Recording, channels: int, rate_hz: int = RATE_HZ) -> Iterator[Array]:
    """Unbroken sound from the first frame to the last, silent where none was recorded."""
    total = recording.num_frames * rate_hz // FPS
    done = 0

    def silence(until: int) -> Iterator[Array]:
        for start in range(done, until, rate_hz):
            yield np.zeros((channels, min(rate_hz, until - start)), np.float32)

    ends = [min(round(c.start_s * rate_hz), total) for c in recording.components[1:]] + [total]
    for component, end in zip(recording.components, ends, strict=True):
        slack = 0.0  # each file's first piece is placed exactly
        for time_s, piece in decoded(component, LAYOUTS[channels], rate_hz):
            start = done if time_s is None else min(round(time_s * rate_hz), end)
            if abs(start - done) > slack:
                yield from silence(start)
                piece, done = piece[:, max(done - start, 0) :], max(done, start)
            piece = piece[:, : end - done]
            if piece.size:
                yield piece
                done, slack = done + piece.shape[1], DRIFT_S * rate_hz
            if done == end:
                break
    yield from silence(total)


def silencing(pieces: Iterable[Array], spans: Sequence[Span]) -> Iterator[Array]:
    done = 0
    for piece in pieces:
        piece = np.nan_to_num(piece).clip(-1, 1)  # the encoder refuses what is not finite
        for span in spans:
            start, end = (n * SAMPLES_PER_FRAME - done for n in (span.start_frame, span.end_frame))
            piece[:, max(start, 0) : max(end, 0)] = 0
        done += piece.shape[1]
        yield piece


def encode_samples(pieces: Iterable[Array], channels: int, out: Path) -> None:
    """`pieces` are float32 (channels, samples) at RATE_HZ."""
    layout = LAYOUTS[channels]
    with av.open(out, "w", "mp4", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("aac", RATE_HZ, AAC, layout=layout)
        stream.codec_context.bit_rate = BITS_PER_CHANNEL * channels
        done = 0
        for piece in pieces:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(piece), "fltp", layout)
            frame.rate, frame.pts = RATE_HZ, done
            container.mux(stream.encode(frame))
            done += piece.shape[1]
            tick()
        container.mux(stream.encode())


def encode_audio(recording: Recording, silenced: Sequence[Span], out: Path) -> None:
    channels = channel_count(recording)
    encode_samples(silencing(samples(recording, channels), silenced), channels, out)
