"""Pupil Invisible, as the Companion app writes it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from egoveil.deid.picture import Array
from egoveil.errors import RecordingError
from egoveil.manifests.recording import Source
from egoveil.storage import Entry
from egoveil.transforms.cameras import pupil
from egoveil.transforms.cameras.names import Folder
from egoveil.transforms.cameras.pupil import INVISIBLE
from egoveil.transforms.cameras.reader import Block, Camera, Footage, Placement
from egoveil.transforms.media import open_media
from egoveil.transforms.probe import Probe, probe

SCENE = "PI world v1"
# Neon has a file of the same name, in another format.
EXTIMU = np.dtype([("gyro", "<f4", 3), ("accl", "<f4", 3)])


def sensor_files(folder: Folder) -> list[Entry]:
    return folder.all(r"extimu ps\d+\.(?:raw|time)") + pupil.gaze_files(folder)


def probe_scene(video: Source) -> tuple[Probe, int]:
    """With the number of frames left out at its start: some apps wrote a broken first one."""
    try:
        probed = probe(video)
    except RecordingError as error:
        try:
            probed = probe(video, without_first_frame=True)
        except RecordingError:
            raise error from None
    with open_media(video.url) as container:
        index = container.streams[probed.video.stream].index_entries
        return probed, int(len(index) > len(probed.pts) and index[0].timestamp < probed.key_dts[0])


def place(videos: Sequence[Source], companions: Sequence[Source]) -> Placement:
    probes, clocks = [], []
    for video in videos:
        (clock, times_ns), (probed, lost) = pupil.frame_times(companions, video), probe_scene(video)
        probes.append(probed)
        clocks.append((clock, times_ns[lost:]))
    return pupil.on_clock(probes, clocks)


def imu_rows(times_s: Array, records: Array) -> Array:
    gyro, accl = pupil.columns(records, "gyro"), pupil.columns(records, "accl")
    return INVISIBLE.imu_rows(times_s, gyro, accl)


def imu(footage: Footage) -> Iterator[Block]:
    for raw in pupil.stream_parts(footage, "extimu"):
        with footage.carrying_on():
            for times_s, records in pupil.timed_records(footage, raw, EXTIMU, align_ends=True):
                yield Block(raw.url, imu_rows(times_s, records))


CAMERA = Camera(
    INVISIBLE.name,
    rf"{SCENE} ps\d+\.mp4",
    partial(pupil.claim_native, INVISIBLE.name, SCENE, sensor_files),
    place,
    clocks=rf"{SCENE} .*",
    imu_files=r"extimu .*\.raw",
    gaze_files=r"gaze.*\.raw",
    imu=imu,
    gaze=partial(pupil.native_gaze, INVISIBLE),
)
