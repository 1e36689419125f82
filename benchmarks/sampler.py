"""Time the PST sampler beside torchvision's or compiled mmcv's RoIAlign, forward with backward.

Both take one sample per bin, and their results are compared before they are timed. Only the
sampler also differentiates theta. The peer is credited with its faster memory layout; the
sampler is shown in both.
"""

import argparse
import statistics
import time
from functools import partial
from typing import NamedTuple

import torch
from torchvision.ops import roi_align

from sipn.ops import affine_roi_sample

LAYOUTS = (torch.channels_last, torch.contiguous_format)


class Call(NamedTuple):
    shape: tuple[int, int, int, int]
    stride: int
    rois: int
    size: tuple[int, int]
    map_trains: bool = True
    warped: bool = True


def training_step(batch, height, width, people):
    """Return every call in a step of the default model, whose stride-4 map is frozen."""
    maps = [((batch, 32 * s, height // s, width // s), s) for s in (4, 8, 16)]
    boxes = 3 * people  # each with two jittered copies
    return [
        Call((batch, 128, height // 8, width // 8), 8, 128 * batch, (8, 4), warped=False),
        *(Call(shape, s, boxes, (4, 2), map_trains=False, warped=False) for shape, s in maps),
        *(Call(shape, s, boxes, (16, 8), map_trains=s > 4) for shape, s in maps),
        Call((batch, 3, height, width), 1, boxes, (48, 16), map_trains=False, warped=False),
    ]


CASES = {
    "A step of sipn_prw_paper": [Call((1, 512, 36, 63), 16, 131, (7, 7))],
    "A step of sipn_prw_cpu": training_step(1, 384, 480, people=8),
    "A step of sipn_prw": training_step(4, 848, 1504, people=13),
    "1x512x38x63, 128 RoIs of 7x7": [Call((1, 512, 38, 63), 16, 128, (7, 7))],
    "2x1024x38x63, 256 RoIs of 14x14": [Call((2, 1024, 38, 63), 16, 256, (14, 14))],
    "2x256x200x336, 1,024 RoIs of 7x7": [Call((2, 256, 200, 336), 4, 1024, (7, 7))],
    "2x256x25x42, 16 RoIs of 7x7": [Call((2, 256, 25, 42), 32, 16, (7, 7))],
    "1x16x64x64, 300 RoIs of 7x7": [Call((1, 16, 64, 64), 8, 300, (7, 7))],
    "1x256x200x336, 8 RoIs of 7x7": [Call((1, 256, 200, 336), 4, 8, (7, 7))],
    "1x512x24x30, 1 RoI of 8x4": [Call((1, 512, 24, 30), 16, 1, (8, 4))],
}


def person_boxes(count, images, width, height):
    tall = height * (0.1 + 0.4 * torch.rand(count))
    size = torch.stack([tall / 2.6, tall], dim=1)
    corner = torch.rand(count, 2) * (torch.tensor([width, height]) - size)
    return torch.cat([torch.randint(images, (count, 1)), corner, corner + size], dim=1)


def timer(sample, features, theta=None):
    """Return a function that times one forward pass, and the backward pass if there is one."""
    grad = torch.randn_like(sample(features))
    leaves = [leaf for leaf in (features, theta) if leaf is not None and leaf.requires_grad]
    wait = torch.cuda.synchronize if features.is_cuda else lambda: None

    def once():
        wait()
        start = time.perf_counter()
        result = sample(features)
        if leaves:
            torch.autograd.grad(result, leaves, grad)
        wait()
        return time.perf_counter() - start

    return once


def peer_of(name, rois, size, scale):
    if name == "torchvision":
        return lambda features: roi_align(features, rois, size, scale, 1, aligned=True)
    from mmcv.ops import RoIAlign

    layer = RoIAlign(size, scale, sampling_ratio=1)
    # Its kernel refuses a channels-last map.
    return lambda features: layer(features.contiguous(), rois)


def timers(call, device, peer_name):
    """Return timers for the sampler in each layout, and then for the peer in each."""
    images, _, height, width = call.shape
    rois = person_boxes(call.rois, images, width * call.stride, height * call.stride).to(device)
    theta = torch.eye(2, 3, device=device).repeat(call.rois, 1, 1).requires_grad_()
    theta, scale = theta if call.warped else None, 1 / call.stride
    ours = partial(affine_roi_sample, rois=rois, theta=theta, size=call.size, spatial_scale=scale)
    peer = peer_of(peer_name, rois, call.size, scale)
    features = torch.randn(call.shape, device=device)
    torch.testing.assert_close(ours(features), peer(features), atol=1e-3, rtol=0)
    maps = [features.clone(memory_format=m).requires_grad_(call.map_trains) for m in LAYOUTS]
    return [timer(ours, m, theta) for m in maps] + [timer(peer, m) for m in maps]


def compare(calls, device, budget, peer_name):
    contenders = list(zip(*(timers(call, device, peer_name) for call in calls), strict=True))
    rounds, deadline = [], time.perf_counter() + budget
    while len(rounds) < 5 or time.perf_counter() < deadline:  # in turns, so that drift is shared
        rounds.append([sum(once() for once in contender) for contender in contenders])
    last, first, *peers = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    return last, first, min(peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each case")
    parser.add_argument("--peer", choices=["torchvision", "mmcv"], default="torchvision")
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads\n")
    print(f"| Case | {args.peer}, ms | Sampler, ms | Ratio | Ratio on a channels-first map |")
    print("|---|---|---|---|---|")
    for name, calls in CASES.items():
        last, first, peer = compare(calls, args.device, args.seconds, args.peer)
        print(f"| {name} | {peer:.2f} | {last:.2f} | {peer / last:.1f} | {peer / first:.1f} |")


if __name__ == "__main__":
    main()
