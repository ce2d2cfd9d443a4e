"""Tracking with real image motion, and a detector that is told what to miss."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egoveil.deid.masks import find_masks, frames_needed
from egoveil.deid.picture import Picture
from egoveil.deid.tracking import REACH
from egoveil.transforms.scan import number_tracks

WIDTH, HEIGHT = 384, 216
SIZE = np.array([28, 36])


def texture(seed, width, height):
    rng = np.random.default_rng(seed)
    layers = [rng.normal(0, 22, (height // n + 1, width // n + 1, 1)) for n in (4, 12, 40)]
    grey = 128 + sum(cv2.resize(layer, (width, height)) for layer in layers)
    return cv2.cvtColor(grey.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


WALL, THING = texture(0, 1600, HEIGHT), texture(1, *SIZE.tolist())


class Scene:
    """A thing on a wall. The camera and the thing each follow a path of x positions."""

    def __init__(self, camera_x, thing_x, score=lambda frame: 0.9, label=0):
        self.score, self.label, self.pictures, self.boxes = score, label, [], []
        camera_x, thing_x = np.broadcast_arrays(np.int_(camera_x), np.int_(thing_x))
        for left, x in zip(camera_x, thing_x, strict=True):
            wall = WALL.copy()
            wall[90 : 90 + SIZE[1], x : x + SIZE[0]] = THING
            self.pictures.append(Picture.from_bgr(wall[:, left : left + WIDTH]))
            self.boxes.append(np.array([x - left, 90, x - left + SIZE[0], 90 + SIZE[1]]))

    def detect(self, picture):
        frame = self.pictures.index(picture)
        box, score = self.boxes[frame], self.score(frame)
        whole = box[0] >= 0 and box[2] <= WIDTH
        return np.array([[*box, score, self.label]] if whole and score else []).reshape(-1, 6)

    def masks(self, wanted=None):
        count = len(self.pictures)
        wanted = wanted or range(count)
        pictures = (self.pictures[n] for n in frames_needed(wanted, count))
        return [one.masks for one in find_masks(pictures, wanted, count, self)]

    def leaks(self):
        def covered(box, masks):
            x0, y0, x1, y1 = box.clip(0, (WIDTH, HEIGHT) * 2)
            inside = [
                (m.corners[:2] <= (x0, y0)).all() & (m.corners[2:] >= (x1, y1)).all() for m in masks
            ]
            return x0 == x1 or any(inside)

        pairs = enumerate(zip(self.boxes, self.masks(), strict=True))
        return [frame for frame, (box, masks) in pairs if not covered(box, masks)]


def turn(start, end, frames):
    return start + (end - start) * (1 - np.cos(np.linspace(0, np.pi, frames))) / 2


def test_a_face_is_covered_through_a_fast_turn_and_out_over_both_edges():
    camera = np.r_[[0] * 10, turn(0, 330, 14), [330] * 10, turn(330, 700, 14), [700] * 5]
    assert Scene(camera, 520).leaks() == []


def test_a_head_that_jerks_between_detections_shows_nothing():
    assert Scene(300 + 30 * np.sin(np.arange(60) * 1.05), 480).leaks() == []


@pytest.mark.parametrize("label", [0, 1])
def test_masks_do_not_flash_off_while_the_detector_misses(label):
    camera = 300 + 25 * np.sin(np.arange(110) / 5)
    scene = Scene(camera, 480, lambda n: 0.9 * (n // 24 % 2), label)
    assert [frame for frame in scene.leaks() if frame < 96 + 8] == []


def test_a_thing_that_moves_by_itself_is_followed():
    scene = Scene(300, 400 + 2 * np.arange(80), lambda n: 0.9 * (12 <= n <= 24 or n >= 48))
    assert scene.leaks() == []


def test_weak_detections_extend_a_track_but_one_alone_masks_nothing():
    assert Scene([300] * 46, 480, lambda n: 0.9 if n < 8 else 0.2).leaks() == []
    assert not any(Scene([300] * 60, 480, lambda n: 0.2 * (n == 24)).masks())


def test_margins_grow_with_doubt_and_a_track_ends():
    masks = Scene(300 + np.arange(50), 480, lambda n: 0.95 * (n == 0)).masks()
    widths = [mask.corners[2] - mask.corners[0] for (mask,) in masks[: REACH + 1]]
    assert widths[0] < widths[REACH // 2] < widths[REACH]
    assert not any(masks[REACH + 1 :])


def test_a_face_in_the_last_frame_alone_is_found():
    assert Scene([300] * 20, 480, lambda n: 0.9 * (n == 19)).leaks() == []


@settings(max_examples=4)
@given(st.integers(0, 999), st.integers(1, 139))
def test_masks_are_the_same_wherever_the_work_is_split(seed, border):
    rng = np.random.default_rng(seed)
    scores = rng.choice(
        [0, 0, 0, 0.17, 0.25, 0.35, 0.8], 140, p=[0.2, 0.2, 0.2, 0.15, 0.1, 0.1, 0.05]
    )
    scene = Scene(300 + np.cumsum(rng.normal(0, 6, 140)).clip(-150, 150), 480, scores.__getitem__)

    def plain(frames):
        return [[(m.corners.tolist(), m.sighting, m.following) for m in masks] for masks in frames]

    halves = scene.masks(range(border)) + scene.masks(range(border, 140))
    assert plain(halves) == plain(scene.masks())


def test_linked_sightings_share_a_track():
    sightings, following = np.array([5, 7, 5, 9, 12, 14, 14]), np.array([9, -1, 9, 14, 99, -1, -1])
    assert number_tracks(sightings, following).tolist() == [0, 1, 0, 0, 2, 0, 0]
