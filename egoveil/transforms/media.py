"""Open media files so that they can make us open nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import av
from av.container import InputContainer

from egoveil import storage
from egoveil.errors import RecordingError
from egoveil.manifests.recording import Source

COPY_AGAIN = "Copy it from the camera again"
# FFmpeg goes by content, and would follow a playlist under any name to other files or addresses.
SAFE = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv", "protocol_whitelist": "none"}
BUFFER_BYTES = 1 << 18


@contextmanager
def open_media(url: str) -> Iterator[InputContainer]:
    """FFmpeg's errors while it is open become RecordingErrors, so write nothing in the block."""
    with storage.open_read(url) as file:
        try:
            container = av.open(
                file, "r", container_options={**SAFE, "fflags": "+genpts"}, buffer_size=BUFFER_BYTES
            )
        except (av.FFmpegError, OSError) as error:
            if not isinstance(error, av.FFmpegError) and error.filename:
                raise  # the storage failed, not the file
            file.seek(0)
            raise unreadable(url, file.read(12)) from error
        try:
            with container:
                yield container
        except av.FFmpegError as error:
            raise RecordingError(url, f"it is damaged ({error.strerror})", COPY_AGAIN) from error


def unreadable(url: str, start: bytes) -> RecordingError:
    if not start:
        return RecordingError(url, "it is empty", COPY_AGAIN)
    if start[4:8] in (b"ftyp", b"mdat"):
        cause = "it has no readable index, so it was cut short or never finished"
        return RecordingError(url, cause, f"{COPY_AGAIN}, or let the camera repair it")
    cause = "it is not a video (MP4, MOV, MKV, WebM, AVI, MPEG-TS or the like)"
    return RecordingError(url, cause, "Give the video file itself, not a playlist or a link")


def legible(url: str) -> str:
    """The address as text that can be stored, even if the file's name is not."""
    return os.fsencode(url).decode(errors="backslashreplace")


@lru_cache(maxsize=256)
def hashed(url: str, size_bytes: int, stamp: str) -> str:
    """A file that was only touched is then read once, and not at every opening."""
    return storage.sha256(url)


def identify(entry: storage.Entry, known: Source | None = None) -> Source:
    """The file with its hash. It is read only if it may have changed since it was `known`."""
    if entry.refusal:
        raise RecordingError(entry.url, entry.refusal, "Put a readable copy in its place")
    if legible(entry.url) != entry.url:
        raise RecordingError(legible(entry.url), "its name is not valid UTF-8", "Rename it")
    if known and (known.size_bytes, known.stamp) == (entry.size_bytes, entry.stamp):
        return known
    try:
        sha256 = hashed(entry.url, entry.size_bytes, entry.stamp)
    except (PermissionError, FileNotFoundError) as error:
        cause = f"it cannot be read ({error.strerror})"
        raise RecordingError(entry.url, cause, "Put a readable copy in its place") from error
    return Source(url=entry.url, size_bytes=entry.size_bytes, sha256=sha256, stamp=entry.stamp)


@contextmanager
def open_source(source: Source) -> Iterator[InputContainer]:
    """Open a recording's file, if it still is the file that its masks were made for."""
    cure = "Put the original back, or run it again from where it now is"
    try:
        if identify(storage.describe(source.url), source).sha256 != source.sha256:
            raise RecordingError(source.url, "it has changed since it was first read", cure)
    except FileNotFoundError:
        raise RecordingError(source.url, "it is no longer there", cure) from None
    with open_media(source.url) as container:
        yield container
