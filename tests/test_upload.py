"""`egoveil upload` against a real portal, with a folder and with S3 behind it."""

import errno
import hashlib
import shutil
import time
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from egoveil import partner, storage
from egoveil.errors import EgoveilError, UsageError
from egoveil.manifests import uploads
from egoveil.manifests.pseudonyms import pseudonyms_of
from egoveil.manifests.withdrawals import Withdrawal, change_withdrawal
from egoveil.partner import sending
from egoveil.portal.uploads import batches, files, tokens
from egoveil.storage import s3
from tests.portal_tools import client_for
from tests.s3 import free_ports
from tests.upload_tools import HEADER, PART, card, fill, receiving

BATCH = "b" * 32


@pytest.fixture
def site(tmp_path, monkeypatch):
    with receiving(tmp_path / "dataset", tmp_path, monkeypatch) as served:
        yield served


@pytest.fixture
def any_site(place, tmp_path, monkeypatch):
    with receiving(place, tmp_path, monkeypatch) as served:
        yield served


@pytest.fixture
def s3_site(versioned_s3_url, tmp_path, monkeypatch):
    with receiving(versioned_s3_url, tmp_path, monkeypatch) as served:
        yield served


class CutError(Exception):
    pass


def upload_until(site, folder, sent_bytes):
    class Cutting(sending.Progress):
        def sent(self, url, size_bytes):
            super().sent(url, size_bytes)
            if self.sent_bytes >= sent_bytes:
                raise CutError

    with pytest.raises(CutError):
        site.upload(folder, parallel=1, progress=Cutting())


def offer(*paths, content=b"x", **facts):
    digest = uploads.digest_of([hashlib.sha256(content).hexdigest()])
    videos = [{"path": path, "size_bytes": len(content), "digest": digest} for path in paths]
    facts = {"participant_id": "P1", "consent": "masked"} | facts
    return {"camera": "video", "videos": videos, "facts": facts}


def announce(client, *paths, **options):
    return client.post(f"/batches/{BATCH}/recordings", json=offer(*paths, **options))


def test_a_cut_upload_is_invisible_and_resumes_with_only_what_is_missing(any_site, tmp_path):
    folder = card(tmp_path / "card", parts=3, a=100)
    upload_until(any_site, folder, 2 * PART + 200)
    assert any_site.visible() == {}  # though a.mp4 is all there
    sent = any_site.upload(folder)
    assert (sent.new, sent.sent_bytes) == (2, PART - 1000)
    assert any_site.visible() == {path.name: path.read_bytes() for path in folder.glob("*.mp4")}
    hashes = {x.name: x.sha256s for x in uploads.held(any_site.dataset)}
    assert hashes["long.mp4"] == (storage.sha256(str(folder / "long.mp4")),)


def test_duplicates_are_skipped_and_a_corrected_row_replaces_the_old(any_site, tmp_path):
    folder = card(tmp_path / "card", a=100, b=200)
    any_site.upload(folder)
    shutil.copy(folder / "a.mp4", folder / "copy.mp4")
    rows = "a.mp4,P1,masked\ncopy.mp4,P1,masked\nb.mp4,P2,none"
    sent = any_site.upload(fill(folder, {"recordings.csv": f"{HEADER}\n{rows}"}))
    assert (sent.new, sent.corrected, sent.known, sent.sent_bytes) == (0, 1, 2, 0)
    said = {name: (x.site, x.participant_id, x.consent) for name, x in any_site.facts().items()}
    assert said == {"a.mp4": ("Bristol", "P1", "masked"), "b.mp4": ("Bristol", "P2", "none")}
    assert [len(upload.statements) for upload in uploads.held(any_site.dataset)] == [1, 1]


