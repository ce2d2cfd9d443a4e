"""Whether work runs on a GPU, and on which."""

import ctypes
import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import get_args

from egoveil.deid.detectors.runtime import GpuError
from egoveil.errors import UsageError
from egoveil.manifests.detection import Device, DeviceChoice

NO_GPU = "no NVIDIA GPU was found"
WORKER_GPU_BYTES = 3 << 30
HELD_SEATS: list[object] = []  # a lock lasts only as long as its object


def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def gpu_count() -> int:
    """As the driver says, so CUDA_VISIBLE_DEVICES counts and no large library is loaded."""
    try:
        driver = cuda_driver()
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def gpu_workers(cores: int) -> int:
    """A worker for each core, since they decode and encode, but no more than the GPUs can hold."""
    driver, handle, size, sizes = cuda_driver(), ctypes.c_int(), ctypes.c_size_t(), []
    for number in range(gpu_count()):
        driver.cuDeviceGet(ctypes.byref(handle), number)
        driver.cuDeviceTotalMem_v2(ctypes.byref(size), handle)
        sizes.append(size.value)
    return min(cores, len(sizes) * max(min(sizes) // WORKER_GPU_BYTES, 1))


@cache
def own_seat() -> int:
    """The lowest number that no other process of this user holds, whoever started it."""
    from filelock import FileLock, Timeout

    user = os.getuid() if sys.platform != "win32" else ""
    for seat in itertools.count():
        path = Path(tempfile.gettempdir(), f"egoveil-{user}-gpu-seat-{seat}")
        lock = FileLock(path, thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    HELD_SEATS.append(lock)
    return seat


def own_gpu(device: Device) -> int | None:
    """The GPU of this process, or None for the processor. Workers are spread evenly over GPUs."""
    if device == "cpu":
        return None
    if not gpu_count():
        raise GpuError(NO_GPU)
    return own_seat() % gpu_count() if gpu_count() > 1 else 0


def choose_device(
    asked: DeviceChoice, trial: Callable[[int | None], object] | None
) -> tuple[Device, str]:
    """The device, and a sentence that says which and why.

    `trial` does a little of the real work on a GPU, or with None on the processor. Give no trial
    if the workers are on other machines: then `cuda` is checked there, and `auto` means `cpu`.
    """
    if asked not in get_args(DeviceChoice):
        raise UsageError(f"There is no device {asked!r}. Choose auto, cpu or cuda.")
    why = ""
    if trial is None:
        if asked == "cuda":
            return "cuda", "Device: cuda, on the workers."
        why = " (give --device cuda if the workers have GPUs)" if asked == "auto" else ""
        return "cpu", f"Device: cpu{why}."
    if asked != "cpu":
        try:
            if not gpu_count():
                raise GpuError(NO_GPU)
            trial(0)
        except GpuError as error:
            if asked == "cuda":
                raise
            why = f" ({error.cause})"
        else:
            return "cuda", f"Device: cuda ({gpu_count()} GPU{'s' * (gpu_count() > 1)})."
    trial(None)
    return "cpu", f"Device: cpu{why}."
