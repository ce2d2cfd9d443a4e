"""What the review page asks and sends."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from egoveil.manifests.dataset import Dataset
from egoveil.manifests.decisions import Action, Box, Hide, Label, Note, Vote, Withhold
from egoveil.manifests.ledger import Ledger, read_ledger
from egoveil.manifests.records import Record
from egoveil.portal.review.desk import TheDesk, TheRecord
from egoveil.portal.review.state import state_of
from egoveil.portal.web import Reviewer, ThePortal
from egoveil.transforms.review import drawing as boxes
from egoveil.transforms.review.cards import cards
from egoveil.transforms.review.decide import (
    MissingError,
    Plan,
    Sender,
    approving,
    as_grown,
    auditing,
    decide,
    drawing,
    with_review,
)
from egoveil.transforms.review.misses import likely_misses
from egoveil.transforms.review.watching import (
    Frames,
    add_progress,
    frames_in,
    read_progress,
    watched,
    watched_share,
    within,
)
from egoveil.transforms.withdrawn import unless_withdrawn

router = APIRouter(prefix="/api/recordings/{video_uid}")


class Message(BaseModel, extra="forbid"):
    pass


class NewBox(Message):
    kind: Literal["draw"]
    label: Label
    box: Box
    corrects: int | None = None


class CarryOn(Message):
    kind: Literal["carry_on"]
    number: int


class Trim(Message):
    kind: Literal["trim"]
    number: int
    start_frame: int | None = None
    end_frame: int | None = None


class Approve(Message):
    kind: Literal["approve"]
    video_sha256: str


class Verdict(Message):
    kind: Literal["clean", "leak"]
    video_sha256: str
    frame: int
    note: Note = ""


Edit = Vote | Hide | Withhold | NewBox | CarryOn | Trim | Approve | Verdict


class Sent(Message):
    request: Annotated[str, Field(min_length=8, max_length=64)]
    seen: int
    edit: Annotated[Edit, Field(discriminator="kind")]


class Claiming(Message):
    take_over: bool = False


class Work(Message):
    """What somebody has done since their page last told."""

    active_s: Annotated[float, Field(ge=0, le=120)]
    video_sha256: str = ""
    played: Annotated[tuple[Frames, ...], Field(max_length=2000)] = ()
    scan_key: str = ""
    cards_seen: int = 0
    misses_seen: Annotated[tuple[int, ...], Field(max_length=2000)] = ()
    leaving: bool = False


def answer(content: Any) -> Response:
    # FastAPI's own encoder would take longer over 5,000 cards than everything else together.
    return Response(to_json(content), media_type="application/json")


def plan_for(dataset: Dataset, name: str, edit: Edit) -> Plan:
    if isinstance(edit, Approve):
        return approving(dataset, name, edit.video_sha256)
    if isinstance(edit, Verdict):
        return auditing(name, edit.video_sha256, edit.frame, edit.kind == "leak", edit.note)

    def plan(record: Record, ledger: Ledger) -> list[Action]:
        if isinstance(edit, NewBox):
            new = boxes.draw(dataset, record.recording, edit.label, edit.box)
            if edit.corrects is None:
                return [new]
            number = as_grown(ledger, edit.corrects)
            return [boxes.corrected(drawing(ledger, number), number, new)]
        if isinstance(edit, CarryOn):
            old = drawing(ledger, edit.number)
            return [boxes.carried_on(dataset, record.recording, old, edit.number)]
        if isinstance(edit, Trim):
            number = as_grown(ledger, edit.number)
            return [
                boxes.trimmed(drawing(ledger, number), number, edit.start_frame, edit.end_frame)
            ]
        if isinstance(edit, Vote) and edit.kind != "keep":
            additions = tuple(as_grown(ledger, number) for number in edit.additions)
            return [edit.model_copy(update={"additions": additions})]
        return [edit]

    return plan


@router.get("/state")
def state(portal: ThePortal, desk: TheDesk, record: TheRecord) -> Response:
    uid = record.video_uid
    if not (record.current_render or desk.jobs.is_rendering(uid) or uid in desk.jobs.failures):
        desk.jobs.render(uid)
    return answer(state_of(portal.dataset, desk, record))


@router.post("/render")
def render_again(desk: TheDesk, record: TheRecord) -> None:
    desk.jobs.render(record.video_uid)


@router.post("/claim")
def claim(desk: TheDesk, user: Reviewer, record: TheRecord, asked: Claiming) -> None:
    desk.claims.take(record.video_uid, user.name, over=asked.take_over)


@router.get("/cards")
def card_list(portal: ThePortal, record: TheRecord) -> Response:
    return answer({"scan_key": record.scan.key, "cards": cards(portal.dataset, record)})


@router.get("/misses")
def miss_list(portal: ThePortal, record: TheRecord) -> Response:
    return answer(likely_misses(portal.dataset, record))


@router.post("/frames/{frame}/ready")
def get_ready(portal: ThePortal, record: TheRecord, frame: int) -> None:
    boxes.get_ready(portal.dataset, record.recording, frame)


@router.post("/decisions")
def save(
    portal: ThePortal, desk: TheDesk, user: Reviewer, record: TheRecord, sent: Sent
) -> Response:
    dataset, uid = portal.dataset, record.video_uid
    if not isinstance(sent.edit, Verdict):
        desk.claims.take(uid, user.name)
    sender = Sender(user.name, sent.seen, sent.request)
    with desk.jobs.editing(uid):
        saved = decide(dataset, uid, sender, plan_for(dataset, user.name, sent.edit))
        if saved.basis != record.basis:
            desk.jobs.render(uid)
    if (saved.status, saved.review.withheld) != (record.status, record.review.withheld):
        desk.jobs.write_manifests()
    portal.index.reread(uid)
    number = read_ledger(dataset, saved).requests.get(sent.request)
    return answer({"number": number, "state": state_of(dataset, desk, saved)})


@router.post("/work")
def work(
    portal: ThePortal, desk: TheDesk, user: Reviewer, record: TheRecord, done: Work
) -> Response:
    dataset, uid = portal.dataset, record.video_uid
    same_video = record.render and record.render.video_sha256 == done.video_sha256
    played = within(done.played, range(record.recording.num_frames)) if same_video else ()
    if done.video_sha256:  # an auditor's page tells only its time
        # A span that is still growing is sent again, so only what is new counts.
        known = watched(read_progress(dataset, record), record).frames
        desk.claims.count_played(uid, user.name, frames_in(known + played) - frames_in(known))
    seen = (done.cards_seen, done.misses_seen) if done.scan_key == record.scan.key else (0, ())

    def count(stored: Record | None) -> Record:
        if stored is None:
            raise MissingError(uid)
        active_s = round(stored.review.active_s + done.active_s, 1)
        return with_review(stored, active_s=active_s, watched_share=watched_share(progress, stored))

    with unless_withdrawn(dataset, record.recording, record.facts):
        if played or any(seen):
            add_progress(dataset, record, user.name, played, *seen)
        progress = read_progress(dataset, record)
        saved = dataset.change_record(uid, count)
    if done.leaving:
        desk.claims.release(uid, user.name)
    portal.index.reread(uid)
    return answer(state_of(dataset, desk, saved))
