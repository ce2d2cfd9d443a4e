"""ego4d.json and the manifest.csv files that Ego4D's downloader and tools read."""

import csv
import io
import itertools
import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from egoveil.manifests.annotations.release import ego4d_files
from egoveil.manifests.base import FPS, content_key
from egoveil.manifests.release import ego4d_features
from egoveil.manifests.release.contents import Contents
from egoveil.manifests.release.schemas import NO_AUDIO_CONSENT

Row = dict[str, Any]
BUCKET = "ego4d-consortium-sharing"  # the downloader looks in no other
VIDEO_TICKS, AUDIO_TICKS = 15360, 48_000  # in a second
BENCHMARKS = "[EM|FHO|AV]"
DATASETS = {
    "full_scale": "The masked videos at 30 frames a second",
    "video_540ss": "The videos with the short side at most 540 px",
    "clips": "Clips of the videos",
    "clips_540ss": "The clips with the short side at most 540 px",
    "imu": "Gyroscope and accelerometer samples, one CSV file a video",
    "gaze": "Gaze samples, one CSV file a video",
    ego4d_features.DATASET: "SlowFast features of the masked videos, one .pt file a video",
    "annotations": "Narrations, without those of test videos",
}
FROM_VIDEO = (
    "duration_sec", "scenarios", "split_em", "split_av", "split_fho", "benchmarks",
    "origin_video_id", "video_source", "device", "deid_scrubbed_audio", "deid_scrubbed_faces",
    "physical_setting_name", "fb_participant_id", "display_resolution_width",
    "display_resolution_height", "sample_resolution_width", "sample_resolution_height",
    "release_1",
)  # fmt: skip
FROM_MEDIA = (
    "s3_location", "fps", "display_width", "display_height", "num_frames", "mp4_duration_sec",
    "video_start_sec", "video_duration_sec", "audio_start_sec", "audio_duration_sec",
    "video_start_pts", "video_duration_pts", "video_base_numerator", "video_base_denominator",
    "audio_start_pts", "audio_duration_pts", "audio_base_numerator", "audio_base_denominator",
    "audio_channel_layout", "audio_channel_rate_hz", "is_validated",
)  # fmt: skip
FULL_SCALE = ["video_uid", "path", *FROM_VIDEO, *(f"canonical_{name}" for name in FROM_MEDIA)]


def rows_of(table: pa.Table) -> Iterator[Row]:
    return itertools.chain.from_iterable(batch.to_pylist() for batch in table.to_batches(2000))


def by_video(table: pa.Table) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows_of(table):
        found[row.pop("video_uid")].append(row)
    return found


def media(video: Row, num_frames: int, codec: str) -> Row:
    """Both streams of every file start at 0 and last equally long."""
    block = {"fps": float(FPS), "num_frames": num_frames, "video_codec": codec}
    block |= {"audio_codec": "aac" if video["audio_channels"] else None}
    block |= {"mp4_duration_sec": num_frames / FPS}
    for kind, side in itertools.product(("display", "sample"), ("width", "height")):
        block[f"{kind}_resolution_{side}"] = video[side]
    for stream, ticks in (("video", VIDEO_TICKS), ("audio", AUDIO_TICKS)):
        there = stream == "video" or video["audio_channels"]
        timing = {
            "start_sec": 0.0,
            "duration_sec": num_frames / FPS,
            "start_pts": 0,
            "duration_pts": num_frames * ticks // FPS,
            "base_numerator": 1,
            "base_denominator": ticks,
        }
        block |= {f"{stream}_{name}": value if there else None for name, value in timing.items()}
    return block


def interval(row: Row, prefix: str = "") -> Row:
    ends = {"start_sec": row["start_s"], "end_sec": row["end_s"]}
    ends |= {"start_frame": row["start_frame"], "end_frame": row["end_frame"]}
    return {f"{prefix}{name}": value for name, value in ends.items()}


