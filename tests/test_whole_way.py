"""The README's way from a card to a release and back out, with real commands and servers."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from egoveil.reader import open_release
from egoveil.transforms import demo
from egoveil.transforms.evaluate import evaluate
from egoveil.transforms.release.verify import verify
from tests.portal_tools import PASSWORD
from tests.release_tools import film, holding
from tests.tools import egoveil

expect.set_options(timeout=120_000)


def command(*arguments, status=0, **options):
    done = egoveil(*arguments, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@contextmanager
def portal(dataset):
    """The one-time link for its administrator."""
    serve = [sys.executable, "-u", "-m", "egoveil", "serve", "--dataset", dataset, "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(re.search(r"http\S+", x)[0] for x in server.stdout if "/welcome/" in x)
        finally:
            server.terminate()


def review(page, name):
    page.goto("/review")
    while not page.get_by_role("link", name=name).count():  # until the portal has seen the run
        page.wait_for_timeout(500)
        page.reload()
    page.get_by_role("link", name=name).click()
    expect(page.locator("#cards")).to_have_attribute("aria-busy", "false")
    for key, words in [
        ("3", "frame 0"),
        ("u", "All of it has been watched"),
        ("a", "Approve this video?"),
    ]:
        page.keyboard.press(key)
        expect(page.get_by_text(words).filter(visible=True).first).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#stage")).to_have_text("Approved")


def test_upload_run_review_features_release_verify_withdraw(
    s3_url, new_page, tmp_path, monkeypatch
):
    pytest.importorskip("torch", reason="needs the features extra")
    from tests.slowfast_tools import write_weights

    monkeypatch.setenv("EGOVEIL_ACCOUNTS", str(tmp_path / "accounts.sqlite"))
    (card := tmp_path / "card").mkdir()
    street, labels = card / "secret-street.mp4", tmp_path / "labels.csv"
    demo.film(street, labels, seed=1, frames=20, size=(640, 360))
    film(card / "unreviewed.mov", 5)
    dataset, public = ("--dataset", f"{s3_url}/study"), f"{s3_url}/public"

    command("upload", card, "--template")
    sheet = (card / "recordings.csv").read_bytes()
    sheet = sheet.replace(b".mp4,,", b".mp4,wearer-ann,masked").replace(
        b".mov,,", b".mov,bo,masked"
    )
    (card / "recordings.csv").write_bytes(sheet)
    with portal(dataset[1]) as link:
        server = link.partition("/welcome/")[0]
        page = new_page(server)
        page.goto(link)
        page.get_by_label("Name").fill("reviewer-rhea")
        page.get_by_label("Password").fill(PASSWORD)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.goto("/uploads")
        page.fill("#site", "north")
        page.click("#make-token")
        expect(page.locator("#new-token")).to_be_visible()
        token = {"EGOVEIL_TOKEN": page.inner_text("#new-token pre")}
        sent = command("upload", card, "--server", server, env=os.environ | token)
        assert "Sent 2 recordings for north" in sent
        command("run", *dataset, "--workers", 1)
        review(page, street.name)

    weights = write_weights(tmp_path / "weights.pyth")  # the real network, with seeded numbers
    options = "--approved", "--weights", weights, "--precision", "float32", "--workers", 1
    command("features", *dataset, *options)
    weights.unlink()
    released = command("release", *dataset, "--to", public, "--workers", 1)
    assert re.search(r"no current approval.*\n.*unreviewed\.mov", released)
    assert "is sound: 1 video" in command("verify", public)
    (video,) = release = open_release(public)
    shown = evaluate(street, release.store.url(video.row["video_path"]), labels).labels
    assert shown["face"].sightings > 10 and shown["face"].hidden > 0.9
    assert video.features().shape == (1, 2304)
    assert not holding(public, "secret-", "wearer-ann", "rhea")

    command("withdraw", *dataset, "--participant", "wearer-ann", "--purge", input="yes\n")
    assert not holding(s3_url, "secret-", "wearer-ann")
    assert holding(s3_url, video.uid) == [
        "study/manifests/videos.parquet",
        "study/withdrawals.json",
    ]
    assert [(x.faults, x.videos) for x in verify(public)] == [((), 0)]
