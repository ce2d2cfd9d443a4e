"""Where the next version of a release is written, and how it comes to appear whole."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from egoveil import storage
from egoveil.errors import EgoveilError, UsageError
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.release.contents import (
    EGO4D_FOLDER,
    MARKER,
    Info,
    Layout,
    read_info,
    version_folders,
    version_number,
)
from egoveil.storage.handover import tidy

# Names the job that is writing a version. A later job takes over, and the earlier one stops.
CLAIM = ".unfinished.json"


def unfinished(url: str) -> storage.Store:
    """Where the files of the version at `url` wait. S3 cannot rename, so there it is in place."""
    parent, _, name = url.rpartition("/")
    return storage.Store(url if storage.is_s3(url) else f"{parent}/.{name}.unfinished")


@dataclass(frozen=True)
class Destination:
    root: storage.Store
    folder: str
    before: Info | None  # the latest version there
    claim: bytes

    @property
    def version(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def url(self) -> str:
        return self.root.url(self.folder)

    @property
    def work(self) -> storage.Store:
        return unfinished(self.url)

    @property
    def _work_folder(self) -> str:
        return self.work.root.removeprefix(f"{self.root.root}/")

    def begin(self) -> None:
        self.root.write(CLAIM, self.claim)

    def check_claim(self) -> None:
        if self.root.read(CLAIM) != self.claim:
            raise EgoveilError(f"Another job has taken over {self.url}. Let that one finish.")

    def keep_only(self, paths: set[str]) -> None:
        """Clear away what earlier attempts, and videos that dropped out, have left."""
        self.check_claim()
        there = set(self.work.files())
        for path in there - paths:
            self.work.erase(path)
        if missing := paths - there:
            raise EgoveilError(f"{self.work.url(min(missing))} has gone. Run the release again.")

    def publish(self, info: Info) -> None:
        self.check_claim()
        self.work.erase_history()
        write_info(self.work, info)
        if self.root.can_rename:
            self.root.rename(self._work_folder, self.folder)
        self._end()

    def abandon(self) -> None:
        self.check_claim()
        self.root.erase(self._work_folder)
        self._end()

    def _end(self) -> None:
        self.root.erase(CLAIM)
        tidy(self.root)


def write_info(store: storage.Store, info: Info) -> None:
    store.write(MARKER, f"{info.model_dump_json(indent=1)}\n".encode())
    tidy(store)


def is_nested(first: str, second: str) -> bool:
    one, other = (f"{x if storage.is_s3(x) else Path(x).resolve()}/" for x in (first, second))
    return one.startswith(other) or other.startswith(one)


def next_version(url: str, dataset: Dataset, dataset_id: str, layout: Layout) -> Destination:
    """Nothing is written yet."""
    root = storage.Store(url)
    if is_nested(url, dataset.root):
        raise UsageError(f"{url} and the private dataset must not lie inside each other. Move one.")
    try:
        names, folders = root.names(), version_folders(root)
    except NotADirectoryError:
        raise UsageError(f"{url} is a file. A release goes to a folder.") from None
    if MARKER in names:
        raise UsageError(f"{url} is one version of a release. Give the folder above it.")
    whole = [folder for folder in folders if root.exists(f"{folder}/{MARKER}")]
    before = read_info(storage.Store(root.url(whole[-1]))) if whole else None
    claimed = root.read(CLAIM)
    others = [name for name in names if not name.startswith(".") and name != "lost+found"]
    if not before and not claimed and any(root.exists(x) or root.files(x) for x in others):
        raise UsageError(f"{url} holds other files. Give a release, or a new, empty folder.")
    if (before and before.dataset_id != dataset_id) or dataset_id.encode() not in (
        claimed or dataset_id.encode()
    ):
        raise UsageError(f"{url} holds a release of another dataset. Give another folder.")
    number = version_number(whole[-1]) + 1 if whole else 1
    parent = f"{EGO4D_FOLDER}/" if layout == "ego4d" else ""
    # A version that has lost its marker is damaged, not unfinished: it is never written over.
    resumed = json.loads(claimed)["folder"] if claimed and not root.can_rename else None
    while (folder := f"{parent}v{number}") != resumed and root.files(folder):
        number += 1
    claim = {"dataset_id": dataset_id, "folder": folder, "job": uuid.uuid4().hex}
    return Destination(root, folder, before, json.dumps(claim).encode())
