"""The GPU path, as far as a processor can stand in for one. test_gpu.py has the rest."""

import os
import subprocess
import sys
import time

import av
import numpy as np
import pytest

from egoveil.deid.detectors import runtime, yolo
from egoveil.deid.detectors.builtin import BuiltinDetector
from egoveil.deid.detectors.combined import Ahead
from egoveil.deid.picture import Picture
from egoveil.manifests.decisions import Draw
from egoveil.transforms import decode, devices, encoders, gpu_decode, render
from egoveil.transforms.detection import choose_detection, load_detector
from egoveil.transforms.encode import X264
from egoveil.transforms.evaluate import Video
from tests.model_tools import need, plate_weights
from tests.review_tools import FRAMES, Clip, shows
from tests.test_backends import car, scan
from tests.test_detector import face
from tests.tools import egoveil, ffmpeg, ffprobe

pytestmark = pytest.mark.filterwarnings("ignore:The libx264 encoder did not use")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The processor under each GPU part's name. x264 with other headers is NVENC."""
    need("onnx")
    for module in (devices, encoders):
        monkeypatch.setattr(module, "gpu_count", lambda: 1)
    monkeypatch.setattr(runtime, "CUDA", "CPUExecutionProvider")
    monkeypatch.setattr(gpu_decode, "accelerator", lambda gpu: None)
    monkeypatch.setattr(encoders, "HARDWARE", "libx264")
    monkeypatch.setattr(encoders, "NVENC", X264 | {"profile": "baseline"})
    encoders.hardware_encoder.cache_clear()
    yield
    encoders.hardware_encoder.cache_clear()
    load_detector.cache_clear()


def test_cuda_without_a_gpu_is_an_error_and_auto_says_so(street, tmp_path, monkeypatch):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = egoveil("run", street, "--dataset", tmp_path / "D", "--device", "cuda", env=hidden)
    assert done.returncode == 2 and "no NVIDIA GPU was found" in done.stderr
    assert not (tmp_path / "D").exists()

    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    tried = []
    chosen = devices.choose_device("auto", tried.append)
    assert (chosen, tried) == (("cpu", "Device: cpu (no NVIDIA GPU was found)."), [None])
    with pytest.raises(runtime.GpuError):  # as on a cluster's worker that has none
        scan(street, tmp_path / "D", None, "cuda")


def test_a_gpu_that_onnxruntime_cannot_use(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(runtime, "CUDA", "AbsentExecutionProvider")

    def trial(gpu):
        BuiltinDetector(gpu=gpu)

    device, why = devices.choose_device("auto", trial)
    assert device == "cpu" and "cuda extra is not installed" in why
    with pytest.raises(runtime.GpuError, match="--device cpu"):
        devices.choose_device("cuda", trial)


def test_workers_take_gpus_in_turn(tmp_path):
    code = "from egoveil.transforms import devices as d; d.gpu_count = lambda: 2; "
    code += "print(d.own_gpu('cuda'), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    workers = [
        subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) for _ in "abcd"
    ]
    gpus = sorted(worker.stdout.readline().strip() for worker in workers)
    for worker in workers:
        worker.communicate("\n")
    assert gpus == ["0", "0", "1", "1"]


def test_the_model_for_cuda_finds_exactly_the_same(pretend_gpu):
    pictures = [face("hopper", px, (300, 200), size=(640, 360))[0] for px in (14, 30, 300)]
    alone = map(BuiltinDetector().detect, pictures)
    for together, expected in zip(BuiltinDetector(gpu=0).detect_all(pictures), alone, strict=True):
        assert np.array_equal(together, expected)
    assert len(expected)


def test_searching_ahead_batches_each_picture_once_and_keeps_few():
    class Counting:
        def detect_all(self, pictures):
            batches.append([int(picture.data[0, 0]) for picture in pictures])
            return batches[-1]

    def source():
        for number in range(100):
            read.append(number)
            yield from [Picture(np.full((3, 2), number, np.uint8))] * 2

    batches, read, ahead = [], [], Ahead(Counting())
    for frame, picture in enumerate(ahead.pictures(source(), range(200), lambda n: n % 3 == 0)):
        assert len(read) <= frame // 2 + 26
        if frame % 6 == 0 or frame == 100:
            assert ahead.detect(picture) == frame // 2
    ahead.close()
    searched = [number for batch in batches for number in batch]
    assert frame == 199 and len(searched) == len(set(searched)) and max(map(len, batches)) == 8


def test_a_batch_that_ultralytics_may_have_cut_short_is_done_again(monkeypatch):
    chosen = choose_detection(plates=f"ultralytics:{plate_weights()}")
    detector = load_detector.__wrapped__(chosen, None)
    monkeypatch.setattr(detector._members[1][0], "_batches", True)
    monkeypatch.setattr(yolo, "NMS_LIMIT_S", 0.0)
    from ultralytics.utils import nms

    clock = iter(range(0, 10**6, 10))
    monkeypatch.setattr(nms, "time", type("Slow", (), {"time": lambda: next(clock)}))
    assert all(len(rows) for rows in detector.detect_all([car((320, 256))[0]] * 2))


