"""The kinds of label. The dataset keeps them in one wide table, and a release has one for each."""

import pyarrow as pa

from egoveil.manifests.base import column

TEXT, SECONDS, PIXELS = pa.string(), pa.float64(), pa.float32()
CORNERS = ("x0", "y0", "x1", "y1")
KINDS = ("narrations", "instants", "segments", "boxes", "queries", "questions")
WEARER = "wearer"

# A stored file holds only the columns that it uses, so columns can be added but never retyped.
STORED = pa.schema(
    [
        column("kind", TEXT, f"one of {', '.join(KINDS)}"),
        column("benchmark", TEXT, "the task that the label belongs to"),
        column("split", TEXT, "what the imported file said; test is withheld on any video"),
        column("source_id", TEXT, "the row's id in the imported file"),
        column("annotator", TEXT, "who wrote it"),
        column("narration_pass", pa.int32(), "which of the independent narrators, from 1"),
        column("start_s", SECONDS, "seconds on the canonical clock: frame n is at n / 30"),
        column("end_s", SECONDS, "seconds on the canonical clock; null for an instant"),
        column("clip_start_s", SECONDS, "where the search for the answer starts, in seconds"),
        column("clip_end_s", SECONDS, "where it ends, in seconds"),
        column("crop_s", SECONDS, "when the box of a visual query is seen, in seconds"),
        column("text", TEXT, "the narration, query or question, as it was written"),
        column("is_summary", pa.bool_(), "whether it sums up a stretch of video (#summary)"),
        column("actor", TEXT, "wearer (#C), other (#O), or null"),
        column("unsure", pa.bool_(), "whether the narrator could not tell (#unsure)"),
        column("label", TEXT, "the class, in the benchmark's own words"),
        column("verb", TEXT, "with its particle, as in turn-on"),
        column("noun", TEXT, "with the head first, as in board:cutting"),
        column("verb_class", TEXT, "the verb's class; null if it has none"),
        column("noun_class", TEXT, "the noun's class; null if it has none"),
        column("transcript", TEXT, "what is said"),
        column("person", TEXT, "wearer, or a number that holds within the video"),
        column("track", TEXT, "the same within a video for rows of one object, action or query"),
        column("x0", PIXELS, "left edge, px of the full-size picture; null if there is no box"),
        column("y0", PIXELS, "top edge, px"),
        column("x1", PIXELS, "right edge, px"),
        column("y1", PIXELS, "bottom edge, px"),
        column("time_to_contact_s", SECONDS, "seconds until the wearer touches the object"),
        column("type", TEXT, "the question's type, or the query's template"),
        column("answer", TEXT, "the right answer"),
    ]
)
DERIVED = [
    column("video_uid", TEXT, "as in the table of videos"),
    column("annotation_id", TEXT, "names the row in a submission; says nothing of its answer"),
    column("withheld", pa.bool_(), "a test row: its answer is null here"),
    column("frame", pa.int32(), "the canonical frame nearest to start_s"),
    column("nouns", pa.list_(TEXT), "in order, each with its head first; null before parsing"),
    column("noun_classes", pa.list_(TEXT), "for each noun its class, or null"),
    column("choices", pa.list_(TEXT), "five options; null for an open question"),
    column("answer_index", pa.int8(), "the right option, from 0"),
]
FIELDS = {field.name: field for field in [*STORED, *DERIVED]}

ACTION = "verb noun verb_class noun_class"
BOX = " ".join(CORNERS)
RELEASED_COLUMNS = {
    "narrations": "narration_pass start_s end_s text is_summary actor unsure "
    "verb nouns verb_class noun_classes",
    "instants": f"benchmark frame start_s label {ACTION} person track",
    "segments": f"annotation_id benchmark withheld start_s end_s label {ACTION} "
    "text transcript person track",
    "boxes": f"benchmark withheld frame start_s {BOX} label {ACTION} "
    "time_to_contact_s person track",
    "queries": f"annotation_id benchmark withheld text type clip_start_s clip_end_s crop_s {BOX} "
    "start_s end_s track",
    "questions": "annotation_id benchmark withheld start_s end_s type text choices "
    "answer answer_index",
}
RELEASED = {
    kind: pa.schema([FIELDS[name] for name in ("video_uid", *names.split())])
    for kind, names in RELEASED_COLUMNS.items()
}

# What a test row still shows: the input of its task. Every other column is the answer.
PROMPTS = {
    "segments": ("benchmark", "start_s", "end_s"),
    "boxes": ("benchmark", "start_s"),
    "queries": ("benchmark", "text", "type", "clip_start_s", "clip_end_s", "crop_s", *CORNERS),
    "questions": ("benchmark", "start_s", "end_s", "type", "text"),
}

# Related tasks share a split. A benchmark that is not listed is test wherever any family is.
FAMILIES = {
    "em": ("em", "nlq", "vq", "moments"),
    "fho": ("fho", "hands", "oscc", "scod", "lta", "sta"),
    "av": ("av", "social"),
}
FAMILY_OF = {benchmark: family for family, members in FAMILIES.items() for benchmark in members}


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Exactly the schema's columns, null where the table has none."""
    present = set(table.column_names)
    columns = [table[f.name] if f.name in present else pa.nulls(len(table), f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def with_columns(table: pa.Table, **values: object) -> pa.Table:
    """The table with columns of `FIELDS` replaced or added."""
    for name, given in values.items():
        field = FIELDS[name]
        is_arrow = isinstance(given, pa.Array | pa.ChunkedArray)
        array = given if is_arrow else pa.array(given, field.type, from_pandas=True)
        at = table.schema.get_field_index(name)
        table = table.append_column(field, array) if at < 0 else table.set_column(at, field, array)
    return table


def cells(table: pa.Table, *names: str) -> list[tuple]:  # type: ignore[type-arg]
    """The named columns, row by row."""
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))
