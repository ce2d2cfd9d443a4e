"""Write into places that are other people's, and leave no scratch folder there."""

import shutil
from contextlib import suppress
from pathlib import Path

from egoveil.storage import PARTIAL, Store, is_s3


def tidy(store: Store) -> None:
    """Remove the scratch folder of a store that nobody is writing to any more."""
    if not is_s3(store.root):
        shutil.rmtree(store.url(PARTIAL), ignore_errors=True)


def write_file(url: str, content: bytes) -> None:
    folder, _, name = url.rpartition("/")
    Store(folder or "/").write(name, content)
    if not is_s3(url):
        with suppress(OSError):  # it is in use
            Path(folder or "/", PARTIAL).rmdir()
