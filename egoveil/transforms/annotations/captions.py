"""Narrations from .sbv captions: a line of two times, then the text."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import PurePosixPath

from egoveil.manifests.annotations.sheets import Problem, clock_seconds
from egoveil.manifests.typed import TableError, read_utf8
from egoveil.transforms.annotations.rows import Options, Raw

TIME = r"(\d+:\d+(?::\d+)?(?:[.,]\d{1,6}(?![\d:]))?)"
TIMES = re.compile(rf"{TIME}\s*[,;\t]\s*{TIME}")
BROKEN_TIMES = re.compile(r"-?\d+:\d\S*\s*(,|-->)\s*-?\d")


def read_captions(url: str, options: Options) -> Iterator[Raw | Problem]:
    """The video is the one that the file is named after, unless the options name another."""
    video = options.video or PurePosixPath(url).stem
    text = unicodedata.normalize("NFC", read_utf8(url).decode())
    cues: list[tuple[int, str, list[str]]] = []
    ended = True
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        # Blank lines may be missing or doubled, so a cue is known by its times.
        if TIMES.fullmatch(line) or BROKEN_TIMES.match(line) or (line and ended):
            cues.append((number, line, []))
        elif line:
            cues[-1][2].append(line)
        ended = not cues or (not line and (bool(cues[-1][2]) or not TIMES.fullmatch(cues[-1][1])))
    if not any(TIMES.fullmatch(line) for _, line, _ in cues):
        raise TableError(f"{url}: it has no line such as 0:00:01.500,0:00:03.000. Save it as .sbv.")
    for number, line, said in cues:
        match = TIMES.fullmatch(line)
        start_s, end_s = map(clock_seconds, match.groups()) if match else (None, None)
        if start_s is None or end_s is None:
            cause = f"{line[:60]!r} is not two times. Write them as 0:00:01.500,0:00:03.000"
            yield Problem(url, f"line {number}", cause)
        else:
            cue = {"start_s": start_s, "end_s": end_s, "text": " ".join(said) or None}
            yield {"kind": "narrations", "video": video, "part": "line", "number": number, **cue}
