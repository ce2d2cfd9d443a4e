"""Which clips are cut: every five minutes, or as a list says."""

import math
import re
from collections import defaultdict

from egoveil.manifests.base import FPS, content_key
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.split_files import table_rows
from egoveil.manifests.typed import Row, TableError
from egoveil.manifests.withdrawals import read_withdrawals

CLIP_FRAMES = 5 * 60 * FPS
FRAMES, SECONDS = ("start_frame", "end_frame"), ("start_s", "end_s")


def clip_uid(video_uid: str, frames: range) -> str:
    """In the form of a version 4 UUID. That class is slow, and a release may have a million."""
    key = content_key(video_uid, frames.start, frames.stop)
    variant = "89ab"[int(key[16], 16) & 3]
    return f"{key[:8]}-{key[8:12]}-4{key[13:16]}-{variant}{key[17:20]}-{key[20:]}"


def even_clips(num_frames: int) -> tuple[range, ...]:
    starts = range(0, num_frames, CLIP_FRAMES)
    return tuple(range(start, min(start + CLIP_FRAMES, num_frames)) for start in starts)


def frames_in(row: Row, num_frames: int) -> range:
    """A time counts as the nearest frame boundary, so that rounded times give the same clip."""
    given = {}
    if any(row.cells.get(name) for name in FRAMES) and set(FRAMES) <= row.cells.keys():
        given[FRAMES] = [row.whole_in(name) for name in FRAMES]
    if any(row.cells.get(name) for name in SECONDS) and set(SECONDS) <= row.cells.keys():
        given[SECONDS] = [math.floor(row.number_in(name) * FPS + 0.5) for name in SECONDS]
    if not given:
        raise row.error("start_s", "give start_s and end_s, or start_frame and end_frame")
    (names, (start, end)), *others = given.items()
    if any(abs(start - first) > 1 or abs(end - last) > 1 for _, (first, last) in others):
        raise row.error(names[0], f"frames and seconds disagree. Frames count at {FPS} a second")
    if not 0 <= start < end:
        raise row.error(names[0], "a clip starts at 0 or later, and before its end")
    if end > num_frames:
        length = f"{num_frames} frames, {num_frames / FPS:.3f} s"
        raise row.error(names[1], f"it is past the end of the video ({length}). Shorten the clip")
    return range(start, end)


def read_clips(url: str, dataset: Dataset) -> dict[str, tuple[range, ...]]:
    """The clips that a table lists, by video. Rows of withdrawn videos are passed over."""
    withdrawn = read_withdrawals(dataset).video_uids
    lengths: dict[str, int] = {}
    clips = defaultdict(set)
    for row in table_rows(url, ["video_uid"], FRAMES + SECONDS):
        if (uid := row.cells["video_uid"].casefold()) in withdrawn:
            continue
        if uid not in lengths:
            if not re.fullmatch("[0-9a-f-]{36}", uid) or (record := dataset.record(uid)) is None:
                raise row.error("video_uid", f"the dataset has no video {uid[:60]!r}. Correct it")
            lengths[uid] = record.recording.num_frames
        clips[uid].add(frames_in(row, lengths[uid]))
    if not clips:
        raise TableError(f"{url}: it lists no clip. Add rows, or give --no-clips.")
    return {uid: tuple(sorted(x, key=lambda r: (r.start, r.stop))) for uid, x in clips.items()}
