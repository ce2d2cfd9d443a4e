import itertools
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from egoveil import storage
from egoveil.errors import EgoveilError, RecordingError, UsageError
from egoveil.manifests.annotations.choices import choices_for_dataset
from egoveil.manifests.annotations.release import SCHEMAS, without_distractors
from egoveil.manifests.dataset import Dataset, open_dataset
from egoveil.manifests.facts import Facts
from egoveil.manifests.withdrawals import read_withdrawals
from egoveil.pipelines.run import run
from egoveil.reader import open_release
from egoveil.storage import s3, s3_client
from egoveil.transforms import steps
from egoveil.transforms.annotations.importing import import_files
from egoveil.transforms.cameras import find
from egoveil.transforms.release import assemble, files
from egoveil.transforms.release.purge import purge
from egoveil.transforms.release.verify import verify
from egoveil.transforms.release.withdraw import plan_withdrawal, withdraw
from egoveil.transforms.withdrawn import WithdrawnError
from tests.annotation_tools import sheet
from tests.release_tools import ANN, add, approve, everything_in, film, holding, release_here
from tests.test_release_ego4d import narrate
from tests.tools import egoveil, process
from tests.upload_tools import receiving

RECORD_OF_IT = ["manifests/videos.parquet", "withdrawals.json"]


def withdraw_ann(dataset):
    return withdraw(plan_withdrawal(dataset.root, participant="Wearer-Ann", site="north"))


def assert_ann_is_gone(study, uids):
    gone = uids["long"], uids["quiet"]
    assert holding(study.root, *gone) == RECORD_OF_IT
    assert not holding(study.root, "secret-long", "secret-quiet", "Quillfeather", "potlong")
    assert all(
        uids["mute"] in x or x.startswith("manifests") for x in holding(study.root, "wearer-ann")
    )
    rows = study.read_table("manifests/videos.parquet").to_pylist()
    assert {row["video_uid"] for row in rows if row["status"] == "withdrawn"} == set(gone)
    assert [record.status for record in study.records()] == ["approved"] * 3


def test_the_command_asks_then_erases_and_lists_the_releases(study, uids, tmp_path):
    narrate(study, uids, tmp_path)
    url = release_here(study, tmp_path / "out").url
    arguments = (
        "withdraw",
        "--dataset",
        study.root,
        "--participant",
        "wearer-ann",
        "--site",
        "north",
    )
    before = everything_in(study.root)
    done = egoveil(*arguments, input="")
    assert (done.returncode, everything_in(study.root)) == (1, before)
    assert "secret-quiet.mov" in done.stdout and "secret-mute" not in done.stdout
    done = egoveil(*arguments, input="yes\n")
    assert done.returncode == 0, done.stderr
    assert f"Released in {url}, 8 files" in done.stdout
    assert f"videos/{uids['long']}.mp4" in done.stdout
    assert_ann_is_gone(study, uids)
    assert len(open_release(url)) == 5
    done = egoveil(*arguments, "--purge", "--yes")
    assert (done.returncode, f"Purged {url}" in done.stdout) == (0, True)
    assert len(open_release(url)) == 3


def test_an_id_must_name_one_known_person(study, released, uids):
    for choice, words in [
        ({"participant": "wearer-ann"}, "'north', 'south'. Add --site"),
        ({"participant": "wearer-an"}, "no participant"),
        ({"participant": "wearer-bo", "site": "south"}, "no participant"),
        ({"video": "../.."}, "no video"),
        ({}, "Give either"),
    ]:
        with pytest.raises(UsageError, match=words):
            plan_withdrawal(study.root, **choice)
    withdraw_ann(study)
    with pytest.raises(UsageError, match="Add --site"):  # a repeat must not reach the other Ann
        plan_withdrawal(study.root, participant="wearer-ann")


def test_a_purge_leaves_every_version_whole_and_without_them(study, uids, tmp_path):
    narrate(study, uids, tmp_path)
    first = release_here(study, tmp_path / "out", layout="ego4d", small=True)
    release_here(study, tmp_path / "out", layout="ego4d")
    moved = Path(release_here(study, tmp_path / "other").url).parent.rename(tmp_path / "moved")
    pseudonym = open_release(first.url)[uids["left"]].row["participant_id"]
    entry = withdraw(plan_withdrawal(study.root, participant=pseudonym))
    errors = {url: error for url, error in purge(study, entry, [moved]).items() if error}
    assert list(errors) == [f"{tmp_path}/other/v1"]
    for place in (tmp_path / "out", moved):
        assert not holding(place, uids["left"], pseudonym, str(int(pseudonym[1:], 16)), "potleft")
        assert {(verdict.faults, verdict.videos) for verdict in verify(place)} == {((), 4)}
    assert "since its release: 1" in Path(first.url, "README.md").read_text()
    later = release_here(study, tmp_path / "out", layout="ego4d").contents.splits
    assert later.items() < first.contents.splits.items()


