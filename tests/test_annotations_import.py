import csv
import datetime
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoveil.errors import UsageError
from egoveil.manifests.annotations.agreement import agree
from egoveil.manifests.annotations.schema import cells
from egoveil.manifests.annotations.sheets import clock_seconds
from egoveil.manifests.annotations.store import labelled, of_kind, read_labels
from egoveil.manifests.annotations.tasks import CHUNK_FRAMES, chunks, make_tasks
from egoveil.manifests.base import Span
from egoveil.manifests.dataset import open_dataset
from egoveil.transforms.annotations.importing import import_files, remove_file
from tests.annotation_tools import add_video, read_sheet, sheet
from tests.tools import egoveil, ffmpeg, process


@pytest.fixture
def store(tmp_path):
    return open_dataset(tmp_path / "dataset", create=True)


@pytest.fixture
def uid(store):
    return add_video(store, {"a/one.mp4": 60, "a/two.mp4": 40}, fps=60, blanked=[(80, 85)])


def load(store, path, **options):
    (result,) = import_files([path], store.root, **options)
    return result


def load_json(store, tmp_path, content):
    (path := tmp_path / "labels.json").write_text(json.dumps(content))
    return load(store, path)


def kept(store, uid, columns, kind=None):
    rows = read_labels(store, uid)
    return cells(of_kind(rows, kind) if kind else rows, *columns.split())


def narration(time_s, text):
    return {"timestamp_sec": time_s, "timestamp_frame": 0, "narration_text": text}


def test_ego4d_narrations_keep_their_passes_and_tags_and_come_in_order(store, uid, tmp_path):
    first = [narration(9, "#O X gives #C a cup"), narration(2, "#c C lifts #Unsure")]
    summary = {"start_sec": 0, "end_sec": 70, "summary_text": "#Summary C cooks"}
    video = {
        "narration_pass_1": {"narrations": first, "summaries": [summary]},
        "narration_pass_2": {"narrations": [narration(3, "#C C sits"), narration(None, "#C C")]},
    }
    result = load_json(store, tmp_path, {"gone": {"status": "redacted"}, uid: video})
    assert kept(store, uid, "start_s end_s narration_pass actor unsure is_summary") == [
        (0, 70, 1, None, False, True),
        (2, None, 1, "wearer", True, False),
        (3, None, 2, "wearer", False, False),
        (9, None, 1, "other", False, False),
    ]
    (problem,) = result.problems
    assert problem.where == f"video {uid}, narration_pass_2 narration 2"


def test_every_wrong_row_is_reported_by_number_and_the_rest_are_kept(store, uid, tmp_path):
    rows = [
        (uid, 1, 2, "fine"),
        (uid, 101, 102, "outside"),
        (uid, 5, 4, "reversed"),
        (uid, 81, 82, "blanked"),
        (uid, 79, 81, "blanked"),
        (uid, -1, 2, "outside"),
        (uid, 90, 500, "outside"),
        ("nowhere", 1, 2, "no video"),
        (uid, "soon", 2, "not a number"),
        (uid, 3, "", "no end"),
        (uid, 78, 80, "fine"),
        (uid, 99, 100.02, "fine"),
    ]
    path = sheet(tmp_path / "labels.csv", "video_uid start_s end_s label note", *rows)
    done = egoveil("annotations", "import", path, "--dataset", store.root)
    assert done.returncode == 1, done.stderr
    assert "segments 3, on 1 video; 9 rows reported" in done.stdout
    assert "Columns not read: note" in done.stdout
    for number, (*_, cause) in enumerate(rows, 2):
        lines = [line for line in done.stdout.splitlines() if f", row {number}: " in line]
        assert (cause in lines[0]) if lines else cause == "fine"
    assert kept(store, uid, "start_s end_s") == [(1, 2), (78, 80), (99, 100)]


