"""Read a video file from end to end without decoding it: its tracks, and the time of each frame."""

import array
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition, Stream
from av.video import VideoStream

from egoveil.deid.picture import Array
from egoveil.errors import RecordingError
from egoveil.manifests.base import FPS
from egoveil.manifests.recording import AudioTrack, Source, VideoTrack
from egoveil.progress import tick
from egoveil.transforms.media import COPY_AGAIN, open_media

SMALLEST_SIDE_PX = 16
LARGEST_SIDE_PX = 8192
MOST_FRAMES = 24 * 3600 * 240
NOT_THE_PICTURE = Disposition.attached_pic | Disposition.timed_thumbnails
INTERLACED_ORDERS = range(2, 6)  # FFmpeg's tt, bb, tb and bt
CUT_SHORT_S = 0.25


@dataclass(frozen=True)
class Probe:
    source: Source
    video: VideoTrack
    audio: AudioTrack | None
    pts: Array  # of each frame that is shown, in order, in the track's ticks
    key_pts: Array  # of the key frame that each is decoded from
    key_dts: Array  # where to seek for that key frame
    last_duration_s: float

    @property
    def times_s(self) -> Array:
        """On the file's own clock."""
        return self.pts * self.video.seconds_per_tick


def probe(source: Source, *, without_first_frame: bool = False) -> Probe:
    skip = int(without_first_frame)
    url = source.url
    with open_media(url) as container:
        stream = main_video(url, container)
        check_size(url, stream.codec_context.width, stream.codec_context.height)
        video = describe_video(url, container, stream, skip)
    with open_media(url) as container, demuxer_errors(container) as errors:
        audio, rows, last_duration_s = read_packets(url, container, video.stream)
    if errors:
        raise RecordingError(url, f"it is damaged or cut short ({errors[0]})", COPY_AGAIN)

    rows = rows[skip:]
    pts, dts, key, hidden = rows[np.argsort(rows[:, 0], kind="stable")].T
    keys = np.flatnonzero(key)
    # Frames before the first key frame cannot be decoded, and an edit list may hide others.
    shown = np.flatnonzero(hidden == 0)
    shown = shown[shown >= keys[0]] if len(keys) else keys
    if not len(shown):
        raise RecordingError(url, "it holds no picture that can be shown", COPY_AGAIN)
    shown = shown[np.diff(pts[shown], prepend=pts[shown[0]] - 1) > 0]
    starts = keys[np.searchsorted(keys, shown, side="right") - 1]
    steps_s = np.diff(pts[shown]) * video.seconds_per_tick
    if last_duration_s <= 0:
        last_duration_s = float(np.median(steps_s)) if len(steps_s) else 1 / FPS
    return Probe(source, video, audio, pts[shown], pts[starts], dts[starts], last_duration_s)


def main_video(url: str, container: InputContainer) -> VideoStream:
    """The first picture track, unless a later one is several times as long."""
    streams = [s for s in container.streams.video if not s.disposition & NOT_THE_PICTURE]
    if not streams:
        cause = "it holds sound only" if container.streams.audio else "it holds no picture"
        raise RecordingError(url, cause, "Give a video file")
    most = max(stream.frames for stream in streams)
    stream = next(stream for stream in streams if 4 * stream.frames >= most)
    if stream.codec_context is None:
        raise RecordingError(url, "its codec is unknown", "Export it as H.264 or HEVC")
    return stream


def check_size(url: str, width: int, height: int) -> None:
    if not width or not height:
        raise RecordingError(url, "it is damaged (its picture has no size)", COPY_AGAIN)
    if min(width, height) < SMALLEST_SIDE_PX or max(width, height) > LARGEST_SIDE_PX:
        limits = f"{SMALLEST_SIDE_PX} to {LARGEST_SIDE_PX} px"
        raise RecordingError(url, f"it is {width}x{height}", f"Export it with sides of {limits}")


