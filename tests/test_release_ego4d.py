import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from egoveil import storage
from egoveil.errors import UsageError
from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.release.ego4d import BUCKET
from egoveil.reader import open_release
from egoveil.storage import s3_client
from egoveil.transforms.annotations.importing import import_files
from egoveil.transforms.release.verify import verify
from tests import s3
from tests.annotation_tools import sheet
from tests.features_tools import compute
from tests.features_tools import summing as summing
from tests.release_tools import add, film, folder_of, holding, numbers_in, release_here
from tests.tools import ffmpeg, ffprobe, read_frames


@pytest.fixture(scope="module")
def metadata(released):
    return json.loads(released.store.read("ego4d.json"))


def entry(metadata, uid):
    return next(video for video in metadata["videos"] if video["video_uid"] == uid)


def narrate(dataset, uids, folder):
    rows = [(uid, s, f"#C C stirs pot{name}") for name, uid in uids.items() for s in (0.9, 0.2)]
    import_files([sheet(folder / "narrations.csv", "video_uid start_s text", *rows)], dataset.root)


def test_the_real_downloader_fetches_the_export(study, uids, s3_endpoint, tmp_path, summing):
    s3_client.client().create_bucket(Bucket=BUCKET)
    s3_client.client().put_bucket_versioning(
        Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"}
    )
    narrate(study, uids, tmp_path)
    compute(study, uids["left"])
    ours = open_release(release_here(study, f"s3://{BUCKET}", layout="ego4d", small=True).url)
    keys = tmp_path / "credentials"
    keys.write_text(f"[default]\naws_access_key_id={s3.KEY}\naws_secret_access_key={s3.SECRET}\n")
    settings = {"AWS_ENDPOINT_URL": s3_endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    datasets = ["full_scale", "video_540ss", "clips", "clips_540ss", "imu", "gaze", "annotations"]
    datasets += ["slowfast8x8_r101_k400"]
    # With a benchmark named, the downloader passes over any row whose cell is not in its form.
    options = ["-o", tmp_path / "got", "-y", "--version", "v1", "--benchmarks", "em"]
    done = subprocess.run(
        [sys.executable, "-m", "ego4d.cli.cli", *options, "--datasets", *datasets],
        env=os.environ | settings | {"AWS_SHARED_CREDENTIALS_FILE": str(keys)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    wanted = {
        row["path"]: row["sha256"]
        for row in ours.table("files").to_pylist()
        if row["path"].partition("/")[0] in datasets and not row["path"].endswith(".parquet")
    }
    got = storage.Store(str(tmp_path / "got/v1"))
    names = [path for path in got.files() if not path.endswith("manifest.ver")]
    assert {path: storage.sha256(got.url(path)) for path in names} == wanted
    assert len(wanted) == 4 * 5 + 5 + len(datasets)
    # Every clip that the metadata names is delivered.
    clips = json.loads((tmp_path / "got/ego4d.json").read_text())["clips"]
    assert {f"clips/{clip['clip_uid']}.mp4" for clip in clips} < set(names) and len(clips) == 5
    assert not any(verdict.faults for verdict in verify(f"s3://{BUCKET}"))


def test_media_blocks_are_what_ffprobe_finds(released, metadata):
    described = [(x["s3_path"], x["video_metadata"]) for x in metadata["videos"]]
    described += [(x["s3_path"], x["clip_metadata"]) for x in metadata["clips"]]
    for url, block in described:
        path = folder_of(released) / url.removeprefix(f"s3://{BUCKET}/public/v1/")
        streams = {x["codec_type"]: x for x in ffprobe(path)["streams"]}
        assert int(streams["video"]["nb_frames"]) == block["num_frames"]
        assert streams["video"]["width"] == block["display_resolution_width"]
        assert ("audio" in streams) == (block["audio_base_denominator"] is not None)
        for kind, stream in streams.items():
            assert stream["time_base"] == f"1/{block[f'{kind}_base_denominator']}"
            assert stream["start_pts"] == block[f"{kind}_start_pts"] == 0
            assert stream["duration_ts"] == block[f"{kind}_duration_pts"]


def test_the_manifest_has_ego4ds_41_columns(released, uids):
    manifest = pd.read_csv(folder_of(released) / "full_scale/manifest.csv", index_col="video_uid")
    assert len(manifest.columns) == 40
    assert list(manifest.columns[[0, 19, 39]]) == [
        "path",
        "canonical_s3_location",
        "canonical_is_validated",
    ]
    row = manifest.loc[uids["long"]]
    assert ast.literal_eval(row["scenarios"]) == ["Cooking", "Cleaning"]
    assert (row["canonical_num_frames"], row["canonical_audio_channel_layout"]) == (620, "mono")
    assert row["fb_participant_id"] == manifest.loc[uids["quiet"], "fb_participant_id"]
    assert list(manifest.columns[manifest.loc[uids["long"]].isna()]) == ["physical_setting_name"]
    assert not manifest.loc[uids["left"], "deid_scrubbed_faces"]


def test_blank_picture_and_removed_sound_are_declared(released, metadata, uids):
    long, quiet, mute = (entry(metadata, uids[name]) for name in ("long", "quiet", "mute"))
    assert long["has_redacted_regions"] and not quiet["has_redacted_regions"]
    assert long["redacted_intervals"] == [
        {
            "start_sec": 2,
            "end_sec": 3,
            "start_frame": 60,
            "end_frame": 90,
            "reason": "wearer's request",
        }
    ]
    assert (quiet["audio_status"], mute["audio_status"]) == ("withheld", "not recorded")
    manifest = pd.read_csv(folder_of(released) / "full_scale/manifest.csv", index_col="video_uid")
    assert list(manifest.loc[[uids["quiet"], uids["mute"]], "deid_scrubbed_audio"]) == [True, False]


def test_imu_is_in_order_in_milliseconds_and_gaze_counts_from_the_bottom(released, uids):
    imu, gaze = (
        pd.read_csv(released.store.url(f"{x}/{uids['long']}.csv")) for x in ("imu", "gaze")
    )
    assert ",".join(imu.columns) == (
        "component_idx,component_timestamp_ms,canonical_timestamp_ms,"
        "gyro_x,gyro_y,gyro_z,accl_x,accl_y,accl_z"
    )
    times_s = imu["canonical_timestamp_ms"] / 1000
    assert times_s.is_monotonic_increasing and not times_s.between(2, 2.999).any()
    assert (times_s.min(), times_s.max()) == (0, 20.66)
    assert np.allclose(imu["accl_z"], times_s + 2) and np.allclose(imu["gyro_x"], times_s + 3)
    assert (len(gaze.columns), gaze.columns[7], gaze.columns[-1]) == (
        23,
        "base_data",
        "gaze_normal1_z",
    )
    assert np.allclose(gaze["norm_pos_y"], 1 - gaze["canonical_timestamp_s"] / 50)
    assert gaze.set_index("canonical_timestamp_s").loc[10.0, "world_index"] == 300


def test_a_source_that_starts_late_at_60_fps_is_released_from_0_at_30(tmp_path):
    source = film(tmp_path / "a.mov", 40, sound=False)
    ffmpeg("-r 60 -i", [source], "-output_ts_offset 1.5 -preset ultrafast", [tmp_path / "late.mkv"])
    add(tmp_path / "d", tmp_path / "late.mkv", participant_id="p")
    folder = Path(release_here(open_dataset(tmp_path / "d"), tmp_path / "out", layout="ego4d").url)
    metadata = json.loads((folder / "ego4d.json").read_text())
    (video,), (clip,) = metadata["videos"], metadata["clips"]
    assert clip["video_end_frame"] == round(video["duration_sec"] * 30) == 20
    path = folder / f"clips/{clip['clip_uid']}.mp4"
    assert ffprobe(path)["streams"][0]["start_pts"] == 0
    assert numbers_in(read_frames(path)) == list(range(0, 40, 2))


def test_cameras_of_a_scene_are_a_concurrent_set(metadata, uids):
    (found,) = metadata["concurrent_video_sets"]
    assert {video["video_uid"] for video in found["videos"]} == {uids["left"], uids["right"]}
    assert entry(metadata, uids["left"])["concurrent_sets"] == [found["concurrent_video_set_id"]]


def test_narrations_are_in_order_and_those_of_test_videos_are_withheld(study, uids, tmp_path):
    narrate(study, uids, tmp_path)
    summary = release_here(study, tmp_path / "out", layout="ego4d", clips=False)
    tested = {x for x, uid in uids.items() if "test" in summary.contents.splits[uid].values()}
    narrations = json.loads(Path(summary.url, "annotations/narration.json").read_text())
    assert tested and narrations.keys() == {uids[name] for name in uids.keys() - tested}
    for video in narrations.values():
        assert [x["timestamp_frame"] for x in video["narration_pass_1"]["narrations"]] == [6, 27]
    assert not holding(summary.url, *(f"pot{name}" for name in tested))
    assert "Annotations" in Path(summary.url, "report.html").read_text()
    assert not verify(summary.url)[0].faults
    with pytest.raises(UsageError, match="would publish that one's test labels"):
        release_here(study, tmp_path / "other", scheme="epic")
