"""The reviewer's work in a real browser."""

import re

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from egoveil.manifests.decisions import Draw
from egoveil.manifests.scan_tables import SIGHTINGS
from egoveil.portal.app import create_app
from egoveil.transforms.revision import wanted_revision
from tests.portal_tools import PASSWORD, serving
from tests.review_tools import BIT_PX, BITS, FRAMES, HEIGHT, TRACKS, WIDTH, badge_at, shows

expect.set_options(timeout=60_000)

# The number that the picture on screen shows.
READ_NUMBER = f"""() => {{
  const context = new OffscreenCanvas({WIDTH}, {HEIGHT}).getContext("2d");
  context.drawImage(document.querySelector("video"), 0, 0);
  const bit = (n) => context.getImageData((n + 0.5) * {BIT_PX}, 8, 1, 1).data[0] > 128;
  return [...Array({BITS}).keys()].reduce((sum, n) => sum + (bit(n) << n), 0);
}}"""
NOTE_SPEEDS = """() => {
  window.speeds = [];
  document.querySelector("video").onratechange = (e) => window.speeds.push(e.target.playbackRate);
}"""
NOTE_OUTLINES = """() => {
  const context = document.querySelector("#screen canvas").getContext("2d");
  context.clearRect = () => (window.outlines = new Set());
  context.strokeRect = (x, y, w, h) => window.outlines.add([x, y, x + w, y + h].join());
}"""


@pytest.fixture
def open_review(clip, new_page):
    app = create_app(clip.dataset)
    with serving(app) as url:

        def opened(name=None):
            page = new_page(url, app.state.portal, name)
            page.goto(f"/review/{clip.uid}")
            if name:
                expect(page.locator("#stage")).to_be_visible()
            return page

        opened.url = url
        opened.accounts = app.state.portal.accounts
        yield opened


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def see(page, words):
    expect(page.get_by_text(words).filter(visible=True).first).to_be_visible()


def pictured(page):
    expect(page.locator("#cards[aria-busy=false] .card")).to_have_count(len(TRACKS))


def at_frame(page, frame):
    expect(page.locator("#clock")).to_contain_text(re.compile(f"frame {frame}$"))


def drag(page, corners):
    screen = page.locator("#screen").bounding_box()
    scale = min(screen["width"] / WIDTH, screen["height"] / HEIGHT)
    left = screen["x"] + (screen["width"] - WIDTH * scale) / 2
    top = screen["y"] + (screen["height"] - HEIGHT * scale) / 2
    page.mouse.move(left + corners[0] * scale, top + corners[1] * scale)
    page.mouse.down()
    page.mouse.move(left + corners[2] * scale, top + corners[3] * scale)
    page.mouse.up()


def test_from_signing_in_to_the_approved_pixels_and_their_audit(clip, open_review):
    open_review.accounts.add("one", "reviewer", ["North"], PASSWORD)
    one = open_review()
    one.get_by_label("Name").fill("one")
    one.get_by_label("Password").fill(PASSWORD)
    press(one, "Enter")
    pictured(one)
    for _ in range(2):  # a key that is held down rejects one card
        one.keyboard.down("x")
    one.keyboard.up("x")
    expect(one.locator(".card.warn")).to_have_count(1)
    assert clip.ledger.number == 1
    press(one, "x")
    expect(one.locator(".card.warn")).to_have_count(2)
    press(one, "z")
    see(one, "Undone.")
    press(one, "q")
    see(one, "Needs a second person")
    assert clip.ledger.waiting("first") == [0] and clip.record.current_render

    two = open_review("two")
    see(two, "one: not a face")
    pictured(two)
    press(two, "x")
    see(two, "Mask removed")
    press(two, "3", *["Shift+ArrowRight"] * 4)
    at_frame(two, 120)
    drag(two, badge_at(120))
    see(two, "Hidden from 0:00.0 to 0:09.0")
    expect(two.locator("#rendering")).to_be_hidden()
    press(two, "a")
    see(two, "of this render has been watched")
    press(two, "u")
    see(two, "All of it has been watched")
    press(two, "a")
    see(two, "Approve this video?")
    press(two, "Enter")
    expect(two.locator("#stage")).to_have_text("Approved")

    assert clip.record.status == "approved" and clip.record.review.approval.reviewer == "two"
    assert clip.record.review.active_s > 0
    pixels = clip.pixels()
    assert all(shows(pixels, frame, TRACKS[0]) for frame in range(30))
    assert not any(shows(pixels, frame, TRACKS[1]) for frame in range(30))
    assert not any(shows(pixels, frame, badge_at(frame)) for frame in range(FRAMES))

    one.goto(f"/audit/{clip.uid}")
    for number, key in enumerate(["Space", "Space", "l"]):
        see(one, f"Frame {number + 1} of 5")
        assert one.evaluate(READ_NUMBER) == clip.ledger.sample[number]
        press(one, key)
    one.keyboard.type("a sign\n")
    see(one, "Sent back")
    one.goto("/review")
    see(one, "1 of 3 frames")
    assert clip.record.status == "needs_review"
    two.reload()
    see(two, "in an audit: a sign")


