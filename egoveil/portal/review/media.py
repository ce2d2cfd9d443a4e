"""Pictures, video and outlines. Every request is authorised, and unmasked views are logged."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Header, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from egoveil import storage
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Draw
from egoveil.manifests.ledger import read_ledger
from egoveil.manifests.records import Record, Render
from egoveil.portal.review.api import answer
from egoveil.portal.review.desk import TheDesk, TheRecord
from egoveil.portal.web import Reviewer, ThePortal
from egoveil.transforms.encode import SEGMENT_FRAMES
from egoveil.transforms.review.cards import cards
from egoveil.transforms.review.unmasked import log_view, may_be_seen, sheet, source_picture
from egoveil.transforms.revision import FIRST_DRAWN_TRACK, Revision

LONGEST_RANGE_BYTES = 8 << 20
MOST_CARDS = 60
TIMELINE_BINS = 600
REPLACED = "This video has been replaced by a newer render."

router = APIRouter(prefix="/api/recordings/{video_uid}")


@router.get("/crops")
def crops(
    portal: ThePortal,
    user: Reviewer,
    record: TheRecord,
    scan_key: str,
    card: Annotated[list[int], Query(max_length=MOST_CARDS)],
) -> Response:
    """Each card is named by its first track."""
    known = {one.tracks[0]: one for one in cards(portal.dataset, record)}
    if scan_key != record.scan.key or not known.keys() >= set(card):
        raise HTTPException(404, "There are no such cards. Reload the page.")
    wanted = [known[number] for number in card]
    log_view(portal.dataset, record, user.name, "crops", (b[0] for x in wanted for b in x.shown))
    return Response(sheet(portal.dataset, record, wanted), media_type="image/jpeg")


@router.get("/frames/{frame}/source")
def source(portal: ThePortal, user: Reviewer, record: TheRecord, frame: int) -> Response:
    if not (0 <= frame < record.recording.num_frames and may_be_seen(record, frame)):
        raise HTTPException(404, "There is no such frame, or the wearer had it removed.")
    log_view(portal.dataset, record, user.name, "frame", [frame])
    return Response(source_picture(portal.dataset, record, frame), media_type="image/jpeg")


def render_of(record: Record, video_sha256: str) -> Render:
    if record.render is None or record.render.video_sha256 != video_sha256:
        raise HTTPException(410, REPLACED)
    return record.render


def wanted_bytes(header: str, size_bytes: int) -> range | None:
    """None for the whole file, which is also the answer to a form of range that we do not take."""
    asked = re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", header)
    if asked is None:
        return None
    start = max(size_bytes - int(asked[3]), 0) if asked[3] else int(asked[1])
    end = min(int(asked[2]) + 1 if asked[2] else size_bytes, size_bytes)
    if start >= end:
        raise HTTPException(416, "No such bytes.", {"Content-Range": f"bytes */{size_bytes}"})
    # A short answer makes the browser ask again, so someone who is signed out soon gets no more.
    return range(start, min(end, start + LONGEST_RANGE_BYTES))


@router.get("/video/{video_sha256}")
def video(
    portal: ThePortal,
    desk: TheDesk,
    record: TheRecord,
    video_sha256: str,
    asked: Annotated[str, Header(alias="range")] = "",
) -> Response:
    url = portal.dataset.url(render_of(record, video_sha256).video_path)
    try:
        size_bytes = storage.describe(url).size_bytes
    except FileNotFoundError:
        desk.jobs.render(record.video_uid)  # in case it is lost, and not just replaced
        raise HTTPException(410, REPLACED) from None
    part = wanted_bytes(asked, size_bytes)
    sent = part or range(size_bytes)

    def chunks() -> Iterator[bytes]:
        with storage.open_read(url) as file:
            file.seek(sent.start)
            for at in sent[:: storage.CHUNK_BYTES]:
                yield file.read(min(storage.CHUNK_BYTES, sent.stop - at))

    headers = {"Accept-Ranges": "bytes", "Content-Length": str(len(sent))}
    if part:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size_bytes}"
    return StreamingResponse(chunks(), 206 if part else 200, headers, "video/mp4")


@lru_cache(maxsize=4)
def read_revision(dataset: Dataset, masks_path: str) -> Revision:
    return Revision(dataset.read_table(masks_path))


@router.get("/video/{video_sha256}/outlines/{segment}")
def outlines(portal: ThePortal, record: TheRecord, video_sha256: str, segment: int) -> Response:
    """Rows of frame, corners and track, from the very table that the video was rendered from.

    `coming` has the drawn boxes that are not rendered yet.
    """
    revision = read_revision(portal.dataset, render_of(record, video_sha256).masks_path)
    frames = range(record.recording.num_frames)[segment * SEGMENT_FRAMES :][:SEGMENT_FRAMES]
    rows = revision.rows_in(frames)
    tracks = revision.masks["track"][rows].to_numpy()
    rendered = set(tracks.tolist())
    coming = [
        (*box, FIRST_DRAWN_TRACK + decision.number)
        for decision in read_ledger(portal.dataset, record).in_force()
        if isinstance(decision.action, Draw) and FIRST_DRAWN_TRACK + decision.number not in rendered
        for box in decision.action.boxes
        if box[0] in frames
    ]
    filled = np.column_stack([revision.boxes[rows], tracks]).tolist()
    return answer({"rendered": filled, "coming": coming})


@router.get("/video/{video_sha256}/density")
def density(portal: ThePortal, record: TheRecord, video_sha256: str) -> Response:
    """Masks per frame, in equal stretches of the video."""
    revision = read_revision(portal.dataset, render_of(record, video_sha256).masks_path)
    num_frames = record.recording.num_frames
    edges = np.linspace(0, num_frames, min(TIMELINE_BINS, num_frames) + 1).round()
    counts = np.diff(np.searchsorted(revision.frames, edges))
    return answer((counts / np.diff(edges)).round(2).tolist())