def test_sidecars_eye_videos_and_other_columns_never_leave_the_site(site, tmp_path):
    wanted = {"GX010007.MP4": 10, "core/world.mp4": 11, "core/world_timestamps.npy": 12}
    wanted |= {"core/gaze.pldata": 0}
    private = ("GL010007.LRV", "GX010007.THM", "core/eye0.mp4", "core/user_info.csv", ".bin/x.mp4")
    sheets = {
        "recordings.csv": f"{HEADER},notes\nGX010007.MP4,P1,masked,SECRET\ncore,P1,masked",
        "participants.csv": "participant_id,age,e-mail\nP1,34,SECRET\nSECRET,35",
    }
    folder = fill(tmp_path / "card", wanted | dict.fromkeys(private, "SECRET") | sheets)
    assert site.upload(folder).new == 2
    assert site.visible().keys() == {path.split("/")[-1] for path in wanted}
    assert site.facts()["world.mp4"].person.age == "34"
    stored = b"".join(map(site.dataset.read, site.dataset.files()))
    assert b"SECRET" not in stored
    assert bytes(tmp_path) not in stored

    assert site.upload(fill(folder, {"core/gaze.pldata": 13})).new == 1
    assert (len(uploads.held(site.dataset)), len(site.visible()["gaze.pldata"])) == (2, 13)

    bare = {"walk.mp4": (folder / "core/world.mp4").read_bytes()}
    site.upload(fill(tmp_path / "bare", bare | {"recordings.csv": f"{HEADER}\nwalk.mp4,P1,none"}))
    assert (len(uploads.held(site.dataset)), len(site.visible()["gaze.pldata"])) == (2, 13)
    assert site.facts()["world.mp4"].consent == "none"


def test_a_folder_with_a_problem_sends_nothing(site, tmp_path):
    rows = f"{HEADER},site\na.mp4,P1,masked,bristol\nb.mp4,P1,masked,Catania"
    sent = site.upload(fill(tmp_path / "card", {"a.mp4": 1, "b.mp4": 2, "recordings.csv": rows}))
    (problem,) = sent.checked.problems
    assert "row 3, column site: it is Catania, but this upload is for Bristol" in problem
    assert (sent.ok, uploads.held(site.dataset)) == (False, [])


def test_with_s3_parts_go_to_short_lived_addresses_and_not_through_the_portal(
    s3_site, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "take_part", None)
    assert s3_site.upload(card(tmp_path / "card", a=100)).new == 1
    with s3_site.client() as client:
        upload_id = announce(client, "b.mp4").json()["id"]
        (part,) = client.post(f"/files/{upload_id}/0").json()["parts"]
        assert parse_qs(urlsplit(part["url"]).query)["X-Amz-Expires"] == ["900"]
        assert httpx.put(part["url"], content=b"y").is_success
        assert "wrong SHA-256" in client.post(f"/files/{upload_id}/0").json()["error"]
        assert not any(path.endswith("b.mp4") for path in s3_site.dataset.files())
        assert client.post(f"/files/{upload_id}/0").json()["missing_bytes"] == 1


def test_a_bucket_that_partners_cannot_reach_is_filled_by_the_portal(
    s3_site, tmp_path, monkeypatch
):
    closed = f"http://127.0.0.1:{free_ports(1)[0]}/part"
    monkeypatch.setattr(s3, "part_address", lambda *_: closed)
    s3_site.upload(folder := card(tmp_path / "card", a=100))
    assert s3_site.visible() == {"a.mp4": (folder / "a.mp4").read_bytes()}


def test_bytes_spoilt_on_the_way_are_sent_again(any_site, tmp_path, monkeypatch):
    real, faults = sending.chunks, [[bytes(100)]]
    monkeypatch.setattr(sending, "chunks", lambda *x: faults.pop() if faults else real(*x))
    assert any_site.upload(folder := card(tmp_path / "card", a=100)).sent_bytes == 200
    assert any_site.visible() == {"a.mp4": (folder / "a.mp4").read_bytes()}


def test_a_file_that_changes_while_it_is_sent_is_refused(site, tmp_path):
    class Changing(sending.Progress):
        def hashed(self, size_bytes):
            fill(tmp_path / "card", {"a.mp4": bytes(100)})

    with pytest.raises(EgoveilError, match=r"a\.mp4: it changed while"):
        site.upload(card(tmp_path / "card", a=100), progress=Changing())
    assert site.visible() == {}


