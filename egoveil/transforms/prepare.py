"""From a recording's files to its identity and its timeline."""

import uuid
from collections.abc import Iterable, Mapping

from egoveil.errors import RecordingError
from egoveil.manifests.base import content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.recording import Recording, Source
from egoveil.transforms.cameras import Found
from egoveil.transforms.media import identify
from egoveil.transforms.probe import probe
from egoveil.transforms.timeline import end_to_end, frame_count, lay_out

# Raise it when the same files would give other canonical pictures or sound.
CANONICAL_VERSION = 1


def uid_of(parts: Iterable[str]) -> str:
    """In the form of Ego4D's ids, but the same for the same content."""
    return str(uuid.UUID(content_key(*parts), version=4))


def prepare(dataset: Dataset, found: Found, known: Mapping[str, Source]) -> Recording:
    """`known` holds files hashed before, by address."""
    sources = [identify(entry, known.get(entry.url)) for entry in found.videos]
    video_uid = uid_of(source.sha256 for source in sources)
    key = content_key(CANONICAL_VERSION, video_uid)
    record = dataset.record(video_uid)
    if record and record.recording.key == key and dataset.exists(record.recording.timeline_path):
        components = tuple(
            component.model_copy(update={"source": source})
            for component, source in zip(record.recording.components, sources, strict=True)
        )
        return record.recording.model_copy(update={"components": components})

    probes = [probe(source) for source in sources]
    width, height = probes[0].video.canonical_size
    for other in probes:
        if other.video.canonical_size != (width, height):
            cause = "it is {}x{}, but ".format(*other.video.canonical_size)
            cause += f"the recording starts at {width}x{height}"
            raise RecordingError(other.source.url, cause, "Put it in a folder of its own")
    timeline, components = lay_out(probes, end_to_end(probes))
    timeline_path = recording_path(video_uid, f"timeline-{key}.parquet")
    dataset.write_table(timeline_path, timeline.to_table())
    return Recording(
        video_uid=video_uid,
        camera=found.camera,
        components=components,
        width=width,
        height=height,
        num_frames=frame_count(components[-1].end_s),
        key=key,
        timeline_path=timeline_path,
    )
