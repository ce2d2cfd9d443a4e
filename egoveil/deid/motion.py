"""Measured image motion between neighbouring frames, and carrying boxes along it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from egoveil.deid.picture import Array, Picture, shrink

LARGEST_SIDE_PX = 400
SMALLEST_SIDE_PX = 48
# Where a box is asked how it moved, in its own widths and heights from its centre.
PROBES = np.array([(x, y) for x in (-0.3, 0, 0.3) for y in (-0.3, 0, 0.3)])


@dataclass(frozen=True, eq=False)
class Motion:
    """From one frame to the next, in canonical pixels.

    The head's part is a turn and zoom about the centre, then a shift. It also holds outside the
    picture. `flow` has everything, on a coarse grid over the earlier frame.
    """

    size: Array
    shift: Array
    roll_rad: float = 0.0
    zoom: float = 1.0
    flow: Array | None = None
    mismatch: float = 0.0  # share of the picture that motion does not explain: near 1 at a cut

    def head_shift(self, points: Array) -> Array:
        along = self.zoom * math.cos(self.roll_rad) - 1
        across = self.zoom * math.sin(self.roll_rad)
        linear = np.array([[along, across], [-across, along]])
        return np.asarray((points - self.size / 2) @ linear + self.shift)

    def carry(self, boxes: Array, *, backwards: bool = False) -> Array:
        """Rows of centre x, centre y, width and height, one frame later or earlier."""
        if self.flow is None or not len(boxes):
            return boxes.copy()
        centres, sizes = boxes[:, :2], boxes[:, 2:4]
        if backwards:
            centres = centres - self.head_shift(centres - self.head_shift(centres))
        # Flow means something only where the content stays in view, so ask the nearest such place.
        cells = np.array(self.flow.shape[1::-1])
        cell = self.size / cells
        low = np.minimum(np.maximum(-self.shift, 0) + 2 * cell, self.size / 2)
        high = np.maximum(self.size - np.maximum(self.shift, 0) - 2 * cell, self.size / 2)
        places = ((centres[:, None] + PROBES * sizes[:, None]).clip(low, high) / cell).astype(int)
        own = self.flow[places[..., 1], places[..., 0]] - self.head_shift((places + 0.5) * cell)
        own = np.sort(own, axis=1)[:, len(PROBES) // 2]

        moved = boxes.copy()
        moved[:, :2] = centres - own if backwards else centres + self.head_shift(centres) + own
        moved[:, 2:4] = sizes / self.zoom if backwards else sizes * self.zoom
        return moved


class MotionMeter:
    """Give it a video's pictures in order. Each result depends on two pictures and no others."""

    def __init__(self, width: int, height: int) -> None:
        self._size = np.array([width, height], float)
        halvings = max(math.ceil(math.log2(max(width, height) / LARGEST_SIDE_PX)), 0)
        self._small = [max(side >> halvings, SMALLEST_SIDE_PX) for side in (width, height)]
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._flow.setPatchStride(8)  # overlapping patches double the time and gain little
        self._flow.setGradientDescentIterations(6)
        self._tiny = [cv2.getOptimalDFTSize(side // 2) for side in self._small]
        self._window = cv2.createHanningWindow(self._tiny, cv2.CV_32F) ** 0.5
        self._grid = np.dstack(np.meshgrid(*(np.arange(s, dtype=np.float32) for s in self._small)))
        self._last: tuple[Picture, Array, Array] | None = None

    def measure(self, picture: Picture) -> Motion:
        """The motion that led to this picture: none for the first one, or for a repeated one."""
        if self._last and picture is self._last[0]:
            return Motion(self._size, np.zeros(2))
        small = np.array(shrink(picture.planes[0], *self._small))
        tiny = shrink(small, *self._tiny).astype(np.float32)
        tiny = (tiny - tiny.mean()) * self._window
        last, self._last = self._last, (picture, small, tiny)
        if last is None:
            return Motion(self._size, np.zeros(2))

        # A head turns further in one frame than the flow can search, so start it near the answer.
        jump, certainty = cv2.phaseCorrelate(last[2], tiny)
        seed = np.array(jump) * self._small / self._tiny if certainty > 0.05 else np.zeros(2)
        start = cv2.repeat(seed.astype(np.float32).reshape(1, 1, 2), *small.shape)
        flow = self._flow.calc(last[1], small, start)
        return self._fit(flow, last[1], small)

    def _fit(self, flow: Array, before: Array, after: Array) -> Motion:
        scale = (self._size / self._small).astype(np.float32)
        inner = np.s_[8:-8:12, 8:-8:12]
        points = (self._grid[inner].reshape(-1, 2) + 0.5) * scale - (self._size / 2).astype("f")
        matrix, _ = cv2.estimateAffinePartial2D(
            points,
            points + flow[inner].reshape(-1, 2) * scale,
            ransacReprojThreshold=float(scale[0]),
            maxIters=40,
            refineIters=2,
        )
        if matrix is None:
            matrix = np.eye(2, 3)
        arrived = cv2.remap(
            after,
            self._grid[::4, ::4] + flow[::4, ::4],
            None,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return Motion(
            self._size,
            matrix[:, 2].astype(float),
            math.atan2(matrix[1, 0], matrix[0, 0]),
            min(max(math.hypot(matrix[0, 0], matrix[1, 0]), 0.9), 1.1),
            flow[1::2, 1::2] * scale,
            float((cv2.absdiff(arrived, before[::4, ::4]) > 16).mean()),
        )
