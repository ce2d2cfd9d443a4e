"""One file's way in: parts in any order, then joined, read back and checked."""

import errno
import hashlib
import shutil
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException

from egoveil import storage
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.uploads import Held, Upload, digest_of, part_bytes, part_ranges, row_path
from egoveil.portal.uploads.batches import UnknownUploadError, change, refuse_withdrawn, upload_at
from egoveil.storage import Parts

PARTS_AT_ONCE = 64
ADDRESS_VALID_S = 15 * 60
ANSWER_WITHIN_S = 10
TOUCH_EVERY_S = 3600
SPARE_BYTES = 64 << 20  # so that accounts and reviews can still be saved
CHUNKS_AHEAD = 4
FULL = "The server's disk is full. Tell its operator, then go on: what has arrived is kept."


@contextmanager
def saying_if_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise HTTPException(507, FULL) from error
        raise


def file_of(upload: Upload, number: int) -> Held:
    if not 0 <= number < len(upload.files):
        raise UnknownUploadError
    return upload.files[number]


def note(dataset: Dataset, upload: Upload, number: int, **news: str | None) -> Upload:
    def edit(old: Upload) -> Upload:
        files = [x.model_copy(update=news) if n == number else x for n, x in enumerate(old.files)]
        videos, companions = tuple(files[: len(old.videos)]), tuple(files[len(old.videos) :])
        fields = {"videos": videos, "companions": companions, "touched_s": time.time()}
        return old.model_copy(update=fields)

    return change(dataset, upload, edit)


def read_back(url: str, size_bytes: int) -> tuple[str, str]:
    """The file's digest and its SHA-256, from one reading."""
    whole, step = hashlib.sha256(), part_bytes(size_bytes)
    of_parts, position = [hashlib.sha256() for _ in part_ranges(size_bytes)], 0
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as beside:
        for chunk in storage.chunks(url):
            pending.append(beside.submit(whole.update, chunk))
            left = memoryview(chunk)
            while some := left[: step - position % step]:
                of_parts[position // step].update(some)
                left, position = left[len(some) :], position + len(some)
            if len(pending) > CHUNKS_AHEAD:
                pending.popleft().result()
    return digest_of(part.hexdigest() for part in of_parts), whole.hexdigest()


def check(dataset: Dataset, upload: Upload, number: int, parts: Parts | None) -> None:
    file = upload.files[number]
    path = upload.path_of(file)
    if parts:
        parts.join()
    elif not file.size_bytes:
        dataset.write(path, b"")
    entry = storage.describe(dataset.url(path))
    digest, sha256 = read_back(entry.url, entry.size_bytes)
    if (entry.size_bytes, digest) != (file.size_bytes, file.digest):
        dataset.erase(path)
        cause = "what arrived has the wrong SHA-256, so it was thrown away"
        raise HTTPException(409, f"{file.path}: {cause}. Send it again.")
    try:
        upload = note(dataset, upload, number, parts=None, sha256=sha256, stamp=entry.stamp)
    except UnknownUploadError:
        dataset.erase(path)  # it was withdrawn meanwhile
        raise
    refuse_withdrawn(dataset, upload)


@dataclass
class Receiver:
    dataset: Dataset
    checkers: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2))
    checks: dict[tuple[str, int], Future[None]] = field(default_factory=dict)
    locks: dict[int, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    def advance(self, site: str, upload_id: str, number: int) -> dict[str, Any]:
        """What the sender is to do next: send these parts, ask again, or nothing."""
        key = row_path(site, upload_id), number
        with self.locks[hash(key[0]) % 64]:
            upload = upload_at(self.dataset, site, upload_id)
            if file_of(upload, number).sha256 and key not in self.checks:
                return {"state": "whole"}
            if key not in self.checks:
                parts, missing = self.missing(upload, number)
                if parts and missing:
                    return self.wanted(upload, number, parts, missing)
                self.checks[key] = self.checkers.submit(check, self.dataset, upload, number, parts)
            checking = self.checks[key]
        # A long file takes longer to read back than a proxy waits for an answer.
        if not wait([checking], ANSWER_WITHIN_S).done:
            return {"state": "checking"}
        self.checks.pop(key, None)
        checking.result()
        return {"state": "whole"}

    def missing(self, upload: Upload, number: int) -> tuple[Parts | None, list[int]]:
        file = upload.files[number]
        url, ranges = self.dataset.url(upload.path_of(file)), part_ranges(file.size_bytes)
        if file.parts:
            with suppress(FileNotFoundError):
                arrived = (parts := Parts(url, file.parts)).arrived()
                return parts, [n for n, part in enumerate(ranges) if arrived.get(n) != len(part)]
        if not ranges or self.dataset.exists(upload.path_of(file)):
            return None, []  # the server was stopped between joining and checking
        parts = Parts.begin(url)
        try:
            note(self.dataset, upload, number, parts=parts.handle)
        except BaseException:
            parts.drop()
            raise
        return parts, list(range(len(ranges)))

    def wanted(
        self, upload: Upload, number: int, parts: Parts, missing: list[int]
    ) -> dict[str, Any]:
        ranges = part_ranges(upload.files[number].size_bytes)
        missing_bytes = sum(len(ranges[index]) for index in missing)
        root = self.dataset.root
        if not storage.is_s3(root) and shutil.disk_usage(root).free < missing_bytes + SPARE_BYTES:
            raise HTTPException(507, FULL)
        if time.time() - upload.touched_s > TOUCH_EVERY_S:
            note(self.dataset, upload, number)
        listed = [
            {"index": index, "url": parts.address(index, len(ranges[index]), ADDRESS_VALID_S)}
            for index in missing[:PARTS_AT_ONCE]
        ]
        valid = {"valid_s": ADDRESS_VALID_S, "missing_bytes": missing_bytes}
        return {"state": "sending", "parts": listed, **valid}


def part_of(upload: Upload, number: int, index: int) -> range:
    ranges = part_ranges(file_of(upload, number).size_bytes)
    if not 0 <= index < len(ranges):
        raise UnknownUploadError
    return ranges[index]


def take_part(
    dataset: Dataset, upload: Upload, number: int, index: int, content: bytearray, sha256: str
) -> None:
    file, part = upload.files[number], part_of(upload, number, index)
    if len(content) != len(part) or hashlib.sha256(content).hexdigest() != sha256:
        raise HTTPException(409, f"{file.path}: a part has the wrong SHA-256. Send it again.")
    if file.sha256:
        return
    # Any other handle is gone, and `advance` then says how to go on.
    with suppress(FileNotFoundError):
        if file.parts:
            Parts(dataset.url(upload.path_of(file)), file.parts).put(index, part.start, content)
