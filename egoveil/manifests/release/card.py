"""The dataset card, its Croissant metadata and the report."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pyarrow as pa

from egoveil.manifests.release import figures
from egoveil.manifests.release.charts import Chart
from egoveil.manifests.release.contents import Contents, manifest_path
from egoveil.manifests.release.schemas import MANIFESTS, PER_VIDEO, as_markdown, meaning

CROISSANT_TERMS = (
    "citeAs", "column", "extract", "field", "fileProperty", "fileObject", "fileSet", "format",
    "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet",
    "references", "regex", "repeated", "replace", "samplingRate", "separator", "source",
    "subField", "transform", "equivalentProperty",
)  # fmt: skip
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
} | {term: f"cr:{term}" for term in CROISSANT_TERMS}
DATA_TYPES = {
    "sc:Text": pa.types.is_string,
    "sc:Integer": pa.types.is_integer,
    "sc:Float": pa.types.is_floating,
    "sc:Boolean": pa.types.is_boolean,
}
USE = """```python
from egoveil.reader import open_release

for video in open_release(".").filter(split="train"):
    pictures = list(video.frames(0, 2))  # the first two seconds, as RGB arrays
```

The tables in `manifests/` are plain Parquet, which pandas and DuckDB read as they are. Frame n of
a video is at n / 30 s, and every span is [start, end). `egoveil verify .` checks this copy."""


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def plain(text: str) -> str:
    """People's text, with nothing in it that Markdown would act on."""
    return re.sub(r"([\\`*_\[\]<>|&!#$~])", r"\\\1", " ".join(text.split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[*map(plain, header)], ["---"] * len(header), *([*map(plain, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def card_parts(contents: Contents, sections: Mapping[str, list[Chart]]) -> Iterator[str]:
    info, totals = contents.info, figures.totals(contents)
    yield f"# {plain(info.name)}"
    yield (
        f"De-identified video from head-mounted cameras. Version {info.version}, released "
        f"{info.released_on}. [report.html](report.html) has charts, and "
        "[croissant.json](croissant.json) describes it for machines."
    )
    yield markdown_table(list(totals), [list(totals.values())])
    yield from ("## Licence", plain(info.license), "## Use", USE, "## De-identification")
    yield from map(plain, figures.method(contents) + figures.notices(contents))
    for title, charts in sections.items():
        yield f"## {title}"
        if title == "Splits":
            yield f"Scheme `{info.scheme}`. A video never changes split, and a scene never parts."
        for chart in (chart for chart in charts if chart.bars):
            rows = [(label, amount(value)) for label, value in chart.bars]
            yield markdown_table([chart.title, chart.unit], rows)
            yield from [plain(chart.note)] if chart.note else []
    yield "## Tables"
    tables = {manifest_path(name): schema for name, schema in MANIFESTS.items()}
    tables |= {f"{name}/VIDEO_UID.parquet": schema for name, schema in PER_VIDEO.items()}
    tables |= {f"annotations/{name}.parquet": x.schema for name, x in contents.annotations.items()}
    for path, schema in tables.items():
        yield from (f"### `{path}`", as_markdown(schema))


def record_set(name: str, path: str, schema: pa.Schema) -> dict[str, Any]:
    fields = []
    for column in schema:
        repeated = pa.types.is_list(column.type)
        kind = column.type.value_type if repeated else column.type
        # Croissant has no plain type for a struct.
        for data_type in (x for x, fits in DATA_TYPES.items() if fits(kind)):
            field = {"@type": "cr:Field", "@id": f"{name}/{column.name}", "name": column.name}
            source = {"fileObject": {"@id": path}, "extract": {"column": column.name}}
            about = {"description": meaning(column), "dataType": data_type, "source": source}
            fields.append(field | about | ({"repeated": True} if repeated else {}))
    return {"@type": "cr:RecordSet", "@id": name, "name": name, "field": fields}


def croissant(contents: Contents, sha256s: Mapping[str, str]) -> bytes:
    """`sha256s` are of the tables, by path."""
    info = contents.info
    tables = {x: (manifest_path(x), schema) for x, schema in MANIFESTS.items() if x != "files"}
    tables |= {x: (f"annotations/{x}.parquet", y.schema) for x, y in contents.annotations.items()}
    distribution = [
        {"@type": "cr:FileObject", "@id": path, "name": path, "contentUrl": path}
        | {"encodingFormat": "application/x-parquet", "sha256": sha256s[path]}
        for path, _ in tables.values()
    ]
    media = {"@type": "cr:FileSet", "@id": "media", "name": "media"}
    described = {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": info.name,
        "description": "De-identified video from head-mounted cameras, with sensors and splits.",
        "license": info.license,
        "version": f"{info.version[1:]}.0.0",
        "datePublished": info.released_on,
        "rai:personalSensitiveInformation": " ".join(figures.method(contents)),
        "distribution": [
            *distribution,
            media | {"encodingFormat": "video/mp4", "includes": "*/*.mp4"},
        ],
        "recordSet": [record_set(name, *table) for name, table in tables.items()],
    }
    return json.dumps(described, indent=1).encode()


def report(contents: Contents, sections: Mapping[str, list[Chart]]) -> bytes:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text())
    return template.render(
        info=contents.info,
        totals=figures.totals(contents),
        sections=sections,
        paragraphs=figures.method(contents) + figures.notices(contents),
        amount=amount,
    ).encode()


def documents(contents: Contents, sha256s: Mapping[str, str]) -> dict[str, bytes]:
    sections = figures.sections(contents)
    return {
        "README.md": "\n\n".join(card_parts(contents, sections)).encode() + b"\n",
        "croissant.json": croissant(contents, sha256s),
        "report.html": report(contents, sections),
    }
