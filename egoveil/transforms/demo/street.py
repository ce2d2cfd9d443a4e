"""A drawn street, with portraits on its wall and cars before it, and where each one is."""

from dataclasses import dataclass
from importlib.metadata import distribution

import cv2
import numpy as np

from egoveil.deid.picture import Array

WIDTH, HEIGHT, KERB_Y = 3500, 1100, 720
# Grace Hopper's official US Navy portrait, in the public domain. Matplotlib ships it.
PORTRAIT = "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
PORTRAIT_FACE = np.array([172, 128, 352, 335])
CAR_COLOURS = ((52, 48, 168), (142, 88, 44), (176, 174, 170), (70, 112, 62), (58, 56, 54))
SHOPS = ("BAKERY", "BOOKS", "GALLERY", "CAFE", "FLOWERS")
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Street:
    bgr: Array
    boxes: list[tuple[str, Array]]  # a label, and x0, y0, x1, y1


def portrait() -> Array:
    picture = cv2.imread(str(distribution("matplotlib").locate_file(PORTRAIT)))
    assert picture is not None
    return picture


def block(canvas: Array, box: tuple[int, int, int, int], colour: Colour, radius: int = 0) -> None:
    x0, y0, x1, y1 = box
    corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) + radius * np.array(
        [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    )
    cv2.fillConvexPoly(canvas, corners, colour)
    cv2.polylines(canvas, [corners], True, colour, max(2 * radius, 1), cv2.LINE_AA)


def write(canvas: Array, text: str, box: tuple[int, int, int, int], colour: Colour) -> None:
    """Lettering stretched to fill the box."""
    ink = np.zeros((120, 80 * len(text)), np.uint8)
    cv2.putText(ink, text, (8, 90), cv2.FONT_HERSHEY_SIMPLEX, 2.4, 255, 7, cv2.LINE_AA)
    left, top, width, height = cv2.boundingRect(ink)
    x0, y0, x1, y1 = box
    letters = ink[top : top + height, left : left + width]
    cover = cv2.resize(letters, (x1 - x0, y1 - y0), interpolation=cv2.INTER_AREA)[..., None] / 255
    canvas[y0:y1, x0:x1] = canvas[y0:y1, x0:x1] * (1 - cover) + np.array(colour) * cover


def draw_car(canvas: Array, x: int, y: int, colour: Colour, number: str) -> Array:
    """A car from behind, 440 px wide, with its plate's centre at (x, y). Returns the plate."""
    dark = (28, 27, 26)
    cv2.ellipse(canvas, (x, y + 128), (250, 22), 0, 0, 360, (52, 50, 48), -1, cv2.LINE_AA)
    for side in (-1, 1):
        block(canvas, (x + side * 170 - 34, y + 40, x + side * 170 + 34, y + 136), dark, 12)
    for (top, upper), (bottom, lower), paint in (
        ((-215, 140), (-80, 196), colour),
        ((-198, 126), (-100, 166), (84, 70, 58)),
    ):
        outline = np.array([(-upper, top), (upper, top), (lower, bottom), (-lower, bottom)])
        cv2.fillConvexPoly(canvas, outline + np.array([x, y]), paint, cv2.LINE_AA)
    block(canvas, (x - 220, y - 92, x + 220, y + 86), colour, 30)
    block(canvas, (x - 222, y + 42, x + 222, y + 92), (44, 43, 42), 14)
    for side in (-1, 1):
        block(canvas, (x + side * 168 - 42, y - 58, x + side * 168 + 42, y - 14), (36, 30, 150), 10)
        block(
            canvas, (x + side * 168 - 34, y - 32, x + side * 168 + 34, y - 22), (190, 200, 230), 3
        )
    cv2.circle(canvas, (x, y - 54), 12, (205, 205, 205), 3, cv2.LINE_AA)
    block(canvas, (x - 82, y - 22, x + 82, y + 22), dark, 4)
    block(canvas, (x - 78, y - 18, x + 78, y + 18), (236, 238, 238), 2)
    block(canvas, (x - 78, y - 18, x - 65, y + 18), (160, 70, 20))
    write(canvas, number, (x - 59, y - 13, x + 73, y + 14), dark)
    return np.array([x - 78, y - 18, x + 78, y + 18])


def hang_portrait(canvas: Array, x: int, y: int, scale: float) -> Array:
    """Returns the face."""
    picture = cv2.resize(portrait(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    height, width = picture.shape[:2]
    block(canvas, (x - 10, y - 10, x + width + 9, y + height + 9), (225, 232, 236))
    canvas[y : y + height, x : x + width] = picture
    return PORTRAIT_FACE * scale + (x, y, x, y)


def draw_street(rng: np.random.Generator) -> Street:
    canvas = np.full((HEIGHT, WIDTH, 3), (168, 180, 190), np.uint8)
    for row, y in enumerate(range(0, KERB_Y, 30)):
        for x in range(-40 * (row % 2), WIDTH, 80):
            shade = int(rng.integers(-14, 15))
            block(canvas, (x + 2, y + 2, x + 77, y + 27), (96 + shade, 120 + shade, 170 + shade))
    block(canvas, (0, KERB_Y, WIDTH, KERB_Y + 60), (170, 172, 172))
    block(canvas, (0, KERB_Y + 60, WIDTH, HEIGHT), (98, 96, 94))
    boxes = []
    for number, x in enumerate(range(380, WIDTH - 300, 660)):
        write(canvas, SHOPS[number], (x - 170, 215, x + 170, 275), (232, 240, 244))
        scale = float(rng.uniform(0.22, 0.42))
        boxes.append(("face", hang_portrait(canvas, x + 190, int(rng.integers(320, 400)), scale)))
        letters = "".join(rng.choice(list("ABEHKMNRTX"), 4))
        plate = f"{letters[:2]} {rng.integers(100, 999)} {letters[2:]}"
        colour = CAR_COLOURS[(number + int(rng.integers(2))) % len(CAR_COLOURS)]
        boxes.append(
            ("plate", draw_car(canvas, x - 60, int(rng.integers(720, 770)), colour, plate))
        )
    blotches = rng.normal(0, 4, (HEIGHT // 5, WIDTH // 5)).astype(np.float32)
    textured = canvas + cv2.resize(blotches, (WIDTH, HEIGHT))[..., None]
    return Street(textured.clip(0, 255).astype(np.uint8), boxes)
