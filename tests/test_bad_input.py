"""A bad recording fails alone, with its name and cause, and leaves no video behind."""

import os
import random
import resource
import socket

import pytest

from egoveil.errors import RecordingError, UsageError, explain
from egoveil.manifests.dataset import open_dataset
from egoveil.pipelines.run import run
from tests.tools import egoveil, ffmpeg, process, read_frames

NOISY = "-f lavfi -i testsrc2=160x96:30:3,noise=alls=30:allf=t -c:v libx264 -preset veryfast -g 15"


def clip(path, options=""):
    ffmpeg(NOISY, options, path)
    return path


def cut(path, options=""):
    content = clip(path, options).read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])


def damaged(path):
    content = bytearray(clip(path).read_bytes())
    middle = len(content) // 2
    content[middle : middle + 20_000] = random.Random(0).randbytes(20_000)
    path.write_bytes(content)


def resized(path):
    parts = [
        clip(path.with_name(f".{n}.ts"), f"-s {64 * n}x64 -output_ts_offset {3 * n}")
        for n in (1, 2)
    ]
    path.write_bytes(b"".join(part.read_bytes() for part in parts))


BAD = {
    "empty.mp4": (lambda path: path.write_bytes(b""), "it is empty"),
    "also-empty.mp4": (lambda path: path.write_bytes(b""), "it is empty"),
    "text.mp4": (lambda path: path.write_text("not a video\n" * 99), "not a video"),
    "photo.mp4": (
        lambda path: ffmpeg(NOISY, "-frames:v 1 -c:v mjpeg -f mjpeg", path),
        "not a video",
    ),
    "sound.mp4": (lambda path: ffmpeg("-f lavfi -i sine=d=1", path), "sound only"),
    "no-index.mp4": (cut, "cut short"),
    "cut.mp4": (lambda path: cut(path, "-movflags +faststart"), "cut short"),
    "cut.mkv": (cut, "cut short"),
    "cut.avi": (cut, "cut short"),
    "damaged.mp4": (damaged, "damaged"),
    "damaged.mkv": (damaged, "damaged"),
    "resized.ts": (resized, "size changes midway"),
    "tiny.mp4": (lambda path: clip(path, "-s 8x8"), "sides of 16 to 8192"),
    "jump.mkv": (
        lambda path: clip(path, "-vf setpts='PTS+gt(N,40)*9000/TB' -vsync vfr"),
        "impossible timestamp",
    ),
    "pipe.mp4": (os.mkfifo, "not an ordinary file"),
    "outside.mp4": (lambda path: path.symlink_to(clip(path.parents[1] / "other.mp4")), "a link"),
}
ODD_NAMES = ["with space.mp4", 'it\'s "quoted".MP4', "视频 ü.mov", "-dash.mp4", "[red]%d:a?.mp4"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    (root / "in").mkdir()
    for name, (make, _) in BAD.items():
        make(root / "in" / name)
    for number, name in enumerate(ODD_NAMES):
        clip(root / "good.mp4", f"-t 0.{number + 1}").rename(root / "in" / name)
    done = egoveil("run", root / "in", "--dataset", root / "dataset")
    dataset = open_dataset(root / "dataset")
    rows = dataset.read_table("manifests/videos.parquet").to_pylist()
    return done, dataset, {row["source"].rpartition("/")[2]: row for row in rows}


@pytest.mark.parametrize("name", BAD)
def test_it_fails_with_its_name_and_cause(mixed, name):
    done, _, rows = mixed
    row = rows[name]
    assert (row["status"], row["video_path"]) == ("failed", None)
    assert row["error"].startswith(row["source"])
    assert BAD[name][1] in row["error"].removeprefix(row["source"])
    assert row["error"] in done.stdout


def test_the_others_finish_whatever_their_names(mixed):
    done, dataset, rows = mixed
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert f"{len(BAD)} failed" in done.stdout
    videos = {rows[name]["video_path"] for name in ODD_NAMES}
    assert {path for path in dataset.files("recordings") if path.endswith(".mp4")} == videos
    for number, name in enumerate(ODD_NAMES):
        assert len(read_frames(dataset.url(rows[name]["video_path"]))) == 3 * (number + 1)


def test_a_name_with_a_leading_dash_can_be_given(tmp_path):
    clip(tmp_path / "-v.mp4", "-t 0.2")
    assert egoveil("run", "--dataset", "d", "--", "-v.mp4", cwd=tmp_path).returncode == 0


def test_a_name_that_is_not_text_fails_alone(tmp_path):
    (tmp_path / "in").mkdir()
    clip(tmp_path / "in/good.mp4", "-t 0.1")
    clip(tmp_path / "x.mp4", "-t 0.2").rename(tmp_path / "in" / os.fsdecode(b"caf\xe9.mp4"))
    done = egoveil("run", tmp_path / "in", "--dataset", tmp_path / "d")
    assert done.returncode == 1
    assert "Masked 1 recording " in done.stdout
    assert "Rename it" in done.stdout
    assert open_dataset(tmp_path / "d").read_table("manifests/videos.parquet").num_rows == 2


@pytest.mark.parametrize("kind", ["hls", "concat", "dash"])
def test_a_playlist_makes_us_open_nothing(tmp_path, kind):
    # Opening the pipe would block, and the server would see a connection.
    os.mkfifo(tmp_path / "bait.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/bait.ts"
        (tmp_path / "posing.mp4").write_text(
            {
                "hls": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
                "concat": "ffconcat version 1.0\nfile bait.ts\n",
                "dash": f'<MPD profiles="urn:mpeg:dash:profile:"><BaseURL>{url}</BaseURL></MPD>',
            }[kind]
        )
        with pytest.raises(RecordingError, match="not a video"):
            process(tmp_path / "posing.mp4", tmp_path / "dataset")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_repaired_file_replaces_its_failed_row(tmp_path):
    (tmp_path / "walk.mp4").write_bytes(b"")
    assert not run(tmp_path / "walk.mp4", tmp_path / "d", workers=1).ok
    assert run(clip(tmp_path / "walk.mp4", "-t 0.2"), tmp_path / "d", workers=1).ok
    statuses = open_dataset(tmp_path / "d").read_table("manifests/videos.parquet")["status"]
    assert statuses.to_pylist() == ["needs_review"]


def test_a_write_that_fails_costs_one_recording_and_leaves_no_part(tmp_path):
    large, small = (
        clip(tmp_path / "large.mp4", "-s 640x360"),
        clip(tmp_path / "small.mp4", "-t 0.1"),
    )

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = egoveil("run", large, small, "--dataset", tmp_path / "d", preexec_fn=limit_files)
    assert done.returncode == 1
    assert f"{large}: File too large" in done.stdout
    assert len(list((tmp_path / "d").rglob("*.mp4"))) == 1
    assert all(path.stat().st_size < 100_000 for path in (tmp_path / "d").rglob("*"))
    assert egoveil("run", large, small, "--dataset", tmp_path / "d").returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_is_called_by_its_name():
    from egoveil.deid.picture import Picture
    from egoveil.transforms.encode import encode

    with pytest.raises(OSError) as raised:
        encode([Picture.black(64, 64)], 64, 64, "/dev/full")
    assert "disk is full" in explain(raised.value)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_mutated_files_give_a_whole_video_or_a_clear_error(tmp_path, suffix):
    source = tmp_path / f"source{suffix}"
    ffmpeg("-f lavfi -i testsrc2=64x48:25:0.4 -f lavfi -i sine=d=0.4 -c:a aac -b:a 16k", source)
    content, rng, refused = source.read_bytes(), random.Random(1), 0
    for number in range(40):
        mutated = bytearray(content)
        for _ in range(3):
            mutated[rng.randrange(len(content))] = rng.randrange(256)
        source.write_bytes(mutated)
        try:
            dataset, record = process(source, tmp_path / str(number))
        except RecordingError as error:
            assert str(error).startswith(str(source))
            refused += 1
        else:
            assert dataset.exists(record.render.video_path)
    assert 0 < refused < 40


def test_wrong_calls_are_refused_before_anything_is_written(tmp_path):
    video = clip(tmp_path / "walk.mp4", "-t 0.1")
    (tmp_path / "nothing").mkdir()
    for inputs, dataset, words in [
        (tmp_path / "missing.mp4", tmp_path / "d", "No such file"),
        (tmp_path / "nothing", tmp_path / "d", "No video was found"),
        (video, tmp_path, "holds other files"),
        (video, video, "is a file"),
    ]:
        with pytest.raises(UsageError, match=words):
            run(inputs, dataset)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nothing", "walk.mp4"]
    assert egoveil("run", tmp_path / "missing.mp4", "--dataset", tmp_path / "d").returncode == 2


def test_a_dataset_from_a_later_version_is_not_touched(tmp_path):
    (tmp_path / "dataset.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="Upgrade egoveil"):
        open_dataset(tmp_path, create=True)


def test_what_was_made_of_a_damaged_file_goes_when_the_file_does(tmp_path):
    (tmp_path / "in").mkdir()
    damaged(tmp_path / "in/walk.mp4")
    (failure,) = run(tmp_path / "in", tmp_path / "d", workers=1).failed
    clip(tmp_path / "in/walk.mp4", "-t 0.2")
    assert run(tmp_path / "in", tmp_path / "d", workers=1).ok
    assert not [path for path in (tmp_path / "d").rglob("*") if failure.video_uid in str(path)]
