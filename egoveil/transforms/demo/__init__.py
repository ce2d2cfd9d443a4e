"""Sample recordings for newcomers and tests: a drawn street, filmed by a turning head."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from egoveil.deid.picture import Array, Picture
from egoveil.manifests.base import FPS
from egoveil.transforms.demo.street import HEIGHT, WIDTH, draw_street
from egoveil.transforms.encode import encode
from egoveil.transforms.evaluate import Video

VIEW_WIDTH = 1280  # of the street's pixels
TURN_EVERY_S, TURN_S = 2.0, 0.6


@dataclass(frozen=True)
class Shot:
    picture: Picture
    labels: list[tuple[str, int, int, int, int, int, int]]  # label, corners, track, ignore


def view(time_s: float, stops_x: Array, size: tuple[int, int]) -> Array:
    """From the street to the picture: rests and quick turns, on the sway of a walk."""
    turn, since_s = divmod(time_s + TURN_S, TURN_EVERY_S)
    eased = (1 - np.cos(np.pi * min(since_s / TURN_S, 1))) / 2
    start, end = (stops_x[(int(turn) + step) % len(stops_x)] for step in (0, 1))
    stride = 2 * np.pi * 0.9 * time_s
    x, y = start + (end - start) * eased + 14 * np.sin(stride), HEIGHT / 2 + 9 * np.sin(2 * stride)
    roll_degrees = 4 * np.sin(0.35 * stride) + np.sin(stride)
    matrix = cv2.getRotationMatrix2D((x, y), roll_degrees, size[0] / VIEW_WIDTH)
    matrix[:, 2] += (size[0] / 2 - x, size[1] / 2 - y)
    return matrix


def shots(seed: int, frames: int, size: tuple[int, int]) -> Iterator[Shot]:
    rng = np.random.default_rng(seed)
    street = draw_street(rng)
    stops_x = np.linspace(760, WIDTH - 760, 4)[[1, 0, 1, 2, 3, 2]] + rng.uniform(-40, 40, 6)
    for frame in range(frames):
        matrix = view(frame / FPS, stops_x, size)
        labels = []
        for track, (label, box) in enumerate(street.boxes):
            centre = matrix @ (*(box[:2] + box[2:]) / 2, 1)
            half = (box[2:] - box[:2]) / 2 * size[0] / VIEW_WIDTH
            x0, y0, x1, y1 = (
                np.r_[centre - half, centre + half].clip(0, size * 2).astype(int).tolist()
            )
            visible = (x1 - x0) * (y1 - y0) / (4 * half.prod())
            if visible > 0:
                labels.append((label, x0, y0, x1, y1, track, int(visible < 0.5)))
        bgr = cv2.warpAffine(street.bgr, matrix, size, borderMode=cv2.BORDER_REFLECT)
        yield Shot(Picture.from_bgr(bgr), labels)


def film(
    video: Path, labels: Path, seed: int, frames: int, size: tuple[int, int] = (1280, 720)
) -> None:
    """Write a recording, and its labels as `egoveil evaluate` reads them."""
    with labels.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["frame", "label", "x1", "y1", "x2", "y2", "track", "ignore"])

        def pictures() -> Iterator[Picture]:
            for frame, shot in enumerate(shots(seed, frames, size)):
                table.writerows((frame, *label) for label in shot.labels)
                yield shot.picture

        encode(pictures(), *size, video)


def before_and_after(source: Path, masked: Path, frame: int, out: Path) -> None:
    halves = []
    for path, caption in ((source, "before"), (masked, "after")):
        video = Video.at(path)
        (picture,) = video.pictures(video.timeline.rows([frame]))
        half = cv2.resize(picture.bgr(), (800, 450), interpolation=cv2.INTER_AREA)
        cv2.rectangle(half, (0, 414), (110, 450), (30, 30, 30), -1)
        cv2.putText(
            half, caption, (14, 440), cv2.FONT_HERSHEY_SIMPLEX, 0.75, (255,) * 3, 2, cv2.LINE_AA
        )
        halves.append(half)
    picture_bgr = np.hstack([halves[0], np.full((450, 8, 3), 255, np.uint8), halves[1]])
    out.write_bytes(cv2.imencode(out.suffix, picture_bgr)[1].tobytes())