def describe_video(
    url: str, container: InputContainer, stream: VideoStream, skip: int
) -> VideoTrack:
    stream.codec_context.thread_count = 1
    packets = itertools.islice(container.demux(stream), skip, None)
    frame = next((frame for packet in packets for frame in packet.decode()), None)
    if frame is None:
        raise RecordingError(url, "it holds no picture that can be shown", COPY_AGAIN)
    # The display matrix, applied to (x, y) with y downwards.
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    mirrored = a * d < b * c
    if mirrored:
        a, b = -a, -b
    track = VideoTrack(
        stream=stream.index,
        codec=stream.codec_context.codec.canonical_name,
        seconds_per_tick=float(stream.time_base),
        stored_width=frame.width,
        stored_height=frame.height,
        pixel_aspect=float(stream.sample_aspect_ratio or 1),
        mirrored=mirrored,
        quarter_turns=round(np.arctan2(-b, a) / (np.pi / 2)) % 4,
        interlaced=frame.interlaced_frame or stream.codec_context.field_order in INTERLACED_ORDERS,
    )
    check_size(url, *track.square_size)
    return track


@contextmanager
def demuxer_errors(container: InputContainer) -> Iterator[list[str]]:
    """Some demuxers skip damage and say so only in their log."""
    errors: list[str] = []
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield errors
    finally:
        av.logging.set_level(level)
    errors += [text.strip() for _, name, text in lines if name == container.format.name]


def read_packets(
    url: str, container: InputContainer, index: int
) -> tuple[AudioTrack | None, Array, float]:
    """The sound track, a row of pts, dts, key and hidden for each frame, and the last's length."""
    stream = container.streams[index]
    promised = len(stream.index_entries) if "mov" in container.format.name else 0
    by_order = timed_by_order(container, stream)
    rows, last_pts, last_duration = array.array("q"), None, 0
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for packet in container.demux():
        tick()
        if not packet.size:
            continue
        pts, number = packet_time(packet, by_order), packet.stream_index
        if pts is not None:
            starts.setdefault(number, pts)
            ends[number] = max(ends.get(number, 0), pts + (packet.duration or 0))
        if number != index:
            continue
        # A transport stream also flags a clean join of two files. Its decoder will judge.
        if packet.is_corrupt and container.format.name != "mpegts":
            raise RecordingError(url, "it is damaged or cut short", COPY_AGAIN)
        if pts is None:
            raise RecordingError(url, "its frames have no times", "Export it as MP4")
        if len(rows) == 4 * MOST_FRAMES:
            raise RecordingError(url, f"it has over {MOST_FRAMES:,} frames", "Split it")
        key = packet.is_keyframe and not (by_order and rows)
        rows.extend((pts, pts if packet.dts is None else packet.dts, key, packet.is_discard))
        if not packet.is_discard and (last_pts is None or pts > last_pts):
            last_pts, last_duration = pts, packet.duration or 0

    if len(rows) < 4 * promised:
        cause = f"it is cut short: it holds {len(rows) // 4} of its {promised} frames"
        raise RecordingError(url, cause, COPY_AGAIN)
    held_s = max(float(ends.get(s.index, 0) * s.time_base) for s in container.streams)
    if held_s + CUT_SHORT_S < (stated_s := stated_length_s(container, index)):
        cause = f"it is cut short: it holds {held_s:.1f} of its {stated_s:.1f} s"
        raise RecordingError(url, cause, COPY_AGAIN)
    table = np.array(rows, np.int64).reshape(-1, 4)
    return describe_audio(container, starts), table, float(last_duration * stream.time_base)


def timed_by_order(container: InputContainer, stream: Stream) -> bool:
    """AVI has no times for reordered frames: the nth frame shown takes the nth packet's.

    That holds only when decoding starts at the first frame, so such a file has no other key frame.
    """
    reordered = isinstance(stream, VideoStream) and stream.codec_context.has_b_frames
    return container.format.name == "avi" and reordered


def packet_time(packet: av.Packet[Any], by_order: bool) -> int | None:
    return packet.dts if by_order or packet.pts is None else packet.pts


def describe_audio(container: InputContainer, first_pts: dict[int, int]) -> AudioTrack | None:
    """The first sound track that holds anything."""
    for stream in container.streams.audio:
        if stream.index in first_pts and stream.codec_context and stream.codec_context.channels:
            start = first_pts[stream.index] if stream.start_time is None else stream.start_time
            return AudioTrack(
                stream=stream.index,
                channels=stream.codec_context.channels,
                start_s=float(start * stream.time_base),
            )
    return None


def stated_length_s(container: InputContainer, index: int) -> float:
    """The length in the file's header, for formats with no frame index there; otherwise 0."""
    stream = container.streams[index]
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if "matroska" in container.format.name and container.duration_estimation_method != "bitrate":
        return (container.duration or 0) / av.time_base
    return 0.0
