"""Files by address. Whatever is written appears whole or not at all."""

import hashlib
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from egoveil.progress import tick

PARTIAL = ".partial"
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Entry:
    url: str
    size_bytes: int
    stamp: str  # changes whenever the content may have
    refusal: str | None = None  # why the file must not be opened


def absolute(url: str | os.PathLike[str]) -> str:
    return os.path.abspath(url)  # noqa: PTH100 (resolving would follow links)


def describe(url: str) -> Entry:
    """Raises FileNotFoundError if there is no such file."""
    status = Path(url).stat()
    refusal = None if stat.S_ISREG(status.st_mode) else "it is not an ordinary file"
    return Entry(url, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}", refusal)


def walk(url: str) -> Iterator[Entry]:
    """The file at `url`, or every file below it in order. Links that lead outside are refused."""
    root = Path(url)
    if not root.is_dir():
        yield describe(url)
        return
    inside = root.resolve()

    def below(folder: Path) -> Iterator[Entry]:
        for path in sorted(folder.iterdir()):
            try:
                if path.is_symlink() and not path.resolve().is_relative_to(inside):
                    yield Entry(str(path), 0, "", "it is a link to a place outside the folder")
                elif not path.is_dir():
                    yield describe(str(path))
                elif not path.is_symlink():
                    yield from below(path)
            except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links
                cause = getattr(error, "strerror", None) or error
                yield Entry(str(path), 0, "", f"it cannot be read ({cause})")

    yield from below(root)


def open_read(url: str) -> BinaryIO:
    """A seekable file."""
    return Path(url).open("rb")


def sha256(url: str) -> str:
    digest = hashlib.sha256()
    with open_read(url) as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            tick()
    return digest.hexdigest()


@dataclass(frozen=True)
class Store:
    """A folder that we write to. Paths are relative to it, with forward slashes."""

    root: str

    def url(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def exists(self, path: str) -> bool:
        return Path(self.url(path)).is_file()

    def open(self, path: str) -> BinaryIO:
        return open_read(self.url(path))

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if it is not there."""
        with suppress(FileNotFoundError), self.open(path) as file:
            return file.read()
        return None

    def names(self, folder: str = "") -> list[str]:
        """The names of the files and folders directly in `folder`, sorted."""
        with suppress(FileNotFoundError):
            return sorted({path.name for path in Path(self.url(folder)).iterdir()} - {PARTIAL})
        return []

    def files(self, folder: str = "") -> list[str]:
        """The paths of all files below `folder`, sorted."""
        return sorted(
            (Path(parent) / name).relative_to(self.root).as_posix()
            for parent, _, names in os.walk(self.url(folder))
            if Path(parent).name != PARTIAL
            for name in names
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A name for a local file that is gone afterwards, or at the `sweep` after a crash."""
        path = self._partial_folder() / uuid.uuid4().hex
        lock = path.with_suffix(".lock")
        try:
            with FileLock(lock):
                yield path
        finally:
            path.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)

    def put(self, path: str, finished: Path) -> None:
        """Move a file made in `scratch` to its place."""
        with finished.open("r+b") as file:
            os.fsync(file.fileno())
        target = Path(self.url(path))
        while True:
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                finished.replace(target)
                return
            except FileNotFoundError:
                # Another job's `delete` may have taken the empty folder away.
                if not finished.exists():
                    raise

    @contextmanager
    def writing(self, path: str) -> Iterator[Path]:
        """A local file to fill. It takes its place only if the block ends without an error."""
        with self.scratch() as local:
            yield local
            self.put(path, local)

    def write(self, path: str, content: bytes) -> None:
        with self.writing(path) as local:
            local.write_bytes(content)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Read, change and write, losing no other writer's change. `change` may run repeatedly."""
        with FileLock(self._partial_folder() / "update.mutex"):
            before = self.read(path)
            if (after := change(before)) != before:
                self.write(path, after)

    def delete(self, path: str) -> None:
        """Remove a file if it is there, and the folders that this leaves empty."""
        Path(self.url(path)).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(path).parents[:-1]:
                (self.root / folder).rmdir()

    def sweep(self) -> None:
        """Remove what killed writers left. A living writer holds its file's lock."""
        for lock in self._partial_folder().glob("*.lock"):
            with suppress(Timeout):
                with FileLock(lock, blocking=False):
                    lock.with_suffix("").unlink(missing_ok=True)
                lock.unlink(missing_ok=True)

    def _partial_folder(self) -> Path:
        # Inside the store, so that the last step is a rename on one file system.
        folder = Path(self.root) / PARTIAL
        folder.mkdir(parents=True, exist_ok=True)
        return folder
