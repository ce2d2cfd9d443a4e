"""boto3's client, with its errors turned into the ones that files raise."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import boto3
from boto3.exceptions import S3UploadFailedError
from botocore import exceptions
from botocore.config import Config

from egoveil.progress import tick
from egoveil.storage.gcs import google_client, is_google

CONNECTIONS = 32
CHANGED = ("PreconditionFailed", "ConditionalRequestConflict")
_creating = threading.Lock()


class ChangedError(OSError):
    """The object is no longer the one that was read."""


@cache
def new_client() -> Any:
    config = Config(
        signature_version="s3v4",
        retries={"mode": "standard"},
        connect_timeout=10,
        read_timeout=30,  # with its retries, less than a worker may stay silent
        max_pool_connections=CONNECTIONS,
    )
    session = boto3.session.Session()
    made = session.client("s3", config=config)
    return google_client(session, config) if is_google(made.meta.endpoint_url) else made


def client() -> Any:
    with _creating:
        return new_client()


def place(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def refusal(error: exceptions.ClientError, url: str) -> OSError:
    code = error.response.get("Error", {}).get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if code == "NoSuchBucket":
        return OSError(errno.ENXIO, "There is no such S3 bucket", url)
    if code in CHANGED:
        return ChangedError(errno.ESTALE, "It was changed while it was being read", url)
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such file or folder", url)
    if status == 416:
        return OSError(errno.ERANGE, "It is shorter than that", url)
    if status in (401, 403):
        cause = f"S3 refused access ({code}): check the AWS credentials and their rights"
        return PermissionError(errno.EACCES, cause, url)
    if status == 507 or code == "QuotaExceeded":
        return OSError(errno.ENOSPC, "S3 has no space left", url)
    return OSError(errno.EIO, f"S3 answered: {error}", url)


@contextmanager
def as_file_errors(url: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        raise refusal(error, url) from error
    except exceptions.NoCredentialsError as error:
        cause = (
            "No AWS credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
        )
        raise PermissionError(errno.EACCES, cause, url) from error
    except exceptions.ParamValidationError as error:
        cause = "That is not an S3 address: write s3://bucket/folder"
        raise OSError(errno.EINVAL, cause, url) from error
    except (exceptions.BotoCoreError, S3UploadFailedError) as error:
        raise OSError(errno.EIO, f"S3 cannot be used: {error}", url) from error


def call(operation: str, url: str, **arguments: Any) -> Any:
    with as_file_errors(url):
        return getattr(client(), operation)(**place(url), **arguments)


def pages(operation: str, url: str, **arguments: Any) -> Iterator[dict[str, Any]]:
    """Every page of a listing in the bucket of `url`."""
    with as_file_errors(url):
        paginator = client().get_paginator(operation)
        for page in paginator.paginate(Bucket=place(url)["Bucket"], **arguments):
            tick()
            yield page
