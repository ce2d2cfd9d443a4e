"""What the card and the report say, as data."""

import itertools
from collections import defaultdict
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.annotations import release as annotations
from egoveil.manifests.release.charts import Chart, histogram, ranked
from egoveil.manifests.release.contents import Contents, Info
from egoveil.manifests.release.privacy import NOT_STATED, SMALLEST_GROUP

LENGTHS_MIN = (1, 2, 5, 10, 20, 30, 60, 120)
FAMILIES = {
    "em": "episodic memory",
    "fho": "hands, objects and forecasting",
    "av": "audio-visual and social",
    "epic": "seen and unseen participants",
}


def hours(table: pa.Table) -> float:
    return float(pc.sum(table["duration_s"]).as_py() or 0) / 3600


def hours_by(videos: pa.Table, name: str) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for value, seconds in zip(
        videos[name].to_pylist(), videos["duration_s"].to_pylist(), strict=True
    ):
        for one in value if isinstance(value, list) and value else [value]:
            found[one or NOT_STATED] += seconds / 3600
    return found


def modalities(videos: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Which videos have each."""
    return {
        "video": videos["video_path"].is_valid(),
        "audio": pc.equal(videos["audio"], "present"),
        "imu": videos["imu_path"].is_valid(),
        "gaze": videos["gaze_path"].is_valid(),
        "features": videos["features_path"].is_valid(),
        "stereo": videos["stereo"],
        "multi-camera": videos["group"].is_valid(),
        "faces": pc.equal(videos["faces"], "consented"),
    }


def length(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
    return f"{seconds / size:,.1f} {unit}"


def totals(contents: Contents) -> dict[str, str]:
    videos = contents.tables["videos"]
    return {
        "Length": length(hours(videos) * 3600),
        "Videos": f"{len(videos):,}",
        "Clips": f"{len(contents.tables['clips']):,}",
        "Participants": f"{len(contents.tables['participants']):,}",
        "Sites": f"{pc.count_distinct(videos['site']).as_py():,}",
    }


def footage_charts(videos: pa.Table) -> list[Chart]:
    names = {"imu": "IMU", "faces": "faces shown by consent"}
    by_modality = [
        (names.get(x, x), hours(videos.filter(has))) for x, has in modalities(videos).items()
    ]
    camera = pc.coalesce(videos["device"], videos["camera"])
    return [
        ranked("By site", "hours", hours_by(videos, "site")),
        ranked("By scenario", "hours", hours_by(videos, "scenarios")),
        ranked("By camera", "hours", hours_by(videos.append_column("make", camera), "make")),
        Chart("By modality", "hours", by_modality),
        histogram("Length in minutes", "videos", videos["duration_s"].to_numpy() / 60, LENGTHS_MIN),
    ]


def family_name(family: str) -> str:
    return f"{family}: {FAMILIES[family]}" if family in FAMILIES else family.replace("_", " ")


def split_charts(contents: Contents) -> list[Chart]:
    charts = []
    for family, group in itertools.groupby(contents.shares, lambda share: share.family):
        shares = list(group)
        bars = [(f"{share.split} ({share.share:.0%})", share.seconds / 3600) for share in shares]
        aim = " / ".join(f"{share.wanted:.0%}" for share in shares)
        missed = "" if all(share.met for share in shares) else " Whole scenes could not meet it."
        charts.append(Chart(family_name(family), "hours", bars, f"The aim is {aim}.{missed}"))
    return charts


def people_charts(demographics: pa.Table) -> list[Chart]:
    note = f"Self-reported. Groups of under {SMALLEST_GROUP} people are merged as other."
    return [
        Chart(name.capitalize(), "people", [(x["value"], x["participants"]) for x in rows], note)
        for name, rows in itertools.groupby(demographics.to_pylist(), lambda row: row["attribute"])
    ]


def readable(chart: Chart, all_s: float) -> Chart:
    """A release of under an hour is shown in minutes or seconds."""
    if chart.unit != "hours" or all_s >= 3600:
        return chart
    unit, scale = ("minutes", 60) if all_s >= 60 else ("seconds", 3600)
    return replace(chart, unit=unit, bars=[(name, value * scale) for name, value in chart.bars])


def sections(contents: Contents) -> dict[str, list[Chart]]:
    labelled = (
        annotations.charts(contents.annotations, contents.seconds) if contents.annotations else []
    )
    found = {
        "Footage": footage_charts(contents.tables["videos"]),
        "Splits": split_charts(contents),
        "Participants": people_charts(contents.tables["demographics"]),
        "Annotations": labelled,
    }
    all_s = sum(contents.seconds.values())
    return {
        title: [readable(x, all_s) for x in charts] for title, charts in found.items() if charts
    }


def leak_rate(info: Info) -> str:
    if info.audit is None:
        return "No audit has been made, so the leak rate is not known."
    audit = info.audit
    return (
        f"In an audit, a second person looked at {audit.frames:,} random approved frames and "
        f"found a leak in {audit.leaks:,}: {audit.leaks / audit.frames:.2%}, with a 95% interval "
        f"of {audit.low:.2%} to {audit.high:.2%}. A leak sends its video back to review."
    )


def method(contents: Contents) -> list[str]:
    """How people are protected, in plain paragraphs."""
    info, videos, redactions = (
        contents.info,
        contents.tables["videos"],
        contents.tables["redactions"],
    )
    blanked = redactions.filter(pc.equal(redactions["withheld"], "all"))
    shown = pc.sum(modalities(videos)["faces"]).as_py() or 0
    silent = pc.sum(pc.equal(videos["audio"], "withheld")).as_py() or 0
    removing = "one person for some videos" if info.one_reviewer else "two people"
    return [
        f"Faces and licence plates were found by a detector ({', '.join(info.detectors)}), tracked "
        f"through the video and filled ({', '.join(info.fills)}). The fill is not computed from "
        "the pixels that it hides, so it cannot be undone.",
        "A reviewer approved each masked video, and could hide more. Removing a mask took "
        f"{removing}. The hashes of the source, the masks and the video were checked against that "
        "approval when this version was made.",
        leak_rate(info),
        f"Every wearer consented. Videos that show faces, as everyone in them agreed: {shown:,}. "
        f"Videos whose sound is withheld: {silent:,}. Spans that are black and silent on purpose: "
        f"{len(blanked):,}. manifests/redactions.parquet lists what was withheld, and why.",
        "Participants and scenes have pseudonyms. File names, exact dates, positions, "
        "serial numbers and reviewers' names are left out. Places, bodies, clothes and released "
        "voices can still identify people: do not try to.",
    ]


def notices(contents: Contents) -> list[str]:
    info, found = contents.info, []
    if info.subset:
        found.append("This is a subset of the version that was released.")
    if gone := info.released_videos - len(contents.seconds):
        found.append(f"Videos withdrawn from this version since its release: {gone:,}.")
    if weights := contents.features_weights:
        found.append(
            "features/ holds Ego4D's SlowFast 8x8 R101 features, computed from the masked video. "
            f"The SHA-256 of the weights: {', '.join(weights)}."
            + " Features from different weights cannot be compared."
            * (len(weights) > 1)
        )
    if not contents.tables["demographics"]:
        found.append("No demographics are given: the groups are too small, or were not reported.")
    return [*found, annotations.CARD_NOTE] if contents.annotations else found
