"""Checks on every request, and headers on every answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY_BYTES = 1 << 20
TOO_LARGE = f"The request is larger than {LARGEST_BODY_BYTES >> 20} MB."
LOCAL_HOSTS = ("127.0.0.1", "localhost")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'; connect-src 'self'"
)
HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


@dataclass
class Guard:
    app: ASGIApp
    public_url: str | None
    connect_src: Sequence[str]
    streamed: tuple[str, ...]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received_bytes = 0

        async def limited() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > LARGEST_BODY_BYTES and not scope["path"].startswith(self.streamed):
                raise HTTPException(413, TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self.headers(scope["path"]))
            await send(message)

        return await (self.refusal(scope) or self.app)(scope, limited, with_headers)

    def refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        public = urlsplit(self.public_url).hostname if self.public_url else "localhost"
        # Another site can point its own name at this machine, but cannot choose the Host header.
        if host.partition(":")[0] not in (*LOCAL_HOSTS, public):
            cure = "Behind a proxy, start it with --public-url."
            return JSONResponse({"error": f"The portal does not answer to this name. {cure}"}, 400)
        ours = (None, f"http://{host}", self.public_url)
        if scope["method"] not in ("GET", "HEAD") and headers.get("origin") not in ours:
            return JSONResponse({"error": "Another site's page cannot change anything here."}, 403)
        return None

    def headers(self, path: str) -> dict[str, str]:
        headers = HEADERS | {
            "Content-Security-Policy": " ".join([POLICY, *self.connect_src]),
            "Cache-Control": "no-cache" if path.startswith("/static/") else "no-store",
        }
        if self.public_url:
            headers["Strict-Transport-Security"] = "max-age=31536000"
        return headers