def test_the_server_refuses_what_our_senders_would_not_send(site):
    with site.client() as client:
        for paths, facts, words in [
            (["../a.mp4"], {}, "leaves the folder"),
            (["/a.mp4"], {}, "leaves the folder"),
            (["C:/a.mp4"], {}, "leaves the folder"),
            (["..\\a.mp4"], {}, "backslash"),
            ([".partial/a.mp4"], {}, "hidden"),
            (["a" * 300 + ".mp4"], {}, "too long"),
            (["a.mp4", "A.MP4"], {}, "named twice"),
            (["a.mp4", "a.mp4/b.mp4"], {}, "named twice"),
            (["wearer.json"], {}, "is not taken"),
            (["a.mp4"], {"consent": None}, "needs a participant_id and a consent"),
            (["a.mp4"], {"remove_s": [[2, 1]]}, "spans"),
            (["a.mp4"], {"site": "Catania"}, "its row is for Catania"),
        ]:
            assert words in announce(client, *paths, **facts).json()["error"]
        assert uploads.held(site.dataset) == []
        upload_id = announce(client, "a.mp4").json()["id"]
        assert "their rows differ" in announce(client, "b.mp4", consent="faces").json()["error"]
        client.post(f"/files/{upload_id}/0")
        part = f"/parts/{upload_id}/0/0?sha256={hashlib.sha256(b'x').hexdigest()}"
        assert [client.put(part, content=x).status_code for x in (b"y", b"xx", b"")] == [
            409,
            413,
            409,
        ]
        closing = client.post(f"/batches/{BATCH}", json={"uploads": [upload_id]})
        assert "has not all arrived" in closing.json()["error"]


def test_one_site_can_neither_touch_nor_detect_anothers_upload(site, tmp_path):
    site.upload(folder := card(tmp_path / "card", a=100))
    (upload,) = uploads.held(site.dataset)
    token = tokens.add_token(site.portal.accounts, "Catania")
    with site.client(token) as other:
        assert other.post(f"/files/{upload.id}/0").status_code == 404
        assert other.post(f"/files/{upload.id}/0?site=Bristol").status_code == 403
        assert other.put(f"/parts/{upload.id}/0/0?sha256=0", content=b"x").status_code == 404
        assert other.post(f"/batches/{BATCH}", json={"uploads": [upload.id]}).status_code == 404
    with client_for(site.portal, site.url, "cat", "partner", ["Catania"]) as partner_page:
        text = partner_page.get("/uploads").text
        assert "a.mp4" not in text
        assert "Bristol" not in text
        revoking = partner_page.post(f"/api/uploads/tokens/{site.token[:8]}/revoke")
        assert revoking.status_code == 404
    assert site.upload(folder, token=token).sent_bytes == 100


def test_tokens_end_when_revoked_expired_or_their_maker_leaves(site, tmp_path, monkeypatch):
    accounts = site.portal.accounts
    with client_for(site.portal, site.url, "bo", "partner", ["Bristol"]) as page:
        own = page.post("/api/uploads/tokens", json={}).json()["token"]
        assert page.post("/api/uploads/tokens", json={"site": "Catania"}).status_code == 403
    with site.client(own) as client:
        assert client.get("/site").json() == {"site": "Bristol"}
        assert client.post("/tokens", json={}).status_code == 401
    accounts.change(replace(accounts.user("bo"), disabled=True))
    tokens.revoke_token(accounts, site.token[:8])
    with monkeypatch.context() as long_ago:
        long_ago.setattr(time, "time", lambda: 1e9)
        expired = tokens.add_token(accounts, "Bristol")
    for token in (own, site.token, expired, "wrong"):
        with pytest.raises(EgoveilError, match="wrong, revoked or expired"):
            site.upload(card(tmp_path / "card", a=1), token=token)
    assert own.encode() not in accounts.path.read_bytes()


