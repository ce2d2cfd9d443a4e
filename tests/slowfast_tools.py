"""Ego4D's feature recipe as it is published, on pytorchvideo's model, with seeded weights.

python -m tests.slowfast_tools WEIGHTS              writes the weights
python -m tests.slowfast_tools WEIGHTS VIDEO OUT    runs the recipe
"""

import collections
import math
import sys
from unittest import mock

import av
import numpy as np
import torch
from torch.nn import functional


def official_model(weights=None):
    # It imports fvcore, which compiles an unrelated loss with a function that torch has dropped.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        from pytorchvideo.models.slowfast import create_slowfast

    with torch.device("meta"):  # its own initialisation takes seconds
        model = create_slowfast(model_depth=101, slowfast_fusion_conv_kernel_size=(5, 1, 1))
    if weights:
        model.load_state_dict(torch.load(weights)["model_state"], assign=True)
        return model.eval()
    return model.to_empty(device="cpu")


def pathways(clip):
    return [clip[None, :, torch.linspace(0, 31, 8).long()], clip[None]]


@torch.no_grad()
def write_weights(path, seed=0, branch_gain=0.2):
    """In the official layout. The norms hold real statistics, so that every layer counts."""
    from egoveil.transforms.demo.street import draw_street

    torch.manual_seed(seed)
    model = official_model()
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.reset_parameters()
            layer.momentum = 1.0
            layer.weight.uniform_(0.5, 1.5).mul_(branch_gain if name.endswith("norm_c") else 1)
            layer.bias.normal_(0, 0.1)
        elif isinstance(layer, torch.nn.Conv3d | torch.nn.Linear):
            for values in layer.parameters():
                values.uniform_(-0.05, 0.05)
    street = torch.tensor(draw_street(np.random.default_rng(seed)).bgr[::8, ::8].copy())
    clip = torch.stack([street[:128, 8 * n : 8 * n + 128] for n in range(32)]).permute(3, 0, 1, 2)
    both = pathways((clip / 255 - 0.45) / 0.225)
    for block in model.blocks[:5]:
        both = block(both)
    torch.save({"epoch": 0, "model_state": model.state_dict()}, path)
    return path


def window_starts(num_frames):
    starts = list(range(0, num_frames - 31, 16))
    return starts + [num_frames - 32] * ((num_frames - 32) % 16 != 0)


def official_input(frames, stereo=False):
    """From a window's decoded frames to (3, 32, 256, 256)."""
    rgb = torch.from_numpy(np.stack([frame.to_rgb().to_ndarray() for frame in frames]))
    clip = rgb.permute(3, 0, 1, 2).float()
    height, width = clip.shape[2:]
    if stereo:
        clip = clip[..., : width // 2]
        if height > width:
            clip = functional.interpolate(clip, (width // 2, height // 2), mode="bilinear")
    clip = clip[:, torch.linspace(0, len(frames) - 1, 32).long()]
    clip = (clip / 255).sub_(0.45).div_(0.225)
    size = [math.floor(side / min(clip.shape[2:]) * 256) for side in clip.shape[2:]]
    clip = functional.interpolate(clip, size, mode="bilinear", align_corners=False)
    top, left = (round((side - 256) / 2) for side in size)
    return clip[..., top : top + 256, left : left + 256]


@torch.inference_mode()
def official_row(model, clip):
    both = pathways(clip)
    for block in model.blocks[:6]:
        both = block(both)
    return both.flatten(2).mean(2)[0].numpy()


def official_features(weights, video):
    """Each frame is decoded once, as Ego4D's reader does, and converted for each window."""
    model, rows, frames = official_model(weights), [], collections.deque(maxlen=32)
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        ends = {start + 32 for start in window_starts(container.streams.video[0].frames)}
        for count, frame in enumerate(container.decode(video=0), 1):
            frames.append(frame)
            if count in ends:
                rows.append(official_row(model, official_input(frames)))
    return np.stack(rows)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        write_weights(sys.argv[1])
    else:
        np.save(sys.argv[3], official_features(*sys.argv[1:3]))
