"""Small unmasked pictures of each track, cut while the scan has the frames decoded.

Cut later, each would cost a seek in the source, and a grid of cards would take a minute.
"""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import pyarrow as pa

from egoveil.deid.fill import covering
from egoveil.deid.masks import Masked
from egoveil.deid.picture import YUV_TO_BGR, Array, Picture, shrink
from egoveil.manifests.base import FPS, Span, column
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.scan_tables import CORNERS, FRAME
from egoveil.transforms.timeline import inside

CROP_PX = 160
CONTEXT = 1.5  # the crop's side, in the mask's longer sides
CROPS = pa.schema([FRAME, *CORNERS, column("jpeg", pa.binary(), "the mask's place, unmasked")])


def crops_path(video_uid: str, scan_key: str, first_frame: int) -> str:
    return recording_path(video_uid, f"scan-{scan_key}/crops/{first_frame}.parquet")


def window(box: Sequence[int], width: int, height: int) -> Array:
    """The corners of what a crop shows: a square round the box, moved inside the picture."""
    corners, size = np.asarray(box, float), np.array([width, height])
    sides = np.minimum(max(CONTEXT * (corners[2:] - corners[:2]).max(), 32), size)
    low = ((corners[:2] + corners[2:] - sides) / 2).clip(0, size - sides)
    return covering(np.concatenate([low, low + sides]), width, height)[0]


def cut(picture: Picture, box: Sequence[int]) -> Array:
    """As interleaved YUV."""
    x0, y0, x1, y1 = window(box, picture.width, picture.height).tolist()
    scale = min(CROP_PX / max(x1 - x0, y1 - y0), 1)
    size = max(round((x1 - x0) * scale), 1), max(round((y1 - y0) * scale), 1)
    planes = zip(picture.planes, (1, 2, 2), strict=True)
    return cv2.merge([shrink(p[y0 // n : y1 // n, x0 // n : x1 // n], *size) for p, n in planes])


def jpeg(bgr: Array, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def cropped(
    frames: Iterable[Masked], dataset: Dataset, video_uid: str, scan_key: str, segment: range
) -> Iterator[Masked]:
    """Pass a segment's frames on, then store each track's first, best and last sighting in it."""
    chains: list[dict[str, tuple[float, tuple[int, ...], Array]]] = []
    awaited = {}
    for one in frames:
        for mask in one.masks:
            if mask.score is not None:
                if mask.sighting not in awaited:
                    chains.append({})
                    awaited[mask.sighting] = chains[-1]
                chain = awaited[mask.sighting]
                box = covering(mask.corners, one.picture.width, one.picture.height)[0].tolist()
                chain["last"] = seen = mask.score, (one.frame, *box), cut(one.picture, box)
                chain.setdefault("first", seen)
                if "best" not in chain or mask.score > chain["best"][0]:
                    chain["best"] = seen
            if mask.following is not None and mask.sighting in awaited:
                awaited[mask.following] = awaited[mask.sighting]
        yield one
    kept = {row: yuv for chain in chains for _, row, yuv in chain.values()}
    rows = [(*row, jpeg(cv2.transform(yuv, YUV_TO_BGR))) for row, yuv in kept.items()]
    table = pa.table(list(zip(*rows, strict=True)) or [()] * len(CROPS), CROPS)
    dataset.write_table(crops_path(video_uid, scan_key, segment.start), table)


def erase_crops(dataset: Dataset, video_uid: str, spans: Sequence[Span]) -> None:
    """Of every scan, those that were cut inside the spans."""
    for path in dataset.files(recording_path(video_uid)) if spans else ():
        if "/crops/" in path:
            table = dataset.read_table(path)
            if (gone := inside(spans, table["frame"].to_numpy() / FPS)).any():
                dataset.write_table(path, table.filter(~gone))
                dataset.erase_history(path)