class Export:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._tables, self._info = contents, contents.tables, contents.info
        self._components = by_video(self._tables["components"])
        self._redactions = by_video(self._tables["redactions"])
        # A set is the cameras that share a clock, or one that matched no other.
        self._sets: dict[int, list[Row]] = defaultdict(list)
        self._set_of = {}
        for row in rows_of(self._tables["groups"]):
            number = int(content_key(row["group"], row["clock"])[:13], 16)
            self._sets[number].append(row)
            self._set_of[row["video_uid"]] = number

    def url(self, path: str | None) -> str | None:
        return path and f"{self._info.address}/{path}"

    def _component(self, video: Row, part: Row, blanked: Sequence[Row]) -> Row:
        uid, start, end = video["video_uid"], part["start_frame"], part["end_frame"]
        return {
            "video_component_uid": str(uuid.UUID(content_key(uid, part["component"]), version=4)),
            "video_uid": uid,
            "component_idx": part["component"],
            "redacted": any(x["start_frame"] <= start and end <= x["end_frame"] for x in blanked),
            **interval(part, "canonical_video_"),
            "video_metadata": media(video, end - start, self._info.codec),
        }

    def _about(self, video: Row) -> Row:
        """What ego4d.json and the manifest both say."""
        uid = video["video_uid"]
        return {
            "video_uid": uid,
            "duration_sec": video["duration_s"],
            "scenarios": video["scenarios"],
            **{f"split_{family}": split for family, split in self._contents.splits[uid].items()},
            "s3_path": self.url(video["video_path"]),
            "origin_video_id": uid,
            "video_source": video["site"] or "unknown",
            "device": video["device"] or video["camera"],
            "physical_setting_name": None,
            "fb_participant_id": int(video["participant_id"][1:], 16),
        }

    def _video(self, video: Row) -> Row:
        uid = video["video_uid"]
        redactions = self._redactions.get(uid, [])
        blanked = [row for row in redactions if row["withheld"] == "all"]
        muted = [
            x for x in redactions if x["withheld"] == "sound" and x["reason"] != NO_AUDIO_CONSENT
        ]
        entry = self._about(video) | {
            "video_metadata": media(video, video["num_frames"], self._info.codec),
            "manifold_path": None,
            "is_stereo": video["stereo"],
            "concurrent_sets": [self._set_of[uid]] if uid in self._set_of else None,
            "gaps": None,
            "has_redacted_regions": bool(blanked),
            "redacted_intervals": [interval(row) | {"reason": row["reason"]} for row in blanked],
            "audio_status": video["audio"],
            "muted_intervals": [interval(row) | {"reason": row["reason"]} for row in muted],
            "video_components": [self._component(video, x, blanked) for x in self._components[uid]],
        }
        for name in ("imu", "gaze"):
            url = self.url(video[f"{name}_path"] and f"{name}/{uid}.csv")
            entry |= {f"has_{name}": bool(url), f"{name}_s3_path": url}
            entry |= {f"{name}_manifold_path": None, f"{name}_metadata": url and {"s3_path": url}}
        return entry

    def _clips(self) -> Iterator[Row]:
        videos = by_video(
            self._tables["videos"].select(["video_uid", "width", "height", "audio_channels"])
        )
        for clip in rows_of(self._tables["clips"]):
            frames = clip["end_frame"] - clip["start_frame"]
            yield {
                "clip_uid": clip["clip_uid"],
                "video_uid": clip["video_uid"],
                **interval(clip, "video_"),
                "clip_metadata": media(videos[clip["video_uid"]][0], frames, self._info.codec),
                "s3_path": self.url(clip["clip_path"]),
                "manifold_path": None,
            }

    def _concurrent_sets(self) -> Iterator[Row]:
        for number, rows in self._sets.items():
            named = {"concurrent_video_set_id": number}
            videos = [
                named | {"video_uid": row["video_uid"], "video_start_offset_sec": row["offset_s"]}
                for row in rows
            ]
            yield named | {"valid": rows[0]["clock"] is not None, "videos": videos}

    def metadata(self) -> Iterator[bytes]:
        """ego4d.json in pieces: for a large release it is hundreds of megabytes."""
        info = self._info
        head = {"date": info.released_on, "version": info.version, "description": info.name}
        yield json.dumps(head)[:-1].encode()
        lists: dict[str, Iterable[Row]] = {
            "videos": map(self._video, rows_of(self._tables["videos"])),
            "clips": self._clips(),
            "concurrent_video_sets": self._concurrent_sets(),
            "physical_settings": (),
        }
        for name, entries in lists.items():
            yield f',\n"{name}": ['.encode()
            for number, entry in enumerate(entries):
                yield f"{',' if number else ''}\n{json.dumps(entry)}".encode()
            yield b"]"
        yield b"}\n"

    def full_scale(self) -> Iterator[list[object]]:
        for video in rows_of(self._tables["videos"]):
            about, block = self._about(video), media(video, video["num_frames"], self._info.codec)
            channels = video["audio_channels"]
            redactions = self._redactions.get(video["video_uid"])
            about |= block | {
                "benchmarks": BENCHMARKS,
                "deid_scrubbed_audio": video["audio"] != "not recorded" and bool(redactions),
                "deid_scrubbed_faces": video["faces"] == "masked",
                "release_1": False,
            }
            block |= {
                "s3_location": about["s3_path"],
                "display_width": video["width"],
                "display_height": video["height"],
                "audio_channel_layout": (None, "mono", "stereo")[channels],
                "audio_channel_rate_hz": AUDIO_TICKS if channels else None,
                "is_validated": True,
            }
            first = [video["video_uid"], about["s3_path"]]
            yield [*first, *map(about.get, FROM_VIDEO), *map(block.get, FROM_MEDIA)]

    def listings(self, annotations: Iterable[str]) -> dict[str, list[list[object]]]:
        """The rows of every dataset but full_scale, so that no download overwrites another."""
        found: dict[str, list[list[object]]] = defaultdict(list)
        for file in rows_of(self._tables["files"]):
            dataset, _, name = file["path"].partition("/")
            if file["kind"] in (
                "video_540",
                "clip",
                "clip_540",
                "imu_csv",
                "gaze_csv",
                "features_pt",
            ):
                uid, _, suffix = name.partition(".")
                kind = "mp4" if suffix == "mp4" else "file"
                found[dataset].append(
                    [uid, file["video_uid"], kind, self.url(file["path"]), BENCHMARKS]
                )
        if self._contents.features_weights:
            url = self.url(ego4d_features.CONFIG)
            found[ego4d_features.DATASET].append(["config", None, "file", url, BENCHMARKS])
        for name in annotations:
            url = self.url(f"annotations/{name}")
            found["annotations"].append([name.partition(".")[0], None, "file", url, BENCHMARKS])
        return found


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    for row in itertools.chain([header], rows):
        # A spreadsheet would run a site's text that starts like a formula.
        cells = (f"'{x}" if isinstance(x, str) and x.startswith(tuple("=+-@")) else x for x in row)
        csv.writer(line := io.StringIO()).writerow(cells)
        yield line.getvalue().encode()


def documents(contents: Contents) -> Iterator[tuple[str, Iterable[bytes]]]:
    export = Export(contents)
    annotations = ego4d_files(contents.annotations) if contents.annotations else {}
    yield from ((f"annotations/{name}", [content]) for name, content in annotations.items())
    if weights := contents.features_weights:
        yield ego4d_features.CONFIG, [ego4d_features.config(weights)]
    yield "ego4d.json", export.metadata()
    yield "full_scale/manifest.csv", as_csv(FULL_SCALE, export.full_scale())
    listings = export.listings(annotations)
    header = ["file_uid", "video_uid", "type", "s3_path", "benchmarks"]
    # An empty manifest, not a missing one: the downloader crashes on that.
    for dataset in list(DATASETS)[1:]:
        yield f"{dataset}/manifest.csv", as_csv(header, listings.get(dataset, ()))
    offered = [row for row in DATASETS.items() if row[0] in {"full_scale", *listings}]
    yield "datasets.csv", as_csv(["dataset", "description"], offered)
