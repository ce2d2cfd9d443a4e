"""Write everything of a version that is not one video's own: tables, card, report, export."""

import hashlib
from collections.abc import Iterable

import pyarrow as pa

from egoveil.manifests.release import card, ego4d
from egoveil.manifests.release.contents import FILES, Contents, Info, manifest_path
from egoveil.manifests.release.ledger import parquet_bytes
from egoveil.manifests.release.schemas import MANIFESTS
from egoveil.progress import tick
from egoveil.storage import Store


def write_documents(store: Store, contents: Contents) -> Info:
    """Returns what release.json must then say. The files table given lists no document."""
    rows: dict[str, dict[str, object]] = {}

    def write(path: str, pieces: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with store.writing(path) as local, local.open("wb") as file:
            for piece in pieces:
                file.write(piece)
                digest.update(piece)
            size_bytes = file.tell()
            file.flush()
        tick()
        rows[path] = {"path": path, "kind": "document", "size_bytes": size_bytes}
        rows[path]["sha256"] = digest.hexdigest()
        return digest.hexdigest()

    tables = {manifest_path(name): contents.tables[name] for name in MANIFESTS if name != "files"}
    tables |= {f"annotations/{name}.parquet": x for name, x in contents.annotations.items()}
    sha256s = {path: write(path, [parquet_bytes(table)]) for path, table in tables.items()}
    for path, content in card.documents(contents, sha256s).items():
        write(path, [content])
    for path, pieces in ego4d.documents(contents) if contents.info.layout == "ego4d" else ():
        write(path, pieces)
    documents = pa.Table.from_pylist(list(rows.values()), MANIFESTS["files"])
    files = pa.concat_tables([contents.tables["files"], documents])
    return contents.info.model_copy(update={"files_sha256": write(FILES, [parquet_bytes(files)])})
