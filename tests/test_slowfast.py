"""Our network and preprocessing against pytorchvideo's model and Ego4D's recipe.

The weights are seeded, in the official checkpoint's layout.
"""

import hashlib

import av
import numpy as np
import pytest

from egoveil.errors import UsageError
from egoveil.manifests.features import window_count, window_frames
from egoveil.pipelines.features import features
from egoveil.transforms.demo import film
from egoveil.transforms.features.extract import batches
from tests.model_tools import RunsCode, need, watched_network
from tests.tools import egoveil, process

torch = pytest.importorskip("torch", reason="needs the features extra")

from egoveil.transforms.features import model as models  # noqa: E402
from egoveil.transforms.features.network import Network, fold  # noqa: E402
from tests import slowfast_tools as official  # noqa: E402

CPU = torch.device("cpu")
WINDOW = [list(range(32))]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    need("pytorchvideo")
    return official.write_weights(tmp_path_factory.mktemp("weights") / "SLOWFAST_8x8_R101.pyth")


@pytest.fixture(scope="module")
def folded(weights):
    return models.read_checkpoint(weights)


def errors(rows, expected):
    return np.linalg.norm(rows - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def noise(count, width, height):
    rgb = np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
    return [av.VideoFrame.from_ndarray(x).reformat(format="yuv420p") for x in rgb]


@pytest.mark.parametrize(
    ("count", "width", "height", "stereo"),
    [
        (32, 480, 270, False),
        (5, 270, 484, False),
        (1, 64, 48, False),
        (2, 640, 300, True),
        (2, 300, 420, True),
    ],
)
def test_the_input_is_the_recipes(count, width, height, stereo):
    frames = noise(count, width, height)
    ((pictures, (picks,)),) = batches(frames, [range(count)], stereo, 1)
    expected = official.official_input(frames, stereo).permute(1, 2, 3, 0).numpy()
    assert np.abs(np.stack(pictures)[picks] - expected).max() < 1e-3  # one grey level is 0.017


def test_batches_hold_each_windows_own_frames(monkeypatch):
    monkeypatch.setattr(f"{batches.__module__}.network_input", lambda rgb, _: rgb[0, 0, 0])
    frames = [av.VideoFrame.from_ndarray(np.full((2, 2, 3), n, np.uint8)) for n in range(16, 135)]
    windows = [window_frames(n, 135) for n in range(1, window_count(135))]
    for size in (1, 4):
        made = batches(frames, windows, False, size)
        got = [[pictures[n] for n in picks] for pictures, some in made for picks in some]
        assert got == [list(range(x, x + 32)) for x in official.window_starts(135)[1:]]


def test_the_command_gives_the_official_features(weights, tmp_path):
    film(tmp_path / "walk.mp4", tmp_path / "walk.csv", seed=2, frames=39, size=(480, 270))
    dataset, record = process(tmp_path / "walk.mp4", tmp_path / "D")
    environment, attempts = watched_network(tmp_path / "watch")
    options = "--dataset", dataset.root, "--weights", weights, "--workers", 1
    done = egoveil("features", *options, env=environment)
    assert "Computed 2 windows of 1 video" in done.stdout, done.stderr + done.stdout
    assert attempts.read_text() == ""

    (row,) = dataset.read_table("manifests/videos.parquet").to_pylist()
    assert row["features_weights_sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()
    rows = np.load(dataset.url(row["features_path"]))
    expected = official.official_features(weights, dataset.url(record.render.video_path))
    # The first window is one of those that are checked in float32.
    assert rows.dtype == np.float32 and errors(rows, expected)[0] < 1e-4
    assert errors(rows, expected)[1] < 0.02 < errors(*expected)
    assert features(dataset.root, weights).done[0].already


def small_window(contrast):
    pattern = np.random.default_rng(1).uniform(-2, 2, (32, 96)).astype(np.float32)
    return [np.dstack([pattern[:, 2 * n : 2 * n + 32]] * 3) * contrast for n in range(32)]


class Blunt:
    """A half precision that is off by a share, on any processor."""

    def __init__(self, share):
        self.share, self.calls = share, 0

    def rows(self, frames, windows):
        self.calls += 1
        return torch.full((len(windows), 2304), 1 + self.share)


@pytest.mark.parametrize(
    ("share", "contrast", "quick_calls", "quick_rows"),
    [(0.005, 1, 66, 64), (0.015, 1, 1, 0), (float("inf"), 1, 1, 0), (0.005, 0, 0, 0)],
)
def test_half_precision_is_used_only_where_it_passes_its_check(
    share, contrast, quick_calls, quick_rows
):
    model = models.Model({}, CPU, None)
    model._exact, model._quick = Blunt(0.0), Blunt(share)
    window = small_window(contrast)
    rows = np.vstack([model.rows(window, WINDOW) for _ in range(66)])
    assert (model._quick.calls, (rows[:, 0] != 1).sum()) == (quick_calls, quick_rows)


def test_a_dimmer_scene_is_checked_anew():
    model = models.Model({}, CPU, None)
    model._exact, model._quick = Blunt(0.0), Blunt(0.005)
    firsts = [model.rows(small_window(x), WINDOW)[0, 0] == 1 for x in (1, 1, 0.1, 0.1)]
    assert firsts == [True, False, True, False]


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_both_half_types_stay_within_two_percent(folded, half):
    """On a processor that lacks one it is emulated. float16 is the GPU's, and goes its way."""
    pictures = [np.tile(x, (2, 2, 1)) for x in small_window(0.5)]
    window = torch.tensor(np.stack(pictures)), torch.tensor(WINDOW)
    exact = Network(folded, CPU, torch.float32).rows(*window).numpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
        rows = Network(folded, CPU, half).rows(*window).numpy()
    assert 0 < errors(rows, exact).max() < 0.02


def test_only_the_right_weights_load(weights, tmp_path, dataset):
    state = torch.load(weights, mmap=True)["model_state"]
    assert (
        len(state),
        sum(x.numel() for k, x in state.items() if "weight" in k or "bias" in k),
    ) == (1274, 62_826_968)
    fusion = "blocks.0.multipathway_fusion.conv_fast_to_slow.weight"
    for change, words in (
        ({fusion: None}, "it has no blocks.0"),
        ({fusion: torch.zeros(16, 8, 7, 1, 1)}, r"is \(16, 8, 7, 1, 1\)"),  # as in R50
        ({fusion: state[fusion] * torch.nan}, "not numbers"),
    ):
        with pytest.raises(ValueError, match=words):
            fold(state | change)

    # What training leaves beside the weights is no obstacle.
    beside = {"model_state": {}, "optimizer_state": {"lr": np.float64(0.1)}, "cfg": "TRAIN:"}
    torch.save(beside, tmp_path / "trained.pyth")
    with pytest.raises(ValueError, match="it has no"):
        models.read_checkpoint(tmp_path / "trained.pyth")

    torch.save({"model_state": RunsCode(tmp_path / "ran")}, tmp_path / "code.pyth")
    with pytest.raises(UsageError, match=r"code\.pyth is not a SlowFast.*other than weights"):
        features(dataset.root, tmp_path / "code.pyth", workers=1)
    assert not (tmp_path / "ran").exists()