def test_a_scan_on_the_gpu_path_gives_the_same_masks(street, dataset, tmp_path, pretend_gpu):
    (expected,) = dataset.records()
    _, record = scan(street, tmp_path / "gpu", None, "cuda")
    assert record.scan.encoder.startswith("libx264:")
    assert (record.scan.key, record.render.revision) == (
        expected.scan.key,
        expected.render.revision,
    )
    assert scan(street, dataset.root, None, "cuda")[1].render == expected.render


def test_segments_of_two_encoders_are_never_joined(clip_folder, tmp_path, pretend_gpu, monkeypatch):
    monkeypatch.setattr(
        BuiltinDetector, "detect_all", lambda _, some: [np.empty((0, 6))] * len(some)
    )
    dataset, record = scan(clip_folder.parent / "walk.mp4", tmp_path, None, "cuda")
    clip, box = Clip(dataset, record.video_uid), (20, 60, 60, 100)
    encoded, real = [], render.pictures
    monkeypatch.setattr(render, "pictures", lambda *x: encoded.append(x[2]) or real(*x))

    def edit(frame):
        encoded.clear()
        clip.do("one", Draw(label="face", boxes=((frame, *box),)))
        pixels = clip.pixels()
        assert len(pixels) == FRAMES and shows(pixels, 100, box) and not shows(pixels, frame, box)
        (stream,) = ffprobe(dataset.url(clip.record.render.video_path), select_streams="v")[
            "streams"
        ]
        return len(encoded), stream["profile"]

    assert edit(250) == (1, "Constrained Baseline")
    monkeypatch.setattr(encoders, "gpu_count", lambda: 0)  # the portal's machine has none
    encoders.hardware_encoder.cache_clear()
    assert edit(251) == (2, "High")
    assert edit(252) == (1, "High")


def test_a_busy_encoder_is_waited_for(tmp_path, pretend_gpu, monkeypatch):
    name, real, refusals = encoders.hardware_encoder(64, 64), encoders.encode_on_gpu, [1, 2]

    def busy(pictures, *rest):
        if refusals:
            next(pictures), refusals.pop()
            raise av.error.MemoryError(12, "no free session")
        real(pictures, *rest)

    monkeypatch.setattr(encoders, "encode_on_gpu", busy)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    encoders.encode_segment(name, [Picture.black(64, 64)] * 5, 64, 64, tmp_path / "x.mp4")
    assert Video.at(tmp_path / "x.mp4").num_frames == 5


def test_nvenc_has_every_option_that_it_is_given():
    offered = av.CodecContext.create(encoders.HARDWARE, "w").supported_options
    assert {*encoders.NVENC, "gpu"} <= {x.name for x in (*offered.private, *offered.generic)}


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv420p10le"])
@pytest.mark.parametrize("fault", [None, "absent", "other pixels", "gives up"])
def test_the_gpu_decoder_changes_no_picture(pix_fmt, fault, tmp_path, monkeypatch):
    source = "-f lavfi -i testsrc2=96x64:d=0.5:r=30 -colorspace bt709 -pix_fmt"
    ffmpeg(source, pix_fmt, tmp_path / "x.mp4")
    real, given = gpu_decode.as_from_processor, []

    def as_nvdec_gives_it(frame, decoder):
        if fault == "absent" or (fault == "gives up" and len(given) == 6):
            raise av.error.PermissionError(1, "not permitted")
        y, u, v = (np.frombuffer(x, "u2" if "10" in pix_fmt else "u1") for x in frame.planes)
        y, u, v = y.reshape(64, -1)[:, :96], u.reshape(32, -1)[:, :48], v.reshape(32, -1)[:, :48]
        bare = av.VideoFrame(96, 64, "p010le" if "10" in pix_fmt else "nv12")
        chroma = np.dstack([v, u] if fault == "other pixels" else [u, v]).reshape(32, 96)
        for plane, pixels in zip(bare.planes, (y, chroma), strict=True):
            rows = np.frombuffer(plane, y.dtype).reshape(len(pixels), -1)
            rows[:, :96] = pixels << (6 if "10" in pix_fmt else 0)
        bare.pts = frame.pts
        given.append(frame.pts)
        return real(bare, decoder)

    monkeypatch.setattr(gpu_decode, "accelerator", lambda gpu: None)
    monkeypatch.setattr(gpu_decode, "as_from_processor", as_nvdec_gives_it)
    video = Video.at(tmp_path / "x.mp4")
    both = (
        decode.pictures_at([video.component], video.timeline, np.arange(15), x) for x in (0, None)
    )
    assert all(np.array_equal(a.data, b.data) for a, b in zip(*both, strict=True))
    assert len(given) == {None: 16, "absent": 0, "other pixels": 1, "gives up": 6}[fault]
