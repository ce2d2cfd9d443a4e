"""Pupil Cloud's export of a Neon or Invisible recording: one video, and CSV tables."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from egoveil.deid.picture import Array
from egoveil.errors import RecordingError
from egoveil.manifests.base import FPS, Span
from egoveil.manifests.recording import Source
from egoveil.manifests.sensors import Intrinsics
from egoveil.storage import Entry
from egoveil.transforms.cameras import pupil
from egoveil.transforms.cameras.names import MISSING, Folder, Found, Skipped, missing
from egoveil.transforms.cameras.pupil import INVISIBLE, NEON, Glasses
from egoveil.transforms.cameras.pupil_csv import column_names, read_columns
from egoveil.transforms.cameras.reader import (
    Block,
    Camera,
    Damaged,
    Footage,
    Placement,
    first_named,
    parsing,
    read_small,
)
from egoveil.transforms.media import COPY_AGAIN
from egoveil.transforms.probe import MOST_FRAMES, Probe, probe

NAME = "pupil-cloud"
SECTION = r"[0-9a-f]{8}_(\d{1,9}(?:\.\d+)?)-[\d.]+\.mp4"
CLOCK = r"world_timestamps\.csv"
TIME = "timestamp [ns]"
FILLER_STEP_S = 0.05


def claim(folders: Sequence[Folder]) -> Iterator[Found | Skipped]:
    for folder in folders:
        sections = sorted(folder.matching(SECTION), key=lambda section: float(section[0][1]))
        videos, clocks = [entry for _, entry in sections], folder.all(CLOCK)
        tables = folder.all(r"(?:gaze|imu)\.csv|scene_camera\.json")
        # Pupil Player exports a table of the same name.
        if not (clocks or (videos and tables)) or folder.all(r"world_timestamps\.npy"):
            continue
        if not videos and len(renamed := folder.all(r".*\.mp4")) == 1:
            videos = renamed
        if not videos:
            cause = "its scene video is missing, or renamed and among other videos"
            videos, clocks = [Entry(clocks[0].url, 0, MISSING, cause)], []
        elif not clocks:
            clocks = [missing(f"{folder.prefix}world_timestamps.csv", "the video needs its times")]
        yield Found(NAME, tuple(videos), (*clocks, *tables))
        yield from pupil.leftovers(folder, folders)


def glasses_of(scene: Probe, companions: Sequence[Source]) -> Glasses:
    """By the picture's size or, if it was scaled, by the IMU's columns or the picture's shape."""
    width, height = scene.video.square_size
    for glasses in (NEON, INVISIBLE):
        if (width, height) == glasses.size_px:
            return glasses
    if (table := first_named(companions, r"imu\.csv")) and table.sha256:
        names = column_names(table)
        if "acceleration x [g]" in names:
            return NEON if "quaternion w" in names else INVISIBLE
    return NEON if width > 1.15 * height else INVISIBLE


def filler_in(times_s: Array) -> tuple[Span, ...]:
    """Where the camera gave no picture, the export has grey frames at exactly 20 a second."""
    filler = np.abs(np.diff(times_s) - FILLER_STEP_S) < 1e-6
    runs = np.flatnonzero(np.diff(filler, prepend=False, append=False)).reshape(-1, 2)
    frames = np.round(times_s * FPS).astype(int)
    return tuple(
        Span(start_frame=frames[start], end_frame=frames[end], reason="no picture")
        for start, end in runs
        if end - start >= 3 and not filler.all()
    )


def place(videos: Sequence[Source], companions: Sequence[Source]) -> Placement:
    clock = first_named(companions, CLOCK)
    assert clock  # `claim` has refused a video without one

    def refuse(cause: str) -> None:
        raise Damaged(cause)  # a lost row would move every later frame

    blocks = [np.empty(0, np.int64)]
    with parsing(clock) as file:
        for (block,) in read_columns(file, [TIME], refuse):
            blocks.append(block)
            if sum(map(len, blocks)) > MOST_FRAMES:
                refuse(f"it lists over {MOST_FRAMES:,} frames")
    times_ns, probes = np.concatenate(blocks), [probe(video) for video in videos]
    ends = np.cumsum([len(one.pts) for one in probes])
    if len(probes) > 1 and ends[-1] != len(times_ns):
        cause = f"it holds {len(times_ns):,} times for the {ends[-1]:,} frames of its videos"
        raise RecordingError(clock.url, cause, COPY_AGAIN)
    clocks = [(clock, share) for share in np.split(times_ns, ends[:-1])]
    placed, camera = pupil.on_clock(probes, clocks), glasses_of(probes[0], companions).name
    return dataclasses.replace(
        placed, camera=camera, filler=filler_in(np.concatenate(placed.times_s))
    )


def worn_by(footage: Footage) -> Glasses:
    return NEON if footage.recording.camera == NEON.name else INVISIBLE


def imu(footage: Footage) -> Iterator[Block]:
    names = [f"gyro {a} [deg/s]" for a in "xyz"] + [f"acceleration {a} [g]" for a in "xyz"]
    if table := footage.file(r"imu\.csv"):
        with footage.carrying_on(), parsing(table) as file:
            report = partial(footage.report, table.url)
            for times_ns, *columns in read_columns(file, [TIME, *names], report):
                times_s, values = footage.seconds(times_ns), np.column_stack(columns)
                yield Block(
                    table.url, worn_by(footage).imu_rows(times_s, values[:, :3], values[:, 3:])
                )


def gaze(footage: Footage) -> Iterator[Block]:
    if table := footage.file(r"gaze\.csv"):
        with footage.carrying_on(), parsing(table) as file:
            names = [TIME, "gaze x [px]", "gaze y [px]", *{"worn"} & set(column_names(table))]
            for times_ns, x, y, *worn in read_columns(
                file, names, partial(footage.report, table.url)
            ):
                confidence = worn[0] if worn else np.ones(len(x))
                times_s, places_px = footage.seconds(times_ns), np.column_stack([x, y])
                yield Block(table.url, worn_by(footage).gaze_rows(times_s, places_px, confidence))


def lens(footage: Footage) -> Intrinsics | None:
    if source := footage.file(r"scene_camera\.json"):
        with parsing(source) as file:
            given = json.loads(read_small(file))
            terms = given["dist_coefs" if "dist_coefs" in given else "distortion_coefficients"]
            size_px = worn_by(footage).size_px
            return pupil.lens_from(given["camera_matrix"], terms, size_px, "radial")
    return None


CAMERA = Camera(
    NAME,
    SECTION,
    claim,
    place,
    clocks=CLOCK,
    imu_files=r"imu\.csv",
    gaze_files=r"gaze\.csv",
    imu=imu,
    gaze=gaze,
    lens=lens,
)