def test_by_keys_alone_steps_are_exact_and_outlines_are_what_is_rendered(clip, open_review):
    page = open_review("one")
    see(page, "Doing nothing keeps a mask")
    press(page, "3", *["Shift+ArrowRight"] * 7)
    at_frame(page, 210)
    press(page, "d", "ArrowUp", "Shift+ArrowRight", "l", "l", "Enter")
    see(page, "Hidden from")
    see(page, "Box: screen")
    press(page, "i", "ArrowRight", "ArrowRight", "m")
    page.keyboard.type("a surname\n")
    see(page, "one: a surname")
    expect(page.locator("#rendering")).to_be_hidden()
    revision = wanted_revision(clip.dataset, clip.record)
    assert [(span.start_frame, span.end_frame) for span in revision.muted] == [(210, 213)]

    page.evaluate(NOTE_OUTLINES)
    press(page, "o")
    frame = 212
    for key, step in [("Shift+ArrowRight", 30), *[("ArrowLeft", -1)] * 4, ("ArrowRight", 1)]:
        press(page, key)
        at_frame(page, frame := frame + step)
        assert page.evaluate(READ_NUMBER) == frame
        filled = [",".join(map(str, box[1:])) for box in revision.boxes_in(range(frame, frame + 1))]
        while not (outlines := page.evaluate("[...window.outlines]")):
            page.wait_for_timeout(50)
        assert outlines == filled


def test_the_page_says_what_is_not_saved_and_keeps_it(clip, open_review):
    page = open_review("one")
    pictured(page)
    page.route("**/decisions", lambda route: route.abort())
    press(page, "x")
    see(page, "Not saved: The server does not answer.")
    assert clip.ledger.number == 0
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "q")
    see(page, "this browser still holds decisions")
    page.get_by_text("Open it and send them").click()
    see(page, "1 decision is kept in this browser")
    page.unroute("**/decisions")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert clip.ledger.waiting("first") == [0]

    pictured(page)
    page.route("**/work", lambda route: route.abort())  # so that it does not hear of the other
    see(page, "What you watch is not being saved")
    clip.vote("two", "keep", tracks=[0])
    press(page, "ArrowRight", "x")
    see(page, "Not saved: two changed this recording")
    press(page, "Tab", "Enter")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert clip.ledger.waiting("first") == [1]

    page.route("**/decisions", lambda x: x.fulfill(status=400, json={"error": "No."}), times=1)
    press(page, "k", "ArrowLeft", "x")
    expect(page.locator(".card.warn")).to_have_count(2)
    see(page, "Not saved: No.")  # although a later decision was saved


def test_sound_that_is_to_be_released_counts_only_when_it_is_played(clip, open_review):
    clip.set_facts(audio=True)
    clip.watch("one", 0, 240)
    page = open_review("one")
    press(page, "3", "v", *["Shift+ArrowRight"] * 8)
    at_frame(page, 240)
    press(page, "Space")
    at_frame(page, FRAMES - 1)
    press(page, "a")
    see(page, "Only 88% of this render")
    press(page, "u")
    see(page, "All of it has been watched")


def test_watching_slows_down_for_likely_misses(clip, open_review):
    rows = [(frame, "face", *badge_at(frame), 0.9, False) for frame in range(40, FRAMES, 50)]
    table = pa.table(list(zip(*rows, strict=True)), SIGHTINGS)
    clip.dataset.write_table(clip.record.scan.sightings_path, table)
    page = open_review("one")
    expect(page.locator("#misses-tab")).to_contain_text("5 left")
    press(page, "3", "ArrowDown")
    page.evaluate(NOTE_SPEEDS)
    press(page, "u")
    see(page, "All of it has been watched")
    assert 1 in page.evaluate("window.speeds")
    expect(page.locator("#misses-tab")).not_to_contain_text("5 left")


def test_correcting_blanking_and_withholding_by_keys(clip, open_review):
    clip.do("two", Draw(label="face", boxes=tuple((n, 80, 24, 104, 48) for n in range(250, 260))))
    page = open_review("one")
    press(page, "3", "e")
    at_frame(page, 250)
    press(page, "c", "ArrowRight", "Enter")
    see(page, "Removal needs a second person")
    press(page, "Escape", "End", "i", "ArrowLeft", "b")
    page.keyboard.type("a letter\n")
    see(page, "one: a letter")
    press(page, "w", "Enter")
    expect(page.locator("#stage")).to_have_text("Withheld")
    press(page, "z")
    see(page, "It stays hidden until a second person agrees")
    revision = wanted_revision(clip.dataset, clip.record)
    assert [(span.start_frame, span.end_frame) for span in revision.blanked] == [(268, 270)]
    assert len(revision.boxes_in(range(250, 251))) == 2 and clip.record.review.withheld


def test_the_first_administrator_invites_a_reviewer_and_that_is_recorded(open_review, new_page):
    page = new_page(open_review.url)
    page.goto(f"/welcome/{open_review.accounts.first_link()}")
    page.get_by_label("Name").fill("boss")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Enter")
    page.get_by_role("link", name="People").click()
    page.wait_for_url("**/people")
    page.get_by_label("Name").fill("one")
    page.get_by_role("textbox", name="Sites").fill("South")
    press(page, "Enter")
    expect(page.get_by_label("Link")).to_have_value(re.compile("/welcome/"))
    assert open_review.accounts.invited(page.get_by_label("Link").input_value()[-43:]) == "one"
    page.reload()
    page.get_by_role("button", name="Change").click()
    page.locator("#rights").get_by_role("textbox").fill("North, East")
    press(page, "Enter")
    expect(page.get_by_role("cell", name="East, North", exact=True)).to_be_visible()
    assert [tuple(row)[1:] for row in open_review.accounts.changes(3)] == [
        ("boss", "one", "Changed to reviewer, East, North"),
        ("boss", "one", "Made a password link"),
        ("boss", "one", "Added as reviewer, South"),
    ]
