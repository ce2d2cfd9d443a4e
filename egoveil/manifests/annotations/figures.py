"""The report's charts of narrations, from the released table alone."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.annotations.schema import cells
from egoveil.manifests.release.charts import Chart, histogram, ranked

RATE_EDGES = (1, 2, 5, 10, 15, 20, 30, 45, 60)
LENGTH_EDGES = (2, 4, 6, 8, 10, 12, 15, 20, 30)
WORDS_SHOWN = 25


def charts(tables: Mapping[str, pa.Table], seconds: Mapping[str, float]) -> list[Chart]:
    """`seconds` is each video's length."""
    if "narrations" not in tables:
        return []
    rows = tables["narrations"].filter(pc.invert(tables["narrations"]["is_summary"]))
    if not len(rows):
        return []
    passes = rows.group_by(["video_uid", "narration_pass"]).aggregate([([], "count_all")])
    counts = [(n, seconds[uid] / 60) for uid, n in cells(passes, "video_uid", "count_all")]
    mean_rate = sum(n for n, _ in counts) / sum(minutes for _, minutes in counts)
    rates = histogram("Narrations a minute", "passes", [n / m for n, m in counts], RATE_EDGES)
    words = pc.count_substring_regex(pc.replace_substring_regex(rows["text"], r"#\w+", ""), r"\S+")
    lengths = histogram("Words in a narration", "narrations", words.to_numpy(), LENGTH_EDGES)
    found = [
        replace(rates, note=f"{mean_rate:.1f} a minute. A pass is one narrator on one video."),
        replace(lengths, note=f"{len(rows):,} narrations of {pc.mean(words).as_py():.1f} words."),
        commonest("verbs", rows["verb"], rows["verb_class"]),
        commonest("nouns", pc.list_flatten(rows["nouns"]), pc.list_flatten(rows["noun_classes"])),
    ]
    return [chart for chart in found if chart.bars]


def commonest(part: str, words: pa.ChunkedArray, classes: pa.ChunkedArray) -> Chart:
    counted = pc.coalesce(classes, words).drop_null().value_counts().to_pylist()
    counts = {one["values"]: one["counts"] for one in counted}
    chart = ranked(f"Commonest {part}", "narrations", counts, WORDS_SHOWN)
    return replace(chart, note="By class; a word that has none stands for itself.")
