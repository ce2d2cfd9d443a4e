"""From a recording's files to its identity and its timeline."""

import uuid
from collections.abc import Iterable, Mapping, Sequence

from egoveil.errors import RecordingError
from egoveil.manifests.base import content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.recording import Recording, Source
from egoveil.storage import Entry
from egoveil.transforms.cameras import Found, reader_for, readers
from egoveil.transforms.cameras.names import named
from egoveil.transforms.media import identify
from egoveil.transforms.probe import Probe
from egoveil.transforms.timeline import frame_count, gaps_in, lay_out

# Raise it when the same files would give other canonical pictures or sound.
CANONICAL_VERSION = 1


def uid_of(parts: Iterable[str]) -> str:
    """In the form of Ego4D's ids, but the same for the same content."""
    return str(uuid.UUID(content_key(*parts), version=4))


def identify_companion(entry: Entry, known: Source | None) -> Source:
    """One that cannot be read gets no hash. Whoever needs it says so, and the video goes on."""
    try:
        return identify(entry, known if known and known.sha256 else None)
    except RecordingError:
        return Source(url=entry.url, size_bytes=entry.size_bytes, sha256="", stamp=entry.stamp)


def moved(recording: Recording, videos: Sequence[Source], others: Sequence[Source]) -> Recording:
    """The same recording, with its files where they are now."""
    by_content = {source.sha256: source for source in others}
    components = []
    for component, source in zip(recording.components, videos, strict=True):
        audio = component.audio
        if audio and audio.source:
            audio = audio.model_copy(update={"source": by_content[audio.source.sha256]})
        components.append(component.model_copy(update={"source": source, "audio": audio}))
    files = {"components": tuple(components), "companions": tuple(others)}
    return recording.model_copy(update=files)


def common_size(probes: Sequence[Probe]) -> tuple[int, int]:
    width, height = probes[0].video.canonical_size
    for other in probes:
        if other.video.canonical_size != (width, height):
            cause = "it is {}x{}, but ".format(*other.video.canonical_size)
            cause += f"the recording starts at {width}x{height}"
            cure = "Rename it, so that it is a recording of its own"
            raise RecordingError(other.source.url, cause, cure)
    return width, height


def prepare(dataset: Dataset, found: Found, known: Mapping[str, Source]) -> Recording:
    """`known` holds files hashed before, by address."""
    if found.refusal:
        raise found.refusal
    videos = [identify(entry, known.get(entry.url)) for entry in found.videos]
    companions = [identify_companion(entry, known.get(entry.url)) for entry in found.companions]
    video_uid = uid_of(source.sha256 for source in videos)
    clocks = [c.sha256 for c in companions if named(readers()[found.camera].clocks, c.url)]
    key = content_key(CANONICAL_VERSION, video_uid, *clocks)
    record = dataset.record(video_uid)
    if record and record.recording.key == key and dataset.exists(record.recording.timeline_path):
        return moved(record.recording, videos, companions)

    reader = reader_for(found)
    placed = reader.place(videos, companions)
    width, height = common_size(placed.probes)
    timeline, components = lay_out(placed.probes, placed.times_s)
    timeline_path = recording_path(video_uid, f"timeline-{key}.parquet")
    dataset.write_table(timeline_path, timeline.to_table())
    gaps = gaps_in(timeline.time_s, components[-1].end_s) + placed.filler
    return Recording(
        video_uid=video_uid,
        camera=placed.camera or reader.name,
        components=components,
        width=width,
        height=height,
        num_frames=frame_count(components[-1].end_s),
        key=key,
        timeline_path=timeline_path,
        reader=reader.name,
        companions=tuple(companions),
        zero_ns=placed.zero_ns,
        gaps=tuple(sorted(gaps, key=lambda gap: gap.start_frame)),
        warnings=placed.warnings,
    )
