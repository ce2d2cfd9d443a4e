"""A boto3 client for Google Cloud Storage, whose S3 interface differs from S3 where it matters.

It ignores `If-Match` and `If-None-Match` on a write, and lists versions in a form of its own.
Its own headers put both right, but it takes them only in a request that has none of Amazon's.
"""

import hashlib
import hmac
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from boto3.s3.transfer import TransferConfig
from botocore.auth import S3SigV4Auth
from botocore.config import Config

HOST = "storage.googleapis.com"
ALGORITHM = "GOOG4-HMAC-SHA256"
LARGEST_OBJECT_BYTES = 5 << 40


def is_google(endpoint: str) -> bool:
    return urlsplit(endpoint).hostname == HOST


def google_client(session: Any, config: Config) -> Any:
    plain = Config(
        request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    client = session.client("s3", config=config.merge(plain))
    # It cannot copy in parts.
    client.copy = partial(client.copy, Config=TransferConfig(LARGEST_OBJECT_BYTES))

    def by_generation(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        generation = "0" if params.pop("IfNoneMatch", None) else None
        if etag := params.pop("IfMatch", None):
            now = client.head_object(Bucket=params["Bucket"], Key=params["Key"])
            generation = now["ResponseMetadata"]["HTTPHeaders"]["x-goog-generation"]
            if now["ETag"] != etag:
                generation = "1"  # which no object has, so that the write is refused as on S3
        if generation:
            context["google"] = {"x-goog-if-generation-match": generation}

    def as_s3_lists(context: dict[str, Any], **_: Any) -> None:
        context["google"] = {"x-goog-interop-list-objects-format": "enabled"}

    def sign_again(request: Any, **_: Any) -> None:
        if headers := request.context.get("google"):
            sign(request, headers, session.get_credentials().get_frozen_credentials())

    client.meta.events.register("before-parameter-build.s3.PutObject", by_generation)
    client.meta.events.register("before-parameter-build.s3.ListObjectVersions", as_s3_lists)
    client.meta.events.register_last("request-created.s3", sign_again)
    return client


def sign(request: Any, added: dict[str, str], credentials: Any) -> None:
    """Replace Amazon's signature by Google's version 4, which has other names for the same."""
    del request.headers["Authorization"]
    for name, value in request.headers.items():
        if name.lower().startswith("x-amz-"):
            del request.headers[name]
            added = added | {f"x-goog-{name.lower().removeprefix('x-amz-')}": value}
    for name, value in added.items():
        request.headers[name] = value
    amazon, moment = S3SigV4Auth(credentials, "storage", "auto"), added["x-goog-date"]
    scope = moment[:8], "auto", "storage", "goog4_request"
    digest = hashlib.sha256(amazon.canonical_request(request).encode()).hexdigest()
    key = f"GOOG4{credentials.secret_key}".encode()
    for step in (*scope, "\n".join((ALGORITHM, moment, "/".join(scope), digest))):
        key = hmac.digest(key, step.encode(), "sha256")
    names = amazon.signed_headers(amazon.headers_to_sign(request))
    request.headers["Authorization"] = (
        f"{ALGORITHM} Credential={credentials.access_key}/{'/'.join(scope)}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
