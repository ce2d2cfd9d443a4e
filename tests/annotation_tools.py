"""Datasets of records with no pictures: labels need only a video's length, files and facts."""

import csv
import uuid

import numpy as np

from egoveil.manifests.base import FPS, Span, content_key
from egoveil.manifests.dataset import recording_path
from egoveil.manifests.facts import Facts, Person
from egoveil.manifests.recording import Component, Recording, Source, VideoTrack
from egoveil.manifests.records import Record, Render, Scan
from egoveil.manifests.release.released import Released
from egoveil.manifests.review import Approval, Review
from egoveil.transforms.timeline import Timeline

TRACK = VideoTrack(
    stream=0,
    codec="h264",
    seconds_per_tick=1e-6,
    stored_width=1920,
    stored_height=1080,
    pixel_aspect=1,
    mirrored=False,
    quarter_turns=0,
    interlaced=False,
)
SCAN = Scan(key="", detector="", masks_path="", sightings_path="", motion_path="")


def frames_of(spans_s):
    return tuple(
        Span(start_frame=round(a * FPS), end_frame=round(b * FPS), reason="reviewer")
        for a, b in spans_s
    )


def add_video(dataset, files, *, fps=1, blanked=(), approved=True, name=None, **facts):
    """`files` gives each source file's length in seconds. With no `fps` there is no timeline."""
    uid = str(uuid.UUID(content_key(files), version=4))
    edges_s = np.cumsum([0, *files.values()])
    components = tuple(
        Component(
            source=Source(url=f"/card/{file}", size_bytes=1, sha256=content_key(file), stamp=""),
            video=TRACK,
            audio=None,
            start_s=edges_s[n],
            end_s=edges_s[n + 1],
            offset_s=edges_s[n],
        )
        for n, file in enumerate(files)
    )
    recording = Recording(
        video_uid=uid,
        camera="video",
        components=components,
        width=1920,
        height=1080,
        num_frames=round(edges_s[-1] * FPS),
        key=uid,
        timeline_path=recording_path(uid, "timeline.parquet"),
    )
    if fps:
        own_s = [np.arange(0, seconds, 1 / fps) for seconds in files.values()]
        number = np.repeat(np.arange(len(files)), list(map(len, own_s)))
        pts = np.rint(np.concatenate(own_s) * 1e6).astype(int)
        timeline = Timeline(np.concatenate(own_s) + edges_s[number], number, pts, pts, pts)
        dataset.write_table(recording.timeline_path, timeline.to_table())
    facts = Facts(**{"consent": "masked", "person": Person(name=name), **facts})
    record = Record(recording=recording, scan=SCAN, fill="soft", facts=facts)
    render = Render(
        basis=record.basis,
        revision="",
        masks_path="",
        blanked=frames_of(blanked),
        muted=(),
        segment_keys=(),
        audio_key=None,
        video_path=recording_path(uid, "video.mp4"),
        video_sha256="",
        imu_path=None,
        gaze_path=None,
    )
    approval = Approval(
        reviewer="reviewer",
        approved_at="",
        source_sha256=tuple(part.source.sha256 for part in components),
        revision="",
        video_sha256="",
        consent=facts.consent,
    )
    review = Review(approval=approval if approved else None)
    record = record.model_copy(update={"render": render, "review": review})
    dataset.write(recording_path(uid, "record.json"), record.model_dump_json().encode())
    return uid


def released(dataset, uid, splits="train", **more):
    splits = {"epic": splits} if isinstance(splits, str) else splits
    return Released(uid, dataset.record(uid).recording.num_frames, splits, **more)


def sheet(path, header, *rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def read_sheet(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
