"""The only download in egoveil: one model that the user has named, checked by its SHA-256."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from egoveil import storage
from egoveil.errors import EgoveilError, UsageError
from egoveil.transforms.models import CATALOGUE, LARGEST_BYTES, Named, fetched, known, model_store

OWN_SUFFIXES = (".onnx", ".pt", ".pth", ".pyth")
TIMEOUT_S = 60
Watch = Callable[[int, int | None], None]  # bytes so far, and in all if that is known


def wanted_model(name: str, source: str | None, sha256: str | None) -> Named:
    if sha256 is not None and not re.fullmatch("[0-9a-f]{64}", sha256 := sha256.strip().lower()):
        raise UsageError("--sha256 takes 64 hexadecimal digits.")
    if source and not source.lower().startswith(("http://", "https://")):
        source = storage.absolute(source)
    if source and "huggingface.co/" in source:
        source = source.replace("/blob/", "/resolve/", 1)  # the file, not the page about it
    listed = next((model for model in CATALOGUE if model.name == name), None)
    if listed and listed.sha256 and sha256 not in (None, listed.sha256):
        raise UsageError(f"{name} has another hash. Give other weights a name of their own.")
    if model := listed or (None if source else known().get(name)):
        model = model.model_copy(update={"sha256": model.sha256 or sha256})
        if source and source.lower().startswith("http:") and not model.sha256:
            raise UsageError(f"Nothing vouches for {shown(source)}. Give --sha256 as well.")
        return model.model_copy(update={"source": source}) if source else model
    if not (source and sha256):
        raise UsageError(
            f"There is no model {name!r}. Give one that `egoveil models` lists, "
            "or for a model of your own both --from and --sha256."
        )
    if name == "builtin" or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise UsageError("Name your model with up to 64 lower-case letters, digits, - and _.")
    suffix = Path(source.partition("?")[0]).suffix.lower()
    if suffix not in OWN_SUFFIXES:
        raise UsageError(f"--from must name a file that ends in {', '.join(OWN_SUFFIXES)}.")
    own = {"backend": None, "finds": "", "licence": "see its source"}
    return Named(name=name, source=source, suffix=suffix, sha256=sha256, **own)


def shown(source: str) -> str:
    """Without a password or a signature."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", source) if "://" in source else source


@contextmanager
def reading(source: str) -> Iterator[tuple[Iterable[bytes], int | None]]:
    if not source.lower().startswith(("http://", "https://")):
        yield storage.chunks(source), storage.describe(source).size_bytes
        return

    def stay_secure(request: httpx.Request) -> None:
        if source.lower().startswith("https:") and request.url.scheme != "https":
            raise EgoveilError(f"{shown(source)} leads to an insecure address. Give another.")

    try:
        with (
            httpx.Client(timeout=TIMEOUT_S, event_hooks={"request": [stay_secure]}) as client,
            client.stream("GET", source, follow_redirects=True) as response,
        ):
            if not response.is_success:
                raise httpx.HTTPError(f"{response.status_code} {response.reason_phrase}")
            size = response.headers.get("content-length", "")
            yield response.iter_bytes(), int(size) if size.isdecimal() else None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise EgoveilError(
            f"{shown(source)} could not be fetched ({error or type(error).__name__}). Try again, "
            "or get the file some other way and give it with --from."
        ) from error


def save(chunks: Iterable[bytes], size: int | None, out: Path, watch: Watch) -> None:
    with out.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            if max(file.tell(), size or 0) > LARGEST_BYTES:
                raise EgoveilError("The file is over 2 GB, so it is not a model. Check its source.")
            watch(file.tell(), size)


def unpack(archive: Path, member: str, out: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        names = [name for name in opened.namelist() if name.rpartition("/")[2] == member]
        if not names:
            raise EgoveilError(f"The archive holds no {member}. Check its source.")
        with opened.open(names[0]) as file:
            save(iter(lambda: file.read(storage.CHUNK_BYTES), b""), None, out, lambda *_: None)


def fetch(
    name: str, source: str | None = None, sha256: str | None = None, watch: Watch = lambda *_: None
) -> Named:
    """Put a model in the model folder, unless it is there. `source` is an address or a file."""
    model, store = wanted_model(name, source, sha256), model_store()
    have = fetched().get(name)
    same = have and (
        model.sha256 == have.sha256
        or (not model.sha256 and model.source == have.source and not source)
    )
    if have and same and storage.sha256(store.url(have.file_name)) == have.sha256:
        return have
    store.sweep()
    with store.scratch() as download, store.scratch() as unpacked:
        with reading(model.source) as (chunks, size):
            save(chunks, size, local := download, watch)
        if model.member and zipfile.is_zipfile(download):
            try:
                unpack(download, model.member, local := unpacked)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise EgoveilError(f"{shown(model.source)} is damaged. Try again.") from error
        found = storage.sha256(str(local))
        if model.sha256 not in (None, found):
            raise EgoveilError(
                f"{shown(model.source)} has the SHA-256 {found}, not {model.sha256}, so it was not "
                "kept. Check the source and the hash."
            )
        store.put(model.file_name, local)
    model = model.model_copy(update={"sha256": found, "source": shown(model.source)})
    store.write(f"{name}.model.json", model.model_dump_json(indent=1).encode())
    return model
