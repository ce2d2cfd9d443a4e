"""What reviewers decide is what is rendered, and an approval means what it says."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from egoveil.deid.tracking import SURE_SCORES
from egoveil.errors import RecordingError, UsageError
from egoveil.manifests import ledger
from egoveil.manifests.audit import leak_rate, sample
from egoveil.manifests.dataset import recording_path, work_path
from egoveil.manifests.decisions import Decision, Draw, Hide, Vote, Withhold, log_path
from egoveil.manifests.policy import read_policy, set_policy
from egoveil.manifests.scan_tables import MASKS, SIGHTINGS
from egoveil.manifests.sensors import Sensors
from egoveil.transforms import render
from egoveil.transforms.render import publish
from egoveil.transforms.review import drawing
from egoveil.transforms.review.cards import PICTURES, cards
from egoveil.transforms.review.decide import ConflictError, Sender, auditing, decide, with_review
from egoveil.transforms.review.misses import WEAK, likely_misses
from egoveil.transforms.review.unmasked import sheet
from egoveil.transforms.review.watching import merged
from egoveil.transforms.revision import wanted_revision
from tests.review_tools import FRAMES, TRACKS, badge_at, scanned_as, shows
from tests.tools import read_sound

BOX = (80, 24, 104, 48)
NEARLY = 0.8 * SURE_SCORES[0]
DRAWN = Draw(label="screen", boxes=tuple((frame, *BOX) for frame in range(10, 20)))


def test_a_mask_stays_until_a_second_person_agrees(clip):
    clip.vote("one", tracks=[0])
    clip.vote("one", tracks=[0])
    assert clip.record.current_render and clip.record.review.tracks_waiting == 1
    clip.vote("two", tracks=[0])
    pixels = clip.pixels()
    assert shows(pixels, 5, TRACKS[0]) and not shows(pixels, 5, TRACKS[1])
    clip.vote("three", "keep", tracks=[0])
    assert not shows(clip.pixels(), 5, TRACKS[0])


def test_one_reviewer_is_enough_only_when_that_is_set_and_it_is_recorded(clip):
    set_policy(clip.dataset, True, "boss")
    clip.vote("one", tracks=[0])
    set_policy(clip.dataset, False, "boss")
    clip.vote("one", tracks=[1])
    assert clip.ledger.removed_tracks("first") == [0] and clip.record.review.alone
    settings = read_policy(clip.dataset).settings
    assert [(x.by, x.one_reviewer) for x in settings] == [("boss", True), ("boss", False)]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["remove", "keep", "retract"]))))
def test_no_order_of_votes_unmasks_without_two_people(votes):
    state, wanting = ledger.Ledger(), set()
    for number, (name, kind) in enumerate(votes, 1):
        fixed = {"previous": "", "at": "", "via": "portal", "one_reviewer": False, "request": ""}
        vote = Vote(kind=kind, scan_key="scan", tracks=(7,))
        state = state.after([Decision(number=number, by=name, action=vote, **fixed)], "")
        wanting = {"remove": wanting | {name}, "keep": set(), "retract": wanting - {name}}[kind]
        assert len(wanting) >= 2 or not state.removed


def test_after_a_new_scan_additions_stay_and_removals_lapse(clip):
    clip.do("one", DRAWN, Hide(kind="blank", start_frame=100, end_frame=110))
    clip.vote("one", tracks=[0, 1])
    clip.vote("two", tracks=[0])
    scanned_as(clip.dataset, clip.uid, "second", {0: TRACKS[1], 1: TRACKS[0]})
    clip.vote("two", tracks=[1])  # not a second to the first scan's track 1
    pixels = clip.pixels()
    assert not any(shows(pixels, 15, box) for box in (*TRACKS.values(), BOX))
    assert pixels[100:110].max() <= 2
    with pytest.raises(ConflictError, match="scanned again"):
        clip.do("one", Vote(kind="remove", scan_key="first", tracks=(1,)))


def test_a_drawn_box_follows_a_thing_that_moves_by_itself_both_ways(clip):
    recording = clip.record.recording
    drawn = drawing.draw(clip.dataset, recording, "tattoo", (130, *badge_at(130)))
    number = clip.do("one", drawn)
    while drawn.loose_ends:
        drawn = drawing.carried_on(clip.dataset, recording, drawn, number)
        number = clip.do("one", drawn)
    assert ledger.covers(drawn.boxes, [(frame, *badge_at(frame)) for frame in range(FRAMES)])
    assert max((x1 - x0) * (y1 - y0) for _, x0, y0, x1, y1 in drawn.boxes) < 3 * 24 * 24
    assert [x.number for x in clip.ledger.in_force()] == [number]
    pixels = clip.pixels()
    assert not any(shows(pixels, frame, badge_at(frame)) for frame in range(FRAMES))


def test_a_correction_adds_at_once_and_shrinks_only_with_a_second_person(clip):
    recording = clip.record.recording
    old = drawing.draw(clip.dataset, recording, "face", (100, *BOX))
    first = clip.do("one", old)
    key = drawing.draw(clip.dataset, recording, "face", (130, *TRACKS[1]))
    clip.do("one", drawing.corrected(old, first, key))
    pixels = clip.pixels()
    assert not shows(pixels, 130, BOX) and not shows(pixels, 130, TRACKS[1])
    clip.vote("two", additions=[first])
    pixels = clip.pixels()
    assert shows(pixels, 130, BOX) and not shows(pixels, 130, TRACKS[1])
    assert not shows(pixels, 100, BOX) and shows(pixels, 100, TRACKS[1])
    with pytest.raises(ConflictError, match="corrected or removed"):
        clip.do("two", drawing.trimmed(old, first, 90, 110))


def test_a_blank_keeps_the_length_and_takes_sound_and_sensors_and_a_mute_only_sound(clip):
    path = recording_path(clip.uid, "imu.parquet")
    clip.dataset.write_table(path, pa.table({"time_s": np.arange(-10, 900) / 100}))
    sensors = {"sensors": Sensors(imu_path=path, gaze_path=path)}
    clip.dataset.change_record(clip.uid, lambda record: record.model_copy(update=sensors))
    clip.do("one", Hide(kind="blank", start_frame=0, end_frame=60, note="a private name"))
    clip.do("one", Hide(kind="mute", start_frame=120, end_frame=150))
    pixels, done = clip.pixels(), clip.record.render
    assert len(pixels) == FRAMES and pixels[:60].max() <= 2 and shows(pixels, 60, BOX)
    assert shows(pixels, 130, BOX) and "private" not in done.model_dump_json()
    sound = np.abs(read_sound(clip.dataset.url(done.video_path)))
    loud = [sound[48000 * s + 4000 : 48000 * s + 44000].max() > 0.01 for s in range(6)]
    assert loud == [False, False, True, True, False, True]
    for table in map(clip.dataset.read_table, (done.imu_path, done.gaze_path)):
        assert table["time_s"].to_pylist() == [n / 100 for n in range(200, 900)]


def test_an_edit_encodes_and_unwatches_only_its_segment(clip, monkeypatch):
    clip.watch("one")
    clip.do("one", Draw(label="face", boxes=((250, *BOX),)))
    with pytest.raises(UsageError, match="not rendered yet"):
        clip.approve("one")
    encoded, real = [], render.pictures
    monkeypatch.setattr(render, "pictures", lambda *x: encoded.append(x[2]) or real(*x))
    clip.dataset.write(others := work_path(clip.uid, "notes-of-a-scan"), b"x")
    publish(clip.dataset, clip.uid, sweep=False)
    assert encoded == [range(240, FRAMES)] and clip.dataset.files("work") == [others]
    with pytest.raises(UsageError, match="Only 88%"):
        clip.approve("one")
    clip.watch("two", 240)
    assert clip.approve("two").review.approval.watched_by == ("one", "two")
    assert clip.record.status == "approved"


@pytest.mark.parametrize(
    "change", [DRAWN, Withhold(), Hide(kind="mute", start_frame=0, end_frame=9)]
)
def test_any_change_voids_the_approval_and_undoing_it_does_not_bring_it_back(clip, change):
    clip.watch("one")
    approved = clip.approve("one").render
    number = clip.do("one", change)
    assert clip.record.status == "needs_review"
    clip.vote("one", additions=[number])
    clip.vote("two", additions=[number])
    record = publish(clip.dataset, clip.uid)
    assert record.render.revision == approved.revision and record.status == "needs_review"


def test_a_change_of_consent_voids_the_approval_for_good(clip):
    clip.watch("one")
    clip.approve("one")
    for consent in ("faces", "masked"):
        clip.set_facts(consent=consent)
        assert publish(clip.dataset, clip.uid).status == "needs_review"


def test_sound_that_is_to_be_released_must_be_reviewed(clip):
    clip.watch("one")
    clip.set_facts(audio=True)
    with pytest.raises(UsageError, match="Only 0%"):
        clip.approve("one")


def test_two_people_get_a_conflict_and_nothing_is_lost_or_done_twice(clip):
    clip.do("one", DRAWN, seen=0, request="first")
    assert clip.do("one", DRAWN, seen=0, request="first") == 1
    with pytest.raises(ConflictError, match="one changed this recording"):
        clip.vote("two", tracks=[0], seen=0)
    spans = [Hide(kind="mute", start_frame=n, end_frame=n + 1) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda span: clip.do(f"user{span.start_frame}", span), spans))
    ledger._recent.clear()
    assert len(wanted_revision(clip.dataset, clip.record).muted) == 12


def test_an_altered_decision_stops_the_render(clip):
    clip.do("one", DRAWN)
    path = log_path(clip.uid, clip.record.review.head)
    clip.dataset.write(path, clip.dataset.read(path).replace(b'"one"', b'"two"'))
    ledger._recent.clear()
    with pytest.raises(RecordingError, match="missing or altered"):
        publish(clip.dataset, clip.uid)


def test_an_audit_needs_a_second_person_and_a_leak_sends_the_recording_back(clip):
    def audit(name, frame, leak):
        plan = auditing(name, clip.record.render.video_sha256, frame, leak)
        return decide(clip.dataset, clip.uid, Sender(name), plan)

    clip.watch("one")
    record = clip.approve("one")
    frames = clip.ledger.sample
    assert list(frames) == sample(record.review.approval, record.render, FRAMES)
    assert [frame // 54 for frame in frames] == [0, 1, 2, 3, 4]
    with pytest.raises(UsageError, match="somebody else"):
        audit("one", frames[0], False)
    audit("two", frames[0], False)
    audit("two", frames[0], False)
    record = audit("two", frames[1], True)
    assert record.status == "needs_review" and record.review.sent_back
    assert (leak_rate([record]).frames, leak_rate([record]).leaks) == (2, 1)
    elsewhere = Draw(label="face", boxes=((frames[1] + 1, *BOX),))
    clip.do("one", elsewhere, Hide(kind="mute", start_frame=0, end_frame=FRAMES))
    clip.vote("one", additions=[clip.ledger.in_force("leak")[0].number])
    clip.watch("one")
    with pytest.raises(UsageError, match="found a leak"):
        clip.approve("one")
    clip.do("one", Draw(label="face", boxes=((frames[1], *BOX),)))
    clip.watch("one")
    assert not clip.approve("one").review.sent_back and leak_rate([clip.record]).leaks == 1


@pytest.mark.parametrize(("leaks", "frames"), [(0, 5), (3, 360), (7, 7)])
def test_the_interval_is_wilsons(clip, leaks, frames):
    rate = leak_rate([with_review(clip.record, audited_frames=frames, audit_leaks=leaks)])
    expected = binomtest(leaks, frames).proportion_ci(method="wilson")
    assert (rate.low, rate.high) == pytest.approx((expected.low, expected.high), abs=1e-6)
    assert leak_rate([clip.record]) is None


def test_pieces_of_one_object_share_a_card_that_pictures_each(clip):
    places = [TRACKS[0]] * 7 + [TRACKS[1]]
    rows = [
        (10 * track + n, track, "face", *box, "model", 0.9 - track / 10 if n == 2 else None)
        for track, box in enumerate(places)
        for n in range(5)
    ]
    scanned_as(clip.dataset, clip.uid, "pieces", TRACKS)
    table = pa.table(list(zip(*rows, strict=True)), MASKS)
    clip.dataset.write_table(clip.record.scan.masks_path, table)
    found = cards(clip.dataset, clip.record)
    assert found[0].tracks == (7,) and len(found) == 3
    assert sorted(track for card in found for track in card.tracks) == list(range(8))
    for card in found:
        assert len(card.tracks) <= PICTURES
        assert {box[0] // 10 for box in card.shown} == set(card.tracks)


def test_no_card_offers_a_mask_that_it_cannot_picture(clip):
    assert len(cards(clip.dataset, clip.record)) == 2
    clip.set_facts(remove_s=((0, 0.9),))  # the masks go on for three more frames
    assert not cards(clip.dataset, clip.record)


def test_cards_are_cut_by_the_scan_and_what_the_wearer_removes_is_erased(dataset, monkeypatch):
    (record,) = dataset.records()
    found = cards(dataset, record)
    with monkeypatch.context() as patched:
        patched.setattr("egoveil.transforms.review.unmasked.pictures", None)  # no decoding
        assert found and sheet(dataset, record, found).startswith(b"\xff\xd8")
    facts = {"facts": record.facts.model_copy(update={"remove_s": ((0, 1),)})}
    dataset.change_record(record.video_uid, lambda record: record.model_copy(update=facts))
    publish(dataset, record.video_uid)
    (path,) = (path for path in dataset.files("recordings") if "/crops/" in path)
    assert min(dataset.read_table(path)["frame"].to_pylist()) >= 30


def test_a_weak_detection_outside_every_mask_is_the_likeliest_miss(clip):
    rows = [(frame, "face", *TRACKS[0], NEARLY, False) for frame in (3, 6, 9, 12)]
    rows += [(frame, "face", *BOX, NEARLY, False) for frame in (198, 201, 204)]
    table = pa.table(list(zip(*rows, strict=True)), SIGHTINGS)
    clip.dataset.write_table(clip.record.scan.sightings_path, table)
    misses = likely_misses(clip.dataset, clip.record)
    assert misses[0].start <= 201 < misses[0].end and misses[0].reason == WEAK
    assert {box[1:] for box in misses[0].where} == {BOX}
    assert sum(miss.end - miss.start for miss in misses) <= FRAMES / 5


def test_one_thing_in_view_for_long_does_not_crowd_out_a_brief_one(clip):
    rows = [(frame, "face", *BOX, NEARLY, False) for frame in range(60, 240, 3)]
    table = pa.table(
        list(zip(*rows, (258, "face", *TRACKS[1], NEARLY, False), strict=True)), SIGHTINGS
    )
    clip.dataset.write_table(clip.record.scan.sightings_path, table)
    first, second, *_ = likely_misses(clip.dataset, clip.record)
    assert 60 <= first.start < 240 and (258, *TRACKS[1]) in second.where


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40))))
def test_watched_spans_merge_to_the_same_frames(spans):
    frames = [frame for span in merged(spans) for frame in range(*span)]
    assert frames == sorted({frame for span in spans for frame in range(*span)})
