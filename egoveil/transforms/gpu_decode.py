"""NVDEC. `decode` uses it for a file only if a trial frame equals the processor's."""

from collections.abc import Iterator
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.video import VideoFrame, VideoStream
from av.video.codeccontext import VideoCodecContext

COLOUR = ("color_range", "colorspace", "color_primaries", "color_trc")
PLANAR = {"nv12": "yuv420p", "p010le": "yuv420p10le"}


def accelerator(gpu: int) -> HWAccel | None:
    return HWAccel("cuda", str(gpu), allow_software_fallback=False)


def decode_on_gpu(
    stream: VideoStream, packets: Iterator[av.Packet[Any]], gpu: int
) -> Iterator[VideoFrame]:
    own = stream.codec_context
    decoder = av.CodecContext.create(own.name, "r", accelerator(gpu))
    assert isinstance(decoder, VideoCodecContext)
    decoder.options = {"err_detect": "explode"}
    decoder.thread_count = 1
    for name in ("extradata", "width", "height", *COLOUR):
        setattr(decoder, name, getattr(own, name))
    for packet in packets:
        if packet.pts is None:
            packet.pts = packet.dts
        for frame in decoder.decode(packet):
            yield as_from_processor(frame, decoder)


def as_from_processor(frame: VideoFrame, decoder: VideoCodecContext) -> VideoFrame:
    """NVDEC interleaves U and V, and its frames may come down without their colour tags."""
    if frame.format.name not in PLANAR:
        return frame
    planar = frame.reformat(format=PLANAR[frame.format.name], threads=1)
    for name in COLOUR:
        setattr(planar, name, getattr(decoder, name))
    return planar
