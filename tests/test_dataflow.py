"""The jobs as Dataflow would get them, from Beam's dry run. No Google service is involved."""

import os
import shutil

import pytest

from tests.cluster_tools import CHECKOUT, in_private_network
from tests.test_runners import DATAFLOW


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    # Apart from the other tests, because Google's libraries make Beam slow to import.
    if "EGOVEIL_TEST_DATAFLOW" not in os.environ:
        pytest.skip("needs the extra `dataflow` in the folder that EGOVEIL_TEST_DATAFLOW names")
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(
        CHECKOUT / "egoveil", source / "egoveil", ignore=shutil.ignore_patterns("*.pyc")
    )
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    staging = f"--setup_file={source}/setup.py"
    path = [os.environ["EGOVEIL_TEST_DATAFLOW"]]
    return in_private_network("tests.dry_run", staging, *DATAFLOW, "--dry_run=True", path=path)


def test_only_detection_and_features_ask_for_a_gpu(dry_run):
    assert {name: job["gpu"] for name, job in dry_run["jobs"].items()} == {
        "run": {"Scan": "type:nvidia-l4;count:1;install-nvidia-driver"},
        "run on processors": {},
        "features": {"Compute": "type:nvidia-tesla-t4"},
        "release": {},
    }
    assert "no_use_multiple_sdk_containers" in dry_run["experiments"]


@pytest.mark.parametrize(
    "job, step", [("run", "Scan"), ("features", "Compute"), ("release", "Make")]
)
def test_the_work_is_not_fused_with_the_fan_out(dry_run, job, step):
    (only,) = dry_run["jobs"][job]["fused_before"][step]
    assert only.endswith("FlatMap(members)")


def test_every_step_runs_in_the_image_and_setup_py_is_staged(dry_run):
    for name, job in dry_run["jobs"].items():
        assert job["environments"]
        for environment in job["environments"]:
            assert "images.example/egoveil:1" in environment
            assert ("workflow.tar.gz" in environment) == (name == "release")
            assert "main_session" not in environment


def test_100_000_items_stay_out_of_the_graph_and_nothing_is_contacted(dry_run):
    assert max(job["bytes"] for job in dry_run["jobs"].values()) < 200_000
    assert dry_run["tried"] == []
