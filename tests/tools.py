"""The real ffmpeg as the independent maker and reader of video, and ways to call egoveil."""

import shutil
import subprocess
import sys

import ffmpeg as ffmpeg_python
import numpy as np
import pytest

from egoveil.manifests.dataset import open_dataset
from egoveil.transforms import steps
from egoveil.transforms.cameras import find


def need_ffmpeg():
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        pytest.skip("needs the ffmpeg and ffprobe programs")


def ffmpeg(*arguments, stdin=None):
    """Text is split at spaces; paths and lists are not. Returns standard output."""
    need_ffmpeg()
    words = []
    for part in arguments:
        words += part.split() if isinstance(part, str) else part if type(part) is list else [part]
    done = subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *map(str, words)], input=stdin or b"", capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def ffprobe(path, **options):
    need_ffmpeg()
    return ffmpeg_python.probe(str(path), **options)


def read_frames(path, pix_fmt="gray"):
    """Every frame as stored, as (frames, height, width) or, for rgb24, with 3 channels."""
    (stream,) = ffprobe(path, select_streams="v:0")["streams"]
    raw = ffmpeg("-i", [path], f"-map 0:v:0 -vsync passthrough -pix_fmt {pix_fmt} -f rawvideo -")
    shape = (-1, stream["height"], stream["width"]) + ((3,) if pix_fmt == "rgb24" else ())
    return np.frombuffer(raw, np.uint8).reshape(shape)


def read_sound(path):
    """Mono at 48 kHz, from the file's time zero."""
    raw = ffmpeg("-i", [path], "-vn -af aresample=48000:first_pts=0 -ac 1 -f f32le -")
    return np.frombuffer(raw, np.float32)


def egoveil(*arguments, **options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "egoveil", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def process(path, folder, facts=None, fill=None, spread=1):
    """The steps of `run` for one recording, in this process: no Beam, no workers, errors raised."""
    dataset = open_dataset(folder, create=True)
    (found,) = find([str(path)]).recordings
    planned = steps.start(dataset, steps.Request(found, {}, facts, fill, spread))
    for task in planned.tasks:
        steps.work(dataset, task)
    return dataset, dataset.record(steps.finish(dataset, planned.job).video_uid)
