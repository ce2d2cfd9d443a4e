"""Folders as partners have them, and a portal that takes them."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from egoveil import partner, storage
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.uploads import SMALLEST_PART_BYTES as PART
from egoveil.portal.app import create_app
from egoveil.portal.uploads.tokens import add_token
from egoveil.portal.web import Portal
from egoveil.transforms.inputs import uploaded
from tests.portal_tools import serving
from tests.tools import ffmpeg

HEADER = "file,participant_id,consent"


def fill(folder, files):
    """Text and bytes are the content. A number is that many random bytes."""
    for path, content in files.items():
        if isinstance(content, int):
            content = random.Random(path).randbytes(content)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def card(folder, parts=0, **sizes):
    """A folder with NAME.mp4 of each size, and a sheet. `parts` adds long.mp4."""
    sizes |= {"long": parts * PART - 1000} if parts else {}
    rows = "".join(f"{name}.mp4,P1,masked\n" for name in sizes)
    videos = {f"{name}.mp4": size for name, size in sizes.items()}
    return fill(folder, videos | {"recordings.csv": f"{HEADER}\n{rows}"})


def clip(path, seconds=1, options=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    ffmpeg(f"-f lavfi -i testsrc=s=160x96:r=30:d={seconds} -pix_fmt yuv420p {options}", path)
    return path


@dataclass
class Site:
    portal: Portal
    url: str
    token: str

    @property
    def dataset(self):
        return self.portal.dataset

    def upload(self, folder, **options):
        return partner.upload(folder, self.url, options.pop("token", self.token), **options)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx.Client(base_url=f"{self.url}/api/uploads", headers=headers, timeout=60)

    def visible(self):
        """The content of each file that `run` would take, by its name."""
        found = {}
        for url in (url for one in uploaded(self.dataset).recordings for url in one.urls):
            with storage.open_read(url) as file:
                found[Path(url).name] = file.read()
        return found

    def facts(self):
        return {Path(url).name: facts for url, facts in uploaded(self.dataset).facts.items()}


@contextmanager
def receiving(place, tmp_path, monkeypatch, process=False):
    monkeypatch.setenv("EGOVEIL_ACCOUNTS", str(tmp_path / "accounts.sqlite"))
    dataset = open_dataset(place, create=True)
    app = create_app(dataset, process=process)
    with serving(app) as url:
        yield Site(app.state.portal, url, add_token(app.state.portal.accounts, "Bristol"))
