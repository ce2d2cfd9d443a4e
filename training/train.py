"""Train the detector, resuming from RUN/checkpoint.pt if it is there.

python -m training.train DATA RUN --steps 36000
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from training.network import Network
from training.photos import read_sets
from training.restore import restored
from training.samples import make_pools, mosaic

WARM_UP_STEPS = 200
SAVE_EVERY_STEPS = 250


def detection_loss(logits: Tensor, sides: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Focal loss on the scores and generalised IoU loss on the boxes, each per object."""
    positive, negative, true = targets[:, :, 0], targets[:, :, 1], targets[:, :, 2:]
    objects = positive.sum().clamp(min=1)
    chance = logits.sigmoid()
    missed = positive * (1 - chance) ** 2 * functional.softplus(-logits)
    false = negative * chance**2 * functional.softplus(logits)

    found = sides.unflatten(1, (-1, 4)).clamp(max=5).exp()

    def area(box: Tensor) -> Tensor:
        return (box[:, :, 0] + box[:, :, 2]).clamp(min=0) * (box[:, :, 1] + box[:, :, 3]).clamp(
            min=0
        )

    shared = area(torch.minimum(found, true))
    union = area(found) + area(true) - shared + 1e-4
    hull = area(torch.maximum(found, true)) + 1e-4
    misplaced = positive * (2 - shared / union - union / hull)
    return (missed.sum() + false.sum()) / objects, misplaced.sum() / objects


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised for each layer. Torch's own takes no convolution weights."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 0.07)
            update = weight.grad.lerp(momentum, 0.93).flatten(1).bfloat16()
            tall = update.shape[0] > update.shape[1]
            update = (update.T if tall else update) / (update.norm() + 1e-7)
            for _ in range(5):
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            size = 0.2 * max(update.shape) ** 0.5  # makes the step as large as AdamW's
            weight.mul_(1 - group["lr"] * 0.05)
            weight.sub_(
                (update.T if tall else update).reshape(weight.shape), alpha=group["lr"] * size
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--steps", type=int, default=36_000)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--start", type=Path, help="an exported model to go on from")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    cv2.setNumThreads(1)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    pools, shares = make_pools(read_sets(args.data))
    if args.start:
        rng = np.random.default_rng(0)
        pictures = np.stack([mosaic(rng, pools, shares)[0] for _ in range(128)])
        network = restored(args.start, torch.from_numpy(pictures))
    else:
        network = Network(pretrained=True)
    network.to(device, memory_format=torch.channels_last)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.998), use_buffers=True)
    network.speed_up_training()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    dense = [w.ndim == 4 and min(w.shape[:2]) > 8 for w in weights]
    muon = Muon([w for w, is_dense in zip(weights, dense, strict=True) if is_dense])
    adam = torch.optim.AdamW(
        [w for w, is_dense in zip(weights, dense, strict=True) if not is_dense],
        weight_decay=0.0,
        fused=True,
    )
    parts = {"network": network, "average": average, "muon": muon, "adam": adam}
    checkpoint, first_step = args.run / "checkpoint.pt", 0
    args.run.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        first_step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    @torch.compile
    def losses(pictures: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device, torch.bfloat16):
            logits, sides = network(pictures.permute(0, 3, 1, 2).float())
        return detection_loss(logits.float(), sides.float(), targets)

    rng = np.random.default_rng(first_step)
    history, started = [], time.monotonic()
    for step in range(first_step + 1, args.steps + 1):
        # Level, then falling over the second half: a run can be lengthened until the fall begins.
        share = min(step / WARM_UP_STEPS, 1, (args.steps - step + 1) / (0.5 * args.steps))
        batch = zip(*(mosaic(rng, pools, shares) for _ in range(args.batch)), strict=True)
        score_loss, box_loss = losses(*(torch.from_numpy(np.stack(x)).to(device) for x in batch))
        (score_loss + 2 * box_loss).backward()
        for optimiser in (muon, adam):
            optimiser.param_groups[0]["lr"] = args.rate * share
            optimiser.step()
            optimiser.zero_grad()
        average.update_parameters(network)
        history.append((score_loss.item(), box_loss.item()))
        if step % SAVE_EVERY_STEPS == 0 or step == args.steps:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **state}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            scores, boxes = np.mean(history, axis=0)
            elapsed_s = time.monotonic() - started
            print(
                f"step {step}: scores {scores:.3f}, boxes {boxes:.3f}, {elapsed_s:.0f} s",
                flush=True,
            )
            history = []


if __name__ == "__main__":
    main()
