"""The share of faces that are hidden, by skin tone.

    python -m benchmarks.skin_tones FOLDER

FOLDER holds photos, labels.csv as for training, and attributes.csv with `file,track,skin_tone`.
Each photo is taken as half a second of a still view, and searched at half size, as 1080p is.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import pandas
from scipy.stats import binomtest

from egoveil.deid.detectors.builtin import BuiltinDetector
from egoveil.deid.fill import fill
from egoveil.deid.masks import find_masks
from egoveil.deid.measure import box_leaks
from egoveil.deid.picture import Picture

GROUPS = {"I to III": ("I", "II", "III"), "IV to VI": ("IV", "V", "VI")}
FRAMES, SMALLEST_PX = 15, 24


def main(folder: Path) -> None:
    faces = pandas.read_csv(folder / "labels.csv").merge(pandas.read_csv(folder / "attributes.csv"))
    faces = faces[(faces.ignore == 0) & (faces.y2 - faces.y1 >= SMALLEST_PX)]
    detector, judged = BuiltinDetector(full_size_up_to_px=0), []
    for file, own in faces.groupby("file"):
        picture = Picture.from_bgr(cv2.imread(str(folder / file)))
        masks = next(find_masks([picture] * FRAMES, range(FRAMES), FRAMES, detector)).masks
        lumas = picture.planes[0], fill(picture, np.array([x.corners for x in masks])).planes[0]
        for face in own.itertuples():
            leaks = box_leaks(*lumas, tuple(map(int, (face.x1, face.y1, face.x2, face.y2))))
            judged += [] if leaks is None else [(face.skin_tone, not leaks)]
    for name, tones in GROUPS.items():
        hidden = [was_hidden for tone, was_hidden in judged if tone in tones]
        low, high = binomtest(sum(hidden), len(hidden)).proportion_ci(method="wilson")
        print(f"{name}: {np.mean(hidden):.3f} of {len(hidden)} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