def test_a_purge_takes_their_answers_out_of_other_questions_options(study, uids, tmp_path):
    rows = [
        (uid, 0, 1, "object", f"Which, {n}?", f"jar{x}{n}")
        for x, uid in uids.items()
        for n in (1, 2)
    ]
    import_files(
        [sheet(tmp_path / "q.csv", "video_uid start_s end_s type question answer", *rows)],
        study.root,
    )
    choices_for_dataset(study.root)
    before = open_release(release_here(study, tmp_path / "out", clips=False).url)
    assert "jarmute" in str(before.filter(site="north").table("questions")["choices"].to_pylist())
    purge(study, withdraw(plan_withdrawal(study.root, video=uids["mute"])))
    assert not holding(tmp_path / "out", "jarmute")
    assert len(open_release(tmp_path / "out").table("questions")) == 8
    assert not verify(tmp_path / "out")[0].faults


def test_a_second_purge_finds_the_answer_of_a_question_that_the_first_left_open():
    rows = [
        {"video_uid": "first", "answer": "a", "choices": list("avwxy")},
        {"video_uid": "second", "withheld": True, "choices": list("abwxy")},  # its answer is b
        {"video_uid": "third", "answer": "v", "choices": list("vbwxy")},
    ]
    rows = [row | {"type": "object"} for row in rows]
    tables = {"questions": pa.Table.from_pylist(rows, SCHEMAS["questions"])}
    for uid in ("first", "second"):
        tables = {"questions": without_distractors(tables, [uid])["questions"].slice(1)}
    assert tables["questions"]["choices"].to_pylist() == [None]


def test_purging_the_last_video_leaves_an_empty_release(study, uids, tmp_path):
    copy = open_release(release_here(study, tmp_path / "out", layout="ego4d").url)
    copy = copy.filter(site="south").copy_to(tmp_path / "copy")
    purge(study, withdraw(plan_withdrawal(study.root, video=uids["mute"])), [tmp_path / "copy"])
    assert [(x.faults, x.videos) for x in verify(tmp_path / "copy")] == [((), 0)]


def test_it_can_be_interrupted_at_any_write_and_repeated(study, uids, tmp_path, monkeypatch):
    release_here(study, tmp_path / "out", clips=False)
    left = 0

    def interruptible(act):
        def acting(*arguments):
            nonlocal left
            if (left := left - 1) == 0:
                raise KeyboardInterrupt
            return act(*arguments)

        return acting

    for name in ("put", "erase"):
        monkeypatch.setattr(storage.folder, name, interruptible(getattr(storage.folder, name)))
    for attempt in itertools.count(1):
        left = attempt
        try:
            entry = withdraw_ann(study)
            assert not any(purge(study, entry).values())
            break
        except KeyboardInterrupt:
            continue
    assert attempt > 20
    assert_ann_is_gone(study, uids)
    assert not holding(tmp_path / "out", uids["long"], uids["quiet"])
    assert not verify(tmp_path / "out")[0].faults
    assert [len(x.paths) for x in read_withdrawals(study).entries[0].holdings] == [6]


def test_later_runs_refuse_the_content_and_the_participant(study, uids, tmp_path):
    (card := tmp_path / "card").mkdir()
    shutil.copy(study.record(uids["quiet"]).recording.source, card / "renamed.mov")
    film(card / "fresh.mov", 5)
    (card / "broken.mov").write_text("no video")
    rows = "".join(f"{name}.mov,wearer-ann,masked,North\n" for name in ("fresh", "broken"))
    (card / "recordings.csv").write_text(f"file,participant_id,consent,site\n{rows}")
    withdraw_ann(study)
    before = study.names("recordings")
    summary = run(card, study.root, workers=1)
    assert summary.ok and not summary.done
    assert (study.names("recordings"), study.files("work")) == (before, [])
    assert not holding(study.root, "renamed.mov", "fresh.mov", "broken.mov")
    assert_ann_is_gone(study, uids)


def begin(dataset, path):
    (found,) = find([str(path)]).recordings
    return steps.start(dataset, steps.Request(found, {}, Facts(**ANN), None, 1))


def test_a_row_that_is_changed_to_name_them_holds_the_video_until_it_is_withdrawn(study, tmp_path):
    (card := tmp_path / "card").mkdir()
    video = str(film(card / "a.mov", 5))
    uid = add(study.root, video, participant_id="bo", stated_in=((str(card), video),))
    url = release_here(study, tmp_path / "out", clips=False).url
    withdraw_ann(study)
    (card / "recordings.csv").write_text(
        "file,participant_id,consent,site\na.mov,wearer-ann,masked,north"
    )
    with pytest.raises(RecordingError, match="Correct the row"):
        begin(study, video)
    assert study.record(uid).facts.consent is None and study.record(uid).review.approval
    assert purge(study, withdraw_ann(study)) == {url: None}
    assert holding(study.root, uid) == RECORD_OF_IT and not holding(url, uid)


