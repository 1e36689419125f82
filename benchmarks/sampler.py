"""Time the PST sampler beside torchvision's roi_align, forward with backward.

Both take one sample per bin, and their results are compared before they are timed. Only the
sampler also differentiates theta. roi_align is credited with its faster memory layout; the
sampler is shown in both.
"""

import argparse
import statistics
import time
from functools import partial

import torch
from torchvision.ops import roi_align

from sipn.ops import affine_roi_sample

# name: map (N, C, H, W), stride, RoIs, output size
SHAPES = {
    "training: sipn_prw_paper": ((1, 512, 36, 63), 16, 128, (7, 7)),
    "training: sipn_prw, boxes": ((4, 512, 53, 94), 16, 512, (8, 4)),
    "training: sipn_prw_cpu, boxes": ((1, 512, 24, 30), 16, 32, (8, 4)),
    "ResNet C4": ((2, 1024, 38, 63), 16, 256, (14, 14)),
    "FPN, finest level": ((2, 256, 200, 336), 4, 1024, (7, 7)),
    "FPN, coarsest level": ((2, 256, 25, 42), 32, 16, (7, 7)),
    "few channels": ((1, 16, 64, 64), 8, 300, (7, 7)),
    "few boxes on a large map": ((1, 256, 200, 336), 4, 8, (7, 7)),
    "one box": ((1, 512, 24, 30), 16, 1, (8, 4)),
}
LAYOUTS = (torch.channels_last, torch.contiguous_format)


def person_boxes(count, images, width, height):
    tall = height * (0.1 + 0.4 * torch.rand(count))
    size = torch.stack([tall / 2.6, tall], dim=1)
    corner = torch.rand(count, 2) * (torch.tensor([width, height]) - size)
    return torch.cat([torch.randint(images, (count, 1)), corner, corner + size], dim=1)


def seconds(sample, features, leaves):
    """Return a function that times one forward and backward pass."""
    grad = torch.randn_like(sample(features))
    wait = torch.cuda.synchronize if features.is_cuda else lambda: None

    def once():
        wait()
        start = time.perf_counter()
        torch.autograd.grad(sample(features), [features, *leaves], grad)
        wait()
        return time.perf_counter() - start

    return once


def compare(shape, stride, count, size, device, budget):
    rois = person_boxes(count, shape[0], shape[3] * stride, shape[2] * stride).to(device)
    theta = torch.eye(2, 3, device=device).repeat(count, 1, 1).requires_grad_()
    features = torch.randn(shape, device=device)
    maps = [features.clone(memory_format=layout).requires_grad_() for layout in LAYOUTS]
    common = {"spatial_scale": 1 / stride}
    ours = partial(affine_roi_sample, rois=rois, theta=theta, size=size, **common)
    peer = partial(
        roi_align, boxes=rois, output_size=size, sampling_ratio=1, aligned=True, **common
    )
    torch.testing.assert_close(ours(features), peer(features), atol=1e-3, rtol=0)

    timers = [seconds(ours, m, [theta]) for m in maps] + [seconds(peer, m, []) for m in maps]
    rounds, deadline = [], time.perf_counter() + budget
    while len(rounds) < 5 or time.perf_counter() < deadline:
        rounds.append([timer() for timer in timers])  # in turns, so that drift is shared
    last, first, *peers = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    return last, first, min(peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each shape")
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads\n")
    print("| shape | map | RoIs | roi_align, ms | sampler, ms | ratio | ratio, channels first |")
    print("|---|---|---|---|---|---|---|")
    for name, (shape, stride, count, size) in SHAPES.items():
        last, first, peer = compare(shape, stride, count, size, args.device, args.seconds)
        print(
            f"| {name} | {'x'.join(map(str, shape))} | {count} of {size[0]}x{size[1]} "
            f"| {peer:.2f} | {last:.2f} | {peer / last:.1f} | {peer / first:.1f} |"
        )


if __name__ == "__main__":
    main()
