"""Match the recordings of each group by their sound, doing only the pairs that are missing."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from pydantic_core import to_json

from egoveil.errors import RecordingError, UsageError
from egoveil.manifests import groups
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.groups import Matches
from egoveil.manifests.recording import Recording
from egoveil.transforms import audio, listen

MOST_CAMERAS = 32


def unmeasured(dataset: Dataset, group: Sequence[Recording]) -> list[tuple[Recording, Recording]]:
    pairs = groups.pairs(dataset, group)
    return [(a, b) for a, b, kept in pairs if groups.pair_key(a, b) not in kept]


def unmeasured_groups(dataset: Dataset) -> dict[str, list[Recording]]:
    """Those with a pair still to be matched, by a name to show."""
    return {
        f"{name} of {site}" if site else name: group
        for (site, name), group in groups.members(dataset.records()).items()
        if len(group) > MOST_CAMERAS or unmeasured(dataset, group)
    }


def with_matches(new: Matches, stored: bytes | None) -> bytes:
    return to_json(groups.parse_matches(stored) | new)


def match_group(dataset: Dataset, group: Sequence[Recording]) -> list[str]:
    """Returns what the operator must hear."""
    if len(group) > MOST_CAMERAS:
        raise UsageError(
            f"it has {len(group):,} recordings, and up to {MOST_CAMERAS} are matched. "
            "Give each scene a group of its own."
        )
    pairs, sounds, warnings = unmeasured(dataset, group), {}, []
    with ExitStack() as scratch:
        for uid, recording in {r.video_uid: r for pair in pairs for r in pair}.items():
            mono = (piece[0] for piece in audio.samples(recording, 1, listen.RATE_HZ))
            try:
                sounds[uid] = listen.hear(mono, scratch.enter_context(dataset.scratch()))
            except RecordingError as error:
                warnings.append(str(error))
        for first, second in pairs:
            if first.video_uid in sounds and second.video_uid in sounds:
                found = listen.match(sounds[first.video_uid], sounds[second.video_uid])
                new = {groups.pair_key(first, second): found}
                if dataset.record(first.video_uid):  # or it was withdrawn meanwhile
                    dataset.update(groups.matches_path(first), partial(with_matches, new))
    rows = groups.group_rows(dataset, group)
    return warnings + [
        f"{recording.source}: its sound matches no other recording of its group."
        for recording in group
        if rows[recording.video_uid]["status"] == "no match"
    ]
