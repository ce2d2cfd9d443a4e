"""A recording's log of decisions: a file for each, never changed, each naming the one before.

A decision counts once the record's `review.head` leads to it. So a crash between writing the file
and changing the record leaves a file that nothing names, and never half of a decision.
"""

from typing import Annotated, Literal, get_args

from pydantic import Field

from egoveil.errors import RecordingError
from egoveil.manifests.base import Frozen, content_key
from egoveil.manifests.dataset import Dataset, recording_path
from egoveil.manifests.review import Approval

Label = Literal["face", "plate", "screen", "document", "address", "tattoo", "reflection", "other"]
LABELS: tuple[Label, ...] = get_args(Label)
Box = tuple[int, int, int, int, int]  # frame, x0, y0, x1, y1
Note = Annotated[str, Field(max_length=500)]


class Draw(Frozen):
    kind: Literal["draw"] = "draw"
    label: Label
    boxes: tuple[Box, ...]  # exactly what is filled, in order, one a frame at most
    keyframes: tuple[Box, ...] = ()  # as a person placed them
    loose_ends: tuple[Box, ...] = ()  # where the tracker stopped with the object still in sight
    replaces: int | None = None  # the drawing that this one corrects


class Hide(Frozen):
    kind: Literal["blank", "mute"]
    start_frame: int
    end_frame: int
    note: Note = ""


class Withhold(Frozen):
    kind: Literal["withhold"] = "withhold"
    note: Note = ""


class Vote(Frozen):
    """On the model's tracks, and on what earlier decisions added, by those decisions' numbers.

    `keep` cancels everybody's `remove`, and `retract` only one's own.
    """

    kind: Literal["remove", "keep", "retract"]
    scan_key: str = ""  # another scan numbers its tracks anew, so the vote lapses
    tracks: tuple[int, ...] = ()
    additions: tuple[int, ...] = ()


class Approve(Frozen):
    kind: Literal["approve"] = "approve"
    approval: Approval
    sample: tuple[int, ...]  # the frames for its audit


class Audit(Frozen):
    kind: Literal["clean", "leak"]
    frame: int
    segment_key: str  # of the pixels that were judged
    note: Note = ""  # what shows


Action = Draw | Hide | Withhold | Vote | Approve | Audit


class Decision(Frozen):
    number: int  # from 1
    previous: str
    by: str
    at: str
    via: Literal["portal", "cvat"]
    one_reviewer: bool  # the dataset's setting at the time
    request: str  # the sender's name for it, so that sending it again does nothing
    action: Annotated[Action, Field(discriminator="kind")]


def log_path(video_uid: str, name: str = "") -> str:
    return recording_path(video_uid, f"decisions/{name}")


def name_of(number: int, content: bytes) -> str:
    return f"{number:06}-{content_key(content)}.json"


def write_decision(dataset: Dataset, video_uid: str, decision: Decision) -> str:
    content = decision.model_dump_json().encode()
    name = name_of(decision.number, content)
    dataset.write(log_path(video_uid, name), content)
    return name


def read_decisions(dataset: Dataset, video_uid: str, head: str, known: str = "") -> list[Decision]:
    """Oldest first: those after `known` up to `head`, or all if `known` is not among them."""
    if head == known:
        return []
    names = [name for name in dataset.names(log_path(video_uid)) if known < name <= head]
    paths = (log_path(video_uid, name) for name in names)
    stored = dict(zip(names, dataset.each(dataset.read, paths), strict=True))
    decisions = []
    while head and head != known:
        content = stored.get(head) or dataset.read(log_path(video_uid, head))
        if not content or name_of(int(head.partition("-")[0]), content) != head:
            file = dataset.url(log_path(video_uid, head))
            raise RecordingError(file, "this decision is missing or altered", "Restore the file")
        decisions.append(Decision.model_validate_json(content))
        head = decisions[-1].previous
    return decisions[::-1]
