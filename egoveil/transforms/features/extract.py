"""The features of neighbouring windows. Each frame is decoded once, while the model is running."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from av.video import VideoFrame

from egoveil.deid.picture import Array
from egoveil.errors import RecordingError
from egoveil.manifests.features import WINDOW_FRAMES
from egoveil.transforms.features.pictures import network_input
from egoveil.transforms.release.cut import frames_of

Rows = Callable[[Sequence[Array], Sequence[Sequence[int]]], Array]
Batch = tuple[list[Array], list[list[int]]]


def rgb_of(frame: VideoFrame) -> Array:
    return frame.to_ndarray(format="rgb24", threads=1)


def masked_frames(url: str, frames: range, gpu: int | None) -> Iterator[VideoFrame]:
    """From NVDEC if its first frame is the processor's, and for as long as it works."""
    done = 0
    if gpu is not None:
        with suppress(RecordingError, RuntimeError):
            (theirs,), (ours,) = (map(rgb_of, frames_of(url, range(1), x)) for x in (gpu, None))
            for frame in frames_of(url, frames, gpu) if np.array_equal(theirs, ours) else ():
                yield frame
                done += 1
    yield from frames_of(url, frames[done:])


def batches(
    frames: Iterable[VideoFrame], windows: Sequence[range], stereo: bool, size: int
) -> Iterator[Batch]:
    """`frames` run from the first window's start to the last one's end."""
    pictures = (network_input(rgb_of(frame), stereo) for frame in frames)
    recent: list[Array] = []
    read_to = windows[0].start
    for first in range(0, len(windows), size):
        some = windows[first : first + size]
        start, stop = some[0].start, some[-1].stop
        recent = [*recent, *itertools.islice(pictures, stop - read_to)][start - stop :]
        read_to = stop
        # A video shorter than a window is stretched to fill it.
        picks = (np.linspace(x.start, x.stop - 1, WINDOW_FRAMES).astype(int) for x in some)
        yield recent, [(one - start).tolist() for one in picks]


def overlapped(rows: Rows, waiting: Iterable[Batch]) -> Iterator[Array]:
    """The rows of each batch, which are worked out while the next batch is made."""
    with ThreadPoolExecutor(1) as thread:
        running: deque[Callable[[], Array]] = deque()
        for batch in waiting:
            running.append(thread.submit(rows, *batch).result)
            if len(running) > 1:
                yield running.popleft()()
        yield from (result() for result in running)
