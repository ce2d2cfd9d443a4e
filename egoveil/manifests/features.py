"""SlowFast features as they are stored, and which frames each row stands for."""

from collections.abc import Sequence
from typing import BinaryIO, Literal

import numpy as np
import pyarrow as pa

from egoveil.manifests.base import FPS, Frozen, Span, column

WINDOW_FRAMES, STRIDE_FRAMES, WIDTH = 32, 16, 2304
ROW_BYTES = 4 * WIDTH
Precision = Literal["fast", "float32"]
WINDOWS = pa.schema(
    [
        column("window", pa.int32(), "the row of the features, from 0"),
        column("start_frame", pa.int64(), "first frame"),
        column("end_frame", pa.int64(), "one past the last frame"),
        column("start_s", pa.float64(), "start_frame / 30, seconds"),
        column("end_s", pa.float64(), "end_frame / 30, seconds"),
        column("blanked", pa.bool_(), "whether some of its frames were withheld, and are black"),
    ]
)


class Features(Frozen):
    """What they were computed from, and where they are."""

    video_sha256: str
    segment_keys: tuple[str, ...]  # of that video: they tell which rows outlive an edit
    stereo: bool
    weights_sha256: str
    precision: Precision
    recipe: str  # a key over the three above and the code's version
    path: str
    sha256: str
    windows_path: str


def read_header(npy: BinaryIO) -> int:
    """How many rows follow. Raises ValueError if the file is not one of features."""
    np.lib.format.read_magic(npy)
    shape, by_columns, kind = np.lib.format.read_array_header_1_0(npy)
    if (shape[1:], by_columns, kind) != ((WIDTH,), False, np.dtype("<f4")):
        raise ValueError(f"it holds {kind} of {shape}")
    return shape[0]


def window_count(num_frames: int) -> int:
    return max(-((WINDOW_FRAMES - num_frames) // STRIDE_FRAMES), 0) + 1


def window_frames(window: int, num_frames: int) -> range:
    """The last window ends with the video, and a short video is one short window."""
    start = min(window * STRIDE_FRAMES, max(num_frames - WINDOW_FRAMES, 0))
    return range(start, min(start + WINDOW_FRAMES, num_frames))


def windows_table(num_frames: int, blanked: Sequence[Span]) -> pa.Table:
    numbers = np.arange(window_count(num_frames))
    spans = (window_frames(number, num_frames) for number in numbers.tolist())
    starts, ends = np.fromiter(((x.start, x.stop) for x in spans), (np.int64, 2)).T.copy()
    touched = np.zeros(len(numbers), bool)
    for span in blanked:
        touched |= (starts < span.end_frame) & (span.start_frame < ends)
    return pa.table([numbers, starts, ends, starts / FPS, ends / FPS, touched], schema=WINDOWS)
