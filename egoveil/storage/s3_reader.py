"""Read an S3 object as a seekable file, fetching little more than is asked for."""

import errno
import io
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from botocore import exceptions

from egoveil.storage.s3_client import as_file_errors, call

SMALLEST_FETCH_BYTES = 1 << 20
LARGEST_FETCH_BYTES = 8 << 20
# A demuxer goes back and forth between a file's tracks and its index.
FETCHES_KEPT = 3
BODY_TRIES = 4
BROKEN_OFF = exceptions.HTTPClientError, exceptions.IncompleteReadError


def get(url: str, **arguments: Any) -> tuple[bytes, dict[str, Any]]:
    """The content and the headers. boto3 retries a request, but not an answer that breaks off."""
    for tries_left in reversed(range(BODY_TRIES)):
        answer = call("get_object", url, **arguments)
        with as_file_errors(url):
            try:
                content = answer["Body"].read()
                break
            except BROKEN_OFF:
                if not tries_left:
                    raise
        time.sleep(1 / (1 + tries_left))
    return content, answer


def chunks(url: str, chunk_bytes: int) -> Iterator[bytes]:
    """The whole object in one request, or in another from where an answer broke off."""
    position = failures = 0
    rest: dict[str, str] = {}
    while True:
        answer = call("get_object", url, **rest)
        with as_file_errors(url), closing(answer["Body"]) as body:
            try:
                while chunk := body.read(chunk_bytes):
                    position, failures = position + len(chunk), 0
                    yield chunk
                return
            except BROKEN_OFF:
                if (failures := failures + 1) == BODY_TRIES:
                    raise
        rest = {"Range": f"bytes={position}-", "IfMatch": answer["ETag"]}


class Reader(io.RawIOBase):
    """Every byte comes from the version that was opened. If that is replaced, reads fail."""

    def __init__(self, url: str) -> None:
        self.url, self.position = url, 0
        try:
            start, answer = get(url, Range=f"bytes=0-{SMALLEST_FETCH_BYTES - 1}")
        except OSError as error:
            if error.errno != errno.ERANGE:
                raise
            start, answer = b"", {}  # an empty object has no first byte
        self.size = int(answer.get("ContentRange", f"/{len(start)}").rpartition("/")[2])
        self.etag = answer.get("ETag")
        self.fetched = deque([(0, start)], maxlen=FETCHES_KEPT)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument", self.url)
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        start, content = self.fetch(len(buffer))
        wanted = memoryview(content)[self.position - start :][: len(buffer)]
        buffer[: len(wanted)] = wanted
        self.position += len(wanted)
        return len(wanted)

    def fetch(self, wanted_bytes: int) -> tuple[int, bytes]:
        """Some bytes that hold the position, and where they start."""
        length = max(wanted_bytes, SMALLEST_FETCH_BYTES)
        for start, content in self.fetched:
            if start <= self.position < start + len(content):
                return start, content
            # Whoever reads on, skipping another track's packets at most, gets longer fetches.
            if 0 <= self.position - start - len(content) < SMALLEST_FETCH_BYTES:
                length = max(length, min(2 * len(content), LARGEST_FETCH_BYTES))
        last = min(self.position + length, self.size) - 1
        content, _ = get(self.url, Range=f"bytes={self.position}-{last}", IfMatch=self.etag)
        self.fetched.append((self.position, content))
        return self.position, content
