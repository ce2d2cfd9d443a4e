"""Cloud Storage cannot be reached from a test. This stand-in differs from S3 as its docs say."""

import hashlib
import itertools
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from egoveil.storage import Store, gcs, s3_client
from egoveil.storage.s3_trial import try_server
from tests.s3 import KEY, SECRET, settings

GENERATIONS = itertools.count(10**15)


class StandIn(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        generation, content = objects.get(url.path, ("0", b""))
        if {"x-amz-", "x-goog"} <= {name.lower()[:6] for name in self.headers}:
            return 400, b""
        if self.command == "PUT":
            if self.headers.get("x-goog-if-generation-match", generation) != generation:
                return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
            objects[url.path] = str(next(GENERATIONS)), body
            return 200, b""
        if self.command == "POST":
            for path in [path for path in objects if path.removeprefix("/b/").encode() in body]:
                del objects[path]
            return 200, b"<DeleteResult/>"
        if url.path == "/b":
            as_s3 = "x-goog-interop-list-objects-format" in self.headers
            listed = "".join(
                f"<Version><Key>{path[3:]}</Key><VersionId>{number}</VersionId>"
                "<IsLatest>true</IsLatest></Version>"
                for path, (number, _) in objects.items()
            )
            return 200, f"<List>{listed * as_s3}</List>".encode()
        if self.command == "DELETE":
            return 204 if objects.pop(url.path, None) else 404, b""
        return 200 if url.path in objects else 404, content

    def reply(self):
        status, body = self.answer()
        generation, content = self.server.objects.get(urlsplit(self.path).path, ("0", b""))
        self.send_response(status)
        self.send_header("ETag", f'"{hashlib.md5(content).hexdigest()}"')
        self.send_header("x-goog-generation", generation)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = reply

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.objects, server.seen = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with settings(server.url):
            yield server
        server.shutdown()


@pytest.fixture
def google(server, monkeypatch):
    monkeypatch.setattr(gcs, "HOST", "127.0.0.1")
    s3_client.new_client.cache_clear()
    return server


def test_a_server_that_ignores_conditions_or_erases_nothing_is_refused(server):
    with pytest.raises(OSError, match="keep the dataset on another"):
        try_server("s3://b/d")
    assert server.objects == {}


def test_a_real_s3_server_passes_the_trial(s3_url):
    try_server(s3_url)
    assert Store(s3_url).files() == []


def test_on_cloud_storage_no_change_is_lost_and_erasing_erases(google):
    try_server("s3://b/d")
    store, rivals = Store("s3://b/d"), [b"new", b"rival"]

    def change(before):
        if rivals:
            store.write("x", rivals.pop())
        return (before or b"") + b"+mine"

    store.update("x", change)
    assert store.read("x") == b"new+mine"
    store.erase("x")
    store.delete("x")
    assert google.objects == {}


def test_the_signature_is_the_one_that_curl_makes(google):
    if not shutil.which("curl"):
        pytest.skip("needs the curl program")
    s3_client.call("put_object", "s3://b/x", Body=b"text", IfNoneMatch="*")
    _, path, ours, _ = google.seen[-1]
    names = ours["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    headers = [f"-H{name}: {ours[name]}" for name in names if name != "host"]
    signing = ["--aws-sigv4", "goog:goog:auto:storage", "--user", f"{KEY}:{SECRET}"]
    command = ["curl", "-q", "-s", "--noproxy", "*", "-XPUT", "-dtext", *signing, *headers]
    subprocess.run([*command, google.url + path], check=True, capture_output=True)
    assert google.seen[-1][2] is not ours
    assert google.seen[-1][2]["Authorization"] == ours["Authorization"]
