"""Time `egoveil run` with each choice of detectors, and measure what its output still shows.

    python -m benchmarks.detectors VIDEO "OPTIONS"...

Each OPTIONS is one run's, such as "" or "--plate-detector ultralytics:best.pt". Labels are read
from the .csv beside the video.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.features import EGOVEIL
from benchmarks.main_job import timed
from egoveil.manifests.dataset import open_dataset


def measure(video: Path, options: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        result = timed([*EGOVEIL, "run", video, "--dataset", folder, *shlex.split(options)])
        (record,) = open_dataset(folder).records()
        files = video, Path(folder, record.render.video_path), video.with_suffix(".csv")
        measured = json.loads(subprocess.check_output([*EGOVEIL, "evaluate", *files, "--json"]))
    for label, tally in measured["labels"].items():
        result[label] = {"hidden": round(tally["hidden"], 4), "of": tally["sightings"]}
    return result | {"overmasked": round(measured["overmasked"], 4)}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for choice in sys.argv[2:]:
        print(choice or "default", json.dumps(measure(Path(sys.argv[1]), choice)), flush=True)
