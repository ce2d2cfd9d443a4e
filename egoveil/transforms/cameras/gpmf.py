"""GoPro's telemetry bytes. Only motion and timing are read: never positions, faces or serials."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from egoveil.deid.picture import Array
from egoveil.transforms.cameras.reader import Damaged

HEAD = struct.Struct(">4sBBH")
ACCL, GYRO, SHUT = b"ACCL", b"GYRO", b"SHUT"  # the last has a sample for each frame
WANTED = re.compile(b"|".join((ACCL, GYRO, SHUT)))
SIGNED = {"b": "i1", "s": "i2", "l": "i4", "j": "i8"}  # in capitals they are unsigned
NUMBERS = {ord(letter): np.dtype(f">{kind}") for letter, kind in SIGNED.items()}
NUMBERS |= {ord(letter.upper()): np.dtype(f">u{kind[1]}") for letter, kind in SIGNED.items()}
NUMBERS |= {ord("f"): np.dtype(">f4"), ord("d"): np.dtype(">f8")}
CAMERA_ID = b"\0\0\0\1"  # a drone or a Bluetooth sensor has another
Item = tuple[int, int, int, int]  # type, bytes in a sample, samples, where they start


@dataclass(frozen=True, eq=False)
class Stream:
    """One sensor's share of one payload."""

    count: int
    total: float  # samples so far, these included. NaN if not given
    stamp_s: float  # of the first sample, on the camera's clock. NaN if not given
    values: Array | None  # rows of X, Y and Z in SI units


def items(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, Item]]:
    while start + HEAD.size <= end:
        key, kind, size, count = HEAD.unpack_from(data, start)
        if key == b"\0\0\0\0":
            return
        start += HEAD.size
        if not key.isascii() or start + size * count > end:
            raise Damaged("an item overruns its place")
        yield key, (kind, size, count, start)
        start += (size * count + 3) & ~3


def inner(data: bytes, item: Item) -> Iterator[tuple[bytes, Item]]:
    kind, size, count, start = item
    if kind:
        raise Damaged("a list of items is not marked as one")
    return items(data, start, start + size * count)


def text(data: bytes, item: Item) -> bytes:
    _, size, count, start = item
    return data[start : start + size * count].rstrip(b"\0 ")


def numbers(data: bytes, item: Item) -> Array:
    kind, size, count, start = item
    if kind not in NUMBERS or size % NUMBERS[kind].itemsize:
        raise Damaged("a number has an unknown type")
    return np.frombuffer(data, NUMBERS[kind], size * count // NUMBERS[kind].itemsize, start)


@lru_cache(maxsize=64)
def to_xyz(order: bytes) -> Array:
    """The matrix for columns named as in ORIN: a letter for each, in lower case if negated."""
    if sorted(order.upper()) != list(b"XYZ"):
        raise Damaged("its axis order names no three axes")
    matrix = np.zeros((3, 3))
    for column, letter in enumerate(order.decode()):
        matrix[column, "XYZ".index(letter.upper())] = 1 if letter.isupper() else -1
    return matrix


def axes(data: bytes, fields: dict[bytes, Item], model: bytes) -> Array:
    if b"ORIN" in fields:
        return to_xyz(text(data, fields[b"ORIN"]))
    if b"MTRX" in fields:
        onto = text(data, fields[b"ORIO"]) if b"ORIO" in fields else b"ZXY"
        return numbers(data, fields[b"MTRX"]).reshape(3, 3).T @ to_xyz(onto)
    return to_xyz(b"yXZ" if model == b"Fusion" else b"ZXY")


def motion(data: bytes, item: Item, fields: dict[bytes, Item], model: bytes) -> Array:
    raw = numbers(data, item).reshape(item[2], 3)
    if b"SCAL" not in fields and raw.dtype.kind != "f":
        raise Damaged("its samples have no scale")
    scale = numbers(data, fields[b"SCAL"]) if b"SCAL" in fields else np.ones(1)
    if not (scale > 0).all():
        raise Damaged("its scale is not above zero")
    with np.errstate(all="ignore"):  # impossible values are named when they are placed
        return ((raw / scale) @ axes(data, fields, model)).astype(np.float32)


def read_stream(data: bytes, item: Item, model: bytes) -> Iterator[tuple[bytes, Stream]]:
    fields = dict(inner(data, item))
    for key in fields.keys() & {ACCL, GYRO, SHUT}:
        if count := fields[key][2]:
            total, stamp_us = (
                float(numbers(data, fields[name])[0]) if name in fields else np.nan
                for name in (b"TSMP", b"STMP")
            )
            values = None if key == SHUT else motion(data, fields[key], fields, model)
            yield key, Stream(count, total, stamp_us / 1e6, values)


def is_camera(data: bytes, device: Item) -> bool:
    ids = (text(data, item) for key, item in inner(data, device) if key == b"DVID")
    return next(ids, CAMERA_ID) == CAMERA_ID


def parse(payload: bytes) -> dict[bytes, Stream]:
    """The camera's own streams in one payload. Other keys, known or not, are passed over."""
    listed = (item for key, item in items(payload, 0, len(payload)) if key == b"DEVC")
    devices = [device for device in listed if is_camera(payload, device)]
    if not devices:
        raise Damaged("it holds nothing of the camera's")
    streams: dict[bytes, Stream] = {}
    for device in devices:
        model = b""
        for key, item in inner(payload, device):
            _, size, count, start = item
            if key == b"DVNM":
                model = text(payload, item)
            elif key == b"STRM" and WANTED.search(payload, start, start + size * count):
                streams.update(read_stream(payload, item, model))
    return streams
