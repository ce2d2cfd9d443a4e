"""Pupil Neon, as the Companion app writes it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np

from egoveil.manifests.recording import Source
from egoveil.manifests.sensors import Intrinsics
from egoveil.storage import Entry
from egoveil.transforms.cameras import pupil
from egoveil.transforms.cameras.names import Folder, Found, Skipped, named
from egoveil.transforms.cameras.pupil import NEON
from egoveil.transforms.cameras.reader import (
    Block,
    Camera,
    Damaged,
    Footage,
    Placement,
    in_blocks,
    parsing,
    read_small,
)
from egoveil.transforms.probe import probe

SCENE = "Neon Scene Camera v1"
GYRO, ACCL = (tuple(f"{sensor}_{axis}" for axis in "xyz") for sensor in ("gyro", "accel"))
PACKED = np.dtype(
    [("timestamp_ns", "<i8")]
    + [(name, "<f4") for name in (*GYRO, *ACCL, *(f"quaternion_{part}" for part in "wxyz"))]
)
CALIBRATION = np.dtype([("", "V7"), ("matrix", "<f8", (3, 3)), ("distortion", "<f8", 8)])


def sensor_files(folder: Folder) -> list[Entry]:
    """A part's `extimu` repeats its `imu`, and is needed only without it."""
    packed = folder.matching(r"imu ps(\d+)\.raw")
    have = "|".join(match[1] for match, entry in packed if entry.size_bytes or entry.refusal)
    imu = rf"imu ps(?:{have})\.(?:raw|time|time_aux)|extimu ps(?!(?:{have})\.)\d+\.raw"
    rest = [entry for entry in folder.all(r"imu ps\d+\.time") if not named(imu, entry.url)]
    return folder.all(rf"{imu}|imu\.dtype|calibration\.bin") + rest + pupil.gaze_files(folder)


def claim(folders: Sequence[Folder]) -> Iterator[Found | Skipped]:
    for folder in folders:
        yield from pupil.eye_videos(folder)
    yield from pupil.claim_native(NEON.name, SCENE, sensor_files, folders)


def place(videos: Sequence[Source], companions: Sequence[Source]) -> Placement:
    clocks = [pupil.frame_times(companions, video) for video in videos]
    return pupil.on_clock([probe(video) for video in videos], clocks)


@cache
def packet_type() -> Any:
    """The fields of the maker's ImuPacket that are used."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="imu.proto", syntax="proto3")
    vector, packet = file.message_type.add(name="Vector"), file.message_type.add(name="Packet")
    for number, axis in enumerate("xyz", 1):
        vector.field.add(name=axis, number=number, type=field.TYPE_FLOAT)
    packet.field.add(name="time_ns", number=1, type=field.TYPE_INT64)
    for number, name in enumerate(("accl", "gyro"), 2):
        packet.field.add(name=name, number=number, type=field.TYPE_MESSAGE, type_name=".Vector")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Packet"))


def packets(file: BinaryIO) -> Iterator[tuple[int | float, ...]]:
    """Time, gyro and acceleration from messages that each follow their length."""
    from google.protobuf.message import DecodeError

    parse = packet_type().FromString
    while head := file.read(2):
        size = int.from_bytes(head, "little")
        try:
            packet = parse(message := file.read(size))
        except DecodeError:
            raise Damaged(f"it is damaged near byte {file.tell():,}") from None
        if len(message) < size or not packet.time_ns:
            raise Damaged(f"it is damaged or cut short near byte {file.tell():,}")
        gyro, accl = packet.gyro, packet.accl
        yield packet.time_ns, gyro.x, gyro.y, gyro.z, accl.x, accl.y, accl.z


def protobuf_records(footage: Footage, raw: Source) -> Iterator[tuple[Any, Any]]:
    layout = np.dtype(PACKED.descr[:7])
    for rows in in_blocks(footage, raw, packets):
        records = np.array(rows, layout)
        yield footage.seconds(records["timestamp_ns"]), records


def imu(footage: Footage) -> Iterator[Block]:
    for raw in pupil.stream_parts(footage, "imu|extimu"):
        with footage.carrying_on():
            if named("extimu.*", raw.url):
                blocks = protobuf_records(footage, raw)
            else:
                blocks = pupil.timed_records(
                    footage, raw, pupil.record_type(footage, "imu", PACKED)
                )
            for times_s, records in blocks:
                gyro, accl = pupil.columns(records, *GYRO), pupil.columns(records, *ACCL)
                yield Block(raw.url, NEON.imu_rows(times_s, gyro, accl))


def lens(footage: Footage) -> Intrinsics | None:
    if source := footage.file(r"calibration\.bin"):
        with parsing(source) as file:
            (scene,) = np.frombuffer(read_small(file), CALIBRATION, 1)
            return pupil.lens_from(scene["matrix"], scene["distortion"], NEON.size_px, "radial")
    return None


CAMERA = Camera(
    NEON.name,
    rf"{SCENE} ps\d+\.mp4",
    claim,
    place,
    clocks=rf"{SCENE} .*",
    imu_files=r"(?:ext)?imu .*\.raw",
    gaze_files=r"gaze.*\.raw",
    imu=imu,
    gaze=partial(pupil.native_gaze, NEON),
    lens=lens,
)
