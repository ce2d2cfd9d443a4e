"""Some servers accept a request and ignore what makes it safe. Find out before trusting one."""

import errno
import uuid
from contextlib import suppress

from egoveil.storage import s3
from egoveil.storage.s3_client import ChangedError, call


def try_server(root: str) -> None:
    """Raise unless changes made at once cannot be lost, and what is erased is gone."""
    path = f".trial-{uuid.uuid4().hex}"
    url, fault = f"{root}/{path}", None
    stale = call("put_object", url, Body=b"first")["ETag"]
    try:
        call("put_object", url, Body=b"second", IfMatch=stale)
        for condition in ({"IfNoneMatch": "*"}, {"IfMatch": stale}):
            with suppress(ChangedError):
                call("put_object", url, Body=b"third", **condition)
                fault = "ignores conditions on writes, so a reviewer's mask could be lost"
        with suppress(PermissionError):  # then a withdrawal would say so
            s3.erase(root, path)
            if s3.exists(url):
                fault = "does not erase what it is told to, so nobody could withdraw"
    finally:
        if s3.exists(url):
            s3.delete(root, path)
    if fault:
        raise OSError(errno.ENOTSUP, f"This server {fault}: keep the dataset on another", root)
