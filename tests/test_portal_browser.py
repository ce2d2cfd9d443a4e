"""The reviewer's work in a real browser."""

import re

import pytest
from playwright.sync_api import expect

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

        opened.accounts = app.state.portal.accounts
        yield opened


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def see(page, words):
    expect(page.get_by_text(words).filter(visible=True).first).to_be_visible()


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
    expect(one.locator("#cards[aria-busy=false] .card")).to_have_count(2)
    press(one, "x", "x")
    expect(one.locator(".card.warn")).to_have_count(2)
    press(one, "z")
    see(one, "Undone.")
    press(one, "q")
    see(one, "Needs a second person")
    assert clip.ledger.waiting("first") == [0] and clip.record.current_render

    two = open_review("two")
    see(two, "one: not a face")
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
    see(one, "Sent back")
    one.goto("/review")
    see(one, "1 of 3 frames")
    assert clip.record.status == "needs_review"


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
    see(page, "Doing nothing keeps a mask")
    page.route("**/decisions", lambda route: route.abort())
    press(page, "x")
    see(page, "Not saved: The server does not answer.")
    assert clip.ledger.number == 0
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    see(page, "1 decision is kept in this browser")
    page.unroute("**/decisions")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert clip.ledger.waiting("first") == [0]

    page.route("**/work", lambda route: route.abort())  # so that it does not hear of the other
    clip.vote("two", "keep", tracks=[0])
    press(page, "ArrowRight", "x")
    see(page, "Not saved: two changed this recording")
    press(page, "Tab", "Enter")
    expect(page.locator("#saving")).to_have_text("Saved")
    assert clip.ledger.waiting("first") == [1]
