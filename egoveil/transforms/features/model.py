"""Load the checkpoint, and run it in half precision wherever that is seen to be close enough."""

import math
import warnings
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from egoveil.deid.detectors.runtime import GpuError
from egoveil.deid.picture import Array
from egoveil.errors import UsageError
from egoveil.manifests.features import WIDTH, Precision
from egoveil.transforms.features.network import Folded, Network, fold
from egoveil.transforms.features.pictures import SPREAD
from egoveil.transforms.models import own_copy

# Half of the 2% that is promised, since most windows are not checked themselves.
TOLERANCE = 0.01
CHECK_EVERY = 64
DETAIL_STEP_PX, DETAIL_RATIO = 8, 3


def read_checkpoint(path: Path) -> Folded:
    """As weights only: nothing in the file can run."""
    if not zipfile.is_zipfile(path):
        raise ValueError("it is cut short, or was not written by torch.save of torch 1.6 or later")
    # Training code leaves NumPy numbers beside the weights.
    scalar = np.float64(0).__reduce__()[0]
    numbers = [(scalar, "numpy.core.multiarray.scalar"), scalar, np.dtype, np.dtypes.Float64DType]
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(numbers):
            # Mapped, the half of the official file that is the optimiser's is never read.
            content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except Exception as error:  # torch raises every kind for a file that is not its own
        raise ValueError("it is damaged, or holds something other than weights") from error
    state = content.get("model_state", content) if isinstance(content, dict) else None
    return fold(state if isinstance(state, dict) else {})


def check_gpu(gpu: int | None) -> None:
    if gpu is None:
        return
    if not torch.cuda.is_available():
        raise GpuError("this build of torch cannot use it")
    try:
        ones = torch.ones(1, 8, 1, 1, 1, dtype=torch.float16, device=f"cuda:{gpu}")
        torch.nn.functional.conv3d(ones, ones).cpu()
    except RuntimeError as error:
        raise GpuError(f"torch failed on it ({str(error).splitlines()[0]})") from error


def half_type(device: torch.device) -> torch.dtype | None:
    """None on a processor that would only emulate one, slowly."""
    if device.type == "cuda":
        return torch.float16
    able = torch.cpu.get_capabilities()
    native = torch.backends.mkldnn.is_available() and able.get("avx512_bf16")
    # oneDNN can be told to keep to an older instruction set.
    return torch.bfloat16 if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else None


def detail_of(frames: Tensor, window: Tensor) -> int | None:
    """A class of windows with like contrast. None if over half of the window is flat.

    Rounding errors cancel out over a varied picture and add up over a dim or an even one.
    """
    green = frames[:, ::DETAIL_STEP_PX, ::DETAIL_STEP_PX, 1][window]
    levels = float(green.diff(dim=2).abs().median()) * 255 * SPREAD
    return int(math.log(levels, DETAIL_RATIO)) if levels >= 1 else None


class Model:
    def __init__(self, folded: Folded, device: torch.device, half: torch.dtype | None) -> None:
        self._exact = Network(folded, device, torch.float32)
        self._quick = Network(folded, device, half) if half else None
        self._until_check: dict[int | None, int] = {}  # windows left, by detail
        self._refused: set[int | None] = {None}

    def rows(self, pictures: Sequence[Array], windows: Sequence[Sequence[int]]) -> Array:
        """A row for each window, which is 32 indices into `pictures`."""
        frames, picks = torch.from_numpy(np.stack(pictures)), torch.tensor(windows)
        details = [detail_of(frames, window) for window in picks]
        rows = torch.full((len(picks), WIDTH), torch.nan)
        if self._quick and (tried := [n for n, x in enumerate(details) if x not in self._refused]):
            rows[tried] = self._quick.rows(frames, picks[tried])
        for row, window, detail in zip(rows, picks, details, strict=True):
            left = self._until_check.get(detail, 0)
            self._until_check[detail] = (left or CHECK_EVERY) - 1
            if left and detail not in self._refused and row.isfinite().all():
                continue
            (exact,) = self._exact.rows(frames, window[None])
            if not (row - exact).norm() <= TOLERANCE * exact.norm():
                self._refused.add(detail)
            row[:] = exact
        if not rows.isfinite().all():
            raise UsageError("The weights give features that are not numbers. Give other weights.")
        return rows.numpy()


@lru_cache(maxsize=1)
def load_model(url: str, sha256: str, gpu: int | None, precision: Precision, threads: int) -> Model:
    """Once for each worker."""
    torch.set_num_threads(threads)
    check_gpu(gpu)
    with own_copy(url, sha256) as local:
        try:
            folded = read_checkpoint(local)
        except ValueError as error:
            raise UsageError(
                f"{url} is not a SlowFast 8x8 R101 checkpoint: {error}. "
                "Give SLOWFAST_8x8_R101.pyth, from PyTorchVideo's model zoo."
            ) from error
    device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # or float32 on a GPU would have 11 bits
    return Model(folded, device, half_type(device) if precision == "fast" else None)
