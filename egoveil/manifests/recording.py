"""What a recording is made of, as probing its files found it."""

from egoveil.manifests.base import Frozen, Span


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
    # For sound that the camera keeps in a file of its own: that file, and its `offset_s`.
    source: Source | None = None
    offset_s: float = 0.0


class Component(Frozen):
    """One video file of a recording, and its place on the canonical clock."""

    source: Source
    video: VideoTrack
    audio: AudioTrack | None
    start_s: float
    end_s: float
    offset_s: float  # canonical time minus the file's own time, at its first picture

    @property
    def sound(self) -> tuple[Source, float]:
        """The file that holds the sound, and canonical time minus that file's own time."""
        if self.audio and self.audio.source:
            return self.audio.source, self.audio.offset_s
        return self.source, self.offset_s


class Recording(Frozen):
    video_uid: str
    camera: str
    components: tuple[Component, ...]
    width: int
    height: int
    num_frames: int
    key: str  # names the canonical pictures and sound, before any mask
    timeline_path: str
    reader: str = "video"  # the module in transforms/cameras that knows its files
    companions: tuple[Source, ...] = ()  # clocks, sensors, lens. No hash if it could not be read
    zero_ns: int = 0  # the camera's own clock at canonical time 0, if its companions use one
    gaps: tuple[Span, ...] = ()  # where the camera gave no picture
    warnings: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[Source, ...]:
        return (*(component.source for component in self.components), *self.companions)

    @property
    def source(self) -> str:
        return self.components[0].source.url
