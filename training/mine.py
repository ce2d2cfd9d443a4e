"""List where a model errs on the training photos, so that training can dwell on those places.

python -m training.mine DATA MODEL.onnx
"""

import csv
import sys
from pathlib import Path

import cv2

from egoveil.deid.detectors.builtin import BuiltinDetector
from training.photos import COLUMNS, LABELS, MISTAKES, read_sets
from training.validate import detect, judge

MISSED_BELOW, FALSE_FROM = 0.5, 0.2
# Smaller false boxes spoil little, and in crowds many of them are faces after all.
SMALLEST_FALSE_PX = 28
# Elsewhere a "false" box is too often a real face or plate that has no label.
FULLY_LABELLED = {"face": ("faces", "negatives"), "plate": ("negatives",)}


def main(data: Path, model: Path) -> None:
    cv2.setNumThreads(1)
    detector = BuiltinDetector(model, full_size_up_to_px=0)
    mistakes = [COLUMNS]
    for name, photos in read_sets(data).items():
        for photo in (photo for photo in photos if not photo.held_out):
            found, file = detect(detector, photo), photo.path.relative_to(data)
            for number, label in enumerate(LABELS):
                true, false = judge(photo, *found, number)
                missed = true[true[:, 4] < MISSED_BELOW]
                false = false[(false[:, 4] >= FALSE_FROM) & (name in FULLY_LABELLED[label])]
                false = false[(false[:, 2:4] - false[:, :2]).max(axis=1) >= SMALLEST_FALSE_PX]
                for is_false, rows in enumerate((missed, false)):
                    mistakes += [[file, label, *row[:4].round(), is_false] for row in rows]
    with (data / MISTAKES).open("w", newline="") as out:
        csv.writer(out).writerows(mistakes)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
