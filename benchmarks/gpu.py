"""The speed of detection and of features on a GPU. benchmarks/gpu.sh runs it after the GPU tests.

    python -m benchmarks.gpu [--device cpu] [--frames N] [--copies N]

It makes its own video and weights.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.features import EGOVEIL, ours, prepare
from benchmarks.main_job import timed
from egoveil.deid.detectors.combined import BATCH_PICTURES
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.detection import Detection
from egoveil.pipelines.pool import ONE_THREAD, usable_cores
from egoveil.transforms.demo import film
from egoveil.transforms.detection import load_detector
from egoveil.transforms.devices import gpu_workers, own_gpu
from egoveil.transforms.encode import Part, join
from egoveil.transforms.evaluate import Video

DETECT_S = 5


def detect_for_a_while(video: Path, device: str, together) -> float:
    """Frames a second in one worker, from decoded pictures to boxes."""
    pictures = list(Video.at(video).pictures(np.arange(BATCH_PICTURES)))
    detector = load_detector(Detection.default(), own_gpu(device))
    detector.detect_all(pictures)
    together.wait(120)
    started, frames = time.monotonic(), 0
    while (elapsed_s := time.monotonic() - started) < DETECT_S:
        frames += len(detector.detect_all(pictures))
    return frames / elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script out")
    parser.add_argument("--frames", type=int, default=240, help="of 1080p, filmed")
    parser.add_argument("--copies", type=int, default=90, help="of those, joined end to end")
    args = parser.parse_args()
    workers = gpu_workers(usable_cores()) if args.device == "cuda" else usable_cores()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        film(clip := folder / "clip.mp4", folder / "clip.csv", 1, args.frames, (1920, 1080))
        os.environ.update(ONE_THREAD)
        spawning = multiprocessing.get_context("spawn")
        with spawning.Manager() as manager, spawning.Pool(workers) as pool:
            calls = [(clip, args.device, manager.Barrier(workers))] * workers
            rate = sum(pool.starmap(detect_for_a_while, calls, chunksize=1))
        print(
            "detection", json.dumps({"workers": workers, "frames_per_s": round(rate)}), flush=True
        )

        join([Part(str(clip), range(args.frames))] * args.copies, None, long := folder / "long.mp4")
        result = timed([*EGOVEIL, "run", long, "--dataset", folder / "d", "--device", args.device])
        (record,) = open_dataset(folder / "d").records()
        result["frames_per_s"] = round(args.frames * args.copies / result["seconds"])
        print("run", json.dumps(result | {"encoder": record.scan.encoder}), flush=True)

        result, rows = ours(folder, prepare(folder, long, None), "--device", args.device)
        result["windows_per_s"] = round(len(rows) / result["seconds"], 1)
        print("features", json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
