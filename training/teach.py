"""Model-label the faces in the plate photos, whose own labels leave faces out.

    python -m training.teach DATA

The teacher is CenterFace (MIT), from the deface package. Only its boxes are used.
"""

import csv
import sys
from pathlib import Path

import cv2
from deface.centerface import CenterFace

from training.photos import COLUMNS, MODEL_LABELS, read_sets

# A box between these scores is neither a target nor a negative.
DOUBTFUL, SURE = 0.35, 0.7


def main(data: Path) -> None:
    teacher = CenterFace(backend="onnxrt")
    rows = [COLUMNS]
    for photo in read_sets(data)["plates"]:
        picture, file = cv2.imread(str(photo.path))[..., ::-1].copy(), photo.path.relative_to(data)
        for *corners, score in teacher(picture, threshold=DOUBTFUL)[0]:
            rows.append([file, "face", *map(round, corners), int(score < SURE)])
    with (data / MODEL_LABELS).open("w", newline="") as out:
        csv.writer(out).writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
