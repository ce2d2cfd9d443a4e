"""Time `egoveil features` beside Ego4D's own recipe, and compare every window.

    python -m benchmarks.features [VIDEO] [--weights FILE] [--keep FOLDER]

With no video it films the demo's street for 20 s at 1080p, and with no weights it makes seeded
ones. Needs pytorchvideo, and a quiet machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.main_job import timed
from egoveil.manifests.dataset import open_dataset
from egoveil.transforms.demo import film

EGOVEIL = [sys.executable, "-m", "egoveil"]
OFFICIAL = [sys.executable, "-m", "tests.slowfast_tools"]


def prepare(folder: Path, video: Path | None, weights: Path | None) -> Path:
    """Make the dataset in `folder`/d, unless it is there. Returns the weights."""
    if not weights and not (weights := folder / "seeded.pyth").exists():
        subprocess.run([*OFFICIAL, weights], check=True)
    if not (folder / "d").exists():
        if not video:
            film(video := folder / "street.mp4", folder / "street.csv", 1, 600, (1920, 1080))
        subprocess.run([*EGOVEIL, "run", video, "--dataset", folder / "d"], check=True)
    return weights


def ours(folder: Path, weights: Path, *options: str) -> tuple[dict, np.ndarray]:
    dataset = open_dataset(folder / "d")
    for record in dataset.records():
        dataset.erase(f"recordings/{record.video_uid}/features")
    result = timed(
        [*EGOVEIL, "features", "--dataset", dataset.root, "--weights", weights, *options]
    )
    return result, np.vstack([np.load(dataset.url(x.features.path)) for x in dataset.records()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, nargs="?")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the dataset and the outputs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := args.keep or Path(temporary)).mkdir(exist_ok=True)
        weights = prepare(folder, args.video, args.weights)
        (record,) = open_dataset(folder / "d").records()
        masked = folder / "d" / record.render.video_path
        official = timed([*OFFICIAL, weights, masked, folder / "official.npy"])
        print("official", json.dumps(official), flush=True)
        expected = np.load(folder / "official.npy")
        for precision in ("fast", "float32"):
            result, rows = ours(folder, weights, "--device", "cpu", "--precision", precision)
            errors = np.linalg.norm(rows - expected, axis=1) / np.linalg.norm(expected, axis=1)
            result |= {"windows": len(rows), "worst_error": float(f"{errors.max():.2g}")}
            result["speed_ratio"] = round(official["seconds"] / result["seconds"], 2)
            print(precision, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
