"""`egoveil models`, against a server on loopback."""

import functools
import hashlib
import json
import re
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from egoveil.errors import EgoveilError, UsageError
from egoveil.transforms import fetch as fetching
from egoveil.transforms import models
from egoveil.transforms.detection import choose_detection
from egoveil.transforms.fetch import fetch
from tests.model_tools import watched_network
from tests.tools import egoveil

WEIGHTS = b"weights" * 1000
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


class Hub(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            self.end_headers()
        elif self.path == "/cut.pt":
            self.send_response(200)
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()
            self.wfile.write(WEIGHTS[:100])
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("EGOVEIL_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "plates.pt").write_bytes(WEIGHTS)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Hub, directory=tmp_path)
    ) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_pinned_model_is_fetched_once_listed_and_used_by_name(hub, tmp_path):
    source = f"{hub.url}/moved/plates.pt"
    done = egoveil("models", "fetch", "mine", "--from", f"{source}?token=x", "--sha256", SHA256)
    assert done.returncode == 0 and SHA256 in done.stdout, done.stderr
    fetch("mine")
    assert len(hub.asked) == 2  # the redirect, and the file
    assert choose_detection(plates="ultralytics:mine").models[1].sha256 == SHA256

    environment, attempts = watched_network(tmp_path / "watch")
    rows = {x["name"]: x for x in json.loads(egoveil("models", "--json", env=environment).stdout)}
    assert (rows["mine"]["source"], attempts.read_text()) == (source, "")
    assert [name for name, row in rows.items() if row["file"]] == ["builtin", "mine"]
    assert all(row["source"] and row["licence"] for row in rows.values())

    (tmp_path / "models/mine.pt").write_bytes(b"other")
    with pytest.raises(UsageError, match="has changed"):
        models.locate("mine")
    fetch("mine")
    assert models.locate("mine")[1] == SHA256


def test_a_listed_model_comes_out_of_its_archive(hub, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "pack.zip", "w") as pack:
        pack.writestr("pack/w600k_r50.onnx", b"a recogniser")
        pack.writestr("pack/det_10g.onnx", WEIGHTS)
    with pytest.raises(EgoveilError, match="so it was not kept"):
        fetch("scrfd-10g", f"{hub.url}/pack.zip")

    here = models.CATALOGUE[0].model_copy(
        update={"sha256": SHA256, "source": f"{hub.url}/pack.zip"}
    )
    monkeypatch.setattr(fetching, "CATALOGUE", [here])
    fetch("scrfd-10g")
    assert models.model_store().files() == ["scrfd-10g.model.json", "scrfd-10g.onnx"]
    assert choose_detection("scrfd-10g").models[1].backend == "insightface"


def test_a_model_with_no_published_hash_is_held_to_the_one_that_came(hub, tmp_path):
    with pytest.raises(UsageError, match="Give --sha256"):
        fetch(models.SLOWFAST, f"{hub.url}/plates.pt")
    assert fetch(models.SLOWFAST, str(tmp_path / "plates.pt")).sha256 == SHA256
    assert models.locate(models.SLOWFAST) == (str(tmp_path / "models/slowfast-r101.pyth"), SHA256)


@pytest.mark.parametrize(
    ("name", "file", "sha256", "words"),
    [
        ("mine", "plates.pt", "0" * 64, f"has the SHA-256 {SHA256}"),
        ("mine", "absent.pt", SHA256, "404"),
        ("mine", "cut.pt", SHA256, "could not be fetched"),
        ("mine", "plates.pt", None, "both --from and --sha256"),
        ("mine", "plates.pt", "abc", "64 hexadecimal"),
        ("mine", "plates.exe", SHA256, "must name a file"),
        ("../mine", "plates.pt", SHA256, "Name your model"),
        ("scrfd-10g", "plates.pt", SHA256, "has another hash"),
    ],
)
def test_a_bad_fetch_keeps_nothing(hub, name, file, sha256, words):
    with pytest.raises(EgoveilError, match=words):
        fetch(name, f"{hub.url}/{file}", sha256)
    assert models.model_store().files() == []


def test_a_file_that_is_too_large_is_refused(hub, monkeypatch):
    monkeypatch.setattr(fetching, "LARGEST_BYTES", 1000)
    with pytest.raises(EgoveilError, match="not a model"):
        fetch("mine", f"{hub.url}/plates.pt", SHA256)


def test_hub_models_are_pinned():
    for model in models.CATALOGUE:
        assert model.source.startswith("https://")
        assert model.name == models.SLOWFAST or re.fullmatch("[0-9a-f]{64}", model.sha256)
        assert "huggingface" not in model.source or re.search("/[0-9a-f]{40}/", model.source)