def test_a_wrong_address_is_said_at_once(tmp_path):
    with pytest.raises(UsageError, match="unencrypted"):
        partner.upload(tmp_path, "http://portal.invalid", "token")
    with pytest.raises(EgoveilError, match="cannot be reached"):
        partner.upload(tmp_path, f"http://127.0.0.1:{free_ports(1)[0]}", "token")


@pytest.mark.parametrize("noticed", ["beforehand", "while writing"])
def test_a_full_disk_is_said_and_the_upload_goes_on_later(site, tmp_path, monkeypatch, noticed):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        if noticed == "beforehand":
            full.setattr(files, "SPARE_BYTES", 1 << 60)
        else:
            full.setattr(storage.folder, "put_part", fail)
        with pytest.raises(EgoveilError, match="server's disk is full"):
            site.upload(card(tmp_path / "card", a=100))
    assert site.visible() == {}
    assert site.upload(tmp_path / "card").new == 1


def test_abandoned_parts_are_cleared_away_and_whole_uploads_stay(any_site, tmp_path):
    dataset = any_site.dataset
    any_site.upload(card(tmp_path / "first", a=100))
    before = dataset.files("uploads")
    upload_until(any_site, card(tmp_path / "second", parts=2), PART + 1)
    (unfinished,) = uploads.sort_out(dataset)[1]
    parts = storage.Parts(unfinished.source(dataset), unfinished.videos[0].parts)
    batches.sweep(dataset, time.time())
    assert parts.arrived() == {0: PART}
    batches.sweep(dataset, time.time() + batches.ABANDONED_AFTER_S + 1)
    assert dataset.files("uploads") == before
    with pytest.raises(FileNotFoundError):
        parts.arrived()


def test_a_row_that_slips_to_someone_who_has_withdrawn_holds_the_footage_and_loses_none(
    site, tmp_path
):
    site.upload(folder := card(tmp_path / "card", a=100))
    subject = pseudonyms_of(site.dataset).person("Bristol", "gone")
    change_withdrawal(site.dataset, subject, lambda _: Withdrawal(subject=subject, asked_on=""))
    sent = site.upload(fill(folder, {"recordings.csv": f"{HEADER}\na.mp4,gone,masked"}))
    assert "Correct the row" in sent.refused[0]
    assert (site.facts()["a.mp4"].participant_id, site.facts()["a.mp4"].consent) == ("P1", None)
    sent = site.upload(card(folder, a=100))
    assert (sent.corrected, sent.sent_bytes, site.facts()["a.mp4"].consent) == (1, 0, "masked")


def test_what_was_withdrawn_is_erased_with_its_history_and_refused(s3_site, tmp_path):
    dataset, rows = s3_site.dataset, "a.mp4,P1,masked\nb.mp4,P2,masked\nGX010007.MP4,P2,masked"
    videos = {"a.mp4": 1, "b.mp4": 2, "GX010007.MP4": 3, "GX020007.MP4": 4}
    s3_site.upload(
        folder := fill(tmp_path / "card", videos | {"recordings.csv": f"{HEADER}\n{rows}"})
    )
    names, sha256 = pseudonyms_of(dataset), storage.sha256(str(folder / "GX010007.MP4"))
    subject = names.person("Bristol", "P1")
    entry = Withdrawal(subject=subject, asked_on="2024-03-25", contents=(names.content(sha256),))
    change_withdrawal(dataset, subject, lambda _: entry)
    for upload in uploads.held(dataset):
        if upload.name != "b.mp4":
            uploads.erase(dataset, upload)
    for _ in range(2):
        (kept,) = uploads.held(dataset)
        keys = {item["Key"] for item in s3.versions(dataset.url("uploads"))}
        assert kept.name == "b.mp4"
        assert all(kept.id in key or "/batches/" in key for key in keys)
        sent = s3_site.upload(folder)
        assert (sent.ok, sent.known, len(sent.refused)) == (False, 1, 2)