def test_times_and_frames_of_a_source_file_go_through_the_timeline(store, uid, tmp_path):
    times = sheet(tmp_path / "t.csv", "file time text", ("TWO.MP4", "0:05", "a"), ("one", 61, "b"))
    assert "outside the file" in str(load(store, times).problems[0])
    own = sheet(
        tmp_path / "f.csv", "file start_frame end_frame label", ("a\\two.mp4", 1800, 2400, "c")
    )
    slow = sheet(tmp_path / "s.csv", "video_uid frame label", (uid, 50, "d"))
    canonical = sheet(tmp_path / "c.csv", "video_uid frame label", (uid, 60, "e"))
    load(store, own), load(store, slow, fps=5), load(store, canonical)
    assert kept(store, uid, "start_s end_s") == [(2, None), (10, None), (65, None), (90, 100)]


def test_frames_of_a_real_file_at_another_rate_land_on_their_picture(tmp_path):
    ffmpeg("-f lavfi -i testsrc2=s=160x96:r=50:d=1 -pix_fmt yuv420p", video := tmp_path / "v.mp4")
    store, record = process(video, tmp_path / "dataset")
    rows = [("v.mp4", 25, "half way"), ("v.mp4", 50, "past the end")]
    result = load(store, sheet(tmp_path / "s.csv", "file frame text", *rows))
    assert kept(store, record.video_uid, "start_s") == [(pytest.approx(0.5),)]
    assert [problem.where for problem in result.problems] == ["row 3"]


def test_a_name_that_two_files_share_is_not_guessed(store, uid, tmp_path):
    other = add_video(store, {"b/one.mp4": 10})
    path = sheet(tmp_path / "s.csv", "file start_s text", ("one.mp4", 1, "x"), ("b/one", 1, "y"))
    assert "2 source files are named one.mp4" in str(load(store, path).problems[0])
    assert [video for video, _ in labelled(store)] == [other]


CUES = "0:00:01.500,0:00:03.000\nopen the\ncafé door\n\n0:00:03.000,0:00:03.000\nsit\n\n"


@pytest.mark.parametrize(
    "content",
    [
        CUES.encode(),
        CUES.replace("\n", "\r\n").encode("utf-8-sig"),
        CUES.encode("utf-16"),
        CUES.replace("\n\n", "\n").encode("cp1252"),
        CUES.replace("00\n", "00 \n\n").replace(".", ",").encode(),
    ],
)
def test_captions_keep_cues_of_no_length_however_they_are_saved(store, uid, tmp_path, content):
    (path := tmp_path / "two.sbv").write_bytes(content)
    assert not load(store, path).problems
    expected = [(61.5, 63, "open the café door"), (63, 63, "sit")]
    assert kept(store, uid, "start_s end_s text") == expected


def test_a_broken_cue_is_reported_and_one_that_runs_on_is_cut(store, uid, tmp_path):
    text = "0:00:01.000,0:00:0x.000\nlost\n\n0:01:39.000,0:01:43.000\nleave\n"
    (path := tmp_path / "captions.sbv").write_text(text)
    assert [x.where for x in load(store, path, video=uid).problems] == ["line 1", "line 4"]
    assert kept(store, uid, "start_s end_s text") == [(99, 100, "leave")]


def test_a_sheet_reads_the_same_from_a_spreadsheet_of_another_locale(store, uid, tmp_path):
    lines = ["Narrations, week 2", "", "Video UID;Start;Narrator;Text", f"{uid.upper()};1,5;B;café"]
    (path := tmp_path / "s.csv").write_bytes("\r\n".join([*lines, ";;;"]).encode("cp1252"))
    book = openpyxl.Workbook()
    book.active.append(["video", "timestamp", "annotator", "narration"])
    book.active.append([uid, datetime.time(0, 0, 2, 500_000), "a", "café"])
    book.save(tmp_path / "s.xlsx")
    assert not any(x.problems for x in import_files([path, tmp_path / "s.xlsx"], store.root))
    assert kept(store, uid, "start_s narration_pass text") == [(1.5, 2, "café"), (2.5, 1, "café")]


def test_a_filled_in_sheet_of_tasks_is_read_by_its_own_times(store, uid, tmp_path):
    make_tasks(store.root, path := tmp_path / "tasks.csv")
    task = read_sheet(path)[1]
    rows = [(*task.values(), "", "#summary C cooks"), (*task.values(), "7.5 s", "#C\xa0C sits")]
    result = load(store, sheet(path, " ".join([*task, "time", "text"]), *rows))
    assert not result.problems + result.unused_columns
    assert kept(store, uid, "start_s end_s narration_pass text") == [
        (0, 80, 2, "#summary C cooks"),
        (7.5, None, 2, "#C C sits"),
    ]


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59_999))
def test_clock_times(hours, minutes, ms):
    text = f"{hours}:{minutes:02}:{ms / 1000:06.3f}"
    assert clock_seconds(text) == pytest.approx(hours * 3600 + minutes * 60 + ms / 1000)
    assert clock_seconds(text.partition(":")[2]) == pytest.approx(minutes * 60 + ms / 1000)


