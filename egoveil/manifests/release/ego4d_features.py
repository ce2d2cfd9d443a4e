"""Features as Ego4D ships them: a .pt file for each video, and a config.yaml."""

import pickle
import shutil
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from egoveil.manifests.base import FPS
from egoveil.manifests.features import STRIDE_FRAMES, WIDTH, WINDOW_FRAMES, read_header

DATASET = "slowfast8x8_r101_k400"
CONFIG = f"{DATASET}/config.yaml"
VALUES = "archive/data/0"
MEMBERS = [VALUES, "archive/data.pkl", "archive/byteorder", "archive/version"]


def config(weights_sha256s: Iterable[str]) -> bytes:
    """With the keys of Ego4D's own file that describe the features."""
    return f"""inference_config:
  fps: {FPS}
  frame_window: {WINDOW_FRAMES}
  stride: {STRIDE_FRAMES}
  include_audio: false
  include_video: true
model_config:
  hub_path: slowfast_r101
  slowfast_alpha: 4
  side_size: 256
  crop_size: 256
  mean: [0.45, 0.45, 0.45]
  std: [0.225, 0.225, 0.225]
model_module_str: ego4d.features.models.slowfast
# SHA-256 of the weights: {", ".join(sorted(weights_sha256s))}
""".encode()


def tensor_pickle(windows: int) -> bytes:
    """What torch.save writes for a float32 tensor of (windows, WIDTH) in the storage "0"."""

    def plain(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    def named(module: str, name: str) -> bytes:
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def as_tuple(*parts: bytes) -> bytes:
        return pickle.MARK + b"".join(parts) + pickle.TUPLE

    kind = plain("storage") + named("torch", "FloatStorage")
    storage = as_tuple(kind, plain("0", "cpu", windows * WIDTH)) + pickle.BINPERSID
    no_hooks = named("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = as_tuple(storage, plain(0, (windows, WIDTH), (WIDTH, 1), False), no_hooks)
    call = named("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE
    return pickle.PROTO + b"\x02" + call + pickle.STOP


def write_pt(npy: BinaryIO, out: Path) -> None:
    """Without torch, which whoever releases need not have, and a little at a time."""
    windows = read_header(npy)
    with zipfile.ZipFile(out, "w") as archive:
        # The values come first, and padded to start at byte 128, so that torch can map them.
        values = zipfile.ZipInfo(VALUES)
        padding = 128 - 30 - len(VALUES) - 20 - 4  # the header, the name, and two extra fields
        values.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
        with archive.open(values, "w", force_zip64=True) as stored:
            shutil.copyfileobj(npy, stored)
        small = tensor_pickle(windows), b"little", b"3\n"
        for name, content in zip(MEMBERS[1:], small, strict=True):
            archive.writestr(zipfile.ZipInfo(name), content)
