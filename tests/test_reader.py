import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from egoveil.errors import EgoveilError, UsageError
from egoveil.reader import open_release
from egoveil.transforms.release.verify import verify
from tests.release_tools import clicks_in, folder_of, holding, numbers_in


def test_videos_are_chosen_by_split_scenario_site_and_modality(released, uids):
    def names(**choices):
        return {
            name for name, uid in uids.items() if uid in [x.uid for x in released.filter(**choices)]
        }

    assert names(scenario="cooking") == names(modality=["imu", "gaze", "audio"]) == {"long"}
    assert names(modality="multi-camera") == {"left", "right"}
    assert names(site="south", scenario=["Cooking", "Playing cards"]) == set()
    parts = [names(split=split, family="fho") for split in ("train", "val", "test")]
    assert sorted(name for part in parts for name in part) == sorted(uids)
    assert {released[uids[name]].splits["fho"] for name in parts[2]} == {"test"}
    with pytest.raises(UsageError, match="Choose from train, val, test"):
        released.filter(split="validation")


def test_frames_sound_imu_and_gaze_of_a_span_are_on_one_clock(released, uids):
    video = released[uids["long"]]
    frames = np.array(list(video.frames(7.9, 8.7)))
    assert frames.shape == (24, 96, 160, 3)
    assert numbers_in(frames[..., 1]) == list(range(237, 261))
    assert numbers_in(np.array(list(video.frames(20, step=9, small=True)))[..., 1]) == [
        600,
        609,
        618,
    ]
    assert video.sound(7.9, 8.7).shape == (1, 24 * 1600)
    assert clicks_in(video.sound(7.9, 8.7)[0]) == pytest.approx([3, 23], abs=0.03)
    assert video.imu(7.9, 8.7)["accl_x"].to_pylist() == pytest.approx(np.arange(790, 870) / 100)
    assert video.gaze(8, 8.02)["y"].to_pylist() == pytest.approx([0.16, 0.1602])
    assert released[uids["quiet"]].imu() is released[uids["quiet"]].sound() is None


def test_withheld_picture_can_be_told_from_damage(released, uids):
    video = released[uids["long"]]
    assert np.array(list(video.frames(2, 3))).max() < 8
    assert len(video.imu(2, 3)) == len(video.gaze(2, 3)) == 0
    (span,) = video.withheld(2.5, 9)
    assert (span["withheld"], span["reason"], span["end_frame"]) == ("all", "wearer's request", 90)
    assert video.withheld(3, 9) == []


def test_a_copied_subset_is_a_sound_release(released, uids, place):
    subset = released.filter(modality="multi-camera").copy_to(place)
    assert {video.uid for video in subset} == {uids["left"], uids["right"]}
    assert len(list(subset[uids["left"]].frames())) == 32
    assert not verify(place)[0].faults
    assert not holding(place, uids["long"])
    with pytest.raises(UsageError, match="in use"):
        released.copy_to(place)


def test_a_table_that_was_altered_is_not_read(released, uids, tmp_path):
    folder = shutil.copytree(folder_of(released), tmp_path / "v1")
    for path in (f"imu/{uids['long']}.parquet", "manifests/splits.parquet"):
        pq.write_table(pq.read_table(folder / path).slice(1), folder / path)
        with pytest.raises(EgoveilError, match=f"{path} is missing or damaged"):
            open_release(folder)[uids["long"]].imu()


def test_a_damaged_file_is_not_copied_and_the_copy_goes_on_later(released, uids, tmp_path):
    source = open_release(shutil.copytree(folder_of(released), tmp_path / "v1"))
    path = source[uids["left"]].row["video_path"]
    source.store.write(path, b"cut short")
    with pytest.raises(EgoveilError, match="is damaged"):
        source.copy_to(tmp_path / "copy")
    assert len(released.copy_to(tmp_path / "copy")) == 5