def test_a_corrected_or_moved_file_doubles_nothing_and_can_be_removed(store, uid, tmp_path):
    header = "video_uid start_s text"
    load(store, sheet(tmp_path / "other.csv", header, (uid, 1, "stays")))
    load(store, path := sheet(tmp_path / "a.csv", header, (uid, 2, "wrong")))
    assert load(store, sheet(path, header, (uid, 2, "right"))).replaced == 1
    assert load(store, moved := path.rename(tmp_path / "b.csv")).replaced == 1
    assert kept(store, uid, "text") == [("stays",), ("right",)]
    assert remove_file(moved, store.root) == 1
    assert kept(store, uid, "text") == [("stays",)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"v": {"narration_pass_1": {"narrations": [', "not whole JSON"),
        ("a.json", "[" * 100_000, "nested over"),
        ("a.json", '{"hello": 1}', "neither narration.json"),
        ("a.sbv", "hello", "no line such as"),
        ("a.csv", "video_uid,start_s,remark\nv,1,x", "no column holds a label"),
        ("a.csv", "video;start;text\nv;1.500;x\nv;2,5;y", "1.500 is ambiguous"),
        ("a.csv", "video_uid,text\nv,x", "lacks start_s"),
        ("a.csv", "video_uid,start_s,text\n", "holds no labels"),
    ],
    ids=range(8),
)
def test_a_refused_file_leaves_the_dataset_as_it_was(store, uid, tmp_path, name, content, cause):
    good = sheet(tmp_path / "good.csv", "video_uid start_s text", (uid, 1, "x"))
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        import_files([good, tmp_path / name], store.root)
    assert read_labels(store, uid) is None


def test_episodic_memory_uses_the_videos_frames_and_pixels(store, uid, tmp_path):
    def seen(frame):
        size = {"original_width": 960, "original_height": 540}
        box = {"x": 10, "y": 20, "width": 30, "height": 40, **size}
        return {"frame_number": frame // 6, "video_frame_number": frame, **box}

    visual = {"is_valid": True, "query_video_frame": 900, "object_title": "mug"}
    visual |= {"visual_crop": seen(1200), "response_track": [seen(600), seen(606)]}
    window = {"clip_start_sec": 1, "clip_end_sec": 2, "video_start_sec": 11, "video_end_sec": 12}
    annotations = [
        {"language_queries": [{"query": "where is the mug?", "template": "where", **window}]},
        {
            "labels": [
                {"label": "cook", "start_time": 3, "video_start_time": 13, "video_end_time": 14}
            ]
        },
        {"query_sets": {"1": visual, "2": {"is_valid": False}}},
    ]
    clip = {"video_start_sec": 10, "video_end_sec": 50, "annotations": annotations}
    videos = [{"video_uid": uid, "split": "val", "clips": [clip]}]
    assert "not valid" in str(load_json(store, tmp_path, {"videos": videos}).problems[0])
    assert kept(store, uid, "kind benchmark start_s clip_start_s clip_end_s crop_s x1") == [
        ("queries", "nlq", 11, 10, 50, None, None),
        ("segments", "moments", 13, None, None, None, None),
        ("queries", "vq", 20, 10, 30, 40, 80),
        ("boxes", "vq", 20, None, None, None, 80),
        ("boxes", "vq", 20.2, None, None, None, 80),
    ]


def test_conversations_and_social_labels(store, uid, tmp_path):
    def during(start_s, **more):
        return {"start_time": 0, "video_start_time": start_s, "video_end_time": start_s + 1, **more}

    face = {"x": 1, "y": 2, "width": 3, "height": 4, "frame": 0, "video_frame": 30}
    wearer = {"person_id": "0", "voice_segments": [during(2)]}
    clip = {
        "clip_uid": "c",
        "camera_wearer": wearer,
        "persons": [wearer, {"person_id": "1", "tracking_paths": [{"track": [face]}]}],
        "transcriptions": [during(3, transcription="hello", person_id="0")],
        "social_segments_talking": [during(4, person="1", is_at_me=False)],
        "social_segments_looking": [during(5, person="1", is_at_me=True)],
    }
    load_json(store, tmp_path, {"videos": [{"video_uid": uid, "clips": [clip]}]})
    assert kept(store, uid, "start_s benchmark label person transcript") == [
        (1, "av", "face", "c:1", None),
        (2, "av", "speech", "wearer", None),
        (3, "av", "transcript", "wearer", "hello"),
        (4, "social", "not_talking_to_me", "c:1", None),
        (5, "social", "looking_at_me", "c:1", None),
    ]


def test_hands_objects_and_forecasting(store, uid, tmp_path):
    thing = {"object_type": "tool", "bbox": {"x": 1, "y": 2, "width": 3, "height": 4}}
    action = {"start_sec": 1, "end_sec": 9, "structured_verb": "cut", "narration_text": "#C C cuts"}
    action |= {
        "critical_frames": {"pnr_frame": 60},
        "frames": [{"frame_number": 90, "boxes": [thing]}],
    }
    lta = {"clip_parent_start_sec": 10, "action_clip_start_sec": 1, "action_clip_end_sec": 2}
    oscc = {
        "parent_start_sec": 12,
        "parent_end_sec": 20,
        "state_change": True,
        "parent_pnr_frame": 390,
    }
    scod = {"pre_frame": {"frame_number": 420, "width": 1920, "height": 1080, "bbox": [thing]}}
    hands = {"frames": [{"pre_45": {"frame": 450, "boxes": [{"left_hand": [5, 6]}]}}]}
    sta = {
        "box": [1, 2, 3, 4],
        "verb_category_id": 0,
        "noun_category_id": 7,
        "time_to_contact": 0.5,
    }
    clips = [lta | {"verb": "take", "verb_label": 0}, oscc, scod, hands]
    files = [
        {"videos": [{"video_uid": uid, "annotated_intervals": [{"narrated_actions": [action]}]}]},
        {"clips": [{"video_uid": uid, **clip} for clip in clips], "split": "test"},
        {
            "annotations": [{"video_id": uid, "frame": 480, "objects": [sta]}],
            "verb_categories": [{"id": 0, "name": "open"}],
        },
    ]
    for number, content in enumerate(files):
        (tmp_path / f"{number}.json").write_text(json.dumps(content), encoding="utf-16")
        assert not load(store, tmp_path / f"{number}.json").problems
    assert kept(store, uid, "start_s kind benchmark split label verb") == [
        (1, "segments", "fho", None, None, "cut"),
        (2, "instants", "fho", None, "pnr_frame", None),
        (3, "boxes", "fho", None, "tool", None),
        (11, "segments", "lta", "test", None, "take"),
        (12, "segments", "oscc", "test", "state_change", None),
        (13, "instants", "oscc", "test", "pnr_frame", None),
        (14, "instants", "scod", "test", "pre_frame", None),
        (14, "boxes", "scod", "test", "tool", None),
        (15, "instants", "hands", "test", "pre_45", None),
        (15, "boxes", "hands", "test", "left_hand", None),
        (16, "boxes", "sta", None, None, "open"),
    ]


def test_epic_boxes_count_frames_from_one_at_60_a_second(store, tmp_path):
    uid = add_video(store, {"P01_01.MP4": 10}, fps=30)
    header = "noun_class noun participant_id video_id frame bounding_boxes"
    rows = [(20, "bag", "P01", "P01_01", "000121", "[(76, 1260, 462, 186)]")]
    load(
        store, sheet(tmp_path / "objects.csv", header, *rows, (20, "bag", "", "P01_01", 181, "[]"))
    )
    assert kept(store, uid, "start_s x0 y0 x1 y1") == [(2, 1260, 76, 1446, 538), (3, *[None] * 4)]


def test_the_real_epic_files_give_the_published_counts(store, test_data):
    epic = test_data / "metadata/epic55"
    with (epic / "EPIC_video_info.csv").open() as file:
        for row in csv.DictReader(file):
            add_video(store, {f"{row['video']}.MP4": float(row["duration"])}, fps=0.1)
    names = ["train_action_labels.csv.gz", "train_invalid_labels.csv"]
    names += ["test_s1_timestamps.csv.gz", "test_s2_timestamps.csv.gz"]
    names += ["train_action_narrations.csv.gz", "descriptions.csv"]
    *segments, narrations, goals = import_files([epic / f"EPIC_{x}" for x in names], store.root)
    assert [problem for result in segments for problem in result.problems] == []
    lengths_s = [
        end_s - start_s
        for _, rows in labelled(store)
        for start_s, end_s in cells(of_kind(rows, "segments"), "start_s", "end_s")
    ]
    assert len(lengths_s) == 39_564
    assert sum(lengths_s) / len(lengths_s) == pytest.approx(3.727, abs=0.001)
    lost = [problem for problem in narrations.problems if "It is kept" not in problem.cause]
    assert narrations.kinds["narrations"] + len(lost) == 28_587
    assert len(narrations.problems) == 46  # those that end after their video
    assert goals.kinds == {"narrations": 432}


def test_epic_100_gives_narrations_with_its_segments(store, test_data):
    epic = test_data / "metadata/epic100"
    for row in read_sheet(epic / "EPIC_100_video_info.csv"):
        add_video(store, {f"{row['video_id']}.MP4": float(row["duration"])}, fps=0.1)
    result = load(store, epic / "EPIC_100_validation.csv.gz")
    assert (result.videos, result.kinds["segments"]) == (138, 9668)
    assert result.kinds["narrations"] + len(result.problems) == 9668 - 70


def test_what_agree_merged_can_be_imported(store, uid, tmp_path):
    rows = [(uid, "n1", name, start_s, 4, "open", "door") for name, start_s in (("a", 0), ("b", 1))]
    header = "video_uid narration_id annotator start_s end_s verb noun"
    agree(sheet(tmp_path / "in.csv", header, *rows), tmp_path / "out.parquet")
    assert not load(store, tmp_path / "out.parquet").unused_columns
    assert kept(store, uid, "source_id start_s end_s verb") == [("n1", 0, 4, "open")]


def test_labels_are_kept_on_s3_too(s3_url, tmp_path):
    store = open_dataset(s3_url, create=True)
    uid = add_video(store, {"one.mp4": 10})
    load(store, sheet(tmp_path / "s.csv", "file start_s text", ("one", 1, "sit")))
    assert kept(store, uid, "start_s text") == [(1, "sit")]


def test_each_chunk_of_approved_video_goes_to_two_narrators(store, tmp_path):
    uid = add_video(store, {"long.mp4": 720})
    add_video(store, {"waiting.mp4": 60}, approved=False)
    add_video(store, {"refused.mp4": 60}, consent="none")
    made = make_tasks(store.root, tmp_path / "tasks.csv", ["a", "b", "=c", "A"])
    rows = read_sheet(tmp_path / "tasks.csv")
    assert sorted(made.left_out.values()) == ["no consent", "not approved"]
    assert [(x["video_uid"], float(x["start_s"]), float(x["end_s"]), x["pass"]) for x in rows] == [
        (uid, *chunk, number) for chunk in [(0, 300), (300, 600), (600, 720)] for number in "12"
    ]
    assert all(a["narrator"] != b["narrator"] for a, b in zip(rows[::2], rows[1::2], strict=True))
    assert {row["narrator"] for row in rows} == {"A", "b", "'=c"}


@given(st.integers(1, 40_000), st.lists(st.tuples(st.integers(0, 40_000), st.integers(1, 9000))))
def test_chunks_cover_each_visible_frame_once(length, blanks):
    edges = [(min(a, length), min(a + n, length)) for a, n in blanks]
    cut = list(chunks(length, [Span(start_frame=a, end_frame=b, reason="") for a, b in edges]))
    visible = set(range(length)).difference(*(range(*edge) for edge in edges))
    assert [frame for chunk in cut for frame in range(*chunk)] == sorted(visible)
    assert all(0 < end - start <= CHUNK_FRAMES for start, end in cut)
