"""The SHA-256 of each part of a file. Those of large files are remembered, for resuming."""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from egoveil.errors import RecordingError
from egoveil.manifests.base import content_key
from egoveil.manifests.uploads import part_ranges
from egoveil.storage import Entry, Store, open_read

CHUNK_BYTES = 1 << 20
REMEMBERED_FROM_BYTES = 64 << 20


def changed(entry: Entry) -> RecordingError:
    cure = "Wait until it has been copied, then upload again"
    return RecordingError(entry.url, "it changed while it was being sent", cure)


def chunks(entry: Entry, part: range) -> Iterator[bytes]:
    try:
        with open_read(entry.url) as file:
            file.seek(part.start)
            for start in part[::CHUNK_BYTES]:
                if len(chunk := file.read(size := min(CHUNK_BYTES, part.stop - start))) < size:
                    raise changed(entry)
                yield chunk
    except OSError as error:
        cure = "Put the card back, or a readable copy in its place"
        raise RecordingError(entry.url, f"it cannot be read ({error.strerror})", cure) from None


def hash_part(entry: Entry, part: range) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(entry, part):
        digest.update(chunk)
    return digest.hexdigest()


def memory() -> Store:
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Store(str(Path(home or Path("~/.cache").expanduser(), "egoveil", "part-hashes")))


def memory_key(entry: Entry) -> str:
    # Two cards can agree in name, size and time, so the first bytes count too.
    start = hash_part(entry, range(min(entry.size_bytes, CHUNK_BYTES)))
    return content_key(entry.url, entry.size_bytes, entry.stamp, start)


def forget(entry: Entry) -> None:
    with suppress(OSError):
        memory().delete(memory_key(entry))


def part_hashes(entry: Entry, on_part: Callable[[int], None] = lambda size: None) -> list[str]:
    def hashed(part: range) -> str:
        sha256 = hash_part(entry, part)
        on_part(len(part))
        return sha256

    parts = part_ranges(entry.size_bytes)
    if entry.size_bytes < REMEMBERED_FROM_BYTES:
        return list(map(hashed, parts))
    key = memory_key(entry)
    with suppress(OSError):  # without a home folder, resuming only takes longer
        if len(known := (memory().read(key) or b"").decode().split()) == len(parts):
            return known
    with ThreadPoolExecutor(2) as pool:
        hashes = list(pool.map(hashed, parts))
    with suppress(OSError):
        memory().write(key, "\n".join(hashes).encode())
    return hashes
