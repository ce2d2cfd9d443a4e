"""What a recording is made of, as probing its files found it."""

from egoveil.manifests.base import Frozen


class Source(Frozen):
    url: str
    size_bytes: int
    sha256: str
    stamp: str


class VideoTrack(Frozen):
    stream: int
    codec: str
    seconds_per_tick: float
    stored_width: int
    stored_height: int
    pixel_aspect: float
    mirrored: bool  # left to right, before turning
    quarter_turns: int  # counter-clockwise
    interlaced: bool

    @property
    def square_size(self) -> tuple[int, int]:
        """Width and height with square pixels, before turning. No side shrinks."""
        if self.pixel_aspect > 1:
            return round(self.stored_width * self.pixel_aspect / 2) * 2, self.stored_height
        if self.pixel_aspect < 1:
            return self.stored_width, round(self.stored_height / self.pixel_aspect / 2) * 2
        return self.stored_width, self.stored_height

    @property
    def canonical_size(self) -> tuple[int, int]:
        """Upright width and height. An odd side gains a pixel, which H.264 needs."""
        width, height = (side + side % 2 for side in self.square_size)
        return (height, width) if self.quarter_turns % 2 else (width, height)


class AudioTrack(Frozen):
    stream: int
    channels: int
    start_s: float  # on the file's own clock


class Component(Frozen):
    """One video file of a recording, and its place on the canonical clock."""

    source: Source
    video: VideoTrack
    audio: AudioTrack | None
    start_s: float
    end_s: float
    offset_s: float  # canonical time minus the file's own time, at its first picture


class Recording(Frozen):
    video_uid: str
    camera: str
    components: tuple[Component, ...]
    width: int
    height: int
    num_frames: int
    key: str  # names the canonical pictures and sound, before any mask
    timeline_path: str

    @property
    def source(self) -> str:
        return self.components[0].source.url
