"""Time `egoveil annotations import` at Ego4D's scale: 3.85 million narrations on 9,650 videos.

    python -m benchmarks.annotations make FOLDER [--narrations N]
    python -m benchmarks.annotations json|csv|release FOLDER

The narrations are made up, nearly all distinct, and of about Ego4D's length. The videos are records
with no pictures. `release` times the tables and narration.json of what was imported last.
"""

import argparse
import csv
import json
import random
import resource
import subprocess
import sys
import time
import uuid
from pathlib import Path

from egoveil.manifests.annotations import release
from egoveil.manifests.dataset import open_dataset, recording_path
from tests.annotation_tools import add_video, released

NARRATIONS_A_PASS = 200
VIDEO_S = 1370
SYLLABLES = [a + b for a in "bdfgklmnprst" for b in "aeiou"]


def make(folder: Path, narrations: int) -> None:
    dataset, chance = open_dataset(folder / "dataset", create=True), random.Random(0)
    words = ["".join(chance.choices(SYLLABLES, k=3)) for _ in range(5000)]
    with (folder / "labels.json").open("w") as nested, (folder / "labels.csv").open("w") as flat:
        table = csv.writer(flat)
        table.writerow(["video_uid", "pass", "start_s", "text"])
        for number in range(narrations // (2 * NARRATIONS_A_PASS)):
            name = f"Wearer{number % 931} Number{number % 931}"
            uid = add_video(dataset, {f"{number}.mp4": VIDEO_S}, fps=0, name=name)
            video = {"status": "complete"}
            for own in (1, 2):
                said = narration_pass(chance, words)
                video[f"narration_pass_{own}"] = {"narrations": said, "summaries": []}
                table.writerows((uid, own, x["timestamp_sec"], x["narration_text"]) for x in said)
            nested.write(f'{"," if number else "{"}"{uid}": {json.dumps(video)}')
        nested.write("}")


def narration_pass(chance: random.Random, words: list[str]) -> list[dict]:
    task = str(uuid.UUID(int=chance.getrandbits(128)))
    return [
        {
            "timestamp_sec": (time_s := round(chance.uniform(0, VIDEO_S), 5)),
            "timestamp_frame": round(time_s * 30),
            "_unmapped_timestamp_sec": time_s,
            "narration_text": "#C C {}s the {} with the {}".format(*chance.choices(words, k=3)),
            "annotation_uid": task,
        }
        for _ in range(NARRATIONS_A_PASS)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["make", "json", "csv", "release"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--narrations", type=int, default=3_850_000)
    given = parser.parse_args()
    if given.step == "make":
        return make(given.folder, given.narrations)
    dataset = open_dataset(given.folder / "dataset")
    uids = dataset.names("recordings")
    if given.step == "release":
        videos = [released(dataset, uid) for uid in uids]
        started, who = time.monotonic(), resource.RUSAGE_SELF
        release.ego4d_files(release.released_tables(dataset, videos))
    else:
        for uid in uids:
            dataset.erase(recording_path(uid, "annotations"))
        started, who = time.monotonic(), resource.RUSAGE_CHILDREN
        command = ["annotations", "import", given.folder / f"labels.{given.step}"]
        subprocess.run(
            [sys.executable, "-m", "egoveil", *command, "--dataset", dataset.root], check=True
        )
    used = resource.getrusage(who)
    return print(
        f"{time.monotonic() - started:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, "
        f"{used.ru_maxrss / 1e6:.2f} GB at most"
    )


if __name__ == "__main__":
    main()
