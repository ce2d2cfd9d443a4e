import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from egoveil.manifests.dataset import open_dataset
from egoveil.pipelines.run import run
from egoveil.transforms.demo import film

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.portal_tools", "tests.release_tools", "tests.review_tools", "tests.s3"]


def pytest_sessionfinish(session):
    # CI provides everything that a test could miss, so a skip there is a hole.
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", []) if reporter else []
    if os.environ.get("EGOVEIL_NO_SKIPS") and any("gpu" not in s.keywords for s in skipped):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def test_data():
    """The folder of real camera files, tables and labelled footage."""
    if "EGOVEIL_TEST_DATA" not in os.environ:
        pytest.skip("needs real sample files: set EGOVEIL_TEST_DATA")
    return Path(os.environ["EGOVEIL_TEST_DATA"])


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """A 3 s, 640x360 recording with faces and plates. Its labels are beside it, as .csv."""
    video = tmp_path_factory.mktemp("street") / "street.mp4"
    film(video, video.with_suffix(".csv"), seed=1, frames=90, size=(640, 360))
    return video


@pytest.fixture(scope="session")
def street_run(street, tmp_path_factory):
    summary = run(street, tmp_path_factory.mktemp("street-run") / "dataset", workers=1)
    assert summary.ok, summary.failed
    return summary


@pytest.fixture
def dataset(street_run, tmp_path):
    """A dataset of the test's own, which holds the processed street."""
    return open_dataset(shutil.copytree(street_run.dataset, tmp_path / "dataset"))