def test_work_that_is_under_way_or_was_killed_goes_too(study, uids, tmp_path, monkeypatch):
    killed = begin(study, film(tmp_path / "killed.mov", 5))
    steps.work(study, killed.tasks[0])
    running, scan = begin(study, film(tmp_path / "running.mov", 6)), steps.scan
    monkeypatch.setattr(steps, "scan", lambda *x: (withdraw_ann(study), scan(*x)))
    with pytest.raises(WithdrawnError):
        steps.work(study, running.tasks[0])
    assert (
        holding(study.root, *(x.job.recording.video_uid for x in (killed, running))) == RECORD_OF_IT
    )


def test_a_withdrawal_during_a_release_keeps_them_out_of_it(study, uids, tmp_path, monkeypatch):
    def withdraw_midway(dataset, settings, record, wanted, out, build=files.build):
        build(dataset, settings, record, wanted, out)
        if record.video_uid == uids["long"] and wanted.names[0][0] == "imu":
            withdraw_ann(study)

    monkeypatch.setattr(files, "build", withdraw_midway)
    assert len(release_here(study, tmp_path / "out").contents.seconds) == 3
    assert not holding(tmp_path / "out", uids["long"], uids["quiet"])
    assert_ann_is_gone(study, uids)


def test_a_withdrawal_at_the_last_moment_stops_the_release(study, uids, tmp_path, monkeypatch):
    narrate(study, uids, tmp_path)
    monkeypatch.setattr(assemble, "released_tables", lambda *_: withdraw_ann(study) and {})
    with pytest.raises(EgoveilError, match="just been withdrawn"):
        release_here(study, tmp_path / "out", clips=False)
    assert not (tmp_path / "out/v1").exists()
    assert not any(purge(study, withdraw_ann(study)).values())
    assert not holding(tmp_path / "out", uids["long"], uids["quiet"])


def every_version(url):
    bucket = s3_client.place(url)["Bucket"]
    for item in s3.versions(url):
        named = {"Bucket": bucket, "Key": item["Key"], "VersionId": item["VersionId"]}
        content = s3_client.client().get_object(**named)["Body"].read() if "ETag" in item else b""
        yield item["Key"], item["IsLatest"], item["Key"].encode() + content


def test_uploads_failures_and_old_object_versions_go_on_s3(versioned_s3_url, tmp_path, monkeypatch):
    (card := tmp_path / "card").mkdir()
    for frames, name in enumerate(("run", "waiting", "other"), 5):
        film(card / f"secret-{name}.mov", frames)
    rows = "secret-run.mov,wearer-ann,masked\nsecret-waiting.mov,wearer-ann,masked\n"
    (card / "recordings.csv").write_text(
        f"file,participant_id,consent\n{rows}secret-other.mov,bo,masked"
    )
    with receiving(f"{versioned_s3_url}/d", tmp_path, monkeypatch) as site:
        site.upload(card)
    dataset, facts, uids = Dataset(site.dataset.root), site.facts(), {}
    for name in ("run", "other"):
        (path,) = (x for x in dataset.files("uploads") if x.endswith(f"secret-{name}.mov"))
        _, record = process(dataset.url(path), dataset.root, facts[f"secret-{name}.mov"])
        uids[name] = approve(dataset, record.video_uid).video_uid
    (found,) = find([str(card / "secret-waiting.mov")]).recordings
    failure = steps.failure(steps.Request(found, {}, facts["secret-waiting.mov"], None, 1), "bad")
    for failures in ([failure], [], [failure]):
        steps.keep_failures(dataset, failures, [str(card)])
    out = f"{versioned_s3_url}/out"
    release_here(dataset, out, layout="ego4d")

    entry = withdraw(plan_withdrawal(dataset.root, participant="wearer-ann"))
    assert purge(dataset, entry) == {f"{out}/public/v1": None}
    words = [b"wearer-ann", b"secret-run", b"secret-waiting", uids["run"].encode()]
    for key, latest, content in every_version(versioned_s3_url):
        assert latest or "/manifests/" not in key
        if not key.endswith(("withdrawals.json", "d/manifests/videos.parquet")):
            assert not any(word in content for word in words), key
    assert holding(dataset.root, uids["run"]) == RECORD_OF_IT
    assert [record.video_uid for record in open_dataset(dataset.root).records()] == [uids["other"]]
    assert [(x.faults, x.videos) for x in verify(out)] == [((), 1)]
