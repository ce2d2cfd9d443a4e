"""SlowFast 8x8 R101 up to its pooling, as plain convolutions with the norms folded in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

UNITS = (3, 4, 23, 3)
SLOW, FAST = 0, 1
SLOW_FRAMES = (0, 4, 8, 13, 17, 22, 26, 31)
NORM_EPSILON = 1e-5
Triple = tuple[int, int, int]
Folded = Mapping[str, tuple[Tensor, Tensor]]  # weight and bias, by the convolution's name


@dataclass(frozen=True)
class Layer:
    conv: str
    norm: str
    shape: tuple[int, ...]  # outputs, inputs, frames, height, width
    stride: Triple = (1, 1, 1)


def pathway_name(block: int, pathway: int) -> str:
    return f"blocks.{block}.multipathway_blocks.{pathway}"


def stage_layers(block: int, pathway: int) -> Iterator[Layer]:
    outputs = (128 if pathway == SLOW else 16) << block
    inputs = outputs // (4 if block == 1 else 2)
    inputs += inputs // 4 if pathway == SLOW else 0  # what the fast pathway hands over
    inner, frames = outputs // 4, 1 if pathway == SLOW and block < 3 else 3
    stride = (1, 1, 1) if block == 1 else (1, 2, 2)
    for number in range(UNITS[block - 1]):
        unit = f"{pathway_name(block, pathway)}.res_blocks.{number}"
        if number == 0:
            shortcut = f"{unit}.branch1_conv", f"{unit}.branch1_norm"
            yield Layer(*shortcut, (outputs, inputs, 1, 1, 1), stride)
        for letter, shape, step in (
            ("a", (inner, inputs, frames, 1, 1), (1, 1, 1)),
            ("b", (inner, inner, 1, 3, 3), stride),
            ("c", (outputs, inner, 1, 1, 1), (1, 1, 1)),
        ):
            yield Layer(
                f"{unit}.branch2.conv_{letter}", f"{unit}.branch2.norm_{letter}", shape, step
            )
        inputs, stride = outputs, (1, 1, 1)


def all_layers() -> Iterator[Layer]:
    """Named as in the official checkpoint."""
    for pathway, shape in ((SLOW, (64, 3, 1, 7, 7)), (FAST, (8, 3, 5, 7, 7))):
        stem = pathway_name(0, pathway)
        yield Layer(f"{stem}.conv", f"{stem}.norm", shape, (1, 2, 2))
        for block in range(1, 5):
            yield from stage_layers(block, pathway)
    for block, fast in enumerate((8, 32, 64, 128)):
        fusion, shape = f"blocks.{block}.multipathway_fusion", (2 * fast, fast, 5, 1, 1)
        yield Layer(f"{fusion}.conv_fast_to_slow", f"{fusion}.norm", shape, (4, 1, 1))


LAYERS = {layer.conv: layer for layer in all_layers()}


def fold(state: Mapping[str, object]) -> Folded:
    """Raises ValueError unless every weight is there, with its shape, and is a number."""

    def take(name: str, shape: tuple[int, ...]) -> Tensor:
        values = state.get(name)
        if not isinstance(values, Tensor):
            raise ValueError(f"it has no {name}")
        if values.shape != shape:
            raise ValueError(f"its {name} is {tuple(values.shape)}, not {shape}")
        return values.detach().float()

    folded = {}
    for layer in LAYERS.values():
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, offset, mean, variance = (take(f"{layer.norm}.{x}", layer.shape[:1]) for x in parts)
        gain = gain / (variance + NORM_EPSILON).sqrt()
        weight = take(f"{layer.conv}.weight", layer.shape) * gain.view(-1, 1, 1, 1, 1)
        bias = offset - mean * gain
        if not (weight.sum() + bias.sum()).isfinite():
            raise ValueError(f"its {layer.conv} holds values that are not numbers")
        folded[layer.conv] = weight.contiguous(memory_format=torch.channels_last_3d), bias
    return folded


class Network:
    def __init__(self, folded: Folded, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._weights = {name: [x.to(device, dtype) for x in both] for name, both in folded.items()}

    def _conv(self, name: str, values: Tensor) -> Tensor:
        layer = LAYERS[name]
        padding = [side // 2 for side in layer.shape[2:]]
        weight, bias = self._weights[name]
        if self._device.type == "cpu" and torch.backends.mkldnn.is_available():
            # On one thread conv3d would take a path that is half as fast for 1x1 kernels.
            return torch.mkldnn_convolution(values, weight, bias, padding, layer.stride, [1] * 3, 1)
        return functional.conv3d(values, weight, bias, layer.stride, padding)

    def _block(self, block: int, pathway: int, values: Tensor) -> Tensor:
        name = pathway_name(block, pathway)
        if block == 0:
            stem = self._conv(f"{name}.conv", values)
            return functional.max_pool3d(stem, (1, 3, 3), (1, 2, 2), (0, 1, 1)).relu_()
        for number in range(UNITS[block - 1]):
            unit = f"{name}.res_blocks.{number}"
            inner = self._conv(f"{unit}.branch2.conv_a", values).relu_()
            inner = self._conv(f"{unit}.branch2.conv_b", inner).relu_()
            shortcut = values if number else self._conv(f"{unit}.branch1_conv", values)
            values = self._conv(f"{unit}.branch2.conv_c", inner).add_(shortcut).relu_()
        return values

    def rows(self, frames: Tensor, windows: Tensor) -> Tensor:
        """A float32 row for each window: 32 indices into `frames` of (count, height, width, 3)."""
        frames, windows = frames.to(self._device).to(self._dtype), windows.to(self._device)
        # Channels stay last in memory, which is the order that the fastest kernels want.
        slow, fast = (frames[x].permute(0, 4, 1, 2, 3) for x in (windows[:, SLOW_FRAMES], windows))
        for block in range(5):
            slow, fast = self._block(block, SLOW, slow), self._block(block, FAST, fast)
            if block < 4:
                fusion = f"blocks.{block}.multipathway_fusion.conv_fast_to_slow"
                slow = torch.cat([slow, self._conv(fusion, fast).relu_()], dim=1)
        return torch.cat([pooled(slow), pooled(fast)], dim=1).cpu()


def pooled(values: Tensor) -> Tensor:
    """Not a plain mean: the average of four 7x7 means over 8x8 cells, so edges count less."""
    cells = values.float().mean(dim=2)
    return functional.avg_pool2d(cells, cells.shape[-1] - 1, stride=1).mean(dim=(2, 3))
