"""Features in releases: only current ones, in both formats, checked, and withdrawn."""

import io
import zipfile

import numpy as np
import pytest

from egoveil import storage
from egoveil.manifests.release.contents import DamagedError
from egoveil.manifests.release.ego4d_features import CONFIG, DATASET
from egoveil.reader import open_release
from egoveil.transforms.release.purge import purge
from egoveil.transforms.release.verify import verify
from egoveil.transforms.release.withdraw import plan_withdrawal, withdraw
from tests.features_tools import compute, rows_of, summing
from tests.release_tools import approve, change, holding, release_here

__all__ = ["summing"]


@pytest.fixture
def featured(study, uids, summing):
    for name in ("long", "quiet", "left"):
        compute(study, uids[name])
    return study


def faults(url):
    return [fault for verdict in verify(url) for fault in verdict.faults]


def test_current_features_are_released_and_stale_ones_never(featured, uids, tmp_path):
    change(featured, uids["quiet"], "facts", remove_s=((0.2, 0.5),))
    approve(featured, uids["quiet"])
    ours = open_release(release_here(featured, tmp_path / "out", clips=False).url)
    assert {x.uid for x in ours.filter(modality="features")} == {uids["long"], uids["left"]}
    assert ours[uids["quiet"]].features() is None
    assert len(ours.store.files("features")) == 2 and not faults(tmp_path / "out")

    video, rows = ours[uids["long"]], rows_of(featured, uids["long"])
    assert np.array_equal(video.features(), rows)
    assert np.array_equal(video.features(1, 2), rows[2:4])
    assert video.windows(1, 2)["blanked"].to_pylist() == [True, True]
    assert video.row["features_weights_sha256"] in ours.store.read("README.md").decode()
    assert not faults(ours.filter(modality="features").copy_to(tmp_path / "copy").store.root)

    featured.write(featured.record(uids["left"]).features.path, b"damaged")
    compute(featured, uids["quiet"])
    second = release_here(featured, tmp_path / "out", clips=False)
    assert [(x.video_uid, "features are" in x.reason) for x in second.held] == [
        (uids["left"], True)
    ]
    assert open_release(second.url)[uids["quiet"]].features().shape == (1, 2304)


def test_ego4ds_files_are_checked_and_withdrawn(featured, uids, tmp_path):
    torch = pytest.importorskip("torch", reason="torch reads the .pt files")
    ours = open_release(release_here(featured, tmp_path / "out", layout="ego4d", clips=False).url)
    store, uid = ours.store, uids["long"]
    pt, npy = f"{DATASET}/{uid}.pt", f"features/{uid}.npy"
    for mapped in (False, True):
        tensor = torch.load(store.url(pt), weights_only=True, mmap=mapped)
        assert tensor.dtype == torch.float32 and tensor.data_ptr() % 64 == 0
        assert np.array_equal(tensor.numpy(), rows_of(featured, uid))
    listing = store.read(f"{DATASET}/manifest.csv").decode()
    assert f"{uid},{uid},file," in listing and CONFIG in listing
    assert DATASET in store.read("datasets.csv").decode() and not faults(store.root)

    other, shorter = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(store.url(pt)) as sound, zipfile.ZipFile(other, "w") as changed:
        for name in sound.namelist():
            changed.writestr(name, sound.read(name) + b"." * name.endswith(".pkl"))
    np.save(shorter, rows_of(featured, uid)[:-1])
    for path, content, words in (
        (pt, other.getvalue(), "something other than the features"),
        (pt, b"text", "it is damaged"),
        (npy, shorter.getvalue(), "the 38 rows that its video needs"),
        (
            f"windows/{uid}.parquet",
            store.read(f"windows/{uids['left']}.parquet"),
            "not the windows",
        ),
    ):
        before = store.read(path)
        store.write(path, content)
        assert [x for x in faults(store.root) if x.startswith(path) and words in x]
        if path != pt:
            with pytest.raises(DamagedError):
                ours[uid].features()
        store.write(path, before)

    for name in ("long", "quiet", "left"):
        purge(featured, withdraw(plan_withdrawal(featured.root, video=uids[name])))
        assert not holding(tmp_path / "out", uids[name])
        assert not [path for path in featured.files("recordings") if uids[name] in path]
    assert storage.Store(store.root).files(DATASET) == [f"{DATASET}/manifest.csv"]
    assert not faults(store.root)
