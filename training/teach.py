"""Model-label the faces in photos whose own labels leave faces out.

    python -m training.teach DATA

The teacher is CenterFace (MIT), from the deface package. Only its boxes are used.
"""

import csv
import sys
from pathlib import Path

import cv2
from deface.centerface import CenterFace

from training.photos import MODEL_LABELS, read_sets

DOUBTFUL, LIKELY, SURE = 0.35, 0.5, 0.7


def main(data: Path) -> None:
    cv2.setNumThreads(1)
    teacher = CenterFace(backend="onnxrt")
    # A list of photos already seen lets new sets be added without labelling the old ones again.
    seen_file, labels_file = data / "model_labelled.txt", data / MODEL_LABELS
    seen = set(seen_file.read_text().splitlines()) if seen_file.exists() else set()
    with labels_file.open("a", newline="") as labels, seen_file.open("a") as seen_log:
        rows = csv.writer(labels)
        if not seen:
            rows.writerow(["file", "label", "x1", "y1", "x2", "y2", "ignore"])
        for name, photos in read_sets(data).items():
            for photo in photos if "faces" not in name else []:
                file = str(photo.path.relative_to(data))
                if file in seen:
                    continue
                picture = cv2.imread(str(photo.path))[..., ::-1].copy()
                # The teacher also takes pets and fists for faces. Among the negatives it adds no
                # target, and only its surer boxes excuse a place from being a negative.
                negative = name == "negatives"
                for *corners, score in teacher(picture, threshold=LIKELY if negative else DOUBTFUL)[
                    0
                ]:
                    ignore = score < SURE or negative
                    rows.writerow([file, "face", *(round(v) for v in corners), int(ignore)])
                print(file, file=seen_log)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
